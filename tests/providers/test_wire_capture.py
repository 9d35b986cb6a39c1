"""`Telemetry(capture_wire=True)`."""

import gc
import gzip
import json
import pickle
import random

import anyio
import httpx
import pytest

from praval import ModelRuntime, Retry, Telemetry, errors, providers, tool
from praval._secrets import Secrets
from praval.models import ToolCall, event_from_json
from praval.models.captured import MAX_CAPTURED_BYTES, SentRequest
from praval.providers import Wrapper, capture
from praval.testing import Reply, ScriptedProvider
from praval.transport.exchange import HttpRequest, SecretHeaders
from tests.support.server import Response, as_json
from tests.support.speakers import chat_chunk, say

ON = Telemetry(capture_wire=True)
DOWN = as_json({"error": {"message": "down"}}, 503)


def everything_in(attempt):
    return f"{attempt.sent} {attempt.sent.text} {attempt.received} {attempt.received.text}"


def test_it_keeps_the_very_bytes(via, server, connect, any_model, streamed):
    replies = []

    def noted(request):
        replies.append(say("Fine")(request))
        return replies[-1]

    server.queue(noted)
    [attempt] = via.answer(connect(any_model, telemetry=ON), streamed).attempts
    [request] = server.requests
    sent = attempt.sent
    assert (sent.method, sent.url, sent.body) == ("POST", server.url + request.path, request.body)
    assert (sent.headers["content-type"], sent.size, sent.truncated) == (
        "application/json",
        len(sent.body),
        False,
    )
    body = b"".join(chunk for chunk in replies[0].chunks if isinstance(chunk, bytes))
    assert (attempt.received.status, attempt.received.body) == (200, body)
    assert "CANARY" not in everything_in(attempt)


def test_it_is_off_by_default_and_for_a_users_adapter(server, connect):
    server.default = say("Fine")
    switched_off = connect(telemetry=ON).with_options(telemetry=None)
    for runtime in (connect(), switched_off, ModelRuntime(ScriptedProvider("Fine"), telemetry=ON)):
        [attempt] = runtime.invoke("Hi").attempts
        assert (attempt.sent, attempt.received) == (None, None)


@pytest.mark.parametrize("key", ["CANARY-1", lambda: "CANARY-1"])
def test_credentials_are_redacted_wherever_they_stand(server, connect, key):
    def echo(request):
        seen = f"{request.headers} CANARY/2 CANARY-5"
        return as_json({"error": {"message": seen}}, 400, x_seen="CANARY-1", set_cookie="id=CANARY-6")

    server.queue(echo)
    address = server.url.replace("//", "//user:CANARY-5@") + "/v1?api-version=7&sig=CANARY%2f2&CANARY-4"
    runtime = connect(base_url=address, api_key=key, headers={"x-token": "CANARY-3"}, telemetry=ON)
    with pytest.raises(errors.RequestRejectedError) as raised:
        runtime.invoke("My key is CANARY-1.")
    [attempt] = raised.value.partial.attempts
    assert "CANARY" not in everything_in(attempt)
    assert attempt.sent.url.endswith("?api-version=7&sig=[redacted]&[redacted]")
    assert json.loads(attempt.sent.body)["messages"][0]["content"] == "My key is [redacted]."


def test_failed_hedged_and_fallen_back_attempts_each_keep_their_own(via, server, connect):
    silent = Response(end="hang")
    server.queue(DOWN, silent, say("Twin"))
    runtime = connect(retry=Retry(attempts=1), fallbacks=[connect("openai-chat:spare")], hedge_after=0.1)
    attempts = via.stream(runtime.with_options(telemetry=ON)).response.attempts
    seen = [(one.outcome, json.loads(one.sent.body)["model"], one.received.status) for one in attempts]
    assert seen == [("error", "test", 503), ("cancelled", "spare", 200), ("ok", "spare", 200)]
    assert (attempts[0].received.body, attempts[1].received.body) == (DOWN.chunks[0], b"")


@pytest.mark.anyio
async def test_a_cancelled_attempt_keeps_what_had_come(server, connect):
    start = chat_chunk("One")
    server.queue(Response([start], end="hang"), Response(wait=5))
    runtime = connect(telemetry=ON)
    async with runtime.astream("Hi") as events:
        async for event in events:
            if event.type == "delta":
                break
    [attempt] = events.partial.attempts
    assert (attempt.outcome, attempt.received.body) == ("cancelled", start)
    run = runtime.prepare("Hi")
    with anyio.move_on_after(0.05):
        await run.aresult()
    [attempt] = run.partial.attempts
    assert (attempt.sent.method, attempt.received) == ("POST", None)


