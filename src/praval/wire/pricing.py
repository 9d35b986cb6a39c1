"""What is known about the price of a request before any reply."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from praval.models.bill import PLAIN, Bill, terms_of
from praval.profiles import Target

_STATE_THEIR_COSTS = {"openrouter": "openrouter.ai", "xai": "api.x.ai"}
_REGIONAL_HOST = re.compile(r"(us|eu)\.api\.openai\.com|api\.(us|eu)\.mistral\.ai")


def states_its_costs(target: Target) -> bool:
    """Whether each reply says what it was billed, so that the model needs no listed price."""
    by_name = (target.like or target.provider) in _STATE_THEIR_COSTS
    return by_name or urlsplit(target.address or "").hostname in _STATE_THEIR_COSTS.values()


def request_bill(target: Target, options: dict[str, Any] | None) -> Bill:
    """The terms that were asked for, which hold unless the reply names others."""
    region = _region_of(target.address)
    # The search models of Chat Completions add a fee that neither the reply nor the price list gives.
    searches = target.table == "openai" and "-search-" in target.model
    if not (options or region or searches):
        return PLAIN
    options = options or {}
    tier = options.get("service_tier") or options.get("serviceTier")
    terms = terms_of(tier, options.get("speed"), region or options.get("inference_geo"))
    return Bill(terms=terms, unpriced="Web search" if searches or "web_search_options" in options else None)


@lru_cache(maxsize=256)
def _region_of(address: str | None) -> str | None:
    regional = _REGIONAL_HOST.fullmatch(urlsplit(address or "").hostname or "")
    return regional[1] or regional[2] if regional else None
