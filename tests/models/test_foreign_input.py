"""Histories and tools as other clients write them, with the SDKs' own objects."""

import base64
import copy
import json
from contextlib import suppress

import anthropic.types
import mcp.types
import pytest
from google.genai import types as gemini
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import responses
from openai.types.chat import ChatCompletion, ChatCompletionMessage

from praval import Agent, ContentPart, ModelMessage, ModelRequest, ToolSpec, errors
from praval.models import ToolCall
from tests.cli.test_cli import praval
from tests.support.interfaces import SYNC
from tests.support.speakers import say

PNG = b"\x89PNG...."
PDF = b"%PDF-1.7"
ASK = {"role": "user", "content": "Weather?"}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
FUNCTION = {"name": "weather", "arguments": '{"city": "Rome", "day": null}'}
CALL = {"id": "call_1", "type": "function", "function": FUNCTION}
OUR_CALL = ToolCall(id="call_1", name="weather", arguments={"city": "Rome", "day": None})
CITATION = {"start_index": 0, "end_index": 2, "title": "A", "url": "https://example.com"}
THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "c2ln"}
MARK = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = ToolSpec("weather", "Tell it.", SCHEMA)


def encoded(data):
    return base64.b64encode(data).decode()


def read(*messages):
    return ModelRequest(messages=messages).messages


def refusal(**fields):
    with pytest.raises(errors.InvalidRequestError) as raised:
        ModelRequest(**{"messages": "Hi"} | fields)
    return str(raised.value)


def sent(server, runtime, history, **fields):
    server.queue(say("Fine"))
    SYNC.invoke(runtime, history, tools=[WEATHER], **fields)
    return server.sent_json


@pytest.fixture(params=["object", "model_dump", "to_dict", "json"])
def form(request):
    """Each way in which people put an SDK's object in a history."""
    return {
        "object": lambda message: message,
        "model_dump": lambda message: message.model_dump(),
        "to_dict": lambda message: message.to_dict(),
        "json": lambda message: json.loads(message.model_dump_json()),
    }[request.param]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"content": "Hi"}, {"content": "Hi"}),
        ({"refusal": "I cannot."}, {"content": "I cannot."}),
        (
            {"content": "Hi", "annotations": [{"type": "url_citation", "url_citation": CITATION}]},
            {"content": "Hi"},
        ),
        ({"tool_calls": [CALL]}, {"tool_calls": [OUR_CALL]}),
        (
            {"tool_calls": [CALL | {"function": FUNCTION | {"arguments": '{"city": '}}]},
            {"tool_calls": [ToolCall(id="call_1", name="weather", malformed_arguments='{"city": ')]},
        ),
        ({"content": "Hi", "reasoning_content": "Hm."}, {"content": "Hi", "reasoning": "Hm."}),
    ],
)
def test_message_of_the_openai_sdk(form, written, expected):
    message = form(ChatCompletionMessage(role="assistant", **written))
    ours = ModelMessage(role="assistant", **expected)
    assert read(ASK, message)[1] == ours
    assert ModelMessage.model_validate(message) == ours
    if isinstance(message, dict):
        assert ModelMessage(**message) == ours


def test_sdk_history_is_sent_as_a_plain_one_is(server, connect, any_model):
    message = ChatCompletionMessage(role="assistant", content="Wait.", tool_calls=[CALL])
    runtime = connect(any_model)
    plain = sent(
        server, runtime, [ASK, {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}, RESULT]
    )
    rebuilt = {"role": "assistant", "content": message.content, "tool_calls": message.tool_calls}
    for history in ([ASK, message, RESULT], (ASK, rebuilt, RESULT), iter([ASK, message, RESULT])):
        assert sent(server, runtime, history) == plain