def test_jobs_keep_theirs_and_audio_stays_whole(via, server, connect):
    audio = bytes(range(256))
    server.queue(Response([audio], headers={"content-type": "audio/mpeg"}), as_json({"text": "Hello"}))
    runtime = connect("openai:gpt-6.2-sol", telemetry=ON)
    [spoken] = via.call(runtime, "speak", "Hello", model="tts-1").attempts
    [heard] = via.call(runtime, "transcribe", b"RIFF1234WAVE" + audio).attempts
    assert (spoken.received.body, heard.sent.body) == (audio, server.requests[1].body)


@pytest.mark.anyio
async def test_it_works_under_a_wrapper_and_through_a_callers_client(server):
    def compressed(request):
        reply = say("Fine")(request)
        return Response([gzip.compress(b"".join(reply.chunks))], headers={"content-encoding": "gzip"})

    server.queue(compressed)
    async with httpx.AsyncClient() as client:
        model = Wrapper(providers.connect("openai-chat:test", base_url=server.url, http_client=client))
        [attempt] = (await ModelRuntime(model, telemetry=ON).ainvoke("Hi")).attempts
    assert (attempt.sent.body, "Fine" in attempt.received.text) == (server.requests[0].body, True)


def test_a_long_body_keeps_its_start_and_its_end(server, connect, streamed):
    text = f"FIRST {'x' * 600_000} LAST"
    server.queue(say(text))
    runtime = connect(telemetry=ON)
    response = list(runtime.stream(text))[-1].response if streamed else runtime.invoke(text)
    [attempt] = response.attempts
    assert attempt.sent.size == len(server.requests[0].body)
    for side in (attempt.sent, attempt.received):
        assert side.truncated and len(side.body) <= MAX_CAPTURED_BYTES
        assert side.text.index("FIRST") < side.text.index("[left out]") < side.text.index("LAST")


def test_no_cut_or_chunking_shows_a_part_of_a_key(monkeypatch):
    monkeypatch.setattr(capture, "MAX_CAPTURED_BYTES", 200)
    monkeypatch.setattr(capture, "_HALF", 100)
    key = "QWERTYUIOPASDFGHJKLZXCVBNM"
    chance = random.Random(11)
    for _ in range(300):
        body = key.join("." * chance.randrange(90) for _ in range(chance.randrange(1, 12))).encode()
        request = HttpRequest("GET", "http://host", SecretHeaders(), None, None, None)
        wire = capture.WireCapture(request, (), Secrets([key]))
        wire.reply_began(200, {})
        step = chance.randrange(1, 300)
        for start in range(0, len(body), step):
            wire.add(body[start : start + step])
        assert wire.received().size == len(body)
        assert set(wire.received().text).isdisjoint(key)


def test_it_is_in_no_json_and_no_store_but_in_a_pickle(server, connect, tmp_path):
    @tool(requires_approval=True)
    def refund() -> str:
        return "Done"

    server.queue(DOWN, say(Reply(tool_calls=[ToolCall(id="c1", name="refund", arguments={})])), say("Fine"))
    runtime = connect(telemetry=ON, store=tmp_path / "store" / "runs.db")
    final = list(runtime.stream("Hi", tools=[refund]))[-1]
    assert "/chat/completions" not in final.to_json() + final.response.model_dump_json() + repr(final)
    assert event_from_json(final.to_json()) == final
    assert pickle.loads(pickle.dumps(final)).response.attempts[0].received.status == 503
    runtime.approve(runtime.pending()[0].id, reviewer="ada")
    response = runtime.resume(final.response.run_id, tools=[refund])
    assert [attempt.sent is not None for attempt in response.attempts] == [False, False, True]
    stored = b"".join(file.read_bytes() for file in (tmp_path / "store").glob("runs.db*") if file.is_file())
    assert b"refund" in stored and b"/chat/completions" not in stored


def test_a_runtimes_totals_do_not_keep_it_alive(server, connect):
    server.default = say("Fine")
    runtime = connect(telemetry=ON)
    runtime.with_options(api_key="second").invoke("Hi")
    assert runtime.usage.total_tokens
    runtime.invoke("Hi")
    runtime.with_options(telemetry=None).invoke("Hi")  # The background loop may hold its latest result.
    gc.collect()
    alive = [one for one in gc.get_objects() if type(one) is SentRequest and one.url.startswith(server.url)]
    assert alive == []
