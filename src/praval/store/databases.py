"""SQLite and PostgreSQL behind one small interface: a connection, a transaction and a lock."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote

from praval._secrets import Secrets
from praval.errors import ConfigurationError, StoreError

_BUSY_SECONDS = 60


class Connection:
    """Takes `?` placeholders. It may move between threads, but serves one at a time."""

    def __init__(self, database: "Database", raw: Any) -> None:
        self._database, self.raw = database, raw

    def execute(self, sql: str, *values: Any) -> Any:
        with self._database.mapped_errors():
            return self.raw.execute(sql.replace("?", self._database.placeholder), values)

    def rows(self, sql: str, *values: Any) -> list[Any]:
        with self._database.mapped_errors():
            return list(self.execute(sql, *values))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute(self._database.begin)
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(StoreError):
                self.execute("ROLLBACK")
            raise

    def close(self) -> None:
        self.raw.close()


class Database(Protocol):
    placeholder: str
    begin: str
    creation_lock: str
    """Run first in the transaction that creates the tables, so that only one process does."""
    has_table: str

    def connect(self, *, create: bool) -> Connection | None: ...
    def mapped_errors(self) -> Any: ...
    def try_lock(self, connection: Connection, run_id: str) -> Callable[[], None] | None:
        """Take a lock that ends with its holder and with nothing else. Gives the function that frees it."""

    def forget_lock(self, run_id: str) -> None: ...


def database_at(location: str | os.PathLike[str]) -> Database:
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        return Postgres(text)
    if "://" in text or text == ":memory:":
        raise ConfigurationError("store must be the path of a SQLite file, or a postgresql:// URL.")
    return Sqlite(Path(text))


def _digest(run_id: str) -> bytes:
    return hashlib.sha256(f"praval {run_id}".encode()).digest()[:8]


class Sqlite:
    placeholder = "?"
    begin = "BEGIN IMMEDIATE"
    creation_lock = "SELECT 1"
    has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"

    # Closing any descriptor of a file drops the process's SQLite locks on it, so no thread may connect then.
    _creating = threading.Lock()

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._locks = self.path.with_name(f"{self.path.name}-locks")

    @contextmanager
    def mapped_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the store {self.path}: {error}. Check `store=` or PRAVAL_STORE."
            ) from None

    def connect(self, *, create: bool) -> Connection | None:
        with self.mapped_errors():
            with self._creating:
                if new := not self.path.exists():
                    if not create:
                        return None
                    self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                    with suppress(FileExistsError):
                        self.path.touch(0o600, exist_ok=False)
            raw = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            if new:
                # So that a process frozen in mid-write holds up no reader. Of two creators, one is enough.
                with suppress(sqlite3.OperationalError):
                    raw.execute("PRAGMA journal_mode = WAL")
        return Connection(self, raw)

    def try_lock(self, connection: Connection, run_id: str) -> Callable[[], None] | None:
        from filelock import FileLock, Timeout

        with self.mapped_errors():
            self._locks.mkdir(0o700, exist_ok=True)
            lock = FileLock(self._locks / _digest(run_id).hex(), mode=0o600, thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return None
        return lock.release

    def forget_lock(self, run_id: str) -> None:
        with suppress(OSError):
            (self._locks / _digest(run_id).hex()).unlink()


class Postgres:
    placeholder = "%s"
    begin = "BEGIN"
    creation_lock = "SELECT pg_advisory_xact_lock(7072617661)"
    has_table = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"

    def __init__(self, url: str) -> None:
        login, _, place = url.partition("://")[2].rpartition("@")
        password = login.partition(":")[2]
        in_query = dict(parse_qsl(place.partition("?")[2])).get("password")
        self._secrets = Secrets([password, unquote(password), in_query])
        self._url = url

    @contextmanager
    def mapped_errors(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            failure = StoreError(f"Cannot use the PostgreSQL store: {self._secrets.redact(str(error))}")
            error.args = ("See the StoreError.",)  # It stays linked as the context, and may quote the URL.
            raise self._secrets.clean(failure) from None

    def connect(self, *, create: bool) -> Connection | None:
        try:
            import psycopg
        except ImportError:
            raise ConfigurationError.missing_extra("A PostgreSQL store", "postgres") from None
        with self.mapped_errors():
            options: dict[str, Any] = {} if "connect_timeout" in self._url else {"connect_timeout": 10}
            connection = Connection(self, psycopg.connect(self._url, autocommit=True, **options))
        # Keep-alives free the lock of a machine that vanished. A stalled process still answers them.
        connection.execute(
            "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3; "
            "SET default_transaction_isolation = 'read committed'"
        )
        return connection

    def try_lock(self, connection: Connection, run_id: str) -> Callable[[], None] | None:
        key = int.from_bytes(_digest(run_id), signed=True)
        if not connection.rows("SELECT pg_try_advisory_lock(?)", key)[0][0]:
            return None

        def unlock() -> None:
            with suppress(StoreError):  # A lost connection has freed it already.
                connection.execute("SELECT pg_advisory_unlock(?)", key)

        return unlock

    def forget_lock(self, run_id: str) -> None:
        pass
