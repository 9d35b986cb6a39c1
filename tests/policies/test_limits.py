"""Configured limits, and the pace that a runtime learns."""

import gc
import heapq
import itertools
import math
import random
import subprocess
import sys
import threading
import time

import anyio
import pytest

from praval import Limits, ModelRuntime, Retry, Timeouts, errors
from praval.policies.quota.pace import Pace
from praval.testing import Reply, ScriptedProvider
from tests.conftest import service
from tests.support.interfaces import Interface
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say

pytestmark = pytest.mark.anyio


class Model:
    """Notes when each request came, and how many were open at once."""

    def __init__(self, seconds=0.0, **usage):
        self.seconds, self.usage, self.asked, self.open, self.most_open = seconds, usage, [], set(), 0

    async def ainvoke(self, request):
        self.asked.append((request.messages[0].text, time.monotonic()))
        self.open.add(mark := object())
        self.most_open = max(self.most_open, len(self.open))
        try:
            await anyio.sleep(self.seconds)
        finally:
            self.open.discard(mark)
        return await ScriptedProvider(Reply("Fine", **self.usage)).ainvoke(request)

    @property
    def span(self):
        return self.asked[-1][1] - self.asked[0][1]


async def together(runtime, prompts, **fields):
    return [
        result.error or result.response async for result in runtime.amap(prompts, concurrency=5000, **fields)
    ]


