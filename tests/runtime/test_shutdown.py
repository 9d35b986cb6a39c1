"""The usual way to shut down on asyncio is to cancel every task. At no step may that hang or warn."""

import asyncio
import gc
import os
from contextlib import closing, suppress

import anyio
import httpx
import pytest

from praval import Limits, ModelRuntime, Reef, Worker, errors, tool
from praval.tools.mcp import MCPServer
from tests.conftest import service
from tests.support.server import wait_until
from tests.support.speakers import say
from tests.tools.test_mcp import STDIO
from tests.tools.test_tools import call, results, scripted


@pytest.fixture(autouse=True)
def _find_unawaited_coroutines():
    """They are in cycles, and would otherwise fail some later test."""
    yield
    gc.collect()


class Echo:
    async def ainvoke(self, request):
        await anyio.lowlevel.checkpoint()
        return request.messages[0].text


def cancel_at_every_step(work, *, spare_the_caller=False, most_steps=300):
    """Run `work` again and again, each time one step further. Gives how each of those runs ended."""

    async def attempt(steps):
        caller = asyncio.create_task(work())
        for _ in range(steps):
            await asyncio.sleep(0)
        was_finished = caller.done()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks - {caller} if spare_the_caller else tasks:
            task.cancel()
        _, stuck = await asyncio.wait(tasks | {caller}, timeout=10)
        assert not stuck, f"It hung when cancelled after {steps} steps."
        if caller.cancelled():
            return was_finished, "cancelled"
        return was_finished, caller.exception() or caller.result()

    endings = []
    loop = asyncio.new_event_loop()  # Not `asyncio.run`, which would itself hang on a stuck task.
    try:
        for steps in range(most_steps):
            was_finished, ending = loop.run_until_complete(attempt(steps))
            endings.append(ending)
            if was_finished:
                break
        loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.close()
    return endings


async def plain_map():
    return [result.response.content async for result in ModelRuntime(Echo()).amap(["a", "c"])]


async def entered_map():
    async with ModelRuntime(Echo()).amap(["a", "c"], concurrency=1) as mapped:
        return [result.response.content async for result in mapped]


@pytest.mark.parametrize("work", [plain_map, entered_map])
def test_map(work):
    *cut, whole = cancel_at_every_step(work)
    assert set(cut) == {"cancelled"} and whole == ["a", "c"]


@pytest.mark.parametrize("work", [plain_map, entered_map])
def test_map_whose_reader_is_spared_never_ends_as_if_whole(work):
    endings = cancel_at_every_step(work, spare_the_caller=True)
    failures = [ending for ending in endings if ending != ["a", "c"]]
    assert failures
    assert all(type(failure) is errors.PravalError and "cancel" in str(failure) for failure in failures)


async def look() -> str:
    """Look."""
    await anyio.lowlevel.checkpoint()
    return "Seen"


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("entered", [False, True])
def test_stream_with_tools(eager, entered):
    async def work():
        runtime = scripted([call("look"), call("look")], "Done")
        stream = runtime.astream("Hi", tools=[tool(look, eager=eager)])
        if not entered:
            return [event.type async for event in stream][-1]
        async with stream:
            return [event.type async for event in stream][-1]

    *cut, whole = cancel_at_every_step(work)
    assert set(cut) == {"cancelled"} and whole == "final"


def test_resumed_run(tmp_path):
    tools = [tool(look, requires_approval=True)]

    async def work():
        runtime, run_id = paused.pop()
        async with runtime.aresume_stream(run_id, tools=tools) as stream:
            return [event.type async for event in stream][-1]

    paused = []
    for _ in range(12):
        runtime = scripted(call("look"), "Done", store=str(tmp_path / "runs.db"))
        with pytest.raises(errors.InterventionRequired) as pause:
            runtime.invoke("Hi", tools=tools)
        runtime.approve(pause.value.interventions[0].id)
        paused.append((runtime, pause.value.run_id))
    assert set(cancel_at_every_step(work, most_steps=len(paused))) <= {"cancelled", "final"}


