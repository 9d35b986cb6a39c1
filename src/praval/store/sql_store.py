"""The store's methods, in SQL that SQLite and PostgreSQL share. `contract.py` says what each must do."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from praval.errors import InvalidRequestError, NotFoundError, RunBusyError
from praval.store.claims import RUN_ROWS, FinishedClaim, Owner, RunRow, find_run
from praval.store.database import Database, NewRun, Row
from praval.store.formats import make_ready
from praval.store.listings import find_listing, waiting_listings
from praval.store.log import Claim, Listing, Relisting, RunName, Status, Write
from praval.store.metadata import metadata_in
from praval.store.pruning import prune_runs
from praval.store.records import Appender, add_run
from praval.store.tables import NAMED
from praval.store.tenants import EVERY_TENANT, NO_TENANT, Condition, only

_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_CLAIM_GRACE_SECONDS = 0.3  # Long enough to outwait someone who is only recovering the run.
_CLAIM_POLL_SECONDS = 0.02


class SqlStore:
    """A `Store` on either database. `find_owner` gives what this process shares among its stores there."""

    def __init__(
        self, find_owner: Callable[[], Owner], tenant: str | None = None, *, all_tenants: bool = False
    ) -> None:
        self._find_owner = find_owner
        self._owner: Owner | None = None
        self._tenant = tenant or NO_TENANT
        self._visible = EVERY_TENANT if all_tenants else only(self._tenant)

    def seen_by(self, tenant: str | None, *, all_tenants: bool = False) -> "SqlStore":
        return SqlStore(self._present_owner, tenant, all_tenants=all_tenants)

    @property
    def database(self) -> Database:
        return self._present_owner().database

    def _present_owner(self) -> Owner:
        if self._owner is None or not self._owner.is_this_process:
            self._owner = self._find_owner()
        return self._owner

    @contextmanager
    def _opened(self, *ids: str, create: bool = False) -> Iterator[Owner | None]:
        """Gives `None` where there is nothing to find: the store is not there, or an id cannot be in it."""
        if not all(_can_be_stored(id) for id in ids):
            yield None
            return
        owner = self._present_owner()
        with owner.database:
            yield owner if make_ready(owner.database, create=create) else None

    def _visible_rows(self, sql: str, *values: str) -> list[Row]:
        """Run a query whose first condition is `_visible`."""
        with self._opened() as owner:
            return owner.database.rows(sql, *self._visible.values, *values) if owner else []

    def _find(self, owner: Owner | None, run_id: str) -> RunRow | None:
        return find_run(owner.database, self._tenant, run_id) if owner else None

    def _family_or_all(self, run_id: str | None) -> Condition:
        """The visible runs, or of those only one run and its inner runs."""
        visible = self._visible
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
        with self._opened(create=True) as owner:
            assert owner is not None
            # It changes no row, but a store that is read-only refuses it.
            owner.database.change("UPDATE praval_runs SET fence = fence WHERE number = 0")

    def add(self, run_id: str, request: str, write: Write, outer: str | None = None) -> None:
        run = self._new_run(run_id, request, outer)
        with self._opened(create=True) as owner:
            assert owner is not None
            add_run(owner.database, run, write)

    def add_claimed(self, run_id: str, request: str, outer: str | None = None) -> Claim:
        run = self._new_run(run_id, request, outer)
        with self._opened(create=True) as owner:
            assert owner is not None
            return owner.add(run)

    def _new_run(self, run_id: str, request: str, outer: str | None) -> NewRun:
        for id in _given(run_id, outer):
            if not _can_be_stored(id):
                raise ValueError(f"A run's id has 1 to 100 letters, digits, _ and -, unlike {id!r}.")
        return NewRun(self._tenant, run_id, outer, request, metadata_in(request))

    def set_free(self, run_id: str) -> None:
        with self._opened(run_id) as owner:
            if owner is not None:
                owner.database.change(
                    f"UPDATE praval_runs SET outer_id = NULL WHERE {NAMED}", self._tenant, run_id
                )

    def has(self, run_id: str) -> bool:
        with self._opened(run_id) as owner:
            return self._find(owner, run_id) is not None

    def claim(self, run_id: str) -> Claim:
        with self._opened(run_id) as owner:
            deadline = time.monotonic() + _CLAIM_GRACE_SECONDS
            while owner and (run := self._find(owner, run_id)):
                if run.status == "finished":
                    return FinishedClaim(owner.database, run)
                if run.owner is None or owner.abandoned_among([run]):
                    if claim := owner.take(run):
                        return claim
                    # Somebody was faster, and may be only recovering it.
                    deadline = time.monotonic() + _CLAIM_GRACE_SECONDS
                elif time.monotonic() >= deadline:
                    raise RunBusyError(
                        f"Another caller is resuming {run_id}. Try again once it has finished or died."
                    )
                time.sleep(_CLAIM_POLL_SECONDS)
        raise _not_found("paused run", run_id)

    def claim_abandoned(self, run_id: str) -> Claim | None:
        with self._opened(run_id) as owner:
            # A lost race needs another look: a late release changes the fence, but leaves it abandoned.
            while owner and (run := self._find(owner, run_id)):
                if not owner.abandoned_among([run]):
                    break
                if claim := owner.take(run):
                    return claim
        return None

    def abandoned(self, run_id: str | None = None) -> list[RunName]:
        runs = self._family_or_all(run_id)
        with self._opened(*_given(run_id)) as owner:
            if owner is None:
                return []
            rows = owner.database.rows(f"{RUN_ROWS} WHERE owner IS NOT NULL AND {runs.sql}", *runs.values)
            return [run.name for run in owner.abandoned_among(sorted(RunRow(*row) for row in rows))]

    def request_of(self, run_id: str) -> str:
        query = f"SELECT request FROM praval_requests JOIN praval_runs ON number = run WHERE {NAMED}"
        with self._opened(run_id) as owner:
            found = owner.database.rows(query, self._tenant, run_id) if owner else []
        if not found:
            raise _not_found("paused run", run_id)
        request: str = found[0][0]
        return request

    def listing(self, call_id: str) -> Listing:
        with self._opened(call_id) as owner:
            found = find_listing(owner.database, call_id, self._visible) if owner else None
        if found is None:
            raise _not_found("intervention", call_id)
        return found

    def waiting(self, run_id: str | None = None, *, with_metadata: bool = False) -> list[Listing]:
        with self._opened(*_given(run_id)) as owner:
            if owner is None:
                return []
            runs = self._family_or_all(run_id)
            return waiting_listings(
                owner.database, runs, by_number=run_id is not None, with_metadata=with_metadata
            )

    def decide(self, record: str, relisting: Relisting) -> None:
        listing = relisting.listing
        with self._opened(listing.run_id, listing.id) as owner:
            if owner is None or (run := self._find(owner, listing.run_id)) is None:
                raise _not_found("intervention", listing.id)
            Appender(owner.database, run.number, fence=None).append(Write([record], [relisting]))

    def runs(self, status: Status) -> list[RunName]:
        query = f"""SELECT tenant, id FROM praval_runs
            WHERE {self._visible.sql} AND status = ? AND outer_id IS NULL ORDER BY updated, number"""
        return [RunName(tenant or None, run_id) for tenant, run_id in self._visible_rows(query, status)]

    def tenants(self) -> list[str | None]:
        query = f"SELECT DISTINCT tenant FROM praval_runs WHERE {self._visible.sql} AND status IN (?, ?)"
        return [tenant or None for (tenant,) in sorted(self._visible_rows(query, "open", "failed"))]

    def prune(self, before: float) -> int:
        with self._opened() as owner:
            return prune_runs(owner, before, self._visible) if owner else 0

    def close(self) -> None:
        if self._owner is not None and self._owner.is_this_process:
            self._owner.database.close_if_idle()


def _can_be_stored(id: object) -> bool:
    if not isinstance(id, str):
        raise InvalidRequestError(
            f"An id is text, not {type(id).__name__}. Pass the `id` of a call, or the `run_id` of a run."
        )
    return _ID.fullmatch(id) is not None


def _given(*ids: str | None) -> list[str]:
    return [id for id in ids if id is not None]


def _not_found(what: str, id: str) -> NotFoundError:
    """It is the same whether or not another tenant has the id."""
    advice = "Check the id, the tenant, and `store=` or PRAVAL_STORE."
    if what == "intervention" and id.startswith("run_"):
        advice = "That is a run's id. Give a call's, which begins with int_: `pending(run_id)` lists them."
    elif what == "paused run" and id.startswith("int_"):
        advice = "That is a call's id. Give its `run_id`, which begins with run_."
    return NotFoundError(f"The store has no {what} {id!r}. {advice}")
