"""Whether a budget lets one more request go. It is the same rule in memory and in a store."""

import math
from functools import lru_cache

from praval.errors import BudgetExceededError
from praval.models import Budget
from praval.policies.budget.amounts import Amount, Charge, Period, Standing, dollars, nanodollars


class Allowance:
    """The amounts of a budget, with infinity for those that it leaves open. `owner` is for messages."""

    __slots__ = ("_budget", "_owner", "cost", "requests", "tokens")

    def __init__(self, budget: Budget, owner: str) -> None:
        self._budget = budget
        self._owner = owner
        self.tokens: float = math.inf if budget.tokens is None else budget.tokens
        self.requests: float = math.inf if budget.requests is None else budget.requests
        self.cost: float = math.inf
        if budget.cost is not None and math.isfinite(budget.cost):
            self.cost = nanodollars(budget.cost)

    def require_some_left(self, spent: Charge, period: Period) -> None:
        if spent.tokens >= self.tokens:
            raise self._used_up("tokens", f"{spent.tokens:,} tokens", period)
        if spent.unpriced and self._budget.cost is not None:
            raise BudgetExceededError(
                f"The {self._owner} has used an unknown amount of Budget(cost={self._budget.cost}), since an "
                "attempt was billed for a model, a tier or a tool that has no known price. Nothing more "
                f"was sent.{_renewal(period)} Budget in tokens, and go on from `partial.messages`.",
                self._budget.scope,
            )
        if spent.cost >= self.cost:
            raise self._used_up("cost", f"${dollars(spent.cost):f}", period)
        if spent.requests >= self.requests:
            raise self._used_up("requests", f"{spent.requests:,} requests", period)

    def has_room(self, standing: Standing) -> bool:
        """Whether anything is left beside what is held. So only the last request can pass the budget."""
        # With none to wait for, a caller may be the very reader that a stalled stream is waiting for.
        overlooked = Amount() if standing.moving else standing.largest_stalled
        tokens = standing.spent.tokens + standing.held.tokens - overlooked.tokens
        cost = standing.spent.cost + standing.held.cost - overlooked.cost
        return tokens < self.tokens and cost < self.cost

    def require_room_for_batch(self, standing: Standing, most: Charge) -> None:
        """`standing` is without the batch's own reservation, which is `most`."""
        spent = standing.spent
        held = standing.held
        self.require_some_left(spent, standing.period)
        if spent.tokens + held.tokens + most.tokens > self.tokens:
            name = "tokens"
            need = f"{most.tokens:,} tokens"
            taken = f"{spent.tokens:,} are used and {held.tokens:,} reserved"
        elif spent.cost + held.cost + most.cost > self.cost:
            name = "cost"
            need = f"${dollars(most.cost):f}"
            taken = f"${dollars(spent.cost):f} is used and ${dollars(held.cost):f} reserved"
        elif spent.requests + most.requests > self.requests:
            name = "requests"
            need = f"{most.requests:,} requests"
            taken = f"{spent.requests:,} are used"
        else:
            return
        cure = "Raise the budget, and make the same call again."
        if name != "requests":
            if any(held):
                cure += " Collecting other jobs frees what is reserved for them."
            cure += " A job that has submitted nothing can instead be given a low max_output_tokens."
        error = BudgetExceededError(
            f"A batch of {most.requests:,} rows may use {need}, so it was not submitted. The "
            f"{self._owner} has Budget({name}={getattr(self._budget, name)}), of which {taken}."
            f"{_renewal(standing.period)} {cure}",
            self._budget.scope,
        )
        error.batch_cost = dollars(most.cost) if name == "cost" else None
        raise error

    def held_by_stalled(self, period: Period) -> BudgetExceededError:
        return BudgetExceededError(
            f"What the {self._owner} has left of its budget is reserved for requests that have stalled, such "
            "as streams that nobody reads, or for batches that are not collected, so nothing more was sent."
            f"{_renewal(period)} Read or close them, or raise the budget."
        )

    def _used_up(self, name: str, spent: str, period: Period) -> BudgetExceededError:
        return BudgetExceededError(
            f"The {self._owner} has used {spent} of Budget({name}={getattr(self._budget, name)}), so nothing "
            f"more was sent.{_renewal(period)} Raise the budget, or go on from `partial.messages`.",
            self._budget.scope,
        )


allowance_of = lru_cache(maxsize=256)(Allowance)
"""Each run with a budget of its own asks for the same."""


def _renewal(period: Period) -> str:
    end = period.end
    return "" if end is None else f" Its period ends at {end:%Y-%m-%d %H:%M:%S} UTC."
