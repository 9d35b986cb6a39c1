"""The table of what tenants have spent and reserved."""

from praval.store.database import Database, Transaction


def create_budget_tables(database: Database, transaction: Transaction) -> None:
    """A row for each request, which only its own process changes. Settled rows are added up now and then."""
    statements = (
        # Until a row is settled, `tokens` and `cost` are what its request is likely to use.
        f"""CREATE TABLE praval_spending (
            id {database.integer_key},
            tenant TEXT NOT NULL,
            starts BIGINT NOT NULL,
            ends BIGINT NOT NULL,
            state TEXT NOT NULL,
            tokens BIGINT NOT NULL,
            cost BIGINT NOT NULL,
            requests BIGINT NOT NULL,
            unpriced BIGINT NOT NULL,
            most_tokens BIGINT NOT NULL DEFAULT 0,
            most_cost BIGINT NOT NULL DEFAULT 0,
            holder BIGINT NOT NULL DEFAULT 0,
            expires DOUBLE PRECISION NOT NULL DEFAULT 0)""",
        "CREATE INDEX praval_spending_by_period ON praval_spending (ends, starts, tenant)",
    )
    for statement in statements:
        transaction.execute(statement)
