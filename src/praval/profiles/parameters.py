"""Check a request's sampling, limits and reasoning against what the model takes."""

import math

from praval.models.request import options_for
from praval.profiles.findings import Findings, lacking
from praval.profiles.protocol_limits import cannot_ask

_LEVEL_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32768}
"""The tokens that stand for each reasoning level, on a model that takes only budgets."""
_OWNED_OPTIONS = {"model", "messages", "input", "contents", "stream"}


def check_parameters(findings: Findings) -> None:
    capabilities = findings.profile.capabilities
    target = findings.profile.target
    _check_absent(findings, capabilities.refused_parameters, "refuses")
    _check_absent(findings, capabilities.ignored_parameters, "ignores")
    for name, (low, high) in capabilities.parameter_ranges.items():
        _check_range(findings, name, low, high)

    _check_outputs(findings)
    request = findings.request
    limit = capabilities.output_limit
    if limit and (request.max_output_tokens or 0) > limit:
        findings.refuse(f"{target} writes at most {limit:,} tokens; lower `max_output_tokens`.")
    if request.prompt_cache and request.prompt_cache not in capabilities.prompt_cache:
        findings.drop_or_refuse("prompt_cache", f"{target} has no {request.prompt_cache!r} prompt_cache")
    options = options_for(request, target.provider)
    for name in options.keys() & _OWNED_OPTIONS:
        findings.reject(f"provider_options may not set {name!r}, which the runtime writes; remove it.")


def _check_outputs(findings: Findings) -> None:
    if findings.request.top_logprobs is not None:
        findings.change(logprobs=True)
    if findings.request.logprobs:
        _require(findings, "logprobs", "logprobs")
    if findings.request.cite_documents:
        _require(findings, "cite_documents", "document_citations")


def _require(findings: Findings, setting: str, capability: str) -> None:
    profile = findings.profile
    if cannot_ask(profile.target, setting):
        findings.refuse(f"{profile.target} has no `{setting}`; remove it, or choose another provider.")
    elif not getattr(profile.capabilities, capability):
        findings.refuse(f"{lacking(profile, capability, setting)}.")


def _check_absent(findings: Findings, names: tuple[str, ...], verb: str) -> None:
    for name in names:
        if getattr(findings.request, name) is not None:
            findings.drop_or_refuse(name, f"{findings.profile.target} {verb} `{name}`")


def _check_range(findings: Findings, name: str, low: float, high: float) -> None:
    """The range of a list, such as `stop`, is that of its length."""
    value = getattr(findings.request, name)
    size = len(value) if isinstance(value, list) else value
    if not isinstance(size, int | float) or low <= size <= high:
        return
    what = f"the length of `{name}`" if isinstance(value, list) else f"`{name}`"
    bounds = f"of {low:.10g} or more" if math.isinf(high) else f"from {low:.10g} to {high:.10g}"
    findings.drop_or_refuse(name, f"{findings.profile.target} needs {what} {bounds}, not {size}")


def check_reasoning(findings: Findings) -> None:
    profile = findings.profile
    capabilities = profile.capabilities
    asked = findings.request.reasoning
    if not capabilities.reasoning:
        # Nothing says that a local or unlisted model does not reason, so "off" cannot be promised there.
        if asked == "off" and profile["reasoning"].layer == "model":
            findings.change(reasoning=None)
        else:
            findings.drop_or_refuse("reasoning", lacking(profile, "reasoning", "reasoning"))
    elif isinstance(asked, str) and asked not in capabilities.reasoning_levels:
        known = ", ".join(capabilities.reasoning_levels) or "none"
        reason = f"{profile.target} has no reasoning level {asked!r} (it has: {known})"
        findings.drop_or_refuse("reasoning", reason)
    elif asked is True and capabilities.reasons_by_default:
        return
    elif type(asked) is int or (capabilities.levels_as_budgets and asked != "off"):
        _check_budget(findings, asked)


def _check_budget(findings: Findings, asked: str | int | None) -> None:
    capabilities = findings.profile.capabilities
    target = findings.profile.target
    if not capabilities.reasoning_budget:
        levels = ", ".join(capabilities.reasoning_levels)
        findings.drop_or_refuse("reasoning", f"{target} takes a reasoning level ({levels}), not a budget")
        return
    low, high = capabilities.reasoning_budget
    if type(asked) is int:
        budget = asked
    else:
        level = asked if isinstance(asked, str) else "medium"
        budget = min(max(_LEVEL_BUDGETS[level], low), high)

    limit = findings.request.max_output_tokens
    if not low <= budget <= high:
        findings.drop_or_refuse("reasoning", f"{target} takes a reasoning budget from {low} to {high}")
    elif limit and budget >= limit:
        reason = f"A reasoning budget of {budget} leaves none of max_output_tokens={limit} for the answer"
        findings.drop_or_refuse("reasoning", reason)
    else:
        findings.change(reasoning=budget)
