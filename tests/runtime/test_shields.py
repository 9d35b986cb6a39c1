"""Timeouts and closing are cancel scopes: a shield holds against them, and they hide no other cancel."""

import asyncio

import anyio
import pytest

from praval import ModelRuntime, Retry, Timeouts, errors
from tests.tools.test_tools import call, scripted

pytestmark = pytest.mark.anyio

ONCE = Retry(attempts=1)


class Careful:
    """Does some work under a shield, and then stalls."""

    def __init__(self):
        self.began = anyio.Event()
        self.finished = False

    async def work(self):
        with anyio.CancelScope(shield=True):
            self.began.set()
            await anyio.sleep(0.05)
            self.finished = True
        await anyio.sleep_forever()

    async def astream(self, request):
        if request.messages[0].text == "Say a word first.":
            yield "Word"
        await self.work()


@pytest.mark.parametrize(
    ("name", "prompt"), [("first_event", "Hi"), ("total", "Hi"), ("idle", "Say a word first.")]
)
async def test_timeout_waits_for_a_shield(name, prompt):
    adapter = Careful()
    runtime = ModelRuntime(adapter, retry=ONCE, timeouts=Timeouts(**{name: 0.025}))
    with pytest.raises(errors.ProviderTimeoutError) as raised:
        async for _ in runtime.astream(prompt):
            pass
    assert raised.value.code == name
    assert adapter.finished == adapter.began.is_set()


@pytest.mark.parametrize("where", ["adapter", "tool"])
@pytest.mark.parametrize("entered", [False, True])
async def test_closing_from_another_task_waits_for_a_shield(where, entered):
    careful = Careful()
    if where == "adapter":
        stream = ModelRuntime(careful).astream("Hi")
    else:
        stream = scripted(call("work"), "Done").astream("Hi", tools=[careful.work])

    async def read():
        assert "final" not in [event.type async for event in stream]

    async def read_in_block():
        async with stream:
            await read()

    async with anyio.create_task_group() as group:
        group.start_soon(read_in_block if entered else read)
        await careful.began.wait()
        await stream.aclose()
    assert careful.finished


async def test_timeout_is_not_lost_on_an_adapter_that_swallows_one_cancel():
    class Stubborn:
        async def ainvoke(self, request):
            try:
                await anyio.sleep_forever()
            except anyio.get_cancelled_exc_class():
                await anyio.sleep_forever()

    runtime = ModelRuntime(Stubborn(), retry=ONCE, timeouts=Timeouts(first_event=0.01))
    with anyio.fail_after(5), pytest.raises(errors.ProviderTimeoutError):
        await runtime.ainvoke("Hi")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancel_that_comes_with_a_timeout_stays_a_cancel():
    class CancelledAsItExpires:
        async def ainvoke(self, request):
            try:
                await anyio.sleep_forever()
            finally:
                task.cancel()

    runtime = ModelRuntime(CancelledAsItExpires(), retry=ONCE, timeouts=Timeouts(first_event=0.01))
    task = asyncio.create_task(runtime.ainvoke("Hi"))
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_adapter_that_yields_inside_a_scope_is_told_so_and_fails_alone():
    class Careless:
        async def astream(self, request):
            with anyio.fail_after(5):
                yield "Word"

    runtime = ModelRuntime(Careless())
    with anyio.fail_after(5), pytest.raises(RuntimeError, match="yielded inside"):
        async for _ in runtime.astream("Hi"):
            pass
    assert ["yielded inside" in str(result.error) for result in runtime.map(["One", "Two"])] == [True, True]
