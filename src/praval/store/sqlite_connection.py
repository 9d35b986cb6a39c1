"""A connection to a SQLite file that threads take turns with, and that no forked child inherits."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from praval.errors import PravalError, StoreError

BUSY_SECONDS = 60

_connections: WeakSet["SharedConnection"] = WeakSet()
_registering = threading.Lock()
_held_over_fork = ExitStack()

# Closing any descriptor of a file drops the process's SQLite locks on it. So no thread may connect while
# another creates the file.
_creating = threading.Lock()


def unusable(path: Path, error: Exception) -> StoreError:
    return StoreError(f"Cannot use the store {path}: {error}. Check `store=` or PRAVAL_STORE.")


def create_file(path: Path) -> None:
    """SQLite would make it readable by all. Its side files get the mode that this one has."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


class SharedConnection:
    """It connects when it is used, also after `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        with _registering:
            _connections.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        """Have the connection to oneself. Its errors become `StoreError`."""
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                yield self._connection
            except (sqlite3.Error, UnicodeError) as error:
                raise self._failure(error) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        # As a context manager, a connection commits or rolls back.
        with self.use() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def turn(self) -> AbstractContextManager[object]:
        """Keep other threads from the connection, without opening it."""
        return self._lock

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Close the connection, and let no other thread open it during the block."""
        with self._lock:
            self.close()
            yield

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _failure(self, error: Exception) -> PravalError:
        return unusable(self._path, error)

    def _connect(self) -> sqlite3.Connection:
        with _creating:
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw",
                uri=True,
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        connection.text_factory = _decode
        try:
            # A tool's start must be on disk before the tool runs, and some builds default to less.
            connection.execute("PRAGMA synchronous = FULL")
            # Some builds leave a deleted row's text in the file.
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection


def _decode(data: bytes) -> str:
    """Bytes that are not UTF-8 become an escape that JSON lacks. So they spoil one row, not a whole query."""
    return data.decode(errors="backslashreplace")


def _close_before_fork() -> None:
    """A child would believe that it held its parent's file locks, and could then lose what it writes."""
    _registering.acquire()
    for connection in list(_connections):
        _held_over_fork.enter_context(connection.closed())
    _held_over_fork.enter_context(_creating)


def _go_on_after_fork() -> None:
    _held_over_fork.close()
    _registering.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_go_on_after_fork, after_in_child=_go_on_after_fork
    )
