"""The account of a tenant, which every process with the same store shares."""

import os
import random
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Protocol

import anyio

from praval._background import SHARED_SERVICES
from praval._portal import Latch
from praval.errors import StoreError
from praval.models import AttemptRecord, Budget
from praval.policies.budget.account import Account
from praval.policies.budget.amounts import Charge, Period, Standing, charge_for, period_at
from praval.policies.budget.hold import Hold

_POLL_SECONDS = 0.05
_SECONDS_FOR_EACH_OTHER = 0.005
"""The more accounts poll, the less often each does, or they would crowd out the tenants that have room."""

_polling: set["StoredAccount"] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_polling.clear)


class Book(Hashable, Protocol):
    """One tenant's spending in one store. It raises `StoreError` if that cannot be reached."""

    async def standing(self, period: Period) -> Standing: ...

    async def reserve(self, period: Period, hold: Hold, admits: Callable[[Standing], bool]) -> bool:
        """Store the hold if `admits` allows it. After a cancel or an error it may be stored all the same."""

    def settle(self, hold: Hold, charge: Charge) -> Latch | None:
        """Replace the hold, if it was stored. The latch is set once the first try to write that is over."""

    def add(self, period: Period, charge: Charge) -> Latch:
        """The same for a charge that had no hold."""


class StoredAccount(Account):
    """Within a process the first to wait goes first. Between processes, chance decides."""

    def __init__(self, budget: Budget, tenant: str, book: Book) -> None:
        # Even without a cost of its own, since another runtime may hold the tenant to one.
        super().__init__(budget, f"tenant {tenant!r}", is_priced=True)
        self.tenant = tenant
        self.book = book
        self._failure = ""
        self._failed_at = 0.0

    @property
    def rank(self) -> tuple[object, ...]:
        per = self.budget.per
        return (1, self.tenant, per.total_seconds() if per else 0, id(self.book))

    def _period(self) -> Period:
        return period_at(time.time(), self.budget.per)

    def take_at_once(self, hold: Hold) -> bool:
        self._estimate(hold)  # Here, since the services loop is for all and must stay free.
        return False

    async def take_if_free(self, hold: Hold) -> bool:
        return await SHARED_SERVICES.run(partial(self._ask, hold, time.monotonic(), is_in_line=False))

    async def _try_from_line(self, hold: Hold, asked_at: float) -> bool:
        self._own_room().freed.clear()
        return await self._ask(hold, asked_at, is_in_line=True)

    async def _ask(self, hold: Hold, asked_at: float, *, is_in_line: bool) -> bool:
        async with self._own_room().asking:
            if self.waiting and not is_in_line and hold.enclosing is None:
                return False
            # One failure answers all who waited for it, or each of them would add its own timeout.
            if self._failed_at < asked_at:
                try:
                    return await self.book.reserve(self._period(), hold, partial(self._admits, hold))
                except StoreError as error:
                    self._failure = str(error)
                    self._failed_at = time.monotonic()
        raise StoreError(
            f"The budget of tenant {self.tenant!r} cannot be checked, so nothing was sent. {self._failure}"
        )

    async def _until_worth_trying(self) -> None:
        others = len(_polling)
        _polling.add(self)
        try:
            await self._until_freed(others * _SECONDS_FOR_EACH_OTHER)
            # Even if the room was freed by this process, which would otherwise always be the first to know.
            await anyio.sleep(_POLL_SECONDS * random.uniform(0.2, 1.8))
        finally:
            _polling.discard(self)

    def settle(self, hold: Hold, records: Sequence[AttemptRecord], *, was_sent: bool) -> Latch | None:
        hold.is_settled = True
        self._learn(hold, records)
        self._wake_the_line()
        return self.book.settle(hold, self._charge_for(records, int(was_sent)))

    def add(self, records: Sequence[AttemptRecord]) -> Latch:
        return self.book.add(self._period(), self._charge_for(records, len(records)))

    def _charge_for(self, records: Sequence[AttemptRecord], requests: int) -> Charge:
        charge = charge_for(records, requests)
        # A local model under a budget in tokens must not stop the same tenant's budget in money for good.
        return charge if self.budget.cost is not None else charge._replace(unpriced=0)

    async def standing(self) -> Standing:
        return await self.book.standing(self._period())
