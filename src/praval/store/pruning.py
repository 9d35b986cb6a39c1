"""Deletes old runs.

A run is first marked `pruned`, which hides it and fences it off in one statement. Its rows go after that, so
a process that dies half-way leaves nothing visible, and the next one to prune finishes the work.
"""

from praval.store.claims import Owner, RunRow
from praval.store.database import PLACES_PER_RUN, Database, Row, new_token

_RUNS_AT_ONCE = 500

_IS_OLD = "status IN ('finished', 'failed') AND updated < ?"
_IS_DUE = f"owner IS NULL AND {_IS_OLD}"


def prune_runs(owner: Owner, before: float) -> int:
    """Delete the unclaimed runs that finished or failed before that time, and count them."""
    database = owner.database
    _delete_marked(database)
    _free_abandoned(owner, before)
    count = 0
    while due := database.rows(
        f"SELECT number FROM praval_runs WHERE {_IS_DUE} LIMIT ?", before, _RUNS_AT_ONCE
    ):
        count += _mark(database, due, before)
        _delete_marked(database)
    return count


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
            new_token(),
            run.number,
            run.fence,
        )


def _mark(database: Database, runs: list[Row], before: float) -> int:
    """Mark those of the runs that nobody has claimed since they were read, and count them."""
    fence = new_token()
    # The new fence matches as well, so that the count is right if the statement runs twice.
    return database.change(
        f"""UPDATE praval_runs SET status = 'pruned', fence = ?
        WHERE number IN ({_as_list(runs)}) AND (fence = ? OR {_IS_DUE})""",
        fence,
        fence,
        before,
    )


def _delete_marked(database: Database) -> None:
    marked = database.rows("SELECT number FROM praval_runs WHERE status = 'pruned'")
    if not marked:
        return
    # The same runs in each statement, or one that another process marks meanwhile would lose only its row.
    numbers = _as_list(marked)
    database.change(
        f"""DELETE FROM praval_log WHERE place IN (
            SELECT place FROM praval_runs JOIN praval_log
            ON place > number * {PLACES_PER_RUN} AND place < (number + 1) * {PLACES_PER_RUN}
            WHERE number IN ({numbers}))"""
    )
    database.change(f"DELETE FROM praval_listings WHERE run IN ({numbers})")
    database.change(f"DELETE FROM praval_requests WHERE run IN ({numbers})")
    database.change(f"DELETE FROM praval_runs WHERE number IN ({numbers})")


def _as_list(runs: list[Row]) -> str:
    """The runs' numbers, for SQL's `IN`."""
    return ", ".join(f"{number:d}" for (number,) in runs)
