"""Turns a location into a store. All the stores of one location share their connections and their lock."""

import os
import threading
from functools import partial
from weakref import WeakValueDictionary

from praval.errors import ConfigurationError
from praval.store.claims import Owner
from praval.store.contract import Store
from praval.store.database import Database
from praval.store.sql_store import SqlStore

POSTGRES_SCHEMES = ("postgresql://", "postgres://")

_owners: WeakValueDictionary[str, Owner] = WeakValueDictionary()
_finding = threading.Lock()


def store_at(location: str) -> Store:
    """The store at a SQLite path or a `postgresql://` URL. Nothing is opened until it is used."""
    if not location.startswith(POSTGRES_SCHEMES):
        if "://" in location or location == ":memory:":
            raise ConfigurationError("store must be the path of a SQLite file, or a postgresql:// URL.")
        location = os.path.abspath(location)
    return SqlStore(partial(_owner_at, location))


def _owner_at(location: str) -> Owner:
    if not location.startswith(POSTGRES_SCHEMES):
        location = os.path.realpath(location)
    with _finding:
        owner = _owners.get(location)
        if owner is None:
            owner = Owner(_database_at(location))
            _owners[location] = owner
        return owner


def _database_at(location: str) -> Database:
    # These modules are imported here because their libraries are heavy, and psycopg is optional.
    if not location.startswith(POSTGRES_SCHEMES):
        from praval.store.sqlite import SqliteDatabase

        return SqliteDatabase(location)
    try:
        from praval.store.postgres import PostgresDatabase
    except ImportError:
        raise ConfigurationError.missing_extra("A PostgreSQL store", "postgres") from None
    return PostgresDatabase(location)


def _start_afresh() -> None:
    """A forked child is another owner, with connections of its own."""
    global _finding
    _finding = threading.Lock()
    _owners.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
