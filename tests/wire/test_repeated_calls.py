"""A call that a gateway sends twice runs once, and calls that only look alike each run."""

import json

import pytest

from praval import tool
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, sse
from tests.support.speakers import chat_chunk, chat_end, say

BOB = '{"to": "bob", "amount": 5}'
RESPACED = '{"amount":5,"to":"bob"}'
EVE = '{"to": "eve", "amount": 5}'


def paying(ran, eager):
    @tool(eager=eager)
    async def pay(to: str = "nobody", amount: int = 1) -> str:
        """Pay."""
        ran.append(to)
        return f"Paid {to}"

    return pay


def fragment(arguments, name="pay", id="a", index=0):
    return chat_chunk(
        tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]
    )


def rest(arguments, index=0):
    return fragment(arguments, None, None, index)


STREAMS = {
    "again at the same index": ([fragment(BOB), fragment(BOB)], ["bob"]),
    "again at the next index": ([fragment(BOB), fragment(BOB, index=1)], ["bob"]),
    "again in pieces": ([fragment(BOB), fragment(BOB[:5], index=1), rest(BOB[5:], 1)], ["bob"]),
    "again with no index": ([fragment(BOB, index=None)] * 2, ["bob"]),
    "again with no id": ([fragment(BOB), fragment(BOB, id=None)], ["bob"]),
    "again with other spacing": ([fragment(""), rest(BOB), fragment(RESPACED)], ["bob"]),
    "again after another": (
        [fragment(BOB), fragment(EVE, id="b", index=1), fragment(BOB, index=2)],
        ["bob", "eve"],
    ),
    "a placeholder": ([fragment("{}"), rest(BOB[:5]), rest(BOB[5:])], ["bob"]),
    "a placeholder and the name again": ([fragment("{}"), fragment(BOB)], ["bob"]),
    "a placeholder at its own index": ([fragment("{}"), fragment(BOB, index=1)], ["bob"]),
    "no arguments": ([fragment("{}")], ["nobody"]),
    "no arguments, twice": ([fragment("{}"), fragment("{}")], ["nobody"]),
    "no arguments, then another": ([fragment("{}"), fragment(BOB, id="b", index=1)], ["bob", "nobody"]),
    "other ids": ([fragment(BOB), fragment(BOB, id="b", index=1)], ["bob", "bob"]),
    "no ids": ([fragment(BOB, id=None), fragment(BOB, id=None, index=1)], ["bob", "bob"]),
    "one id for calls that differ": ([fragment(BOB), fragment(EVE, index=1)], ["bob", "eve"]),
}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize(("fragments", "paid"), STREAMS.values(), ids=STREAMS)
def test_streamed_calls(server, connect, fragments, paid, eager):
    ran = []
    paced = [step for one in fragments for step in (one, 0.005)]  # An eager tool has time to start.
    server.queue(Response([*paced, chat_end("tool_calls")]), say("Done"))
    streamed = SYNC.stream(connect(), tools=[paying(ran, eager)])
    if eager and "nobody" not in paid:
        ran = [
            to for to in ran if to != "nobody"
        ]  # It may start on a placeholder, and that result is dropped.
    assert streamed.response.content == "Done" and sorted(ran) == paid
    results = [message["content"] for message in server.sent_json["messages"][2:]]
    assert sorted(results) == [f"Paid {to}" for to in paid]
    announced = {event.id for event in streamed.of("tool_call_delta")}
    assert announced == {event.tool_call.id for event in streamed.of("tool_call")}


@pytest.mark.parametrize("first", [{"to": "bob"}, {}], ids=["a repeat", "a placeholder"])
def test_every_protocol_runs_and_replays_one_call(server, connect, any_model, streamed, first):
    ran = []
    calls = [ToolCall(id="call_7", name="pay", arguments=given) for given in (first, {"to": "bob"})]
    server.queue(say(Reply(tool_calls=calls, reasoning="Hm")), say("Done"))
    response = SYNC.answer(connect(any_model), streamed, tools=[paying(ran, False)])
    assert ran == ["bob"]
    assert [(call.id, call.arguments) for call in response.messages[0].tool_calls] == [
        ("call_7", {"to": "bob"})
    ]
    assert server.requests[-1].body.count(b"call_7") - server.requests[-1].body.count(b"fc_call_7") == 2


@pytest.mark.parametrize("when_done", ["", "{}"])
def test_blank_finished_item_keeps_the_streamed_arguments(server, connect, when_done):
    ran = []
    item = {"type": "function_call", "call_id": "a", "name": "pay", "arguments": when_done}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": BOB},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed"},
    ]
    server.queue(Response([sse(event) for event in events]), say("Done"))
    assert SYNC.stream(connect("openai:test"), tools=[paying(ran, False)]).response.content == "Done"
    assert ran == ["bob"] and json.loads(server.sent_json["input"][1]["arguments"]) == json.loads(BOB)
