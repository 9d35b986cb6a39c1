"""The account of a run or a runtime.

Estimates and exact costs would add a fifth to the work of a call. So it first tries upper bounds that cost
next to nothing, and works out the finer figures only when those leave no room.
"""

import threading
import time
from collections.abc import Sequence

from praval.models import AttemptRecord, Budget
from praval.policies.budget.account import Account
from praval.policies.budget.amounts import Amount, Charge, Standing, nanodollars, period_at
from praval.policies.budget.forecast import ceiling_of
from praval.policies.budget.hold import Hold
from praval.policies.budget.hosted import hosted_use_of
from praval.policies.budget.prices import cost_at_most
from praval.policies.ledger import Ledger
from praval.profiles import Capabilities
from praval.providers.prepared import Prepared

_STALL_CHECK_SECONDS = 0.1
_LEARN_FROM_ONE_IN = 32
"""While no estimate is needed, one is still made now and then, so that the first burst finds them good."""
_NOTHING = Amount()
_BOUNDLESS = Amount(2**62, 2**62)


class MemoryAccount(Account):
    """`_lock` guards all of its figures. The private methods that do not take it are called with it."""

    __slots__ = (
        "_aside",
        "_ceiling",
        "_ceiling_covers",
        "_checked_at",
        "_cost_at_most",
        "_held_cost",
        "_held_tokens",
        "_holds",
        "_ledger",
        "_lock",
        "_period",
        "_requests",
        "_stalled",
        "_tokens",
        "_uncounted",
        "_unestimated",
    )

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget, budget.scope, is_priced=budget.cost is not None)
        # The garbage collector may end a request, and so settle, in a thread that is in here already.
        self._lock = threading.RLock()
        self._checked_at = 0.0
        # A run seldom has two requests in flight, so its ceiling is not worth finding.
        self._ceiling = _BOUNDLESS if budget.scope == "run" else _NOTHING
        """What a hold without an estimate counts for."""
        self._ceiling_covers: Capabilities | None = None
        self._begin_period()

    @property
    def rank(self) -> tuple[object, ...]:
        return (0, id(self))

    def _begin_period(self) -> None:
        """A request counts in the period in which it was sent, so those in flight are forgotten too."""
        self._period = period_at(time.time(), self.budget.per)
        self._uncounted: list[AttemptRecord] = []
        """They wait for the next request, which most runs never make."""
        self._ledger: Ledger | None = None
        """It gives the exact cost."""
        self._tokens = 0
        self._cost_at_most: float = 0
        self._requests = 0
        self._unestimated: set[Hold] = set()
        self._holds: dict[Hold, Amount] = {}
        self._stalled: dict[Hold, Amount] = {}
        self._aside: dict[int, Charge] = {}
        """What is reserved for providers' batches."""
        self._held_tokens = 0
        self._held_cost = 0

    def take_at_once(self, hold: Hold) -> bool:
        if self.waiting and hold.enclosing is None:
            return False
        return self._try(hold)

    async def take_if_free(self, hold: Hold) -> bool:
        return False

    def _try(self, hold: Hold) -> bool:
        with self._lock:
            if hold.is_settled:
                return False  # Its caller left just now.
            self._catch_up()
            if hold.uncounted is not None or not self._surely_has_room():
                self._estimate_holds()
                is_sure = hold.uncounted is None and self._surely_has_room()
                if not is_sure and not self._admits(hold, self._standing()):
                    return False
            self.is_used_up = False
            self._requests += 1
            if self._requests % _LEARN_FROM_ONE_IN == 0:
                self._estimate(hold)
            if self._ceiling is not _BOUNDLESS and hold.prepared.capabilities is not self._ceiling_covers:
                self._raise_ceiling(hold.prepared)
            self._unestimated.add(hold)
            if hosted_use_of(hold.prepared).tokens:
                self._estimate_holds()  # No ceiling covers it.
            return True

    def _surely_has_room(self) -> bool:
        allowance = self.allowance
        count = len(self._unestimated)
        return (
            self._tokens + self._held_tokens + count * self._ceiling.tokens < allowance.tokens
            and self._cost_at_most + self._held_cost + count * self._ceiling.cost < allowance.cost
            and self._requests < allowance.requests
        )

    def _raise_ceiling(self, prepared: Prepared) -> None:
        self._ceiling_covers = prepared.capabilities
        self._ceiling = Amount(*map(max, self._ceiling, ceiling_of(prepared, is_priced=self.is_priced)))

    def _estimate_holds(self) -> None:
        while self._unestimated:
            hold = self._unestimated.pop()
            self._hold(hold, self._estimate(hold).most)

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
            if hold in self._unestimated:
                self._unestimated.remove(hold)
            elif hold in self._holds:
                self._free(hold)
                self._stalled.pop(hold, None)
            else:
                return
            if not was_sent:
                self._requests -= 1
            self._uncounted += records
            self._learn(hold, records)
        self._wake_the_line()

    def add(self, records: Sequence[AttemptRecord]) -> None:
        with self._lock:
            self._catch_up()
            self._requests += len(records)
            self._uncounted += records

    def set_aside(self, key: int, most: Charge) -> None:
        """Reserve for a batch, unless that has been done. Nobody waits for it, since it may take a day."""
        with self._lock:
            self._catch_up()
            if key not in self._aside:
                self._aside[key] = most
                self._held_tokens += most.tokens
                self._held_cost += most.cost
                self._requests += most.requests

    def take_back(self, key: int) -> None:
        with self._lock:
            most = self._aside.pop(key, Charge())
            self._held_tokens -= most.tokens
            self._held_cost -= most.cost
            self._requests -= most.requests
        self._wake_the_line()

    def _catch_up(self) -> None:
        if time.time() >= self._period.ends:
            self._begin_period()
        records = self._uncounted
        if not records:
            return
        self._uncounted = []
        for record in records:
            self._tokens += record.charged.total_tokens
        if self.is_priced:
            self._cost_at_most += sum(map(cost_at_most, records))
            self._ledger = self._ledger or Ledger()
            self._ledger.add(records)

    async def standing(self) -> Standing:
        with self._lock:
            self._catch_up()
            self._estimate_holds()
            return self._standing()

    def _standing(self) -> Standing:
        cost = 0 if self._ledger is None else self._ledger.budgeted_cost
        if cost is None:
            spent = Charge(self._tokens, 0, self._requests, unpriced=1)
        else:
            spent = Charge(self._tokens, nanodollars(cost), self._requests)
            self._cost_at_most = spent.cost
        stalled = self._stalled.values()
        largest = Amount(*map(max, zip(*stalled, strict=True)))
        held = Amount(self._held_tokens, self._held_cost)
        slow = sum(hold.pulse.pace() == "slow" for hold in list(self._stalled))
        return Standing(self._period, spent, held, len(self._holds) - len(stalled), largest, slow)

    async def _try_from_line(self, hold: Hold, asked_at: float) -> bool:
        self._own_room().freed.clear()
        if time.monotonic() - self._checked_at >= _STALL_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            self._shrink_stalled_holds()
        return self._try(hold)

    def _shrink_stalled_holds(self) -> None:
        with self._lock:
            for hold in self._holds.keys() - self._stalled.keys():
                if hold.pulse.has_stalled() and hold in self._holds:
                    self._stalled[hold] = self._estimate(hold).if_stalled
                    self._free(hold)
                    self._hold(hold, self._stalled[hold])

    async def _until_worth_trying(self) -> None:
        await self._until_freed(_STALL_CHECK_SECONDS)
