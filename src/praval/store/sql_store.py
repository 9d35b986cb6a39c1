"""The store's methods, in SQL that SQLite and PostgreSQL share. `contract.py` says what each must do."""

import time
from collections.abc import Callable

from praval.errors import RunBusyError
from praval.store.catalogue import ListedRun, RunFilter, page_of_runs
from praval.store.claims import RUN_ROWS, FinishedClaim, Owner, RunRow
from praval.store.conversations import Conversations, require_conversation
from praval.store.database import Database, NewRun, Row, new_token
from praval.store.listings import find_listing, waiting_listings
from praval.store.log import (
    ANY_CLAIMER,
    NO_TIES,
    Claim,
    Claimer,
    Listing,
    Relisting,
    RunName,
    Status,
    Ties,
    Write,
)
from praval.store.map_jobs import MapJobs
from praval.store.metadata import metadata_in
from praval.store.pruning import delete_runs, prune_runs
from praval.store.records import Appender, add_run
from praval.store.schedule import Schedule
from praval.store.tables import NAMED, NOBODY, OUTER_STATUS
from praval.store.tails import Tail
from praval.store.tenants import Condition
from praval.store.view import View, can_be_stored, given, not_found

_CLAIM_GRACE_SECONDS = 0.3  # Long enough to outwait someone who is only recovering the run.
_CLAIM_POLL_SECONDS = 0.02
_NO_RECORDS = Write([])


