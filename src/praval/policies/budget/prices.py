"""Prices before a request is sent. A look at the price list costs as much as a request, so rates are kept."""

import math
import time
from functools import lru_cache
from typing import NamedTuple

from praval.errors import ConfigurationError
from praval.models import AttemptRecord
from praval.models.bill import PLAIN, Bill, Terms
from praval.models.costs import PRICE_PERIOD_SECONDS, Tariff
from praval.policies.budget.amounts import nanodollars
from praval.providers.prepared import Prepared
from praval.wire.pricing import states_its_costs

NO_KNOWN_PRICE = "no known price"
"""The words by which `praval map` knows that a budget in money cannot hold."""

_SHORT_PROMPT_BITS = 14
"""No tier of prices begins below 16,384 tokens."""
_LONGEST_PROMPT_BITS = 32


class Rates(NamedTuple):
    """Nanodollars for a token of text, and for a request. Input is at its dearest, as a write to a cache."""

    input: float
    output: float
    request: float

    def cost(self, inputs: float, outputs: float) -> int:
        return math.ceil(inputs * self.input + outputs * self.output + self.request)


def rates_for(tariff: Tariff, terms: Terms, prompt_tokens: int, at: float) -> Rates | None:
    """Rates that are no lower than those of a prompt of this length, or `None` if there are none."""
    bits = min(max(prompt_tokens.bit_length(), _SHORT_PROMPT_BITS), _LONGEST_PROMPT_BITS)
    return _rates(tariff, tuple(terms.items()), 2**bits, at - at % PRICE_PERIOD_SECONDS)


@lru_cache(maxsize=1024)
def _rates(tariff: Tariff, terms: tuple[tuple[str, str], ...], size: int, at: float) -> Rates | None:
    costs = []
    for inputs, writes, outputs in ((0, 0, 0), (size, 0, 0), (size, size, 0), (size, 0, size)):
        counts: dict[str, float] = {
            "input_tokens": inputs,
            "output_tokens": outputs,
            "cache_read_tokens": 0,
            "cache_write_tokens": writes,
        }
        cost = tariff.cost(counts, dict(terms), at)
        if cost is None:
            return None
        costs.append(nanodollars(cost))
    empty, plain, written, answered = costs
    return Rates((max(plain, written) - empty) / size, (answered - plain) / size, empty)


def is_by_the_token(bill: Bill) -> bool:
    """Whether the rates for text are all that decides the cost."""
    if bill is PLAIN:
        return True
    return bill.stated is None and not (bill.units or bill.fees or bill.passes or bill.unpriced)


def cost_at_most(record: AttemptRecord) -> float:
    """In nanodollars, and much faster than the exact cost. It is infinite if that is unknown."""
    if is_by_the_token(record.bill):
        inputs, outputs = record.charged.billed
        rates = rates_for(record.tariff, record.bill.terms, inputs, record.started_at)
        if rates is not None:
            return rates.cost(inputs, outputs) + 1  # The rates are rounded.
    cost = record.cost
    return math.inf if cost is None else nanodollars(cost)


def require_price(prepared: Prepared) -> None:
    """Refuse a budget in money if it is already clear that the cost of this request will be unknown."""
    target = prepared.target
    asked = prepared.asked_bill()
    is_listed = not asked.unpriced and _has_rates(prepared.tariff(), tuple(asked.terms.items()))
    if is_listed or states_its_costs(target):
        return
    if asked.unpriced:
        raise ConfigurationError(
            f"{asked.unpriced} on {target} has {NO_KNOWN_PRICE}, so a budget in money cannot hold. "
            "Budget in tokens."
        )
    terms = "".join(f" with {name}={value!r}" for name, value in asked.terms.items())
    raise ConfigurationError(
        f"{target}{terms} has {NO_KNOWN_PRICE}, so a budget in money cannot hold. "
        "Pass price=Price(...), or budget in tokens."
    )


@lru_cache(maxsize=256)  # Each round of a run asks the same.
def _has_rates(tariff: Tariff, terms: tuple[tuple[str, str], ...]) -> bool:
    return tariff.price is not None or tariff.listed_price(dict(terms), time.time()) is not None
