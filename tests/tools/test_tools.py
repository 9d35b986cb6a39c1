"""Tools that the runtime runs: schemas, errors, policy and rounds."""

import asyncio
import dataclasses
import datetime
import functools
import itertools
import threading
import time
from typing import Annotated, Literal, TypedDict

import anyio
import pytest
from pydantic import BaseModel, Field

from praval import (
    ContentPart,
    ModelRuntime,
    ToolContext,
    ToolError,
    ToolPolicy,
    ToolSpec,
    errors,
    tool,
)
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.speakers import say

_ids = itertools.count()


def call(name, /, **arguments):
    return ToolCall(id=f"c{next(_ids)}", name=name, arguments=arguments)


def scripted(*steps, **options):
    return ModelRuntime(ScriptedProvider(*steps), **options)


def results(response):
    return [message.text for message in response.messages if message.role == "tool"]


def add(a: int, b: int = 1) -> int:
    return a + b


class Address(TypedDict):
    city: str


def test_schema_comes_from_the_signature_and_docstring():
    def book(
        day: datetime.date,
        to: "Address",
        context: ToolContext,
        seats: Annotated[int, Field(gt=0)] = 1,
        *,
        schema: Literal["a", "b"] = Field("a", description="Which"),
        _note=None,
    ) -> "NotDefinedAnywhere":  # noqa: F821
        """Book a trip.

        Args:
            day: When to leave.
        """

    spec = tool(book).spec
    assert (spec.name, spec.description, spec.parameters["required"]) == (
        "book",
        "Book a trip.",
        ["day", "to"],
    )
    assert spec.parameters["properties"] == {
        "day": {"type": "string", "format": "date", "description": "When to leave."},
        "to": {"$ref": "#/$defs/Address"},
        "seats": {"type": "integer", "exclusiveMinimum": 0, "default": 1},
        "schema": {"type": "string", "enum": ["a", "b"], "default": "a", "description": "Which"},
        "_note": {"default": None},
    }


class Shop:
    def __init__(self, name):
        self.name = name

    def plain(self, n: int):
        return f"{self.name} {n}"

    @tool(name="marked")
    async def decorated(self, n: int, /):
        return f"{self.name} {n}"

    async def __call__(self, n: int):
        return f"{self.name} {n}"


def test_kinds_of_callable(via):
    def wrapped(n: int):
        return Shop("wrapped")(n)

    def fixed(n: int, secret: str, **more):
        return f"{secret} {n}"

    tools = [
        Shop("a").plain,
        Shop("b").decorated,
        Shop("c"),
        wrapped,
        functools.partial(fixed, secret="kept"),
    ]
    calls = [call(name, n="7") for name in ("plain", "marked", "Shop", "wrapped", "fixed")]
    response = via.invoke(scripted([*calls, call("fixed", n=1, secret="x")], "Done"), tools=tools)
    assert results(response)[:5] == ["a 7", "b 7", "c 7", "wrapped 7", "kept 7"]
    assert "secret: unknown name" in results(response)[5] and tool(add)(2, b=3) == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: tool(add, eager=True, requires_approval=True),
        lambda: tool(add, timeout=0),
        lambda: tool("name"),
        lambda: tool(lambda: (yield)).spec,
        lambda: tool(_takes_a_lock).spec,
    ],
)
def test_what_cannot_be_a_tool(make):
    with pytest.raises(errors.ConfigurationError):
        make()


def _takes_a_lock(event: threading.Event):
    pass


def test_context_and_results(via):
    @dataclasses.dataclass
    class Row:
        day: datetime.date

    def who(context: ToolContext):
        return [context.deps.name, context.metadata, context.call_id, context.run_id]

    made = {"row": Row(datetime.date(2027, 1, 2)), "none": None, "half": "a\ud83c", "lock": threading.Lock()}
    made["image"] = ["Look", ContentPart.image(b"\x89PNG....")]
    calls = [call("who"), *(call("get", key=key) for key in made)]
    tools = [who, tool(lambda key: made[key], name="get")]
    response = via.invoke(scripted(calls, "Done"), tools=tools, deps=Shop("db"), metadata={"user": 7})
    assert results(response) == [
        f'["db",{{"user":7}},"{calls[0].id}","{response.run_id}"]',
        '{"day":"2027-01-02"}',
        "null",
        "a\ufffd",
        "The tool ran, but JSON cannot hold its lock result.",
        "Look",
    ]
    assert response.messages[-2].media == made["image"][1:]


