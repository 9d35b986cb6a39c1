"""A reply that holds news of a failure, in whatever form, never passes as a whole answer."""

import httpx
import pytest

from praval import ModelRuntime, errors
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.wire.test_bent_replies import (
    CHAT,
    CLOSE,
    COHERE,
    COHERE_HELLO,
    DONE,
    GEMINI,
    HELLO,
    MESSAGES,
    ONCE,
    OPEN,
    RESPONSES,
    SAID_IT,
    START,
    STOP,
    calls,
    candidate,
    chunk,
    event,
    text,
    verdict,
    whole,
)

WITHOUT_A_REASON = {
    CHAT: ([text("Hello")], DONE),
    RESPONSES: (SAID_IT, DONE),
    MESSAGES: ([START, OPEN, HELLO, CLOSE], STOP),
    GEMINI: ([candidate()], DONE),
    COHERE: ([COHERE_HELLO], event("message-end")),
}
ERRORS = [
    {"object": "error", "message": "Engine dead", "type": "InternalServerError", "code": 500, "id": "r"},
    {"code": 500, "message": "Engine dead"},
    {"detail": "Engine dead"},
    {"type": "error", "message": "Engine dead"},
]
STRANGERS = [
    b"Engine dead\n\n",
    b"Engine dead\n",
    sse("Engine dead", "failure"),
    sse({"base_resp": {"status_msg": "Engine dead"}}),
]


def stream_of(*events):
    return Response([one if isinstance(one, bytes) else sse(one) for one in events])


@pytest.mark.parametrize("model", WITHOUT_A_REASON)
@pytest.mark.parametrize("news", ERRORS + STRANGERS)
def test_news_before_the_end_marker_fails_the_answer(server, connect, model, news):
    said, marker = WITHOUT_A_REASON[model]
    server.queue(stream_of(*said, marker), stream_of(*said, news, marker))
    runtime = connect(model, retry=ONCE)
    assert SYNC.stream(runtime).response.finish_reason == "stop"
    error = SYNC.stream(runtime).error
    assert "Engine dead" in str(error)
    assert isinstance(error, errors.IncompleteStreamError) == (news in STRANGERS)
    assert (error.partial.content, error.partial.finish_reason) == ("Hello", "incomplete")


def test_bare_error_has_its_class_even_before_a_reason(via, server, connect):
    overflow = {"object": "error", "message": "The maximum context length is 5", "code": 400}
    server.queue(stream_of(overflow, chunk("stop"), DONE))
    assert isinstance(via.stream(connect()).error, errors.ContextWindowError)


def reply_with(streamed, finish=None, **fields):
    if streamed:
        return stream_of(text("Hello"), chunk(finish, delta={}, **fields), DONE)
    return as_json(chunk(finish, message={"content": "Hello"}, **fields))


def test_error_of_a_choice(via, server, connect, streamed):
    server.queue(reply_with(streamed, error={"code": 502, "message": "Upstream died"}))
    with pytest.raises(errors.ProviderUnavailableError, match="Upstream died"):
        via.answer(connect(retry=ONCE), streamed)


@pytest.mark.parametrize(
    ("finish", "fields"),
    [(None, {"content_filter_results": verdict(True)}), ("stop", {"native_finish_reason": "RECITATION"})],
)
def test_filter_that_the_finish_reason_hides(server, connect, streamed, finish, fields):
    server.queue(reply_with(streamed, finish, **fields))
    assert SYNC.answer(connect(), streamed).finish_reason == "content_filter"


@pytest.mark.parametrize(
    ("native", "kind"),
    [("MALFORMED_FUNCTION_CALL", errors.InvalidResponseError), ("error", errors.ProviderUnavailableError)],
)
def test_failure_that_the_finish_reason_hides(server, connect, streamed, native, kind):
    server.queue(reply_with(streamed, "stop", native_finish_reason=native))
    with pytest.raises(kind, match=native):
        SYNC.answer(connect(retry=ONCE), streamed)


@pytest.mark.parametrize("preset", ["vllm", "llama-cpp", "lmstudio"])
def test_local_server_must_name_a_reason(server, connect, streamed, preset):
    server.queue(reply_with(streamed))
    with pytest.raises(errors.IncompleteStreamError, match="no finish reason"):
        SYNC.answer(connect(f"{preset}:test", retry=ONCE), streamed)


def test_ollama_must_name_a_reason(server, connect):
    server.queue(as_json({"message": {"content": "Hel"}, "done": True}))
    with pytest.raises(errors.IncompleteStreamError, match="no finish reason"):
        connect("ollama:test", retry=ONCE).invoke("Hi")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("model", "base_url"),
    [
        (CHAT, None),
        ("openrouter:a/b", None),
        (CHAT, "https://eu.api.openai.com/v1"),
        ("azure:test", "https://acme.openai.azure.com"),
        ("openai-compatible:test", "https://api.deepseek.com"),
    ],
)
async def test_vendors_host_must_name_a_reason(model, base_url):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=whole()))
    async with httpx.AsyncClient(transport=transport) as client:
        options = {"api_key": "CANARY-1", "http_client": client, "retry": ONCE}
        async with ModelRuntime(model, base_url=base_url, **options) as runtime:
            with pytest.raises(errors.IncompleteStreamError, match="no finish reason"):
                await runtime.ainvoke("Hi")
        async with ModelRuntime(model, base_url="https://gateway.invalid/v1", **options) as runtime:
            assert await runtime.agenerate_text("Hi") == "Hello"


def message(content):
    return whole({"content": content})


@pytest.mark.parametrize(
    "events",
    [
        [message("1"), message("100"), message(" kg")],
        [message("ha"), message("ha")],
        [text("Hel"), message("Hello")],
        [message("Hello"), text("Hello")],
        [chunk(delta=calls('{"a": 1}')), whole(calls('{"a": 2}'))],
    ],
)
def test_messages_with_more_than_one_reading_are_refused(server, connect, events):
    server.queue(stream_of(*events, chunk("stop"), DONE))
    with pytest.raises(errors.InvalidResponseError, match="more than one way"):
        SYNC.answer(connect(), True)


def test_refusal_as_a_content_part(server, connect):
    server.queue(as_json(whole({"content": [{"type": "refusal", "refusal": "No."}]}, "stop")))
    response = connect().invoke("Hi")
    assert (response.finish_reason, response.refusal) == ("refusal", "No.")


@pytest.mark.parametrize(
    "said", [{"content": [{"type": "image_url"}]}, {"content": "", "images": [{}]}, {"audio": {"data": "AA"}}]
)
def test_media_alone_is_no_empty_answer(server, connect, said):
    server.queue(as_json(whole(said, "stop")))
    with pytest.raises(errors.IncompleteAnswerError, match="no text"):
        connect().generate_text("Hi")
