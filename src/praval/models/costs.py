"""What each attempt used, and what that costs. Prices are looked up only when they are asked for."""

import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, fields, replace
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from praval.models._pickles import restore_fields
from praval.models.bill import PLAIN, Bill, ModelPass, Terms, Units
from praval.models.captured import ReceivedReply, SentRequest
from praval.models.usage import Usage

if TYPE_CHECKING:
    from praval.models.price_list import ListedPrice

Rate = Decimal | float | int

PRICE_PERIOD_SECONDS = 1800
"""Listed prices change on the hour or the half hour."""


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars for a million tokens, on any service tier, in a batch, and at any length of prompt.

    Args:
        input: For the prompt.
        output: For the answer and the reasoning.
        cache_read: For input that was cached. The default is `input`.
        cache_write: For input that is put in the cache. The default is `input`.
        long_cache_write: The same with `prompt_cache="long"`. The default is `cache_write`.
        audio_input: For audio in the prompt. The default is `input`.
        audio_output: For audio in the answer. The default is `output`.

    Example:
        ```python
        runtime = ModelRuntime("ollama:qwen3", price=Price(input=0.10, output=0.40))
        ```
    """

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    long_cache_write: Rate | None = None
    audio_input: Rate | None = None
    audio_output: Rate | None = None

    def __setstate__(self, rates: list[Rate | None]) -> None:
        names = [rate.name for rate in fields(self)]
        restore_fields(self, dict(zip(names, rates, strict=False)))


@dataclass(frozen=True, slots=True)
class Tariff:
    """Whose rates apply: the user's own, or else those that genai-prices lists for the provider."""

    provider: str | None
    models: tuple[str, ...]
    """The model that answered, then the one that was asked for if its name differs."""
    price: Price | None = None

    def listed_price(self, terms: Terms, at: float) -> "ListedPrice | None":
        """What genai-prices has for the model on these terms, at the time `at`."""
        if self.provider is None:
            return None
        return _listed_price(self.provider, self.models, tuple(terms.items()), at - at % PRICE_PERIOD_SECONDS)

    def cost(self, counts: Units, terms: Terms, at: float, attempts: int = 1) -> Decimal | None:
        """`counts` may be the sum of several `attempts`, if the prompts of all lie in one price tier."""
        # A `Price` is for tokens, so it cannot tell the cost of seconds or characters.
        if self.price is not None and not counts.keys() & {"audio_seconds", "input_characters"}:
            return _own_cost(self.price, counts)
        listed = self.listed_price(terms, at)
        return None if listed is None else listed.cost(counts, attempts)


@lru_cache(maxsize=256)  # A look at the list costs half as much as a request.
def _listed_price(
    provider: str, models: tuple[str, ...], terms: tuple[tuple[str, str], ...], at: float
) -> "ListedPrice | None":
    from praval.models.price_list import find_price  # It loads genai-prices, which is slow to import.

    return find_price(provider, models, dict(terms), at)


