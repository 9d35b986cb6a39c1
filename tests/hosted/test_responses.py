"""Hosted tools, citations, images and logprobs on the Responses API, against its strict mock."""

import base64
import json
import random
from decimal import Decimal

import pytest

from praval import (
    Budget,
    CodeExecution,
    ContentPart,
    FileSearch,
    ImageGeneration,
    Retry,
    Telemetry,
    WebFetch,
    WebSearch,
    errors,
)
from praval.models import Citation, HostedCall, Logprob
from tests.hosted.replies import checked_by, response, response_events, through_json
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.strict import StrictService

GPT = "openai:gpt-5.4"
HI = {"role": "user", "content": "Hi"}
URL = "https://example.org/orta"
PNG = b"\x89PNG an otter"
PNG_BASE64 = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{PNG_BASE64}"
RESULTS = [{"type": "text_result", "url": URL, "snippet": "143 m"}]
ACTION = {"type": "search", "query": "Orta"}
SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": ACTION,
    "results": RESULTS,
}
IMAGE = {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": PNG_BASE64}
DRAWING = {"input_tokens": 300, "input_tokens_details": {"image_tokens": 200}, "output_tokens": 1000}
TOKENS_COST = Decimal("0.04")


def part(text, *annotations, **fields):
    return {"type": "output_text", "text": text, "annotations": list(annotations), **fields}


def said(*parts, id="msg_1"):
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": list(parts)}


def link(start, end):
    return {"type": "url_citation", "url": URL, "title": "Orta", "start_index": start, "end_index": end}


def depth(lake: str) -> int:
    """The depth of a lake in metres."""
    return 143


def stream_of(events, **options):
    return Response([sse(event) for event in events], **options)


@pytest.fixture
def answer(server):
    """Queues replies. Each request must pass the strict mock, which also answers all the later ones."""
    server.default = mock = StrictService("openai")
    return lambda *steps: server.queue(*(checked_by(mock, step) for step in steps))


@pytest.fixture
def gpt(connect, answer):
    return connect(GPT, retry=Retry(attempts=1))


def replay_of(runtime, server, first, **fields):
    """The items that stand for the turn in the next request."""
    runtime.invoke([HI, *through_json(first.messages), HI], **fields)
    return server.sent_json["input"][1:-1]


def test_the_tools_are_offered_and_their_results_asked_for(gpt, server):
    search = WebSearch(allowed_domains=["example.org"], location={"city": "Orta"})
    images = ImageGeneration(aspect_ratio="3:2", quality="low", format="webp")
    gpt.invoke("Hi", tools=[search, CodeExecution(), depth, FileSearch(["vs_1"], max_results=3), images])
    function, *hosted = server.sent_json["tools"]
    assert function["name"] == "depth"
    assert hosted == [
        {
            "type": "web_search",
            "filters": {"allowed_domains": ["example.org"]},
            "user_location": {"type": "approximate", "city": "Orta"},
        },
        {"type": "code_interpreter", "container": {"type": "auto"}},
        {"type": "file_search", "vector_store_ids": ["vs_1"], "max_num_results": 3},
        {"type": "image_generation", "size": "1536x1024", "quality": "low", "output_format": "webp"},
    ]
    assert set(server.sent_json["include"]) == {
        *("reasoning.encrypted_content", "web_search_call.results", "web_search_call.action.sources"),
        *("code_interpreter_call.outputs", "file_search_call.results"),
    }


def test_a_lone_search_can_be_limited(gpt, server):
    gpt.invoke("Hi", tools=[WebSearch(max_uses=2), depth])
    assert server.sent_json["max_tool_calls"] == 2


@pytest.mark.parametrize("ratio", ["1:1", "16:9", "9:21", "3:1", "235:100"])
def test_an_image_has_just_the_ratio_that_was_asked_for(gpt, server, ratio):
    gpt.invoke("Hi", tools=[ImageGeneration(aspect_ratio=ratio)])
    width, height = map(int, server.sent_json["tools"][0]["size"].split("x"))
    wide, high = map(int, ratio.split(":"))
    assert width * high == height * wide


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        (GPT, {"tools": [WebFetch()]}, "web_fetch|WebFetch"),
        (GPT, {"tools": [WebSearch(blocked_domains=["ads.example"])]}, "blocked_domains"),
        (GPT, {"tools": [WebSearch(max_uses=1), CodeExecution()]}, "max_uses"),
        (GPT, {"tools": [ImageGeneration(aspect_ratio="4:1")]}, "4:1"),
        (GPT, {"tools": [ImageGeneration(aspect_ratio="0:0")]}, "0:0"),
        (GPT, {"tools": [ImageGeneration(aspect_ratio="1001:1000")]}, "1001:1000"),
        (GPT, {"cite_documents": True}, "cit"),
        (GPT, {"logprobs": True, "reasoning": "low"}, "logprobs"),
        ("openai:gpt-6.2-sol", {"logprobs": True}, "logprobs"),
        ("openai-chat:gpt-4.1", {"tools": [WebSearch()]}, "web_search|WebSearch"),
        ("xai-responses:grok-4.7", {"tools": [WebSearch(location={"city": "Orta"})]}, "location"),
        ("xai-responses:grok-4.7", {"tools": [WebSearch(allowed_domains=list("abcdef"))]}, "5 domains"),
    ],
)
def test_what_cannot_be_expressed_is_refused_before_any_request(connect, server, model, fields, cause):
    with pytest.raises(errors.CapabilityError, match=cause):
        connect(model).invoke("Hi", **fields)
    assert server.requests == []


