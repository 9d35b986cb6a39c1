"""Read from each protocol's reply what it used, and what else decides its price."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import wraps
from typing import Any, ParamSpec

from praval.models import Usage
from praval.models.bill import PLAIN, UNREADABLE, Bill, ModelPass, Terms, Units, terms_of
from praval.wire.codec import Json, count
from praval.wire.turn import Turn

P = ParamSpec("P")

_TICKS_PER_DOLLAR = 10**10
_MOST_DOLLARS = 10**9
_PLAIN_COUNTS = {"prompt_tokens", "completion_tokens", "total_tokens"}
_FREE_CALLS = (
    *("function_call", "custom_tool_call", "mcp_call", "tool_search_call", "computer_call"),
    *("local_shell_call", "apply_patch_call", "clock_call", "video_metadata_call", "video_read_call"),
)
_COUNTED_CALLS = ("web_search_call", "file_search_call")
_SIGNS_OF_HOSTED_TOOLS = ("num_sources_used", "num_server_side_tools_used", "server_tool_use_details")
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
"""Anthropic reports the tokens of every refusal, but bills one that precedes all output only in these."""
_GEMINI_MODALITIES = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}


def note_usage(turn: Turn, read: Callable[[Json], Usage], reported: Any, *, is_final: bool = True) -> None:
    """Counts that cannot be read spoil no answer, and zeros do not replace what was counted before."""
    try:
        usage = read(reported)
        if not (usage.input_tokens or usage.output_tokens):
            turn.reported_total = count(reported, "total_tokens", "totalTokenCount")
            if turn.usage.total_tokens:
                return
    except (ValueError, TypeError, AttributeError, OverflowError):
        return
    turn.usage = usage if is_final else usage.model_copy(update={"complete": False})


def _unknown_if_malformed(read: Callable[P, Bill]) -> Callable[P, Bill]:
    """A bill that cannot be read spoils no answer, but it must not pass for a plain one."""

    @wraps(read)
    def read_or_give_up(*args: P.args, **kwargs: P.kwargs) -> Bill:
        try:
            return read(*args, **kwargs)
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return UNREADABLE

    return read_or_give_up


def _bill(
    *,
    stated: str | None = None,
    terms: Terms,
    units: Units,
    fees: Units | None = None,
    passes: tuple[ModelPass, ...] = (),
    unpriced: str | None = None,
) -> Bill:
    if stated or terms or units or fees or passes or unpriced:
        return Bill(stated, terms, units, fees or {}, passes, unpriced)
    return PLAIN


def _used(**amounts: float) -> Units:
    return {name: amount for name, amount in amounts.items() if amount}


def _dollars(value: Any) -> Decimal | None:
    if value is None:
        return None
    try:
        amount = Decimal(str(value))
        return amount if 0 <= amount < _MOST_DOLLARS else None
    except InvalidOperation:
        return None


def _stated_cost(usage: Json) -> str | None:
    """The figure of xAI, of OpenRouter and the gateways that copy it, of Perplexity or of DeepInfra."""
    if (ticks := count(usage, "cost_in_usd_ticks")) > 0:
        return str(Decimal(ticks) / _TICKS_PER_DOLLAR)
    cost = usage.get("cost", usage.get("estimated_cost"))
    amount = _dollars(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if amount is not None and usage.get("is_byok"):
        # With the user's own key, `cost` is only the router's fee, and the model's host bills the rest.
        upstream = _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        amount = None if upstream is None else amount + upstream
    return None if amount is None else str(amount)


def _unpriced_in(usage: Json) -> str | None:
    if usage.get("is_byok"):
        return "the user's own key"
    return next(filter(usage.get, _SIGNS_OF_HOSTED_TOOLS), None)


def _seconds(seconds: float) -> Units:
    return _used(audio_seconds=seconds, input_audio_seconds=seconds)


def chat_usage(usage: Json) -> Usage:
    prompt = usage.get("prompt_tokens_details")
    inputs = count(usage, "prompt_tokens", "input_tokens")
    outputs = count(usage, "completion_tokens", "output_tokens")
    # xAI and Gemini's compatible endpoint count reasoning in the total, but not in the completion.
    # What Mistral leaves out is audio, which it bills by the second.
    uncounted = 0
    if outputs and not inputs:
        inputs = max(count(usage, "total_tokens") - outputs, 0)
    elif inputs and not usage.get("prompt_audio_seconds"):
        uncounted = max(count(usage, "total_tokens") - inputs - outputs, 0)
    return Usage(
        input_tokens=inputs,
        output_tokens=outputs + uncounted,
        cache_read_tokens=count(prompt, "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens"),
        cache_write_tokens=count(prompt, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        reasoning_tokens=count(usage.get("completion_tokens_details"), "reasoning_tokens") or uncounted,
    )


@_unknown_if_malformed
def chat_bill(usage: Json | None, service_tier: object = None, hosted_tool: str | None = None) -> Bill:
    """For Chat Completions, and for the embeddings of the hosts that speak it."""
    usage = usage or {}
    if not (service_tier or hosted_tool) and usage.keys() <= _PLAIN_COUNTS:
        return PLAIN
    units = _used(
        input_audio_tokens=count(usage.get("prompt_tokens_details"), "audio_tokens"),
        output_audio_tokens=count(usage.get("completion_tokens_details"), "audio_tokens"),
    )
    if seconds := count(usage, "prompt_audio_seconds"):
        units = _seconds(seconds)
    return _bill(
        stated=_stated_cost(usage),
        terms=terms_of(service_tier or usage.get("service_tier")),
        units=units,
        unpriced=hosted_tool or _unpriced_in(usage),
    )


@_unknown_if_malformed
def transcription_bill(reply: Json) -> Bill:
    """A transcription is billed by the second or by the token, and its `usage` shows which."""
    usage = reply.get("usage") or {}
    if seconds := usage.get("seconds") or usage.get("prompt_audio_seconds") or reply.get("duration"):
        units = _seconds(float(_dollars(seconds) or 0))
    else:
        heard = count(usage.get("input_token_details"), "audio_tokens") or count(usage, "input_tokens")
        units = _used(input_audio_tokens=heard)
    return _bill(stated=_stated_cost(usage), terms={}, units=units)


def speech_bill(text: str) -> Bill:
    """The speech endpoint reports nothing, so only a model that is billed by the character has a cost."""
    return Bill(units={"input_characters": len(text)})


def responses_usage(usage: Json) -> Usage:
    if "input_tokens" not in usage:
        return chat_usage(usage)  # A gateway has passed it on as it came.
    details = usage.get("input_tokens_details")
    return Usage(
        input_tokens=count(usage, "input_tokens"),
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=count(details, "cached_tokens"),
        cache_write_tokens=count(details, "cache_write_tokens"),
        reasoning_tokens=count(usage.get("output_tokens_details"), "reasoning_tokens"),
    )


@_unknown_if_malformed
def responses_bill(
    response: Json, items: Sequence[Json], model: str, options: Json, *, long_cache: bool
) -> Bill:
    """`options` are the request's provider options, which name its hosted tools."""
    usage = response.get("usage") or {}
    details = usage.get("input_tokens_details") or {}
    long_writes = 0
    if by_lifetime := details.get("cache_write_tokens_details"):
        long_writes = count(by_lifetime, "ttl_12h_tokens")
    elif long_cache or (response.get("prompt_cache_options") or {}).get("ttl") == "12h":
        long_writes = count(details, "cache_write_tokens")
    calls = [item for item in items if _is_billed_call(item)]
    uncounted = next((call["type"] for call in calls if call["type"] not in _COUNTED_CALLS), None)
    fees = _search_fees(response, calls)
    if "web_searches" in fees and "gpt-4" in model:
        # On models that do not reason, the preview tool has a higher fee than the one that is listed.
        tools = [*(response.get("tools") or ()), *(options.get("tools") or ())]
        if any(str(tool.get("type")).startswith("web_search_preview") for tool in tools):
            uncounted = "web_search_preview"
    return _bill(
        stated=_stated_cost(usage),
        terms=terms_of(response.get("service_tier")),
        units=_used(cache_write_12h_tokens=long_writes),
        fees=fees,
        unpriced=uncounted or _unpriced_in(usage),
    )


