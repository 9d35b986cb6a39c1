"""Reefs and shared limits, on a Redis that comes back empty, and beside processes that are busy or die."""

import os
import shutil
import socket
import subprocess
import sys

import anyio
import pytest

from praval import Budget, Limits, ModelRuntime, Reef, errors
from tests.conftest import service
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio


class OwnRedis:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        program = shutil.which("redis-server") or service("redis-server")
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)]

    def start(self):
        self._process = subprocess.Popen([*self._command, "--save", ""], stdout=subprocess.DEVNULL)
        assert wait_until(self._listens, 10)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def flush(self):
        import redis

        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def own_redis(tmp_path):
    redis = OwnRedis(tmp_path)
    redis.start()
    yield redis
    redis.stop()


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


@pytest.mark.parametrize("loss", ["restart", "flush"])
async def test_first_broadcast_after_a_loss_reaches_even_a_busy_subscriber(own_redis, loss, caplog):
    got, go_on = [], anyio.Event()

    async def handle(spore):
        got.append(spore.payload)
        await go_on.wait()

    async with Reef(own_redis.url) as listener, Reef(own_redis.url) as speaker:
        await listener.subscribe("audit", handle, channels=["news"])
        await (await listener.subscribe("gone", handle, channels=["news"])).cancel()
        await speaker.broadcast("news", "before")
        await until(lambda: got)
        getattr(own_redis, loss)()
        reached = await speaker.broadcast("news", "after")
        go_on.set()
        await speaker.request("audit", "direct", timeout=10)
    assert reached == ["audit"] and got == ["before", "after", "direct"]
    assert "Redis has lost its data" in caplog.text


async def test_request_that_redis_lost_does_not_wait_for_ever(own_redis):
    async def lose_it():
        await anyio.sleep(0.5)
        own_redis.flush()

    async with Reef(own_redis.url) as reef, anyio.create_task_group() as group:
        group.start_soon(lose_it)
        with anyio.fail_after(20), pytest.raises(errors.ReefError, match="lost the request"):
            await reef.request("nobody yet", 1, timeout=None)


class Recorder:
    """Calls that say "hold" stay open until they are let go."""

    def __init__(self):
        self.seen = []
        self.let_go = anyio.Event()

    async def ainvoke(self, request):
        self.seen.append(request.messages[0].text)
        if self.seen[-1] == "hold":
            await self.let_go.wait()
        return "Fine"


def as_if_in_processes(count, model, url, **limits):
    """Two `Limits` objects share nothing but Redis."""
    name = os.urandom(6).hex()
    return [ModelRuntime(model, limits=Limits(shared=url, name=name, **limits)) for _ in range(count)]


async def test_slot_in_use_is_taken_again_after_a_loss(own_redis):
    model = Recorder()
    holder, other = as_if_in_processes(2, model, own_redis.url, concurrency=1)
    async with anyio.create_task_group() as group:
        group.start_soon(holder.ainvoke, "hold")
        await until(lambda: model.seen)
        own_redis.restart()
        await anyio.sleep(2)
        group.start_soon(other.ainvoke, "next")
        await anyio.sleep(0.5)
        while_held = list(model.seen)
        model.let_go.set()
    assert while_held == ["hold"] and model.seen == ["hold", "next"]


@pytest.mark.parametrize(
    "limits", [{"concurrency": 1}, {"requests_per_minute": 150}, {"tokens_per_minute": 1500}], ids=str
)
async def test_processes_are_served_in_the_order_of_their_calls(limits):
    model = Recorder()
    runtimes = as_if_in_processes(3, model, service("redis"), **limits)
    callers = [0, 0, 0, 0, 1, 1, 2, 0, 1]
    prompts = ["hold", *(f"{n} {'word ' * 5}" for n in range(1, len(callers)))]
    async with anyio.create_task_group() as group:
        for caller, prompt in zip(callers, prompts, strict=True):
            group.start_soon(runtimes[caller].ainvoke, prompt)
            await anyio.sleep(0.15)
        model.let_go.set()
    assert model.seen == prompts


async def test_request_that_a_budget_refuses_gives_its_turn_back():
    model = Recorder()
    spent, other = as_if_in_processes(2, model, service("redis"), requests_per_minute=2)
    with anyio.fail_after(5):
        with pytest.raises(errors.BudgetExceededError):
            await spent.with_options(budget=Budget(requests=0)).ainvoke("refused")
        await other.ainvoke("next")
    assert model.seen == ["next"]


WAITER = """
import sys, praval, praval.testing
limits = praval.Limits(concurrency=1, shared=sys.argv[1], name=sys.argv[2])
praval.ModelRuntime(praval.testing.ScriptedProvider("Fine"), limits=limits).invoke("Hi")
"""


async def test_waiter_that_dies_blocks_nobody():
    import redis

    model, url, name = Recorder(), service("redis"), os.urandom(6).hex()
    runtime = ModelRuntime(model, limits=Limits(concurrency=1, shared=url, name=name))
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.ainvoke, "hold")
        await until(lambda: model.seen)
        with subprocess.Popen([sys.executable, "-c", WAITER, url, name]) as waiter:
            try:
                with redis.Redis.from_url(url) as client:
                    await until(lambda: client.keys(f"*{name}*line"))
                await anyio.sleep(0.2)
            finally:
                waiter.kill()
        model.let_go.set()
    with anyio.fail_after(10):
        assert (await runtime.ainvoke("next")).content == "Fine"