def test_xai_has_its_own_forms_and_states_its_cost(connect, server, streamed):
    on_x = {"type": "x_search_call", "id": "xs_1", "arguments": '{"query": "Orta"}'}
    usage = {"input_tokens": 5, "output_tokens": 5, "cost_in_usd_ticks": 125_000_000}
    server.default = response(on_x, said(part("Deep.", {"type": "url_citation", "url": URL})), usage=usage)
    tools = [WebSearch(blocked_domains=["ads.example"]), CodeExecution()]
    found = SYNC.answer(connect("xai-responses:grok-4.7"), streamed, tools=tools)
    search = {"type": "web_search", "filters": {"excluded_domains": ["ads.example"]}}
    assert server.sent_json["tools"] == [search, {"type": "code_interpreter"}]
    assert found.hosted_calls == [HostedCall(id="xs_1", name="x_search", arguments={"query": "Orta"})]
    assert (found.citations, found.cost) == ([Citation(url=URL)], Decimal("0.0125"))


def test_a_search_is_reported_and_replayed_with_its_results(gpt, answer, server, via, streamed):
    message = said(part("Così 🌊 (orta)", link(7, 13)))
    answer(response(SEARCH, message))
    first = via.answer(gpt, streamed, tools=[WebSearch()])
    assert first.hosted_calls == [
        HostedCall(id="ws_1", name="web_search", arguments=ACTION, result={"results": RESULTS})
    ]
    assert [first.content[one.start : one.end] for one in first.citations] == ["(orta)"]
    assert first.tool_calls == [] and first.cost == TOKENS_COST + Decimal("0.01")

    call, output, same = replay_of(gpt, server, first)
    assert (call["type"], call["name"], json.loads(call["arguments"])) == (
        "function_call",
        "web_search",
        ACTION,
    )
    assert json.loads(output["output"]) == {"results": RESULTS} and same == message