def test_agent_goes_on_from_an_sdks_history(via, server, connect, form, tmp_path):
    agent = Agent("forecaster", connect(), tools=[WEATHER])
    agent.history = [ASK, form(ChatCompletionMessage(role="assistant", tool_calls=[CALL]))]
    server.queue(say("It is sunny."))
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"}
    assert via.call(agent, "chat", iter([result])) == "It is sunny."
    assert server.sent_json["messages"][2] == RESULT
    agent.save(tmp_path / "history.json")
    agent.load(tmp_path / "history.json")
    assert [message.role for message in agent.history] == ["user", "assistant", "tool", "assistant"]


def test_map_reads_a_dumped_history(server, tmp_path):
    answer = ChatCompletionMessage(role="assistant", content="Sunny").model_dump()
    again = {"role": "user", "content": [{"type": "input_text", "text": "Sure?"}]}
    source = tmp_path / "in.jsonl"
    source.write_text(json.dumps({"messages": [ASK, answer | {"provider_specific_fields": None}, again]}))
    server.queue(say("Yes"))
    output = str(tmp_path / "out.jsonl")
    status, _, said = praval(
        "map", str(source), "-o", output, "-m", "openai-chat:test", "--base-url", server.url
    )
    assert status == 0, said
    assert [message["content"] for message in server.sent_json["messages"]] == ["Weather?", "Sunny", "Sure?"]


def test_dump_of_litellm_keeps_its_signed_thinking(server, connect):
    dump = {
        "content": "Wait.",
        "role": "assistant",
        "tool_calls": [CALL | {"index": 1}],
        "function_call": None,
        "images": [],
        "reasoning_content": "Look it up.",
        "thinking_blocks": [THINKING],
        "provider_specific_fields": {"citations": None, "thinking_blocks": [THINKING]},
    }
    history = [ASK, dump, RESULT]
    untouched = copy.deepcopy(history)
    assert read(*history)[1].reasoning == "Look it up."
    assert sent(server, connect("anthropic:test"), history)["messages"][1]["content"] == [
        THINKING,
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "call_1", "name": "weather", "input": OUR_CALL.arguments},
    ]
    assert "c2ln" not in json.dumps(sent(server, connect("gemini:test"), history))
    assert history == untouched


@pytest.mark.parametrize(
    "signed",
    [
        {"provider_specific_fields": {"thought_signature": "c2ln"}},
        {"extra_content": {"google": {"thought_signature": "c2ln"}}},
    ],
)
def test_signature_of_gemini_goes_back_to_gemini(server, connect, signed):
    dump = {"role": "assistant", "content": "Wait.", "tool_calls": [CALL | signed]}
    text, call = sent(server, connect("gemini:test"), [ASK, dump, RESULT])["contents"][1]["parts"]
    assert text == {"text": "Wait."}
    assert call["thoughtSignature"] == "c2ln" and call["functionCall"]["args"] == OUR_CALL.arguments


def test_other_reasoning_in_a_dump_goes_back_to_its_provider(server, connect):
    dump = {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    history = [ASK, dump | {"reasoning_items": [item]}, RESULT]
    thought, words, call = sent(server, connect("openai:test"), history)["input"][1:4]
    assert (thought, words["content"], call["call_id"]) == (item, "Wait.", "call_1")
    assert json.loads(call["arguments"]) == OUR_CALL.arguments
    for model, name, value in [
        ("openrouter:test", "reasoning_details", [{"type": "reasoning.encrypted", "data": "c2ln"}]),
        ("deepseek:deepseek-v4-pro", "reasoning_content", "Look it up."),
    ]:
        runtime = connect(model, capabilities={"tools": True})
        assert sent(server, runtime, [ASK, dump | {name: value}, RESULT])["messages"][1][name] == value


def test_items_of_the_responses_api(server, connect, form):
    thought = {"type": "summary_text", "text": "Look it up."}
    words = {"type": "output_text", "text": "Wait.", "annotations": [{"type": "url_citation", **CITATION}]}
    output = [
        responses.ResponseReasoningItem(
            type="reasoning", id="rs_1", summary=[thought], encrypted_content="c2ln"
        ),
        responses.ResponseOutputMessage(
            type="message", id="msg_1", role="assistant", status="completed", content=[words]
        ),
        responses.ResponseFunctionToolCall(type="function_call", id="fc_1", call_id="call_1", **FUNCTION),
    ]
    history = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]},
        *map(form, output),
        {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"},
    ]
    asked, turn, result = read(*history)
    assert (asked, result) == (ModelMessage(**ASK), ModelMessage(**RESULT))
    assert (turn.text, turn.reasoning, turn.tool_calls) == ("Wait.", "Look it up.", [OUR_CALL])
    assert sent(server, connect("openai:test"), history)["input"][1:4] == [item.to_dict() for item in output]


