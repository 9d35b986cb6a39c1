"""Stream order, parsing, and failure that looks like success."""

import json
import random
import re

import pytest

from praval import Retry, errors
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, framed, sse
from tests.support.speakers import chat_chunk, chat_end, say

ONCE = Retry(attempts=1)


def test_events_come_in_order(via, server, connect, any_model):
    server.queue(say(Reply("One two", reasoning="Count")))
    streamed = via.stream(connect(any_model))
    assert streamed.kinds == ["start", "reasoning_delta", "delta", "delta", "usage", "final"]
    response = streamed.response
    assert (response.content, response.reasoning, response.finish_reason) == ("One two", "Count", "stop")
    assert (response.provider, response.model) == tuple(any_model.split(":"))
    assert response.run_id == streamed.events[0].run_id
    assert response.usage == streamed.of("usage")[0].usage and response.usage.total_tokens == 15


def test_whole_and_text_calls(via, server, connect, any_model):
    server.queue(say("Hello"), say("Again"))
    runtime = connect(any_model)
    assert via.invoke(runtime).content == "Hello"
    assert via.call(runtime, "generate_text", "Hi") == "Again"


def test_clean_end_without_a_finish_is_a_cut(via, server, connect, any_model):
    server.queue(say(Reply("The total is", cut=True)))
    streamed = via.stream(connect(any_model))
    assert isinstance(streamed.error, errors.IncompleteStreamError)
    assert streamed.text == streamed.error.partial.content == "The total is"
    assert streamed.error.partial.finish_reason == "incomplete" and not streamed.error.partial.usage.complete
    assert "final" not in streamed.kinds and len(server.requests) == 1


def test_no_finish_reason_is_accepted_only_at_a_marked_end(via, server, connect):
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    runtime = connect(retry=ONCE)
    server.queue(Response([chat_chunk("Whole"), sse({"choices": [], "usage": usage}), sse("[DONE]")]))
    assert via.stream(runtime).response.finish_reason == "stop"
    server.queue(Response([chat_chunk("Cut"), chat_chunk("")]))
    assert isinstance(via.stream(runtime).error, errors.IncompleteStreamError)

    choice = {"message": {"content": "Text"}, "finish_reason": None}
    server.queue(as_json({"choices": [choice], "usage": usage}))
    assert via.invoke(runtime).content == "Text"
    server.queue(as_json({"choices": [choice], "usage": dict.fromkeys(usage, 0)}))
    with pytest.raises(errors.IncompleteStreamError) as raised:
        via.invoke(runtime)
    assert raised.value.partial.content == "Text"


def test_drop_after_the_finish_reason_loses_only_usage(via, server, connect):
    server.queue(Response([chat_chunk("All"), chat_chunk(finish="stop")], end="drop"))
    response = via.stream(connect()).response
    assert (response.content, response.usage.complete) == ("All", False)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [("refusal", "refusal"), ("model_context_window_exceeded", "length"), ("added_next_year", "other")],
)
def test_unusual_stop_never_reads_as_normal(server, connect, streamed, raw, reason):
    server.default = say(Reply("Part", finish_reason=raw))
    runtime = connect("anthropic:test")
    response = SYNC.answer(runtime, streamed)
    assert (response.finish_reason, response.raw_finish_reason) == (reason, raw)
    with pytest.raises(errors.IncompleteAnswerError) as raised:
        runtime.generate_text("Hi", max_output_tokens=100)
    assert raised.value.partial.content == "Part"


def test_text_call_accepts_only_a_limit_that_the_caller_set(via, server, connect):
    server.default = say(Reply("Part", finish_reason="length"))
    assert via.call(connect(), "generate_text", "Hi", max_output_tokens=5) == "Part"
    with pytest.raises(errors.IncompleteAnswerError, match="max_output_tokens"):
        via.call(connect(), "generate_text", "Hi")


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def test_error_inside_a_200_follows_the_rule_of_its_status(via, server, connect):
    server.queue(Response([sse(OVERLOADED, "error")]), say("Fine"))
    assert via.stream(connect("anthropic:test")).response.content == "Fine"


