"""Identical requests at the same time."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from praval import Agent, ModelRuntime, Retry, Timeouts, ToolSpec, errors
from praval.cache import flights
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import Interface
from tests.support.server import Response, as_json
from tests.support.speakers import chat_chunk, say


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(flights, "PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(flights, "POLL_SECONDS", 0.01)


def slowly(step, seconds=0.05):
    def answer(request):
        response = step(request) if callable(step) else step
        response.wait = seconds
        return response

    return answer


def echo(request):
    return say(request.json["messages"][-1]["content"])(request)


def never_ending():
    return Response([chat_chunk("Once")], end="hang")


async def gathered(function, count):
    outcomes = []

    async def one():
        try:
            outcomes.append(await function())
        except errors.PravalError as error:
            outcomes.append(error)

    async with anyio.create_task_group() as group:
        for _ in range(count):
            group.start_soon(one)
    return outcomes


async def until_asked(server):
    with anyio.fail_after(5):
        while not server.requests:
            await anyio.sleep(0.002)


@pytest.mark.parametrize("rows", [200, pytest.param(3000, marks=pytest.mark.slow)])
def test_many_rows_with_ten_prompts_make_ten_requests(rows, server, connect, cache):
    server.default = slowly(echo)
    runtime = connect(cache=cache)
    results = list(runtime.map(f"Prompt {row % 10}" for row in range(rows)))
    assert len(server.requests) == 10 and len(results) == rows
    assert all(result.response.content == result.request for result in results)
    assert sum(not result.response.cached for result in results) == 10
    assert runtime.usage.input_tokens == 100


@pytest.mark.slow
def test_loops_and_threads_join_each_other(server, connect, cache):
    server.default = slowly(echo, 0.15)
    runtime = connect(cache=cache)
    ways = [(Interface(name), streamed) for name in ("asyncio", "trio", "sync") for streamed in (False, True)]
    with ThreadPoolExecutor(len(ways)) as pool:
        responses = list(pool.map(lambda way: way[0].answer(runtime, way[1]), ways))
    assert [response.content for response in responses] == ["Hi"] * 6 and len(server.requests) == 1


@pytest.mark.anyio
async def test_a_cancelled_leader_leaves_the_others_to_one_successor(server, connect, cache):
    server.queue(slowly(echo, 30))
    server.default = echo
    runtime = connect(cache=cache)
    async with anyio.create_task_group() as outer:
        leader = anyio.CancelScope()

        async def lead():
            with leader:
                await runtime.ainvoke("Hi")

        async def cancel_soon():
            await anyio.sleep(0.02)
            leader.cancel()

        outer.start_soon(lead)
        await until_asked(server)
        outer.start_soon(cancel_soon)
        responses = await gathered(lambda: runtime.ainvoke("Hi"), 5)
    assert [response.content for response in responses] == ["Hi"] * 5 and len(server.requests) == 2


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_cancelled_follower_disturbs_nobody(server, connect, cache):
    server.default = slowly(echo)
    runtime = connect(cache=cache)
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.ainvoke, "Hi")
        await until_asked(server)
        with anyio.move_on_after(0.005):
            await runtime.ainvoke("Hi")
        assert (await runtime.ainvoke("Hi")).cached
    assert len(server.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.slow
async def test_a_stream_that_nobody_reads_holds_up_nobody(is_dropped, server, connect, cache, request):
    if not is_dropped:
        request.getfixturevalue("impatient")
    server.queue(never_ending())
    server.default = echo
    runtime = connect(cache=cache)
    stream = runtime.astream("Hi")
    while (await anext(stream)).type != "delta":
        pass
    if is_dropped:
        del stream
    with anyio.fail_after(0.9):
        responses = await gathered(lambda: runtime.ainvoke("Hi"), 3)
    assert [response.content for response in responses] == ["Hi"] * 3 and len(server.requests) == 2
    if not is_dropped:
        await stream.aclose()


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_sync_call_does_not_wait_for_the_loop_that_it_blocks(impatient, server, connect, cache):
    server.queue(slowly(echo, 30))
    server.default = echo
    runtime = connect(cache=cache, timeouts=Timeouts(total=5))
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.ainvoke, "Hi")
        await until_asked(server)
        assert runtime.generate_text("Hi") == "Hi"
        group.cancel_scope.cancel()


@pytest.mark.anyio
@pytest.mark.parametrize(
    "first", [as_json({"error": {"message": "No"}}, 400), say(Reply("Cut", finish_reason="length"))]
)
async def test_what_went_wrong_for_a_leader_is_its_own(first, server, connect, cache):
    server.queue(slowly(first, 0.02))
    server.default = echo
    runtime = connect(cache=cache)
    outcomes = await gathered(lambda: runtime.ainvoke("Hi"), 6)
    assert [getattr(outcome, "content", None) for outcome in outcomes].count("Hi") == 5
    assert len(server.requests) == 2


@pytest.mark.slow
def test_requests_that_all_fail_do_not_do_so_one_by_one(server, connect, cache):
    together = threading.Barrier(6, timeout=5)

    def refuse(request):
        if len(server.requests) > 2:
            together.wait()
        return as_json({"error": {"message": "No"}}, 400)

    server.default = slowly(refuse, 0.03)
    runtime = connect(cache=cache, retry=Retry(attempts=1))
    outcomes = anyio.run(gathered, lambda: runtime.ainvoke("Hi"), 8)
    assert [type(outcome) for outcome in outcomes] == [errors.RequestRejectedError] * 8
    assert len({id(outcome) for outcome in outcomes}) == 8


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_follower_keeps_its_own_timeouts(server, connect, cache):
    server.default = slowly(echo, 30)
    runtime = connect(cache=cache)
    hasty = runtime.with_options(timeouts=Timeouts(total=0.05))
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.ainvoke, "Hi")
        await until_asked(server)
        with anyio.fail_after(5):
            outcomes = await gathered(lambda: hasty.ainvoke("Hi"), 3)
        group.cancel_scope.cancel()
    assert [type(outcome) for outcome in outcomes] == [errors.ProviderTimeoutError] * 3


@pytest.mark.anyio
@pytest.mark.slow
async def test_two_turns_of_one_agent_never_share_a_call_id(cache):
    calling = Reply("Wait", tool_calls=[ToolCall(id="c1", name="weigh")], delay=0.01)
    agent = Agent("a", ModelRuntime(ScriptedProvider(calling, repeat=True), cache=cache))
    responses = await gathered(lambda: agent.agenerate("Hi", tools=[ToolSpec("weigh")]), 2)
    assert len({response.tool_calls[0].id for response in responses}) == 2


@pytest.mark.slow
def test_random_cancels_on_several_loops_never_give_a_wrong_answer_or_leave_a_flight(cache):
    def answer(request):
        return Reply(f"{request.messages[-1].text} and so on", delay=0.002)

    runtime = ModelRuntime(ScriptedProvider(answer, repeat=True), cache=cache)

    async def ask(seed):
        chance = random.Random(seed)

        async def one():
            prompt = f"Row {chance.randrange(60)}"
            with anyio.move_on_after(chance.choice([0, 0.002, 0.01, 0.03, 60])):
                async with runtime.astream(prompt) as events:
                    deltas = [event.delta async for event in events if event.type == "delta"]
                assert "".join(deltas) == f"{prompt} and so on"

        for _ in range(5):
            assert await gathered(one, 40) == [None] * 40

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: anyio.run(ask, seed, backend=("asyncio", "trio")[seed % 2]), range(4)))
    cache.clear()
    assert not any(runtime.invoke(f"Row {number}").cached for number in range(60))
