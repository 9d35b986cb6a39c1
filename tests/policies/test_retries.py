"""Errors by kind, retries and timeouts."""

import pickle
import socket
import time
from email.utils import formatdate

import anyio
import pytest

from praval import ModelRuntime, Retry, Timeouts, errors
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json
from tests.support.speakers import chat_chunk, chat_end, say

ONCE = Retry(attempts=1)


def failure(status, message="No", headers=None, **fields):
    return as_json({"error": {"message": message, **fields}}, status, **(headers or {}))


@pytest.mark.parametrize(
    ("reply", "kind", "requests"),
    [
        (failure(400), errors.RequestRejectedError, 1),
        (failure(404), errors.RequestRejectedError, 1),
        (failure(401), errors.AuthenticationError, 1),
        (failure(400, details=[{"reason": "API_KEY_INVALID"}]), errors.AuthenticationError, 1),
        (failure(402), errors.QuotaExceededError, 1),
        (failure(429, code="insufficient_quota"), errors.QuotaExceededError, 1),
        (failure(429, "You exceeded your current quota"), errors.RateLimitError, 3),
        (failure(400, code="context_length_exceeded"), errors.ContextWindowError, 1),
        (failure(400, "prompt is too long: 9 tokens > 8 maximum"), errors.ContextWindowError, 1),
        (failure(408), errors.ProviderTimeoutError, 3),
        (failure(500), errors.ProviderUnavailableError, 3),
        (failure(529), errors.ProviderUnavailableError, 3),
        (Response([b"<h1>Bad gateway</h1>"], 502), errors.ProviderUnavailableError, 3),
        (failure(500, "image input is not supported"), errors.RequestRejectedError, 1),
        (failure(500, headers={"x-should-retry": "false"}), errors.ProviderUnavailableError, 1),
        (failure(400, headers={"x-should-retry": "true"}), errors.RequestRejectedError, 3),
    ],
)
def test_each_status_has_its_error_and_retry_rule(server, connect, streamed, reply, kind, requests):
    server.default = Response(reply.chunks, reply.status, reply.headers | {"x-request-id": "req_7"})
    with pytest.raises(kind) as raised:
        SYNC.answer(connect(), streamed)
    error = raised.value
    assert (type(error), error.status, error.request_id) == (kind, reply.status, "req_7")
    assert len(server.requests) == requests
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(error), vars(error))


def test_errors_that_take_other_arguments_pickle():
    error = pickle.loads(pickle.dumps(errors.CapabilityError(["One.", "Two."])))
    assert error.problems == ["One.", "Two."] and "2 problems" in str(error)


@pytest.mark.parametrize(
    "first",
    [
        failure(503),
        Response(raw=True, end="drop"),
        Response(raw=True, end="reset"),
        Response([b"garbage\r\n\r\n"], raw=True),
        Response([chat_chunk("", role="assistant")], end="drop"),
    ],
)
def test_retry_before_any_output_is_invisible(via, server, connect, first):
    server.queue(first, say("Only once"))
    streamed = via.stream(connect())
    assert streamed.text == streamed.response.content == "Only once"
    assert [(event.kind, event.attempt) for event in streamed.of("retry")] == [("retry", 2)]


@pytest.mark.parametrize("end", ["drop", "reset"])
def test_drop_after_output_is_not_retried(via, server, connect, end):
    server.queue(Response([chat_chunk("Step one"), 0.05], end=end), say("Step one again"))
    streamed = via.stream(connect())
    assert isinstance(streamed.error, errors.IncompleteStreamError)
    assert streamed.text == streamed.error.partial.content == "Step one"
    assert len(server.requests) == 1


def test_cut_whole_reply_is_retried(via, server, connect):
    server.queue(Response([b'{"choices": [{"mess'], end="drop"), Response([b'{"choices": [']), say("Whole"))
    assert via.invoke(connect()).content == "Whole"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hint", "seconds"),
    [
        (lambda: {"headers": {"retry-after": "0.3"}}, 0.3),
        (lambda: {"headers": {"retry-after-ms": "300", "retry-after": "50"}}, 0.3),
        (lambda: {"headers": {"retry-after": formatdate(time.time() + 1.3, usegmt=True)}}, 0.25),
        (lambda: {"headers": {"x-ratelimit-reset": str(time.time() + 0.35)}}, 0.3),
        (lambda: {"details": [{"retryDelay": "0.3s"}]}, 0.3),
    ],
)
def test_wait_hints_are_honoured(server, connect, hint, seconds):
    server.queue(lambda _: failure(429, **hint()), say("Fine"))
    assert connect().generate_text("Hi") == "Fine"
    assert seconds <= server.requests[1].at - server.requests[0].at < 10


@pytest.mark.parametrize(("hint", "total"), [("30", 5), ("3600", None)])
def test_hint_past_the_deadline_fails_at_once(via, server, connect, hint, total):
    server.default = failure(429, headers={"retry-after": hint})
    with pytest.raises(errors.RateLimitError) as raised:
        via.invoke(connect(timeouts=Timeouts(total=total)))
    assert raised.value.retry_after == float(hint) and len(server.requests) == 1


