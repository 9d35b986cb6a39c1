"""The usage and the bill of a Messages reply."""

from collections.abc import Sequence

from praval._json import Json
from praval.models import Usage
from praval.models.bill import Bill, ModelPass, Terms, Units, terms_of
from praval.wire.billing import make_bill, stated_cost, units_used, unknown_if_malformed
from praval.wire.decoder import count

# Anthropic reports the tokens of every refusal, but bills one that precedes all output only in these.
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
_ITERATIONS_THAT_ANSWER = (None, "message", "fallback_message")


def anthropic_usage(usage: Json) -> Usage:
    cache_reads = count(usage, "cache_read_input_tokens")
    cache_writes = count(usage, "cache_creation_input_tokens")
    return Usage(
        # Anthropic's count leaves out the cached tokens, and ours has them.
        input_tokens=count(usage, "input_tokens") + cache_reads + cache_writes,
        output_tokens=count(usage, "output_tokens"),
        cache_read_tokens=cache_reads,
        cache_write_tokens=cache_writes,
        reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens"),
    )


@unknown_if_malformed
def anthropic_bill(
    usage: Json, blocks: Sequence[Json], refusal: Json | None, model: str, *, long_cache: bool, is_final: bool
) -> Bill:
    """What decides the price of a message with these content `blocks`.

    `refusal` is the `stop_details` of a turn that was refused, and `model` is the one that answered.
    `long_cache` says that the request asked for the cache's longer lifetime. A usage that is not `is_final`
    has not counted the searches yet.
    """
    terms = terms_of(usage.get("service_tier"), usage.get("speed"), usage.get("inference_geo"))
    stated = stated_cost(usage)

    # An iteration is one run of a model. Advisors, compaction and fallbacks each add one to a request.
    iterations = usage.get("iterations") or [usage]
    is_one_answer = len(iterations) == 1 and iterations[0].get("type") in (None, "message")
    passes: tuple[ModelPass, ...] = ()
    if refusal or not is_one_answer:
        billed = _without_free_refusals(iterations, blocks, refusal)
        passes = tuple(_pass_of(iteration, terms, model, long_cache) for iteration in billed)
        if not passes and not stated:
            stated = "0"

    hosted_tools = [str(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    counted = usage.get("server_tool_use")
    if counted and is_final:
        searches = count(counted, "web_search_requests")
    else:
        searches = max(hosted_tools.count("web_search"), count(counted, "web_search_requests"))
    # A container is billed by the hour, except beside the web tools.
    runs_code = any(name.endswith("code_execution") for name in hosted_tools)
    uses_web = searches > 0 or "web_fetch" in hosted_tools or "web_search" in hosted_tools

    return make_bill(
        stated=stated,
        terms=terms,
        units=_long_cache_writes(usage, long_cache),
        fees=units_used(web_searches=searches),
        passes=passes,
        unpriced="code_execution" if runs_code and not uses_web else None,
    )


def _long_cache_writes(usage: Json, long_cache: bool) -> Units:
    """The tokens that were cached for an hour, which cost more than other writes."""
    if by_lifetime := usage.get("cache_creation"):
        return units_used(cache_write_1h_tokens=count(by_lifetime, "ephemeral_1h_input_tokens"))
    if long_cache:
        return units_used(cache_write_1h_tokens=count(usage, "cache_creation_input_tokens"))
    return {}


def _pass_of(iteration: Json, terms: Terms, answered_by: str, long_cache: bool) -> ModelPass:
    if iteration.get("type") == "advisor_message":
        # The request's tier and speed do not apply to an advisor.
        terms = {name: value for name, value in terms.items() if name == "region"}
    model = iteration.get("model")
    other_model = None if model in (None, answered_by) else str(model)
    units = _long_cache_writes(iteration, long_cache)
    return ModelPass(anthropic_usage(iteration), units, other_model, terms)


def _without_free_refusals(
    iterations: Sequence[Json], blocks: Sequence[Json], last_refusal: Json | None
) -> list[Json]:
    """The iterations that are billed: all but those of a model that declined before it wrote anything."""
    # Each model that declined is followed by a `fallback` block, unless it was the last to be asked.
    refusals = [block.get("trigger") or {} for block in blocks if block.get("type") == "fallback"]
    if last_refusal:
        refusals.append(last_refusal)

    answers_by_model: dict[object, list[Json]] = {}
    for iteration in iterations:
        if iteration.get("type") in _ITERATIONS_THAT_ANSWER:
            answers_by_model.setdefault(iteration.get("model"), []).append(iteration)

    free: list[Json] = []
    for answers, refusal in zip(answers_by_model.values(), refusals, strict=False):
        if refusal.get("category") in _BILLED_REFUSALS:
            continue
        if not any(count(answer, "output_tokens") for answer in answers):
            free += answers
    return [iteration for iteration in iterations if iteration not in free]
