"""Run the ready calls of a round side by side, and write down each start and each result."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from functools import partial

import anyio
from anyio.abc import TaskGroup

from praval._concurrency import task_group
from praval.errors import PravalError
from praval.models import ModelEvent, ToolResultEvent
from praval.models.interventions import CallRecord
from praval.run.journal import Journal
from praval.run.records import CallFinished, CallStarted, CallWithdrawn
from praval.run.uncancellable import wait_despite_cancels
from praval.tools.eager import EarlyCall
from praval.tools.executor import Executor
from praval.tools.results import Outcome, OutcomeUnknown, TimedOut

_SET_BY_THE_LAST_CHECK = ("validated_arguments", "validated_edit", "fingerprint", "idempotency_key")


class Round:
    """`early` has the calls that began while the model was still writing, by our ids."""

    def __init__(self, executor: Executor, journal: Journal, early: Mapping[str, EarlyCall]) -> None:
        self._executor = executor
        self._journal = journal
        self._early = early
        self._scope = anyio.CancelScope()
        self._events: list[ModelEvent] = []
        self._news: anyio.Event | None = None
        """Made by a reader that has to wait, so a round without one needs none."""
        self._has_begun = False
        self._is_over = False
        self._store_failure: PravalError | None = None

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
                    if self._events:
                        yield self._take_events()
                    else:
                        await self._next_news()
            finally:
                await self._stop()
        if self._events:
            yield self._take_events()
        if self._store_failure is not None:
            raise self._store_failure
        if self._journal.state.calls_in("ready", "started"):
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise PravalError("The block that owns this stream was cancelled, and its tools with it.")

    async def _stop(self) -> None:
        self._scope.cancel()
        # asyncio never runs a task that is cancelled before its first step, so that one is not waited for.
        if self._has_begun and not self._is_over:
            await wait_despite_cancels(self._until_over)

    async def _until_over(self) -> None:
        while not self._is_over:
            await self._next_news()

    async def _next_news(self) -> None:
        self._news = anyio.Event()
        await self._news.wait()

    def _wake_reader(self) -> None:
        if self._news is not None:
            self._news.set()

    def _take_events(self) -> list[ModelEvent]:
        events = self._events
        self._events = []
        return events

    async def _run_all(self) -> None:
        self._has_begun = True
        try:
            with self._scope:
                for calls in self._calls_that_may_overlap():
                    if self._scope.cancel_called or self._store_failure is not None:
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
        outcomes: list[Outcome] = []
        try:
            try:
                if call.id in self._early:
                    await self._join(self._early[call.id], outcomes.append)
                else:
                    await self._executor.run(call, outcomes.append, partial(self._start, call))
            finally:
                if outcomes:  # Under a cancel too, since the tool has run.
                    await self._finish(call, outcomes[0])
        except PravalError as error:
            # It is raised at the end of the round, so that the calls that are running may finish.
            self._store_failure = self._store_failure or error

    async def _join(self, early: EarlyCall, on_outcome: Callable[[Outcome], None]) -> None:
        # An eager tool has no side effects, so it was safe to run before its start was in the store.
        self._journal.note(CallStarted(early.call.id))
        try:
            await self._journal.save()
            await early.ended.wait()
        finally:
            if early.outcome is not None:
                on_outcome(early.outcome)

    async def _start(self, call: CallRecord, admitted: CallRecord) -> None:
        changes = {}
        for name in _SET_BY_THE_LAST_CHECK:
            if getattr(admitted, name) != getattr(call, name):
                changes[name] = getattr(admitted, name)
        self._journal.note(CallStarted(call.id, changes))
        try:
            await self._journal.save()
            await anyio.lowlevel.checkpoint_if_cancelled()
        except BaseException:
            # Left as started, it would have a person settle a call that we know never ran.
            self._journal.note(CallWithdrawn(call.id))
            raise

    async def _finish(self, call: CallRecord, outcome: Outcome) -> None:
        result = self._executor.toolbox.result_of(call, outcome)
        may_have_run = isinstance(outcome.error, OutcomeUnknown)
        was_stopped = isinstance(outcome.error, TimedOut)
        self._journal.note(CallFinished(call.id, result, may_have_run, was_stopped))
        try:
            await self._journal.save()
        finally:
            self._events.append(
                ToolResultEvent(call.tool_call, result.content, result.is_error, outcome.value, outcome.error)
            )
            self._wake_reader()
