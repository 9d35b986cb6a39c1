"""The usage of a Cohere chat reply."""

from praval._json import Json
from praval.models import Usage
from praval.wire.decoder import count


def cohere_usage(usage: Json) -> Usage:
    """Cohere does not bill the tokens of its own template, so it reports two sets of counts."""
    billed = usage.get("billed_units")
    tokens = usage.get("tokens") or billed
    return Usage(
        input_tokens=count(tokens, "input_tokens"),
        output_tokens=count(tokens, "output_tokens"),
        cache_read_tokens=count(usage, "cached_tokens"),
        reasoning_tokens=count(tokens, "reasoning_tokens"),
        billed_input_tokens=count(billed, "input_tokens") if billed else None,
        billed_output_tokens=count(billed, "output_tokens") if billed else None,
    )
