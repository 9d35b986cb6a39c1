"""What a history becomes on the wire. Every request here also passes its service's strict mock."""

import json

import pytest

from praval import Agent, ContentPart, ModelMessage, ModelRuntime, Retry, ToolSpec, errors, tool
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict.service import StrictService

PNG = ContentPart.image(b"\x89PNG....")
SVG = ContentPart.image(b"<svg/>", "image/svg+xml")
ZIP = ContentPart.file(b"PK\x03\x04", filename="lakes.zip")
LATIN_1 = ContentPart.file("é".encode("latin-1"), "text/plain")
CLAUDE = "anthropic:claude-sonnet-5-6"
MODELS = [
    *("openai:gpt-6.2-sol", "openai-chat:gpt-4.1", CLAUDE, "gemini:gemini-4-hydrogen"),
    *("cohere:command-a-plus-05-2026", "mistral:mistral-medium-latest", "ollama:qwen3"),
]
DEPTH = ToolCall(id="c1", name="depth", arguments={})


def depth() -> int:
    """The depth in metres."""
    return 41


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text="", *calls):
    return ModelMessage(role="assistant", content=text, tool_calls=list(calls))


def result(id="c1", text="41"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def settings_of(response):
    return [change.setting for change in response.downgrades]


def turns_of(body):
    return [(message["role"], message["content"]) for message in body["messages"]]


@pytest.fixture
def strict(new_server, connect):
    """Gives a runtime, and the bodies that its own strict mock accepted. None may be refused."""
    mocks = []

    def start(model, *replies, **options):
        server = new_server()
        mock = server.default = StrictService(model.partition(":")[0], *replies)
        mocks.append(mock)
        return connect(model, base_url=server.url, **options), server

    yield start
    assert [broken for mock in mocks for _, broken in mock.refused] == []


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("part", [SVG, ZIP, LATIN_1], ids=["svg", "zip", "latin-1"])
def test_the_model_is_told_what_it_cannot_be_shown(strict, model, part):
    runtime, server = strict(model, Reply(tool_calls=[DEPTH]))
    agent = Agent("guide", runtime, tools=[tool(lambda: ["Here.", part], name="depth")])

    streamed = SYNC.stream(agent)
    assert streamed.text == "Fine."
    assert [(event.setting, event.action) for event in streamed.of("downgrade")] == [("tool_result", "drop")]
    assert agent.history[2].media == [part]

    assert agent.chat("And now?") == "Fine."
    sent = server.requests[-1].body.decode()
    assert "Here." in sent and "cannot be shown" in sent and part.mime_type in sent


def test_an_image_is_hidden_only_from_a_model_that_cannot_see(via, strict):
    blind, server = strict("deepseek:deepseek-flash", Reply(tool_calls=[DEPTH]))
    response = via.invoke(blind, tools=[tool(lambda: PNG, name="depth")])
    assert settings_of(response) == ["tool_result"]
    assert "image/png, 8 bytes" in server.sent_json["messages"][-1]["content"]

    seeing, server = strict("gemini:gemini-4-hydrogen")
    assert via.invoke(seeing, [user("Hi"), *response.messages, user("Look.")]).downgrades == []
    results, attachments = server.sent_json["contents"][2:4]
    assert [list(part) for part in results["parts"]] == [["functionResponse"]]
    assert [list(part) for part in attachments["parts"]] == [["text"], ["inlineData"]]


def test_the_users_own_media_is_still_refused(connect):
    with pytest.raises(errors.CapabilityError, match=r"messages\[0\].content\[0\].*convert it"):
        connect(CLAUDE).invoke([user([SVG])])


def test_media_that_the_provider_refuses_is_replaced_by_a_note(via, streamed, server, connect):
    refusal = as_json({"error": {"message": "Could not process image"}}, 400)
    second = ToolCall(id="c2", name="depth", arguments={})
    server.queue(say(Reply(tool_calls=[DEPTH])), refusal, say(Reply(tool_calls=[second])), say("Fine."))
    response = via.answer(connect(CLAUDE), streamed, tools=[tool(lambda: PNG, name="depth")])

    assert (response.content, settings_of(response)) == ("Fine.", ["tool_result"])
    assert [attempt.outcome for attempt in response.attempts] == ["ok", "error", "ok", "ok"]
    results = [turn["content"][0]["content"] for turn in server.sent_json["messages"][2::2]]
    assert "cannot be shown" in results[0]
    assert results[1][0]["type"] == "image"


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "messages[3].content must be a string"),
        (400, "Qwen/Qwen3-8B is not a multimodal model"),
        (422, "Input validation error"),
        (500, "failed to process inputs: image: unknown format"),
    ],
)
def test_a_refusal_of_a_tools_media_need_not_name_it(server, connect, status, words):
    server.queue(as_json({"error": {"message": words}}, status), say("Fine."))
    history = [user("Look."), assistant("", DEPTH), result(text=[PNG])]
    response = connect("openai-chat:gpt-4.1").invoke(history)
    assert (response.content, settings_of(response)) == ("Fine.", ["tool_result"])
    assert "cannot be shown" in server.sent_json["messages"][-1]["content"]


