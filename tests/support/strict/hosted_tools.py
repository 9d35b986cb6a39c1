"""What Anthropic and OpenAI's Responses API ask of hosted tools, and of the turns that used them."""

import re

from tests.support.strict.anthropic import blocks, claude, turns
from tests.support.strict.openai import RESPONSES, reasons
from tests.support.strict.responses import items
from tests.support.strict.rules import distinct, rule

_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_LOOKED_UP = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")


def tool_types(sent):
    return [tool.get("type", "custom") for tool in sent.get("tools", ())]


def in_order(sent):
    return [block for _, content in turns(sent) for block in content]


def hosted_results(sent):
    return [block for block in in_order(sent) if block["type"].endswith("_tool_result")]


def documents(sent):
    """Those that were attached, and those that were fetched."""
    results = [block["content"] for block in blocks(sent, "web_fetch_tool_result")]
    return blocks(sent, "document") + [result["content"] for result in results if "content" in result]


def is_cited(holder):
    return bool((holder.get("citations") or {}).get("enabled"))


def citations(sent):
    return [citation for block in blocks(sent, "text") for citation in block.get("citations") or ()]


def runs_code(sent):
    for tool in sent.get("tools", ()):
        kind = tool.get("type", "custom")
        filters_by_default = re.fullmatch(r"web_(search|fetch)_2026\d+", kind)
        callers = tool.get("allowed_callers", ["code"] if filters_by_default else ["direct"])
        if kind.startswith("code_execution") or callers != ["direct"]:
            return True
    return False


@rule("anthropic")
def all_tools_have_names_of_their_own(sent):
    """The error is "tools: Tool names must be unique"."""
    return distinct(tool["name"] for tool in sent.get("tools", ()) if "name" in tool)


@rule("anthropic")
def domains_are_allowed_or_blocked(sent):
    """anthropic 2.25 types/web_search_tool_20260318_param.py."""
    return not any(
        tool.get("allowed_domains") and tool.get("blocked_domains") for tool in sent.get("tools", ())
    )


@rule(*claude("claude-*-4-[015]*"))
def older_models_have_the_first_web_tools(sent):
    """pydantic-ai profiles/anthropic.py, anthropic_supports_dynamic_filtering."""
    return not any(re.match(r"web_(search|fetch)_2026", kind) for kind in tool_types(sent))


@rule("anthropic")
def a_hosted_result_follows_its_call(sent):
    """anthropics/claude-code#95406: "must have a corresponding `server_tool_use` block before it"."""
    called = set()
    for block in in_order(sent):
        if block["type"] in _HOSTED_CALLS:
            called.add(block["id"])
        elif block["type"].endswith("_tool_result") and block["tool_use_id"] not in called:
            return False
    return True


@rule("anthropic")
def only_results_follow_a_call_in_flight(sent):
    """pydantic-ai models/anthropic/_message_passes.py, drop_unpaired_native_tool_calls."""
    answered = {block["tool_use_id"] for block in hosted_results(sent)}
    is_in_flight = False
    for role, content in turns(sent):
        if is_in_flight and role != "assistant" and any(block["type"] != "tool_result" for block in content):
            return False
        is_in_flight |= any(
            block["type"] in _HOSTED_CALLS and block["id"] not in answered for block in content
        )
    return True


@rule("anthropic")
def search_results_keep_what_is_encrypted(sent):
    """anthropic 2.25 types/web_search_result_block_param.py, and the type of its citations."""
    found = [block["content"] for block in blocks(sent, "web_search_tool_result")]
    pages = [page for content in found if isinstance(content, list) for page in content]
    cited = [citation for citation in citations(sent) if "url" in citation]
    return all(page.get("encrypted_content") for page in pages) and all(
        c.get("encrypted_index") for c in cited
    )


@rule("anthropic")
def a_citation_has_its_search_result(sent):
    """The error is "Could not find search result for citation index"."""
    found = [block["content"] for block in blocks(sent, "web_search_tool_result")]
    urls = {page["url"] for content in found if isinstance(content, list) for page in content}
    return all(citation["url"] in urls for citation in citations(sent) if "url" in citation)


@rule("anthropic")
def a_citation_has_its_document(sent):
    """pydantic-ai models/anthropic/_citations.py: a citation names its document by position."""
    return all(citation.get("document_index", -1) < len(documents(sent)) for citation in citations(sent))


@rule("anthropic")
def all_documents_are_cited_or_none(sent):
    """pydantic-ai models/anthropic/__init__.py, _MapMessagesContext."""
    return len(set(map(is_cited, documents(sent)))) <= 1


@rule("anthropic")
def nothing_is_cited_beside_a_schema(sent):
    """pydantic-ai models/anthropic/_citations.py, citations_included."""
    citable = [*documents(sent), *sent.get("tools", ())]
    return not (sent.get("output_config.format") and any(map(is_cited, citable)))


@rule("anthropic")
def a_container_needs_code_execution(sent):
    """pydantic-ai models/anthropic/__init__.py, anthropic_container."""
    return runs_code(sent) or not (sent.get("container") or blocks(sent, "container_upload"))


@rule("anthropic")
def an_advisors_blocks_need_the_advisor(sent):
    """pydantic-ai models/anthropic/__init__.py, advisor_active."""
    is_offered = any(kind.startswith("advisor") for kind in tool_types(sent))
    return is_offered or not blocks(sent, "advisor_tool_result")


@rule("anthropic")
def a_tool_that_was_found_is_still_offered(sent):
    """The error is "Tool reference 'x' not found in available tools"."""
    offered = {tool.get("name") for tool in sent.get("tools", ())}
    found = [block["content"].get("tool_references", ()) for block in blocks(sent, "tool_search_tool_result")]
    return all(reference["tool_name"] in offered for references in found for reference in references)


@rule(*RESPONSES)
def unstored_hosted_calls_are_not_named(sent):
    """pydantic-ai models/openai: the service looks each up by its id, and answers 404."""
    return sent.get("store", True) or not any(item.get("id") for item in items(sent, *_LOOKED_UP))


@rule(*RESPONSES)
def no_logprobs_while_reasoning(sent):
    """pydantic-ai profiles/openai.py, SAMPLING_PARAMS."""
    is_asked = sent.get("top_logprobs") or "message.output_text.logprobs" in sent.get("include", ())
    return not (is_asked and reasons(sent))


@rule(*RESPONSES)
def an_image_has_a_size_that_can_be_drawn(sent):
    """openai 3.77 types/responses/tool_param.py, ImageGeneration.size."""
    for tool in sent.get("tools", ()):
        if tool.get("size", "auto") != "auto":
            short, long = sorted(map(int, tool["size"].split("x")))
            if (
                short % 16
                or long % 16
                or long > min(3840, 3 * short)
                or not 655_360 <= short * long <= 8_294_400
            ):
                return False
    return True
