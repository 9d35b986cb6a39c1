"""Images, files and audio in messages."""

import base64
import random
import tracemalloc

import pytest

from praval import ContentPart, ModelMessage, ToolSpec, errors
from tests.support.server import Response, as_json
from tests.support.speakers import say

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
ENCODED = base64.b64encode(PNG).decode()


def asking(*parts):
    return [{"role": "user", "content": ["What is this?", *parts]}]


def test_every_source_gives_the_same_part(tmp_path):
    (misnamed := tmp_path / "photo.JPG").write_bytes(PNG)
    parts = [
        ContentPart.image(PNG),
        ContentPart.image(memoryview(PNG), "IMAGE/PNG; x=1"),
        ContentPart.image(misnamed),
        ContentPart.image(f"data:image/png;base64,{ENCODED[:20]}\n{ENCODED[20:]}"),
        ModelMessage(
            role="user", content=[{"type": "image_url", "image_url": {"url": f"data:;base64,{ENCODED}"}}]
        ).media[0],
    ]
    assert {(part.type, part.data, part.mime_type, part.url) for part in parts} == {
        ("image", PNG, "image/png", None)
    }


def test_media_survives_json():
    message = ModelMessage(
        role="user", content=["Hi", ContentPart.image(PNG), ContentPart.file("https://a.test/b.pdf")]
    )
    assert ModelMessage.model_validate_json(message.model_dump_json()) == message
    assert ModelMessage(**message.model_dump()) == message and ENCODED not in repr(message)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda folder: ContentPart.image(str(folder / "real.png")), "never read as a path"),
        (lambda folder: ContentPart.image(f"file://{folder}/real.png"), "never read as a path"),
        (lambda folder: ContentPart.image(folder / "missing.png"), "No such file"),
        (lambda folder: ContentPart.image(folder), "directory"),
        (lambda _: ContentPart.image(b""), "empty"),
        (lambda _: ContentPart.image(b"mystery"), "mime_type"),
        (lambda _: ContentPart.image(PNG, "image/jpeg"), "is image/png, not image/jpeg"),
        (lambda _: ContentPart.image(b"%PDF-1.7"), "ContentPart.file"),
        (lambda _: ContentPart.file(b"x", 'text/plain"\r\nx: y'), "must look like"),
        (lambda _: ContentPart.image("data:image/png;base64,***"), "base64"),
        (lambda _: ContentPart.image(7), "not int"),
    ],
)
def test_bad_part(tmp_path, make, cause):
    (tmp_path / "real.png").write_bytes(PNG)
    with pytest.raises(errors.InvalidRequestError, match=cause):
        make(tmp_path)


@pytest.mark.parametrize("size", [10, 700_001])
def test_image_arrives_whole(via, server, connect, any_model, size):
    image = PNG + random.Random(size).randbytes(size)
    server.routes["/api/show"] = as_json({"capabilities": ["vision"]})
    server.queue(as_json({"error": "busy"}, 503), say("A picture"))
    assert via.invoke(connect(any_model), asking(ContentPart.image(image))).content == "A picture"
    assert base64.b64encode(image).decode() in str(server.sent_json)
    assert server.requests[0].body == server.requests[1].body


def test_large_image_is_not_copied(connect):
    image = PNG + bytes(20_000_000)
    tracemalloc.start()
    connect().astream(asking(ContentPart.image(image)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(image) / 4


def test_url_is_passed_on_and_never_downloaded(server, new_server, connect):
    host = new_server()
    server.queue(say("Fine"))
    connect().invoke(asking(ContentPart.image(f"{host.url}/a.png")))
    with pytest.raises(errors.CapabilityError, match="never downloads"):
        connect("ollama:m").invoke(asking(ContentPart.image(f"{host.url}/a.png")))
    assert f"{host.url}/a.png" in str(server.sent_json) and not host.connections


@pytest.mark.parametrize(
    ("model", "part", "cause"),
    [
        ("anthropic:m", ContentPart.audio(b"RIFF1234WAVE"), "audio input"),
        ("anthropic:m", ContentPart.image(b"BM1234\0\0\0\0"), "image/bmp"),
        ("anthropic:m", ContentPart.image(PNG + bytes(26_000_000)), "at most"),
        ("cohere:m", ContentPart.file(b"%PDF-1.7"), "application/pdf"),
        ("openai:gpt-6-sol", ContentPart.file(b"RIFF1234WAVE"), "audio input"),
        ("openai-chat:m", ContentPart.file("https://a.test/b.pdf"), "by URL"),
    ],
    ids=range(6),
)
def test_unsupported_part_is_named(server, connect, model, part, cause):
    with pytest.raises(errors.CapabilityError, match=rf"messages\[0\].content\[1\].*{cause}"):
        connect(model).invoke(asking(part))
    assert not server.connections


def test_media_in_a_tool_result_reaches_every_provider(server, connect, any_model):
    server.routes["/api/show"] = as_json({"capabilities": ["vision"]})
    server.queue(say("Fine"))
    calls = [{"id": id, "name": "look"} for id in "ab"]
    results = [
        {"role": "tool", "tool_call_id": "a", "content": [ContentPart.image(PNG)]},
        {"role": "tool", "tool_call_id": "b", "content": "Second"},
    ]
    connect(any_model).invoke([*asking(), {"role": "assistant", "tool_calls": calls}, *results])
    assert ENCODED.encode() in server.requests[0].body and b"Second" in server.requests[0].body


def test_ollama_is_asked_before_it_can_ignore_an_image(via, server, connect, streamed):
    server.routes["/api/show"] = as_json({"capabilities": ["completion", "tools"]})
    with pytest.raises(errors.CapabilityError, match="vision model"):
        via.answer(connect("ollama:m"), streamed, asking(ContentPart.image(PNG)))
    assert not server.requests


def test_llama_server_is_asked_before_it_can_drop_tools(via, server, connect, streamed):
    server.routes["/props"] = as_json({"chat_template_caps": {"supports_tools": False}})
    with pytest.raises(errors.CapabilityError, match="chat template"):
        via.answer(connect("llama-cpp:m", capabilities={"tools": True}), streamed, tools=[ToolSpec("f")])
    assert not server.requests


def test_call_that_ollama_swallowed(server, connect):
    server.queue(
        Response([b'{"message": {"content": ""}, "done": true, "done_reason": "stop", "eval_count": 32}'])
    )
    with pytest.raises(errors.InvalidResponseError, match="32 tokens"):
        connect("ollama:m").invoke("Hi", tools=[ToolSpec("f")])
