"""`http_client=` takes a client of httpx or of httpx2, and leaves it as good as it found it."""

import gzip
import json
import socket
import subprocess
import sys

import anyio
import httpx
import httpx2
import pytest

from praval import ModelRuntime, Retry, Timeouts, errors
from tests.runtime.test_lifecycle import ENDLESS, EXITS, settled
from tests.support.server import Request, Response, as_json
from tests.support.speakers import chat_chunk, chat_end, say

pytestmark = pytest.mark.anyio

ONCE = Retry(attempts=1)


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


@pytest.fixture
async def client(library):
    """It has two connections, so that one which is lost soon shows."""
    limits = library.Limits(max_connections=2)
    async with library.AsyncClient(
        verify=False, trust_env=False, limits=limits, headers={"x-own": "1"}
    ) as made:
        yield made


async def test_calls_and_streams_share_its_connection(server, connect, client):
    server.default = lambda request: Response(say("Fine")(request).chunks)
    async with connect(http_client=client) as runtime:
        assert await runtime.agenerate_text("x" * 1_000_000) == "Fine"
        assert len(server.sent_json["messages"][0]["content"]) == 1_000_000
        assert [event async for event in runtime.astream("Hi")][-1].response.content == "Fine"
    assert server.connections == 1 and server.requests[-1].headers["x-own"] == "1"
    assert not client.is_closed


def test_sync_calls(server, connect, library):
    server.default = lambda request: Response(say("Fine")(request).chunks, headers={"connection": "close"})
    runtime = connect(http_client=library.AsyncClient(verify=False, trust_env=False))
    assert runtime.generate_text("Hi") == list(runtime.stream("Hi"))[-1].response.content == "Fine"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (as_json({"error": "Bad key"}, 401), errors.AuthenticationError),
        (Response(raw=True, end="reset"), errors.ProviderUnavailableError),
        (Response([chat_chunk("One")], end="drop"), errors.IncompleteStreamError),
        (Response(wait=30), errors.ProviderTimeoutError),
        (Response(headers={"set-cookie": "a" * 300_000}), errors.InvalidResponseError),
    ],
)
async def test_failures_are_ours_and_hold_no_request(server, connect, client, reply, kind):
    server.queue(reply)
    timeouts = Timeouts(first_event=0.05 if reply.wait else 30)
    with pytest.raises(kind) as raised:
        async for _ in connect(http_client=client, retry=ONCE, timeouts=timeouts).astream("Hi"):
            pass
    cause = raised.value
    while cause is not None:
        assert not type(cause).__module__.startswith("http")
        cause = cause.__context__


async def test_refused_connection(connect, client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        runtime = connect(
            base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}", http_client=client, retry=ONCE
        )
        with pytest.raises(errors.ProviderUnavailableError, match="Cannot connect"):
            await runtime.ainvoke("Hi")


async def test_every_way_of_leaving_a_stream_frees_its_connection(server, connect, client):
    server.default = ENDLESS
    runtime = connect(http_client=client)
    for leave in EXITS:
        with anyio.fail_after(5):
            await leave(runtime)
    await settled(lambda: not server.open)


@pytest.mark.slow
async def test_cancelling_a_queue_at_any_step_loses_no_slot(server, connect, client):
    runtime = connect(http_client=client)
    server.default = Response(wait=30)
    for steps in range(25):
        async with anyio.create_task_group() as group:
            for _ in range(6):
                group.start_soon(runtime.ainvoke, "Hi")
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()

    server.default = ENDLESS
    with anyio.fail_after(5):
        async with runtime.astream("Hi") as one, runtime.astream("Hi") as other:
            assert [(await anext(stream)).type for stream in (one, other) * 2][-2:] == ["delta", "delta"]


async def test_request_that_waits_for_a_full_pool_can_time_out(server, connect, client):
    server.default = ENDLESS
    runtime = connect(http_client=client)
    async with runtime.astream("Hi") as one, runtime.astream("Hi") as other:
        for stream in (one, other) * 2:
            await anext(stream)
        with anyio.fail_after(5), pytest.raises(errors.ProviderTimeoutError):
            await connect(http_client=client, retry=ONCE, timeouts=Timeouts(first_event=0.02)).ainvoke("Hi")
    assert len(server.requests) == 2


def mocked(library, handler):
    client = library.AsyncClient(transport=library.MockTransport(handler))
    return ModelRuntime("vllm:test", base_url="http://127.0.0.1:9", http_client=client, retry=ONCE)


async def test_mock_transport_with_a_whole_compressed_body(library):
    def answer(request):
        assert json.loads(request.content)["messages"][0]["content"] == "Hi"
        reply = say("Fine")(Request("POST", request.url.path, {}, request.content, 0))
        body = b"".join(chunk for chunk in reply.chunks if isinstance(chunk, bytes))
        return library.Response(200, content=gzip.compress(body), headers={"content-encoding": "gzip"})

    assert await mocked(library, answer).agenerate_text("Hi") == "Fine"


async def test_mock_transport_that_streams_with_empty_chunks(library):
    async def body():
        for chunk in (chat_chunk("One"), b"", chat_chunk(" two"), chat_end()):
            yield chunk

    runtime = mocked(library, lambda request: library.Response(200, content=body()))
    assert [event async for event in runtime.astream("Hi")][-1].response.content == "One two"


async def test_mock_transport_that_stalls_is_cancelled(library):
    began = anyio.Event()
    ended = []

    async def stall(request):
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    async with anyio.create_task_group() as group:
        group.start_soon(mocked(library, stall).ainvoke, "Hi")
        await began.wait()
        group.cancel_scope.cancel()
    assert ended == [True]


def test_sync_client_is_refused(library):
    with (
        library.Client(verify=False) as client,
        pytest.raises(errors.ConfigurationError, match="AsyncClient"),
    ):
        ModelRuntime("vllm:test", http_client=client)


@pytest.mark.slow
def test_httpx2_is_optional():
    code = "import sys; sys.modules['httpx2'] = None; import httpx, praval; "
    code += "praval.ModelRuntime('vllm:test', http_client=httpx.AsyncClient(verify=False))"
    subprocess.run([sys.executable, "-c", code], check=True)
