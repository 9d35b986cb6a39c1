"""The tables that keep budgets."""

from praval.store.database import Database, Transaction


def create_budget_tables(database: Database, transaction: Transaction) -> None:
    """Create them in a new store, or in one that is being upgraded."""
