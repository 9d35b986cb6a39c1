"""The store's methods, in SQL that SQLite and PostgreSQL share. `contract.py` says what each must do."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from praval.errors import NotFoundError, RunBusyError
from praval.store.claims import FinishedClaim, Owner, RunRow
from praval.store.database import Database, Row
from praval.store.formats import make_ready
from praval.store.log import Claim, Listing, Relisting, Status, Version, Write
from praval.store.pruning import prune_runs
from praval.store.records import Appender, add_run
from praval.store.tables import NAMED

_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_CLAIM_GRACE_SECONDS = 0.3  # Long enough to outwait someone who is only recovering the run.
_CLAIM_POLL_SECONDS = 0.02

_RUNS = "SELECT number, id, status, owner, fence FROM praval_runs"
_LISTINGS = """
    SELECT praval_listings.id, praval_runs.id, state, decisions, text
    FROM praval_listings JOIN praval_runs ON number = run
"""


class SqlStore:
    """A `Store` on either database. `find_owner` gives what this process shares among its stores there."""

    def __init__(self, find_owner: Callable[[], Owner]) -> None:
        self._find_owner = find_owner
        self._owner: Owner | None = None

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
        if not all(_ID.fullmatch(id) for id in ids):
            yield None
            return
        owner = self._present_owner()
        with owner.database:
            yield owner if make_ready(owner.database, create=create) else None

    def _rows(self, sql: str, *ids: str) -> list[Row]:
        with self._opened(*ids) as owner:
            return owner.database.rows(sql, *ids) if owner else []

    def prepare(self) -> None:
        with self._opened(create=True) as owner:
            assert owner is not None
            # It changes no row, but a store that is read-only refuses it.
            owner.database.change("UPDATE praval_runs SET fence = fence WHERE number = 0")

    def add(self, run_id: str, request: str, write: Write) -> None:
        with self._opened(run_id, create=True) as owner:
            if owner is None:
                raise ValueError(f"A run's id has 1 to 100 letters, digits, _ and -, unlike {run_id!r}.")
            add_run(owner.database, run_id, request, write)

    def claim(self, run_id: str) -> Claim:
        with self._opened(run_id) as owner:
            deadline = time.monotonic() + _CLAIM_GRACE_SECONDS
            while owner and (run := _find_run(owner, run_id)):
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
            while owner and (run := _find_run(owner, run_id)):
                if not owner.abandoned_among([run]):
                    break
                if claim := owner.take(run):
                    return claim
        return None

    def abandoned(self, run_id: str | None = None) -> list[str]:
        condition, ids = _one_run_or_all(run_id)
        with self._opened(*ids) as owner:
            if owner is None:
                return []
            rows = owner.database.rows(f"{_RUNS} WHERE owner IS NOT NULL AND {condition}", *ids)
            return [run.id for run in owner.abandoned_among(sorted(RunRow(*row) for row in rows))]

    def request_of(self, run_id: str) -> str:
        query = f"SELECT request FROM praval_requests JOIN praval_runs ON number = run WHERE {NAMED}"
        found = self._rows(query, run_id)
        if not found:
            raise _not_found("paused run", run_id)
        request: str = found[0][0]
        return request

    def listing(self, call_id: str) -> Listing:
        found = self._rows(f"{_LISTINGS} WHERE praval_listings.id = ? AND status != 'pruned'", call_id)
        if not found:
            raise _not_found("intervention", call_id)
        return _listing(found[0])

    def waiting(self, run_id: str | None = None) -> list[Listing]:
        condition, ids = _one_run_or_all(run_id)
        query = f"""{_LISTINGS} WHERE state IN ('pending', 'unknown') AND status = 'open' AND {condition}
            ORDER BY listed, run, position"""
        return [_listing(row) for row in self._rows(query, *ids)]

    def decide(self, record: str, relisting: Relisting) -> None:
        listing = relisting.listing
        with self._opened(listing.run_id, listing.id) as owner:
            if owner is None or (run := _find_run(owner, listing.run_id)) is None:
                raise _not_found("intervention", listing.id)
            Appender(owner.database, run.number, fence=None).append(Write([record], [relisting]))

    def runs(self, status: Status) -> list[str]:
        rows = self._rows("SELECT id FROM praval_runs WHERE status = ? ORDER BY updated, number", status)
        return [run_id for (run_id,) in rows]

    def prune(self, before: float) -> int:
        with self._opened() as owner:
            return prune_runs(owner, before) if owner else 0

    def close(self) -> None:
        if self._owner is not None and self._owner.is_this_process:
            self._owner.database.close_if_idle()


def _find_run(owner: Owner, run_id: str) -> RunRow | None:
    found = owner.database.rows(f"{_RUNS} WHERE {NAMED}", run_id)
    return RunRow(*found[0]) if found else None


def _one_run_or_all(run_id: str | None) -> tuple[str, list[str]]:
    """A condition on `praval_runs`, and its values."""
    if run_id is None:
        return "TRUE", []
    return NAMED, [run_id]


def _listing(row: Row) -> Listing:
    call_id, run_id, state, decisions, text = row
    return Listing(call_id, run_id, Version(state, decisions), text)


def _not_found(what: str, id: str) -> NotFoundError:
    return NotFoundError(f"The store has no {what} {id!r}. Check the id, and `store=` or PRAVAL_STORE.")
