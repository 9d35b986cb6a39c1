"""Deletes old runs.

A run is first marked `pruned`, which hides it and fences it off in one statement. Its rows go after that, so
a process that dies half-way leaves nothing visible, and the next one to prune finishes the work.
"""

from praval.store.claims import Owner, RunRow
from praval.store.database import PLACES_PER_RUN, Database, new_token

_RUNS_AT_ONCE = 500

_IS_OLD = "status IN ('finished', 'failed') AND updated < ?"
_MARK = "UPDATE praval_runs SET status = 'pruned', owner = NULL, fence = ?"


def prune_runs(owner: Owner, before: float) -> int:
    """Delete the unclaimed runs that finished or failed before that time, and count them."""
    database = owner.database
    _free_abandoned(owner, before)
    total = 0
    while True:
        count = _mark_some(database, before)
        _delete_marked(database)
        if count == 0:
            return total
        total += count


def _free_abandoned(owner: Owner, before: float) -> None:
    """An old run that failed is not kept for the sake of an owner that has died."""
    database = owner.database
    rows = database.rows(
        f"SELECT number, id, status, owner, fence FROM praval_runs WHERE owner IS NOT NULL AND {_IS_OLD}",
        before,
    )
    for run in owner.abandoned_among([RunRow(*row) for row in rows]):
        database.change(
            "UPDATE praval_runs SET owner = NULL, fence = ? WHERE number = ? AND fence = ?",
            *(new_token(), run.number, run.fence),
        )


def _mark_some(database: Database, before: float) -> int:
    fence = new_token()
    is_due = f"owner IS NULL AND {_IS_OLD}"
    # The outer test is made again on a row that somebody claims while the statement runs.
    return database.change(
        f"{_MARK} WHERE {is_due} AND number IN (SELECT number FROM praval_runs WHERE {is_due} LIMIT ?)",
        *(fence, before, before, _RUNS_AT_ONCE),
    )


def _delete_marked(database: Database) -> None:
    marked = database.rows("SELECT number FROM praval_runs WHERE status = 'pruned'")
    if not marked:
        return
    # The same runs in each statement, or one that another process marks meanwhile would lose only its row.
    numbers = ", ".join(str(int(number)) for (number,) in marked)
    database.change(
        f"""DELETE FROM praval_records WHERE place IN (
            SELECT place FROM praval_runs JOIN praval_records
            ON place > number * {PLACES_PER_RUN} AND place < (number + 1) * {PLACES_PER_RUN}
            WHERE number IN ({numbers}))"""
    )
    database.change(f"DELETE FROM praval_listings WHERE run IN ({numbers})")
    database.change(f"DELETE FROM praval_requests WHERE run IN ({numbers})")
    database.change(f"DELETE FROM praval_runs WHERE number IN ({numbers})")
