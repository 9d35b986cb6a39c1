"""The store's database as a SQLite file."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from praval.store.database import Database, NewRun, Row, StampedWrite, Transaction, place_of
from praval.store.log import Relisting
from praval.store.sqlite_commits import GroupCommits
from praval.store.sqlite_connection import BUSY_SECONDS, SharedConnection, create_file, unusable
from praval.store.sqlite_locks import LockFiles
from praval.store.tables import (
    IS_KEPT,
    LISTING_COLUMNS,
    LOG_COLUMNS,
    NEW_RUN_COLUMNS,
    REPLACE_LISTING,
    WAKE,
    WAKE_IF_REOPENED,
)

_PAGE_BYTES = 512
"""The smallest size. Each commit writes several whole pages, however short its record is."""
_READER_PATIENCE_MS = 1000


class SqliteDatabase(Database):
    """Writes take turns on one connection. Reads have another, so a writer that waits holds up no reader."""

    locks: LockFiles
    counter_column = "INTEGER PRIMARY KEY AUTOINCREMENT"
    integer_key = "INTEGER PRIMARY KEY"
    passing_table = "TABLE"
    has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path)
        self._reader = SharedConnection(self._path)
        self._writer = SharedConnection(self._path)
        self._commits = GroupCommits(self._writer)
        self._is_tuned = False
        self.locks = LockFiles(self._path)

    def _on_idle(self) -> None:
        # At once, so that a program may copy, move or delete the file whenever it is not using the store.
        self._close()

    def _close(self) -> None:
        self._reader.close()
        self._writer.close()
        self.locks.close()

    def find(self, *, create: bool) -> bool:
        try:
            if self._path.exists():
                return True
            if create:
                create_file(self._path)
        except OSError as error:
            raise unusable(self._path, error) from None
        return create

    def tune(self) -> None:
        if self._is_tuned:
            return
        [(page_bytes,)] = self.rows("PRAGMA page_size")
        [(journal_mode,)] = self.rows("PRAGMA journal_mode")
        if page_bytes == _PAGE_BYTES and journal_mode == "wal":
            self._is_tuned = True
            return
        with self._reader.closed(), self._writer.use() as connection:
            try:
                _tune_file(connection)
            except sqlite3.Error as error:
                # The store works as it is. A file that is in use is worth another try; a full disk is not.
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    return
        self._is_tuned = True

    def alter(self, work: Callable[[Transaction], None]) -> None:
        with self._writer.use() as connection:
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")  # Only an empty file heeds it.
        with self._writer.transaction() as connection:
            work(SqliteTransaction(connection))
        self._is_tuned = False

    def rows(self, sql: str, *values: Any) -> list[Row]:
        with self._reader.use() as connection:
            return connection.execute(sql, values).fetchall()

    def change(self, sql: str, *values: Any, retry: bool = True) -> int:
        with self._writer.use() as connection:
            return connection.execute(sql, values).rowcount

    def change_in_passing(self, sql: str, *values: Any) -> None:
        with self._writer.use() as connection:
            connection.execute("PRAGMA synchronous = NORMAL")
            try:
                connection.execute(sql, values)
            finally:
                connection.execute("PRAGMA synchronous = FULL")

    def forget_deleted(self) -> None:
        # The write-ahead log has old pages until it is overwritten. Emptying it waits for every reader and
        # holds up every writer, so a long reader such as a backup is not waited for.
        with self._writer.use() as connection:
            connection.execute(f"PRAGMA busy_timeout = {_READER_PATIENCE_MS}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def add(self, run: NewRun, stamped: StampedWrite) -> bool:
        status = stamped.write.status or "open"
        with self._writer.transaction() as connection:
            if not _are_current(connection, stamped.write.relistings):
                return False
            added = connection.execute(
                f"""INSERT INTO {NEW_RUN_COLUMNS}
                VALUES (:tenant, :id, :outer, :owner, :fence, :worker, :due, :conversation, :unjoined,
                    :status, :outcome, :at, :at)
                ON CONFLICT DO NOTHING""",
                run.columns | {"status": status, "outcome": stamped.write.outcome, "at": stamped.at},
            )
            if added.rowcount == 0:
                return False
            number = added.lastrowid
            assert number is not None
            connection.execute(
                "INSERT INTO praval_requests (run, metadata, request) VALUES (?, ?, ?)",
                (number, run.metadata, run.request),
            )
            _insert(connection, number, 1, stamped)
        return True

    def append(self, run: int, sequence: int, fence: int | None, stamped: StampedWrite) -> bool:
        return self._commits.commit(partial(_append, run, sequence, fence, stamped))


class SqliteTransaction:
    """A `Transaction` on a connection that has begun one."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, *values: Any) -> list[Row]:
        return self._connection.execute(sql, values).fetchall()

    def execute(self, sql: str, *values: Any) -> None:
        self._connection.execute(sql, values)

    def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        self._connection.executemany(sql, rows)


