"""Tells Temporal which runs have news in the store.

A run stays due in the store until Temporal has stored its wake. So whoever dies in between, some worker
sends the wake again. One too many costs only a look at the run's log.
"""

import logging
from collections.abc import Iterator
from functools import partial

import anyio

from praval._background import SHARED_SERVICES
from praval._concurrency import current_loop
from praval._task_group import task_group
from praval.store.schedule import DueRun
from praval.workers.desk import Desk
from praval.workers.temporal.link import TemporalLink

log = logging.getLogger("praval")

_POLL_SECONDS = 0.1
_SECONDS_AFTER_FAILURE = 1.0
_WAKES_AT_ONCE = 16


class WakeOutbox:
    """Runs on the user's loop."""

    def __init__(self, desk: Desk, link: TemporalLink) -> None:
        self._desk = desk
        self._link = link
        self._loop = current_loop()
        self._nudged = anyio.Event()

    def nudge(self) -> None:
        """Look for due runs now. Safe from any thread."""
        self._loop.call_soon(lambda: self._nudged.set())

    async def relay(self) -> None:
        """Send wakes until it is cancelled. It outlasts the failures of the store and of Temporal."""
        was_failing = False
        while True:
            self._nudged = anyio.Event()
            failure = await self._send_all()
            if failure is None:
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._nudged.wait()
            else:
                if not was_failing:
                    cause = self._link.describe(failure)
                    log.warning("Runs cannot be handed to Temporal, and wait in the store. %s", cause)
                await anyio.sleep(_SECONDS_AFTER_FAILURE)
            was_failing = failure is not None

    async def _send_all(self) -> Exception | None:
        """Gives the first failure. One run that fails does not hold back the others."""
        try:
            due = await self._desk.due_runs()
        except Exception as error:
            return error
        failures: list[Exception] = []
        unsent = iter(due)
        async with task_group() as group:
            for _ in range(min(len(due), _WAKES_AT_ONCE)):
                group.start_soon(self._send_each, unsent, failures)
        return failures[0] if failures else None

    async def _send_each(self, unsent: Iterator[DueRun], failures: list[Exception]) -> None:
        for run in unsent:
            try:
                await SHARED_SERVICES.run(partial(self._link.wake, run.name))
                await self._desk.mark_seen(run)
            except Exception as error:
                failures.append(error)