class SqlStore:
    """A `Store` on either database. `find_owner` gives what this process shares among its stores there."""

    def __init__(
        self, find_owner: Callable[[], Owner], tenant: str | None = None, *, all_tenants: bool = False
    ) -> None:
        self._view = View(find_owner, tenant, all_tenants=all_tenants)
        self.conversations = Conversations(self._view)
        self.schedule = Schedule(self._view)
        self.map_jobs = MapJobs(self._view)

    def seen_by(self, tenant: str | None, *, all_tenants: bool = False) -> "SqlStore":
        return SqlStore(self._view.owner, tenant, all_tenants=all_tenants)

    @property
    def database(self) -> Database:
        return self._view.owner().database

    def _visible_rows(self, sql: str, *values: str) -> list[Row]:
        """Run a query whose first condition is that the run is visible."""
        with self._view.opened() as owner:
            return owner.database.rows(sql, *self._view.visible.values, *values) if owner else []

    def _family_or_all(self, run_id: str | None) -> Condition:
        """The visible runs, or of those only one run and its inner runs."""
        visible = self._view.visible
        if run_id is None:
            return visible
        # Two queries, since with OR a database may go through all of the tenant's runs.
        return Condition(
            f"""number IN (
                SELECT number FROM praval_runs WHERE {visible.sql} AND id = ?
                UNION ALL SELECT number FROM praval_runs WHERE {visible.sql} AND outer_id = ?)""",
            (*visible.values, run_id, *visible.values, run_id),
        )

    def prepare(self) -> None:
        with self._view.created() as owner:
            # It changes no row, but a store that is read-only refuses it.
            owner.database.change("UPDATE praval_runs SET fence = fence WHERE number = 0")

    def add(
        self, run_id: str, request: str, write: Write, outer: str | None = None, ties: Ties = NO_TIES
    ) -> None:
        run = self._new_run(run_id, request, outer, ties)
        with self._view.created() as owner:
            add_run(owner.database, run, write)
            require_conversation(owner, run)

    def add_claimed(
        self,
        run_id: str,
        request: str,
        outer: str | None = None,
        write: Write = _NO_RECORDS,
        ties: Ties = NO_TIES,
    ) -> Claim:
        run = self._new_run(run_id, request, outer, ties)
        with self._view.created() as owner:
            claim = owner.add(run, write)
            try:
                require_conversation(owner, run)
            except BaseException:
                claim.release(tidy=True)
                raise
            return claim

    def _new_run(self, run_id: str, request: str, outer: str | None, ties: Ties) -> NewRun:
        for id in given(run_id, outer):
            if not can_be_stored(id):
                raise ValueError(f"{id!r} cannot be a run's id.")
        return NewRun(self._view.tenant, run_id, outer, request, metadata_in(request), *ties)

    def set_free(self, run_id: str) -> None:
        self._set_outer(run_id, None, "TRUE")

    def adopt(self, run_id: str, outer: str | None) -> None:
        self._set_outer(run_id, outer, f"coalesce({OUTER_STATUS}, 'none') != 'open'")

    def _set_outer(self, run_id: str, outer: str | None, condition: str) -> None:
        with self._view.opened(run_id) as owner:
            if owner is not None:
                owner.database.change(
                    f"UPDATE praval_runs SET outer_id = ? WHERE {NAMED} AND {condition}",
                    outer,
                    self._view.tenant,
                    run_id,
                )

    def has(self, run_id: str) -> bool:
        with self._view.opened(run_id) as owner:
            return self._view.find(owner, run_id) is not None

    def claim(self, run_id: str, claimer: Claimer = ANY_CLAIMER) -> Claim:
        patience = _CLAIM_GRACE_SECONDS if claimer.waits else 0
        with self._view.opened(run_id) as owner:
            deadline = time.monotonic() + patience
            while owner and (run := self._view.find(owner, run_id)):
                if run.status == "finished":
                    return FinishedClaim(owner.database, run)
                if claimer.wakes not in (None, run.wakes):
                    raise RunBusyError(f"{run_id} has moved on since it was found due.")
                displaces = claimer.displaces(run.ticket)
                if displaces:
                    _fence_off_inner_runs(owner.database, run)
                if displaces or not owner.busy_among([run]):
                    if claim := owner.take(run, claimer):
                        return claim
                    # Somebody was faster, and may be only recovering it.
                    deadline = time.monotonic() + patience
                elif time.monotonic() >= deadline:
                    raise RunBusyError(
                        f"Another caller is resuming {run_id}. Try again once it has finished or died."
                    )
                time.sleep(_CLAIM_POLL_SECONDS)
        raise not_found("run", run_id)

    def claim_abandoned(self, run_id: str) -> Claim | None:
        with self._view.opened(run_id) as owner:
            # A lost race needs another look: a late release changes the fence, but leaves it abandoned.
            while owner and (run := self._view.find(owner, run_id)):
                if not owner.abandoned_among([run]):
                    break
                if claim := owner.take(run):
                    return claim
        return None

    def abandoned(self, run_id: str | None = None) -> list[RunName]:
        runs = self._family_or_all(run_id)
        with self._view.opened(*given(run_id)) as owner:
            if owner is None:
                return []
            rows = owner.database.rows(f"{RUN_ROWS} WHERE owner IS NOT NULL AND {runs.sql}", *runs.values)
            return [run.name for run in owner.abandoned_among(sorted(RunRow(*row) for row in rows))]

    def request_of(self, run_id: str) -> str:
        query = f"SELECT request FROM praval_requests JOIN praval_runs ON number = run WHERE {NAMED}"
        with self._view.opened(run_id) as owner:
            found = owner.database.rows(query, self._view.tenant, run_id) if owner else []
        if not found:
            raise not_found("run", run_id)
        request: str = found[0][0]
        return request

    def tail(self, run_id: str) -> Tail:
        with self._view.run_named(run_id) as (owner, run):
            return Tail(owner.database, owner.lookout, run.number, run.id)

    def post(self, run_id: str, record: str) -> None:
        with self._view.run_named(run_id) as (owner, run):
            Appender(owner.database, run.number, fence=None).append(Write([record], is_post=True))

    def listing(self, call_id: str) -> Listing:
        with self._view.opened(call_id) as owner:
            found = find_listing(owner.database, call_id, self._view.visible) if owner else None
        if found is None:
            raise not_found("intervention", call_id)
        return found

    def waiting(self, run_id: str | None = None, *, with_metadata: bool = False) -> list[Listing]:
        with self._view.opened(*given(run_id)) as owner:
            if owner is None:
                return []
            runs = self._family_or_all(run_id)
            return waiting_listings(
                owner.database, runs, by_number=run_id is not None, with_metadata=with_metadata
            )

    def decide(self, record: str, relisting: Relisting) -> None:
        listing = relisting.listing
        with self._view.opened(listing.run_id, listing.id) as owner:
            if owner is None or (run := self._view.find(owner, listing.run_id)) is None:
                raise not_found("intervention", listing.id)
            Appender(owner.database, run.number, fence=None).append(Write([record], [relisting]))

    def runs(self, status: Status) -> list[RunName]:
        query = f"""SELECT tenant, id FROM praval_runs
            WHERE {self._view.visible.sql} AND status = ? AND outer_id IS NULL ORDER BY updated, number"""
        return [RunName(tenant or None, run_id) for tenant, run_id in self._visible_rows(query, status)]

    def page_of_runs(self, wanted: RunFilter, before: int | None, size: int | None) -> list[ListedRun]:
        return page_of_runs(self._view, wanted, before, size)

    def listed_run(self, run_id: str) -> ListedRun | None:
        found = self.page_of_runs(RunFilter(run_id=run_id), None, 1)
        return found[0] if found else None

    def tenants(self) -> list[str | None]:
        query = f"SELECT DISTINCT tenant FROM praval_runs WHERE {self._view.visible.sql} AND status IN (?, ?)"
        return [tenant or None for (tenant,) in sorted(self._visible_rows(query, "open", "failed"))]

    def delete(self, run_id: str) -> None:
        with self._view.run_named(run_id) as (owner, run):
            if not delete_runs(owner, run.tenant, Condition("number = ?", (run.number,))):
                raise RunBusyError(f"{run_id} is running. Cancel it first.")
            owner.database.forget_deleted()

    def prune(self, before: float) -> int:
        with self._view.opened() as owner:
            if owner is None:
                return 0
            count = prune_runs(owner, before, self._view.visible)
            if self.map_jobs.prune(before) or count:
                owner.database.forget_deleted()
            return count

    def close(self) -> None:
        self._view.close()


def _fence_off_inner_runs(database: Database, run: RunRow) -> None:
    """An owner that is displaced alive loses the runs inside its tools too, or they would stay busy."""
    database.change(
        """UPDATE praval_runs SET owner = ?, fence = ?
        WHERE status = 'open' AND tenant = ? AND outer_id = ? AND owner = ?""",
        NOBODY,
        new_token(),
        run.tenant,
        run.id,
        run.owner,
    )