@pytest.mark.parametrize(
    "failure",
    [
        sse(OVERLOADED, "error"),
        sse({"error": {"code": 503, "message": "Overloaded"}}),
        sse({"type": "overloaded_error", "message": "Overloaded"}, "error"),
        json.dumps(OVERLOADED, indent=2).encode(),
        b'error: {"code": 500, "message": "Overloaded"}\n\n',
    ],
)
def test_error_after_output_carries_the_output(via, server, connect, failure):
    server.queue(Response([chat_chunk("Step one") + failure]))
    streamed = via.stream(connect())
    assert isinstance(streamed.error, errors.ProviderUnavailableError) and "Overloaded" in str(streamed.error)
    assert streamed.text == streamed.error.partial.content == "Step one"
    assert len(server.requests) == 1


def test_error_body_under_200_names_the_path(via, server, connect, streamed, any_model):
    server.default = as_json({"error": "no such route"})
    with pytest.raises(errors.ProviderError, match=rf"{server.url}/\w+.*no such route"):
        via.answer(connect(any_model), streamed)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "body", [b"<html>Sign in</html>", b"[1, 2]", b'{"hello": "world"}', b"data: {oops}\n\n"]
)
def test_foreign_reply_is_a_typed_error(server, connect, streamed, any_model, body):
    server.default = Response([body])
    with pytest.raises((errors.InvalidResponseError, errors.IncompleteStreamError)):
        SYNC.answer(connect(any_model, retry=ONCE), streamed)


def test_whole_reply_to_a_request_for_a_stream_is_not_passed_off_as_one(server, connect):
    server.default = as_json({"choices": [{"message": {"content": "Whole"}, "finish_reason": "stop"}]})
    refused = SYNC.stream(connect())
    assert isinstance(refused.error, errors.InvalidResponseError) and refused.error.partial.content == "Whole"
    emulated = SYNC.stream(connect(downgrade="emulate"))
    assert emulated.text == "Whole" and emulated.of("downgrade")[0].setting == "stream"


def test_only_cr_and_lf_end_a_line(via, server, connect):
    text = "a\u2028b\u2029c\u0085d"
    event = json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False)
    server.queue(Response([sse(event), chat_end()]))
    assert via.stream(connect()).response.content == text


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r", b"\n"])
def test_any_cut_gives_the_same_events(server, connect, line_end):
    first = sse('{"choices": [{"delta":\ndata: {"content": "é🍋"}}]}')
    body = (b"\xef\xbb\xbf" + first + chat_chunk("!", "stop")).replace(b"\n", line_end).rstrip()
    runtime = connect()
    for offset in range(1, len(body)):
        server.queue(Response([body[:offset], 0.001, body[offset:]]))
        streamed = SYNC.stream(runtime)
        assert [event.delta for event in streamed.of("delta")] == ["é🍋", "!"], offset
        assert streamed.response.finish_reason == "stop"


def test_fields_that_carry_nothing_are_skipped(via, server, connect):
    noise = [b"id: 4\n\n", b"retry: 500\n\n", b": ping\n\n", b"data:\n\n", b"data\n\n", sse("hello", "ping")]
    server.queue(Response([*noise, chat_chunk("A"), *noise, sse({"new": "kind"}, "later"), chat_end()]))
    assert via.stream(connect()).response.content == "A"


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["a\ud83c", "\udf4bb"], "a🍋b"),
        (["\ud83c", "", "\udf4b"], "🍋"),
        (["a\ud83c", "b"], "a\ufffdb"),
        (["a\udf4b"], "a\ufffd"),
        (["a\ud83c"], "a\ufffd"),
    ],
)
def test_surrogates(server, connect, pieces, text):
    server.queue(Response([*(chat_chunk(reasoning=p) for p in pieces), *map(chat_chunk, pieces), chat_end()]))
    streamed = SYNC.stream(connect())
    assert streamed.text == streamed.response.content == streamed.response.reasoning == text
    assert all(event.delta.encode() for event in streamed.of("delta") + streamed.of("reasoning_delta"))


def test_lone_surrogate_in_a_prompt_is_replaced(server, connect, any_model):
    server.queue(say("Fine"))
    assert connect(any_model).generate_text("caf\udce9") == "Fine"
    assert "caf\ufffd" in server.requests[0].body.decode()


