"""Send a turn's blocks again. They go unchanged, except those that Anthropic would refuse in this request.

A block can depend on another turn or on a tool. Either may be gone: a history is trimmed and edited, the
user speaks while a call is in flight, or a later request offers other tools.
"""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from praval._json import Json
from praval.models import ModelMessage
from praval.profiles.shown_outputs import note_of_call
from praval.wire.anthropic.blocks import (
    CALLS,
    CONTAINER,
    THINKING,
    blocks_in,
    fetched_page,
    hosted_call,
    is_result,
    tool_of,
)
from praval.wire.anthropic.citations import documents_in
from praval.wire.anthropic.tools import runs_code, tools_in
from praval.wire.checked import CheckedRequest

_Source = str | tuple[object, object]
"""What a citation rests on: the address of a search result, or the position and title of a document."""


class Replay(NamedTuple):
    """All that the turns of a request depend on besides their messages."""

    tag: str
    cites: bool = False
    """Documents are cited. Anthropic takes that for all of a request's documents or for none."""
    runs_code: bool = False
    has_mcp: bool = False
    refused_calls: frozenset[str] = frozenset()
    lost_sources: frozenset[_Source] = frozenset()


@dataclass(slots=True)
class _Survey:
    """What in some turns depends on other turns, or on the request."""

    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    cited: set[_Source] = field(default_factory=set)


def plan_replay(checked: CheckedRequest, tag: str, options: Json) -> Replay:
    """`options` are the request's own for this provider."""
    request = checked.request
    surveys = [survey for survey in checked.dialogue.map(_survey, tag) if survey]
    if not (surveys or options or checked.hosted_tools):
        return Replay(tag, cites=bool(request.cite_documents))
    calls = [call for survey in surveys for call in survey.calls]
    results = [result for survey in surveys for result in survey.results]
    cited = {source for survey in surveys for source in survey.cited}

    plan = Replay(
        tag,
        cites=_cites(checked, results),
        runs_code=runs_code(checked, options),
        has_mcp=bool(options.get("mcp_servers")),
        refused_calls=_refused_calls(checked, tag, options, calls, results),
    )
    if not cited:
        return plan
    return plan._replace(lost_sources=frozenset(cited - _sources(checked, plan, results)))


def _survey(messages: list[ModelMessage], tag: str) -> _Survey | None:
    stateful = [message for message in messages if message.provider_state]
    if not stateful:
        return None
    survey = _Survey()
    for block in blocks_in(stateful, tag):
        if block.get("type") in CALLS:
            survey.calls.append(block)
        elif is_result(block):
            survey.results.append(block)
        elif block.get("type") == "text":
            survey.cited.update(filter(None, map(_source_of, block.get("citations") or ())))
    return survey if survey.calls or survey.results or survey.cited else None


def _cites(checked: CheckedRequest, results: list[Json]) -> bool:
    request = checked.request
    if request.cite_documents is not None:
        return request.cite_documents
    # Citations are refused beside a schema, and their markup would end up in a forced call's arguments.
    forces_a_function = request.tools and request.tool_choice not in (None, "auto", "none")
    if checked.schema or forces_a_function:
        return False
    fetches = any(tool.name == "web_fetch" for tool in checked.hosted_tools)
    return fetches or any(map(_is_citable, filter(None, map(fetched_page, results))))


def _is_citable(page: Json) -> bool:
    return bool((page.get("citations") or {}).get("enabled"))


def _refused_calls(
    checked: CheckedRequest, tag: str, options: Json, calls: list[Json], results: list[Json]
) -> frozenset[str]:
    """The ids of the calls that lack their other half, or a tool that their blocks cannot do without."""
    offered = {tool.name for tool in (*checked.request.tools, *checked.hosted_tools)}
    offered.update(str(tool.get("name")) for tool in tools_in(options))
    called = {call["id"] for call in calls}
    answered = {result["tool_use_id"] for result in results}
    refused = answered - called

    if unanswered := called - answered:
        refused |= unanswered - _calls_in_flight(checked, tag, options)
    for call in calls:
        lacks_its_server = call["type"] == "mcp_tool_use" and not options.get("mcp_servers")
        lacks_its_advisor = call["type"] == "server_tool_use" and call.get("name") == "advisor"
        if lacks_its_server or (lacks_its_advisor and "advisor" not in offered):
            refused.add(call["id"])
    for result in results:
        if not offered.issuperset(_tools_found_by(result)):
            refused.add(result["tool_use_id"])
    return frozenset(refused)


