"""What a runtime has used, in memory that does not grow with the number of calls; and budgets."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from praval.errors import BudgetExceededError
from praval.models import AttemptRecord, Budget, Usage
from praval.models.costs import Tariff, total

_FOLD_AT = 256


@dataclass(slots=True)
class _Band:
    """Attempts under one tariff whose inputs are within a thousand tokens, and so in one price tier."""

    charged: Usage
    calls: int = 0
    cost: Decimal | None = None
    priced_calls: int = 0


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: list[AttemptRecord] = []
        self._bands: dict[tuple[Tariff, int], _Band] = {}
        self._usage = self._charged = Usage()
        self.requests = 0

    def add(self, record: AttemptRecord) -> None:
        self._recent.append(record)
        if len(self._recent) >= _FOLD_AT:
            with self._lock:
                self._fold()

    @property
    def usage(self) -> Usage:
        with self._lock:
            self._fold()
            return self._usage

    @property
    def charged_tokens(self) -> int:
        with self._lock:
            self._fold()
            return self._charged.total_tokens

    @property
    def cost(self) -> Decimal | None:
        with self._lock:
            self._fold()
            for (tariff, _), band in self._bands.items():
                if band.priced_calls != band.calls:
                    band.cost, band.priced_calls = tariff.cost(band.charged, band.calls), band.calls
            return total(band.cost for band in self._bands.values())

    def take_request(self, limit: int | None) -> bool:
        with self._lock:
            if limit is not None and self.requests >= limit:
                return False
            self.requests += 1
            return True

    def _fold(self) -> None:
        count = len(self._recent)  # Other threads may append meanwhile.
        records, self._recent[:count] = self._recent[:count], []
        self._usage = Usage.sum([self._usage, *(record.usage for record in records)])
        self._charged = Usage.sum([self._charged, *(record.charged for record in records)])
        alike: dict[tuple[Tariff, int], list[Usage]] = {}
        for record in records:
            if record.charged.total_tokens or record.outcome == "ok":
                alike.setdefault((record.tariff, (record.charged.input_tokens - 1) // 1000), []).append(
                    record.charged
                )
        for key, usages in alike.items():
            band = self._bands.setdefault(key, _Band(Usage()))
            band.charged, band.calls = Usage.sum([band.charged, *usages]), band.calls + len(usages)


def require_budget(budget: Budget, ledger: Ledger, records: Sequence[AttemptRecord], requests: int) -> None:
    """Raise if the next request may not be sent. `records` and `requests` are those of the run."""
    whole = budget.scope == "runtime"
    if budget.tokens is not None:
        tokens = ledger.charged_tokens if whole else sum(record.charged.total_tokens for record in records)
        if tokens >= budget.tokens:
            raise _exceeded(budget, "tokens", f"{tokens:,} tokens")
    if budget.cost is not None:
        cost = ledger.cost if whole else total(record.cost for record in records)
        if cost is None or cost >= Decimal(str(budget.cost)):
            raise _exceeded(budget, "cost", "an unknown amount" if cost is None else f"${cost.normalize():f}")
    if budget.requests is not None:
        allowed = ledger.take_request(budget.requests) if whole else requests < budget.requests
        if not allowed:
            raise _exceeded(budget, "requests", f"{budget.requests:,} requests")


def _exceeded(budget: Budget, name: str, spent: str) -> BudgetExceededError:
    return BudgetExceededError(
        f"The {budget.scope} has used {spent} of Budget({name}={getattr(budget, name)}), so nothing more was "
        "sent. Raise the budget, or go on from `partial.messages`."
    )
