"""Reasoning, the state that providers attach to it, usage, and turns that go on."""

import itertools
import json
import random

import pytest

from praval import ModelMessage, ToolSpec
from praval.models import ToolCall, Usage
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import MODELS, chat_chunk, chat_end, gemini_chunk, say

HI = {"role": "user", "content": "Hi"}
TOOLS = [ToolSpec("read")]


def continued(runtime, response):
    """Send the response back, by way of JSON, with a result for each call."""
    saved = json.loads(json.dumps([message.model_dump() for message in response.messages], sort_keys=True))
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Done"} for call in response.tool_calls]
    return runtime.invoke([HI, *saved, *(results or [HI])], tools=TOOLS)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_goes_back_in_the_field_it_came_in(via, server, connect, field):
    server.queue(Response([chat_chunk(**{field: "Hm"}), chat_chunk("Yes"), chat_end()]), say("More"))
    streamed = via.stream(runtime := connect())
    assert [event.delta for event in streamed.of("reasoning_delta")] == ["Hm"]
    continued(runtime, streamed.response)
    assert server.sent_json["messages"][1] == {"role": "assistant", "content": "Yes", field: "Hm"}


@pytest.mark.parametrize(
    ("mode", "written", "reasoning", "text"),
    [
        ("both", "<think>hm</think>Yes", "hm", "Yes"),
        (
            "both",
            "\n<think>a < b </th</think>\n\nYes <think>no</think>",
            "a < b </th",
            "Yes <think>no</think>",
        ),
        ("both", "<th", "", "<th"),
        ("both", " <thin air", "", " <thin air"),
        ("both", "Write <think>x</think>", "", "Write <think>x</think>"),
        ("both", "<think>never done</thi", "never done</thi", ""),
        ("both", "hm</think>Yes", "", "hm</think>Yes"),
        ("closing", "hm</think>Yes", "hm", "Yes"),
        ("closing", "<think>hm</think>Yes", "hm", "Yes"),
        ("closing", "No tag at all", "", "No tag at all"),
        ("off", "<think>hm</think>Yes", "", "<think>hm</think>Yes"),
    ],
)
def test_think_tags_however_the_text_is_cut(server, connect, mode, written, reasoning, text):
    runtime, rng = connect("vllm:test", capabilities={"think_tags": mode}), random.Random(written)
    server.queue(say(written))
    whole = runtime.invoke("Hi")
    assert (whole.reasoning, whole.content) == (reasoning, text)
    for _ in range(25):
        cuts = [0, *sorted(rng.sample(range(len(written)), rng.randint(0, len(written)))), len(written)]
        server.queue(Response([*(chat_chunk(written[a:b]) for a, b in itertools.pairwise(cuts)), chat_end()]))
        streamed = SYNC.stream(runtime)
        assert (streamed.response.reasoning, streamed.response.content, streamed.text) == (
            reasoning,
            text,
            text,
        )


@pytest.mark.parametrize(
    ("model", "setting", "sent"),
    [
        ("openai:gpt-6.2-sol", "max", {"reasoning": {"effort": "max", "summary": "auto"}}),
        ("openai:gpt-6-luna", False, {"reasoning": {"effort": "none"}}),
        ("openai:gpt-4o", "off", {}),
        ("openai-chat:gpt-5.4", True, {"reasoning_effort": "medium"}),
        ("openrouter:m", 3000, {"reasoning": {"max_tokens": 3000}}),
        ("anthropic:claude-sonnet-5-5", "off", {"thinking": {"type": "between_tools"}}),
        ("anthropic:claude-haiku-4-5", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (
            "anthropic:claude-opus-5-6",
            "low",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "low"}},
        ),
        (
            "gemini:gemini-helium",
            "minimal",
            {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "MINIMAL"}}},
        ),
        (
            "gemini:gemini-2.5-flash-lite",
            "off",
            {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}},
        ),
        ("cohere:command-a-plus-05-2026", 500, {"thinking": {"type": "enabled", "token_budget": 500}}),
        ("ollama:m", True, {"think": True}),
    ],
)
def test_one_setting_in_each_providers_words(server, connect, model, setting, sent):
    server.default, runtime = say("Fine"), connect(model)
    runtime.invoke("Hi"), runtime.invoke("Hi", reasoning=setting)
    assert {
        key: value for key, value in server.sent_json.items() if key not in server.requests[0].json
    } == sent