@pytest.mark.parametrize("shared", [False, pytest.param(True, marks=pytest.mark.live)])
def test_limits_get_their_slot_back(shared):
    place = {"shared": service("redis"), "name": os.urandom(6).hex()} if shared else {}
    runtime = ModelRuntime(Echo(), limits=Limits(concurrency=1, **place))

    async def work():
        return [result.response.content async for result in runtime.amap(["a", "b"])]

    assert "cancelled" in cancel_at_every_step(work, most_steps=60)
    assert asyncio.run(asyncio.wait_for(work(), 10)) == ["a", "b"]


@pytest.mark.usefixtures("excuse_anyios_connects")
@pytest.mark.parametrize("own_client", [False, True])
def test_request_on_a_socket(server, connect, own_client):
    server.default = say("Fine")

    async def work():
        async with httpx.AsyncClient(verify=False, trust_env=False) as client:
            runtime = connect(http_client=client if own_client else None)
            return await runtime.agenerate_text("Hi")

    assert set(cancel_at_every_step(work, most_steps=30)) <= {"cancelled", "Fine"}


@pytest.mark.parametrize("on_redis", [False, pytest.param(True, marks=pytest.mark.live)])
def test_reef(on_redis):
    async def work():
        async with Reef(service("redis") if on_redis else None, namespace=os.urandom(6).hex()) as reef:

            async def relay(spore):
                return await reef.request("double", spore.payload)

            await reef.subscribe("relay", relay)
            await reef.subscribe("double", lambda spore: reef.sync.failures() or 2 * spore.payload)
            return await reef.request("relay", 21)

    endings = cancel_at_every_step(work, most_steps=60)
    assert "cancelled" in endings and set(endings) <= {"cancelled", 42}


@pytest.mark.parametrize("spare_the_caller", [False, True])
def test_worker_whose_task_has_not_begun(tmp_path, spare_the_caller):
    async def work():
        async with Worker(ModelRuntime(Echo(), store=str(tmp_path / "runs.db"))):
            await anyio.sleep_forever()

    def cancel_at_birth(loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=loop, **options)
        task.cancel()
        if not spare_the_caller:
            loop.call_soon(caller.cancel)
        return task

    with closing(asyncio.new_event_loop()) as loop:
        caller = loop.create_task(work())
        waiting = loop.create_task(asyncio.wait([caller], timeout=10))
        loop.set_task_factory(cancel_at_birth)
        _, stuck = loop.run_until_complete(waiting)
    assert not stuck
    if spare_the_caller:
        assert "cancelled as it started" in str(caller.exception())
    else:
        assert caller.cancelled()


def test_mcp_server_that_never_answers_is_stopped(tmp_path):
    pids = tmp_path / "pids"
    silent = ["sh", "-c", 'echo $$ >> "$0"; exec cat > /dev/null', str(pids)]

    async def work():
        async with MCPServer(silent):
            pass

    async def cancel_once_it_runs():
        task = asyncio.create_task(work())
        assert await asyncio.to_thread(wait_until, pids.exists, 20)
        task.cancel()

    def all_have_ended():
        for pid in pids.read_text().split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), 0)
                return False
        return True

    asyncio.run(cancel_once_it_runs())
    assert set(cancel_at_every_step(work, most_steps=5)) == {"cancelled"}
    assert wait_until(all_have_ended, 10)


def test_mcp_calls():
    with MCPServer(STDIO) as server:

        async def work():
            return results(await scripted(call("fail"), "Done").ainvoke("Hi", tools=server.tools))[0]

        assert "cancelled" in cancel_at_every_step(work, most_steps=25)
        assert "Out of stock" in asyncio.run(work())


def test_adapter_that_cancels_every_task_does_not_end_later_sync_calls():
    class ShutsDown:
        async def ainvoke(self, request):
            for task in asyncio.all_tasks():
                task.cancel()
            await anyio.sleep_forever()

    for number in range(3):
        with pytest.raises(errors.PravalError, match="cancelled"):
            ModelRuntime(ShutsDown()).invoke("Hi")
        assert ModelRuntime(Echo()).generate_text(str(number)) == str(number)


@pytest.mark.anyio
async def test_block_of_a_map_owns_its_requests():
    """They are inside the scopes around the block, and so see its deadline."""

    class Punctual:
        async def ainvoke(self, request):
            return str(anyio.current_effective_deadline())

    with anyio.move_on_after(5) as scope:
        async with ModelRuntime(Punctual()).amap(["Hi"]) as mapped:
            assert (await anext(mapped)).response.content == str(scope.deadline)