def test_one_quota_across_threads_loops_and_runtimes():
    model, limits = Model(0.02), Limits(requests_per_minute=6000, concurrency=1)
    threads = [
        threading.Thread(target=Interface(name).invoke, args=(ModelRuntime(model, limits=limits),))
        for name in ["asyncio", "trio", "sync"] * 4
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(model.asked) == 12 and model.most_open == 1


@pytest.fixture
def no_collector_pauses():
    """Requests that fall due during a long pause are woken together, and trio runs those in any order."""
    gc.disable()
    yield
    gc.enable()


async def test_requests_are_spread_evenly_and_first_come(no_collector_pauses):
    model = Model()
    runtime = ModelRuntime(model, limits=Limits(requests_per_minute=3000))
    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(runtime.ainvoke, str(number))
            await anyio.sleep(0.002)
    assert [text for text, _ in model.asked] == [str(n) for n in range(20)] and model.span > 0.33


async def test_large_request_is_not_served_last():
    model = Model(input_tokens=20)
    runtime = ModelRuntime(model, limits=Limits(tokens_per_minute=600_000))
    async with anyio.create_task_group() as group:
        for text in ["a", "b" * 8000, "c", "d"]:
            group.start_soon(runtime.ainvoke, text)
            await anyio.sleep(0.002)
    assert [text[0] for text, _ in model.asked] == list("abcd")


async def test_estimates_are_settled_against_real_usage():
    costly = Model(input_tokens=3000)
    runtime = ModelRuntime(costly, limits=Limits(tokens_per_minute=600_000))
    await runtime.ainvoke("Short"), await runtime.ainvoke("Short")
    assert costly.span > 0.25

    runtime = ModelRuntime(Model(input_tokens=1, output_tokens=1), limits=Limits(tokens_per_minute=6000))
    with anyio.fail_after(20):  # Without its refund, each would hold the next back for 50 s.
        for _ in range(3):
            await runtime.ainvoke("long " * 4000)


@pytest.mark.parametrize(
    "fields", [{"messages": "word " * 2000}, {"messages": "Hi", "max_output_tokens": 2000}]
)
def test_request_that_can_never_fit(fields):
    with pytest.raises(errors.InvalidRequestError, match="can never fit"):
        ModelRuntime(ScriptedProvider(), limits=Limits(tokens_per_minute=1000)).astream(
            fields.pop("messages"), **fields
        )


@pytest.mark.slow
async def test_cancelled_waiters_and_streams_give_their_slots_back(server, connect):
    server.default, rng = say(Reply("One two", delay=0.005)), random.Random(5)
    runtime = connect(limits=Limits(concurrency=3))

    async def impatient():
        with anyio.move_on_after(rng.uniform(0, 0.04)):
            async for event in runtime.astream("Hi"):
                if event.type == "delta":
                    break

    for _ in range(15):
        async with anyio.create_task_group() as group:
            for _ in range(20):
                group.start_soon(impatient)
    three = threading.Barrier(3)
    server.default = lambda request: say("Fine" if b"last" not in request.body else str(three.wait(5)))(
        request
    )
    assert sorted(response.content for response in await together(runtime, ["last"] * 3)) == list("012")


@pytest.mark.slow
async def test_queue_counts_against_total_only():
    model = Model(0.1)
    runtime = ModelRuntime(
        model, limits=Limits(concurrency=1), timeouts=Timeouts(first_event=0.4), hedge_after=0.4
    )
    assert all(len(response.attempts) == 1 for response in await together(runtime, ["Hi"] * 7))
    runtime = ModelRuntime(model, limits=Limits(requests_per_minute=1), timeouts=Timeouts(total=0.3))
    assert [getattr(outcome, "code", None) for outcome in await together(runtime, ["Hi"] * 2)].count(
        "queue"
    ) == 1


def refusal(**headers):
    return as_json({"error": {"message": "Slow down"}}, 429, **headers)


@pytest.mark.slow
async def test_crowd_gets_all_its_answers_from_a_quota(server, connect):
    lock, windows = threading.Lock(), {}

    def quota(request):
        with lock:
            window = int(request.at * 10)
            windows[window] = windows.get(window, 0) + 1
            return say("Fine")(request) if windows[window] <= 10 else refusal()

    server.default = quota
    async with connect(retry=Retry(attempts=2)) as runtime:
        assert [response.content for response in await together(runtime, ["Hi"] * 150)] == ["Fine"] * 150
    assert len(server.requests) < 450


@pytest.mark.slow
async def test_one_callers_429_holds_back_the_next(server, connect):
    server.queue(refusal(retry_after="0.4"), say("Fine"))
    runtime = connect(retry=Retry(attempts=1))
    with pytest.raises(errors.RateLimitError):
        await runtime.ainvoke("Hi")
    await runtime.ainvoke("Hi")
    assert server.requests[1].at - server.requests[0].at >= 0.4


async def test_one_attempt_means_one_request(server, connect):
    server.default = refusal()
    async with connect(retry=Retry(attempts=1)) as runtime:
        outcomes = await together(runtime, ["Hi"] * 20)
    assert (
        all(isinstance(outcome, errors.RateLimitError) for outcome in outcomes) and len(server.requests) == 20
    )


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.slow
async def test_server_that_only_says_429_ends_in_errors(server, connect):
    server.default = refusal()
    async with connect() as runtime:
        outcomes = await together(runtime, ["Hi"] * 50)
    assert (
        all(isinstance(outcome, errors.RateLimitError) for outcome in outcomes) and len(server.requests) < 300
    )


def test_headers_set_the_pace_before_any_429(server, connect):
    quota = {"limit": "100", "remaining": "0", "reset": "30s"}
    headers = {f"x-ratelimit-{name}-requests": value for name, value in quota.items()}
    server.default = lambda request: Response(say("Fine")(request).chunks, headers=headers)
    runtime = connect()
    runtime.invoke("Hi"), runtime.invoke("Hi")
    assert server.requests[1].at - server.requests[0].at >= 0.29


@pytest.mark.parametrize("per_second", [3, 40, 1000])
@pytest.mark.parametrize(("kind", "period"), [("bucket", 1), ("bucket", 0.1), ("window", 1), ("window", 10)])
@pytest.mark.parametrize("hints", ["exact", "whole", "none"])
def test_learned_pace_uses_the_quota_with_few_refusals(per_second, kind, period, hints):
    """Simulated time: an endless queue, and refusals that take 30 ms to come back."""
    pace, size, refusals = Pace(), max(per_second * period, 1), []
    now = last = level = sent = taken = 0
    order, seconds = itertools.count(), 60 if per_second < 1000 else 20
    pace.refused(None, 0, None)
    while now < seconds:
        due = now + max(pace.delay(now), 0)
        if refusals and refusals[0][0] <= due:
            now, _, send, hint = heapq.heappop(refusals)
            pace.refused(send, now, hint)
            continue
        now, sent = due, sent + 1
        send = pace.send(now, 10**6)
        if kind == "bucket":
            level, last = max(level - (now - last) * per_second, 0), now
            wait = (level + 1 - size) / per_second
        else:
            level, last = level * (now // period == last // period), now
            wait = period - now % period
        if level + 1 <= size:
            level, taken = level + 1, taken + 1
        else:
            hint = {"exact": wait, "whole": float(math.ceil(wait)), "none": None}[hints]
            heapq.heappush(refusals, (now + 0.03, next(order), send, hint))
    least = 0.9 if size > 1 else 0.5  # A bucket of one loses every moment that it stands full.
    assert taken >= least * per_second * seconds and taken / sent > 0.35


SHARING = """
import sys, praval
limits = praval.Limits(shared=sys.argv[2], name=sys.argv[3], **eval(sys.argv[4]))
runtime = praval.ModelRuntime("vllm:test", base_url=sys.argv[1], limits=limits)
input()
assert all(result.response for result in runtime.map(["Hi"] * 10))
"""


@pytest.mark.live
@pytest.mark.parametrize(
    "limits", [{"requests_per_minute": 1200}, {"tokens_per_minute": 18_000}, {"concurrency": 1}], ids=str
)
def test_processes_share_a_quota_through_redis(server, limits):
    server.default = lambda request: Response(
        say("Fine")(request).chunks, wait=0.05 * ("concurrency" in limits)
    )
    command = [
        sys.executable,
        "-c",
        SHARING,
        server.url,
        service("redis"),
        str(random.random()),
        repr(limits),
    ]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE) for _ in range(3)]
    time.sleep(2)
    for process in processes:
        process.stdin.write(b"\n"), process.stdin.close()
    assert [process.wait(60) for process in processes] == [0] * 3
    assert (
        len(server.requests) == 30 and server.requests[-1].at - server.requests[0].at > 1
    )  # Each alone would take half.