@dataclass(slots=True)
class AttemptRecord:
    """One request to a provider. `usage` is what it reported, and `charged` what costs and budgets count.

    They differ where an attempt that may be billed reported nothing, and is charged an estimate, and where
    a provider bills work beside the answer, such as compaction.
    """

    provider: str
    model: str
    outcome: Literal["ok", "error", "cancelled"]
    error: str | None
    """What went wrong, if the attempt failed."""
    seconds: float
    """How long the attempt took."""
    usage: Usage
    charged: Usage
    tariff: Tariff
    started_at: float = field(default_factory=time.time)
    """When the request was sent, in seconds since the epoch. Some prices depend on the day and the hour."""
    bill: Bill = PLAIN
    # Each request repeats the history, so these two stay out of the store and of all other JSON.
    sent: Annotated[SentRequest | None, Field(exclude=True)] = field(default=None, repr=False, compare=False)
    """The HTTP request, under `Telemetry(capture_wire=True)`."""
    received: Annotated[ReceivedReply | None, Field(exclude=True)] = field(
        default=None, repr=False, compare=False
    )
    """The HTTP reply, under the same setting, if one began."""

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        _, slots = state
        restore_fields(self, slots)

    @property
    def cost(self) -> Decimal | None:
        """US dollars: the provider's own figure, or else the full price, or else `None`."""
        bill = self.bill
        price = self.tariff.price
        if bill.stated is not None:
            return Decimal(bill.stated)
        is_free = price is not None and not any(astuple(price))
        if is_free or not self.may_be_billed:
            return Decimal()
        if bill.unpriced:
            return None
        passes = bill.passes or [ModelPass(self.charged, bill.units, terms=bill.terms)]
        return total([*map(self._cost_of_pass, passes), self._cost_of_fees()])

    @property
    def may_be_billed(self) -> bool:
        """False for an attempt that the provider rejected, or never got."""
        return self.outcome == "ok" or bool(self.charged.total_tokens or self.bill.unpriced)

    def _cost_of_pass(self, one: ModelPass) -> Decimal | None:
        tariff = self.tariff if one.model is None else Tariff(self.tariff.provider, (one.model,))
        # These may be known from the request alone, and hold for every pass.
        shared = {name: value for name, value in self.bill.terms.items() if name in ("region", "processing")}
        return tariff.cost(billed_tokens(one.usage) | one.units, shared | one.terms, self.started_at)

    def _cost_of_fees(self) -> Decimal | None:
        if not self.bill.fees:
            return Decimal()
        listed = self.tariff.listed_price({}, self.started_at)
        return None if listed is None else listed.cost(self.bill.fees)


def without_wire(record: AttemptRecord) -> AttemptRecord:
    """For whatever keeps a record longer than its response lives."""
    return record if record.sent is None else replace(record, sent=None, received=None)


def billed_tokens(usage: Usage) -> Units:
    """The counts that are paid for, with those of the cache kept within the input that they are part of."""
    inputs, outputs = usage.billed
    reads = min(usage.cache_read_tokens, inputs) if usage.billed_input_tokens is None else 0
    return {
        "input_tokens": inputs,
        "output_tokens": outputs,
        "cache_read_tokens": reads,
        "cache_write_tokens": min(usage.cache_write_tokens, inputs - reads),
    }


def total(costs: Iterable[Decimal | None]) -> Decimal | None:
    """Unknown if any part is, since a sum of the rest would pass for the whole."""
    amount = Decimal()
    for cost in costs:
        if cost is None:
            return None
        amount += cost
    return amount


def _own_cost(price: Price, counts: Units) -> Decimal:
    """The cost at a user's own rates. Each token is counted once, under the narrowest kind it is of."""
    reads = counts["cache_read_tokens"]
    writes = counts["cache_write_tokens"]
    uncached = counts["input_tokens"] - reads - writes
    reported_long_writes = counts.get("cache_write_1h_tokens", 0) + counts.get("cache_write_12h_tokens", 0)
    long_writes = min(reported_long_writes, writes)
    uncached_audio = counts.get("input_audio_tokens", 0) - counts.get("cache_audio_read_tokens", 0)
    heard = min(uncached_audio, uncached)
    spoken = min(counts.get("output_audio_tokens", 0), counts["output_tokens"])
    amounts = (
        (uncached - heard, _first(price.input)),
        (heard, _first(price.audio_input, price.input)),
        (reads, _first(price.cache_read, price.input)),
        (writes - long_writes, _first(price.cache_write, price.input)),
        (long_writes, _first(price.long_cache_write, price.cache_write, price.input)),
        (counts["output_tokens"] - spoken, _first(price.output)),
        (spoken, _first(price.audio_output, price.output)),
    )
    return sum((Decimal(tokens) * rate for tokens, rate in amounts), Decimal()) / 10**6


def _first(*rates: Rate | None) -> Decimal:
    """The first rate that is set. It goes through text, so that the float 0.1 is exactly a tenth."""
    return Decimal(str(next(rate for rate in rates if rate is not None)))
