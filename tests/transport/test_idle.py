"""Connections that rest between calls: how long they are kept, and what becomes of those that die."""

import ctypes
import resource
import socket
import struct
import sys
import time
from types import SimpleNamespace

import anyio
import pytest

from praval import Retry, Timeouts
from praval.transport import idle
from tests.support.server import wait_until
from tests.support.speakers import say
from tests.transport.test_connections import ONCE, fill_pool, tls, with_headers  # noqa: F401

pytestmark = pytest.mark.anyio

SO_ATTACH_FILTER = 26
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what was acknowledged")


class Clocks:
    """The pool's two clocks, which a test may put forward."""

    def __init__(self):
        self.awake = 0
        self.asleep = 0

    def monotonic(self):
        return time.monotonic() + self.awake

    def time(self):
        return time.time() + self.awake + self.asleep


@pytest.fixture
def clocks(monkeypatch):
    clocks = Clocks()
    monkeypatch.setattr(idle, "time", clocks)
    return clocks


@pytest.fixture
def talk(new_server, connect, tls):  # noqa: F811
    server = new_server(tls=tls)
    server.default = say("Fine")
    return SimpleNamespace(server=server, connect=lambda **options: connect(base_url=server.url, **options))


def use_as_proxy(monkeypatch, server):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")


def hang_up(server):
    for sock in list(server.open):
        sock.shutdown(socket.SHUT_RDWR)


def reset(server):
    for sock in list(server.open):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        sock.shutdown(socket.SHUT_RD)  # Its thread then closes it.


