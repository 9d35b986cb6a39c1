"""The account of a run or a runtime. While it is far from spent, a request only adds and compares."""

import threading
import time
from collections.abc import Sequence

import anyio

from praval._background import SHARED_SERVICES
from praval.models import AttemptRecord, Budget
from praval.policies.budget.account import Account
from praval.policies.budget.amounts import Amount, Charge, Standing, nanodollars, period_at
from praval.policies.budget.hold import Hold
from praval.policies.budget.prices import cost_at_most
from praval.policies.ledger import Ledger

_STALL_CHECK_SECONDS = 0.1


class MemoryAccount(Account):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget, budget.scope, is_priced=budget.cost is not None)
        self.rank = (0, id(self))
        # The garbage collector may end a request, and so settle, in a thread that is in here already.
        self._lock = threading.RLock()
        self._checked_at = 0.0
        self._begin_period()

    def _begin_period(self) -> None:
        """A request counts in the period in which it was sent, so those in flight are forgotten too."""
        self._period = period_at(time.time(), self.budget.per)
        self._ledger = Ledger()
        """It gives the exact cost, which is slow, and is asked only once `_cost_at_most` is too high."""
        self._tokens = 0
        self._cost_at_most: float = 0
        self._requests = 0
        self._holds: dict[Hold, Amount] = {}
        self._stalled: set[Hold] = set()
        self._held_tokens = 0
        self._held_cost = 0

    def _keep_up_with_the_clock(self) -> None:
        if time.time() >= self._period.ends:
            self._begin_period()

    def take_at_once(self, hold: Hold) -> bool:
        if self.waiting and hold.enclosing is None:
            return False
        return self._try(hold)

    async def take_if_free(self, hold: Hold) -> bool:
        return False

    def _try(self, hold: Hold) -> bool:
        allowance = self.allowance
        with self._lock:
            if hold.is_settled:
                return False  # Its caller left just now.
            self._keep_up_with_the_clock()
            is_far_from_spent = (
                self._tokens + self._held_tokens < allowance.tokens
                and self._cost_at_most + self._held_cost < allowance.cost
                and self._requests < allowance.requests
                and hold.uncounted is None
            )
            if not is_far_from_spent and not self._admits(hold, self._standing()):
                return False
            self._requests += 1
            self._hold(hold, hold.estimate.most)
            return True

    def _hold(self, hold: Hold, amount: Amount) -> None:
        self._holds[hold] = amount
        self._held_tokens += amount.tokens
        self._held_cost += amount.cost

    def _free(self, hold: Hold) -> None:
        amount = self._holds.pop(hold)
        self._held_tokens -= amount.tokens
        self._held_cost -= amount.cost

    def settle(self, hold: Hold, records: Sequence[AttemptRecord], *, was_sent: bool) -> None:
        with self._lock:
            hold.is_settled = True
            if hold not in self._holds:
                return
            self._free(hold)
            self._stalled.discard(hold)
            if not was_sent:
                self._requests -= 1
            self._count(records)
        if self.waiting and self._room is not None and (services := SHARED_SERVICES.running):
            services.call_soon(self._room.freed.set)

    def add(self, records: Sequence[AttemptRecord]) -> None:
        with self._lock:
            self._keep_up_with_the_clock()
            self._requests += len(records)
            self._count(records)

    def _count(self, records: Sequence[AttemptRecord]) -> None:
        for record in records:
            self._tokens += record.charged.total_tokens
            if self._is_priced:
                self._cost_at_most += cost_at_most(record)
        if self._is_priced or self.budget.scope == "runtime":  # A run's cost is read from its response.
            self._ledger.add(records)

    async def standing(self) -> Standing:
        with self._lock:
            self._keep_up_with_the_clock()
            return self._standing(with_cost=True)

    def _standing(self, *, with_cost: bool = False) -> Standing:
        spent = Charge(self._tokens, 0, self._requests)
        if self._is_priced or with_cost:
            cost = self._ledger.budgeted_cost
            spent = spent._replace(unpriced=1) if cost is None else spent._replace(cost=nanodollars(cost))
        if self._is_priced and not spent.unpriced:
            self._cost_at_most = spent.cost
        stalled = [self._holds[hold] for hold in self._stalled]
        largest = Amount(*map(max, zip(*stalled, strict=True)))
        held = Amount(self._held_tokens, self._held_cost)
        return Standing(self._period, spent, held, len(self._holds) - len(stalled), largest)

    async def _try_from_line(self, hold: Hold, asked_at: float) -> bool:
        self._own_room().freed.clear()
        if time.monotonic() - self._checked_at >= _STALL_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._shrink_stalled_holds()
        return self._try(hold)

    def _shrink_stalled_holds(self) -> None:
        with self._lock:
            for hold in self._holds.keys() - self._stalled:
                if hold.pulse.has_stalled() and hold in self._holds:
                    self._stalled.add(hold)
                    self._free(hold)
                    self._hold(hold, hold.estimate.likely)

    async def _until_worth_trying(self) -> None:
        with anyio.move_on_after(_STALL_CHECK_SECONDS):
            await self._own_room().freed.wait()
