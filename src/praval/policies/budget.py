"""Hold a run to its budget, with the same work before each request however long the run is."""

from collections.abc import Sequence
from decimal import Decimal

from praval.errors import BudgetExceededError
from praval.models import AttemptRecord, Budget
from praval.policies.ledger import Ledger


class BudgetGuard:
    def __init__(self, budget: Budget, runtime_ledger: Ledger) -> None:
        self._budget = budget
        self._is_for_run = budget.scope == "run"
        self._ledger = Ledger() if self._is_for_run else runtime_ledger

    def start_from(self, records: Sequence[AttemptRecord]) -> None:
        """Count the attempts that a resumed run made before its pause."""
        if self._is_for_run:
            for record in records:
                self._ledger.take_request(None)
                self._ledger.add(record)

    def add(self, record: AttemptRecord) -> None:
        if self._is_for_run:  # The runtime's ledger is told of every attempt anyway.
            self._ledger.add(record)

    def admit(self) -> None:
        """Count the next request, or raise if it may not be sent."""
        budget = self._budget
        ledger = self._ledger
        if budget.tokens is not None and (tokens := ledger.charged_tokens) >= budget.tokens:
            raise self._exceeded("tokens", f"{tokens:,} tokens")
        if budget.cost is not None:
            cost = ledger.budgeted_cost
            if cost is None:
                raise BudgetExceededError(
                    f"The {budget.scope} has used an unknown amount of Budget(cost={budget.cost}), since an "
                    "attempt was billed for a model, a tier or a tool that has no known price. Nothing more "
                    "was sent. Budget in tokens, and go on from `partial.messages`."
                )
            if cost >= Decimal(str(budget.cost)):
                raise self._exceeded("cost", f"${cost.normalize():f}")
        if not ledger.take_request(budget.requests):
            raise self._exceeded("requests", f"{budget.requests:,} requests")

    def _exceeded(self, name: str, spent: str) -> BudgetExceededError:
        budget = self._budget
        return BudgetExceededError(
            f"The {budget.scope} has used {spent} of Budget({name}={getattr(budget, name)}), so nothing more "
            "was sent. Raise the budget, or go on from `partial.messages`."
        )