def test_blocks_of_anthropic(server, connect, form):
    use = {"type": "tool_use", "id": "call_1", "name": "weather", "input": OUR_CALL.arguments}
    blocks = [THINKING, {"type": "text", "text": "Wait."}, use]
    reply = anthropic.types.Message(
        type="message",
        id="msg_1",
        role="assistant",
        model="test",
        content=blocks,
        stop_reason="tool_use",
        usage={"input_tokens": 1, "output_tokens": 1},
    )
    failed = {"type": "tool_result", "tool_use_id": "call_1", "content": "No such city", "is_error": True}
    after = {"role": "user", "content": [failed, {"type": "text", "text": "Try again."}]}
    for turn in (form(reply), {"role": "assistant", "content": [*map(form, reply.content)]}):
        assert read(ASK, turn, after)[2:] == [
            ModelMessage(role="tool", tool_call_id="call_1", content="No such city", is_error=True),
            ModelMessage(role="user", content="Try again."),
        ]
        assert sent(server, connect("anthropic:test"), [ASK, turn, after])["messages"][1]["content"] == blocks


def test_calls_without_ids_are_matched_to_their_results():
    legacy = read({"role": "assistant", "function_call": FUNCTION}, {"role": "function", "name": "weather"})
    assert legacy[1].role == "tool" and legacy[1].tool_call_id == legacy[0].tool_calls[0].id
    calls = [{"function": {"name": name, "arguments": {}}} for name in "ab"]
    turn, *results = read(
        {"role": "assistant", "tool_calls": calls}, *({"role": "tool", "tool_name": name} for name in "ba")
    )
    assert [result.tool_call_id for result in results] == [call.id for call in reversed(turn.tool_calls)]


@pytest.mark.parametrize(
    ("part", "ours"),
    [
        ({"type": "input_text", "text": "a"}, ContentPart.from_text("a")),
        ({"type": "output_text", "text": "a", "annotations": [], "logprobs": []}, ContentPart.from_text("a")),
        ({"type": "refusal", "refusal": "a"}, ContentPart.from_text("a")),
        (
            {
                "type": "input_image",
                "image_url": f"data:;base64,{encoded(PNG)}",
                "detail": "low",
                "file_id": None,
            },
            ContentPart(type="image", data=PNG, detail="low"),
        ),
        (
            {"type": "input_file", "filename": "a.pdf", "file_data": encoded(PDF)},
            ContentPart.file(PDF, filename="a.pdf"),
        ),
        ({"type": "file", "file": {"file_data": f"data:;base64,{encoded(PDF)}"}}, ContentPart.file(PDF)),
        (
            {"type": "input_file", "file_url": "https://example.com/a.pdf"},
            ContentPart.file("https://example.com/a.pdf"),
        ),
        (
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(PNG)}},
            ContentPart.image(PNG),
        ),
        (
            {"type": "document", "title": "a", "source": {"type": "text", "data": "Words"}},
            ContentPart.file(b"Words", "text/plain", filename="a"),
        ),
    ],
)
def test_parts(part, ours):
    assert ModelMessage(role="user", content=[part]).content == [ours]


