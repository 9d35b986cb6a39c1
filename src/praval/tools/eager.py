"""Start the calls of side-effect-free tools while the model is still writing the rest of its turn."""

from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from praval.models import ModelEvent, ToolCall, ToolCallDeltaEvent
from praval.models.interventions import CallRecord
from praval.tools.executor import Executor
from praval.tools.results import Outcome
from praval.wire.pieces import parse_arguments

_ALWAYS_TRY_BELOW = 4096


@dataclass(slots=True)
class EarlyCall:
    call: ToolCall
    """As the model wrote it."""
    record: CallRecord
    outcomes: list[Outcome] = field(default_factory=list)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)


@dataclass(slots=True)
class _Arriving:
    pieces: list[str] = field(default_factory=list)
    size: int = 0
    next_try: int = 0


class EagerCalls:
    """Watches one turn's events. A call is complete once its arguments are a whole JSON object.

    Ids only tie together the pieces of a call within one attempt, where the turn has made them unique.
    """

    def __init__(self, executor: Executor, group: TaskGroup) -> None:
        self._executor = executor
        self._group = group
        self._arriving: dict[str, _Arriving] = {}
        self._started: dict[str, EarlyCall] = {}
        self._blocked = False
        self._taken: list[EarlyCall] = []

    def watch(self, events: list[ModelEvent]) -> None:
        for event in events:
            if event.type == "tool_call_delta":
                self._add(event)
            elif event.type == "retry":
                self.discard()

    def take(self, call: ToolCall) -> EarlyCall | None:
        """The early start of this very call, if it had one."""
        early = self._started.get(call.id)
        if early is None or early.call != call:
            return None
        self._taken.append(self._started.pop(call.id))
        return early

    def discard(self) -> None:
        for early in (*self._started.values(), *self._taken):
            early.scope.cancel()
        for early in self._started.values():
            self._executor.discard(early.record)
        self._arriving = {}
        self._started = {}
        self._taken = []
        self._blocked = False

    def _add(self, event: ToolCallDeltaEvent) -> None:
        tool = self._executor.tools.get(event.name)
        self._blocked = self._blocked or bool(tool and tool.alone)  # What follows it must wait for it.
        if tool is None or not tool.eager or self._blocked or event.id in self._started:
            return
        arriving = self._arriving.setdefault(event.id, _Arriving())
        arriving.pieces.append(event.delta)
        arriving.size += len(event.delta)
        # A failed parse puts off the next one for long arguments, so that parsing costs linear time in all.
        if not event.delta.rstrip().endswith("}") or _ALWAYS_TRY_BELOW < arriving.size < arriving.next_try:
            return
        try:
            arguments = parse_arguments("".join(arriving.pieces))
        except ValueError:
            arriving.next_try = arriving.size + arriving.size // 16
            return
        call = ToolCall(id=event.id, name=event.name, arguments=arguments)
        early = self._started[event.id] = EarlyCall(call, self._executor.triage(call))
        if early.record.state == "ready":
            self._group.start_soon(self._run, early)

    async def _run(self, early: EarlyCall) -> None:
        try:
            with early.scope:
                await self._executor.run(early.record, early.outcomes)
        finally:
            early.ended.set()