def test_gemini_replays_each_signature_on_its_own_part(server, connect, streamed):
    parts = [{"functionCall": {"name": "read", "args": {"n": n}}} for n in (1, 2)]
    parts[0]["thoughtSignature"] = "c2ln+/=="
    reply = gemini_chunk(parts, finishReason="STOP")
    server.queue(Response([sse(reply)]) if streamed else as_json(reply), say("Done"))
    response = SYNC.answer(runtime := connect("gemini:test"), streamed, tools=TOOLS)
    continued(runtime, response)
    _, model, results = server.sent_json["contents"]
    for part, call in zip(parts, response.tool_calls, strict=True):
        part["functionCall"]["id"] = call.id
    assert model == {"role": "model", "parts": parts}
    assert [part["functionResponse"]["id"] for part in results["parts"]] == [
        c.id for c in response.tool_calls
    ]


def test_compatible_gemini_signature_stays_on_its_call_and_host(server, connect):
    extra = {"google": {"thought_signature": "SIGNED"}}
    calls = [{"id": id, "function": {"name": "read", "arguments": "{}"}} for id in "ab"]
    server.queue(
        Response([chat_chunk(tool_calls=[calls[0] | {"extra_content": extra}, calls[1]]), chat_end()])
    )
    server.default, options = say("Done"), {"capabilities": {"tools": True}}
    response = SYNC.stream(runtime := connect("openai-compatible:m", **options), tools=TOOLS).response
    continued(runtime, response)
    assert [call.get("extra_content") for call in server.sent_json["messages"][1]["tool_calls"]] == [
        extra,
        None,
    ]
    continued(connect("openai-compatible:m", base_url=f"http://localhost:{server.port}", **options), response)
    assert b"SIGNED" not in server.requests[-1].body


def test_anthropic_replays_every_block_but_empty_text(server, connect):
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "SIG"},
        {"type": "redacted_thinking", "data": "OPAQUE"},
        {"type": "text", "text": ""},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"z": 1, "a": 2.0}},
    ]
    server.queue(as_json({"content": blocks, "stop_reason": "tool_use"}), say("Done"))
    continued(runtime := connect("anthropic:test"), runtime.invoke("Hi", tools=TOOLS))
    assert server.sent_json["messages"][1]["content"] == [blocks[0], blocks[1], blocks[3]]


def test_responses_never_refers_to_reasoning_by_id_alone(server, connect):
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "OPAQUE"},
        {"type": "reasoning", "id": "rs_2", "summary": []},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "read", "arguments": "{}"},
    ]
    server.queue(as_json({"status": "completed", "output": items}), say("Done"))
    continued(runtime := connect("openai:test"), runtime.invoke("Hi", tools=TOOLS))
    assert server.sent_json["input"][1:3] == [items[0], items[2]]
    assert (server.sent_json["store"], server.sent_json["include"]) == (
        False,
        ["reasoning.encrypted_content"],
    )


@pytest.mark.parametrize("source", MODELS)
def test_conversation_moves_and_signatures_stay_home(server, connect, streamed, source):
    call = ToolCall(id="functions.read:" + "7" * 60, name="read", arguments={"n": 1})
    server.queue(say(Reply("Reading", [call], reasoning="Private thought")))
    server.default = say("Done")
    response = SYNC.answer(connect(MODELS[source]), streamed, tools=TOOLS)
    for name, model in (MODELS | {"mistral": "mistral:test"}).items():
        assert continued(connect(model), response).content == "Done"
        sent = server.requests[-1].body.decode()
        assert ("SIGNED" in sent) == (name == source and name in ("openai", "anthropic", "gemini"))
        assert ("Private thought" in sent) == (name == source) and "Reading" in sent
        assert ("skip_thought_signature_validator" in sent) == (name == "gemini" != source)
        assert (f'"{call.id}"' in sent) == (name in ("gemini", "cohere", "ollama"))


def test_edited_message_is_sent_as_edited(server, connect, any_model):
    server.default, runtime = say(Reply("Original", reasoning="Hm")), connect(any_model)
    edited = runtime.invoke("Hi").messages[0].model_copy(update={"content": "Edited"})
    runtime.invoke([HI, edited, HI])
    assert b"Edited" in server.requests[-1].body and b"Original" not in server.requests[-1].body


def test_late_system_message_is_kept(server, connect, any_model):
    server.default = say("Fine")
    connect(any_model).invoke(
        [HI, ModelMessage(role="assistant"), {"role": "developer", "content": "Rule"}, HI]
    )
    assert b"Rule" in server.requests[-1].body


def test_anthropic_usage_is_cumulative(via, server, connect):
    start = {
        "input_tokens": 5,
        "cache_read_input_tokens": 300,
        "cache_creation_input_tokens": 20,
        "output_tokens": 1,
    }
    end = {"cache_read_input_tokens": 300, "output_tokens": 12, "input_tokens": None}
    events = [
        {"type": "message_start", "message": {"usage": start}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end},
        {"type": "message_stop"},
    ]
    server.queue(Response([sse(event) for event in events]))
    usage = via.stream(connect("anthropic:test")).response.usage
    assert usage == Usage(input_tokens=325, output_tokens=12, cache_read_tokens=300, cache_write_tokens=20)