def _is_billed_call(item: Json) -> bool:
    kind = str(item.get("type"))
    if kind == "shell_call":
        return (item.get("environment") or {}).get("type") not in (None, "local")
    if kind in _COUNTED_CALLS:
        return item.get("status") != "failed"
    return kind.endswith("_call") and kind not in _FREE_CALLS


def _search_fees(response: Json, calls: Sequence[Json]) -> Units:
    web = [call for call in calls if call["type"] == "web_search_call"]
    files = [call for call in calls if call["type"] == "file_search_call"]
    if billed := (response.get("tool_usage") or {}).get("web_search"):
        searches = count(billed, "num_requests")
    else:  # Opening a page and finding text in it are free.
        searches = len([call for call in web if (call.get("action") or {}).get("type") in (None, "search")])
    return _used(web_searches=searches, storage_searches=len(files))


def anthropic_usage(usage: Json) -> Usage:
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count(usage, "input_tokens") + read + written,
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens"),
    )


@_unknown_if_malformed
def anthropic_bill(
    usage: Json, blocks: Sequence[Json], refusal: Json | None, model: str, *, long_cache: bool
) -> Bill:
    """`refusal` is the `stop_details` of a turn that was refused, and `model` is the one that answered."""
    terms = terms_of(usage.get("service_tier"), usage.get("speed"), usage.get("inference_geo"))
    tools = [str(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    counted = usage.get("server_tool_use")
    searches = count(counted, "web_search_requests") if counted else tools.count("web_search")
    # A container is billed by the hour, except beside the web tools.
    runs_code = any(name.endswith("code_execution") for name in tools)
    uses_web = searches or "web_fetch" in tools or "web_search" in tools
    stated = _stated_cost(usage)
    passes: tuple[ModelPass, ...] = ()
    iterations = usage.get("iterations") or [usage]
    if refusal or len(iterations) > 1 or iterations[0].get("type") not in (None, "message"):
        billed = _without_free_refusals(iterations, blocks, refusal)
        passes = tuple(_anthropic_pass(one, terms, model, long_cache) for one in billed)
        if not passes:
            stated = stated or "0"
    return _bill(
        stated=stated,
        terms=terms,
        units=_long_writes(usage, long_cache),
        fees=_used(web_searches=searches),
        passes=passes,
        unpriced="code_execution" if runs_code and not uses_web else None,
    )


def _long_writes(usage: Json, long_cache: bool) -> Units:
    if by_lifetime := usage.get("cache_creation"):
        return _used(cache_write_1h_tokens=count(by_lifetime, "ephemeral_1h_input_tokens"))
    return _used(cache_write_1h_tokens=count(usage, "cache_creation_input_tokens")) if long_cache else {}


def _anthropic_pass(iteration: Json, terms: Terms, answered_by: str, long_cache: bool) -> ModelPass:
    if iteration.get("type") == "advisor_message":
        terms = {name: value for name, value in terms.items() if name == "region"}
    model = iteration.get("model")
    other_model = str(model) if model not in (None, answered_by) else None
    return ModelPass(anthropic_usage(iteration), _long_writes(iteration, long_cache), other_model, terms)


def _without_free_refusals(
    iterations: Sequence[Json], blocks: Sequence[Json], refusal: Json | None
) -> list[Json]:
    """Each model that declined is followed by a `fallback` block, unless it was the last to be tried."""
    refusals = [block.get("trigger") or {} for block in blocks if block.get("type") == "fallback"]
    if refusal:
        refusals.append(refusal)
    answers = [one for one in iterations if one.get("type") in (None, "message", "fallback_message")]
    models = dict.fromkeys(one.get("model") for one in answers)
    free = []
    for model, why in zip(models, refusals, strict=False):
        own = [one for one in answers if one.get("model") == model]
        if why.get("category") not in _BILLED_REFUSALS and not any(
            count(one, "output_tokens") for one in own
        ):
            free += own
    return [one for one in iterations if one not in free]


def gemini_usage(usage: Json) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        input_tokens=count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        output_tokens=count(usage, "candidatesTokenCount") + thoughts,
        cache_read_tokens=count(usage, "cachedContentTokenCount"),
        reasoning_tokens=thoughts,
    )


@_unknown_if_malformed
def gemini_bill(
    usage: Json | None,
    headers: Mapping[str, str],
    model: str = "",
    grounding: Json | None = None,
    parts: Sequence[Json] = (),
) -> Bill:
    usage = usage or {}
    traffic = str(usage.get("trafficType") or "").removeprefix("ON_DEMAND_").removeprefix("TRAFFIC_TYPE_")
    sources = (grounding or {}).get("groundingChunks") or ()
    return _bill(
        terms=terms_of(usage.get("serviceTier") or headers.get("x-gemini-service-tier") or traffic),
        units=_gemini_media(usage),
        fees=_used(web_searches=_gemini_searches(model, grounding or {}, parts)),
        unpriced="googleMaps" if any("maps" in source for source in sources) else None,
    )


def _gemini_media(usage: Json) -> Units:
    units: Units = {}
    for field, unit in (
        ("promptTokensDetails", "input_{}_tokens"),
        ("toolUsePromptTokensDetails", "input_{}_tokens"),
        ("cacheTokensDetails", "cache_{}_read_tokens"),
        ("candidatesTokensDetails", "output_{}_tokens"),
    ):
        for row in usage.get(field) or ():
            if modality := _GEMINI_MODALITIES.get(row.get("modality")):
                name = unit.format(modality)
                units[name] = units.get(name, 0) + count(row, "tokenCount")
    if units and usage.get("cacheTokensDetails"):
        for modality in _GEMINI_MODALITIES.values():
            units.setdefault(f"cache_{modality}_read_tokens", 0)  # None is known, which is not unknown.
    return units


def _gemini_searches(model: str, grounding: Json, parts: Sequence[Json]) -> int:
    queries = set(grounding.get("webSearchQueries") or ())
    for part in parts:
        if (call := part.get("toolCall")) and call.get("toolType") == "GOOGLE_SEARCH_WEB":
            queries.update((call.get("args") or {}).get("queries") or ())
    searches = len(queries - {""}) + len(set(grounding.get("imageSearchQueries") or ()))
    # Before Gemini 3, the fee is for a grounded prompt, however many queries it took.
    return 1 if searches and re.search(r"gemini-[12]\b", model) else searches
