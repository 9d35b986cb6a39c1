"""Prices from genai-prices, which is slow to import. So this file is loaded when the first is needed.

It prices whatever it knows and passes over the rest. Here, anything that it lacks makes the price unknown.
"""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, PriceCalculation, TieredPrices, Usage

from praval.models.bill import Terms, Units

# The providers that the list knows by another name.
_LISTED_AS = {
    "openai-chat": "openai",
    "azure-responses": "azure",
    "gemini": "google",
    "xai": "x-ai",
    "xai-responses": "x-ai",
    "bedrock": "aws",
    "bedrock-mantle": "aws",
    "vertex": "google",
}
# The list's name for the rate of each unit that is not plain text.
_RATE_OF = {
    "cache_write_1h_tokens": "cache_write_1h_mtok",
    "input_audio_tokens": "input_audio_mtok",
    "output_audio_tokens": "output_audio_mtok",
    "audio_seconds": "audio_hours",
    "input_characters": "input_mchars",
    "web_searches": "web_searches_kcount",
    "storage_searches": "storage_searches_kcount",
}

# The list gives these two in its comments only. Anthropic, OpenAI and Mistral ask the same premium.
_REGIONAL_PREMIUM = Decimal("1.1")
_TWELVE_HOUR_WRITE_FACTOR = 2
_BEFORE_OPENAIS_PREMIUM = re.compile(r"gpt-[34]|gpt-5(\.[123])?(-|$)|o\d|text-|whisper|tts|gpt-audio")
# Vertex asks it outside its global location, from Claude 4.5 and Gemini 3 on (litellm 1.115's list).
_WITH_VERTEX_PREMIUM = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])|gemini-([3-9]|helium)")
# They ask half on every model, and the list says so for only some.
_HALF_PRICE_IN_A_BATCH = ("openai", "anthropic", "google")
# The Gemini API now answers, and bills, with newer models. Vertex still serves these.
_REROUTED = re.compile(r"gemini-2\.5-(pro|flash)")
_BEFORE_REROUTING = datetime(2026, 11, 30, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class ListedPrice:
    """The rates of one model, at one time and on one set of terms."""

    found: PriceCalculation
    premium: Decimal

    def cost(self, counts: Units, attempts: int = 1) -> Decimal | None:
        """`counts` may be the sum of several `attempts`, if the prompts of all lie in one price tier."""
        counts = dict(counts)
        rates = self.rates(Decimal(counts.get("input_tokens", 0)) / attempts)
        if "requests_kcount" in rates:
            rates["requests_kcount"] *= attempts
        written = counts.pop("cache_write_12h_tokens", 0)
        if written and "cache_write_mtok" in rates:
            counts["cache_write_1h_tokens"] = written  # It is the list's only name for a long write.
            rates["cache_write_1h_mtok"] = rates["input_mtok"] * _TWELVE_HOUR_WRITE_FACTOR
        if not self._covers(counts, rates):
            return None
        if _is_plain_text(counts, rates):
            # The list's own sum is many times slower, and `praval map` prices every row.
            for_input = rates["input_mtok"] * counts["input_tokens"]
            for_output = rates["output_mtok"] * counts["output_tokens"]
            return Decimal(for_input + for_output) / 1_000_000
        model = replace(self.found.model, prices=ModelPrice(**rates))
        try:
            return model.calc_price(Usage(**counts), self.found.provider).total_price
        except ValueError:
            return None  # The counts contradict each other, or do not say how they overlap.

    def rates(self, prompt_tokens: Decimal) -> dict[str, Any]:
        """Each rate at the tier that a prompt of this length is in, with the premium."""
        rates = {}
        for name, rate in vars(self.found.model_price).items():
            if isinstance(rate, TieredPrices):
                reached = [tier.price for tier in rate.tiers if prompt_tokens > tier.start]
                rate = reached[-1] if reached else rate.base
            if rate is not None:
                rates[name] = rate * self.premium if name.endswith("_mtok") else rate
        return rates

    def _covers(self, counts: Units, rates: dict[str, Any]) -> bool:
        """Whether there is a rate for everything that was used."""
        if not rates:  # The model is free, but its searches need not be.
            return not counts.get("web_searches") and not counts.get("storage_searches")
        needed = {_RATE_OF[unit] for unit, amount in counts.items() if amount and unit in _RATE_OF}
        if self.found.provider.id == "google":
            # Google publishes a rate for audio only where it differs from that for text.
            needed -= {"input_audio_mtok", "output_audio_mtok"}
        if not needed:  # Only text was used.
            return "input_mtok" in rates
        return needed <= rates.keys()


def _is_plain_text(counts: Units, rates: dict[str, Any]) -> bool:
    """Whether the rates for input and output are all that apply."""
    used = {unit for unit, amount in counts.items() if amount}
    return (
        used == {"input_tokens", "output_tokens"}
        and "output_mtok" in rates
        and "requests_kcount" not in rates
    )


def find_price(provider: str, models: tuple[str, ...], terms: Terms, at: float) -> ListedPrice | None:
    """`models` is the model that answered, then the one that was asked for if its name differs."""
    time = datetime.fromtimestamp(at, UTC)
    if provider == "vertex" and _REROUTED.fullmatch(models[-1]):
        time = min(time, _BEFORE_REROUTING)
    provider = _LISTED_AS.get(provider, provider)
    context = {name: value for name, value in terms.items() if value != "standard"}
    region = context.pop("region", None)
    if provider == "groq" and context.get("service_tier") == "flex":
        del context["service_tier"]  # Groq's flex tier has higher limits, at the same price.
    if context.get("service_tier") == "batch":
        context["processing"] = context.pop("service_tier")  # This is the list's name for it.
    location = context.pop("location", None)
    names = _names_to_try(models)
    if provider == "aws":
        if not _is_listed_on_aws(models[-1], location):
            return None
        names = _names_on_aws(models)
        # The id says where the model runs, and the list has a row for each.
        region = None
        location = None
    found = _first_listed(provider, names, context, time)
    if found is None or region not in (None, "us", "eu"):
        return None
    factor = _factor_on_terms(found, context, time)
    if factor is None:
        return None
    has_premium = bool(region) and not _BEFORE_OPENAIS_PREMIUM.match(found.model.id)
    if location:
        has_premium = _WITH_VERTEX_PREMIUM.match(found.model.id) is not None
    return ListedPrice(found, factor * _REGIONAL_PREMIUM if has_premium else factor)


def _factor_on_terms(found: PriceCalculation, context: Terms, time: datetime) -> Decimal | None:
    """What the rates that were found must be multiplied by, or `None` if they are for other terms."""
    if not context or _lists_terms(found, context, time):
        return Decimal(1)
    if context == {"processing": "batch"} and found.provider.id in _HALF_PRICE_IN_A_BATCH:
        return Decimal("0.5")
    return None


def listed_names(provider: str) -> list[str]:
    """The list's own ids for the provider's models, without those that it marks as deprecated."""
    wanted = _LISTED_AS.get(provider, provider)
    models = [model for listed in get_snapshot().providers if listed.id == wanted for model in listed.models]
    return [model.id for model in models if not model.deprecated]


def _first_listed(
    provider: str, names: tuple[str, ...], context: Terms, time: datetime
) -> PriceCalculation | None:
    for name in names:
        try:
            return genai_prices.calc_price(
                Usage(), name, provider_id=provider, genai_request_timestamp=time, price_context=context
            )
        except LookupError:
            continue
    return None


def _names_to_try(models: tuple[str, ...]) -> tuple[str, ...]:
    """The price of the model that was asked for holds only if no other model answered."""
    answered = models[0]
    asked = models[-1]
    if asked.startswith(f"{answered}:"):
        return (asked,)  # A router's variant, such as `:free`, has its own price and answers as its base.
    family = re.escape(asked.removesuffix("-latest").rpartition("/")[2])
    is_snapshot = re.fullmatch(rf"(.*/)?{family}([-@]\d{{3}}[\d-]*)?", answered, re.IGNORECASE)
    is_label = not re.search(r"[\d/]", answered)  # A gateway's word, such as "default", names no model.
    return models if is_snapshot or is_label else (answered,)


def _is_listed_on_aws(model: str, region: str | None) -> bool:
    """The list has the on-demand rates of the US. Only Claude costs the same elsewhere, GovCloud aside."""
    if ":provisioned-model/" in model or "us-gov" in f"{model} {region}":
        return False
    is_abroad = region is not None or re.search(r"(^|/)(eu|apac|jp|au|ca|in)\.", model) is not None
    return "anthropic." in model or not is_abroad


def _names_on_aws(models: tuple[str, ...]) -> tuple[str, ...]:
    """The id that was asked for comes first, since a reply leaves out the prefix that decides the price."""
    # An ARN ends in the id, unless the user has named the model in front of it.
    ids = [model.partition("@arn:")[0].rpartition("/")[2] for model in reversed(models)]
    # Mantle's names for the open models lack the version under which they are listed.
    return tuple(f"{id}-1:0" if re.search(r"gpt-oss-\d+b$", id) else id for id in ids)


def _lists_terms(found: PriceCalculation, context: Terms, time: datetime) -> bool:
    """Whether the list prices these very terms. For others it gives its standard rates without a word."""
    model = found.model
    if not any(model is own for own in found.provider.models):
        return False  # A reseller, such as Azure, is listed with the maker's standard rates only.
    listed: Terms = {}
    for variant in model.price_variants or ():
        in_force = variant.constraint is None or variant.constraint.active(time)
        if in_force and variant.when.items() <= context.items():
            listed |= variant.when
    return listed == context
