"""Which store a runtime or a reviewer means."""

import os
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from platformdirs import user_data_path

from praval._concurrency import current_loop, in_thread
from praval.errors import ConfigurationError
from praval.store.contract import Store
from praval.store.opening import POSTGRES_SCHEMES, store_at
from praval.store.tenants import checked_tenant

T = TypeVar("T")

MAX_THREADS = 16
"""For each loop and store. A store has a few connections, so more threads would only wait for those."""

_slots: "WeakValueDictionary[tuple[object, Hashable], anyio.Semaphore]" = WeakValueDictionary()


def thread_slot(name: Hashable) -> anyio.Semaphore:
    """It bounds the threads that the running loop has for one file or database."""
    key = (current_loop().key, name)
    slots = _slots.get(key)
    if slots is None:
        slots = anyio.Semaphore(MAX_THREADS, fast_acquire=True)
        _slots[key] = slots
    return slots


class StoreAddress:
    """The store that was given, else `PRAVAL_STORE`, else a file in the user's data folder."""

    def __init__(self, given: str | os.PathLike[str] | None) -> None:
        if given is not None and not isinstance(given, str | os.PathLike):
            raise ConfigurationError(
                f"store must be the path of a SQLite file or a postgresql:// URL, not {type(given).__name__}."
            )
        text = os.fspath(given or os.environ.get("PRAVAL_STORE") or "")
        is_path = bool(text) and ":" not in text
        # A path is fixed now, so that a later change of directory cannot point us at another store.
        self.text = os.path.abspath(os.path.expanduser(text)) if is_path else text

    @cached_property
    def store(self) -> Store:
        return store_at(self.text or _default_path())


class StoreLocation:
    """A store, and the tenant whose runs are meant. With `all_tenants`, lists cover every tenant's."""

    def __init__(
        self,
        given: str | os.PathLike[str] | StoreAddress | None,
        tenant: str | None = None,
        *,
        all_tenants: bool = False,
    ) -> None:
        self.tenant = checked_tenant(tenant)
        self.all_tenants = all_tenants
        self.address = given if isinstance(given, StoreAddress) else StoreAddress(given)

    @property
    def is_chosen(self) -> bool:
        """Whether a store or a tenant was named."""
        return bool(self.address.text or self.tenant)

    @property
    def key(self) -> tuple[str, str | None]:
        """Equal for two that name one tenant's runs in the same words."""
        return self.address.text, self.tenant

    @property
    def is_on_postgres(self) -> bool:
        return self.address.text.startswith(POSTGRES_SCHEMES)

    def is_in_the_store_of(self, other: "StoreLocation") -> bool:
        """Whether this names no store, or the same one as `other`."""
        return self.address.text in ("", other.address.text)

    def for_tenant(self, tenant: str | None) -> "StoreLocation":
        """The same store, as another tenant sees it."""
        return StoreLocation(self.address, tenant)

    def open(self) -> Store:
        return self._store

    def thread_slot(self) -> anyio.Semaphore:
        """Put this around a thread that calls the store, or a burst of runs would start a thread for each."""
        return thread_slot(self.address.text)

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that uses the store, in one of the store's threads."""
        async with self.thread_slot():
            return await in_thread(function, *args)

    @cached_property
    def _store(self) -> Store:
        return self.address.store.seen_by(self.tenant, all_tenants=self.all_tenants)


def location_for(
    store: str | os.PathLike[str] | None, tenant: str | None, all_tenants: object
) -> StoreLocation:
    """From the arguments of a class for operators."""
    # A value such as "false" from a configuration file must not open every tenant's runs.
    if not isinstance(all_tenants, bool):
        raise ConfigurationError(f"all_tenants must be True or False, not {type(all_tenants).__name__}.")
    if all_tenants and tenant is not None:
        raise ConfigurationError("Give either tenant or all_tenants=True, and not both.")
    return StoreLocation(store, tenant, all_tenants=all_tenants)


def _default_path() -> str:
    return str(user_data_path("praval", appauthor=False) / "runs.sqlite3")
