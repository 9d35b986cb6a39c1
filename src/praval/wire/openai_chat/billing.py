"""The usage and the bill of a Chat Completions reply."""

from functools import lru_cache

from praval._json import Json
from praval.models import Usage
from praval.models.bill import PLAIN, Bill, Units, terms_of
from praval.wire.billing import make_bill, stated_cost, units_used, unknown_if_malformed, unpriced_in
from praval.wire.decoder import count

_TOKEN_COUNTS = {
    *("prompt_tokens", "completion_tokens", "total_tokens"),
    *("prompt_tokens_details", "completion_tokens_details"),
}


def chat_usage(usage: Json) -> Usage:
    """Read the token counts, under any of the names that hosts give them."""
    inputs = count(usage, "prompt_tokens", "input_tokens")
    outputs = count(usage, "completion_tokens", "output_tokens")

    # xAI and Gemini's compatible endpoint count reasoning in the total, but not in the completion.
    # What Mistral leaves out is audio, which it bills by the second.
    hidden_reasoning = 0
    if outputs and not inputs:
        inputs = max(count(usage, "total_tokens") - outputs, 0)
    elif inputs and not usage.get("prompt_audio_seconds"):
        hidden_reasoning = max(count(usage, "total_tokens") - inputs - outputs, 0)

    prompt_details = usage.get("prompt_tokens_details")
    cache_reads = count(prompt_details, "cached_tokens")
    if not cache_reads:
        cache_reads = count(usage, "prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")
    cache_writes = count(prompt_details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens")
    reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
    return Usage(
        input_tokens=inputs,
        output_tokens=outputs + hidden_reasoning,
        cache_read_tokens=cache_reads,
        cache_write_tokens=cache_writes,
        reasoning_tokens=reasoning or hidden_reasoning,
    )


@unknown_if_malformed
def chat_bill(usage: Json | None, service_tier: object = None, hosted_tool: str | None = None) -> Bill:
    """What decides the price of a chat reply, or of the embeddings of a host that speaks this protocol."""
    usage = usage or {}
    heard = count(usage.get("prompt_tokens_details"), "audio_tokens")
    spoken = count(usage.get("completion_tokens_details"), "audio_tokens")
    if not (heard or spoken or hosted_tool) and usage.keys() <= _TOKEN_COUNTS:
        return _bill_for_text(service_tier) if isinstance(service_tier, str) else PLAIN
    units = units_used(input_audio_tokens=heard, output_audio_tokens=spoken)
    if seconds := count(usage, "prompt_audio_seconds"):
        units = seconds_of_audio(seconds)
    return make_bill(
        stated=stated_cost(usage),
        terms=terms_of(service_tier or usage.get("service_tier")),
        units=units,
        unpriced=hosted_tool or unpriced_in(usage),
    )


@lru_cache(maxsize=16)
def _bill_for_text(service_tier: str) -> Bill:
    """Most replies tell nothing but their tier, so they share one bill."""
    return make_bill(terms=terms_of(service_tier), units={})


def seconds_of_audio(seconds: float) -> Units:
    """The length of the input, under both of the names that the price list has for it."""
    return units_used(audio_seconds=seconds, input_audio_seconds=seconds)