@pytest.mark.parametrize(
    "error",
    [
        {"code": "content_filter", "message": "The response was filtered. Read our documentation."},
        {"code": "invalid_prompt", "message": "Your prompt was flagged as violating our usage policy."},
    ],
)
def test_moderation_is_not_worked_around(server, connect, error):
    server.default = as_json({"error": error}, 400)
    with pytest.raises(errors.RequestRejectedError):
        connect("openai-chat:gpt-4.1").invoke([user("Look."), assistant("", DEPTH), result(text=[PNG])])
    assert len(server.requests) == 1


@pytest.mark.parametrize("model", ["groq:openai/gpt-oss-120b", "together:openai/gpt-oss-120b"])
def test_gpt_oss_gets_every_instruction_in_the_one_place_that_it_reads(strict, model):
    runtime, server = strict(model, "Fine.")
    runtime.invoke([{"role": "system", "content": "A"}, user("Hi"), {"role": "system", "content": "B"}])
    assert turns_of(server.sent_json) == [("system", "A\n\nB"), ("user", "Hi")]


@pytest.mark.parametrize("written", [{"arguments": ""}, {"arguments": '{"a": '}, {}])
def test_a_stored_call_whose_arguments_are_no_json_is_replayed_with_the_real_ones(strict, written):
    runtime, server = strict("openai:gpt-6.2-sol", Reply(tool_calls=[DEPTH], reasoning="Hm."), "Fine.")
    [turn] = runtime.invoke("Hi", tools=[ToolSpec("depth", "", {})]).messages
    saved = turn.model_dump(mode="json")
    saved["tool_calls"][0]["arguments"] = {"a": 1}
    [item] = [item for item in saved["provider_state"]["items"] if item["type"] == "function_call"]
    del item["arguments"]
    item.update(written)

    runtime.invoke([user("Hi"), saved, result(turn.tool_calls[0].id)])
    assert json.loads(server.sent_json["input"][-2]["arguments"]) == {"a": 1}


def test_a_refusal_that_no_repair_cures_is_raised(server, connect):
    server.default = as_json({"error": {"message": "Could not process image"}}, 400)
    history = [user(["Look.", PNG]), assistant("", DEPTH), result(text=[PNG])]
    with pytest.raises(errors.RequestRejectedError, match="Could not process image"):
        connect(CLAUDE).invoke(history)
    assert len(server.requests) == 2


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["toolbox.find", "find it!", "查找", "9" * 80])
def test_a_call_with_a_name_that_no_tool_could_have(strict, model, name):
    stray = Reply(tool_calls=[ToolCall(id="c1", name=name, arguments={})], reasoning="Hm.")
    runtime, _ = strict(model, stray)
    response = runtime.invoke("Hi", tools=[depth])
    assert (response.content, response.downgrades) == ("Fine.", [])
    assert response.messages[0].tool_calls[0].name == name
    assert "There is no tool named" in response.messages[1].text


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("blank", [Reply(""), Reply(" \n"), Reply("", reasoning="Hm.")])
def test_the_turn_after_a_blank_answer(strict, model, blank):
    agent = Agent("guide", strict(model, blank)[0])
    assert agent.chat("Hi").strip() == ""
    assert agent.chat("Hello?") == "Fine."


