"""A stored run's line to other processes and threads, which may read it, cancel it or ask it to leave."""

import math
from collections.abc import Awaitable
from contextlib import aclosing
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from praval._concurrency import current_loop
from praval.errors import RunBusyError, StoreError
from praval.models import ModelEvent
from praval.run.actions import Actions
from praval.run.journal import ClaimedJournal
from praval.run.model_turns import Batches
from praval.run.pieces import LiveOutput

T = TypeVar("T")


class RunLeft(StoreError):
    """The run was asked to leave this process. It is whole in the store, where another may go on with it."""


RunKey = tuple[object, str]
"""A store with its tenant, and a run's id."""

_open_lines: "WeakValueDictionary[RunKey, RunLine]" = WeakValueDictionary()


def waits_for_its_reader(key: RunKey) -> bool:
    """Whether this process has the run in a stream that has heard of a cancel, and that nobody is reading."""
    line = _open_lines.get(key)
    return line is not None and line.waits_for_its_reader


class RunLine:
    """The `Correspondent` of a claim. The methods from `heed_news` on belong to the run's own task."""

    def __init__(self, journal: ClaimedJournal, key: RunKey) -> None:
        self.is_being_read = True
        """The driver unsets it while its caller has an event in hand."""
        self._reason_to_leave: StoreError | None = None
        self._journal = journal
        self._output = LiveOutput()
        self._loop = current_loop()
        self._scope: anyio.CancelScope | None = None
        self._runs_tools = False
        self._tools_end_at = math.inf
        journal.mailbox.on_cancel = self._on_cancel
        journal.correspond(self)
        _open_lines[key] = self

    @property
    def waits_for_its_reader(self) -> bool:
        return self._journal.is_being_cancelled and not self.is_being_read

    def take_pieces(self) -> tuple[list[str], int]:
        return self._output.take_pieces()

    def on_posts(self) -> None:
        self._journal.mailbox.fetch()

    def on_displaced(self) -> None:
        self._reason_to_leave = RunBusyError(
            "Another caller has taken over the run, so this one has stopped."
        )
        self._wind_down(math.inf)

    def leave(self) -> None:
        self._reason_to_leave = RunLeft("The run has left this process, and can be resumed in another.")
        self._wind_down(math.inf)

    def _on_cancel(self, grace: float) -> None:
        self._wind_down(grace)
        self._journal.is_being_cancelled = True

    def _wind_down(self, grace: float) -> None:
        """No tool starts any more. A request to the model ends now, and running tools get `grace` seconds."""
        self._journal.is_winding_down = True
        self._loop.call_soon(partial(self._set_deadline, grace))

    def _set_deadline(self, grace: float) -> None:
        self._tools_end_at = min(self._tools_end_at, self._loop.now() + grace)
        self._limit_the_wait()

    def _limit_the_wait(self) -> None:
        if self._scope is None:
            return
        if self._runs_tools:
            self._scope.deadline = self._tools_end_at
        else:
            self._scope.cancel()

    def heed_news(self, actions: Actions) -> None:
        """Between two actions: take the posts, or raise if the run must leave."""
        journal = self._journal
        if journal.state.phase == "finished":
            return
        if journal.is_winding_down:
            actions.note_interruption()
        if journal.mailbox.waiting:
            journal.note_posts(actions.obstacle_to)
        if self._reason_to_leave is not None and not journal.state.was_cancelled:
            raise self._reason_to_leave

    async def carry(self, batches: Batches, *, runs_tools: bool) -> Batches:
        """Pass on the events of one action, also to readers. It ends early if the run winds down."""
        steps = self._journal.state.steps
        self._output.begin(steps if runs_tools else steps + 1)
        async with aclosing(batches):
            while (events := await self.unless_interrupted(anext(batches, None), runs_tools)) is not None:
                self._show(events)
                yield events
        self._output.begin(0)

    async def unless_interrupted(self, work: Awaitable[T], runs_tools: bool = False) -> T | None:
        self._runs_tools = runs_tools
        try:
            with self._loop.new_scope() as self._scope:
                if self._journal.is_winding_down:
                    self._limit_the_wait()
                return await work
        finally:
            self._scope = None
        return None

    def _show(self, events: list[ModelEvent]) -> None:
        if events and events[0].type == "retry" and events[0].kind != "hedge":
            self._output.begin(self._journal.state.steps + 1)
        self._output.add(events)
