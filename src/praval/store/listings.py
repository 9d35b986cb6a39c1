"""Reads the calls that wait or have waited for a person, with what a reviewer is shown of their runs."""

from praval.store.database import Database, Row
from praval.store.log import Listing, Version
from praval.store.tables import IS_KEPT, OUTER_STATUS, in_batches
from praval.store.tenants import Condition

_COLUMNS = "number, praval_listings.id, praval_runs.id, state, decisions, text, tenant, outer_id, status"

# CROSS JOIN makes SQLite begin with the tenant's runs, and not with the waiting calls of all tenants.
_WAITING = f"""
    SELECT {_COLUMNS} FROM praval_runs CROSS JOIN praval_listings
    WHERE number = run AND state IN ('pending', 'unknown')
    AND (outer_id IS NULL OR coalesce({OUTER_STATUS}, 'open') = 'open')
"""


def find_listing(database: Database, call_id: str, runs: Condition) -> Listing | None:
    rows = database.rows(
        f"""SELECT {_COLUMNS} FROM praval_listings CROSS JOIN praval_runs
        WHERE number = run AND praval_listings.id = ? AND {IS_KEPT} AND {runs.sql}""",
        call_id,
        *runs.values,
    )
    return _listing(rows[0], _metadata_of(database, rows)) if rows else None


def waiting_listings(
    database: Database, runs: Condition, *, by_number: bool, with_metadata: bool
) -> list[Listing]:
    """`by_number` says that the condition picks a few runs by their numbers."""
    # SQLite would then still go through all open runs by their index, unless the column is in an expression.
    is_open = "status || '' = 'open'" if by_number else "status = 'open'"
    query = f"{_WAITING} AND {is_open} AND {runs.sql} ORDER BY listed, run, position"
    rows = database.rows(query, *runs.values)
    metadata = _metadata_of(database, rows) if with_metadata else {}
    return [_listing(row, metadata) for row in rows]


def _metadata_of(database: Database, listings: list[Row]) -> dict[int, str]:
    """By the run's number. A join would send a run's metadata again for each of its calls."""
    metadata: dict[int, str] = {}
    for numbers in in_batches({row[0] for row in listings}):
        query = f"SELECT run, metadata FROM praval_requests WHERE run IN ({numbers}) AND metadata IS NOT NULL"
        metadata.update(database.rows(query))
    return metadata


def _listing(row: Row, metadata: dict[int, str]) -> Listing:
    number, call_id, run_id, state, decisions, text, tenant, outer, status = row
    version = Version(state, decisions)
    return Listing(call_id, run_id, version, text, tenant or None, outer, status, metadata.get(number))