def test_ids_that_earlier_turns_used(strict):
    runtime, server = strict(CLAUDE)
    runtime.invoke([user("Hi"), *[assistant("", DEPTH), result()] * 3])
    blocks = [turn["content"][0] for turn in server.sent_json["messages"][1:]]
    assert [block.get("id") or block["tool_use_id"] for block in blocks] == [
        *("c1", "c1", "call_0", "call_0", "call_1", "call_1")
    ]


@pytest.mark.parametrize("model", MODELS)
def test_a_speakers_name_reaches_the_model(strict, model):
    runtime, server = strict(model)
    runtime.invoke([user("Hi", name="ada"), assistant("Hello."), user([PNG], name="Bo Ek")])
    sent = server.requests[-1].body.decode()
    assert ('"name":"ada"' if model.startswith("openai-chat") else "ada: Hi") in sent
    assert "Bo Ek:" in sent


def test_calls_are_shown_as_text_to_a_model_without_tools(strict):
    runtime, server = strict("vllm:google/gemma-3-27b-it")
    response = runtime.invoke([user("Hi"), assistant("Wait.", DEPTH), result(), user("So?")])
    assert settings_of(response) == ["tools"]
    assert turns_of(server.sent_json) == [
        ("user", "Hi"),
        ("assistant", "Wait.\n[Called depth with {}]"),
        ("user", "[Result of depth]\n41\n\nSo?"),
    ]


@pytest.mark.parametrize("model", ["vllm:any", "llama-cpp:any", "openai-compatible:gemma-3"])
def test_roles_alternate_for_chat_templates(server, connect, model):
    server.default = say("Fine.")
    system = {"role": "system", "content": "Be brief."}
    connect(model).invoke([assistant("Hello."), assistant("Well?"), user("A"), system, user("B")])
    assert turns_of(server.sent_json) == [
        ("system", "Be brief."),
        ("user", "."),
        ("assistant", "Hello.\n\nWell?"),
        ("user", "A\n\nB"),
    ]


def test_llama_3_gets_one_call_in_a_turn(strict):
    runtime, server = strict("vllm:meta-llama/Llama-3.3-70B-Instruct", capabilities={"tools": True})
    second = DEPTH.model_copy(update={"id": "c2"})
    runtime.invoke([user("Hi"), assistant("Wait.", DEPTH, second), result("c2", "7"), result()])
    assert turns_of(server.sent_json)[1:] == [
        *(("assistant", "Wait."), ("tool", "7"), ("assistant", None), ("tool", "41"))
    ]


def test_claude_gets_a_late_system_message_before_the_answer_that_it_governs(strict):
    runtime, server = strict(CLAUDE)
    runtime.invoke([user("A"), assistant("B"), {"role": "system", "content": "In Italian."}, user("C")])
    assert turns_of(server.sent_json)[2:] == [("user", "C"), ("system", "In Italian.")]


def thinking_in(body):
    blocks = [
        block for turn in body["messages"] if type(turn["content"]) is list for block in turn["content"]
    ]
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def test_claudes_thinking_is_kept_for_as_long_as_what_came_before_it(strict, tmp_path):
    runtime, server = strict(CLAUDE, *(Reply("Yes.", reasoning=word) for word in ("One", "Two", "Three")))
    agent = Agent("guide", runtime)
    agent.generate("A", tools=[depth])
    agent.save(tmp_path / "history.json")
    agent.load(tmp_path / "history.json")

    assert settings_of(agent.generate("B", tools=[depth])) == []
    assert thinking_in(server.sent_json) == ["One"]
    assert settings_of(agent.generate("C")) == ["provider_state"]
    assert thinking_in(server.sent_json) == []
    agent.generate("D")
    assert thinking_in(server.sent_json) == ["Three"]

    agent.history[0] = ModelMessage(role="user", content="Edited")
    agent.generate("E")
    assert thinking_in(server.sent_json) == []


@pytest.mark.parametrize(
    ("model", "options"),
    [("anthropic:claude-haiku-4-5", {"reasoning": 2000}), ("deepseek:deepseek-flash", {})],
)
def test_a_model_that_thinks_takes_over_anothers_calls(via, strict, model, options):
    spare, _ = strict(model)
    down = Reply("Down.", status=503)
    first, _ = strict(
        "openrouter:acme/big", Reply(tool_calls=[DEPTH]), down, fallbacks=[spare], retry=Retry(attempts=1)
    )
    response = via.invoke(first, tools=[depth], **options)
    assert (response.content, settings_of(response)) == ("Fine.", list(options))


