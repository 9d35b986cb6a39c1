"""Run the ready calls of a round side by side, and write down each start and each result."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from functools import partial

import anyio

from praval._concurrency import current_loop
from praval._task_group import TaskGroup, task_group
from praval.errors import InterventionRequired, PravalError, ToolError
from praval.models import ModelEvent, Stop, ToolResultEvent
from praval.models.interventions import CallRecord
from praval.run.nesting import Nest, OuterCall
from praval.run.records import CallFinished, CallHeld, CallPaused, CallStarted, CallWithdrawn
from praval.run.state import RUN_STOPPED
from praval.run.uncancellable import wait_despite_cancels
from praval.tools.call_hooks import reviewed
from praval.tools.eager import EarlyCall
from praval.tools.executor import Executor
from praval.tools.results import Outcome, OutcomeUnknown, TimedOut, raised_in

NOT_RUN = Outcome.failed(ToolError(RUN_STOPPED))
_WITHHELD = "The tool ran, but its result was withheld. Do not call it again for that."
_LOST_ITS_PLACE = (
    "The tool was entered again after a pause, but did not begin the same runs as before, so its result "
    "cannot be trusted. The work that had waited for a person was not done."
)
_SET_BY_THE_LAST_CHECK = ("validated_arguments", "validated_edit", "fingerprint", "idempotency_key")


class _NotStarted(Exception):
    """The run was stopped, failed or began to wind down while a call waited for its place."""


class Round:
    """`early` has the calls that began while the model was still writing, by our ids."""

    def __init__(self, executor: Executor, nest: Nest, early: Mapping[str, EarlyCall]) -> None:
        self._executor = executor
        self._nest = nest
        self._journal = nest.journal
        self._early = early
        self._scope = anyio.CancelScope()
        self._events: list[ModelEvent] = []
        self._news: anyio.Event | None = None
        """Made by a reader that has to wait, so a round without one needs none."""
        self._has_begun = False
        self._is_over = False
        self._failure: PravalError | None = None

    async def run(self, group: TaskGroup | None) -> AsyncGenerator[list[ModelEvent], None]:
        """In the caller's task `group`, results come as they finish.

        Without one they come together at the end, since no task of our own may live across a yield.
        """
        if group is None:
            await self._run_all()
        else:
            group.start_soon(self._run_all)
            try:
                while not self._is_over:
                    if events := self._take_events():
                        yield events
                    else:
                        await self._next_news()
            finally:
                await self._stop()
        if self._events:
            yield self._take_events()
        if self._failure is not None:
            raise self._failure
        state = self._journal.state
        leaves_calls_ready = state.stop_reason is not None or self._is_winding_down()
        if state.calls_in("started") or (state.calls_in("ready") and not leaves_calls_ready):
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise PravalError("The block that owns this stream was cancelled, and its tools with it.")

    def _is_winding_down(self) -> bool:
        return self._journal.is_winding_down or self._nest.is_being_cancelled

    async def _stop(self) -> None:
        self._scope.cancel()
        # asyncio never runs a task that is cancelled before its first step, so that one is not waited for.
        if self._has_begun and not self._is_over:
            await wait_despite_cancels(self._until_over)

    async def _until_over(self) -> None:
        while not self._is_over:
            self._news = anyio.Event()
            await self._news.wait()

    async def _next_news(self) -> None:
        self._news = anyio.Event()
        progress = self._executor.progress
        progress.on_report = partial(current_loop().call_soon, self._news.set)
        if not progress.has_news:  # A thread may have reported before it could see that we wait.
            await self._news.wait()

    def _wake_reader(self) -> None:
        if self._news is not None:
            self._news.set()

    def _take_events(self) -> list[ModelEvent]:
        events = self._events
        self._events = []
        if self._executor.progress.has_news:
            events += self._executor.progress.take()
        return events

    async def _run_all(self) -> None:
        self._has_begun = True
        try:
            with self._scope:
                for calls in self._calls_that_may_overlap():
                    if self._scope.cancel_called or self._failure is not None:
                        break
                    async with task_group() as group:
                        for call in calls:
                            group.start_soon(self._run_one, call)
        finally:
            self._is_over = True
            self._wake_reader()

    def _calls_that_may_overlap(self) -> Iterator[list[CallRecord]]:
        """A call that must run alone waits for those before it, and holds back those after it."""
        together: list[CallRecord] = []
        for call in self._journal.state.calls_in("ready"):
            tool = self._executor.toolbox.tools.get(call.tool_call.name)
            if tool is not None and tool.alone:
                yield together
                yield [call]
                together = []
            else:
                together.append(call)
        yield together

    async def _run_one(self, call: CallRecord) -> None:
        try:
            if call.id in self._early:
                await self._run_and_finish(call)
            else:
                async with self._executor.slot:  # Until `after_call` is done, which may stop the run.
                    await self._run_and_finish(call)
        except _NotStarted:
            pass  # It stays ready, and the run's next action deals with it.
        except PravalError as error:
            # It is raised at the end of the round, so that the calls that are running may finish.
            self._failure = self._failure or error

    async def _run_and_finish(self, call: CallRecord) -> None:
        outcomes: list[Outcome] = []
        try:
            if call.id in self._early:
                await self._join(call, self._early[call.id], outcomes.append)
            elif self._journal.state.stop_reason is None:
                await self._executor.run(call, outcomes.append, partial(self._start, call))
            else:
                outcomes.append(NOT_RUN)
        finally:
            if outcomes:  # Under a cancel too, since the tool has run.
                await self._finish(call, outcomes[0])

    async def _join(self, call: CallRecord, early: EarlyCall, on_outcome: Callable[[Outcome], None]) -> None:
        # An eager tool has no side effects, so it was safe to run before its start was in the store.
        self._journal.note(CallStarted(call.id))
        try:
            await self._journal.save()
            await early.ended.wait()
        finally:
            if early.outcome is not None:
                on_outcome(early.outcome)

    async def _start(self, call: CallRecord, admitted: CallRecord) -> None:
        if (
            self._failure is not None
            or self._journal.state.stop_reason is not None
            or self._is_winding_down()
        ):
            raise _NotStarted
        changes = {}
        for name in _SET_BY_THE_LAST_CHECK:
            if getattr(admitted, name) != getattr(call, name):
                changes[name] = getattr(admitted, name)
        self._journal.note(CallStarted(call.id, changes))
        try:
            await self._journal.save()
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._is_winding_down():  # That very write may have come upon a cancel.
                raise _NotStarted
        except BaseException:
            # Left as started, it would have a person settle a call that we know never ran.
            self._journal.note(CallWithdrawn(call.id))
            raise

    async def _finish(self, call: CallRecord, outcome: Outcome) -> None:
        outer_call = self._nest.calls.pop(call.id, None)
        if stops := raised_in(outcome.error, Stop):
            self._on_stop(stops[0])
            outcome = Outcome(stops[0].reason or "The run was stopped.")
        elif (pauses := raised_in(outcome.error, InterventionRequired)) and self._has_started(call):
            await self._pause(call, outer_call, pauses)
            return
        elif outer_call is not None and outer_call.refusal is not None and outcome.error is not None:
            # Telling the model of an error would throw away what people have approved inside the tool.
            await self._set_aside(call, outer_call, call.inner_runs)
            raise outer_call.refusal
        elif outer_call is not None and outer_call.has_lost_its_place and outcome.error is None:
            outcome = Outcome.failed(ToolError(_LOST_ITS_PLACE))
        told = outcome
        try:
            if self._executor.toolbox.hooks.after_call and self._has_started(call):
                # A guard fails closed: if the hooks raise or are cancelled, nobody gets the result.
                told = Outcome.failed(ToolError(_WITHHELD))
                told = await self._reviewed(call, outcome)
        finally:
            await self._record(call, outcome, told)
        if outer_call is not None:
            await outer_call.end()

    def _has_started(self, call: CallRecord) -> bool:
        return self._journal.state.calls[call.id].state == "started"

    async def _pause(
        self, call: CallRecord, outer_call: OuterCall | None, pauses: list[InterventionRequired]
    ) -> None:
        """A pause has escaped the tool. If this fails, the call counts as lost."""
        nest = self._nest
        waiting = [intervention for pause in pauses for intervention in pause.interventions]
        if outer_call is not None:
            waiting += await outer_call.pause()
        by_id = {one.id: one for one in waiting if one.tenant == nest.store.tenant}
        nest.waiting_inside += by_id.values()
        await self._set_aside(call, outer_call, outer_call.paused_runs if outer_call else [])

    async def _set_aside(self, call: CallRecord, outer_call: OuterCall | None, inner_runs: list[str]) -> None:
        """Leave the call for a resume to enter again, or for a person to settle if that would not be safe."""
        self._nest.note_spent()
        self._journal.note(CallPaused(call.id, inner_runs, self._executor.toolbox.set_aside(call)))
        is_reentrant = outer_call is not None and outer_call.is_reentrant
        if not (call.idempotent or is_reentrant):
            self._journal.note(CallHeld(call.id))
        self._events += self._executor.progress.close(call)
        await self._journal.save()

    async def _reviewed(self, call: CallRecord, outcome: Outcome) -> Outcome:
        toolbox = self._executor.toolbox
        as_run = self._journal.state.calls[call.id]
        tool_call = as_run.tool_call.model_copy(update={"arguments": dict(as_run.final_arguments)})
        context = toolbox.context_of(as_run)
        return await reviewed(toolbox.hooks.after_call, tool_call, outcome, context, self._on_stop)

    def _on_stop(self, stop: Stop) -> None:
        self._journal.note_stop(stop.reason)

    async def _record(self, call: CallRecord, outcome: Outcome, told: Outcome) -> None:
        result = self._executor.toolbox.result_of(call, told)
        may_have_run = isinstance(outcome.error, OutcomeUnknown)
        was_stopped = isinstance(outcome.error, TimedOut)
        self._nest.note_spent()
        self._journal.note(CallFinished(call.id, result, may_have_run, was_stopped))
        try:
            await self._journal.save()
        finally:
            self._events += self._executor.progress.close(call)
            self._events.append(
                ToolResultEvent(call.tool_call, result.content, result.is_error, told.value, told.error)
            )
            self._wake_reader()
