"""Start the calls of side-effect-free tools while the model is still writing the rest of its turn."""

from dataclasses import dataclass, field
from typing import Any

import anyio

from praval._task_group import TaskGroup
from praval.errors import HookError, PravalError
from praval.models import ModelEvent, ToolCall, ToolCallDeltaEvent
from praval.models.hooks import Stop
from praval.models.interventions import CallRecord
from praval.tools.executor import Executor
from praval.tools.results import Outcome
from praval.wire.pieces import parse_arguments

_ALWAYS_PARSE_BELOW = 4096


@dataclass(slots=True)
class EarlyCall:
    """A call that was checked, and started if it could be, before its turn had finished."""

    as_written: ToolCall
    executor: Executor
    call: CallRecord | None = None
    """Set once it is `checked`, unless a hook has raised."""
    objection: Stop | HookError | None = None
    outcome: Outcome | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    checked: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)

    async def run(self, earlier: "EarlyCall | None", is_stored: bool) -> None:
        try:
            with self.scope:
                await self._check(earlier, is_stored)
                if self.call is not None and self.call.state == "ready":
                    async with self.executor.slot:
                        await self.executor.run(self.call, self._keep)
        finally:
            self.checked.set()
            self.ended.set()

    async def _check(self, earlier: "EarlyCall | None", is_stored: bool) -> None:
        """In the order of the calls, so that none starts after a hook has ended the run."""
        if earlier is not None:
            await earlier.checked.wait()
            self.objection = earlier.objection
        if self.objection is None and not self.scope.cancel_called:
            try:
                self.call = await self.executor.toolbox.triage(self.as_written, is_stored=is_stored)
            except (Stop, HookError) as objection:
                self.objection = objection
        if self.scope.cancel_called:
            self.discard()
        self.checked.set()

    async def as_checked(self) -> CallRecord:
        """Raises what a hook has raised about it."""
        await self.checked.wait()
        if self.call is None:
            await anyio.lowlevel.checkpoint_if_cancelled()
            raise self.objection or PravalError("The block that owns this stream was cancelled.")
        return self.call

    def discard(self) -> None:
        self.scope.cancel()
        if self.call is not None:
            self.executor.toolbox.discard(self.call)
            self.executor.progress.close(self.call)

    def _keep(self, outcome: Outcome) -> None:
        self.outcome = outcome


@dataclass(slots=True)
class _Arriving:
    """The arguments of a call so far."""

    pieces: list[str] = field(default_factory=list)
    size: int = 0
    next_parse_at: int = 0

    def add(self, piece: str) -> dict[str, Any] | None:
        """Gives the arguments once they are whole."""
        self.pieces.append(piece)
        self.size += len(piece)
        # A failed parse puts off the next one for long arguments, so that parsing costs linear time in all.
        is_too_soon = _ALWAYS_PARSE_BELOW < self.size < self.next_parse_at
        if is_too_soon or not piece.rstrip().endswith("}"):
            return None
        try:
            return parse_arguments("".join(self.pieces))
        except ValueError:
            self.next_parse_at = self.size + self.size // 16
            return None


class EagerCalls:
    """Watches one turn's events. A call is complete once its arguments are a whole JSON object.

    Ids only tie together the pieces of a call within one attempt, where the turn has made them unique.
    """

    def __init__(self, executor: Executor, group: TaskGroup, *, is_stored: bool) -> None:
        self._executor = executor
        self._toolbox = executor.toolbox
        self._group = group
        self._is_stored = is_stored
        self._arriving: dict[str, _Arriving] = {}
        self._started: dict[str, EarlyCall] = {}
        self._taken: list[EarlyCall] = []
        self._is_blocked = False
        self._latest: EarlyCall | None = None

    def watch(self, events: list[ModelEvent]) -> None:
        for event in events:
            if event.type == "tool_call_delta":
                self._add(event)
            elif event.type == "retry":
                self.discard()

    def take(self, tool_call: ToolCall) -> EarlyCall | None:
        """The early start of this very call, if it had one."""
        early = self._started.get(tool_call.id)
        if early is None or early.as_written != tool_call:
            return None
        self._taken.append(self._started.pop(tool_call.id))
        return early

    def discard_untaken(self) -> None:
        """Cancel and forget the calls that the finished turn does not have, such as one that has changed."""
        for early in self._started.values():
            early.discard()
        self._started = {}

    def discard(self) -> None:
        """Cancel all that is still running, and be ready for another attempt."""
        self.discard_untaken()
        for early in self._taken:
            early.scope.cancel()
        self._arriving = {}
        self._taken = []
        self._is_blocked = False
        self._latest = None

    def _add(self, event: ToolCallDeltaEvent) -> None:
        tool = self._toolbox.tools.get(event.name)
        if tool is None:
            return
        if tool.alone:
            self._is_blocked = True  # What follows it must wait for it.
        if not tool.eager or self._is_blocked or event.id in self._started:
            return
        arguments = self._arriving.setdefault(event.id, _Arriving()).add(event.delta)
        if arguments is None:
            return
        tool_call = ToolCall(id=event.id, name=event.name, arguments=arguments)
        early = EarlyCall(tool_call, self._executor)
        self._started[event.id] = early
        self._group.start_soon(early.run, self._latest, self._is_stored)
        self._latest = early
