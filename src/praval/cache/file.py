"""The SQLite file of a cache. Every method blocks, and is safe from any thread."""

import math
import sqlite3
import time
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from praval.errors import CacheError, CacheMissError, PravalError
from praval.store.sqlite_connection import SharedConnection, create_file

# SQLite has a place in a file's header for the program that it belongs to.
_CACHE = int.from_bytes(b"PrvC")
_RECORDING = int.from_bytes(b"PrvR")
_FORMAT = 1

_READER_PATIENCE_SECONDS = 10
_WRITER_PATIENCE_SECONDS = 2
_REST_SECONDS = 10
"""After a write has waited in vain for another process, none is tried for this long."""
_PAGE_BYTES = 4096
_LARGEST_LOG = 4 * 2**20
_MOST_OUTLINES = 5000

_TABLE = """CREATE TABLE answers (
    number INTEGER PRIMARY KEY,
    request BLOB NOT NULL,
    caller BLOB NOT NULL,
    kept_at REAL NOT NULL,
    outline BLOB NOT NULL,
    answer BLOB NOT NULL,
    UNIQUE (request, caller)
)"""

# It reads no further than the first row that stays.
_DELETE_EXPIRED = """DELETE FROM answers WHERE number < coalesce(
    (SELECT number FROM answers WHERE kept_at >= ? ORDER BY number LIMIT 1),
    (SELECT max(number) + 1 FROM answers)
)"""


