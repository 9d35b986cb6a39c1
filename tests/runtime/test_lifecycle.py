"""Leaving a stream in any way closes its request, and connections outlive nothing that owns them."""

import asyncio
import gc
import random
import socket
import threading
import time
from contextlib import suppress

import anyio
import httpx
import pytest

from praval import ModelRuntime, errors
from tests.support.interfaces import SYNC
from tests.support.server import Response, wait_until
from tests.support.speakers import chat_chunk, chat_end, say

pytestmark = pytest.mark.anyio

ENDLESS = Response([chat_chunk("One"), chat_chunk(" two")], end="hang")


async def settled(condition):
    with anyio.fail_after(1):
        while not condition():
            await anyio.sleep(0.005)


def tasks():
    return {task.id for task in anyio.get_running_tasks()}


async def by_break(runtime):
    async for event in runtime.astream("Hi"):
        if event.type == "delta":
            break


async def by_leaving_the_block(runtime):
    async with runtime.astream("Hi") as events:
        async for event in events:
            if event.type == "delta":
                break
    return events  # Still referenced, so only the block can have closed it.


async def by_exception(runtime):
    with pytest.raises(ZeroDivisionError):
        async for event in runtime.astream("Hi"):
            _ = 1 / (event.type != "delta")


async def by_exception_in_the_block(runtime):
    with pytest.raises(ZeroDivisionError):
        async with runtime.astream("Hi") as events:
            async for event in events:
                _ = 1 / (event.type != "delta")


async def by_cancel(runtime):
    with anyio.CancelScope() as scope:
        async for event in runtime.astream("Hi"):
            if event.type == "delta":
                scope.cancel()
    assert scope.cancelled_caught


async def by_another_task(runtime):
    stream, reading = runtime.astream("Hi"), anyio.Event()

    async def close():
        await reading.wait()
        await stream.aclose()

    async with anyio.create_task_group() as group:
        group.start_soon(close)
        async for event in stream:
            if event.type == "delta" and event.delta == " two":
                reading.set()
    return stream


EXITS = [by_break, by_leaving_the_block, by_exception, by_exception_in_the_block, by_cancel, by_another_task]


@pytest.fixture
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("leave", EXITS)
@pytest.mark.parametrize("own_client", [False, True])
async def test_leaving_closes_the_request(server, connect, leave, own_client, caplog, no_cycle_collector):
    server.queue(ENDLESS)
    before = tasks()
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        runtime = connect(http_client=client if own_client else None)
        _kept = await leave(runtime)
        await settled(lambda: not server.open and tasks() <= before)
    assert len(server.requests) == 1 and not [record for record in caplog.records if record.levelno >= 30]


@pytest.mark.slow
async def test_a_thousand_exits_then_a_call(server, connect):
    server.default, runtime, before = ENDLESS, connect(), tasks()
    for number in range(1002):
        await EXITS[number % len(EXITS)](runtime)
    await settled(lambda: not server.open and tasks() <= before)
    server.queue(say("Fine"))
    with anyio.fail_after(1):
        assert await runtime.agenerate_text("Hi") == "Fine"


@pytest.mark.slow
@pytest.mark.parametrize("own_client", [False, True])
async def test_cancel_at_any_point(server, connect, anyio_backend, own_client):
    """Hundreds of calls are cancelled while queued, connecting and reading, by scopes and natively."""
    server.default, rng = Response([0.003, chat_chunk("One")], end="hang", wait=0.003), random.Random(1)
    async with httpx.AsyncClient(
        limits=httpx.Limits(max_connections=3), trust_env=False, verify=False
    ) as client:
        runtime = connect(http_client=client if own_client else None)

        async def read(whole):
            await runtime.ainvoke("Hi") if whole else [event async for event in runtime.astream("Hi")]

        async def cancelled(seconds, natively, whole):
            if natively and anyio_backend == "asyncio":
                with suppress(TimeoutError):
                    await asyncio.wait_for(read(whole), seconds)
            else:
                with anyio.move_on_after(seconds):
                    await read(whole)

        for _ in range(40):
            async with anyio.create_task_group() as group:
                for _ in range(10):
                    group.start_soon(cancelled, rng.uniform(0, 0.02), rng.random() < 0.5, rng.random() < 0.5)
        await settled(lambda: not server.answering)
        server.default = say("Fine")
        with anyio.fail_after(1):
            assert await runtime.agenerate_text("Hi") == "Fine"
        await runtime.aclose()
    await settled(lambda: not server.open)


async def test_cancelled_stream_does_not_end_as_if_whole(server, connect):
    server.queue(ENDLESS)
    stream = connect().astream("Hi")
    with anyio.move_on_after(0.2):
        async for _ in stream:
            pass
    assert stream.partial.content == "One two" and stream.partial.finish_reason == "incomplete"
    with pytest.raises(errors.PravalError, match="cancel"):
        await anext(stream)


@pytest.mark.slow
async def test_backpressure_reaches_the_socket(server, connect):
    server.queue(Response([chat_chunk("x" * 1000) * 50] * 4000))
    async with connect().astream("Hi") as events:
        async for event in events:
            if event.type == "delta":
                await anyio.sleep(0.4)
                break
        assert server.sent < 20 * 2**20


