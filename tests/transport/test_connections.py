"""Connections that die in the pool, refusals during an upload, large headers and compressed replies."""

import gc
import gzip
import json
import socket
import ssl
import sys
import threading
import tracemalloc
import zlib
from contextlib import suppress

import aiohttp
import anyio
import brotli
import httpx
import pytest
import trustme

from praval import Breaker, Retry, Timeouts, errors
from praval.testing import ScriptedProvider
from tests.support.interfaces import Streamed
from tests.support.server import Response, framed, wait_until
from tests.support.speakers import chat_chunk, chat_end, say

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ONCE = Retry(attempts=1)
POOLED = 5


async def fill_pool(server, runtime, dead_reply, size=POOLED):
    """Leave connections in the pool on which the server will give `dead_reply`. New ones work."""
    old, all_open = set(), threading.Barrier(size)

    def first(request):
        old.add(threading.current_thread())  # The server has a thread for each connection.
        all_open.wait(10)
        return say("Warm")(request)

    server.queue(*[first] * size)
    async with anyio.create_task_group() as group:
        for _ in range(size):
            group.start_soon(runtime.ainvoke, "Hi")
    server.default = lambda request: dead_reply if threading.current_thread() in old else say("Fine")(request)
    server.requests.clear()


@pytest.mark.anyio
@pytest.mark.parametrize("end", ["drop", "reset"])
async def test_dead_pool_costs_one_request_and_no_retry(server, connect, end):
    retry = Retry(attempts=2, initial_delay=0)
    runtime = connect(retry=retry, breaker=Breaker(failures=2), fallbacks=[ScriptedProvider()])
    await fill_pool(server, runtime, Response(raw=True, end=end))
    server.queue(server.default, Response(status=503))
    response = await runtime.ainvoke("Hi")
    assert response.content == "Fine" and len(server.requests) == 3
    assert [attempt.outcome for attempt in response.attempts] == ["error", "error", "ok"]
    assert (response.attempts[0].charged.total_tokens, response.attempts[0].cost) == (0, 0)


@pytest.mark.slow
@pytest.mark.anyio
async def test_pool_that_swallows_requests_costs_one_timeout(server, connect):
    runtime = connect(timeouts=Timeouts(first_event=0.5), retry=Retry(attempts=2, initial_delay=0))
    await fill_pool(server, runtime, Response(wait=30))
    assert (await runtime.ainvoke("Hi")).content == "Fine"


@pytest.mark.anyio
async def test_dead_pool_of_a_callers_client(server, connect):
    async with httpx.AsyncClient(verify=False) as client:
        runtime = connect(http_client=client)
        await fill_pool(server, runtime, Response(raw=True, end="reset"))
        response = await runtime.ainvoke("Hi")
    assert response.content == "Fine" and len(server.requests) == len(response.attempts) == POOLED + 1


@pytest.mark.anyio
async def test_dead_connections_are_free_only_up_to_a_bound(server, connect):
    async with httpx.AsyncClient(verify=False, limits=httpx.Limits(max_keepalive_connections=30)) as client:
        runtime = connect(http_client=client, retry=Retry(attempts=2, initial_delay=0))
        await fill_pool(server, runtime, Response(raw=True, end="reset"), size=30)
        with pytest.raises(errors.ProviderUnavailableError):
            await runtime.ainvoke("Hi")
    assert len(server.requests) == 20 + 2


@pytest.mark.anyio
@pytest.mark.parametrize(("attempts", "requests"), [(1, 1), (3, 4)])
async def test_server_that_drops_every_request_gets_a_bounded_number(server, connect, attempts, requests):
    runtime = connect(retry=Retry(attempts=attempts, initial_delay=0))
    await fill_pool(server, runtime, None)
    server.default = Response(raw=True, end="drop")
    with pytest.raises(errors.ProviderUnavailableError) as raised:
        await runtime.ainvoke("Hi")
    assert len(server.requests) == len(raised.value.partial.attempts) == requests


@pytest.fixture(params=["http", "https"])
def tls(request, monkeypatch, tmp_path):
    if request.param == "http":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


class Refuser:
    """Answers as soon as it has a request's first bytes, and then hangs up or stops reading."""

    def __init__(self, status, hangs_up, tls, interim=b""):
        self._interim = interim
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = []
        self._thread = threading.Thread(target=self._serve, args=(status, hangs_up, tls))
        self._thread.start()

    def _serve(self, status, hangs_up, tls):
        with suppress(OSError):
            while True:
                sock = self._listener.accept()[0]
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock = tls.wrap_socket(sock, server_side=True) if tls else sock
                self.connections.append(sock)
                sock.recv(1000)
                sock.sendall(self._interim)
                sock.sendall(b"HTTP/1.1 %d No\r\ncontent-length: 9\r\n\r\nNot today" % status)
                if hangs_up:
                    sock.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for sock in (self._listener, *self.connections):
            sock.close()