@pytest.mark.slow
def test_mutated_replies_end_in_an_answer_or_a_typed_error(server, connect, any_model):
    rng, runtime = random.Random(7), connect(any_model, retry=ONCE)
    reply = Reply("One two", [ToolCall(id="a", name="f", arguments={"x": 1})], reasoning="Hm")
    junk = [b"null", b"7", b"[]", b"{}", b'"x"', b"true", b"[null]", b"1e999", b'"\\ud83c"']

    def mutated(request):
        response = say(reply)(request)
        body = b"".join(chunk for chunk in response.chunks if isinstance(chunk, bytes))
        spot = rng.choice(list(re.finditer(rb'(?<=": )("[^"\\]*"|[\d.]+|\{[^{}]*\}|\[[^\[\]]*\])', body)))
        return Response([body[: spot.start()] + rng.choice(junk) + body[spot.end() :]])

    server.default, failed = mutated, 0
    for round in range(300):
        try:
            SYNC.answer(runtime, round % 2).model_dump_json()
        except errors.ProviderError as error:
            error.partial.model_dump_json()
            failed += 1
    assert 0 < failed < 300


@pytest.mark.slow
def test_large_event_passes(server, connect):
    text = "x" * (65 * 2**20)
    server.queue(Response([chat_chunk(text), chat_end()]))
    assert len(SYNC.stream(connect()).response.content) == len(text)


@pytest.mark.slow
@pytest.mark.parametrize("start", [b'data: {"x": "', b'{"x": "'])
def test_endless_event_is_refused_as_it_arrives(via, server, connect, start):
    server.queue(Response([start, *[b"x" * 2**20] * 1000]))
    with pytest.raises(errors.InvalidResponseError, match="128 MiB"):
        via.answer(connect(), start.startswith(b"data"))
    assert server.sent < 150 * 2**20


def test_deep_nesting_is_a_typed_error(server, connect, streamed):
    nested = '{"a":' * 50_000 + "1" + "}" * 50_000
    server.queue(Response([sse(nested) if streamed else nested.encode()]))
    with pytest.raises(errors.InvalidResponseError, match="nested"):
        SYNC.answer(connect(), streamed)


def test_full_window_does_not_pass_for_the_callers_limit(server, connect):
    server.queue(say(Reply("Part", finish_reason="length", input_tokens=987, output_tokens=37)))
    with pytest.raises(errors.IncompleteAnswerError):
        connect().generate_text("Hi", max_output_tokens=5000)


@pytest.mark.parametrize("finished", [(0, 1), (1, 0), (0,), ()])
@pytest.mark.parametrize("with_deltas", [True, False])
def test_responses_items_count_once_in_any_order(server, connect, finished, with_deltas):
    items = [
        {"type": "reasoning", "id": "rs", "summary": [{"text": "Hm"}]},
        {"type": "message", "id": "msg", "content": [{"type": "output_text", "text": "Hello"}]},
    ]
    events = [
        {"type": "response.reasoning_summary_text.delta", "output_index": 0, "delta": "Hm"},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "Hello"},
    ] * with_deltas
    events += [{"type": "response.output_item.done", "output_index": n, "item": items[n]} for n in finished]
    server.queue(
        Response([*map(sse, events), sse({"type": "response.completed", "response": {"output": items}})])
    )
    response = SYNC.stream(connect("openai:test")).response
    assert (response.reasoning, response.content, response.messages[0].provider_state.items) == (
        "Hm",
        "Hello",
        items,
    )


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("vllm:m", Response([chat_end("tool_calls")])),
        ("vllm:m", say("<think>Never done")),
        (
            "gemini:m",
            as_json({"candidates": [{"content": {"parts": [{"inlineData": {}}]}, "finishReason": "STOP"}]}),
        ),
    ],
)
def test_lost_answer_is_not_an_empty_one(server, connect, model, reply):
    server.queue(reply)
    with pytest.raises((errors.InvalidResponseError, errors.IncompleteAnswerError)):
        connect(model).generate_text("Hi")


@pytest.mark.anyio
async def test_events_that_arrive_together_pass_as_one_batch(server, connect):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    chunk = framed(chat_chunk("x"))
    server.queue(Response([head + chunk * 100], raw=True, end="drop"))
    stream, batches = connect().astream("Hi"), []
    with pytest.raises(errors.IncompleteStreamError):
        while True:
            batches.append(await stream.next_batch())
    assert len(batches) < 10 and stream.partial.content == "x" * 100