def test_loop_on_every_provider(via, server, connect, streamed, any_model):
    first, second = (
        Reply("Adding up.", [call("add", a=1), call("add", a=2, b=2)]),
        Reply(tool_calls=[call("add", a=6)]),
    )
    server.queue(say(first), as_json({"error": "busy"}, 503), say(second), say("It is seven."))
    ran = []

    @functools.wraps(add)
    def counted(**arguments):
        ran.append(arguments)
        return add(**arguments)

    response = via.answer(connect(any_model), streamed, tools=[counted])
    assert (response.content, response.finish_reason, response.tool_calls) == ("It is seven.", "stop", [])
    assert [message.role for message in response.messages] == [
        "assistant",
        "tool",
        "tool",
        "assistant",
        "tool",
        "assistant",
    ]
    assert (results(response), len(ran), response.usage.total_tokens) == (["2", "4", "7"], 3, 45)
    assert b'"7"' in server.requests[-1].body


def test_text_streams_in_every_round(via, server, connect):
    server.queue(say(Reply("One moment", [call("add", a=1)])), say("Two now"))
    streamed = via.stream(connect(), tools=[add], tool_choice="add")
    kinds = [kind for kind in streamed.kinds if kind != "tool_call_delta"]
    assert kinds == [
        "start",
        "delta",
        "delta",
        "tool_call",
        "usage",
        "tool_result",
        "delta",
        "delta",
        "usage",
        "final",
    ]
    assert streamed.of("tool_result")[0].value == 2
    assert ["tool_choice" in request.json for request in server.requests] == [True, False]


def test_failures_go_to_the_model_and_spare_their_siblings(via, server, connect, caplog):
    def leaks():
        raise KeyError("password=hunter2")

    async def explains():
        raise ToolError("No such order.")

    @tool(timeout=0.05)
    async def slow():
        await anyio.sleep(10)

    broken = ToolCall(id="broken", name="add", malformed_arguments='{"a": ')
    calls = [
        call("leaks"),
        call("explains"),
        call("slow"),
        call("add", a="x"),
        call("ad"),
        broken,
        call("add", a=1),
    ]
    server.queue(say(Reply(tool_calls=calls)), say("Done"))
    streamed = via.stream(connect(), tools=[leaks, explains, slow, add])
    told = [
        "raised KeyError.",
        "No such order.",
        "timed out",
        "a: Input should be",
        "Did you mean 'add'?",
        "not a JSON",
        "2",
    ]
    for result, expected in zip(results(streamed.response), told, strict=True):
        assert expected in result
    assert [message.is_error for message in streamed.response.messages[1:-1]] == [True] * 6 + [False]
    assert b"hunter2" not in server.requests[-1].body and "hunter2" in caplog.text
    assert any("hunter2" in str(event.error) for event in streamed.of("tool_result"))


def test_cancel_that_is_not_ours_is_a_tool_failure():
    async def waits():
        (future := asyncio.get_running_loop().create_future()).cancel()
        await future

    assert results(scripted(call("waits"), "Done").invoke("Hi", tools=[waits])) == [
        "The tool raised CancelledError."
    ]


@pytest.mark.parametrize("idempotent", [False, True])
def test_timed_out_thread_has_an_unknown_outcome(via, idempotent):
    keys, release = [], threading.Event()

    @tool(timeout=0.1, idempotent=idempotent)
    def pay(amount: int, context: ToolContext):
        keys.append(context.idempotency_key)
        return "Paid" if len(keys) > 1 else release.wait(10)

    steps = [call("pay", amount=5), call("pay", amount="5"), call("pay", amount=6), "Done"]
    first, same, other = results(via.invoke(scripted(*steps), tools=[pay]))
    release.set()
    assert "outcome unknown" in first and other == "Paid"
    assert (same == "Paid") == idempotent and len(keys) == 2 + idempotent and len(set(keys)) == 2


def test_repeated_call_gets_a_key_of_its_own():
    def key(context: ToolContext):
        return context.idempotency_key

    assert len(set(results(scripted([call("key")] * 2, call("key"), "Done").invoke("Hi", tools=[key])))) == 3


def test_a_hundred_sync_tools_run_at_once_and_keep_their_order(via, streamed):
    everyone = threading.Barrier(100)

    def meet(n: int):
        everyone.wait(20)
        time.sleep((100 - n) / 5000)
        return n

    response = via.answer(scripted([call("meet", n=n) for n in range(100)], "Done"), streamed, tools=[meet])
    assert results(response) == [str(n) for n in range(100)]


def test_concurrency_limit_and_tools_that_run_alone(via):
    running, seen = set(), {}

    async def work(n: int):
        running.add(n)
        await anyio.sleep(0.01)
        seen[n] = set(running)
        running.remove(n)

    calls = [call("alone" if n == 4 else "work", n=n) for n in range(8)]
    runtime = scripted(calls, "Done", tool_policy=ToolPolicy(concurrency=3))
    via.invoke(runtime, tools=[work, tool(work, name="alone", alone=True)])
    assert max(map(len, seen.values())) == 3 and seen[4] == {4} and list(seen).index(4) == 4