def fall_silent(server):
    """The open sockets drop every packet from now on, as a gateway does that has forgotten them."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    for sock in list(server.open):
        sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all)))


@pytest.mark.parametrize(
    ("awake", "asleep", "retry", "connections"),
    [(290, 0, Retry(), 1), (301, 0, Retry(), 2), (5, 20, Retry(), 2), (1, 0, ONCE, 1), (3, 0, ONCE, 2)],
)
async def test_a_connection_is_used_again_while_that_is_safe(talk, clocks, awake, asleep, retry, connections):
    runtime = talk.connect(retry=retry)
    await runtime.ainvoke("Hi")
    clocks.awake = awake
    clocks.asleep = asleep
    assert len((await runtime.ainvoke("Hi")).attempts) == 1
    assert talk.server.connections == connections


def test_sync_calls_keep_their_connection_over_a_pause(server, connect, clocks):
    server.default = say("Fine")
    runtime = connect()
    runtime.invoke("Hi")
    clocks.awake = 60
    assert runtime.invoke("Hi").content == "Fine"
    assert server.connections == 1


@pytest.mark.parametrize(
    ("hint", "pause", "connections"),
    [("timeout=5, max=99", 3, 1), ("max=99, Timeout = 5", 4.1, 2), ("timeout=1", 0, 2), ("timeout=x", 60, 1)],
)
async def test_the_servers_own_limit_is_kept_with_a_margin(server, connect, clocks, hint, pause, connections):
    server.default = with_headers({"keep-alive": hint})
    runtime = connect()
    await runtime.ainvoke("Hi")
    clocks.awake = pause
    await runtime.ainvoke("Hi")
    assert server.connections == connections


@pytest.mark.parametrize(("pause", "opened"), [(80, 1), (91, 2)])
async def test_a_connection_to_a_proxy_is_kept_less_long(server, connect, clocks, monkeypatch, pause, opened):
    use_as_proxy(monkeypatch, server)
    server.default = with_headers({"keep-alive": "timeout=600"})
    runtime = connect(base_url="http://models.test")
    await runtime.ainvoke("Hi")
    clocks.awake = pause
    await runtime.ainvoke("Hi")
    assert server.connections == opened


async def test_a_kept_connection_serves_a_process_that_can_open_no_file(talk, clocks):
    runtime = talk.connect(retry=ONCE)
    await runtime.ainvoke("Hi")
    clocks.awake = 1
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, hard))
    try:
        response = await runtime.ainvoke("Hi")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert response.content == "Fine"


@pytest.mark.parametrize("end", [hang_up, reset])
async def test_a_connection_that_ended_while_the_loop_stood_still_is_not_used(talk, clocks, end):
    runtime = talk.connect(retry=ONCE)
    await runtime.ainvoke("Hi")
    end(talk.server)
    assert wait_until(lambda: not talk.server.open)  # This blocks the loop, as `input()` would.
    clocks.awake = 1
    assert (await runtime.ainvoke("Hi")).content == "Fine"
    assert len(talk.server.requests) == 2


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_a_request_that_nobody_hears_is_sent_again_and_listed(talk, clocks, monkeypatch, size):
    monkeypatch.setattr(idle, "ACKNOWLEDGED_WITHIN_SECONDS", 0.1)
    runtime = talk.connect(timeouts=Timeouts(total=10))
    await fill_pool(talk.server, runtime, None)
    talk.server.default = say("Fine")
    fall_silent(talk.server)
    clocks.awake = 30
    response = await runtime.ainvoke("x" * size)
    assert [attempt.outcome for attempt in response.attempts] == ["error", "ok"]
    assert response.attempts[0].charged.total_tokens == 0
    assert len(talk.server.requests) == 1


@on_linux
@pytest.mark.slow
async def test_a_reply_that_is_sent_again_does_not_pass_for_hearing_us(server, connect, clocks, monkeypatch):
    def answer_unheard(request):
        fall_silent(server)  # So it never learns that its reply has arrived, and its kernel repeats that.
        return say("Fine")(request)

    monkeypatch.setattr(idle, "ACKNOWLEDGED_WITHIN_SECONDS", 0.5)
    server.queue(answer_unheard, say("Fine"))
    runtime = connect(timeouts=Timeouts(total=5))
    await runtime.ainvoke("Hi")
    clocks.awake = 30
    response = await runtime.ainvoke("Hi")
    assert [attempt.outcome for attempt in response.attempts] == ["error", "ok"]


@on_linux
async def test_a_call_without_retries_does_not_risk_a_forgotten_connection(talk, clocks):
    runtime = talk.connect(retry=ONCE, timeouts=Timeouts(total=5))
    await runtime.ainvoke("Hi")
    fall_silent(talk.server)
    clocks.awake = 30
    assert (await runtime.ainvoke("Hi")).content == "Fine"


@pytest.mark.slow
async def test_a_slow_answer_on_a_rested_connection_is_waited_for(server, connect, clocks, monkeypatch):
    def slowly(request):
        time.sleep(0.1)
        return say("Late")(request)

    monkeypatch.setattr(idle, "ACKNOWLEDGED_WITHIN_SECONDS", 0.01)
    server.queue(say("Fine"), slowly)
    runtime = connect()
    await runtime.ainvoke("Hi")
    clocks.awake = 30
    assert (await runtime.ainvoke("Hi")).content == "Late"
    assert server.connections == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_quiet", [True, False])
async def test_a_pool_that_grew_shrinks_to_its_spares(server, connect, monkeypatch, is_quiet):
    """aiohttp takes its connections in turn, so under light use none would ever grow old."""
    monkeypatch.setattr(idle, "SWEEP_SECONDS", 0.03)
    runtime = connect()
    await fill_pool(server, runtime, None, size=40)
    server.default = say("Fine")
    with anyio.fail_after(5):
        while len(server.open) > idle.SPARE_CONNECTIONS + 1:
            await (anyio.sleep(0.01) if is_quiet else runtime.ainvoke("Hi"))
    assert len(server.open) >= idle.SPARE_CONNECTIONS
    assert len((await runtime.ainvoke("Hi")).attempts) == 1
    assert server.connections == 40


async def test_closing_a_grown_pool_leaves_no_task(server, connect):
    before = len(anyio.get_running_tasks())
    async with connect() as runtime:
        await fill_pool(server, runtime, None, size=20)
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) == before
    assert wait_until(lambda: not server.open)
