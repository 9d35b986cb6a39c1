"""Brings a database to the present format: creates its tables, upgrades them, or refuses newer ones."""

from functools import partial

from praval.errors import StoreError
from praval.store.budget_tables import create_budget_tables
from praval.store.database import Database, Transaction
from praval.store.format_1 import upgrade_format_1
from praval.store.tables import FORMAT, create_tables


def make_ready(database: Database, *, create: bool) -> bool:
    """Whether there is a store, which then has the present format."""
    if not database.find(create=create):
        return False
    version = _version(database, database)
    if version is None and not create:
        return False
    if version != FORMAT:
        database.alter(partial(_create_or_upgrade, database))
    database.tune()
    return True


def _create_or_upgrade(database: Database, transaction: Transaction) -> None:
    # Read again, since another process may have done the work while this one waited for its turn.
    version = _version(database, transaction)
    if version is None:
        create_tables(database, transaction)
        create_budget_tables(database, transaction)
        transaction.execute("CREATE TABLE praval_format (version INTEGER NOT NULL)")
        transaction.execute("INSERT INTO praval_format VALUES (?)", FORMAT)
    elif version == 1:
        upgrade_format_1(database, transaction)
        create_budget_tables(database, transaction)
        transaction.execute("UPDATE praval_format SET version = ?", FORMAT)


def _version(database: Database, reader: Database | Transaction) -> int | None:
    """The store's format, or `None` if it has no tables yet."""
    if not reader.rows(database.has_table, "praval_format"):
        return None
    match reader.rows("SELECT version FROM praval_format"):
        case [(int(version),)] if version > FORMAT:
            raise StoreError(f"The store has format {version}, and this Praval reads {FORMAT}. Upgrade it.")
        case [(int(version),)] if version >= 1:
            return version
    raise StoreError("The store's table praval_format is damaged. Restore it from a backup.")
