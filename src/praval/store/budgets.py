"""Finds a tenant's account, so that all the runtimes of a process that mean the same one share it."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache
from weakref import WeakValueDictionary

from praval._concurrency import in_thread
from praval._portal import Latch
from praval.models import Budget
from praval.policies.budget.amounts import Amount, Charge, Period, Standing
from praval.policies.budget.hold import Hold
from praval.policies.budget.stored import Book, StoredAccount
from praval.store.bookkeeper import Bookkeeper
from praval.store.database import Database
from praval.store.location import StoreLocation
from praval.store.spending import Sheet

_RECENT_ACCOUNTS = 1024

_bookkeepers: WeakValueDictionary[Database, Bookkeeper] = WeakValueDictionary()
_books: WeakValueDictionary[tuple[Database, str], "TenantBook"] = WeakValueDictionary()
_finding = threading.RLock()


class TenantBook:
    """A `Book` on either database."""

    def __init__(self, location: StoreLocation, tenant: str) -> None:
        self._location = location
        self._tenant = tenant
        self._bookkeepers: dict[Database, Bookkeeper] = {}

    @property
    def _bookkeeper(self) -> Bookkeeper:
        """A forked child has another database object, and so keeps its own books."""
        database = self._location.open().database
        if database not in self._bookkeepers:
            with _finding:
                self._bookkeepers[database] = _bookkeepers.setdefault(database, Bookkeeper(database))
        return self._bookkeepers[database]

    async def standing(self, period: Period) -> Standing:
        async with self._location.thread_slot():
            standing = await in_thread(self._bookkeeper.standing, Sheet(self._tenant, *period))
        return standing or Standing(period, Charge(), Amount(), 0, Amount())

    async def reserve(self, period: Period, hold: Hold, admits: Callable[[Standing], bool]) -> bool:
        async with self._location.thread_slot():
            return await in_thread(self._bookkeeper.reserve, Sheet(self._tenant, *period), hold, admits)

    def settle(self, hold: Hold, charge: Charge) -> Latch | None:
        return self._bookkeeper.settle(hold, charge)

    def add(self, period: Period, charge: Charge) -> Latch:
        return self._bookkeeper.add(Sheet(self._tenant, *period), charge)


def book_of(location: StoreLocation, tenant: str) -> Book:
    """There is no I/O."""
    with _finding:
        return _books.setdefault((location.open().database, tenant), TenantBook(location, tenant))


@lru_cache(maxsize=_RECENT_ACCOUNTS)  # With its line, and with what it has learned of the tenant's requests.
def stored_account(budget: Budget, tenant: str, book: Book) -> StoredAccount:
    return StoredAccount(budget, tenant, book)


def _start_afresh() -> None:
    global _finding
    _finding = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