def test_cache_marks_turn_the_prompt_cache_on(server, connect):
    part = {"type": "text", "text": "Rules"}
    marked = [{"role": "system", "content": [part | MARK]}, ASK]
    assert sent(server, connect("anthropic:test"), marked)["cache_control"]["ttl"] == "5m"
    assert ModelRequest(messages=marked, prompt_cache=False).prompt_cache is False
    for_an_hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert ModelRequest(messages=[ASK | for_an_hour, ASK | MARK]).replace(seed=1).prompt_cache == "long"
    assert ModelRequest(messages="Hi", tools=[{"name": "weather", **MARK}]).prompt_cache == "short"
    with pytest.raises(errors.InvalidRequestError, match="set prompt_cache"):
        ModelMessage(**marked[0])


COMPLETION = ChatCompletion(id="1", object="chat.completion", created=0, model="test", choices=[])


@pytest.mark.parametrize(
    ("message", "cure"),
    [
        ({"role": "usr", "content": "Hi"}, "'user'"),
        ({"content": "Hi"}, "no role"),
        ({"role": "user", "contnet": "Hi"}, "Did you mean 'content'"),
        ({"role": "user", "parts": [{"text": "Hi"}]}, "Did you mean 'content'"),
        ({"role": "tool", "content": {"degrees": 20}}, "write it as text"),
        ({"role": "assistant", "audio": {"id": "audio_1"}}, "transcript"),
        ({"role": "assistant", "images": [{"type": "image_url"}]}, "images: unknown name"),
        ({"role": "assistant", "tool_calls": [{"id": "1", "type": "custom", "custom": {}}]}, "custom tool"),
        ({"role": "user", "content": [{"type": "input_image", "file_id": "file-1"}]}, "the file itself"),
        ({"role": "user", "content": [{"type": "video_url", "video_url": {}}]}, "'video_url'"),
        ({"type": "web_search_call", "id": "ws_1"}, "'web_search_call'"),
        (COMPLETION, "choices[0].message"),
        ([ASK], "extend()"),
        ("Hi", "a role and content"),
    ],
)
def test_what_has_no_reading_is_refused_with_the_cure(message, cure):
    said = refusal(messages=[ASK, message], temperature=-1)
    assert "messages[1]" in said and cure in said and "temperature" in said


def test_parts_in_an_iterator_are_not_lost_on_a_second_reading():
    history = [{"role": "user", "content": iter(["Hi"])}, ChatCompletionMessage(role="assistant")]
    assert "give a list" in refusal(messages=history)


def test_wrong_message_is_an_invalid_request():
    with pytest.raises(errors.InvalidRequestError, match=r"^role: Input should be 'system'"):
        ModelMessage(role="usr")


_WORDS = st.sampled_from(
    [
        *("role", "content", "type", "text", "tool_calls", "function", "id", "name", "arguments", "source"),
        *(
            "thinking_blocks",
            "signature",
            "provider_specific_fields",
            "citations",
            "summary",
            "cache_control",
        ),
        *("user", "assistant", "tool", "message", "reasoning", "thinking", "tool_use", "tool_result"),
        *("function_call", "document", "parameters", "properties", "OBJECT", "functionCallingConfig"),
    ]
)
_JUNK = st.recursive(
    _WORDS | st.sampled_from([None, 1, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=4),
    max_leaves=8,
)
_SEEDS = [
    *({"role": role} for role in ("user", "assistant", "tool")),
    {"role": "assistant", "thinking_blocks": [THINKING], "tool_calls": [CALL]},
    {"type": "reasoning", "encrypted_content": "c2ln"},
    {"type": "document", "source": {}},
    {"name": "weather"},
    {"type": "OBJECT"},
    {},
]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.sampled_from(_SEEDS), st.dictionaries(_WORDS, _JUNK, max_size=3))
def test_any_shape_is_read_or_is_an_invalid_request(seed, changes):
    shape = seed | changes
    for fields in (
        {"messages": [shape]},
        {"messages": [{"role": "assistant", "content": [shape], "tool_calls": [CALL]}]},
        {"messages": "Hi", "tools": [shape]},
        {"messages": "Hi", "tools": [{"name": "weather", "parameters": shape}]},
        {"messages": "Hi", "tool_choice": shape},
    ):
        with suppress(errors.InvalidRequestError):
            messages = ModelRequest(**fields).messages
            assert read(*(json.loads(message.model_dump_json()) for message in messages)) == messages


