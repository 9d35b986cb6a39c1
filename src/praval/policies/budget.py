"""Send nothing once a budget is used up, with the same work before each request however long the run is."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

from praval.errors import BudgetExceededError, ConfigurationError
from praval.models import Adapter, AttemptRecord, Budget, ModelRequest
from praval.models.costs import Tariff, total
from praval.policies.ledger import Ledger
from praval.policies.policy import Policy
from praval.providers.attempt import Items, Progress, Tally
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline
from praval.wire.pricing import states_its_costs

NO_KNOWN_PRICE = "no known price"
"""The words by which `praval map` knows that a budget in money cannot hold."""


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    """A budget with what has been spent under it."""

    budget: Budget
    ledger: Ledger


class BudgetPolicy(Policy):
    """It counts each attempt in `ledger`, which every adapter under the same budget shares.

    It goes below the limits, since others have been spending while an attempt waited in line.
    """

    def __init__(self, adapter: Adapter, budget: Budget, ledger: Ledger) -> None:
        super().__init__(adapter)
        self._budget = budget
        self._ledger = ledger

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        prepared = self.adapter.prepare(request, options)
        if self._budget.cost is not None:
            _require_price(prepared)
        return prepared

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        self._admit()
        tally = Tally()
        try:
            async with aclosing(self.adapter.send(prepared, deadline)) as items:
                async for item in items:
                    if isinstance(item, Progress):
                        tally.append(item)
                    yield item
        finally:
            self._ledger.add(tally.records())

    def _admit(self, uncounted: Sequence[AttemptRecord] = ()) -> None:
        """Count the next request, or raise if it may not be sent. The ledger still lacks `uncounted`."""
        budget = self._budget
        ledger = self._ledger
        if budget.tokens is not None:
            tokens = ledger.charged_tokens
            for record in uncounted:
                tokens += record.charged.total_tokens
            if tokens >= budget.tokens:
                raise self._exceeded("tokens", f"{tokens:,} tokens")
        if budget.cost is not None:
            cost = ledger.budgeted_cost
            for record in uncounted:
                cost = total([cost, record.cost])
            self._require_money(budget.cost, cost)
        if not ledger.take_request(budget.requests):
            raise self._exceeded("requests", f"{budget.requests:,} requests")

    def _require_money(self, allowed: Decimal | float, cost: Decimal | None) -> None:
        if cost is None:
            raise BudgetExceededError(
                f"The {self._budget.scope} has used an unknown amount of Budget(cost={allowed}), since an "
                "attempt was billed for a model, a tier or a tool that has no known price. Nothing more "
                "was sent. Budget in tokens, and go on from `partial.messages`."
            )
        if cost >= Decimal(str(allowed)):
            raise self._exceeded("cost", f"${cost.normalize():f}")

    def _exceeded(self, name: str, spent: str) -> BudgetExceededError:
        budget = self._budget
        return BudgetExceededError(
            f"The {budget.scope} has used {spent} of Budget({name}={getattr(budget, name)}), so nothing more "
            "was sent. Raise the budget, or go on from `partial.messages`."
        )


class ContinuationBudget(BudgetPolicy):
    """For a continuation below a wrapper. It only admits, since the policy above the wrapper will count."""

    def __init__(self, adapter: Adapter, budget: Budget, ledger: Ledger, uncounted: Tally) -> None:
        super().__init__(adapter, budget, ledger)
        self._uncounted = uncounted

    def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        self._admit(self._uncounted.records())
        return self.adapter.send(prepared, deadline)


def ledger_of_a_run(spent: Sequence[AttemptRecord]) -> Ledger:
    """`spent` holds the attempts that a resumed run made before its pause."""
    ledger = Ledger()
    ledger.add(spent)
    for _ in spent:
        ledger.take_request(None)
    return ledger


def _require_price(prepared: Prepared) -> None:
    """Refuse a budget in money if it is already clear that the cost of this request will be unknown."""
    target = prepared.target
    if states_its_costs(target):
        return
    asked = prepared.asked_bill()
    if asked.unpriced:
        raise ConfigurationError(
            f"{asked.unpriced} on {target} has {NO_KNOWN_PRICE}, so a budget in money cannot hold. "
            "Budget in tokens."
        )
    if not _has_rates(prepared.tariff(), tuple(asked.terms.items())):
        terms = "".join(f" with {name}={value!r}" for name, value in asked.terms.items())
        raise ConfigurationError(
            f"{target}{terms} has {NO_KNOWN_PRICE}, so a budget in money cannot hold. "
            "Pass price=Price(...), or budget in tokens."
        )


@lru_cache(maxsize=256)  # Each round of a run asks the same.
def _has_rates(tariff: Tariff, terms: tuple[tuple[str, str], ...]) -> bool:
    return tariff.price is not None or tariff.listed_price(dict(terms), time.time()) is not None
