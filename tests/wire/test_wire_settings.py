"""Settings and options in each service's own words, and those that it would refuse or ignore."""

import pytest

from praval import ContentPart, errors
from tests.support.server import Response, as_json
from tests.support.strict.service import StrictService

AUDIO = ContentPart.audio(b"ID3\x04 sound")


@pytest.mark.parametrize(
    ("model", "fields", "sent"),
    [
        ("mistral:mistral-medium-latest", {"reasoning": True}, {"reasoning_effort": "high"}),
        ("groq:qwen/qwen3-32b", {"reasoning": True}, {}),
        ("groq:qwen/qwen3-32b", {"reasoning": "off"}, {"reasoning_effort": "none"}),
        ("groq:llama-3.3-70b-versatile", {"reasoning": "off"}, {}),
        ("together:zai-org/GLM-5.2", {"reasoning": "off"}, {"reasoning": {"enabled": False}}),
        ("together:zai-org/GLM-5.2", {"reasoning": True}, {"reasoning": {"enabled": True}}),
        ("together:openai/gpt-oss-120b", {"reasoning": "low"}, {"reasoning_effort": "low"}),
        ("xai:grok-4.20-non-reasoning", {"stop": "END"}, {"stop": ["END"]}),
        (
            "openrouter:~anthropic/claude-sonnet-latest",
            {"prompt_cache": True},
            {"cache_control": {"type": "ephemeral"}},
        ),
        (
            "openrouter:anthropic/claude-sonnet-4.6",
            {"prompt_cache": "long"},
            {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
        ),
    ],
)
def test_a_setting_in_the_hosts_words(server, connect, model, fields, sent):
    server.default = StrictService(model.partition(":")[0])
    connect(model).invoke("Hi", **fields)
    assert {name: v for name, v in server.sent_json.items() if name not in ("model", "messages")} == sent


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        ("mistral:mistral-large-latest", "reasoning", "off"),
        ("mistral:mistral-medium-latest", "reasoning", "low"),
        ("groq:openai/gpt-oss-120b", "reasoning", "off"),
        ("groq:openai/gpt-oss-120b", "frequency_penalty", 0.5),
        ("cerebras:gpt-oss-120b", "reasoning", "off"),
        ("xai:grok-4.6", "reasoning", "off"),
        ("xai:grok-4.6", "stop", "END"),
        ("openrouter:openai/gpt-oss-120b", "reasoning", "off"),
        ("gemini:gemini-2.5-flash", "reasoning", "off"),
        ("gemini:gemini-2.5-flash-lite", "reasoning", 200),
        ("gemini:gemini-4-argon", "reasoning", "minimal"),
        ("gemini:gemini-3.7-flash", "reasoning", "minimal"),
        ("gemini:gemini-3.1-pro-preview", "reasoning", "minimal"),
        ("gemini:gemini-4-hydrogen", "seed", 2**31),
        ("azure-responses:gpt-6.2-sol", "prompt_cache", "long"),
        ("openai:gpt-6.2-sol", "max_output_tokens", 15),
        ("openai:gpt-5.5-pro", "reasoning", "low"),
        ("anthropic:claude-sonnet-5-6", "stop", "\n"),
    ],
)
def test_a_setting_that_the_model_would_refuse(server, connect, model, name, value):
    with pytest.raises(errors.CapabilityError, match=f"{name}.*change or remove"):
        connect(model).invoke("Hi", **{name: value})
    assert server.requests == []


def test_deepseek_takes_a_forced_tool_only_with_its_thinking_off(connect):
    fields = {"tools": [{"name": "depth"}], "tool_choice": "required"}
    runtime = connect("deepseek:deepseek-flash")
    assert "reasoning='off' stops it" in runtime.explain("Hi", **fields).problems[0]
    assert runtime.explain("Hi", reasoning="off", **fields).problems == ()


@pytest.mark.parametrize(
    ("model", "purpose", "sent"),
    [
        ("gemini-embedding-2", "query", {"text": "task: search result | query: lakes"}),
        ("gemini-embedding-2", "document", {"text": "title: none | text: lakes"}),
        ("gemini-embedding-001", "query", {"text": "lakes", "taskType": "RETRIEVAL_QUERY"}),
    ],
)
def test_geminis_embedding_purpose(server, connect, model, purpose, sent):
    server.queue(as_json({"embeddings": [{"values": [0.6, 0.8]}]}))
    connect(f"gemini:{model}").embed("lakes", purpose=purpose)
    [request] = server.sent_json["requests"]
    assert request.pop("content")["parts"][0] | request == sent | {"model": f"models/{model}"}


def test_a_jobs_options_must_be_json(server, connect):
    with pytest.raises(errors.InvalidRequestError, match="provider_options"):
        connect("openai:text-embedding-3-small").embed("a", provider_options={"openai": {"x": float("nan")}})
    assert server.requests == []


def test_mistrals_word_for_dimensions(server, connect):
    server.queue(as_json({"data": [{"embedding": [0.6, 0.8]}]}))
    connect("mistral:codestral-embed").embed("x = 1", dimensions=2)
    assert (server.sent_json["output_dimension"], "dimensions" in server.sent_json) == (2, False)


@pytest.mark.parametrize(
    ("model", "part"),
    [
        ("gemini-3.8-flash", {"text": "Hello.", "speechMetadata": {"style": "Say calmly"}}),
        ("gemini-2.5-flash-preview-tts", {"text": "Say calmly: Hello."}),
    ],
)
def test_geminis_speech_instructions(server, connect, model, part):
    audio = {"inlineData": {"mimeType": "audio/L16;rate=24000", "data": "AAAAAA=="}}
    server.queue(as_json({"candidates": [{"finishReason": "STOP", "content": {"parts": [audio]}}]}))
    connect(f"gemini:{model}").speak("Hello.", instructions="Say calmly")
    assert server.sent_json["contents"][0]["parts"] == [part]


@pytest.mark.parametrize("model", ["groq:canopylabs/orpheus-v1-english", "together:hexgrad/Kokoro-82M"])
def test_a_host_without_openais_voices_needs_one_named(server, connect, model):
    with pytest.raises(errors.CapabilityError, match="pass one of its own as `voice`"):
        connect(model).speak("Hello.")
    server.queue(Response([b"RIFF"], headers={"content-type": "audio/wav"}))
    assert connect(model).speak("Hello.", voice="troy").data == b"RIFF"
    assert [request.json["voice"] for request in server.requests] == ["troy"]


@pytest.mark.parametrize(
    ("model", "method", "given", "options", "cure"),
    [
        ("openai:gpt-6.2-sol", "transcribe", AUDIO, {"translate": True}, "model='whisper-1'"),
        ("groq:whisper-large-v3-turbo", "transcribe", AUDIO, {"translate": True}, "'whisper-large-v3'"),
        ("mistral:voxtral-mini-latest", "transcribe", AUDIO, {"prompt": "Orta"}, "`prompt`; remove"),
        ("openai:tts-1", "speak", "Hello.", {"instructions": "Calmly"}, "`instructions`; remove"),
        ("together:cartesia/sonic", "speak", "Hello.", {"format": "aac"}, "one of wav, mp3"),
        ("openai:text-embedding-ada-002", "embed", "lakes", {"dimensions": 2}, "`dimensions`; remove"),
    ],
)
def test_an_option_that_the_model_would_refuse(via, server, connect, model, method, given, options, cure):
    with pytest.raises(errors.CapabilityError, match=cure):
        via.call(connect(model), method, given, **options)
    assert server.requests == []
