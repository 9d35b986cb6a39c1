"""The tables of format 2, and the SQL about them that more than one module needs."""

import secrets
from collections.abc import Iterable, Iterator

from praval.store.database import PLACES_PER_RUN, Database, Transaction

FORMAT = 2

NOBODY = 0
"""The owner of a run that was left untidy. It has no lock, so it counts as dead."""

IS_KEPT = "status NOT IN ('pruning', 'pruned')"

NAMED = f"tenant = ? AND praval_runs.id = ? AND {IS_KEPT}"
"""Finds a run by its tenant and its id. Ids are unique only within a tenant."""

OUTER_STATUS = """(
    SELECT outer_run.status FROM praval_runs AS outer_run
    WHERE outer_run.id = praval_runs.outer_id AND outer_run.tenant = praval_runs.tenant
)"""
"""The status of a run's outer run, or NULL if that is not stored."""

OWN_PLACES = f"place > number * {PLACES_PER_RUN} AND place < (number + 1) * {PLACES_PER_RUN}"
"""Finds the log of a run, or the revisions of a conversation, by its `number`."""

_RUNS_AT_ONCE = 500

NEW_RUN_COLUMNS = """praval_runs (
    tenant, id, outer_id, owner, fence, worker, due, conversation, unjoined, status, outcome, created, updated
)"""
LOG_COLUMNS = "praval_log (place, write_id, at, posted, count, records)"
LISTING_COLUMNS = "praval_listings (id, run, state, decisions, listed, position, text)"

WAKE = "UPDATE praval_runs SET due = 0, wakes = wakes + 1 WHERE worker IS NOT NULL"
"""Has a worker look at the runs that further conditions pick. `schedule.py` explains it."""

WAKE_IF_REOPENED = """
    due = CASE WHEN status = 'failed' AND worker IS NOT NULL THEN 0 ELSE due END,
    wakes = CASE WHEN status = 'failed' THEN wakes + 1 ELSE wakes END
"""
"""For a change of status. Whoever reopens a worker's failed run may die, and the worker must then go on."""

REPLACE_LISTING = """
    ON CONFLICT (id) DO UPDATE
    SET state = excluded.state, decisions = excluded.decisions, text = excluded.text
"""
"""A call keeps the place in the reviewer's list that it got when it was first listed."""


def in_batches(run_numbers: Iterable[int]) -> Iterator[str]:
    """The numbers as lists for SQL's `IN`, each short enough for one statement."""
    numbers = list(run_numbers)
    for start in range(0, len(numbers), _RUNS_AT_ONCE):
        yield ", ".join(f"{number:d}" for number in numbers[start : start + _RUNS_AT_ONCE])


def create_tables(database: Database, transaction: Transaction) -> None:
    """Create all but `praval_format`, which every format has."""
    statements = (
        f"""CREATE TABLE praval_runs (
            number {database.counter_column},
            tenant TEXT NOT NULL DEFAULT '',
            id TEXT NOT NULL,
            status TEXT NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            owner BIGINT,
            fence BIGINT NOT NULL DEFAULT 0,
            outer_id TEXT,
            created DOUBLE PRECISION NOT NULL,
            outcome TEXT,
            worker TEXT,
            due DOUBLE PRECISION,
            wakes BIGINT NOT NULL DEFAULT 0,
            ticket DOUBLE PRECISION,
            conversation BIGINT,
            unjoined INTEGER NOT NULL DEFAULT 0,
            UNIQUE (id, tenant))""",
        "CREATE INDEX praval_runs_by_status ON praval_runs (status, tenant, updated)",
        "CREATE INDEX praval_runs_by_owner ON praval_runs (tenant, owner) WHERE owner IS NOT NULL",
        "CREATE INDEX praval_runs_by_outer ON praval_runs (tenant, outer_id) WHERE outer_id IS NOT NULL",
        "CREATE INDEX praval_runs_by_tenant ON praval_runs (tenant, number)",
        "CREATE INDEX praval_runs_due ON praval_runs (worker, due) WHERE due IS NOT NULL",
        """CREATE INDEX praval_runs_by_conversation ON praval_runs (conversation, unjoined)
            WHERE conversation IS NOT NULL""",
        # Apart from the run's row, which each claim rewrites. The metadata comes first, since SQLite
        # reaches a column only by way of those before it.
        f"CREATE TABLE praval_requests (run {database.integer_key}, metadata TEXT, request TEXT NOT NULL)",
        # A row for each write, at the place of its first record.
        f"""CREATE TABLE praval_log (
            place {database.integer_key},
            write_id BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            posted INTEGER NOT NULL,
            count INTEGER NOT NULL,
            records TEXT NOT NULL)""",
        "CREATE INDEX praval_log_posts ON praval_log (place, posted) WHERE posted = 1",
        f"""CREATE {database.passing_table} praval_pieces (
            run BIGINT NOT NULL,
            fence BIGINT NOT NULL,
            position BIGINT NOT NULL,
            text TEXT NOT NULL,
            PRIMARY KEY (run, fence, position))""",
        f"""CREATE TABLE praval_conversations (
            number {database.counter_column},
            tenant TEXT NOT NULL,
            name TEXT,
            created DOUBLE PRECISION NOT NULL,
            UNIQUE (name, tenant))""",
        "CREATE INDEX praval_conversations_by_tenant ON praval_conversations (tenant)",
        f"""CREATE TABLE praval_revisions (
            place {database.integer_key},
            write_id BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            kept INTEGER NOT NULL,
            text TEXT NOT NULL)""",
        "CREATE TABLE praval_identity (id TEXT NOT NULL)",
        """CREATE TABLE praval_listings (
            id TEXT PRIMARY KEY,
            run BIGINT NOT NULL,
            state TEXT NOT NULL,
            decisions INTEGER NOT NULL,
            listed DOUBLE PRECISION NOT NULL,
            position INTEGER NOT NULL,
            text TEXT NOT NULL)""",
        "CREATE INDEX praval_listings_by_run ON praval_listings (run)",
        "CREATE INDEX praval_listings_waiting ON praval_listings (run) WHERE state IN ('pending', 'unknown')",
    )
    for statement in statements:
        transaction.execute(statement)
    transaction.execute("INSERT INTO praval_identity VALUES (?)", secrets.token_hex(6))