def _append(
    run: int, sequence: int, fence: int | None, stamped: StampedWrite, connection: sqlite3.Connection
) -> bool:
    write = stamped.write
    is_allowed = connection.execute(
        f"""SELECT 1 FROM praval_runs
        WHERE number = ? AND {IS_KEPT} AND coalesce(fence = ?, status = 'open')
        AND NOT EXISTS (SELECT 1 FROM praval_log WHERE place = ?)""",
        (run, fence, place_of(run, sequence)),
    ).fetchall()
    if not is_allowed or not _are_current(connection, write.relistings):
        return False
    _insert(connection, run, sequence, stamped)
    if write.status is not None:
        connection.execute(
            f"""UPDATE praval_runs SET status = :status, outcome = :outcome, updated = :at,
            {WAKE_IF_REOPENED},
            owner = CASE WHEN :status = 'finished' THEN NULL ELSE owner END WHERE number = :run""",
            {"status": write.status, "outcome": write.outcome, "at": stamped.at, "run": run},
        )
        connection.execute("DELETE FROM praval_pieces WHERE run = ?", (run,))
    if fence is None:
        outermost = "SELECT coalesce(outer_id, id), tenant FROM praval_runs WHERE number = ?"
        connection.execute(f"{WAKE} AND (id, tenant) = ({outermost})", (run,))
    return True


def _are_current(connection: sqlite3.Connection, relistings: Sequence[Relisting]) -> bool:
    """Whether each call is listed with the version that is to be replaced, or is new and not listed."""
    query = "SELECT state, decisions FROM praval_listings WHERE id = ?"
    return all(
        connection.execute(query, (relisting.listing.id,)).fetchone() == relisting.replaces
        for relisting in relistings
    )


def _insert(connection: sqlite3.Connection, run: int, sequence: int, stamped: StampedWrite) -> None:
    """Store the write's records and listings."""
    write = stamped.write
    if write.records:
        place = place_of(run, sequence)
        connection.execute(
            f"INSERT INTO {LOG_COLUMNS} VALUES (?, ?, ?, ?, ?, ?)",
            (place, stamped.id, stamped.at, write.is_post, len(write.records), stamped.joined_records),
        )
    for position, relisting in enumerate(write.relistings):
        listing = relisting.listing
        connection.execute(
            f"INSERT INTO {LISTING_COLUMNS} VALUES (?, ?, ?, ?, ?, ?, ?) {REPLACE_LISTING}",
            (listing.id, run, *listing.version, stamped.at, position, listing.text),
        )


def _tune_file(connection: sqlite3.Connection) -> None:
    """Give the file small pages, and a write-ahead log, with which a writer holds up no reader."""
    other_tables = connection.execute(
        "SELECT 1 FROM sqlite_master WHERE tbl_name NOT GLOB 'praval_*' AND tbl_name NOT GLOB 'sqlite_*'"
    ).fetchall()
    if other_tables:
        return  # The file is also another program's, which may depend on how it is set up.
    [(page_bytes,)] = connection.execute("PRAGMA page_size").fetchall()
    try:
        if page_bytes != _PAGE_BYTES:
            # Pages change size only without the write-ahead log. SQLite refuses to leave that while any
            # other connection has the file open, and VACUUM is atomic.
            connection.execute("PRAGMA journal_mode = DELETE")
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
            connection.execute("VACUUM")
    finally:
        connection.execute("PRAGMA journal_mode = WAL")
