"""Assembling the calls that a model makes."""

import itertools
import json
import random

import pytest

from praval import ModelMessage, ToolSpec, errors
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json
from tests.support.speakers import chat_chunk, chat_end, say

TOOLS = [ToolSpec("read"), ToolSpec("write")]


def fragment(arguments="", name=None, **identity):
    return chat_chunk(tool_calls=[{**identity, "function": {"name": name, "arguments": arguments}}])


A, B = '{"n": 1}', '{"n": 2}'
TWO = [("read", {"n": 1}), ("read", {"n": 2})]


@pytest.mark.parametrize(
    ("chunks", "calls"),
    [
        ([fragment(A, "read", id="a"), fragment(B, "read", id="b")], TWO),
        ([fragment(A, "read", id="a", index=0), fragment(B, "read", id="b", index=0)], TWO),
        ([fragment(A, "read", id="a", index=0), fragment(B, "read", id="a", index=1)], TWO),
        ([fragment(A, "read", id="a", index=0), fragment(B, "read", id="a", index=0)], TWO),
        ([fragment(A, "read"), fragment(B, "read")], TWO),
        ([fragment(A, "read", id="a"), fragment("", "read", id="a"), fragment(B[:2]), fragment(B[2:])], TWO),
        ([fragment(A[:2], "read", id="a"), fragment(B, "read", id="b"), fragment(A[2:], id="a")], TWO),
        ([fragment(A[:2], "read", index=0), fragment(B, "read", index=1), fragment(A[2:], index=0)], TWO),
        ([fragment(piece, "read", id="a", index=0) for piece in ("", A[:3], A[3:], "")], TWO[:1]),
        ([fragment(A, "read", id="a", index=0)] * 2, TWO[:1]),
        ([fragment(A[:3], "read", id="a", index=0), fragment(A[3:], id="new", index=0)], TWO[:1]),
        ([fragment("", "re", id="a", index=0), fragment(A, "ad", index=0)], TWO[:1]),
        ([fragment({"n": 1}, "read", id="a")], TWO[:1]),
        ([fragment("", "read", id="a"), fragment("", "write", id="b")], [("read", {}), ("write", {})]),
        ([fragment(p, "read", id="a") for p in ('{"n": ', '{"m": 1}', "}")], [("read", {"n": {"m": 1}})]),
    ],
)
def test_fragments_find_their_call(via, server, connect, chunks, calls):
    server.queue(Response([*chunks, chat_end("stop")]))
    streamed = via.stream(connect(), tools=TOOLS)
    response = streamed.response
    assert [(call.name, call.arguments) for call in response.tool_calls] == calls
    ids = [call.id for call in response.tool_calls]
    assert len(set(ids)) == len(ids) and {event.id for event in streamed.of("tool_call_delta")} == set(ids)
    assert [event.tool_call for event in streamed.of("tool_call")] == response.messages[0].tool_calls
    assert response.finish_reason == "tool_calls"


def test_any_interleaving_of_indexed_fragments(server, connect):
    rng, runtime = random.Random(3), connect()
    for _ in range(100):
        wanted = [
            {"text": "".join(rng.choices('{}"\\ é🍋', k=8)), "n": {"m": n}} for n in range(rng.randint(1, 4))
        ]
        repeats, queues = rng.random() < 0.5, []
        for index, arguments in enumerate(wanted):
            text = json.dumps(arguments)
            cuts = [0, *sorted(rng.sample(range(len(text)), 4)), len(text)]
            header = {"name": "read", "id": rng.choice(["", "same", f"id{index}"])}
            queues.append(
                [
                    fragment(text[a:b], index=index, **(header if repeats or not n else {}))
                    for n, (a, b) in enumerate(itertools.pairwise(cuts))
                ]
            )
        chunks = [queue.pop(0) for queue in queues]
        while queues := [queue for queue in queues if queue]:
            chunks.append(rng.choice(queues).pop(0))
        server.queue(Response([*chunks, chat_end()]))
        assert [call.arguments for call in SYNC.stream(runtime, tools=TOOLS).response.tool_calls] == wanted


