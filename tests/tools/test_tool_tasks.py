"""Tools as tasks: results as they finish, cancelling, and eager starts."""

import asyncio
import itertools
import threading
import time

import anyio
import pytest

from praval import (
    Retry,
    errors,
    tool,
)
from praval.testing import Reply
from tests.support.server import Response
from tests.support.speakers import say
from tests.tools.test_tools import add, call, continues, results, scripted


@pytest.mark.anyio
class TestAsync:
    async def test_results_come_as_they_finish_in_the_block(self):
        seen = anyio.Event()

        async def late():
            await seen.wait()

        order = []
        async with scripted([call("late"), call("add", a=1)], "Done").astream(
            "Hi", tools=[late, add]
        ) as events:
            async for event in events:
                if event.type == "tool_result":
                    order.append(event.tool_call.name)
                    seen.set()
        assert order == ["add", "late"] and results(events.partial) == ["null", "2"]

    @pytest.mark.parametrize("form", ["plain", "block", "prepared", "native", "closed"])
    async def test_cancel_leaves_one_result_for_each_call(self, form, anyio_backend):
        before, running, stopped = set(anyio.get_running_tasks()), anyio.Event(), []

        async def a():
            return "Real"

        async def b():
            try:
                await anyio.sleep(0.02)
                running.set()
                await anyio.sleep_forever()
            finally:
                stopped.append(True)

        runtime, tools = scripted([call("a"), call("b"), call("add", a=1)]), [a, b, tool(add, alone=True)]
        run = runtime.prepare("Hi", tools=tools) if form == "prepared" else runtime.astream("Hi", tools=tools)

        async def consume():
            if form == "prepared":
                await run.aresult()
            elif form == "plain":
                [event async for event in run]
            else:
                async with run:
                    [event async for event in run]

        if form == "native" and anyio_backend == "asyncio":
            task = asyncio.ensure_future(consume())
            await running.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        else:
            async with anyio.create_task_group() as group:
                group.start_soon(consume)
                await running.wait()
                await run.aclose() if form == "closed" else group.cancel_scope.cancel()
        real, unknown, never = results(run.partial)
        assert real == "Real" and "outcome unknown" in unknown and "did not run" in never
        assert stopped and run.partial.usage.total_tokens == 15 and continues(run.partial.messages)
        assert set(anyio.get_running_tasks()) <= before

    @pytest.mark.parametrize("block", [False, True])
    async def test_break_at_every_event(self, server, connect, block):
        runtime = connect()
        for stop in itertools.count():
            server.steps.clear()
            server.default = lambda r: say(
                "Done" if b'"tool"' in r.body else Reply("Now", [call("add", a=1)] * 2)
            )(r)
            stream = runtime.astream("Hi", tools=[add])
            if block:
                await stream.__aenter__()
            last = [await anext(stream) for _ in range(stop + 1)][-1]
            await stream.__aexit__(None, None, None)
            assert continues(stream.partial.messages)
            if last.type == "final":
                break
        assert stop > 8

    async def test_error_in_the_block_comes_out_as_it_is(self):
        async def forever():
            await anyio.sleep_forever()

        mine = ExceptionGroup("mine", [KeyError()])
        with pytest.raises(ExceptionGroup) as raised:
            async with scripted([call("add", a=1), call("forever")]).astream(
                "Hi", tools=[add, forever]
            ) as events:
                async for event in events:
                    if event.type == "tool_result":
                        raise mine
        assert raised.value is mine
        with pytest.raises(errors.AuthenticationError):
            async with scripted(Reply(status=401)).astream("Hi", tools=[add]) as events:
                [event async for event in events]


def held_until(flag, reply, *, end=True):
    """Sends the reply's calls, and the rest of the turn only once `flag` is set."""

    def step(request):
        chunks = say(reply)(request).chunks
        rest = chunks.index(reply.delay)

        def paced():
            yield from chunks[:rest]
            if flag.wait(5) and end:
                yield from chunks[rest:]

        return Response(paced())

    return step


@pytest.mark.parametrize("form", ["invoke", "block"])
def test_eager_tool_starts_while_the_model_streams(via, server, connect, any_model, form):
    started, ran = threading.Event(), []

    @tool(eager=True)
    def look(at: str):
        started.set()
        ran.append(at)
        return "Seen"

    async def in_a_block():
        async with runtime.astream("Hi", tools=[look]) as events:
            return [event async for event in events][-1].response

    server.queue(held_until(started, Reply("More text", [call("look", at="a } b")])), say("Done"))
    runtime = connect(any_model, retry=Retry(attempts=1))
    if form == "invoke" or via.name == "sync":
        response = via.answer(runtime, form == "block", tools=[look])
    else:
        response = anyio.run(in_a_block, backend=via.name)
    assert results(response) == ["Seen"] and ran == ["a } b"]


def test_eager_work_of_a_failed_turn_is_cancelled_and_discarded(via, server, connect):
    started, ended = threading.Event(), []

    @tool(eager=True)
    async def look():
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    server.queue(held_until(started, Reply("More", [call("look")]), end=False), say("No tools after all"))
    response = via.invoke(connect(), tools=[look])
    assert ended and [message.text for message in response.messages] == ["No tools after all"]


def test_other_tools_wait_for_the_turn_to_finish(server, connect):
    log = []

    def step(request):
        yield from (chunks := say(Reply("Text", [call("write"), call("read")]))(request).chunks)[:-1]
        time.sleep(0.1)
        log.append("finish")
        yield chunks[-1]

    server.queue(lambda request: Response(step(request)), say("Done"))
    write = tool(lambda: log.append("write"), name="write", alone=True)
    connect().invoke("Hi", tools=[write, tool(lambda: log.append("read"), name="read", eager=True)])
    assert log == ["finish", "write", "read"]