def _calls_in_flight(checked: CheckedRequest, tag: str, options: Json) -> set[str]:
    """Anthropic finishes a call if it still has the tool, and only our own results have come since."""
    latest_first = reversed(checked.dialogue.messages)
    since_the_user = list(takewhile(lambda message: message.role in ("assistant", "tool"), latest_first))
    offered = {tool.name for tool in checked.hosted_tools}
    return {
        block["id"]
        for block in blocks_in(since_the_user, tag)
        if block.get("type") in CALLS and (tool_of(block) in offered or tools_in(options))
    }


def _tools_found_by(result: Json) -> list[str]:
    match result:
        case {"content": {"tool_references": list() as references}}:
            return [reference["tool_name"] for reference in references]
    return []


def _source_of(citation: Json) -> _Source | None:
    if "document_index" in citation:
        return (citation["document_index"], citation.get("document_title"))
    return citation.get("url")


def _sources(checked: CheckedRequest, plan: Replay, results: list[Json]) -> set[_Source]:
    """All that a citation can rest on in this request."""
    sources: set[_Source] = set()
    for result in results:
        is_search = result["type"] == "web_search_tool_result" and isinstance(result.get("content"), list)
        if is_search and result["tool_use_id"] not in plan.refused_calls:
            sources.update(page.get("url") for page in result["content"])
    if plan.cites:
        sections = checked.dialogue.map(documents_in, plan.tag, plan.runs_code)
        titles = [document.title for section in sections for document in section]
        sources.update(enumerate(titles))
    return sources


def replayed(own: list[Json], plan: Replay) -> list[Json]:
    """The blocks to send for a turn whose state has the items `own`."""
    blocks: list[Json] = []
    has_a_gap = False
    for block in own:
        kind = block.get("type")
        # Thinking is signed together with the blocks before it.
        if kind == CONTAINER or (has_a_gap and kind in THINKING):
            continue
        if kind == "text":
            if block["text"].strip():  # Anthropic writes blank text blocks, and refuses them.
                blocks.append(_with_valid_citations(block, plan) if block.get("citations") else block)
        elif _is_left_out(block, plan):
            has_a_gap = True
        elif is_result(block) and block["tool_use_id"] in plan.refused_calls:
            has_a_gap = True
            blocks.append(_as_text(block, own))
        else:
            blocks.append(_with_valid_links(block, plan))
    return blocks


def _is_left_out(block: Json, plan: Replay) -> bool:
    if block.get("type") == "mcp_tool_listing":
        return not plan.has_mcp
    return block.get("type") in CALLS and block["id"] in plan.refused_calls


def _with_valid_citations(block: Json, plan: Replay) -> Json:
    """A reply's citation may have a `file_id`, which a request's may not."""
    kept = [
        _without(citation, "file_id")
        for citation in block["citations"]
        if _source_of(citation) not in plan.lost_sources
    ]
    return block | {"citations": kept} if kept else _without(block, "citations")


def _with_valid_links(block: Json, plan: Replay) -> Json:
    if plan.refused_calls and (block.get("caller") or {}).get("tool_id") in plan.refused_calls:
        block = _without(block, "caller")
    page = fetched_page(block)
    if page is not None and _is_citable(page) != plan.cites:
        page = page | {"citations": {"enabled": plan.cites}}
        block = block | {"content": block["content"] | {"content": page}}
    return block


def _as_text(result: Json, own: list[Json]) -> Json:
    """The model is still shown what it learned."""
    calls = [block for block in own if block.get("type") in CALLS and block["id"] == result["tool_use_id"]]
    call = hosted_call(calls[0] if calls else None, result)
    return {"type": "text", "text": note_of_call(call)}


def _without(table: Json, name: str) -> Json:
    return {key: value for key, value in table.items() if key != name}
