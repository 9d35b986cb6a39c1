"""Which store a runtime or a reviewer means."""

import copy
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from weakref import WeakValueDictionary

import anyio
from platformdirs import user_data_path

from praval._concurrency import current_loop
from praval.store.contract import Store
from praval.store.opening import store_at

MAX_THREADS = 16
"""For each loop and store. A store has a few connections, so more threads would only wait for those."""

_slots: "WeakValueDictionary[tuple[object, str], anyio.Semaphore]" = WeakValueDictionary()


class StoreLocation:
    """The store that was given, else `PRAVAL_STORE`, else a file in the user's data folder."""

    def __init__(self, given: str | os.PathLike[str] | None, tenant: str | None = None) -> None:
        self.tenant = tenant
        location = os.fspath(given or os.environ.get("PRAVAL_STORE") or "")
        is_path = bool(location) and ":" not in location
        # A path is fixed now, so that a later change of directory cannot point us at another store.
        self._location = os.path.abspath(os.path.expanduser(location)) if is_path else location

    def for_tenant(self, tenant: str | None) -> "StoreLocation":
        """The same store, as another tenant sees it."""
        other = copy.copy(self)
        other.tenant = tenant
        return other

    def open(self) -> Store:
        return self._store

    @asynccontextmanager
    async def thread_slot(self) -> AsyncIterator[None]:
        """Put this around a thread that calls the store, or a burst of runs would start a thread for each."""
        key = (current_loop().key, self._location)
        slots = _slots.get(key)
        if slots is None:
            slots = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
            _slots[key] = slots
        async with slots:
            yield

    @cached_property
    def _store(self) -> Store:
        return store_at(self._location or _default_path())


def _default_path() -> str:
    return str(user_data_path("praval", appauthor=False) / "runs.sqlite3")
