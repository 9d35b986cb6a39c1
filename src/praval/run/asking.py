"""The steps of a run: shape a request, keep it within the window, get its turn, and have hooks judge that."""

from contextlib import aclosing

from praval._task_group import TaskGroup
from praval.cache.turns import as_first_given
from praval.errors import ContextWindowError
from praval.models import (
    Compaction,
    FinalEvent,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    Step,
    Stop,
)
from praval.run import answers, records, stored_step, writable
from praval.run.caching import with_default_caching
from praval.run.compaction.compactor import Compactor
from praval.run.compaction.view import shown
from praval.run.inbox import Inbox
from praval.run.judging import StepJudge
from praval.run.model_turns import Batches
from praval.run.open_run import OpenRun
from praval.run.step_hooks import StepHooks, answered_step
from praval.tools.eager import EagerCalls
from praval.wire.extras import EVENT_TYPES, events_for

_OUTPUT = ("delta", "reasoning_delta", "tool_call_delta", "partial", *EVENT_TYPES)


class Asking:
    """`group` is a task group of the caller's, for the calls that start while the model is writing."""

    def __init__(self, run: OpenRun, inbox: Inbox, group: TaskGroup | None) -> None:
        self._run = run
        self._journal = run.journal
        self._inbox = inbox
        self._group = group
        self.is_asking = False
        """A turn has begun, and has no record yet."""
        self.eager: EagerCalls | None = None
        self._route_asked = run.turns.route
        self._closing_events: list[ModelEvent] = []
        """Those that came with the end of a turn, such as its usage. They follow its `tool_call` events."""
        self._held_output: list[ModelEvent] = []
        hooks = run.hooks
        self._step_hooks = StepHooks(hooks) if hooks.before_step or hooks.after_step else None
        self._step: Step | None = None
        self.judge: StepJudge | None = None
        """That of the latest turn, if the run has a cache."""
        self._compactors: dict[Compaction, Compactor] = {}

    @property
    def has_fallen_back(self) -> bool:
        return self.is_asking and self._run.turns.route is not self._route_asked

    def take_step(self) -> Batches:
        run = self._run
        state = self._journal.state
        whole = run.assignment.request_after(state.messages, has_called=state.rounds > 0)
        if self._step_hooks is None and self._compactor_for(whole) is None:
            return self._take_turn(shown(whole, state.abridgement), None)
        return self._take_shaped_step(whole)

    async def _take_shaped_step(self, whole: ModelRequest) -> Batches:
        """Compact if need be, ask the hooks, and ask the model. After an overflow, do so again."""
        turns = self._run.turns
        if own_compactor := self._compactor_for(whole):
            async with aclosing(own_compactor.before_step(whole, turns.own.route)) as batches:
                async for events in batches:
                    yield events
            if self._inbox.waiting:
                return  # People type while a summary is written. The step begins again with their message.
        request = await self._shaped(whole)

        compactor = self._compactor_for(request) if request else None
        has_another_window = compactor is not own_compactor or turns.route is not turns.own.route
        if compactor and has_another_window:
            before = self._journal.state.abridgement
            async with aclosing(compactor.before_step(whole, turns.route)) as batches:
                async for events in batches:
                    yield events
            if self._journal.state.abridgement is not before:
                request = await self._shaped(whole)

        while request is not None:
            try:
                async with aclosing(self._take_turn(request, compactor)) as batches:
                    async for events in batches:
                        yield events
                return
            except ContextWindowError as error:
                if compactor is None:
                    raise
                overflow = error
            self._journal.note(self.failed_turn())
            self.is_asking = False
            async with aclosing(compactor.after_overflow(overflow, whole, turns.route)) as batches:
                async for events in batches:
                    yield events
            if self._inbox.waiting:
                return
            request = await self._shaped(whole)

    def _compactor_for(self, request: ModelRequest) -> Compactor | None:
        compaction = request.compaction or self._run.settings.compaction
        if compaction is None:
            return None
        if compaction not in self._compactors:
            self._compactors[compaction] = Compactor(compaction, self._journal, self._run.side_turns)
        return self._compactors[compaction]

    async def _shaped(self, whole: ModelRequest) -> ModelRequest | None:
        """The request as compaction and then `before_step` leave it, or `None` if a hook stops the run.

        The run takes on that step's tools, schema and model.
        """
        run = self._run
        state = self._journal.state
        request = shown(whole, state.abridgement)
        if self._step_hooks is None:
            return request
        self._step = self._step_hooks.step(state.steps + 1, request, state.attempts)
        if not run.hooks.before_step:
            return request
        try:
            self._step = await self._step_hooks.before(self._step)
        except Stop as stop:
            self._journal.note_stop(stop.reason)
            return None
        step = run.assignment.for_step(self._step.request, run.settings.tool_policy)
        if step.tools and not run.assignment.runs_calls:
            step.request = with_default_caching(step.request)
        run.set_step(step)
        run.turns.borrow(self._step.model)
        assert run.executor is not None
        if step.request.metadata and (self._journal.is_claimed or run.executor.toolbox.may_pause):
            writable.require_storable(step.request)
        return step.request

    async def _take_turn(self, request: ModelRequest, compactor: Compactor | None) -> Batches:
        run = self._run
        output = run.step.output
        partials = output.partials() if output and run.turns.stream else None
        eager = self._watch_for_eager_calls()
        holds_output = run.hooks.holds_output
        self._held_output = []
        self.is_asking = True
        self._route_asked = run.turns.route
        if run.turns.cache is not None:
            self.judge = StepJudge(run.step)
            run.turns.judge_by(self.judge.flaw_in, self._journal.state.messages)
        batches = run.turns.take(request)
        try:
            async for events in batches:
                if events and isinstance(events[-1], FinalEvent):
                    answer = events[-1].response
                    self._closing_events = events[:-1]
                    continue
                if partials:
                    partials.add_to(events)
                if eager:
                    eager.watch(events)
                if holds_output and not (events := self._without_output(events)):
                    continue
                yield events
        finally:
            await batches.aclose()
        if partials:
            partials.flush_to(self._held_output if holds_output else self._closing_events)
        if compactor:
            was_cut = run.turns.was_cut_by_own_limit
            measured = as_first_given(answer)
            compactor.after_step(measured, request, run.turns.route, was_cut_by_own_limit=was_cut)
        self._note_answer(answer)

    def _note_answer(self, answer: ModelResponse) -> None:
        run = self._run
        if answer.tool_calls:
            answers.require_usable_calls(answer, run.step)
        self.is_asking = False
        needs_review = bool(run.hooks.after_step)
        self._journal.note(records.ModelAnswered(answer, run.hooks.holds_output, needs_review))
        if run.step is not run.assignment and (changes := stored_step.changes_of(run, answer)):
            self._journal.note(records.StepChanged(changes))
        if self._journal.is_claimed:
            run.note_whereabouts()

    def _without_output(self, events: list[ModelEvent]) -> list[ModelEvent]:
        self._held_output += [event for event in events if event.type in _OUTPUT]
        return [event for event in events if event.type not in _OUTPUT]

    def _watch_for_eager_calls(self) -> EagerCalls | None:
        executor = self._run.executor
        if executor is None or self._group is None:
            return None
        self.discard_eager_calls()
        request = self._run.step.request
        may_call = self._journal.state.rounds < request.max_tool_rounds and request.tool_choice != "none"
        if may_call and executor.toolbox.starts_calls_early:
            self.eager = EagerCalls(executor, self._group, is_stored=self._journal.is_claimed)
        return self.eager

    def discard_eager_calls(self) -> None:
        if self.eager is not None:
            self.eager.discard()
            self.eager = None

    async def review(self, answer: ModelResponse) -> list[ModelEvent]:
        """Gives the output that was held back. Raises `Reask`, `Stop` or `HookError`."""
        assert self._step_hooks is not None
        state = self._journal.state
        step = self._step or answered_step(self._step_hooks, self._run.assignment, state)
        output = self._held_output
        self._held_output = []
        was_held_in_an_earlier_process = self._step is None and self._run.hooks.holds_output
        if was_held_in_an_earlier_process:
            output = events_for(answer)
        await self._step_hooks.after(step, answer, state.attempts)
        return output

    def take_closing_events(self) -> list[ModelEvent]:
        events = self._closing_events
        self._closing_events = []
        return events

    def unfinished_turn(self) -> ModelResponse:
        """The current turn, as far as anybody may see it."""
        turn = self._run.turns.unfinished()
        return without_output(turn) if self._run.hooks.holds_output else turn

    def failed_turn(self) -> records.TurnFailed:
        turn = self._run.turns.unfinished()
        return records.TurnFailed(turn.attempts, turn.downgrades)


def without_output(turn: ModelResponse) -> ModelResponse:
    return ModelResponse(
        finish_reason="incomplete",
        provider=turn.provider,
        model=turn.model,
        attempts=turn.attempts,
        downgrades=turn.downgrades,
    )
