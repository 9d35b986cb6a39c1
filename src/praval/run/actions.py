"""What each action of a run does. This is where its I/O happens, and where its records are made."""

from collections.abc import Iterable
from contextlib import aclosing
from typing import Any

from anyio.abc import TaskGroup

from praval._concurrency import in_thread
from praval.errors import ContextWindowError, PravalError, ToolRoundLimitError
from praval.models import (
    ApprovalRequiredEvent,
    FinalEvent,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    RetryEvent,
    ToolCallEvent,
    ToolResultEvent,
)
from praval.models.interventions import CallRecord
from praval.run import answers, destinations, records
from praval.run.compaction.compactor import Compactor
from praval.run.compaction.view import shown
from praval.run.model_turns import Batches
from praval.run.opening import OpenRun
from praval.run.responses import history_so_far, interventions_of, paused_response, response_of
from praval.run.round import Round
from praval.run.state import RunState, advance, fold
from praval.run.stored_request import request_text
from praval.tools.eager import EagerCalls, EarlyCall
from praval.tools.executor import Executor


class Actions:
    """Those of one run. `group` is a task group of the caller's, for tools that run while we yield."""

    def __init__(self, run: OpenRun, group: TaskGroup | None) -> None:
        self._run = run
        self._journal = run.journal
        self._group = group
        self._is_asking = False
        """A turn has begun, and has no record yet."""
        self._route_asked = run.turns.route
        self._held_events: list[ModelEvent] = []
        """Those that came with the end of a turn, such as its usage. They follow its `tool_call` events."""
        self._eager: EagerCalls | None = None
        self._early: dict[str, EarlyCall] = {}
        self._parsed: Any = None
        compaction = run.assignment.request.compaction or run.settings.compaction
        self._compactor = Compactor(compaction, run.journal, run.side_turns) if compaction else None

    @property
    def _executor(self) -> Executor:
        assert self._run.executor is not None
        return self._run.executor

    @property
    def _answer(self) -> ModelResponse:
        assert self._journal.state.answer is not None
        return self._journal.state.answer

    def ask_model(self) -> Batches:
        state = self._journal.state
        request = self._run.assignment.request_after(state.messages, has_called=state.rounds > 0)
        if self._compactor is None:
            return self._take_turn(request)
        return self._take_turn_within_the_window(self._compactor, request)

    async def _take_turn_within_the_window(self, compactor: Compactor, request: ModelRequest) -> Batches:
        turns = self._run.turns
        compacting = compactor.before_step(request, turns.route)
        while True:
            async with aclosing(compacting):
                async for events in compacting:
                    yield events
            try:
                async with aclosing(self._take_turn(request)) as batches:
                    async for events in batches:
                        yield events
                return
            except ContextWindowError as error:
                turn = turns.unfinished()
                self._is_asking = False
                self._journal.note(records.TurnFailed(turn.attempts, turn.downgrades))
                compacting = compactor.after_overflow(error, request, turns.route)

    async def _take_turn(self, request: ModelRequest) -> Batches:
        run = self._run
        request = shown(request, self._journal.state.abridgement)
        output = run.assignment.output
        partials = output.partials() if output and run.turns.stream else None
        eager = self._watch_for_eager_calls()
        self._is_asking = True
        self._route_asked = run.turns.route
        batches = run.turns.take(request)
        try:
            async for events in batches:
                if events and isinstance(events[-1], FinalEvent):
                    answer = events[-1].response
                    self._held_events = events[:-1]
                    continue
                if partials:
                    partials.add_to(events)
                if eager:
                    eager.watch(events)
                yield events
        finally:
            await batches.aclose()
        if partials:
            partials.flush_to(self._held_events)
        if answer.tool_calls:
            answers.require_usable_calls(answer, run.assignment)
        self._is_asking = False
        self._journal.note(records.ModelAnswered(answer))
        if self._journal.is_claimed:
            self._note_whereabouts()

    def _watch_for_eager_calls(self) -> EagerCalls | None:
        executor = self._run.executor
        if executor is None or self._group is None:
            return None
        self._discard_eager_calls()
        request = self._run.assignment.request
        may_call = self._journal.state.rounds < request.max_tool_rounds and request.tool_choice != "none"
        if may_call and executor.toolbox.has_eager_tools:
            self._eager = EagerCalls(executor, self._group, is_stored=self._journal.is_claimed)
        return self._eager

    def _discard_eager_calls(self) -> None:
        if self._eager is not None:
            self._eager.discard()
            self._eager = None

    async def check_answer(self) -> list[ModelEvent]:
        """Finish the run, unless the answer does not fit the response schema."""
        assignment = self._run.assignment
        answer = self._answer
        parsed = answers.parse(answer, assignment.output) if assignment.output else None
        if not isinstance(parsed, answers.Misfit):
            self._parsed = parsed
            return await self.finish()
        reasks = self._journal.state.reasks
        if reasks >= assignment.request.max_reasks:
            raise parsed.error()
        self._journal.note(records.Reasked(parsed.correction()))
        await self._journal.save()
        next_attempt = reasks + 2  # The first answer was no reask.
        reask = RetryEvent("reask", next_attempt, 0.0, parsed.problem, answer.provider, answer.model)
        return [*self._take_held_events(), reask]

    async def open_round(self) -> list[ModelEvent]:
        """Check each call of the answer. None of them runs yet, unless it was eager."""
        journal = self._journal
        tool_calls = self._answer.tool_calls
        self._early = {}
        calls = []
        for tool_call in tool_calls:
            early = self._eager.take(tool_call) if self._eager else None
            if early is None:
                calls.append(self._executor.toolbox.triage(tool_call, is_stored=journal.is_claimed))
            else:
                calls.append(early.call)
                self._early[early.call.id] = early
        if self._eager:
            self._eager.discard_untaken()
        journal.note(records.RoundOpened(calls))
        if journal.is_claimed:
            self._note_keys()
            # Unless a reader may hold us up in between, the first call's start saves the round with it.
            if self._run.turns.stream or not journal.state.calls_in("ready"):
                await journal.save()
        elif journal.state.listed:
            # The run is going to pause. A store that does not work should fail before any tool runs.
            store = self._run.settings.store
            async with store.thread_slot():
                await in_thread(lambda: store.open().prepare())
        return [*map(ToolCallEvent, tool_calls), *self._take_held_events(), *_refusals_among(calls)]

    async def refuse_round(self) -> list[ModelEvent]:
        raise ToolRoundLimitError(
            f"The model still calls tools after {self._journal.state.rounds} rounds; those calls did not "
            "run. Raise max_tool_rounds, or go on from `partial.messages`."
        )

    def run_calls(self) -> Batches:
        return Round(self._executor, self._journal, self._early).run(self._group)

    async def end_round(self) -> list[ModelEvent]:
        self._executor.toolbox.note_timeouts(self._journal.state.calls.values())
        if self._journal.is_claimed:
            self._note_keys()
        # It follows from the records before it, so it can wait for the next save.
        self._journal.note(records.RoundEnded())
        return []

    async def finish(self) -> list[ModelEvent]:
        journal = self._journal
        # The calls of a round have been announced already.
        unannounced = self._answer.tool_calls if journal.state.phase == "answered" else []
        journal.note(records.RunFinished())
        await journal.save()
        return [*map(ToolCallEvent, unannounced), *self._take_held_events()]

    async def pause(self) -> list[ModelEvent]:
        """Put the run in the store, where reviewers find the calls that wait for them."""
        run = self._run
        self._executor.toolbox.note_timeouts(self._journal.state.calls.values())
        self._note_keys()
        if self._journal.is_claimed:
            await self._journal.save()
        else:
            self._note_whereabouts()
            request = request_text(run.assignment, run.origin)
            await self._journal.add_to(run.settings.store, run.id, request)
        return [ApprovalRequiredEvent(run.id, interventions_of(self._journal.state))]

    def _take_held_events(self) -> list[ModelEvent]:
        events = self._held_events
        self._held_events = []
        return events

    def _note_keys(self) -> None:
        changes = self._executor.toolbox.keys.take_changes()
        if changes is not None:
            self._journal.note(records.KeysChanged(changes))

    def _note_whereabouts(self) -> None:
        run = self._run
        destination = destinations.destination_of(run.id, run.turns.route, run.turns.routes)
        if destination != self._journal.state.destination:
            self._journal.note(records.DestinationChanged(destination))
        span = run.trace.reference() if run.trace else None
        if span is not None and span != self._journal.state.span:
            self._journal.note(records.SpanChanged(span))

    def response(self) -> ModelResponse:
        """That of a run which has finished or paused."""
        state = self._journal.state
        if state.phase != "finished":
            return paused_response(state, self._run.id)
        output = self._run.assignment.output
        answer = self._answer
        if output and self._parsed is None and not answer.tool_calls:  # It finished in an earlier resume.
            self._parsed = answers.parse(answer, output)
            if isinstance(self._parsed, answers.Misfit):
                raise self._parsed.error()
        return response_of(state, self._run.id, answer, parsed=self._parsed)

    def partial(self) -> ModelResponse:
        """The run so far. It changes nothing, so it may be called at any moment and from any thread."""
        run = self._run
        state = self._journal.state
        turn = state.answer
        if turn is None and self._is_asking:
            turn = run.turns.unfinished()
            state = advance(state, records.TurnFailed(turn.attempts, turn.downgrades))
        elif turn is None:
            turn = ModelResponse(finish_reason="incomplete")
        messages = history_so_far(state, runs_calls=run.assignment.runs_calls)
        return response_of(state, run.id, turn, messages=messages)

    async def close(self, error: PravalError | None) -> None:
        """Stop what is still running, and give up the claim. What failed attempts have used is kept."""
        self._discard_eager_calls()
        journal = self._journal
        if not journal.is_claimed:
            return
        last_records: list[records.Record] = []
        if self._is_asking:
            turn = self._run.turns.unfinished()
            if turn.attempts or turn.downgrades:
                last_records.append(records.TurnFailed(turn.attempts, turn.downgrades))
        if error is not None and self._is_stuck(error, fold(last_records, journal.state)):
            last_records.append(records.RunFailed(type(error).__name__))
            error.add_note(
                f"{self._run.id} is marked as failed, and is now listed by `failed()`. Resume it with other "
                "settings."
            )
        await journal.close(last_records)

    def _is_stuck(self, error: PravalError, state: RunState) -> bool:
        if state.phase == "finished":
            return False
        has_fallen_back = self._is_asking and self._run.turns.route is not self._route_asked
        budget = self._run.settings.setup.budget
        return answers.would_recur(error, state, budget, has_fallen_back=has_fallen_back)


def _refusals_among(calls: Iterable[CallRecord]) -> list[ModelEvent]:
    events: list[ModelEvent] = []
    for call in calls:
        if call.result is not None:
            events.append(ToolResultEvent(call.tool_call, call.result.content, call.result.is_error))
    return events