def test_a_hosted_call_beside_one_of_ours_is_not_run(gpt, answer, server, streamed):
    ours = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "call_1",
        "name": "depth",
        "arguments": '{"lake":"Orta"}',
    }
    answer(response(SEARCH, ours))
    final = SYNC.answer(gpt, streamed, tools=[depth, WebSearch()])
    assert [one.text for one in final.messages if one.role == "tool"] == ["143"]
    assert [item.get("call_id") for item in server.sent_json["input"][1:]] == [
        "ws_1",
        "ws_1",
        "call_1",
        "call_1",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_offsets_are_shifted_from_their_part_to_the_whole_text(gpt, server, streamed, seed):
    rng = random.Random(seed)
    marked = []

    def random_part():
        text = "".join(rng.choices("a🌊é", k=rng.randint(1, 4)))  # So short that parts repeat each other.
        if rng.random() < 0.4:
            marked.append((text, None))
            return part(text)
        start = rng.randrange(len(text))
        marked.append((text, start))
        return part(text, link(start, len(text)))

    server.queue(response(*(said(random_part(), random_part(), id=f"msg_{number}") for number in range(4))))
    expected = []
    length = 0
    for text, start in marked:
        if start is not None:
            expected.append((length + start, length + len(text)))
        length += len(text)
    assert [(one.start, one.end) for one in SYNC.answer(gpt, streamed).citations] == expected


def test_files_are_cited_and_charts_are_shown_again(gpt, answer, server, streamed):
    outputs = [{"type": "logs", "logs": "Saved."}, {"type": "image", "url": PNG_URL}]
    run = {
        "type": "code_interpreter_call",
        "id": "ci_1",
        "container_id": "c",
        "code": "plot()",
        "outputs": outputs,
    }
    stored = {"type": "file_citation", "file_id": "file-1", "filename": "lakes.pdf", "index": 4}
    made = {"type": "container_file_citation", "container_id": "c", "file_id": "cfile_1", "filename": "a.png"}
    answer(response(run, said(part("Deep.", stored, made | {"start_index": 0, "end_index": 0}))))
    first = SYNC.answer(gpt, streamed, tools=[CodeExecution()])
    assert first.citations == [
        Citation(title="lakes.pdf", source_id="file-1", start=4, end=4),
        Citation(title="a.png", source_id="cfile_1"),
    ]
    assert first.hosted_calls == [
        HostedCall(id="ci_1", name="code_execution", arguments={"code": "plot()"}, result=outputs)
    ]
    assert first.cost is None and json.dumps(through_json(first.messages)).count(PNG_BASE64) == 1

    _, output, message = replay_of(gpt, server, first)
    assert output["output"][1]["image_url"] == PNG_URL
    assert message["content"][0]["annotations"] == [stored]


def test_an_image_is_media_and_goes_back_as_an_input_image(gpt, answer, server, via, streamed):
    failed = {"type": "image_generation_call", "id": "ig_0", "status": "failed", "result": None}
    answer(response(failed, IMAGE | {"output_format": "webp"}, said(part(""))))
    first = via.answer(gpt, streamed, tools=[ImageGeneration()])
    assert first.media == [ContentPart.image(PNG)]
    assert [(one.result, one.is_error) for one in first.hosted_calls] == [(None, True), (None, False)]
    assert json.dumps(through_json(first.messages)).count(PNG_BASE64) == 1

    shown = [item["content"][1] for item in replay_of(gpt, server, first) if item.get("role") == "user"]
    assert shown == [{"type": "input_image", "image_url": PNG_URL, "detail": "auto"}]
    assert PNG_BASE64 not in json.dumps(replay_of(gpt, server, first, capabilities={"image_input": False}))


def test_what_was_taken_out_of_a_message_is_not_sent(gpt, answer, server):
    answer(response(IMAGE, said(part("Here."))))
    [turn] = gpt.invoke("Draw.", tools=[ImageGeneration()]).messages
    gpt.invoke([HI, turn.model_copy(update={"content": "Here."}), HI])
    assert server.sent_json["input"] == [HI, {"role": "assistant", "content": "Here."}, HI]


def test_an_image_alone_is_never_an_empty_string(gpt, answer):
    answer(response(IMAGE))
    with pytest.raises(errors.PravalError, match="media"):
        gpt.generate_text("Draw.", tools=[ImageGeneration()])


def test_a_preview_is_not_media_and_an_unfinished_image_has_no_known_cost(gpt, server):
    begun, *rest = response_events(IMAGE)
    preview = {"type": "response.image_generation_call.partial_image", "partial_image_b64": PNG_BASE64}
    server.queue(stream_of([begun, preview, *rest]), stream_of([begun, preview], end="drop"))
    assert len(SYNC.stream(gpt).of("media")) == 1
    partial = SYNC.stream(gpt).error.partial
    assert partial.media == [] and partial.cost is None


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"tool_usage": {"image_gen": DRAWING}}, "0.0321"),
        (
            {
                "tool_usage": {"image_gen": DRAWING},
                "tools": [{"type": "image_generation", "model": "gpt-image-1"}],
            },
            "0.0425",
        ),
        (
            {"tool_usage": {"image_gen": DRAWING}, "tools": [{"type": "image_generation", "model": "next"}]},
            None,
        ),
        ({"tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 0}}}, None),
        ({}, None),
    ],
)
def test_an_image_costs_the_tokens_of_its_own_model(gpt, answer, streamed, fields, cost):
    answer(response(IMAGE, **fields))
    found = SYNC.answer(gpt, streamed, tools=[ImageGeneration()])
    assert found.cost == (cost and TOKENS_COST + Decimal(cost))
    assert found.usage.output_tokens == 1000


