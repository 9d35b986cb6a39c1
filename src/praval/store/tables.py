"""The tables of format 2, and the SQL about them that more than one module needs."""

from collections.abc import Iterable, Iterator

from praval.store.database import Database, Transaction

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

_RUNS_AT_ONCE = 500

LOG_COLUMNS = "praval_log (place, write_id, count, records)"
LISTING_COLUMNS = "praval_listings (id, run, state, decisions, listed, position, text)"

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
            UNIQUE (id, tenant))""",
        "CREATE INDEX praval_runs_by_status ON praval_runs (status, tenant, updated)",
        "CREATE INDEX praval_runs_by_owner ON praval_runs (tenant, owner) WHERE owner IS NOT NULL",
        "CREATE INDEX praval_runs_by_outer ON praval_runs (tenant, outer_id) WHERE outer_id IS NOT NULL",
        # Apart from the run's row, which each claim rewrites. The metadata comes first, since SQLite
        # reaches a column only by way of those before it.
        f"CREATE TABLE praval_requests (run {database.integer_key}, metadata TEXT, request TEXT NOT NULL)",
        # A row for each write, at the place of its first record.
        f"""CREATE TABLE praval_log (
            place {database.integer_key},
            write_id BIGINT NOT NULL,
            count INTEGER NOT NULL,
            records TEXT NOT NULL)""",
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