def test_encrypted_reasoning_stays_with_its_azure_resource(strict):
    home, server = strict("azure-responses:gpt-6.2-sol", Reply("Yes.", reasoning="Hm."))
    history = [user("Hi"), *home.invoke("Hi").messages, user("More")]
    home.invoke(history)
    assert b'encrypted_content":' in server.requests[-1].body

    other, server = strict("azure-responses:gpt-6.2-sol")
    other.invoke(history)
    assert b'encrypted_content":' not in server.requests[-1].body


@pytest.mark.parametrize(
    ("writer", "reader", "replayed"),
    [
        ("openai:gpt-6.2-sol", "openai:gpt-6-luna", True),
        ("openai:gpt-6.2-sol", "openai:gpt-4.1", False),
        ("openrouter:acme/big", "openrouter:acme/big", True),
        ("openrouter:acme/big", "openrouter:google/gemini-3.8-flash", False),
    ],
)
def test_reasoning_goes_to_another_model_only_if_that_can_read_it(server, connect, writer, reader, replayed):
    server.queue(say(Reply("Yes.", reasoning="Pondering.")), say("Fine."))
    connect(reader).invoke([user("Hi"), *connect(writer).invoke("Hi").messages, user("More")])
    assert (b"Pondering." in server.requests[-1].body) is replayed


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("openai:gpt-6.2-sol", "The encrypted content for item rs_1 could not be verified."),
        ("gemini:gemini-4-hydrogen", "Corrupted thought signature."),
        (CLAUDE, "messages.1.content.0: Invalid `signature` in `thinking` block"),
    ],
)
def test_signatures_that_the_provider_refuses_are_left_out(via, streamed, server, connect, model, words):
    call = Reply(tool_calls=[DEPTH], reasoning="Hm.")
    second = Reply(tool_calls=[DEPTH.model_copy(update={"id": "c2"})], reasoning="Hm.")
    server.queue(say(call), as_json({"error": {"message": words}}, 400), say(second), say("Fine."))
    response = via.answer(connect(model), streamed, tools=[depth])

    assert (response.content, settings_of(response)) == ("Fine.", ["provider_state"])
    assert [request.body.count(b"SIGNED") for request in server.requests] == [0, 1, 0, 1]


def test_mistrals_thinking_is_replayed_with_its_signature(server, connect):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "SIGNED"}
    message = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]}
    server.queue(as_json({"choices": [{"message": message, "finish_reason": "stop"}]}), say("Fine."))
    agent = Agent("guide", connect("mistral:mistral-medium-latest"))
    assert [agent.chat("Hi"), agent.chat("More")] == ["Yes.", "Fine."]
    assert server.sent_json["messages"][1] == message


def test_cohere_gets_other_names_for_tools_with_hyphens(streamed, strict):
    calls = [ToolCall(id=f"c{n}", name=name, arguments={}) for n, name in enumerate(["a_b_", "a_b"])]
    runtime, server = strict("cohere:command-a-03-2025", Reply("Wait.", tool_calls=calls))
    tools = [tool(lambda: "hyphen", name="a-b"), tool(lambda: "underscore", name="a_b")]
    response = SYNC.answer(runtime, streamed, tools=tools)

    assert [call.name for call in response.messages[0].tool_calls] == ["a-b", "a_b"]
    assert [message.text for message in response.messages[1:3]] == ["hyphen", "underscore"]
    turn = server.sent_json["messages"][1]
    assert [call["function"]["name"] for call in turn["tool_calls"]] == ["a_b_", "a_b"]
    assert turn["tool_plan"].endswith("Wait.")


def test_an_adapter_gets_names_and_blank_turns_as_they_are():
    provider = ScriptedProvider("Fine.")
    history = [ModelMessage(**user("Hi", name="ada")), assistant(), ModelMessage(**user("Well?"))]
    ModelRuntime(provider).invoke(history, tools=[ToolSpec("look", parameters={"type": "object"})])
    assert provider.requests[0].messages == history
    assert json.dumps(provider.requests[0].tools[0].parameters) == '{"type": "object"}'
