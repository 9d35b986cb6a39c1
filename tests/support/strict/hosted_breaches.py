"""For each rule of `hosted_tools`, a request that breaks it."""

_USER = {"role": "user", "content": "Hi"}
_SEARCH = {"type": "web_search_20260318", "name": "web_search"}
_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Hi"}}
_CITED_DOCUMENT = _DOCUMENT | {"citations": {"enabled": True}}


def _result(tool, content):
    return {"type": f"{tool}_tool_result", "tool_use_id": "srvtoolu_1", "content": content}


def breaches(to):
    """`to` makes a request from a model's name, turns and fields."""
    claude = "anthropic:claude-sonnet-5-6"
    gpt = "openai:gpt-6.2-sol"

    def after(*blocks):
        return to(claude, _USER, {"role": "assistant", "content": list(blocks)}, _USER)

    def citing(**citation):
        return after({"type": "text", "text": "So.", "citations": [citation]})

    return {
        "all_tools_have_names_of_their_own": to(claude, tools=[_SEARCH, _SEARCH]),
        "domains_are_allowed_or_blocked": to(
            claude, tools=[_SEARCH | {"allowed_domains": ["a.org"], "blocked_domains": ["b.org"]}]
        ),
        "older_models_have_the_first_web_tools": to("anthropic:claude-haiku-4-5", tools=[_SEARCH]),
        "a_hosted_result_follows_its_call": after(_result("web_search", [])),
        "only_results_follow_a_call_in_flight": after(_CALL),
        "search_results_keep_what_is_encrypted": after(
            _CALL, _result("web_search", [{"url": "https://a.org"}])
        ),
        "a_citation_has_its_search_result": citing(url="https://a.org"),
        "a_citation_has_its_document": citing(document_index=0),
        "all_documents_are_cited_or_none": to(
            claude, {"role": "user", "content": [_DOCUMENT, _CITED_DOCUMENT]}
        ),
        "nothing_is_cited_beside_a_schema": to(
            claude, {"role": "user", "content": [_CITED_DOCUMENT]}, output_config={"format": {"schema": {}}}
        ),
        "a_container_needs_code_execution": to(claude, container="container_1"),
        "an_advisors_blocks_need_the_advisor": after(_CALL, _result("advisor", {})),
        "a_tool_that_was_found_is_still_offered": after(
            _CALL, _result("tool_search", {"tool_references": [{"tool_name": "gone"}]})
        ),
        "unstored_hosted_calls_are_not_named": to(
            gpt, {"type": "web_search_call", "id": "ws_1"}, store=False
        ),
        "no_logprobs_while_reasoning": to(gpt, top_logprobs=2),
        "an_image_has_a_size_that_can_be_drawn": to(
            gpt, tools=[{"type": "image_generation", "size": "10x10"}]
        ),
    }
