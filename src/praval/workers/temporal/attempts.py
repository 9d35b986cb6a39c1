"""The activity. It heartbeats on the shared loop, while the run itself goes on on the user's loop."""

import asyncio
import logging
import time
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from praval._concurrency import current_loop
from praval._portal import Latch, Portal, Visit
from praval.store.log import RunName
from praval.workers.desk import Desk
from praval.workers.engine import Advanced
from praval.workers.temporal.workflow import ADVANCE, RunOrder, Standstill

log = logging.getLogger("praval")

BEATS_PER_TIMEOUT = 4

_LEFT = Advanced("left")


class _RetryDelay(NamedTuple):
    """Seconds until the next attempt. They double from one attempt to the next."""

    first: float
    longest: float

    def after(self, attempt: int) -> timedelta:
        doublings = min(attempt - 1, 20)
        return timedelta(seconds=min(self.first * 2**doublings, self.longest))


_RETRY_DELAYS = {
    "left": _RetryDelay(0.05, 2.0),
    "busy": _RetryDelay(0.25, 2.0),
    "refused": _RetryDelay(2.0, 30.0),
}


class ActivityAttempts:
    """The attempts that Temporal gives to this worker. Make it on the user's loop."""

    def __init__(self, desk: Desk, portal: Portal, stopping: Latch) -> None:
        self._desk = desk
        self._portal = portal
        self._stopping = stopping
        self._context = copy_context()
        """Runs see the context variables of the worker's block, as they do with the local engine."""
        self._latest: dict[RunName, Latch] = {}
        """For each run that is being advanced, the end of its latest attempt. Only on the user's loop."""

    async def wait_for_all(self) -> None:
        """On the user's loop, wait until no run is being advanced."""
        while self._latest:
            await next(iter(self._latest.values())).wait()

    @activity.defn(name=ADVANCE)
    async def advance(self, order: RunOrder) -> Standstill:
        """Drive the run until it ends or pauses. Any other outcome fails the attempt, which adds no event."""
        info = activity.info()
        ticket = info.started_time.timestamp()
        server_clock_lead = ticket - time.time()
        halt = Latch()
        work = partial(self._advance_in_turn, RunName(order.tenant, order.run_id), ticket, halt)
        visit = Visit(self._portal, work, self._context.copy())
        visit.start()
        await _heartbeat_until(visit.ended, halt, order.heartbeat_timeout / BEATS_PER_TIMEOUT)

        advanced = self._outcome_of(visit, order)
        if advanced.outcome in _RETRY_DELAYS:
            raise ApplicationError(
                advanced.outcome,
                type=advanced.outcome,
                next_retry_delay=_RETRY_DELAYS[advanced.outcome].after(info.attempt),
                category=ApplicationErrorCategory.BENIGN,
            )
        deadline = None if advanced.deadline is None else advanced.deadline + server_clock_lead
        return Standstill(is_paused=advanced.outcome == "paused", deadline=deadline)

    def _outcome_of(self, visit: Visit[Advanced], order: RunOrder) -> Advanced:
        try:
            return visit.result()
        except Exception:
            # If it were raised, Temporal would store its text.
            if not self._stopping.is_set and self._portal.is_open:
                log.exception("The run %s could not be advanced, and will be tried again.", order.run_id)
            return _LEFT

    async def _advance_in_turn(self, run: RunName, ticket: float, halt: Latch) -> Advanced:
        earlier = self._latest.get(run)
        ended = Latch()
        self._latest[run] = ended
        try:
            if earlier is not None:
                # Temporal has timed that attempt out, as it does after an outage of its own. But here it is
                # known to be alive and about to halt, and displacing it would lose the results of its tools.
                await earlier.wait()
            if halt.is_set or self._stopping.is_set:
                return _LEFT
            return await self._desk.advance(run, ticket=ticket, halt=halt)
        finally:
            if self._latest.get(run) is ended:
                del self._latest[run]
            ended.set()


async def _heartbeat_until(ended: Latch, halt: Latch, seconds: float) -> None:
    """A cancel from Temporal only sets `halt`. The run keeps its slot and its heartbeat until it has left."""
    has_ended = asyncio.Event()
    ended.when_set(partial(current_loop().call_soon, has_ended.set))
    while not has_ended.is_set():
        try:
            async with asyncio.timeout(seconds):
                await has_ended.wait()
        except TimeoutError:
            activity.heartbeat()
        except asyncio.CancelledError:
            halt.set()
            if not activity.is_cancelled():
                raise  # The loop itself is ending.
