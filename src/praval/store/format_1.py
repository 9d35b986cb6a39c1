"""Upgrades a store of format 1, which kept each run's latest state in place of a log.

The caller's transaction makes it atomic. A process of an older release that has the store open fails at its
next statement, since `praval_calls` and the columns that it writes are gone. So it starts no other tool.
"""

import hashlib
import time
from collections.abc import Iterator
from typing import Any

from praval._json import loads_whole
from praval.store.database import SEPARATOR, Database, Row, Transaction, place_of
from praval.store.metadata import metadata_in
from praval.store.tables import LISTING_COLUMNS, LOG_COLUMNS, create_tables

_OLD_TABLES = ("runs", "requests", "calls")
_RUNS_AT_ONCE = 500


def upgrade_format_1(database: Database, transaction: Transaction) -> None:
    # Renaming waits for the writes in progress, and keeps new ones out.
    for table in _OLD_TABLES:
        transaction.execute(f"ALTER TABLE praval_{table} RENAME TO praval_old_{table}")
    create_tables(database, transaction)
    _copy_runs(transaction)
    _copy_requests_and_calls(transaction)
    for number, run_id, status in _new_runs(transaction):
        _import_run(transaction, number, run_id, finished=status == "finished")
        _copy_metadata(transaction, number)
    for table in _OLD_TABLES:
        transaction.execute(f"DROP TABLE praval_old_{table}")


def _copy_runs(transaction: Transaction) -> None:
    transaction.execute(
        """INSERT INTO praval_runs (id, status, updated, created)
        SELECT id, CASE WHEN finished = 0 THEN 'open' ELSE 'finished' END, updated, updated
        FROM praval_old_runs ORDER BY updated"""
    )
    # Rows whose run has lost its own row are kept too, under a run that reads as damaged.
    transaction.execute(
        """INSERT INTO praval_runs (id, status, updated, created)
        SELECT run_id, 'failed', ?, ? FROM (
            SELECT run_id FROM praval_old_requests UNION SELECT run_id FROM praval_old_calls
            EXCEPT SELECT id FROM praval_old_runs
        ) AS orphans""",
        time.time(),
        time.time(),
    )


def _copy_requests_and_calls(transaction: Transaction) -> None:
    transaction.execute(
        """INSERT INTO praval_requests (run, request)
        SELECT run.number, old.request
        FROM praval_old_requests AS old JOIN praval_runs AS run ON run.tenant = '' AND run.id = old.run_id"""
    )
    # `_import_run` counts the decisions, since that needs the JSON parsed.
    transaction.execute(
        f"""INSERT INTO {LISTING_COLUMNS}
        SELECT old.id, run.number, old.state, 0, old.created, old.position, old.record
        FROM praval_old_calls AS old JOIN praval_runs AS run ON run.tenant = '' AND run.id = old.run_id"""
    )


def _new_runs(transaction: Transaction) -> Iterator[Row]:
    """The number, id and status of each run. Only a page of them is in memory at a time."""
    query = "SELECT number, id, status FROM praval_runs WHERE number > ? ORDER BY number LIMIT ?"
    last = 0
    while page := transaction.rows(query, last, _RUNS_AT_ONCE):
        yield from page
        last = page[-1][0]


def _import_run(transaction: Transaction, number: int, run_id: str, *, finished: bool) -> None:
    """Begin the run's log with all that format 1 knew of it."""
    found = transaction.rows("SELECT round, progress FROM praval_old_runs WHERE id = ?", run_id)
    latest_round, progress = found[0] if found else (None, "")
    calls = transaction.rows(
        "SELECT id, round, state, record FROM praval_old_calls WHERE run_id = ? ORDER BY round, position",
        run_id,
    )

    latest_calls = []
    decided = []
    has_started_call = False
    for call_id, round, state, text in calls:
        if round == latest_round:
            latest_calls.append(_spliceable(text))
        if state == "started":
            has_started_call = True
        if count := _count_decisions(text):
            decided.append((count, call_id))

    # The old JSON is spliced in as text, so that it reaches the run's own reader exactly as it was stored.
    calls_json = ",".join(latest_calls)
    records = [f'{{"type":"run_imported","progress":{_spliceable(progress)},"calls":[{calls_json}]}}']
    if finished:
        records.append('{"type":"run_finished"}')
    transaction.execute(
        f"INSERT INTO {LOG_COLUMNS} SELECT ?, 0, updated, 0, ?, ? FROM praval_runs WHERE number = ?",
        place_of(number, 1),
        len(records),
        SEPARATOR.join(records),
        number,
    )
    transaction.execute_many("UPDATE praval_listings SET decisions = ? WHERE id = ?", decided)
    if has_started_call and not finished:
        transaction.execute("UPDATE praval_runs SET owner = ? WHERE number = ?", _old_lock(run_id), number)


def _copy_metadata(transaction: Transaction, number: int) -> None:
    for (request,) in transaction.rows("SELECT request FROM praval_requests WHERE run = ?", number):
        if metadata := metadata_in(request):
            transaction.execute("UPDATE praval_requests SET metadata = ? WHERE run = ?", metadata, number)


def _old_lock(run_id: str) -> int:
    """The lock that a resumer of format 1 holds, which has the same form as an owner's.

    With it as the owner, the run is busy for as long as such a process may be running its tool, and is
    abandoned after that.
    """
    digest = hashlib.sha256(f"praval {run_id}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def _parsed(text: Any) -> dict[str, Any] | None:
    """The JSON object, or `None` if the text is damaged."""
    try:
        value = loads_whole(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _spliceable(text: Any) -> str:
    """Damaged text is kept behind a word that is not JSON. Else an empty call would just be missing."""
    return f"DAMAGED {text}" if _parsed(text) is None else str(text)


def _count_decisions(text: Any) -> int:
    call = _parsed(text) or {}
    decisions = call.get("decisions")
    return len(decisions) if isinstance(decisions, list) else 0
