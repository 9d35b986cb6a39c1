"""Connections to PostgreSQL: a small pool, and the retries that outlast a restart."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from praval._secrets import Secrets
from praval.errors import StoreError

T = TypeVar("T")

POOL_SIZE = 4
RETRY_SECONDS = 30
_RETRY_PAUSE_SECONDS = 0.1
_CONNECT_SECONDS = 10

_DEFAULTS = {
    "connect_timeout": _CONNECT_SECONDS,
    # Without these, a server that vanished would leave a statement waiting for a quarter of an hour or more.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
"""libpq's options, where the URL does not set them."""

_SETTINGS = """
    SET default_transaction_isolation = 'read committed';
    -- Keep-alives free the lock of a machine that vanished. A frozen process still answers them.
    SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 10;
    SET tcp_keepalives_count = 3;
    -- An owner's connection is always idle. Servers before version 14 lack the setting.
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout';
    -- A tool's start must be on disk before the tool runs.
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""

_PASSING_STATES = ("08", "57P", "40")
"""How the codes begin for a lost connection, a server that is stopping or starting, and a deadlock."""


class Pool:
    """The connections of one process to one URL. It opens when it is used, also after `close`."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._secrets = _secrets_in(url)
        self._pid = os.getpid()
        self._pool: ConnectionPool | None = None
        self._opening = threading.Lock()
        # Callers queue here for as long as it takes. So the pool's own timeout means that it cannot connect.
        self._slots = threading.Semaphore(POOL_SIZE)
        self._was_reached = False
        self._is_exiting = False
        self._refusal = ""
        self._refused_at = 0.0

    def run(self, work: Callable[[psycopg.Connection], T], *, retry: bool = True) -> T:
        """Do `work` on a pooled connection. It must be safe to do twice."""

        def attempt() -> T:
            asked_at = time.monotonic()
            with self._slots, self._connection(asked_at) as connection:
                return work(connection)

        return self.retrying(attempt, retry=retry)

    def retrying(self, attempt: Callable[[], T], *, retry: bool = True) -> T:
        """Outlast a restart. A server that was never reached is likely a mistake, which fails at once."""
        deadline = None
        while True:
            try:
                return attempt()
            except (psycopg.Error, UnicodeError) as error:
                deadline = deadline or time.monotonic() + RETRY_SECONDS
                may_pass = retry and self._was_reached and _is_passing(error)
                if not may_pass or time.monotonic() >= deadline:
                    cause = self._secrets.redact(_cause_of(error))
                    break
            time.sleep(_RETRY_PAUSE_SECONDS)
        # Outside the handler, so that psycopg's error, which may quote the URL, is not linked to this one.
        raise self._secrets.clean(StoreError(f"Cannot use the PostgreSQL store: {cause}"))

    def connect(self) -> psycopg.Connection:
        """A connection outside the pool."""
        connection = psycopg.connect(self._url, **self._options())
        try:
            _configure(connection)
        except BaseException:
            connection.close()
            raise
        self._was_reached = True
        return connection

    def close(self) -> None:
        self._discard(self._pool)

    def _options(self) -> dict[str, Any]:
        given = conninfo_to_dict(self._url)
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in given}
        return {**defaults, "autocommit": True, "client_encoding": "utf8"}

    @contextmanager
    def _connection(self, asked_at: float) -> Iterator[psycopg.Connection]:
        if self._is_exiting:
            with closing(self.connect()) as connection:
                yield connection
            return
        pool = self._open(asked_at)
        try:
            connection = pool.getconn()
        except psycopg.Error:
            self._discard(pool)
            raise
        try:
            yield connection
        finally:
            if connection.broken:
                # Its other connections are likely lost too, and it would wait ever longer to replace them.
                self._discard(pool)
            pool.putconn(connection)

    def _open(self, asked_at: float) -> ConnectionPool:
        with self._opening:
            if self._pool is None:
                self._check_server(asked_at)
                self._pool = ConnectionPool(
                    self._url,
                    kwargs=self._options(),
                    configure=_configure,
                    min_size=1,
                    max_size=POOL_SIZE,
                    timeout=_CONNECT_SECONDS,
                    num_workers=1,
                    name="praval-pool",
                    open=True,
                )
                atexit.register(self._close_at_exit)
            return self._pool

    def _check_server(self, asked_at: float) -> None:
        """Connect once. A pool connects in the background, and would report only that it timed out."""
        if self._refused_at > asked_at:
            # One refusal answers all who waited for it, or each of them would add its own timeout.
            raise psycopg.OperationalError(self._refusal)
        try:
            self.connect().close()
        except psycopg.OperationalError as error:
            self._refusal = str(error)
            self._refused_at = time.monotonic()
            raise

    def _discard(self, pool: ConnectionPool | None) -> None:
        with self._opening:
            if pool is None or pool is not self._pool:
                return
            self._pool = None
            atexit.unregister(self._close_at_exit)
        pool.close(timeout=1)

    def _close_at_exit(self) -> None:
        """A pool that is still open when the interpreter ends waits for threads that can no longer run."""
        if self._pid == os.getpid():  # A forked child would close its parent's connections.
            self._is_exiting = True
            self.close()


def _configure(connection: psycopg.Connection) -> None:
    connection.execute(_SETTINGS)


def _cause_of(error: Exception) -> str:
    if isinstance(error, psycopg.errors.InvalidSchemaName):
        return "its search_path names no schema that exists. Run CREATE SCHEMA first."
    return str(error)


def _is_passing(error: Exception) -> bool:
    if not isinstance(error, psycopg.OperationalError):
        return False
    # An error without a code comes from the client, which could not connect or has lost its connection.
    return error.sqlstate is None or error.sqlstate.startswith(_PASSING_STATES)


def _secrets_in(url: str) -> Secrets:
    """The URL is taken apart by hand, since errors quote it above all when it cannot be parsed."""
    login, _, place = url.partition("://")[2].rpartition("@")
    password = login.partition(":")[2]
    query = place.partition("?")[2]
    as_written = [pair.removeprefix("password=") for pair in query.split("&") if pair.startswith("password=")]
    return Secrets([password, unquote(password), *as_written, dict(parse_qsl(query)).get("password")])
