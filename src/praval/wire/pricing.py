"""What is known about the price of a request before any reply."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from praval.models.bill import PLAIN, Bill, terms_of
from praval.profiles import Target

_PROVIDERS_THAT_STATE_COSTS = ("openrouter", "xai", "xai-responses")
_HOSTS_THAT_STATE_COSTS = ("openrouter.ai", "api.x.ai")
_AWS_REGION_WITH_OTHER_RATES = r"\.(?!us-(?:east|west))([a-z]+(?:-[a-z]+)+-\d+)\."
_REGION_OF_HOST = {
    "us.api.openai.com": "us",
    "eu.api.openai.com": "eu",
    "api.us.mistral.ai": "us",
    "api.eu.mistral.ai": "eu",
}


def states_its_costs(target: Target) -> bool:
    """Whether each reply says what it was billed, so that the model needs no listed price."""
    provider = target.like or target.provider
    return provider in _PROVIDERS_THAT_STATE_COSTS or _host_of(target.address) in _HOSTS_THAT_STATE_COSTS


def request_bill(target: Target, options: dict[str, Any] | None) -> Bill:
    """The terms that were asked for, which hold unless the reply names others."""
    region = _region_of(target.address)
    # The search models of Chat Completions add a fee that neither the reply nor the price list gives.
    is_search_model = target.table == "openai" and "-search-" in target.model
    location = _location_of(target)
    if not (options or region or is_search_model or location):
        return PLAIN
    options = options or {}
    tier = options.get("service_tier") or options.get("serviceTier")
    terms = terms_of(tier, options.get("speed"), region or options.get("inference_geo"))
    if location:
        terms["location"] = location  # It is apart from `region`, which a reply may overrule.
    if is_search_model or "web_search_options" in options:
        return Bill(terms=terms, unpriced="Web search")
    return Bill(terms=terms)


def in_a_batch(bill: Bill) -> Bill:
    return replace(bill, terms=bill.terms | {"processing": "batch"})


def _location_of(target: Target) -> str | None:
    """Where a cloud serves the request, unless that is a place for which the list has its usual rates."""
    if target.like == "vertex":
        return None if "/locations/global/" in (target.address or "") else "regional"
    if target.like in ("bedrock", "bedrock-mantle"):
        elsewhere = re.search(_AWS_REGION_WITH_OTHER_RATES, _host_of(target.address))
        return elsewhere[1] if elsewhere else None
    return None


@lru_cache(maxsize=256)
def _region_of(address: str | None) -> str | None:
    """The region that an address names, where serving from a chosen region has its own price."""
    return _REGION_OF_HOST.get(_host_of(address))


def _host_of(address: str | None) -> str:
    return urlsplit(address or "").hostname or ""