@pytest.mark.parametrize("hint", ["soon", "nan", "inf", "-5"])
def test_nonsense_hint_does_not_stop_the_retry(server, connect, hint):
    server.queue(failure(503, headers={"retry-after": hint}), say("Fine"))
    assert connect().generate_text("Hi") == "Fine"


def test_backoff_doubles_with_jitter(server, connect):
    server.default = failure(503)
    retry = Retry(attempts=6, initial_delay=0.002, max_delay=0.016)
    delays = [event.delay for event in SYNC.stream(connect(retry=retry)).of("retry")]
    for delay, ceiling in zip(delays, [0.002, 0.004, 0.008, 0.016, 0.016], strict=True):
        assert ceiling / 2 <= delay < ceiling


@pytest.mark.slow
@pytest.mark.parametrize("stall", [Response(wait=60), Response([b": ping\n\n", 0.05] * 400)])
def test_first_event_timeout_is_retried(via, server, connect, stall):
    server.queue(stall, say("Fine"))
    streamed = via.stream(connect(timeouts=Timeouts(first_event=0.3)))
    assert streamed.response.content == "Fine" and "first_event" in streamed.of("retry")[0].error


@pytest.mark.slow
def test_slow_start_is_not_idle(via, server, connect):
    server.queue(Response([0.4, chat_chunk("Thought"), chat_end()]))
    assert via.stream(connect(timeouts=Timeouts(idle=0.2), retry=ONCE)).response.content == "Thought"


def test_silence_is_an_idle_timeout(via, server, connect):
    server.queue(Response([chat_chunk("So far")], end="hang"))
    error = via.stream(connect(timeouts=Timeouts(idle=0.2))).error
    assert isinstance(error, errors.ProviderTimeoutError)
    assert (error.code, error.partial.content) == ("idle", "So far")


@pytest.mark.slow
def test_pings_reset_idle_but_not_total(via, server, connect):
    pings = [b": ping\n\n", 0.05]
    server.queue(
        Response([chat_chunk("A"), *pings * 12, chat_end()]), Response([chat_chunk("A"), *pings * 400])
    )
    assert via.stream(connect(timeouts=Timeouts(idle=0.4))).response.content == "A"
    assert via.stream(connect(timeouts=Timeouts(idle=0.4, total=0.6))).error.code == "total"


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("end", ["drop", "hang", "clean"])
async def test_slow_reader_gets_all_that_arrived(server, connect, end):
    pieces = [step for n in range(5) for step in (chat_chunk(str(n)), 0.01)]
    server.queue(Response([*pieces, chat_end() if end == "clean" else b""], end=end))
    text, error = "", None
    try:
        async for event in connect(timeouts=Timeouts(idle=0.5, total=0.6)).astream("Hi"):
            if event.type == "delta":
                text += event.delta
                await anyio.sleep(0.8 if text == "0" else 0)
    except errors.ProviderError as raised:
        error = raised
    assert text == "01234" and (error is None) == (end == "clean")


@pytest.mark.slow
@pytest.mark.anyio
async def test_total_holds_against_a_server_that_outruns_the_reader(server, connect):
    server.queue(Response([chat_chunk("x" * 50_000)] * 20_000))
    with pytest.raises(errors.ProviderTimeoutError, match="total"):
        async for _ in connect(timeouts=Timeouts(total=0.3)).astream("Hi"):
            await anyio.sleep(0.005)


@pytest.mark.slow
def test_error_body_that_never_ends(via, server, connect):
    server.queue(Response([b"Broken"], 400, end="hang"))
    with pytest.raises(errors.RequestRejectedError, match="Broken"):
        via.invoke(connect(timeouts=Timeouts(idle=0.2)))


def test_refused_connection_names_the_address(via):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(errors.ProviderUnavailableError, match=f"{url}.*refused.*running"):
            via.invoke(ModelRuntime("ollama:test", base_url=url, retry=ONCE))


def test_connect_timeout(via):
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never starts the TLS handshake.
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(errors.ProviderTimeoutError, match="connect"):
            via.invoke(ModelRuntime("vllm:test", base_url=url, retry=ONCE, timeouts=Timeouts(connect=0.2)))


@pytest.mark.parametrize(
    "make", [lambda: Retry(attempts=0), lambda: Timeouts(idle=-1), lambda: Timeouts(total="5")]
)
def test_impossible_settings(make):
    with pytest.raises(errors.ConfigurationError, match="must be a number"):
        make()


@pytest.mark.slow
def test_silent_reasoning_gets_twice_the_idle_time(via, server, connect):
    server.queue(Response([chat_chunk("", role="assistant"), 0.6, chat_chunk("Thought"), chat_end()]))
    assert via.stream(connect(timeouts=Timeouts(idle=0.5), retry=ONCE)).response.content == "Thought"
