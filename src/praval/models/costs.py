"""What each attempt used, and what that costs. Prices are looked up only when they are asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from praval.models.usage import Usage

_PRICED_AS = {
    "openai-chat": "openai",
    "azure-responses": "azure",
    "gemini": "google",
    "xai": "x-ai",
}


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens. A cache price that is left out is that of input."""

    input: Decimal | float
    output: Decimal | float
    cache_read: Decimal | float | None = None
    cache_write: Decimal | float | None = None


@dataclass(frozen=True, slots=True)
class Tariff:
    """Whose price applies: the user's own, or else what genai-prices lists for the first known model name."""

    provider: str | None
    models: tuple[str, ...]
    price: Price | None = None

    def cost(self, usage: Usage, calls: int = 1) -> Decimal | None:
        """`usage` may be the sum of several `calls` of about one size. The size decides the price tier."""
        inputs, outputs = usage.billed
        reads = min(usage.cache_read_tokens, inputs) if usage.billed_input_tokens is None else 0
        writes = min(usage.cache_write_tokens, inputs - reads)
        if (price := self.price) is not None:
            amounts = (
                (inputs - reads - writes, price.input),
                (reads, price.input if price.cache_read is None else price.cache_read),
                (writes, price.input if price.cache_write is None else price.cache_write),
                (outputs, price.output),
            )
            return sum((tokens * Decimal(str(rate)) for tokens, rate in amounts), Decimal()) / 10**6
        if self.provider is None:
            return None
        provider = _PRICED_AS.get(self.provider, self.provider)
        model = next((name for name in self.models if _is_listed(provider, name)), None)
        if model is None:
            return None
        counts = {"input": inputs, "output": outputs, "cache_read": reads, "cache_write": writes}
        mean = {f"{name}_tokens": Decimal(tokens) / calls for name, tokens in counts.items() if tokens}
        return round(_listed_cost(provider, model, mean) * calls, 12)


def _listed_cost(provider: str, model: str, counts: dict[str, Any]) -> Decimal:
    import genai_prices

    return genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=provider).total_price


@lru_cache(maxsize=1024)
def _is_listed(provider: str, model: str) -> bool:
    try:
        _listed_cost(provider, model, {})
    except LookupError:
        return False
    return True


@dataclass(slots=True)
class AttemptRecord:
    """One request to a provider. `usage` is what it reported, and `charged` what costs and budgets count.

    They differ where an attempt that may be billed reported nothing, and is charged an estimate.
    """

    provider: str
    model: str
    outcome: Literal["ok", "error", "cancelled"]
    error: str | None
    seconds: float
    usage: Usage
    charged: Usage
    tariff: Tariff

    @property
    def cost(self) -> Decimal | None:
        """US dollars, or `None` if the price is unknown."""
        return (
            self.tariff.cost(self.charged) if self.charged.total_tokens or self.outcome == "ok" else Decimal()
        )


def total(costs: Iterable[Decimal | None]) -> Decimal | None:
    """Unknown if any part is, since a sum of the rest would pass for the whole."""
    amount = Decimal()
    for cost in costs:
        if cost is None:
            return None
        amount += cost
    return amount
