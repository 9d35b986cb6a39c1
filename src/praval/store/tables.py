"""The tables of format 2, and the SQL about them that more than one module needs."""

from praval.store.database import Database, Transaction

FORMAT = 2

NOBODY = 0
"""The owner of a run that was left untidy. It has no lock, so it counts as dead."""

NAMED = "tenant = '' AND praval_runs.id = ? AND status != 'pruned'"
"""Finds a run by its id. Ids are unique within a tenant, and the empty tenant stands for none."""

LOG_COLUMNS = "praval_log (place, write_id, count, records)"
LISTING_COLUMNS = "praval_listings (id, run, state, decisions, listed, position, text)"

REPLACE_LISTING = """
    ON CONFLICT (id) DO UPDATE
    SET state = excluded.state, decisions = excluded.decisions, text = excluded.text
"""
"""A call keeps the place in the reviewer's list that it got when it was first listed."""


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
            UNIQUE (tenant, id))""",
        "CREATE INDEX praval_runs_by_status ON praval_runs (status, updated)",
        "CREATE INDEX praval_runs_by_owner ON praval_runs (owner) WHERE owner IS NOT NULL",
        # Apart from the run's row, which each claim rewrites.
        f"CREATE TABLE praval_requests (run {database.integer_key}, request TEXT NOT NULL)",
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