def test_backpressure_through_the_sync_facade(server, connect):
    server.queue(Response([chat_chunk("x" * 1000) * 50] * 4000))
    with connect().stream("Hi") as events:
        next(events), next(events)
        time.sleep(0.5)
        assert server.sent < 20 * 2**20
    assert wait_until(lambda: not server.open)


async def test_connection_is_reused_when_the_body_ends_after_done(server, connect):
    server.default = Response([chat_chunk("A"), chat_end(), 0.002])
    async with connect() as runtime:
        for _ in range(5):
            assert [event.type async for event in runtime.astream("Hi")][-1] == "final"
        assert server.connections <= 2  # One may be lost to a stall of this machine.
    await settled(lambda: not server.open)


def test_call_ends_though_the_server_keeps_the_body_open(via, server, connect, any_model):
    def held_open(request):
        return Response(say("Done")(request).chunks, end="hang")

    server.queue(held_open)
    assert via.stream(connect(any_model)).response.content == "Done"
    assert wait_until(lambda: not server.open)


async def test_more_calls_than_a_default_pool_run_at_once(server, connect):
    everyone, runtime, answers = threading.Barrier(150), connect(), []

    def once_all_have_come(request):
        everyone.wait(20)
        return say("Fine")(request)

    async def ask():
        answers.append(await runtime.agenerate_text("Hi"))

    server.default = once_all_have_come
    async with runtime, anyio.create_task_group() as group:
        for _ in range(150):
            group.start_soon(ask)
    assert answers == ["Fine"] * 150


async def test_tcp_keep_alive_is_on(server, connect):
    server.queue(say("Fine"))
    async with connect() as runtime:
        await runtime.ainvoke("Hi")
        ours = []
        for thing in gc.get_objects():
            with suppress(OSError, ReferenceError):
                if issubclass(type(thing), socket.socket) and thing.getpeername() == (
                    "127.0.0.1",
                    server.port,
                ):
                    ours.append(thing.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
        assert ours and all(ours)


async def test_closing_the_runtime_ends_its_readers(server, connect, anyio_backend):
    server.queue(Response([chat_chunk("One"), 5, chat_end()]))
    runtime, outcome = connect(), []

    async def read():
        try:
            outcome.append([event.type async for event in runtime.astream("Hi")][-1])
        except errors.IncompleteStreamError:
            outcome.append("cut")

    async with anyio.create_task_group() as group:
        group.start_soon(read)
        await anyio.sleep(0.2)
        await runtime.aclose()
    assert outcome == ["cut"]
    await settled(lambda: not server.open)


async def test_dropped_runtime_closes_its_connections(server):
    server.queue(say("Fine"))
    await ModelRuntime("vllm:test", base_url=server.url).ainvoke("Hi")
    await settled(lambda: not server.open)


def test_one_runtime_under_many_loops_and_threads(server, connect):
    server.default, runtime, answers = say("Fine"), connect(), []

    def ask(backend):
        answers.extend(
            [anyio.run(runtime.agenerate_text, "Hi", backend=backend), runtime.generate_text("Hi")]
        )

    threads = [threading.Thread(target=ask, args=(backend,)) for backend in ["asyncio", "trio"] * 4]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    ask("asyncio")
    assert answers == ["Fine"] * 18 and len(server.requests) == 18
    runtime.close()
    assert wait_until(lambda: not server.open)


async def test_sync_call_inside_a_running_loop(server, connect):
    server.default = say("Fine")
    assert connect().generate_text("Hi") == SYNC.stream(connect()).text == "Fine"


def test_sync_break_closes_the_request(server, connect, no_cycle_collector):
    server.queue(ENDLESS)
    runtime = connect()
    for event in runtime.stream("Hi"):
        if event.type == "delta":
            break
    assert wait_until(lambda: not server.open)


async def test_connection_that_llama_server_is_about_to_close_is_not_reused(server, connect):
    server.default = Response([0.05, chat_chunk("A"), chat_end()], headers={"server": "llama.cpp"})
    async with connect() as runtime:
        for _ in range(2):
            assert [event.type async for event in runtime.astream("Hi")][-1] == "final"
    assert server.connections == 2


async def test_call_that_a_close_ends_is_not_sent_again(server, connect):
    server.default, runtime = Response(wait=5), connect()

    async def close():
        await settled(lambda: server.requests)
        await runtime.aclose()

    async with anyio.create_task_group() as group:
        group.start_soon(close)
        with pytest.raises(errors.IncompleteStreamError, match="closed"):
            await runtime.ainvoke("Hi")
    assert len(server.requests) == 1


async def test_runtime_and_stream_in_a_cycle_are_closed_once(server, caplog):
    server.queue(say("Fine"), ENDLESS)
    cycle = [ModelRuntime("vllm:test", base_url=server.url) for _ in range(2)]
    await cycle[0].ainvoke("Hi")
    cycle += [cycle[1].astream("Hi"), cycle]
    await anext(cycle[2]), await anext(cycle[2])
    del cycle
    await settled(lambda: gc.collect() >= 0 and not server.open)
    assert not [record for record in caplog.records if record.levelno >= 30]
