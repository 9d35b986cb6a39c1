"""Check the tools that a request offers, and put their schemas in the model's dialect."""

import marshal
from typing import NamedTuple

from praval.models import FileSearch, HostedTool, ToolSpec
from praval.profiles.findings import Findings, lacking
from praval.profiles.history import TOOL_NAME
from praval.profiles.protocol_limits import cannot_ask
from praval.profiles.resolution import Explanation, Target
from praval.profiles.sections import Section
from praval.schemas.dialects import ToolDialect, for_tool, tool_dialect_of
from praval.schemas.nodes import Unfit, has_type

_UNUSABLE = (Unfit, TypeError, ValueError, AttributeError, LookupError, RecursionError)
_MOST_OFFERS = 64
_SIBLING_WITH_HOSTED_TOOLS = {"xai": "xai-responses", "openai-chat": "openai", "azure": "azure-responses"}
_GOOGLES_STORES = "fileSearchStores/"
_CAN_FORCE_A_HOSTED_CALL = ("responses", "messages", "adapter")


class _Offer(NamedTuple):
    """A request's tools as the model is shown them."""

    tools: Section[ToolSpec]
    names: set[str]
    problems: list[str]


_OFFERS: dict[tuple[bytes, ToolDialect], _Offer] = {}
"""By value and not by identity, since each request may bring new specs of the same tools."""


def check_tools(findings: Findings) -> Section[ToolSpec]:
    """Gives the functions in the model's dialect, and puts those alone in the request."""
    functions = findings.request.tools
    hosted = [tool for tool in functions if isinstance(tool, HostedTool)]
    if hosted:
        functions = [tool for tool in functions if not isinstance(tool, HostedTool)]
    offer = _offer_for(functions, findings.profile.target)
    findings.reject(*offer.problems)
    findings.change(tools=list(offer.tools.items))
    # Some providers apply "none" to functions alone.
    if hosted and findings.request.tool_choice != "none":
        _check_hosted(findings, hosted, offer.names)
    _check_choice(findings, offer.names)
    if offer.names and not findings.profile.capabilities.tools:
        findings.refuse(f"{lacking(findings.profile, 'tools', 'tools')}.")
    return offer.tools


def _check_hosted(findings: Findings, hosted: list[HostedTool], function_names: set[str]) -> None:
    profile = findings.profile
    names = set(function_names)
    for tool in hosted:
        if tool.name in names:
            findings.reject(
                f"Two tools are named {tool.name!r}, and one is {type(tool).__name__}; "
                "rename or remove the other."
            )
        names.add(tool.name)
        if tool.name not in profile.capabilities.hosted_tools or cannot_ask(profile.target, tool.name):
            findings.refuse(_lacking_hosted(profile, tool))
        elif isinstance(tool, FileSearch):
            _check_stores(findings, tool)
    findings.hosted_tools = hosted


def _check_stores(findings: Findings, tool: FileSearch) -> None:
    """A store is at one provider, so a fallback elsewhere is passed over, and is not told its id."""
    target = findings.profile.target
    wants_googles = target.endpoint == "generate_content"
    are_fitting = [store.startswith(_GOOGLES_STORES) == wants_googles for store in tool.stores]
    if target.endpoint != "adapter" and not all(are_fitting):
        findings.refuse(
            f"{target} cannot search those stores. Gemini's begin with {_GOOGLES_STORES!r}, and no other "
            "provider's do; give FileSearch the ids of this provider's own."
        )


def _lacking_hosted(profile: Explanation, tool: HostedTool) -> str:
    target = profile.target
    kind = type(tool).__name__
    if sibling := _SIBLING_WITH_HOSTED_TOOLS.get(target.provider):
        return f"{target} is not known to have {kind}; use the '{sibling}:' provider for hosted tools."
    if tool.name == "web_fetch" and target.endpoint == "responses":
        return f"{target} has no {kind}; use WebSearch, which also opens pages there."
    if cannot_ask(target, tool.name):
        return f"{target} has no {kind}; remove it, or choose another provider."
    opted_in = [*profile.capabilities.hosted_tools, tool.name]
    return (
        f"{target} is not known to have {kind} (set by the {profile['hosted_tools'].layer}); choose another "
        f"model or, if it has, opt in with a profile or capabilities={{'hosted_tools': {opted_in}}}."
    )


