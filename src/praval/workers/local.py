"""The engine that needs no server: each worker asks the store for the runs that are due, and claims them."""

import logging
import math
from collections import deque
from typing import NamedTuple

import anyio

from praval._concurrency import current_loop
from praval._task_group import TaskGroup, task_group
from praval.errors import StoreError
from praval.store.schedule import DueRun
from praval.workers.desk import Desk

log = logging.getLogger("praval")

_LOOK_SECONDS = 0.1
_SHORTEST_GAP_SECONDS = 0.005
"""Between two looks, so that a burst of starts shares them."""
_BACKLOG_SECONDS = 0.25
"""After this long, other workers may well have done what is in it."""
_FIRST_DELAY_SECONDS = {"left": 0.5, "refused": 10.0}
_LONGEST_DELAY_SECONDS = 300


class _Setback(NamedTuple):
    """A run that this worker could not advance is left alone for twice as long each time."""

    delay: float
    until: float


class LocalEngine:
    """An `Engine`. Workers of one name need not know of each other, since only one gets a run's claim."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._loop = current_loop()
        self._news = anyio.Event()
        self._is_stopped = False
        self._backlog: deque[DueRun] = deque()
        self._looked_at = 0.0
        self._advancing: set[int] = set()
        self._setbacks: dict[int, _Setback] = {}
        self._store_is_down = False

    def nudge(self) -> None:
        self._loop.call_soon(self._wake)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake()

    def _wake(self) -> None:
        self._news.set()

    async def serve(self, ready: anyio.Event) -> None:
        ready.set()
        async with task_group() as group:
            while not self._is_stopped:
                self._news = anyio.Event()
                is_stale = self._loop.now() > self._looked_at + _BACKLOG_SECONDS
                if self._has_room() and (is_stale or not self._backlog):
                    await self._fill_backlog()
                self._take_from_backlog(group)
                await anyio.sleep(_SHORTEST_GAP_SECONDS)
                with anyio.move_on_after(_LOOK_SECONDS if self._has_room() else math.inf):
                    await self._news.wait()

    def _has_room(self) -> bool:
        return len(self._advancing) < self._desk.concurrency

    async def _fill_backlog(self) -> None:
        # One of these may pause while the store is being asked, and still seem to be due.
        ours = set(self._advancing)
        self._backlog.clear()
        self._looked_at = self._loop.now()
        try:
            due = await self._desk.due_runs(only_free=True)
        except StoreError as error:
            if not self._store_is_down:
                log.warning("The worker cannot look for runs, and keeps trying. %s", error)
            self._store_is_down = True
            return
        self._store_is_down = False
        still_due = ours | {run.number for run in due}
        self._setbacks = {number: self._setbacks[number] for number in self._setbacks.keys() & still_due}
        now = self._loop.now()
        resting = {number for number, setback in self._setbacks.items() if setback.until > now}
        self._backlog += [run for run in due if run.number not in ours and run.number not in resting]

    def _take_from_backlog(self, group: TaskGroup) -> None:
        while self._backlog and self._has_room() and not self._is_stopped:
            run = self._backlog.popleft()
            self._advancing.add(run.number)
            group.start_soon(self._advance, run)

    async def _advance(self, run: DueRun) -> None:
        try:
            outcome, deadline = await self._desk.advance(run.name, wakes=run.wakes)
            if outcome in ("ended", "paused"):
                await self._desk.mark_seen(run._replace(wakes=run.wakes + 1), deadline)  # With our claim.
                self._setbacks.pop(run.number, None)
            elif outcome != "busy":
                self._set_back(run, _FIRST_DELAY_SECONDS[outcome])
        except StoreError:
            self._set_back(run, _FIRST_DELAY_SECONDS["left"])
        finally:
            was_full = not self._has_room()
            self._advancing.remove(run.number)
            if was_full:
                self._wake()

    def _set_back(self, run: DueRun, first_delay: float) -> None:
        earlier = self._setbacks.get(run.number)
        delay = first_delay if earlier is None else min(earlier.delay * 2, _LONGEST_DELAY_SECONDS)
        self._setbacks[run.number] = _Setback(delay, self._loop.now() + delay)
