"""What an engine gets from its worker: the runs that are due, and the way to advance one."""

import logging
from collections.abc import Mapping
from typing import Any

from praval._portal import Latch
from praval.errors import (
    CapabilityError,
    InterventionRequired,
    InvalidRequestError,
    NotFoundError,
    RunBusyError,
    StoreError,
)
from praval.run.endings import mark_failed
from praval.run.expiry import is_overdue
from praval.run.line import RunLeft
from praval.run.planning import seems_paused
from praval.run.resuming import Takeover
from praval.run.state import RunState
from praval.run.stored_form import DamagedRecord
from praval.run.stored_request import read_request
from praval.store.location import StoreLocation
from praval.store.log import Claimer, RunName
from praval.store.schedule import DueRun, queue_of
from praval.workers.engine import Advanced
from praval.workers.pauses import first_deadline_of, next_look_at
from praval.workers.recipe import Recipe

log = logging.getLogger("praval")

_HAS_FAILED = "The run %s has failed."
_MUST_BE_SETTLED = (
    "The run %s is paused, since its call of %s was cut off and may have taken effect. Find out, and then "
    "settle %s."
)
_LEFT_TO_ANOTHER = "This worker leaves %s to another. %s (A Worker takes the options of a resume too.)"


class _NothingToDo(Exception):
    """A run may be due more than once, and a failed one must not be tried again unasked."""

    def __init__(self, advanced: Advanced) -> None:
        self.advanced = advanced


class Desk:
    """All of it runs on the worker's own loop."""

    def __init__(self, recipe: Recipe, name: str, concurrency: int) -> None:
        self._recipe = recipe
        self._location = recipe.runtime.store_location
        self.queue = queue_of(name, self._location.tenant)
        self.concurrency = concurrency
        self.is_on_postgres = self._location.is_on_postgres
        self._advancing: set[Latch] = set()
        self._is_closing = False

    async def store_id(self) -> str:
        return await self._location.call(lambda: self._location.open().schedule.store_id())

    async def due_runs(self, *, only_free: bool = False) -> list[DueRun]:
        return await self._location.call(lambda: self._location.open().schedule.due(self.queue, only_free))

    async def mark_seen(self, run: DueRun, due_again: float | None = None) -> None:
        await self._location.call(lambda: self._location.open().schedule.mark_seen(run, due_again))

    def close(self) -> None:
        """Ask every run to leave. Its running tools finish first."""
        self._is_closing = True
        for leave in list(self._advancing):
            leave.set()

    async def advance(
        self,
        run: RunName,
        *,
        ticket: float | None = None,
        wakes: int | None = None,
        halt: Latch | None = None,
    ) -> Advanced:
        """Drive the run until it ends or pauses. It raises only a cancel.

        `ticket` and `wakes` are those of a `Claimer`. Once `halt` is set, the run leaves as at `close`.
        """
        if self._is_closing:
            return Advanced("left")
        leave = Latch()
        if halt is not None:
            halt.when_set(leave.set)
        self._advancing.add(leave)
        try:
            return await self._advance(run, Claimer(waits=False, ticket=ticket, wakes=wakes), leave)
        except RunBusyError:
            return Advanced("busy")
        except DamagedRecord as error:
            log.error("%s", error)
            return Advanced("refused")
        except StoreError as error:
            if not isinstance(error, RunLeft):
                log.warning("%s will be tried again. %s", _label_of(run), error)
            return Advanced("left")
        finally:
            self._advancing.discard(leave)

    async def _advance(self, run: RunName, claimer: Claimer, leave: Latch) -> Advanced:
        store = self._location.for_tenant(run.tenant)
        driver = None
        try:
            takeover = Takeover(await store.call(read_request, store, run.id), claimer, _require_work)
            driver = self._recipe.driver_for(run, takeover, leave)
            await driver.result()
        except InterventionRequired as pause:
            for call in pause.interventions:
                if call.state == "unknown":
                    log.warning(_MUST_BE_SETTLED, _label_of(run), call.tool_call.name, call.id)
            return Advanced("paused", await store.call(next_look_at, store, pause))
        except _NothingToDo as nothing:
            return nothing.advanced
        except Exception as error:
            if isinstance(error, StoreError) and not isinstance(error, NotFoundError):
                raise
            if driver is not None and not driver.has_opened and _is_a_misfit(error):
                log.error(_LEFT_TO_ANOTHER, _label_of(run), error)
                return Advanced("refused")
            if driver is not None and driver.has_stored_its_failure:
                log.error(_HAS_FAILED, _label_of(run), exc_info=error)  # It may have been retried already.
            else:
                await self._see_it_fail(store, run.id, claimer, error)
        return Advanced("ended")

    async def _see_it_fail(
        self, store: StoreLocation, run_id: str, claimer: Claimer, error: Exception
    ) -> None:
        """A run marks itself as failed, unless it never opened or the store was away just then."""
        run = await store.call(lambda: store.open().listed_run(run_id))
        if run is None:
            return  # It has been deleted.
        log.error(_HAS_FAILED, _label_of(RunName(store.tenant, run_id)), exc_info=error)
        if run.row.status == "open":
            await store.call(mark_failed, store, run_id, claimer._replace(wakes=None), type(error).__name__)


def _label_of(run: RunName) -> str:
    return run.id if run.tenant is None else f"{run.id} of the tenant {run.tenant!r}"


def _require_work(metadata: Mapping[str, Any] | None, state: RunState) -> None:
    if state.phase == "finished" or state.failure is not None:
        raise _NothingToDo(Advanced("ended"))
    pending = state.calls_in("pending")
    waits_for_approvals_alone = seems_paused(state) and not state.calls_in("unknown", "paused")
    if waits_for_approvals_alone and not any(map(is_overdue, pending)):
        raise _NothingToDo(Advanced("paused", first_deadline_of(pending)))


def _is_a_misfit(error: Exception) -> bool:
    """The worker lacks the run's tools, hooks or model. What that model cannot do, no worker could."""
    return isinstance(error, InvalidRequestError) and not isinstance(error, CapabilityError)
