"""Deletes old runs.

A run is first marked `pruning`, which hides it and fences it off in one statement. Its rows go after that, so
a process that dies half-way leaves nothing visible, and the next one to prune finishes the work. What stays
is the bare id, as `pruned`, so that no run ever has that id again.
"""

import time

from praval.store.claims import RUN_ROWS, Owner, RunRow
from praval.store.database import Database, new_token
from praval.store.tables import IS_KEPT, OUTER_STATUS, OWN_PLACES, in_batches
from praval.store.tenants import Condition, only

_ORPHAN_SECONDS = 24 * 60 * 60
"""How long an outer run that is not stored may still be going on in some process's memory."""

_HAS_ENDED = """
    status IN ('finished', 'failed') AND updated < ?
    AND (unjoined = 0 OR conversation NOT IN (SELECT number FROM praval_conversations))
"""
"""A turn that its conversation has yet to take in is kept until it has."""
_IS_OLD = f"outer_id IS NULL AND {_HAS_ENDED}"
_HAS_LOST_ITS_OUTER = f"""
    outer_id IS NOT NULL AND {IS_KEPT}
    AND ({OUTER_STATUS} IN ('pruning', 'pruned') OR ({OUTER_STATUS} IS NULL AND {_HAS_ENDED}))
"""


def prune_runs(owner: Owner, before: float, tenants: Condition) -> int:
    """Delete the unclaimed runs that finished or failed before that time, then their inner runs."""
    _delete_marked(owner.database, tenants)
    count = _prune(owner, tenants, Condition(_IS_OLD, (before,)))
    orphaned_before = min(before, time.time() - _ORPHAN_SECONDS)
    return count + _prune(owner, tenants, Condition(_HAS_LOST_ITS_OUTER, (orphaned_before,)))


def delete_runs(owner: Owner, tenant: str, picked: Condition) -> bool:
    """Delete these runs whatever their status, and their inner runs. Gives `False` if one of them is busy."""
    database = owner.database
    kept = Condition(f"{picked.sql} AND {IS_KEPT}", picked.values)
    query = f"{RUN_ROWS} WHERE {kept.sql}"
    if owner.busy_among([RunRow(*row) for row in database.rows(query, *kept.values)]):
        return False
    _prune(owner, only(tenant), kept)
    _prune(owner, only(tenant), Condition(_HAS_LOST_ITS_OUTER, (0.0,)))
    return not database.rows(query, *kept.values)


def _prune(owner: Owner, tenants: Condition, is_due: Condition) -> int:
    database = owner.database
    due = Condition(f"{tenants.sql} AND {is_due.sql}", (*tenants.values, *is_due.values))
    _free_abandoned(owner, due)
    count = 0
    rows = database.rows(f"SELECT number FROM praval_runs WHERE owner IS NULL AND {due.sql}", *due.values)
    for numbers in in_batches(number for (number,) in rows):
        count += _mark(database, numbers, is_due)
        _delete_marked(database, tenants)
    return count


def _free_abandoned(owner: Owner, due: Condition) -> None:
    """A run is not kept for the sake of an owner that has died."""
    database = owner.database
    rows = database.rows(f"{RUN_ROWS} WHERE owner IS NOT NULL AND {due.sql}", *due.values)
    for run in owner.abandoned_among([RunRow(*row) for row in rows]):
        database.change(
            "UPDATE praval_runs SET owner = NULL, fence = ? WHERE number = ? AND fence = ?",
            new_token(),
            run.number,
            run.fence,
        )


def _mark(database: Database, numbers: str, due: Condition) -> int:
    """Mark those of the runs that nobody has claimed since they were read, and count them."""
    fence = new_token()
    # The new fence matches as well, so that the count is right if the statement runs twice.
    return database.change(
        f"""UPDATE praval_runs SET status = 'pruning', fence = ?
        WHERE number IN ({numbers}) AND (fence = ? OR (owner IS NULL AND {due.sql}))""",
        fence,
        fence,
        *due.values,
    )


def _delete_marked(database: Database, tenants: Condition) -> None:
    query = f"SELECT number FROM praval_runs WHERE status = 'pruning' AND {tenants.sql}"
    marked = database.rows(query, *tenants.values)
    # The same runs in each statement, or one that another process marks meanwhile would keep its records.
    for numbers in in_batches(number for (number,) in marked):
        database.change(
            f"""DELETE FROM praval_log WHERE place IN (
                SELECT place FROM praval_runs JOIN praval_log ON {OWN_PLACES}
                WHERE number IN ({numbers}))"""
        )
        database.change(f"DELETE FROM praval_pieces WHERE run IN ({numbers})")
        database.change(f"DELETE FROM praval_listings WHERE run IN ({numbers})")
        database.change(f"DELETE FROM praval_requests WHERE run IN ({numbers})")
        database.change(
            f"""UPDATE praval_runs SET status = 'pruned', outer_id = NULL, outcome = NULL, worker = NULL,
            due = NULL, conversation = NULL WHERE number IN ({numbers})"""
        )
