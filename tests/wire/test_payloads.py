"""What we send is what the vendors' own request types allow."""

import json

import pytest
from pydantic import BaseModel

from praval import ContentPart, ModelMessage, ToolSpec
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.speakers import say
from tests.support.strict import Sent, shapes

PNG = b"\x89PNG\r\n\x1a\n pixels"
TOOL = ToolSpec(
    "look", "Look.", {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
)


class Answer(BaseModel):
    city: str


SAMPLING = {"temperature": 0.5, "top_p": 0.5, "max_output_tokens": 5000}
PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": 0.5}
VENDORS = {
    "openai-chat:test": (shapes.fits_openai_chat, SAMPLING | PENALTIES | {"seed": 1, "stop": "END"}),
    "openai:gpt-6-sol": (
        shapes.fits_openai_responses,
        SAMPLING | {"reasoning": "off", "prompt_cache": "long"},
    ),
    "anthropic:claude-opus-4-6": (
        shapes.fits_anthropic,
        {"stop": "END", "prompt_cache": "long", "reasoning": 2000},
    ),
    "gemini:test": (shapes.fits_gemini, SAMPLING | {"top_k": 5, "seed": 1, "stop": "END", "reasoning": 2000}),
    "cohere:test": (
        shapes.fits_cohere,
        SAMPLING | PENALTIES | {"top_k": 5, "seed": 1, "stop": "END", "reasoning": 2000},
    ),
}


@pytest.mark.parametrize("model", VENDORS)
def test_payloads_fit_the_vendors_types(server, connect, streamed, model):
    (valid, settings), runtime = VENDORS[model], connect(model)
    can = runtime.capabilities
    media = [ContentPart.image(PNG), ContentPart.image("https://example.com/a.png")]
    if can.file_input and "application/pdf" in can.media_types:
        media.append(ContentPart.file(b"%PDF-1.7", filename="a.pdf"))
    if can.file_input:
        media.append(ContentPart.file(b"Hi", "text/plain"))
    media += [ContentPart.audio(b"RIFF1234WAVE")] * can.audio_input
    foreign = ToolCall(id="functions.look:0", name="look", arguments={"at": "it"})
    history = [
        ModelMessage(role="system", content="Be brief."),
        ModelMessage(role="user", content=["What is this?", *media]),
        ModelMessage(role="assistant", content="Looking.", tool_calls=[foreign]),
        ModelMessage(role="tool", tool_call_id=foreign.id, content=["A picture", media[0]]),
    ]
    calls = [ToolCall(id=name, name="look", arguments={"at": name}) for name in "ab"]
    server.default = say(Reply("Once more.", calls, reasoning="" if "chat" in model else "Hm"))
    history += SYNC.answer(runtime, streamed, history, tools=[TOOL], **settings).messages
    history += [
        ModelMessage(role="tool", tool_call_id=c.id, content="No", is_error=c.id == "a") for c in calls
    ]
    for choice in {"auto", "required", "look" if "named" in can.tool_choices else "auto"}:
        SYNC.answer(runtime, streamed, history, tools=[TOOL], tool_choice=choice)
    server.default = say('{"city": "Paris"}')
    SYNC.answer(runtime, streamed, history, tools=[TOOL], tool_choice="none")
    for reasoning in ("off", "high", True):
        SYNC.answer(runtime, streamed, history, response_schema=Answer, reasoning=reasoning)
    for request in server.requests:
        # Google's SDK reads a signature as base64, which the scripted one is not.
        body = json.loads(request.body.replace(b"SIGNED-gemini", b"U0lHTkVE"))
        assert valid(Sent(*model.split(":"), body)), body


def test_nothing_is_sent_that_the_caller_did_not_set(server, connect, any_model):
    server.queue(say("Fine"))
    connect(any_model).invoke("Hi")
    assert not any(word in server.requests[0].body for word in (b"temperature", b"top", b"effort", b"think"))


def test_sampling_uses_the_anthropic_version_that_takes_it(server, connect):
    server.default, runtime = say("Fine"), connect("anthropic:claude-haiku-4-5-20251001")
    runtime.invoke("Hi"), runtime.invoke("Hi", temperature=0)
    assert [r.headers["anthropic-version"] for r in server.requests] == ["2026-10-21", "2023-06-01"]
    assert (server.sent_json["max_tokens"], server.sent_json["stream"]) == (64_000, True)


@pytest.mark.parametrize(
    ("model", "field"),
    [("openai-chat:m", "max_completion_tokens"), ("vllm:m", "max_tokens"), ("deepseek:m", "max_tokens")],
)
def test_output_limit_goes_in_the_field_that_is_read(server, connect, model, field):
    server.queue(say("Fine"))
    connect(model).invoke("Hi", max_output_tokens=7)
    assert {key: value for key, value in server.sent_json.items() if "max" in key} == {field: 7}


@pytest.mark.parametrize(
    ("model", "setting", "sent"),
    [
        ("anthropic:m", True, {"cache_control": {"type": "ephemeral", "ttl": "5m"}}),
        ("anthropic:m", "long", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
        ("openai:gpt-6.2-sol", "long", {"prompt_cache_options": {"ttl": "12h"}}),
        ("openrouter:anthropic/claude", True, {"cache_control": {"type": "ephemeral"}}),
        ("gemini:m", True, {}),
    ],
)
def test_prompt_cache(server, connect, model, setting, sent):
    server.queue(say("Fine"))
    connect(model).invoke("Hi", prompt_cache=setting)
    assert {key: value for key, value in server.sent_json.items() if "cache" in key} == sent


def test_provider_options_merge_and_reach_only_their_provider(server, connect):
    server.queue(say("Fine"))
    options = {
        "openai": {"tools": [{"type": "web_search"}], "reasoning": {"summary": None}},
        "gemini": {"x": 1},
    }
    connect("openai:m").invoke("Hi", tools=[TOOL], reasoning="low", provider_options=options)
    sent = server.sent_json
    assert [tool["type"] for tool in sent["tools"]] == ["function", "web_search"]
    assert sent["reasoning"] == {"effort": "low"} and "x" not in sent and sent["store"] is False


def test_a_tool_that_is_in_the_request_and_in_its_options_is_sent_once(server, connect):
    server.queue(say("Fine"), say("Fine"))
    runtime = connect("openai:m")
    runtime.invoke("Hi", tools=[TOOL])
    [ours] = server.sent_json["tools"]
    runtime.invoke("Hi", tools=[TOOL], provider_options={"openai": {"tools": [ours, {"type": "web_search"}]}})
    assert server.sent_json["tools"] == [ours, {"type": "web_search"}]