def test_ids_are_unique_in_the_conversation_and_replayed(server, connect, streamed, any_model):
    server.default = say(
        Reply(tool_calls=[ToolCall(id="a", name="read", arguments={"n": n}) for n in (1, 2)])
    )
    runtime, history, ids = connect(any_model), [ModelMessage(role="user", content="Hi")], []
    for _ in range(3):
        response = SYNC.answer(runtime, streamed, history, tools=TOOLS)
        assert [call.arguments for call in response.tool_calls] == [{"n": 1}, {"n": 2}]
        ids += [call.id for call in response.tool_calls]
        history += response.messages + [
            ModelMessage(role="tool", tool_call_id=id, content="x") for id in ids[-2:]
        ]
    assert len(set(ids)) == 6
    assert all(server.requests[-1].body.count(f'"{id}"'.encode()) == 2 for id in ids[:4])


def test_empty_arguments_replay_as_an_object(server, connect):
    call = {"id": "a", "function": {"name": "read", "arguments": ""}}
    server.queue(
        as_json({"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "stop"}]}), say("Done")
    )
    runtime = connect()
    first = runtime.invoke("Hi", tools=TOOLS)
    runtime.invoke(
        [{"role": "user", "content": "Hi"}, *first.messages, {"role": "tool", "tool_call_id": "a"}]
    )
    assert server.sent_json["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize("written", ['{"path":"notes","body":"Dear', " ", None])
def test_calls_of_a_cut_turn_are_not_handed_over(server, connect, streamed, any_model, written):
    call = ToolCall(id="a", name="write", arguments={"path": "notes"}, malformed_arguments=written)
    server.queue(say(Reply("I will", [call], reasoning="Hm", finish_reason="length")))
    response = SYNC.answer(connect(any_model), streamed, tools=TOOLS)
    assert (response.finish_reason, response.tool_calls) == ("length", [])
    assert response.messages == [ModelMessage(role="assistant", content="I will", reasoning="Hm")]


def test_malformed_arguments_are_never_passed_off_as_empty(server, connect, streamed):
    server.queue(say(Reply(tool_calls=[ToolCall(id="a", name="write", malformed_arguments="[1, 2")])))
    with pytest.raises(errors.InvalidResponseError, match="'write'"):
        SYNC.answer(connect(), streamed, tools=TOOLS)


@pytest.mark.parametrize(
    ("model", "reason", "kind"),
    [
        ("anthropic:test", "schema_enforcement_failed", errors.InvalidResponseError),
        ("gemini:test", "MALFORMED_FUNCTION_CALL", errors.InvalidResponseError),
        ("cohere:test", "ERROR", errors.ProviderUnavailableError),
        ("cohere:test", "TIMEOUT", errors.ProviderTimeoutError),
        ("openai-chat:test", "error", errors.ProviderUnavailableError),
    ],
)
def test_finish_reason_that_means_failure(server, connect, model, reason, kind):
    server.default = say(Reply(tool_calls=[ToolCall(id="a", name="write")], finish_reason=reason))
    streamed = SYNC.stream(connect(model), tools=TOOLS)
    assert isinstance(streamed.error, kind) and not streamed.of("tool_call")
    partial = streamed.error.partial
    assert (partial.raw_finish_reason, partial.messages, partial.usage.total_tokens) == (reason, [], 15)


@pytest.mark.parametrize(
    ("choice", "reply"),
    [
        ("required", Reply("Prose")),
        ("required", Reply("Prose until", finish_reason="length")),
        ("read", Reply(tool_calls=[ToolCall(id="a", name="write")])),
        ("none", Reply(tool_calls=[ToolCall(id="a", name="write")])),
    ],
)
def test_broken_tool_choice_is_reported(via, server, connect, choice, reply):
    server.queue(say(reply))
    streamed = via.stream(connect(), tools=TOOLS, tool_choice=choice)
    assert isinstance(streamed.error, errors.ToolChoiceError) and not streamed.of("tool_call")
    assert streamed.error.partial.messages == []