@pytest.mark.parametrize(
    ("status", "kind", "hangs_up"),
    [
        (413, errors.RequestRejectedError, True),
        (413, errors.RequestRejectedError, False),
        (401, errors.AuthenticationError, True),
    ],
)
@pytest.mark.parametrize("size", [60_000, 150_000, 12_000_000])
def test_refusal_during_an_upload_is_that_refusal(via, connect, tls, status, kind, hangs_up, size):
    with Refuser(status, hangs_up, tls) as refuser:
        with pytest.raises(kind, match="Not today") as raised:
            via.invoke(connect(base_url=refuser.url, timeouts=Timeouts(total=20)), "x" * size)
        assert (raised.value.status, len(refuser.connections)) == (status, 1)


@pytest.mark.anyio
async def test_cancel_during_a_stalled_upload_is_a_plain_cancel(connect):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        runtime = connect(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with anyio.move_on_after(0.3), pytest.raises(anyio.get_cancelled_exc_class()):
            await runtime.ainvoke("x" * 12_000_000)


def test_refusal_of_an_upload_is_heard_after_an_interim_reply(via, connect):
    with Refuser(413, False, None, b"HTTP/1.1 100 Continue\r\n\r\n") as refuser:
        with pytest.raises(errors.RequestRejectedError, match="Not today"):
            via.invoke(connect(base_url=refuser.url, timeouts=Timeouts(total=20)), "x" * 12_000_000)
        assert len(refuser.connections) == 1


@pytest.mark.anyio
async def test_large_uploads_arrive_whole_and_share_a_connection(new_server, connect, tls):
    server = new_server(tls=tls).queue(say("One"), say("Two"))
    runtime, prompt = connect(base_url=server.url), "x" * 3_000_000
    assert [await runtime.agenerate_text(prompt) for _ in range(2)] == ["One", "Two"]
    assert server.sent_json["messages"][0]["content"] == prompt and server.connections == 1


def with_headers(headers):
    return lambda request: Response(say("Fine")(request).chunks, headers=headers)


@pytest.mark.parametrize("headers", [{"set-cookie": "a" * 99_000}, {f"x-{n}": "a" for n in range(1998)}])
def test_headers_within_the_limit(via, server, connect, headers):
    server.queue(with_headers(headers))
    assert via.invoke(connect(retry=ONCE)).content == "Fine"


@pytest.mark.parametrize("headers", [{"set-cookie": "a" * 300_000}, {f"x-{n}": "a" for n in range(30_000)}])
def test_headers_past_the_limit_are_not_asked_for_again(via, server, connect, headers):
    server.default = with_headers(headers)
    with pytest.raises(errors.InvalidResponseError, match="100 KiB"):
        via.invoke(connect())
    assert len(server.requests) == 1


def raw_deflate(data):
    return zlib.compress(data, wbits=-zlib.MAX_WBITS)


def in_two_members(compress):
    return lambda data: compress(data[:20]) + compress(data[20:])


def quick_brotli(data):
    return brotli.compress(data, quality=1)


ENCODINGS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("br", quick_brotli),
    ("zstd", zstd.compress),
    ("gzip, BR", lambda data: quick_brotli(gzip.compress(data))),
]
ODD_ENCODINGS = [
    ("deflate", raw_deflate),
    ("gzip", in_two_members(gzip.compress)),
    ("zstd", in_two_members(zstd.compress)),
    ("gzip", bytes),
    ("utf-8", bytes),
]


@pytest.mark.anyio
@pytest.mark.parametrize(("name", "compress"), ENCODINGS + ODD_ENCODINGS)
async def test_compressed_reply_is_read(server, connect, streamed, name, compress):
    text = "x" * 600_000

    def compressed(request):
        body = compress(b"".join(part for part in say(text)(request).chunks if isinstance(part, bytes)))
        return Response([body[:1], 0.002, body[1:40], 0.002, body[40:]], headers={"content-encoding": name})

    server.default = compressed
    runtime = connect(retry=ONCE)
    if streamed:
        assert [event async for event in runtime.astream("Hi")][-1].response.content == text
    else:
        assert await runtime.agenerate_text("Hi") == text


@pytest.fixture(scope="module", params=ENCODINGS, ids=lambda encoding: encoding[0])
def bomb(request):
    name, compress = request.param
    return name, compress(b"a" * 2**25)


