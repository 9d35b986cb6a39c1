"""Groq sends an error where its model wrote a bad call or bad JSON. The run goes on as on any provider."""

import json

import pytest
from pydantic import BaseModel

from praval import Retry, errors, tool
from praval.models import ToolCall, ToolSpec
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import chat_chunk, say

GROQ = "groq:openai/gpt-oss-120b"
GOOD_CALL = say(Reply(tool_calls=[ToolCall(id="c1", name="pay", arguments={"amount": 5})]))


def refusal(written, code="tool_use_failed", message="Failed to call a function.", after=()):
    error = {"message": message, "type": "invalid_request_error", "code": code, "failed_generation": written}

    def answer(request):
        if request.json.get("stream"):
            return Response([*after, sse({"error": {**error, "status_code": 400}}, "error")])
        return as_json({"error": error}, 400)

    return answer


def call_text(name="pay", **arguments):
    return json.dumps({"name": name, "arguments": arguments})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int = 1) -> str:
        paid.append(amount)
        return "Paid"

    return pay


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (refusal(call_text(amount="lots")), "Invalid arguments"),
        (refusal(call_text("refund", amount=9)), "no tool named 'refund'"),
        (refusal('{"name": "pay", "arguments": {"amount": 9'), "not readable"),
        (refusal('<function=pay{"amount": 9}</function>'), "not readable"),
        (refusal('{"amount": 9}'), "not readable"),
        (refusal(""), "not readable"),
        (refusal("We should pay.", "output_parse_failed"), "not readable"),
    ],
)
def test_model_is_told_and_the_run_goes_on(via, streamed, server, connect, pay, paid, reply, told):
    server.queue(reply, GOOD_CALL, say("Done"))
    response = via.answer(connect(GROQ, retry=Retry(attempts=1)), streamed, tools=[pay])
    assert (response.content, paid) == ("Done", [5])
    *_, asked, result = server.requests[1].json["messages"]
    assert result["tool_call_id"] == asked["tool_calls"][0]["id"] and told in result["content"]
    assert isinstance(json.loads(asked["tool_calls"][0]["function"]["arguments"]), dict)
    assert response.attempts[0].charged.input_tokens > 0 and not response.usage.complete


def test_refused_call_that_is_valid_still_needs_approval(streamed, server, connect, pay, paid):
    server.queue(refusal(call_text(amount=9)))
    runtime, tools = connect(GROQ), [tool(pay, requires_approval=True)]
    try:
        pending = SYNC.answer(runtime, streamed, tools=tools)
    except errors.InterventionRequired as pause:
        pending = pause.partial
    assert (pending.finish_reason, paid) == ("paused", [])


def streamed_call(arguments):
    return chat_chunk(
        tool_calls=[{"index": 0, "id": "c0", "function": {"name": "pay", "arguments": arguments}}]
    )


def test_call_that_streamed_before_the_refusal_runs_once(server, connect, pay, paid):
    both = f"[{call_text(amount=2)}, {call_text(amount='lots')}]"
    server.queue(refusal(both, after=[streamed_call('{"amount": 2}')]), say("Done"))
    assert SYNC.stream(connect(GROQ), tools=[pay]).response.content == "Done" and paid == [2]


def test_call_whose_arguments_never_came_does_not_run_on_its_defaults(server, connect, pay, paid):
    server.queue(refusal(call_text(amount="lots"), after=[streamed_call("")]))
    assert isinstance(SYNC.stream(connect(GROQ), tools=[pay]).error, errors.InvalidResponseError)
    assert not paid


def test_model_that_never_learns_meets_the_round_limit(server, connect, pay):
    server.default = refusal("<function=pay")
    with pytest.raises(errors.ToolRoundLimitError):
        connect(GROQ).invoke("Hi", tools=[pay], max_tool_rounds=2)
    assert len(server.requests) == 3


def test_prose_in_place_of_a_required_call(streamed, server, connect, pay):
    message = "Tool choice is required, but model did not call a tool"
    server.queue(refusal("Maybe", message=message, after=[chat_chunk("May")]))
    with pytest.raises(errors.ToolChoiceError) as raised:
        SYNC.answer(connect(GROQ), streamed, tools=[pay], tool_choice="required")
    assert raised.value.partial.content == "Maybe"


def test_call_where_none_is_allowed_is_sampled_again(streamed, server, connect, pay, paid):
    server.queue(refusal(call_text(amount=9)), say("Fine"))
    response = SYNC.answer(connect(GROQ), streamed, tools=[pay], tool_choice="none")
    assert (response.content, paid) == ("Fine", [])


class Depth(BaseModel):
    metres: int


def test_refused_json_is_asked_for_again(streamed, server, connect):
    server.queue(refusal('{"metres": "deep"}', "json_validate_failed"), say('{"metres": 41}'))
    assert SYNC.answer(connect(GROQ), streamed, response_schema=Depth, max_reasks=1).parsed.metres == 41
    assert "does not fit" in server.sent_json["messages"][-1]["content"]


def test_json_that_met_the_output_limit_says_so(server, connect):
    server.queue(refusal("max completion tokens reached before a valid document", "json_validate_failed"))
    with pytest.raises(errors.StructuredOutputError, match="max_output_tokens"):
        connect(GROQ).invoke("Hi", response_schema=Depth)


@pytest.mark.parametrize("beside_own_tools", [False, True])
def test_refused_call_reaches_the_caller_only_if_it_fits(server, connect, pay, beside_own_tools):
    schema = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
    tools = [ToolSpec("mail", parameters=schema), *([pay] if beside_own_tools else [])]
    server.queue(refusal(call_text("mail", to="Ann")), refusal(call_text("mail", to=7)))
    assert connect(GROQ).invoke("Hi", tools=tools).tool_calls[0].arguments == {"to": "Ann"}
    with pytest.raises(errors.InvalidResponseError, match="does not fit"):
        connect(GROQ).invoke("Hi", tools=tools)