@pytest.mark.parametrize(
    "policy", [ToolPolicy(deny=["dr*"]), ToolPolicy(allow="add"), ToolPolicy(allow=["*"], deny="drop")]
)
def test_denied_tool_is_neither_offered_nor_run(policy):
    model = ScriptedProvider(call("drop"), "Done")
    response = ModelRuntime(model, tool_policy=policy).invoke(
        "Hi", tools=[add, tool(pytest.fail, name="drop")]
    )
    assert [spec.name for spec in model.requests[0].tools] == ["add"] and "no tool named" in results(
        response
    )[0]


def test_long_result_is_cut_and_says_so():
    runtime = scripted(call("long"), "Done", tool_policy=ToolPolicy(max_result_chars=5))
    [result] = results(runtime.invoke("Hi", tools=[tool(lambda: "x" * 2000, name="long")]))
    assert result == "xxxxx\n[Truncated: this is the first 5 of 2,000 characters.]"


def continues(messages):
    """The history is accepted as the start of another turn."""
    history = [{"role": "user", "content": "Hi"}, *messages, {"role": "user", "content": "Go on"}]
    return scripted("Accepted").generate_text(history) == "Accepted"


def test_round_limit(via):
    with pytest.raises(errors.ToolRoundLimitError) as raised:
        via.invoke(scripted(*[call("add", a=n) for n in range(9)]), tools=[add], max_tool_rounds=2)
    partial = raised.value.partial
    assert (
        results(partial)[:2] == ["1", "2"]
        and "did not run" in results(partial)[2]
        and continues(partial.messages)
    )


@pytest.mark.parametrize("ending", [{"finish_reason": "length"}, {"finish_reason": "refusal"}, {"cut": True}])
def test_calls_of_a_turn_that_did_not_finish_never_run(server, connect, any_model, ending):
    ran = []
    server.queue(say(Reply("Text", [call("note")], **ending)))
    streamed = SYNC.stream(connect(any_model), tools=[tool(lambda: ran.append(1), name="note")])
    assert not ran and not streamed.of("tool_call") and len(server.requests) == 1


def test_callers_own_tools_come_back_beside_ours(via):
    calls = [call("mine"), call("add", a=1)]
    response = via.invoke(scripted(calls), tools=[ToolSpec("mine"), add])
    assert (response.finish_reason, response.tool_calls, results(response)) == (
        "tool_calls",
        calls[:1],
        ["2"],
    )
    assert continues([*response.messages, {"role": "tool", "tool_call_id": calls[0].id}])


def test_tools_and_a_typed_answer(via):
    class Total(BaseModel):
        total: int

    response = via.invoke(scripted(call("add", a=1), '{"total": 2}'), tools=[add], response_schema=Total)
    assert response.parsed == Total(total=2)


def test_sync_reader_that_stops_at_a_call_has_not_run_it():
    ran = []
    with scripted(call("note"), "Done").stream(
        "Hi", tools=[tool(lambda: ran.append(1), name="note")]
    ) as events:
        next(event for event in events if event.type == "tool_call")
        time.sleep(0.1)
    assert not ran and continues(events.partial.messages)


def test_sync_tool_may_make_a_sync_call(via):
    ask = tool(lambda: scripted("Inner").generate_text("Hi"), name="ask")
    assert results(via.invoke(scripted(call("ask"), "Done"), tools=[ask])) == ["Inner"]


def test_exit_in_a_tool_is_its_own_error(via):
    def leave():
        raise SystemExit(2)

    async def aleave():
        leave()

    runtime = scripted([call("leave"), call("aleave")], "Done", "Still here")
    assert (
        results(via.call(runtime, "invoke", "Hi", tools=[leave, aleave]))
        == ["The tool raised SystemExit."] * 2
    )
    assert via.call(runtime, "generate_text", "Hi") == "Still here"


def test_alone_never_overlaps_a_thread_that_timed_out(via):
    started, end = [], threading.Event()

    @tool(alone=True, timeout=0.05)
    def hold(n: int):
        started.append(n), end.wait(10)

    def once_it_has_ended(request):
        end.set(), time.sleep(0.2)
        return call("hold", n=3)

    runtime = scripted([call("hold", n=1), call("hold", n=2), call("add", a=1)], once_it_has_ended, "Done")
    texts = results(via.call(runtime, "invoke", "Hi", tools=[hold, add]))
    assert started == [1, 3] and all("did not run" in text for text in texts[1:3])


@pytest.mark.parametrize(
    "wrap", [lambda t: t, lambda t: functools.partial(t, b=2), lambda t: functools.wraps(t)(lambda a: t(a))]
)
def test_wrapping_a_tool_cannot_drop_its_rules(wrap):
    with pytest.raises(errors.ConfigurationError, match="apply @tool last"):
        tool(wrap(tool(add, requires_approval=True)))


@pytest.mark.parametrize(
    "options", [{"requires_approval": False}, {"requires_approval": [add]}, {"deny": [add]}]
)
def test_policy_takes_names(options):
    with pytest.raises(errors.ConfigurationError, match="names of tools"):
        ToolPolicy(**options)