@pytest.mark.anyio
@pytest.mark.parametrize("callers_client", [False, True])
async def test_small_reply_is_never_inflated_whole(server, connect, bomb, callers_client):
    """Of an error's body only the start is needed, so little more than that may ever be in memory."""
    name, body = bomb
    server.default = Response([body], 400, {"content-encoding": name})
    async with httpx.AsyncClient(verify=False) as client:
        runtime = connect(http_client=client if callers_client else None)
        tracemalloc.start()
        try:
            with pytest.raises(errors.RequestRejectedError, match="aaa"):
                await runtime.ainvoke("Hi")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2**24


def test_inflated_size_counts_against_the_limit(via, server, connect):
    gigabyte = zstd.compress(b"a" * 2**23) * 128
    server.default = Response([gigabyte], headers={"content-encoding": "zstd"})
    with pytest.raises(errors.InvalidResponseError, match="128 MiB"):
        via.invoke(connect())


@pytest.mark.parametrize(
    ("name", "body", "kind"),
    [
        ("br", b"This was never compressed", errors.InvalidResponseError),
        ("gzip, gzip, gzip, gzip", b"{}", errors.InvalidResponseError),
        ("gzip", gzip.compress(json.dumps(list(range(999))).encode())[:200], errors.IncompleteStreamError),
    ],
    ids=["corrupt", "too many", "cut"],
)
def test_broken_compression_is_a_typed_error(via, server, connect, name, body, kind):
    server.default = Response([body], headers={"content-encoding": name})
    with pytest.raises(kind):
        via.invoke(connect(retry=ONCE))


CHUNKED = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("more", "malformed", "end"),
    [
        ("", b"no size\r\n", "hang"),
        pytest.param(" more", b"no size\r\n", "drop", marks=pytest.mark.slow),
        pytest.param("", b"2\r\n: too long\r\n", "reset", marks=pytest.mark.slow),
        pytest.param(" long" * 80_000, b"no size\r\n", "hang", marks=pytest.mark.slow),
    ],
    ids=["server stays", "server leaves", "longer than it says", "after a full buffer"],
)
def test_malformed_chunk_ends_the_call_before_its_timeout(
    via, new_server, connect, tls, more, malformed, end
):
    streamed = Streamed()

    def chunks():
        yield CHUNKED + framed(chat_chunk("Half"))
        wait_until(lambda: streamed.text, 10)
        yield framed(chat_chunk(more)) + malformed

    server = new_server(tls=tls)
    server.default = Response(chunks(), raw=True, end=end)
    via.stream(connect(base_url=server.url, retry=ONCE, timeouts=Timeouts(idle=10)), into=streamed)
    assert type(streamed.error) is errors.IncompleteStreamError
    assert streamed.text == "Half" + more


@pytest.mark.anyio
@pytest.mark.parametrize("pause", [0, 0.05], ids=["with the headers", "after them"])
async def test_malformed_chunk_does_not_pass_for_a_dead_connection(server, connect, pause):
    chunks = [CHUNKED, pause, b"no size\r\n"] if pause else [CHUNKED + b"no size\r\n"]
    server.queue(say("First"), Response(chunks, raw=True, end="hang"), say("Never asked for"))
    async with connect(retry=ONCE, timeouts=Timeouts(idle=10, first_event=10)) as runtime:
        await runtime.ainvoke("Hi")
        with pytest.raises((errors.IncompleteStreamError, errors.ProviderUnavailableError)) as raised:
            await runtime.ainvoke("Hi")
    assert "was dead" not in str(raised.value)
    assert (server.connections, len(server.requests)) == (1, 2)


@pytest.mark.anyio
async def test_stray_bytes_after_a_reply_spoil_neither_it_nor_closing(new_server, connect, tls):
    server = new_server(tls=tls)
    heard = threading.Event()

    def chunks():
        yield CHUNKED + framed(chat_chunk("Whole"))
        heard.wait(10)
        yield framed(chat_end()) + framed(b"") + b"stray\r\n"

    server.default = Response(chunks(), raw=True, end="hang")
    async with connect(base_url=server.url) as runtime, runtime.astream("Hi") as stream:
        async for event in stream:
            if event.type == "delta":
                heard.set()
    assert event.response.content == "Whole"


@pytest.mark.slow
@pytest.mark.anyio
async def test_replies_that_went_silent_are_not_kept_in_memory(server, connect):
    server.default = Response([chat_chunk("Half")], headers={"x-test": server.url}, end="hang")
    async with connect(retry=ONCE, timeouts=Timeouts(idle=0.02)) as runtime:
        for _ in range(3):
            with pytest.raises(errors.ProviderTimeoutError):
                await runtime.ainvoke("Hi")
    await anyio.sleep(0.01)  # The loop lets go of its last callbacks.
    gc.collect()
    replies = [one for one in gc.get_objects() if type(one) is aiohttp.ClientResponse]
    assert [one for one in replies if one.headers and one.headers.get("x-test") == server.url] == []