async def test_redis_down_leaves_the_limits_to_each_process(server, caplog):
    server.close()
    model, limits = Model(0.01), Limits(concurrency=1, shared=f"redis://:CANARY@127.0.0.1:{server.port}")
    assert [r.content for r in await together(ModelRuntime(model, limits=limits), ["Hi"] * 5)] == ["Fine"] * 5
    assert model.most_open == 1 and caplog.text.count("Redis failed") == 1
    assert "CANARY" not in caplog.text + repr(limits)


@pytest.mark.live
async def test_cancels_leave_no_shared_slot_taken():
    limits = Limits(concurrency=3, shared=service("redis"), name=str(random.random()))
    runtime, seeded = ModelRuntime(model := Model(0.2), limits=limits), random.Random(1)
    for _ in range(400):
        with anyio.move_on_after(seeded.random() / 500):
            await runtime.ainvoke("Hi")
    await anyio.sleep(0.3)
    model.open.clear()
    model.most_open = 0
    with anyio.fail_after(10):
        await together(runtime, ["Hi"] * 3)
    assert model.most_open == 3


@pytest.mark.live
def test_dropped_limits_close_their_connections():
    import redis

    name = f"quota-{random.random()}"
    limits = Limits(requests_per_minute=6000, shared=f"{service('redis')}?client_name={name}", name=name)
    ModelRuntime(Model(), limits=limits).invoke("Hi")
    with redis.Redis.from_url(service("redis")) as admin:

        def connected():
            gc.collect()
            return name in [client["name"] for client in admin.client_list()]

        assert connected()
        del limits
        assert wait_until(lambda: not connected(), 5)