def test_searches_and_images_use_up_a_budget(connect, answer):
    runtime = connect(GPT, budget=Budget(cost=0.1, scope="runtime"))
    answer(response(SEARCH, IMAGE, tool_usage={"image_gen": DRAWING, "web_search": {"num_requests": 3}}))
    assert runtime.invoke("Hi", tools=[WebSearch(), ImageGeneration()]).cost == Decimal("0.1021")
    with pytest.raises(errors.BudgetExceededError):
        runtime.invoke("Hi")


def test_logprobs_are_read_once_and_never_sent_again(gpt, server):
    on_delta = {"token": "é", "logprob": -0.5, "top_logprobs": []}
    full = on_delta | {"bytes": [195, 169], "top_logprobs": [{"token": "e", "logprob": -2.0, "bytes": [101]}]}

    def with_deltas(*logprobs):
        events = response_events(said(part("é", logprobs=list(logprobs))))
        events[2]["logprobs"] = [on_delta]
        return stream_of(events)

    server.queue(with_deltas(full), with_deltas(), response(said(part("é", logprobs=[full]))))
    expected = Logprob("é", -0.5, (195, 169), (Logprob("e", -2.0, (101,)),))
    assert SYNC.stream(gpt, top_logprobs=1).response.logprobs == [expected]
    assert SYNC.stream(gpt, top_logprobs=1).response.logprobs == [Logprob("é", -0.5)]
    whole = gpt.invoke("Hi", top_logprobs=1)
    assert whole.logprobs == [expected]
    assert (
        server.sent_json["top_logprobs"] == 1
        and "message.output_text.logprobs" in server.sent_json["include"]
    )
    assert replay_of(gpt, server, whole) == [said(part("é", logprobs=[]))]


def test_a_cut_stream_keeps_the_citations_that_had_come(gpt, server):
    server.queue(stream_of(response_events(said(part("Deep (orta)", link(5, 11))))[:-2]))
    assert SYNC.stream(gpt).error.partial.citations == [Citation(url=URL, title="Orta", start=5, end=11)]


def test_a_request_for_approval_is_no_answer(gpt, answer, streamed):
    asked = {
        "type": "mcp_approval_request",
        "id": "mcpr_1",
        "name": "delete",
        "server_label": "drive",
        "arguments": "{}",
    }
    answer(response(said(part("I will.")), asked))
    with pytest.raises(errors.InvalidResponseError, match=r"'delete'.*require_approval") as raised:
        SYNC.answer(gpt, streamed)
    [call] = raised.value.partial.hosted_calls
    assert (call.name, call.arguments["name"]) == ("mcp_approval_request", "delete")


