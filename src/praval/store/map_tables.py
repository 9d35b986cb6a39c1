"""The tables of map jobs. A store gets them with its first job, so they need no format of their own."""

from functools import partial

from praval.store.database import Database, Transaction


def has_map_tables(database: Database) -> bool:
    return bool(database.rows(database.has_table, "praval_map_jobs"))


def need_map_tables(database: Database) -> None:
    if not has_map_tables(database):
        database.alter(partial(_create, database))


def _create(database: Database, transaction: Transaction) -> None:
    if transaction.rows(database.has_table, "praval_map_jobs"):
        return  # Another process was faster.
    statements = (
        f"""CREATE TABLE praval_map_jobs (
            number {database.counter_column},
            tenant TEXT NOT NULL,
            name TEXT,
            status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            owner BIGINT,
            fence BIGINT NOT NULL DEFAULT 0,
            model TEXT NOT NULL,
            address TEXT NOT NULL,
            is_batch INTEGER NOT NULL,
            row_count BIGINT NOT NULL,
            digest TEXT NOT NULL,
            UNIQUE (name, tenant))""",
        # A result's place is made of its job's number and its row's position, as a record's is.
        f"""CREATE TABLE praval_map_results (
            place {database.integer_key},
            is_error INTEGER NOT NULL,
            is_unsent INTEGER NOT NULL,
            text TEXT NOT NULL)""",
        f"""CREATE TABLE praval_map_submissions (
            id {database.integer_key},
            job BIGINT NOT NULL,
            state TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL,
            row_count BIGINT NOT NULL,
            reserved TEXT NOT NULL,
            finished BIGINT NOT NULL,
            sent DOUBLE PRECISION NOT NULL,
            staged TEXT,
            batch_id TEXT,
            cost TEXT,
            positions TEXT NOT NULL)""",
        "CREATE INDEX praval_map_submissions_by_job ON praval_map_submissions (job)",
    )
    for statement in statements:
        transaction.execute(statement)
