"""The engine that leaves scheduling, takeover and waiting to Temporal.

    store --due runs--> `WakeOutbox` --signal--> `RunWorkflow` --activity--> `ActivityAttempts` --> `Desk`

The desk and the outbox are on the user's loop, and all that touches Temporal's SDK is on `SHARED_SERVICES`.
"""

from contextvars import Context
from functools import partial

import anyio

from praval._background import SHARED_SERVICES
from praval._portal import Latch, Visit, open_portal
from praval._task_group import task_group
from praval.errors import ConfigurationError
from praval.workers.desk import Desk
from praval.workers.temporal.attempts import ActivityAttempts
from praval.workers.temporal.link import TemporalLink
from praval.workers.temporal.outbox import WakeOutbox
from praval.workers.temporal.settings import Temporal

_REPORTING_SECONDS = 5.0
"""How long a worker that has left its runs waits to tell Temporal. Untold, Temporal waits for a timeout."""


class TemporalEngine:
    """An `Engine` for workers on many machines."""

    def __init__(self, settings: Temporal, desk: Desk) -> None:
        if not desk.is_on_postgres:
            raise ConfigurationError(
                "Temporal may give a run to any machine, so the store must be PostgreSQL. Give the runtime "
                "store='postgresql://...', or leave out engine= to work on one machine."
            )
        self._settings = settings
        self._desk = desk
        self._stopping = Latch()
        self._outbox: WakeOutbox | None = None

    def nudge(self) -> None:
        if self._outbox is not None:
            self._outbox.nudge()

    def stop(self) -> None:
        self._stopping.set()

    async def serve(self, ready: anyio.Event) -> None:
        store_id = await self._desk.store_id()
        link = await SHARED_SERVICES.run(
            partial(TemporalLink.connect, self._settings, store_id, self._desk.queue)
        )
        self._outbox = WakeOutbox(self._desk, link)
        async with task_group() as group:
            group.start_soon(self._outbox.relay)
            ready.set()
            if self._desk.concurrency > 0:
                await self._take_runs(link)
            else:
                await self._stopping.wait()
            group.cancel_scope.cancel()

    async def _take_runs(self, link: TemporalLink) -> None:
        """Returns once `stop` was called and every run has been left."""
        has_reported = Latch()
        try:
            async with open_portal(_worker_has_left) as portal:
                attempts = ActivityAttempts(self._desk, portal, self._stopping)
                poll = partial(link.poll, attempts, self._desk.concurrency, self._stopping)
                # It ends by `_stopping` and never by a cancel, which would leave the SDK's tasks behind.
                polling = Visit(SHARED_SERVICES.portal(), poll, Context())
                polling.start()
                has_reported = polling.ended
                await self._stopping.wait()
                await attempts.wait_for_all()
        finally:
            self._stopping.set()
            with anyio.move_on_after(_REPORTING_SECONDS, shield=True):
                await has_reported.wait()


def _worker_has_left() -> Exception:
    return ConfigurationError("The worker's block has ended.")