class _CacheConnection(SharedConnection):
    """It has `set_up` look at the file each time that it opens."""

    def __init__(
        self, path: Path, set_up: Callable[[sqlite3.Connection], None], patience: int, *, create: bool
    ) -> None:
        super().__init__(path)
        self._set_up = set_up
        self._patience = patience
        self._creates = create

    def _connect(self) -> sqlite3.Connection:
        try:
            if self._creates:
                create_file(self._path)
            elif not self._path.exists():
                raise CacheMissError(f"There is no file {self._path} to answer from. Record it first.")
            if self._path.stat().st_size == 1:  # SQLite would take it for an empty file.
                raise damaged(self._path)
        except OSError as error:
            raise self._failure(error) from None
        connection = super()._connect()
        try:
            connection.execute(f"PRAGMA busy_timeout = {self._patience * 1000}")
            self._set_up(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _failure(self, error: Exception) -> PravalError:
        if getattr(error, "sqlite_errorname", None) in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            return damaged(self._path)
        return CacheError(f"Cannot use the cache {self._path}: {error}. Check the path and its disk.")


def damaged(path: Path) -> CacheError:
    return CacheError(f"{path} is damaged, or is not a cache. Delete it, or give Cache another path.")


class _Rules:
    """What kind of file it is to be, and its limits."""

    def __init__(
        self, path: Path, max_age: timedelta | None, max_bytes: int | None, only: bool, is_recording: bool
    ) -> None:
        self._path = path
        self._max_seconds = math.inf if max_age is None else max_age.total_seconds()
        self.max_bytes = max_bytes or math.inf
        self._only = only
        self._kind = _RECORDING if is_recording else _CACHE

    @property
    def oldest(self) -> float:
        """An answer that was kept before this time has expired."""
        return time.time() - self._max_seconds

    def set_up(self, connection: sqlite3.Connection) -> None:
        is_new = self._is_new(connection)
        if self._only:
            if is_new:
                raise CacheMissError(f"{self._path} is empty. Record it first.")
            connection.execute("PRAGMA query_only = ON")
            return
        connection.execute("PRAGMA synchronous = NORMAL")  # A power cut may lose answers, and damages none.
        if is_new:
            self._create(connection)
        if self._kind == _RECORDING:
            return  # Without a write-ahead log, it is whole in one file at all times.
        log_bytes = int(min(self.max_bytes / 16, _LARGEST_LOG))
        connection.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // _PAGE_BYTES}")
        connection.execute(f"PRAGMA journal_size_limit = {log_bytes}")
        # It can still be read if another process is doing the same, or if the disk is full.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            if self._is_past_a_limit(connection):
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    self.enforce_limits(connection)

    def _is_new(self, connection: sqlite3.Connection) -> bool:
        """Raises if the file is in use for something else. It writes nothing."""
        # One statement, since another process may be creating the table.
        kind, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (kind, tables) == (0, 0):
            return True
        if kind not in (_CACHE, _RECORDING):
            raise CacheError(f"{self._path} is a database, but not a cache. Give Cache a file of its own.")
        if version != _FORMAT:
            raise CacheError(
                f"{self._path} has format {version}, and this Praval reads {_FORMAT}. Upgrade Praval, or "
                "give Cache another path."
            )
        if kind != self._kind and not self._only:
            raise CacheError(
                f"{self._path} is a recording, from which a cache would delete answers. Pass only=True, or "
                "use praval.testing.recording."
            )
        return False

    def _create(self, connection: sqlite3.Connection) -> None:
        connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        connection.execute("PRAGMA auto_vacuum = FULL")  # The file shrinks when answers are deleted.
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._is_new(connection):  # Another process may have been faster.
                connection.execute(_TABLE)
                connection.execute(f"PRAGMA application_id = {self._kind}")
                connection.execute(f"PRAGMA user_version = {_FORMAT}")

    def enforce_limits(self, connection: sqlite3.Connection) -> None:
        """Rows are numbered in the order of their age, so the first is always the next to go."""
        connection.execute(_DELETE_EXPIRED, (self.oldest,))
        while self._is_past_a_limit(connection):
            connection.execute("DELETE FROM answers WHERE number = (SELECT min(number) FROM answers)")

    def _is_past_a_limit(self, connection: sqlite3.Connection) -> bool:
        first = connection.execute("SELECT kept_at FROM answers ORDER BY number LIMIT 1").fetchone()
        if first is None:
            return False
        [pages] = connection.execute("PRAGMA page_count").fetchone()
        [free_pages] = connection.execute("PRAGMA freelist_count").fetchone()
        return bool(first[0] < self.oldest or (pages - free_pages) * _PAGE_BYTES > self.max_bytes)


class CacheFile:
    """Reads have a connection of their own, so a write that waits for another process holds up no read."""

    def __init__(
        self, path: Path, max_age: timedelta | None, max_bytes: int | None, only: bool, is_recording: bool
    ) -> None:
        self._path = path
        self._rules = _Rules(path, max_age, max_bytes, only, is_recording)
        self._reader = _CacheConnection(path, self._rules.set_up, _READER_PATIENCE_SECONDS, create=not only)
        self._writer = _CacheConnection(path, self._rules.set_up, _WRITER_PATIENCE_SECONDS, create=not only)
        self._rests_until = 0.0
        # Closing moves the write-ahead log into the file.
        weakref.finalize(self, self._reader.close)
        weakref.finalize(self, self._writer.close)

    def find(self, request: bytes, caller: bytes) -> bytes | None:
        query = "SELECT answer FROM answers WHERE request = ? AND caller = ? AND kept_at >= ?"
        return next(iter(self._unpacked(query, request, caller, self._rules.oldest)), None)

    def find_any(self, request: bytes) -> bytes | None:
        """The latest answer, whatever its age and its caller."""
        query = "SELECT answer FROM answers WHERE request = ? ORDER BY number DESC LIMIT 1"
        return next(iter(self._unpacked(query, request)), None)

    def outlines(self) -> list[bytes]:
        """Those of the latest requests."""
        return self._unpacked("SELECT outline FROM answers ORDER BY number DESC LIMIT ?", _MOST_OUTLINES)

    def keep(self, request: bytes, caller: bytes, outline: bytes, answer: bytes) -> None:
        # Compression also brings a checksum, so that a damaged answer is never given as a sound one.
        packed = [zlib.compress(outline, 1), zlib.compress(answer, 1)]
        if sum(map(len, packed)) > self._rules.max_bytes / 2:
            raise CacheError(f"It would fill more than half of {self._path}. Raise max_bytes.")
        with self._writer.use() as connection, connection:
            self._begin_or_rest(connection)
            connection.execute(
                "REPLACE INTO answers (request, caller, kept_at, outline, answer) VALUES (?, ?, ?, ?, ?)",
                (request, caller, time.time(), *packed),
            )
            self._rules.enforce_limits(connection)

    def delete(self, request: bytes, caller: bytes) -> None:
        with self._writer.use() as connection, connection:
            self._begin_or_rest(connection)
            connection.execute("DELETE FROM answers WHERE request = ? AND caller = ?", (request, caller))

    def clear(self) -> None:
        with self._writer.use() as connection:
            connection.execute("DELETE FROM answers")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _begin_or_rest(self, connection: sqlite3.Connection) -> None:
        """Each of many answers would otherwise wait in turn for a lock that is never released."""
        if time.monotonic() < self._rests_until:
            raise CacheError(f"Another program has locked {self._path}.")
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_BUSY":
                self._rests_until = time.monotonic() + _REST_SECONDS
            raise

    def _unpacked(self, query: str, *values: object) -> list[bytes]:
        with self._reader.use() as connection:
            rows = connection.execute(query, values).fetchall()
        try:
            return [zlib.decompress(packed) for (packed,) in rows]
        except (zlib.error, TypeError):
            raise damaged(self._path) from None
