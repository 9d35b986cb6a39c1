"""A Reef keeps nothing of the names that have gone."""

import gc
import json
import os
import tracemalloc

import anyio
import pytest

from praval import Reef, errors
from tests.conftest import service
from tests.reef.test_reef import new_reef  # noqa: F401 (a fixture)

# ruff: noqa: F811

pytestmark = pytest.mark.anyio


async def echo(spore):
    return spore.payload


async def session(reef, name):
    subscription = await reef.subscribe(name, echo, channels=[f"{name}-news", "all"], concurrency=2)
    await reef.broadcast(f"{name}-news", 1)
    assert await reef.request(name, 2) == 2
    await reef.wait_until_quiet()
    await subscription.cancel()


async def give_up_on(reef, name, timeout):
    with pytest.raises(errors.ReefTimeoutError):
        await reef.request(name, "x" * 1000, timeout=timeout)


@pytest.mark.slow
async def test_names_that_come_and_go_leave_no_memory():
    async def many(numbers):
        for n in numbers:
            await session(reef, f"session-{n}")
            await give_up_on(reef, f"nobody-{n}", 0)
        await reef.wait_until_quiet()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with Reef() as reef:
        tracemalloc.start()
        try:
            before = await many(range(50))
            after = await many(range(50, 250))
        finally:
            tracemalloc.stop()
    assert after - before < 200 * 100


@pytest.mark.live
async def test_names_that_come_and_go_leave_no_keys():
    import redis

    namespace = os.urandom(6).hex()
    async with Reef(service("redis"), namespace=namespace) as reef:
        for n in range(5):
            await session(reef, f"session-{n}")
            await give_up_on(reef, f"nobody-{n}", 0.2)
        await reef.subscribe("until the end", echo)
        await reef.wait_until_quiet(5)
    with redis.Redis.from_url(service("redis")) as client:
        assert client.keys(f"*{namespace}*") == []


async def test_message_outlives_its_names_subscribers(new_reef):
    got = []
    started, go_on = anyio.Event(), anyio.Event()

    async def slow(spore):
        started.set()
        await go_on.wait()

    async with new_reef() as reef:
        first = await reef.subscribe("a", slow)
        await reef.send("a", 1)
        await reef.send("a", 2)
        await started.wait()
        await first.cancel()
        go_on.set()
        await give_up_on(reef, "a", 0.05)
        await reef.subscribe("a", lambda spore: got.append(spore.payload))
        await reef.wait_until_quiet(5)
    assert got[0] == 2


async def test_name_goes_on_when_one_of_its_subscribers_leaves(new_reef, caplog):
    async with new_reef() as reef:
        await reef.subscribe("a", echo, channels=["news"])
        for n in range(3):
            await (await reef.subscribe("a", echo, channels=["news"])).cancel()
            await anyio.sleep(0.1)
            assert await reef.request("a", n, timeout=5) == n
        assert await reef.broadcast("news", 1) == ["a"]
    assert caplog.text == ""


UNREADABLE = {
    "nan": float("nan"),
    "inf": [float("-inf")],
    "huge": 10**5000,
    "deep": json.loads("[" * 220 + "]" * 220),
}


@pytest.mark.parametrize("payload", UNREADABLE.values(), ids=UNREADABLE)
async def test_payload_that_could_not_be_read_is_refused(new_reef, payload):
    async with new_reef() as reef:
        with pytest.raises(errors.ReefError, match="JSON can hold"):
            await reef.send("a", payload)