def test_gemini_usage_counts_thoughts_as_output(server, connect):
    counts = {
        "promptTokenCount": 50,
        "cachedContentTokenCount": 30,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 70,
    }
    server.queue(as_json(gemini_chunk([{"text": "Hi"}], finishReason="STOP") | {"usageMetadata": counts}))
    usage = connect("gemini:test").invoke("Hi").usage
    assert usage == Usage(input_tokens=50, output_tokens=75, cache_read_tokens=30, reasoning_tokens=70)
    assert usage.total_tokens == 125


def test_cohere_usage_keeps_both_counts(server, connect, streamed):
    usage = {
        "tokens": {"input_tokens": 210.0, "output_tokens": 3.0},
        "billed_units": {"input_tokens": 6, "output_tokens": 2},
    }
    end = {"finish_reason": "COMPLETE", "usage": usage}
    server.queue(
        Response([sse({"type": "message-end", "delta": end})]) if streamed else as_json({"message": {}} | end)
    )
    found = SYNC.answer(connect("cohere:test"), streamed).usage
    assert (found.input_tokens, found.output_tokens, found.billed) == (210, 3, (6, 2))


def test_usage_adds_up_over_attempts(server, connect):
    server.queue(as_json({"error": "busy"}, 503), say("Fine"))
    assert connect().invoke("Hi").usage == Usage(input_tokens=10, output_tokens=5, complete=False)


def test_pause_turn_goes_on(via, server, connect, streamed):
    paused = say(Reply("Searching.", reasoning="Hm", finish_reason="pause_turn"))
    server.queue(paused, as_json({"error": "busy"}, 529), say(" Found."), say("Next"))
    response = via.answer(runtime := connect("anthropic:test"), streamed)
    assert (response.content, response.finish_reason, response.usage.total_tokens) == (
        "Searching. Found.",
        "stop",
        30,
    )
    assert [block["type"] for block in server.sent_json["messages"][-1]["content"]] == ["thinking", "text"]
    continued(runtime, response)
    assert [block["type"] for block in server.sent_json["messages"][1]["content"]] == [
        "thinking",
        "text",
        "text",
    ]


def test_gemini_continuation_goes_on(via, server, connect, streamed):
    leg = gemini_chunk([{"text": "Long"}], finishReason="CONTINUATION", continuationToken="dG9rZW4=")
    server.queue(Response([sse(leg)]) if streamed else as_json(leg), say(" answer"))
    assert via.answer(connect("gemini:test"), streamed).content == "Long answer"
    assert server.sent_json == server.requests[0].json | {"continuationToken": "dG9rZW4="}


def test_going_on_is_bounded(server, connect):
    server.default = say(Reply("More.", finish_reason="pause_turn"))
    response = connect("anthropic:test").invoke("Hi")
    assert (response.finish_reason, response.raw_finish_reason, len(server.requests)) == (
        "other",
        "pause_turn",
        17,
    )


def test_blocked_prompt(server, connect, streamed):
    blocked = {"promptFeedback": {"blockReason": "OTHER"}}
    server.queue(Response([sse(blocked)]) if streamed else as_json(blocked))
    assert SYNC.answer(connect("gemini:test"), streamed).finish_reason == "content_filter"


def test_closing_mode_yields_to_a_reasoning_field(server, connect, streamed):
    server.queue(say(Reply("Four.", reasoning="Private")))
    response = SYNC.answer(connect(capabilities={"think_tags": "closing"}), streamed)
    assert (response.reasoning, response.content) == ("Private", "Four.")


def test_signature_survives_json_that_rewrites_numbers(server, connect):
    server.default = say(
        Reply(tool_calls=[ToolCall(id="a", name="read", arguments={"n": 2.0})], reasoning="Hm")
    )
    saved = (runtime := connect("anthropic:test")).invoke("Hi", tools=TOOLS).messages[0].model_dump_json()
    runtime.invoke(
        [HI, json.loads(saved.replace("2.0", "2")), {"role": "tool", "tool_call_id": "a"}], tools=TOOLS
    )
    assert b"SIGNED" in server.requests[-1].body


def test_cut_gemini_stream_keeps_its_latest_usage(server, connect):
    counts = [{"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": n}} for n in (1, 500)]
    server.queue(Response([sse(gemini_chunk([{"text": "A"}]) | usage) for usage in counts], end="drop"))
    assert SYNC.stream(connect("gemini:test")).error.partial.usage.output_tokens == 500
