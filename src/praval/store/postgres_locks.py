"""Owners' locks for PostgreSQL: an advisory lock for each, on a connection that does nothing else.

The lock also ends when its connection does. So its owner takes it again at once, and others watch it for a
while before they believe that the owner has died.
"""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

import psycopg

from praval._background import start_upkeep
from praval.store.postgres_pool import Pool

_LOOK_SECONDS = 0.05
_DEAD_AFTER_SECONDS = 1.0
_DEAD_AFTER_RESTART_SECONDS = 5.0
"""Longer, since every client of the server is connecting again."""
_VERDICT_LASTS_SECONDS = 60

_HELD = """
    SELECT owner FROM (
        SELECT (classid::bigint << 32) | objid::bigint AS owner FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    ) AS locks WHERE owner = ANY(%s::bigint[])
"""

_held_locks: WeakSet["HeldLock"] = WeakSet()


class AdvisoryLocks:
    """The `OwnerLocks` of a PostgreSQL database."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._held: HeldLock | None = None
        self._taking = threading.Lock()
        self._watching = threading.Lock()
        self._found_dead: dict[int, float] = {}
        """When each was last found so. It spares a wait for each run of one dead owner."""

    def take(self, owner: int) -> None:
        def attempt() -> None:
            with self._taking:
                if self._held is None:
                    self._held = HeldLock(self._pool, owner)

        self._pool.retrying(attempt)

    def dead(self, owners: Iterable[int]) -> set[int]:
        asked = set(owners)
        missing = self._pool.run(partial(_without_lock, asked))
        for owner in asked - missing:
            self._found_dead.pop(owner, None)  # It was only cut off, and is back.
        if all(self._is_known_dead(owner) for owner in missing):
            return missing
        # One thread watches at a time, so that the pool has connections left for writes.
        with self._watching:
            if not all(self._is_known_dead(owner) for owner in missing):
                missing = self._pool.run(partial(_stay_without_lock, missing))
                self._found_dead.update(dict.fromkeys(missing, time.monotonic()))
        return missing

    def _is_known_dead(self, owner: int) -> bool:
        found_at = self._found_dead.get(owner)
        return found_at is not None and time.monotonic() - found_at < _VERDICT_LASTS_SECONDS

    def close(self) -> None:
        with self._taking:
            if self._held is not None:
                self._held.close()
                self._held = None


class HeldLock:
    """This process's lock, with a thread that takes it again whenever its connection is lost."""

    def __init__(self, pool: Pool, owner: int) -> None:
        self._pool = pool
        self._owner = owner
        self._closing = threading.Event()
        self._connection: psycopg.Connection | None = None
        _held_locks.add(self)
        self._lock()
        self._keeper = start_upkeep(self._keep, "praval-owner")

    def close(self) -> None:
        self._closing.set()
        self._keeper.join(timeout=1)  # It may be waiting for a server that does not answer.

    def disown(self) -> None:
        """Close a forked child's copy of the socket, which would keep the lock after the parent has died."""
        if self._connection is None or self._connection.closed:
            return
        # The socket is swapped out first, since closing sends a goodbye that ends the parent's session.
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), self._connection.fileno())
        self._connection.close()

    def _lock(self) -> None:
        self._connection = self._pool.connect()
        try:
            # Shared, since the server may not have noticed yet that our last connection is gone.
            self._connection.execute("SELECT pg_advisory_lock_shared(%s::bigint)", [self._owner])
        except BaseException:
            self._connection.close()
            raise

    def _keep(self) -> None:
        while not self._closing.wait(_LOOK_SECONDS):
            if not self._is_connected():
                with suppress(psycopg.Error):
                    self._lock()
        assert self._connection is not None
        self._connection.close()

    def _is_connected(self) -> bool:
        assert self._connection is not None
        try:
            # It sends nothing. It reads what has arrived, and so finds the end of the stream.
            list(self._connection.notifies(timeout=0))
        except psycopg.Error:
            self._connection.close()
        return not self._connection.closed


def _without_lock(owners: set[int], connection: psycopg.Connection) -> set[int]:
    return owners - {owner for (owner,) in connection.execute(_HELD, [list(owners)])}


def _stay_without_lock(owners: set[int], connection: psycopg.Connection) -> set[int]:
    """Watch on one connection, so that only time in which an owner could reach the server counts."""
    query = "SELECT extract(epoch FROM now() - pg_postmaster_start_time())::float8"
    [(uptime,)] = connection.execute(query).fetchall()
    patience = max(_DEAD_AFTER_SECONDS, _DEAD_AFTER_RESTART_SECONDS - max(uptime, 0))
    deadline = time.monotonic() + patience
    while owners and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
        owners = _without_lock(owners, connection)
    return owners


def _disown_after_fork() -> None:
    for lock in list(_held_locks):
        lock.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_after_fork)
