"""What we send is what the vendors' own request types allow."""

import collections.abc
import json
import types
import typing

import pytest
import typing_extensions
from pydantic import BaseModel

from praval import ContentPart, ModelMessage, ToolSpec
from praval.models import ToolCall
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.speakers import say

PNG = b"\x89PNG\r\n\x1a\n pixels"
TOOL = ToolSpec(
    "look", "Look.", {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
)


class Answer(BaseModel):
    city: str


def fits(value, kind):
    """Like pydantic, but unknown keys fail and iterables are checked at once."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind)
        marked = typing_extensions.get_type_hints(kind, include_extras=True)
        required = {name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required}
        keys_fit = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return keys_fit and all(fits(item, hints[name]) for name, item in value.items())
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin is not None:
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return kind in (object, typing.Any) or isinstance(value, (int, float) if kind is float else kind)


def openai_chat(payload):
    from openai.types.chat.completion_create_params import CompletionCreateParams

    return fits(payload, CompletionCreateParams)


def openai_responses(payload):
    from openai.types.responses.response_create_params import ResponseCreateParams

    return fits(payload, ResponseCreateParams)


def anthropic(payload):
    from anthropic.types.message_create_params import MessageCreateParams

    return fits(payload, MessageCreateParams)


def gemini(payload):
    from google.genai import types as google

    class Request(BaseModel, extra="forbid"):
        contents: list[google.Content]
        systemInstruction: google.Content | None = None
        generationConfig: google.GenerationConfig | None = None
        tools: list[google.Tool] = []
        toolConfig: google.ToolConfig | None = None

    # The SDK reads a signature as base64, which the scripted one is not.
    return Request.model_validate_json(json.dumps(payload).replace("SIGNED-gemini", "U0lHTkVE")).contents


def cohere(payload):
    from cohere.v2.client import V2Client
    from pydantic import TypeAdapter

    def no_extras(value):
        if isinstance(value, BaseModel):
            return not value.model_extra and all(no_extras(item) for _, item in value)
        return not isinstance(value, list) or all(map(no_extras, value))

    hints = typing.get_type_hints(V2Client.chat) | {"stream": bool}
    return all(no_extras(TypeAdapter(hints[name]).validate_python(value)) for name, value in payload.items())


SAMPLING = {"temperature": 0.5, "top_p": 0.5, "max_output_tokens": 5000}
PENALTIES = {"presence_penalty": 0.5, "frequency_penalty": 0.5}
VENDORS = {
    "openai-chat:test": (openai_chat, SAMPLING | PENALTIES | {"seed": 1, "stop": "END"}),
    "openai:gpt-6-sol": (openai_responses, SAMPLING | {"reasoning": "off", "prompt_cache": "long"}),
    "anthropic:claude-opus-4-6": (anthropic, {"stop": "END", "prompt_cache": "long", "reasoning": 2000}),
    "gemini:test": (gemini, SAMPLING | {"top_k": 5, "seed": 1, "stop": "END", "reasoning": 2000}),
    "cohere:test": (cohere, SAMPLING | PENALTIES | {"top_k": 5, "seed": 1, "stop": "END", "reasoning": 2000}),
}


@pytest.mark.parametrize("model", VENDORS)
def test_payloads_fit_the_vendors_types(server, connect, streamed, model):
    (valid, settings), runtime = VENDORS[model], connect(model)
    can = runtime.capabilities
    media = [ContentPart.image(PNG), ContentPart.image("https://example.com/a.png")]
    media += [
        ContentPart.file(b"%PDF-1.7", filename="a.pdf"),
        ContentPart.file(b"Hi", "text/plain"),
    ] * can.file_input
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
        assert valid(request.json), request.json


def test_the_check_can_fail():
    message = {"role": "user", "content": "Hi"}
    assert openai_chat({"model": "m", "messages": [message]})
    assert not openai_chat({"model": "m", "messages": [message | {"extra": 1}]})
    assert not anthropic({"model": "m", "messages": [message]})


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
