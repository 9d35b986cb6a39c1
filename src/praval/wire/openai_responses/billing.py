"""The usage and the bill of a Responses reply."""

from collections.abc import Sequence

from praval._json import Json
from praval.models import Usage
from praval.models.bill import Bill, ModelPass, Units, terms_of
from praval.wire.billing import make_bill, stated_cost, units_used, unknown_if_malformed, unpriced_in
from praval.wire.decoder import count
from praval.wire.openai_chat.billing import chat_usage
from praval.wire.openai_responses.items import IMAGE

# An item whose type ends in `_call` and is in neither list is billed in a way that we cannot count.
_CALLS_WITH_A_LISTED_FEE = ("web_search_call", "file_search_call")
_FREE_CALLS = (
    "function_call",
    "custom_tool_call",
    "mcp_call",
    "tool_search_call",
    "computer_call",
    "local_shell_call",
    "apply_patch_call",
    "clock_call",
    "video_metadata_call",
    "video_read_call",
)
_DEFAULT_IMAGE_MODEL = "gpt-image-2.6-sunburst"
# genai-prices 0.4 lacks these two. litellm 1.116 has them, at the rates of their forerunners.
_PRICED_AS = {
    "gpt-image-2.6-sunburst": "gpt-image-2.5-sunburst",
    "gpt-image-2.6-flare": "gpt-image-2.5-flare",
}


def responses_usage(usage: Json) -> Usage:
    if "input_tokens" not in usage:
        return chat_usage(usage)  # A gateway has passed on its upstream's usage as it came.
    input_details = usage.get("input_tokens_details")
    return Usage(
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=count(input_details, "cached_tokens"),
        cache_write_tokens=count(input_details, "cache_write_tokens"),
        reasoning_tokens=count(usage.get("output_tokens_details"), "reasoning_tokens"),
    )


@unknown_if_malformed
def responses_bill(
    response: Json, items: Sequence[Json], model: str, options: Json, *, long_cache: bool
) -> Bill:
    """What decides the price of a response with these output `items`.

    `options` are the request's provider options, which name its hosted tools. `long_cache` says that the
    request asked for the cache's longer lifetime.
    """
    usage = response.get("usage") or {}
    calls = [item for item in items if _is_billed_call(item)]
    fees = _search_fees(response, calls)
    drawing = _drawing(response, options, calls)
    priced = (*_CALLS_WITH_A_LISTED_FEE, IMAGE) if drawing else _CALLS_WITH_A_LISTED_FEE
    unpriced = next((call["type"] for call in calls if call["type"] not in priced), None)
    # On models that do not reason, the preview tool has a higher fee than the one that is listed.
    if "web_searches" in fees and "gpt-4" in model and _offers_preview_search(response, options):
        unpriced = "web_search_preview"
    terms = terms_of(response.get("service_tier"))
    units = units_used(cache_write_12h_tokens=_long_cache_writes(response, usage, long_cache))
    return make_bill(
        stated=stated_cost(usage),
        terms=terms,
        units=units,
        fees=fees,
        passes=(ModelPass(responses_usage(usage), units, terms=terms), drawing) if drawing else (),
        unpriced=unpriced or unpriced_in(usage),
    )


def _long_cache_writes(response: Json, usage: Json, long_cache: bool) -> int:
    """The tokens that were cached for twelve hours, which cost more than other writes."""
    details = usage.get("input_tokens_details") or {}
    if by_lifetime := details.get("cache_write_tokens_details"):
        return count(by_lifetime, "ttl_12h_tokens")
    cache_options = response.get("prompt_cache_options") or {}
    if long_cache or cache_options.get("ttl") == "12h":
        return count(details, "cache_write_tokens")
    return 0


def _is_billed_call(item: Json) -> bool:
    kind = str(item.get("type"))
    if kind == "shell_call":
        environment = item.get("environment") or {}
        return environment.get("type") not in (None, "local")
    if kind in _CALLS_WITH_A_LISTED_FEE:
        return item.get("status") != "failed"
    return kind.endswith("_call") and kind not in _FREE_CALLS


def _drawing(response: Json, options: Json, calls: Sequence[Json]) -> ModelPass | None:
    """The work of the image model, if the reply counts all of it."""
    counted = (response.get("tool_usage") or {}).get("image_gen")
    if not (count(counted, "total_tokens", "output_tokens") and response.get("usage")):
        return None
    if any(call.get("svg_usage") for call in calls):
        return None  # A second model has written the SVG.
    assert counted is not None
    usage = Usage(
        input_tokens=count(counted, "input_tokens"),
        output_tokens=count(counted, "output_tokens"),
        cache_read_tokens=count(counted, "cached_tokens"),
    )
    units = units_used(
        input_image_tokens=count(counted.get("input_tokens_details"), "image_tokens"),
        cache_image_read_tokens=count(counted.get("cached_tokens_details"), "cached_image_tokens"),
        output_image_tokens=usage.output_tokens - count(counted.get("output_tokens_details"), "text_tokens"),
    )
    named = [
        tool.get("model") for tool in _tools(response, options) if tool.get("type") == "image_generation"
    ]
    model = next(filter(None, named), _DEFAULT_IMAGE_MODEL)
    return ModelPass(usage, units, model=_PRICED_AS.get(model, model))


def _search_fees(response: Json, calls: Sequence[Json]) -> Units:
    tool_usage = response.get("tool_usage") or {}
    if billed := tool_usage.get("web_search"):
        web_searches = count(billed, "num_requests")
    else:
        web_searches = len([call for call in calls if _is_web_search(call)])
    file_searches = len([call for call in calls if call["type"] == "file_search_call"])
    return units_used(web_searches=web_searches, storage_searches=file_searches)


def _is_web_search(call: Json) -> bool:
    """The tool's other actions, opening a page and finding text in it, are free."""
    if call["type"] != "web_search_call":
        return False
    action = call.get("action") or {}
    return action.get("type") in (None, "search")


def _offers_preview_search(response: Json, options: Json) -> bool:
    return any(str(tool.get("type")).startswith("web_search_preview") for tool in _tools(response, options))


def _tools(response: Json, options: Json) -> list[Json]:
    """As the response repeats them, and as the provider options gave them."""
    return [*(response.get("tools") or ()), *(options.get("tools") or ())]