NAMED = {"name": "weather", "description": "Tell it."}
IN_CAPITALS = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": NAMED | {"parameters": SCHEMA}},
        {"type": "function", **NAMED, "parameters": SCHEMA, "strict": False},
        responses.FunctionTool(type="function", parameters=SCHEMA, strict=None, **NAMED),
        NAMED | {"input_schema": SCHEMA},
        NAMED | {"type": "custom", "input_schema": SCHEMA},
        {"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}},
        {"function_declarations": [NAMED | {"parameters": IN_CAPITALS}]},
        gemini.Tool(function_declarations=[NAMED | {"parameters": IN_CAPITALS}]),
        gemini.Tool(function_declarations=[NAMED | {"parameters_json_schema": SCHEMA}]),
        mcp.types.Tool(input_schema=SCHEMA, title="Weather", **NAMED),
    ],
)
def test_function_in_any_vendors_shape(tool):
    assert ModelRequest(messages="Hi", tools=[tool]).tools == [WEATHER]
    assert ModelRequest(messages=[ASK | {"id": "1"}], tools=iter([tool])).tools == [WEATHER]


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 5},
        {"type": "web_search"},
        {"type": "mcp", "server_label": "shop"},
        {"type": "custom", "name": "sql", "description": "Takes free text."},
        {"type": "builtin_function", "function": {"name": "$web_search"}},
        {"google_search": {}},
        {"functionDeclarations": [NAMED], "codeExecution": {}},
        gemini.Tool(google_search={}),
    ],
)
def test_providers_own_tool_is_refused_with_the_cure(tool):
    assert "provider_options" in refusal(tools=[tool])


def test_providers_own_tool_joins_the_functions_through_provider_options(server, connect):
    search = {"type": "web_search_20250305", "name": "web_search"}
    tools = sent(server, connect("anthropic:test"), "Hi", provider_options={"anthropic": {"tools": [search]}})
    assert [tool["name"] for tool in tools["tools"]] == ["weather", "web_search"]


@pytest.mark.parametrize(
    ("choice", "ours"),
    [
        ({"type": "function", "function": {"name": "weather"}}, "weather"),
        ({"type": "function", "name": "weather"}, "weather"),
        ({"type": "tool", "name": "weather", "disable_parallel_tool_use": False}, "weather"),
        ({"tool": {"name": "weather"}}, "weather"),
        ({"function_calling_config": {"mode": "ANY", "allowed_function_names": ["weather"]}}, "weather"),
        ({"functionCallingConfig": {"mode": "NONE"}}, "none"),
        ({"type": "any"}, "required"),
        ({"auto": {}}, "auto"),
    ],
)
def test_choice_in_any_vendors_shape(choice, ours):
    assert ModelRequest(messages="Hi", tool_choice=choice).tool_choice == ours


@pytest.mark.parametrize(
    ("choice", "cure"),
    [
        ({"type": "mcp", "server_label": "shop", "name": "weather"}, "provider_options"),
        ({"type": "custom", "name": "weather"}, "provider_options"),
        ({"type": "web_search"}, "provider_options"),
        ({"type": "tool", "name": "weather", "disable_parallel_tool_use": True}, "provider_options"),
        ({"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["a", "b"]}}, "provider_options"),
        ({"type": "function", "name": "none"}, "rename"),
    ],
)
def test_choice_that_would_lose_its_meaning_is_refused(choice, cure):
    assert cure in refusal(tool_choice=choice)
