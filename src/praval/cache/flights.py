"""Identical requests at the same time, on any loop of the process: one leads, and the others wait for it.

The leader sends in its own task, like any request, so nothing runs without an owner. If it leaves or is held
up, its flight ends without an answer, and one of those that waited leads the next.
"""

import os
import threading
from collections.abc import Hashable
from functools import partial
from time import monotonic

import anyio

from praval._concurrency import Loop
from praval._portal import Latch
from praval.providers.timing import Deadline

PATIENCE_SECONDS = 1.0
"""How long a leader's reader, or its blocked loop, may hold up the others."""
POLL_SECONDS = 0.25

_flights: dict[Hashable, "Flight"] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_flights.clear)  # Their leaders are in the parent.


class Flight:
    """One request that others may wait for. `name` is equal for those that may share an answer."""

    def __init__(self, name: Hashable, loop: Loop) -> None:
        self.answer: bytes | None = None
        """In its stored form."""
        self.has_failed = False
        """The model gave an error, or an answer that is not kept."""
        self._name = name
        self._loop = loop
        self._settled = Latch()
        self._ending = threading.Lock()
        self._read_for = 0.0
        self._reading_since: float | None = None
        self._pinged_at: float | None = None

    def leader(self) -> "Flight":
        """The flight of this name that is under way. If there is none, this becomes it."""
        return _flights.setdefault(self._name, self)

    def share(self, answer: bytes) -> None:
        """Until `end`, newcomers get it too, since it may not be on disk yet."""
        self.answer = answer
        self._settled.set()

    def end(self) -> None:
        """Safe from any thread, and any number of times."""
        # Only the first call removes it, or a late one might remove its successor.
        if self._ending.acquire(blocking=False) and _flights.get(self._name) is self:
            del _flights[self._name]
        self._settled.set()

    def hand_to_reader(self) -> None:
        self._reading_since = monotonic()

    def take_from_reader(self) -> None:
        self._read_for = self._seconds_with_reader()
        self._reading_since = None

    async def wait(self, deadline: Deadline) -> None:
        """Until there is an answer, the leader has left or is held up, or the deadline has passed."""
        if self._settled.is_set:
            return
        settled = anyio.Event()
        self._settled.when_set(partial(deadline.loop.call_soon, settled.set))
        while not self._settled.is_set and deadline.seconds_left > 0:
            if self._seconds_with_reader() > PATIENCE_SECONDS or self._is_blocked_for(deadline.loop):
                self.end()
                return
            with anyio.move_on_after(min(POLL_SECONDS, deadline.seconds_left)):
                await settled.wait()

    def _seconds_with_reader(self) -> float:
        since = self._reading_since
        return self._read_for if since is None else self._read_for + monotonic() - since

    def _is_blocked_for(self, loop: Loop) -> bool:
        """Whether the leader's loop has stopped answering, as when it waits for this very sync call."""
        if loop.key is self._loop.key:
            return False
        pinged_at = self._pinged_at
        if pinged_at is not None:
            return monotonic() - pinged_at > PATIENCE_SECONDS
        self._pinged_at = monotonic()
        return not self._loop.call_soon(self._answer_ping)

    def _answer_ping(self) -> None:
        self._pinged_at = None
