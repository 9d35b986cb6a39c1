"""asyncio's own `Task.cancel()` goes through shields. It must still lose no claim and no result."""

import asyncio
import itertools

import anyio
import pytest

from praval import ModelResponse, ModelRuntime, ToolPolicy, errors, tool
from praval.models import FinalEvent, ToolCall, ToolCallDeltaEvent
from praval.testing import ScriptedProvider


def answer(request):
    return "Done" if request.messages[-1].role == "tool" else ToolCall(id="c", name="ship")


async def approved(runtime, ship):
    with pytest.raises(errors.InterventionRequired) as raised:
        await runtime.ainvoke("Ship.", tools=[ship])
    return await runtime.aapprove(raised.value.interventions[0].id)


class CancelledAt:
    """Awaits a coroutine, and cancels the task at each of its suspensions from `first` to `last`."""

    def __init__(self, coroutine, first, last):
        self.coroutine = coroutine
        self.steps = range(first, last + 1)

    def __await__(self):
        resume = self.coroutine.send
        value = None
        for step in itertools.count():
            try:
                awaited = resume(value)
            except StopIteration as end:
                return end.value
            if step in self.steps:
                asyncio.current_task().cancel()
            try:
                value = yield awaited
                resume = self.coroutine.send
            except asyncio.CancelledError as cancel:
                value = cancel
                resume = self.coroutine.throw


@pytest.mark.slow
@pytest.mark.parametrize("cancels", [1, 3])
def test_cancels_at_any_step_of_a_resume_leave_it_free_and_its_log_whole(store, cancels):
    shipped = []

    @tool(requires_approval=True)
    async def ship():
        with anyio.CancelScope(shield=True):
            await anyio.sleep(0.001)
        shipped.append(True)

    async def cancel_at(step):
        shipped.clear()
        runtime = ModelRuntime(ScriptedProvider(*[answer] * 3), store=store)
        call = await approved(runtime, ship)

        async def resume():
            await CancelledAt(runtime.aresume(call.run_id, tools=[ship]), step, step + cancels - 1)

        # The error is kept, as a log would keep it, so no finalizer can free the claim for us.
        [ending] = await asyncio.gather(resume(), return_exceptions=True)
        assert await runtime.apending() == []
        response = await runtime.aresume(call.run_id, tools=[ship])
        assert (response.content, shipped) == ("Done", [True])
        return ending is not None

    async def sweep():
        step = 0
        while await cancel_at(step):
            step += 1
        return step

    assert asyncio.run(sweep()) > 10


@pytest.mark.anyio
async def test_an_eager_call_that_its_turn_takes_back_is_cancelled_before_the_round():
    @tool(eager=True)
    async def look():
        started.set()
        await anyio.sleep_forever()

    async def act():
        return "Acted"

    class TakingBack:
        capabilities = {"tools": True}  # noqa: RUF012

        async def astream(self, request):
            if request.messages[-1].role == "tool":
                yield "Done"
                return
            yield ToolCallDeltaEvent("a", "look", "{}")
            await started.wait()
            yield FinalEvent(ModelResponse(tool_calls=[ToolCall(id="b", name="act")]))

    started = anyio.Event()
    runtime = ModelRuntime(TakingBack(), tool_policy=ToolPolicy(concurrency=1))
    with anyio.fail_after(10):
        response = await runtime.ainvoke("Go.", tools=[look, act])
    assert [message.text for message in response.messages] == ["", "Acted", "Done"]