def test_a_call_and_its_output_are_one_hosted_call(gpt, answer, server, streamed):
    pair = {"call_id": None, "execution": "server", "status": "completed"}
    search = {"type": "tool_search_call", "id": "tsc_1", "arguments": {"paths": ["lakes"]}, **pair}
    found = {"type": "tool_search_output", "id": "tso_1", "tools": [], **pair}
    answer(response(search, found, said(part("None."))))
    first = SYNC.answer(gpt, streamed)
    assert first.hosted_calls == [
        HostedCall(id="tsc_1", name="tool_search", arguments={"paths": ["lakes"]}, result=[])
    ]
    assert replay_of(gpt, server, first)[:2] == [search, found]


def test_unknown_items_parts_and_annotations_are_kept(connect, server, streamed):
    hologram = {"type": "hologram", "id": "h_1"}
    for_us = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sql", "input": "SELECT 1"}
    note = {"type": "margin_note", "note": "Hm"}
    song = {"type": "output_song", "text": "La"}
    server.default = response(hologram, for_us, said(part("Look.", note), song))
    runtime = connect(GPT)
    first = SYNC.answer(runtime, streamed)
    assert [one.data for one in first.unknown_content] == [hologram, for_us, note, song]
    assert (first.content, first.hosted_calls) == ("Look.", [])
    kinds = [item["type"] for item in replay_of(runtime, server, first)]
    assert kinds == ["hologram", "function_call", "function_call_output", "message"]


def test_uploads_go_by_their_ids(gpt, server):
    holder = f"openai@{server.url.removeprefix('http://')}"
    report = ContentPart(type="file", file_id="file-1", filename="a.pdf", held_by=holder)
    photo = ContentPart(type="image", file_id="file-2", mime_type="image/png", held_by=holder)
    gpt.invoke([{"role": "user", "content": [report, photo]}])
    assert server.sent_json["input"][0]["content"] == [
        {"type": "input_file", "file_id": "file-1"},
        {"type": "input_image", "file_id": "file-2", "detail": "auto"},
    ]


TOKEN = "CANARY-mcp-token"
MCP_OPTIONS = [
    (GPT, {"tools": [{"type": "mcp", "server_label": "a", "authorization": TOKEN}]}),
    (GPT, {"tools": [{"type": "mcp", "server_label": "a", "headers": {"X-Key": TOKEN}}]}),
    (GPT, {"tools": [{"type": "mcp", "server_label": "a", "server_url": f"https://mcp.example/{TOKEN}"}]}),
    ("anthropic:claude-sonnet-5-6", {"mcp_servers": [{"name": "a", "authorization_token": TOKEN}]}),
    (
        "anthropic:claude-sonnet-5-6",
        {"mcp_servers": [{"name": "a", "url": f"https://mcp.example?key={TOKEN}"}]},
    ),
]


@pytest.mark.parametrize(("model", "options"), MCP_OPTIONS)
def test_mcp_credentials_reach_only_the_provider(connect, server, tmp_path, caplog, model, options):
    caplog.set_level("DEBUG")
    server.default = lambda request: as_json({"error": {"message": f"Bad: {options}"}}, 400)
    runtime = connect(model, telemetry=Telemetry(capture_wire=True), store=str(tmp_path / "runs.db"))
    with pytest.raises(errors.RequestRejectedError) as raised:
        runtime.invoke("Hi", tools=[depth], run_id="r", provider_options={model.partition(":")[0]: options})
    attempt = raised.value.partial.attempts[0]
    runtime.close()
    assert TOKEN.encode() in server.requests[0].body
    seen = [str(raised.value).encode(), attempt.sent.body, attempt.received.body, caplog.text.encode()]
    seen += [path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file()]
    assert [place for place in seen if TOKEN.encode() in place] == []
