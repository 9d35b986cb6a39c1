"""The usage and the bill of a generateContent reply."""

import re
from collections.abc import Mapping, Sequence

from praval._json import Json
from praval.models import Usage
from praval.models.bill import Bill, Units, terms_of
from praval.wire.billing import make_bill, units_used, unknown_if_malformed
from praval.wire.decoder import count

_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}

# Each list of counts by modality, and the unit that it is billed in.
_UNIT_OF_DETAILS = {
    "promptTokensDetails": "input_{modality}_tokens",
    "toolUsePromptTokensDetails": "input_{modality}_tokens",
    "cacheTokensDetails": "cache_{modality}_read_tokens",
    "candidatesTokensDetails": "output_{modality}_tokens",
}


def gemini_usage(usage: Json) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        input_tokens=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        output_tokens=count(usage, "candidatesTokenCount") + thoughts,
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


@unknown_if_malformed
def gemini_bill(
    usage: Json | None,
    headers: Mapping[str, str],
    model: str = "",
    grounding: Json | None = None,
    parts: Sequence[Json] = (),
) -> Bill:
    """What decides the price of a reply. Its `grounding` and its `parts` show the searches that it made."""
    usage = usage or {}
    grounding = grounding or {}
    sources = grounding.get("groundingChunks") or ()
    used_maps = any("maps" in source for source in sources)
    return make_bill(
        terms=terms_of(_service_tier(usage, headers)),
        units=_media_tokens(usage),
        fees=units_used(web_searches=_billed_searches(model, grounding, parts)),
        unpriced="googleMaps" if used_maps else None,
    )


def _service_tier(usage: Json, headers: Mapping[str, str]) -> object:
    if tier := usage.get("serviceTier") or headers.get("x-gemini-service-tier"):
        return tier
    traffic_type = str(usage.get("trafficType") or "")  # Vertex AI's name for it.
    return traffic_type.removeprefix("ON_DEMAND_").removeprefix("TRAFFIC_TYPE_")


def _media_tokens(usage: Json) -> Units:
    units: Units = {}
    for details, unit in _UNIT_OF_DETAILS.items():
        for row in usage.get(details) or ():
            if modality := _MODALITIES.get(row.get("modality")):
                name = unit.format(modality=modality)
                units[name] = units.get(name, 0) + count(row, "tokenCount")
    if units and usage.get("cacheTokensDetails"):
        # A modality that the details leave out had nothing cached. Without a zero, that would be unknown.
        for modality in _MODALITIES.values():
            units.setdefault(f"cache_{modality}_read_tokens", 0)
    return units


def _billed_searches(model: str, grounding: Json, parts: Sequence[Json]) -> int:
    web_queries = set(grounding.get("webSearchQueries") or ())
    for part in parts:
        call = part.get("toolCall")
        if call and call.get("toolType") == "GOOGLE_SEARCH_WEB":
            arguments = call.get("args") or {}
            web_queries.update(arguments.get("queries") or ())
    web_queries.discard("")
    image_queries = set(grounding.get("imageSearchQueries") or ())

    searches = len(web_queries) + len(image_queries)
    if searches and re.search(r"gemini-[12]\b", model):
        return 1  # Before Gemini 3, the fee is for a grounded prompt, however many queries it took.
    return searches