def _offer_for(tools: list[ToolSpec], target: Target) -> _Offer:
    if target.endpoint == "adapter":
        return _new_offer(tools, None)  # It is given the caller's own specs.
    dialect = tool_dialect_of(target.table)
    try:
        # Only a key, which is never read back. It tells as much apart as JSON would, in half the time.
        key = (marshal.dumps([(tool.name, tool.description, tool.parameters) for tool in tools]), dialect)
    except ValueError:
        return _new_offer(tools, dialect)  # A schema holds more than plain values.
    offer = _OFFERS.get(key)
    if offer is None:
        offer = _new_offer(tools, dialect)
        if len(_OFFERS) >= _MOST_OFFERS:
            _OFFERS.clear()
        if not offer.problems:
            _OFFERS[key] = offer
    return offer


def _new_offer(tools: list[ToolSpec], dialect: ToolDialect | None) -> _Offer:
    names: set[str] = set()
    problems = []
    for tool in tools:
        if not TOOL_NAME.fullmatch(tool.name):
            problems.append(
                f"The tool name {tool.name!r} must be 1 to 64 ASCII letters, digits, '_' or '-', "
                "and start with a letter or '_'; rename it."
            )
        if tool.name in names:
            problems.append(f"Two tools are named {tool.name!r}; rename one.")
        names.add(tool.name)

    adapted = []
    for tool in tools:
        spec, problem = _adapted(tool, dialect)
        adapted.append(spec)
        if problem:
            problems.append(f"The parameters of {tool.name!r} {problem}.")
    return _Offer(Section(adapted), names, problems)


def _adapted(tool: ToolSpec, dialect: ToolDialect | None) -> tuple[ToolSpec, str | None]:
    """The tool in a dialect. If its parameters are unusable: a stand-in for later checks, and the reason."""
    schema = tool.parameters
    if not isinstance(schema, dict) or ("type" in schema and not has_type(schema, "object")):
        return ToolSpec(tool.name), "must be a JSON Schema of type 'object'"
    if dialect is None:
        return tool, None
    try:
        return ToolSpec(tool.name, tool.description, for_tool(schema, dialect)), None
    except _UNUSABLE as error:
        return ToolSpec(tool.name), f"are not a usable JSON Schema ({error}); correct them"


def _check_choice(findings: Findings, names: set[str]) -> None:
    choice = findings.request.tool_choice
    if choice is None:
        return
    mode = choice if choice in ("auto", "none", "required") else "named"
    honoured = findings.profile.capabilities.tool_choices
    target = findings.profile.target
    hosted_names = [tool.name for tool in findings.hosted_tools]
    can_force_hosted = target.endpoint in _CAN_FORCE_A_HOSTED_CALL
    if not names and mode in ("auto", "none"):
        findings.change(tool_choice=None)
    elif choice in hosted_names:
        findings.reject(
            f"tool_choice cannot name the hosted tool {choice!r}; offer it alone, with 'required'."
        )
    elif mode == "required" and hosted_names and not (names or can_force_hosted):
        findings.refuse(f"{target} cannot be made to use a hosted tool; remove tool_choice.")
    elif not (names or hosted_names) or (mode == "named" and choice not in names):
        findings.reject(
            f"tool_choice={choice!r} fits none of the request's tools ({', '.join(sorted(names))}); "
            "use 'auto', 'none', 'required' or a tool's name."
        )
    elif mode not in honoured:
        findings.refuse(
            f"{target} does not honour a {mode!r} tool_choice; use one of: {', '.join(honoured)}."
        )
