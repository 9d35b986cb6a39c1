"""Hosted tools, citations and unknown blocks on Anthropic's Messages, against its strict mock."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from praval import (
    CodeExecution,
    ContentPart,
    FileSearch,
    GoogleCloud,
    Retry,
    WebFetch,
    WebSearch,
    errors,
)
from praval.models import Citation, HostedCall
from praval.testing import Reply
from tests.hosted.replies import USAGE, checked_by, message, message_events, through_json
from tests.support.interfaces import SYNC
from tests.support.server import Response, sse
from tests.support.strict import StrictService

SONNET = "anthropic:claude-sonnet-5-6"
HI = {"role": "user", "content": "Hi"}
URL = "https://example.org/orta"
PAGE = {"type": "web_search_result", "url": URL, "title": "Orta"}
CITED = {
    "type": "web_search_result_location",
    "url": URL,
    "title": "Orta",
    "cited_text": "143 m",
    "encrypted_index": "E1",
}
NOTES = ContentPart.file(b"Orta is 143 m deep.", "text/plain", filename="notes.txt")
LATER = {"id": "container_1", "expires_at": "2999-01-01T00:00:00Z"}
EARLIER = {"id": "container_1", "expires_at": "2020-01-01T00:00:00Z"}


class Lake(BaseModel):
    name: str


def text(words, *citations):
    return {"type": "text", "text": words} | ({"citations": list(citations)} if citations else {})


def call(name, **arguments):
    return {"type": "server_tool_use", "id": f"srvtoolu_{name}", "name": name, "input": arguments}


def result(name, content):
    return {"type": f"{name}_tool_result", "tool_use_id": f"srvtoolu_{name}", "content": content}


def in_document(index, title, quote):
    place = {"document_index": index, "document_title": title, "start_char_index": 0, "end_char_index": 5}
    return {"type": "char_location", "cited_text": quote, **place}


def depth(lake: str) -> int:
    """The depth of a lake in metres."""
    return 143


SEARCH = call("web_search", query="Lago d'Orta, profondità")
FOUND = result("web_search", [PAGE | {"encrypted_content": "E0"}])
SEARCHED = HostedCall(id=SEARCH["id"], name="web_search", arguments=SEARCH["input"], result=[PAGE])
RUN = call("bash_code_execution", command="plot")
MADE = {"type": "bash_code_execution_output", "file_id": "file_chart"}
RAN = result(
    "bash_code_execution",
    {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": [MADE]},
)
SOURCE = {"type": "text", "media_type": "text/plain", "data": "Orta lies in Piedmont."}
DOCUMENT = {"type": "document", "title": "Orta", "source": SOURCE, "citations": {"enabled": True}}
FETCH = (
    call("web_fetch", url=URL),
    result("web_fetch", {"type": "web_fetch_result", "url": URL, "content": DOCUMENT}),
)
OUR_CALL = {"type": "tool_use", "id": "toolu_1", "name": "depth", "input": {"lake": "Orta"}}


@pytest.fixture
def answer(server):
    """Queues replies. Each request must pass the strict mock, which also answers all the later ones."""
    server.default = mock = StrictService("anthropic")
    return lambda *steps: server.queue(*(checked_by(mock, step) for step in steps))


@pytest.fixture
def claude(connect, answer):
    return connect(SONNET, capabilities={"output_limit": 1000})  # A higher one would make every reply stream.


def assistant_blocks(server):
    turns = [turn for turn in server.sent_json["messages"] if turn["role"] == "assistant"]
    return [block for turn in turns for block in turn["content"]]


def test_the_tools_are_offered_beside_functions(claude, server):
    search = WebSearch(allowed_domains=["example.org"], max_uses=2, location={"country": "IT"})
    claude.invoke("Hi", tools=[search, depth, WebFetch(blocked_domains="ads.example"), CodeExecution()])
    function, *hosted = server.sent_json["tools"]
    assert function["name"] == "depth"
    assert hosted == [
        {
            "type": "web_search_20260318",
            "name": "web_search",
            "allowed_domains": ["example.org"],
            "max_uses": 2,
            "allowed_callers": ["direct"],
            "user_location": {"type": "approximate", "country": "IT"},
        },
        {
            "type": "web_fetch_20260318",
            "name": "web_fetch",
            "blocked_domains": ["ads.example"],
            "allowed_callers": ["direct"],
            "citations": {"enabled": True},
        },
        {"type": "code_execution_20260521", "name": "code_execution"},
    ]


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-4-20250514"])
def test_older_models_get_the_first_versions(connect, answer, server, model):
    connect(f"anthropic:{model}").invoke("Hi", tools=[WebSearch(), WebFetch(), CodeExecution()])
    versions = [tool["type"] for tool in server.sent_json["tools"]]
    assert versions == ["web_search_20250305", "web_fetch_20250910", "code_execution_20250825"]


def test_vertex_has_only_the_first_search(connect, server):
    server.default = message(text("Fine."))
    runtime = connect("vertex:claude-sonnet-5-6", cloud=GoogleCloud(project="p"))
    runtime.invoke("Hi", tools=[WebSearch()])
    assert server.sent_json["tools"] == [{"type": "web_search_20250305", "name": "web_search"}]
    with pytest.raises(errors.CapabilityError, match=r"web_fetch|WebFetch"):
        runtime.invoke("Hi", tools=[WebFetch()])


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [FileSearch(["vs_1"])]},
        {"logprobs": True},
        {"cite_documents": True, "response_schema": Lake},
    ],
)
def test_what_claude_lacks_is_refused_before_any_request(claude, server, fields):
    with pytest.raises(errors.CapabilityError):
        claude.invoke("Hi", **fields)
    assert server.requests == []


def test_a_search_is_reported_cited_priced_and_replayed(claude, answer, server, via, streamed):
    blocks = [text("Così 🌊 "), SEARCH, FOUND, text("è profondo 143 m", CITED), text(".")]
    answer(message(*blocks))
    response = via.answer(claude, streamed, tools=[WebSearch()])
    assert response.tool_calls == [] and response.hosted_calls == [SEARCHED]
    assert response.citations == [Citation(url=URL, title="Orta", quote="143 m", start=7, end=23)]
    assert response.content[7:23] == "è profondo 143 m"

    plain = claude.invoke([HI, *through_json(response.messages), HI])  # The tool is no longer offered.
    assert assistant_blocks(server) == blocks and "tools" not in server.sent_json
    answer(message(text("Fine.")))
    assert response.cost - claude.invoke("Hi").cost == Decimal("0.01") and plain.content == "Fine."


def test_a_hosted_call_is_never_run_though_a_function_has_its_name(claude, answer):
    def web_search(query: str) -> str:
        """Search."""
        pytest.fail("It ran.")

    answer(message(SEARCH, FOUND, text("Deep.")))
    stream = SYNC.stream(claude, tools=[web_search])
    assert [kind for kind in stream.kinds if "call" in kind] == ["hosted_call"]


def test_a_failed_call_is_an_error_inside_a_good_answer(claude, answer, streamed):
    failure = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    mcp = {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "ask", "server_name": "wiki", "input": {}}
    refusal = {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": "No.", "is_error": True}
    answer(message(SEARCH, result("web_search", failure), mcp, refusal, text("Sorry.")))
    response = SYNC.answer(claude, streamed)
    found = [(one.name, one.result, one.is_error) for one in response.hosted_calls]
    assert found == [("web_search", failure, True), ("ask", "No.", True)]


def test_a_one_block_answer_cites_its_document_while_that_is_in_the_request(claude, answer, server, streamed):
    cited = in_document(1, "notes.txt", "Orta is 143 m deep.")
    answer(message(text("143 m.", cited | {"file_id": None})))
    other = ContentPart.file(b"Nothing.", "text/plain")
    question = {"role": "user", "content": [other, NOTES, "How deep?"]}
    response = SYNC.answer(claude, streamed, [question], cite_documents=True)
    assert server.sent_json["messages"][0]["content"][1]["citations"] == {"enabled": True}
    assert response.citations == [
        Citation(title="notes.txt", quote=cited["cited_text"], start=0, end=6, source_id="1")
    ]

    claude.invoke([question, *response.messages, HI], cite_documents=True)
    assert assistant_blocks(server) == [text("143 m.", cited)]
    claude.invoke([HI, *response.messages, HI], cite_documents=True)
    assert assistant_blocks(server) == [text("143 m.")]


@pytest.mark.parametrize("index", [0, 1])
def test_a_fetched_page_is_cited_by_its_address(claude, answer, streamed, index):
    answer(message(*FETCH, text("In Piedmont.", in_document(index, "Orta", "lies in Piedmont"))))
    response = SYNC.answer(claude, streamed, [{"role": "user", "content": [NOTES, URL]}], tools=[WebFetch()])
    assert [(citation.url, citation.source_id) for citation in response.citations] == [(URL, None)]


def test_a_fetched_page_can_be_followed_by_a_schema(claude, answer):
    answer(
        message(*FETCH, text("In Piedmont.", in_document(0, "Orta", "Piedmont"))),
        message(text('{"name": "Orta"}')),
    )
    history = [HI, *claude.invoke("Hi", tools=[WebFetch()]).messages, HI]
    assert claude.invoke(history, tools=[WebFetch()], response_schema=Lake).parsed == Lake(name="Orta")


def test_a_paused_turn_goes_on_in_its_container(claude, answer, server, via, streamed):
    answer(
        message(text("Già. "), RUN, stop_reason="pause_turn", container=EARLIER),
        message(RAN, SEARCH, FOUND, text("Deep.", CITED), container=EARLIER),
    )
    response = via.answer(claude, streamed, tools=[CodeExecution(), WebSearch()])
    assert server.sent_json["container"] == "container_1"
    assert assistant_blocks(server) == [text("Già. "), RUN]
    ran, searched = response.hosted_calls
    assert (ran.name, ran.arguments, ran.result["content"]) == ("code_execution", RUN["input"], [MADE])
    assert searched == SEARCHED and response.downgrades == []
    assert [response.content[one.start : one.end] for one in response.citations] == ["Deep."]


def test_the_next_turn_has_the_container_only_if_it_runs_code(claude, answer, server):
    answer(message(RUN, RAN, text("Done."), container=LATER))
    history = [HI, *through_json(claude.invoke("Hi", tools=[CodeExecution()]).messages), HI]
    claude.invoke(history, tools=[CodeExecution()])
    assert server.sent_json["container"] == "container_1"
    claude.invoke(history, tools=[WebSearch()])
    assert "container" not in server.sent_json and assistant_blocks(server) == [RUN, RAN, text("Done.")]


def test_an_expired_container_is_replaced_and_the_response_says_so(claude, answer, server):
    answer(
        message(RUN, RAN, text("Done."), container=EARLIER),
        message(text("Again."), container=LATER | {"id": "new"}),
    )
    history = [HI, *claude.invoke("Hi", tools=[CodeExecution()]).messages, HI]
    response = claude.invoke(history, tools=[CodeExecution()])
    assert "container" not in server.sent_json
    assert [downgrade.setting for downgrade in response.downgrades] == ["container"]


def test_code_that_waits_for_our_tool_keeps_its_container(claude, answer, server):
    from_code = OUR_CALL | {"caller": {"type": "code_execution_20260120", "tool_id": RUN["id"]}}
    answer(message(RUN, from_code, stop_reason="tool_use", container=EARLIER), message(RAN, text("Done.")))
    claude.invoke("Hi", tools=[depth, CodeExecution()])
    assert server.sent_json["container"] == "container_1" and assistant_blocks(server) == [RUN, from_code]


def test_a_call_in_flight_gets_its_result_in_the_next_turn(claude, answer, server, streamed):
    answer(message(SEARCH, OUR_CALL, stop_reason="tool_use"), message(FOUND, text("Deep.", CITED)))
    response = SYNC.answer(claude, streamed, tools=[depth, WebSearch()])
    assert assistant_blocks(server) == [SEARCH, OUR_CALL]
    first, our_result, second = response.messages
    assert first.hosted_calls == [] and second.hosted_calls == [SEARCHED]
    assert response.hosted_calls == [SEARCHED]

    claude.invoke([HI, *response.messages, HI])
    assert assistant_blocks(server) == [SEARCH, OUR_CALL, FOUND, text("Deep.", CITED)]

    claude.invoke([HI, first, our_result, HI], tools=[depth, WebSearch()])  # The user has cut in.
    assert assistant_blocks(server) == [OUR_CALL]

    claude.invoke([HI, second, HI])  # The history has lost the call.
    shown, said = assistant_blocks(server)
    assert URL in shown["text"] and said == text("Deep.")


def test_a_cut_turn_still_reports_its_call(claude, server):
    events = message_events(SEARCH, stop_reason="max_tokens")
    del events[3]  # The second half of the input.
    server.queue(Response([sse(event) for event in events]))
    response = SYNC.stream(claude).response
    assert response.finish_reason == "length"
    assert response.hosted_calls == [HostedCall(id=SEARCH["id"], name="web_search")]


def test_a_broken_stream_has_what_was_cited_so_far(connect, server):
    events = message_events(SEARCH, FOUND, text("Deep.", CITED), text("More"))
    events[0]["message"]["usage"] = USAGE | {"server_tool_use": {"web_search_requests": 0}}
    server.queue(Response([sse(event) for event in events[:-3]], end="drop"))
    partial = SYNC.stream(connect(SONNET, retry=Retry(attempts=1))).error.partial
    assert partial.hosted_calls == [SEARCHED] and [one.url for one in partial.citations] == [URL]
    assert partial.attempts[0].bill.fees == {"web_searches": 1} and not partial.usage.complete


ADVICE = call("advisor"), result("advisor", {"type": "advisor_result", "text": "Measure it."})
REFERENCE = {"type": "tool_reference", "tool_name": "depth"}
TOOL_SEARCH = (
    call("tool_search", query="lakes") | {"name": "tool_search_tool_bm25"},
    result("tool_search", {"type": "tool_search_tool_search_result", "tool_references": [REFERENCE]}),
)


@pytest.mark.parametrize(("blocks", "learned"), [(ADVICE, "Measure it."), (TOOL_SEARCH, "depth")])
def test_a_result_that_cannot_do_without_its_tool_is_shown_as_text(claude, answer, server, blocks, learned):
    answer(message(*blocks, text("Deep.")))
    claude.invoke([HI, *claude.invoke("Hi").messages, HI])
    shown, said = assistant_blocks(server)
    assert learned in shown["text"] and said == text("Deep.")


def test_a_search_can_be_required(connect, answer, server):
    answer(message(SEARCH, FOUND, text("Deep.")))
    response = connect("anthropic:claude-haiku-4-5").invoke("Hi", tools=[WebSearch()], tool_choice="required")
    assert server.sent_json["tool_choice"] == {"type": "any"} and response.content == "Deep."


def test_a_retry_reports_only_the_calls_of_the_answer_and_pays_for_both(claude, answer, server):
    server.queue(Response([sse(event) for event in message_events(SEARCH, FOUND)[:-2]], end="drop"))
    answer(message(SEARCH, FOUND, text("Deep.")))
    response = claude.invoke("Hi", tools=[WebSearch()])
    assert response.hosted_calls == [SEARCHED]
    assert [attempt.bill.fees for attempt in response.attempts] == [{"web_searches": 1}] * 2


def test_compaction_is_reported_and_replayed(claude, answer, server, streamed):
    summary = {"type": "compaction", "content": "They spoke of lakes.", "encrypted_content": "E2"}
    answer(message(summary, text("Yes.")))
    response = SYNC.answer(claude, streamed)
    assert response.hosted_calls == [HostedCall(name="compaction", result="They spoke of lakes.")]
    claude.invoke([HI, *response.messages, HI])
    assert assistant_blocks(server) == [summary, text("Yes.")]


def test_unknown_blocks_deltas_and_citations_are_kept(connect, server):
    hologram = {"type": "hologram", "frames": [1, 2]}
    odd_citation = {"type": "video_location", "second": 3}
    glow = {"type": "glow_delta", "glow": 1}
    events = message_events(hologram, text("Look.", odd_citation))
    events[2:2] = [{"type": "content_block_delta", "index": 0, "delta": glow}] * 2
    server.queue(Response([sse(event) for event in events]), message(text("Fine.")))
    runtime = connect(SONNET)
    response = SYNC.stream(runtime).response
    found = [(one.kind, one.data) for one in response.unknown_content]
    assert found == [("hologram", hologram), ("video_location", odd_citation), ("glow_delta", [glow, glow])]
    runtime.invoke([HI, *through_json(response.messages), HI])
    assert assistant_blocks(server) == [hologram, text("Look.", odd_citation)]


def test_uploads_go_to_the_container_where_code_runs(claude, server):
    def uploaded(id, mime_type):
        holder = f"anthropic@{server.url.removeprefix('http://')}"
        return ContentPart(type="file", file_id=id, mime_type=mime_type, held_by=holder)

    report = uploaded("file_1", "application/pdf")
    archive = uploaded("file_2", "application/zip")
    document = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
    claude.invoke([{"role": "user", "content": [report]}])
    assert server.sent_json["messages"][0]["content"] == [document]
    claude.invoke([{"role": "user", "content": [report, archive]}], tools=[CodeExecution()])
    uploads = [{"type": "container_upload", "file_id": id} for id in ("file_1", "file_2")]
    assert server.sent_json["messages"][0]["content"] == [document, *uploads]
    with pytest.raises(errors.CapabilityError, match="CodeExecution"):
        claude.invoke([{"role": "user", "content": [archive]}])
    claude.invoke([{"role": "user", "content": [archive]}, {"role": "assistant", "content": "Unpacked."}, HI])
    assert "only code can open" in server.sent_json["messages"][0]["content"][0]["text"]


def test_bound_thinking_survives_a_change_of_hosted_tools(claude, server):
    server.default = StrictService("anthropic", Reply("Deep.", reasoning="Hm."))
    history = [HI, *claude.invoke("Hi", tools=[WebSearch()]).messages, HI]
    assert claude.invoke(history, tools=[WebSearch()]).downgrades == []
    assert [one.setting for one in claude.invoke(history).downgrades] == ["provider_state"]
