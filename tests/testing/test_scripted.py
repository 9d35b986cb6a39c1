"""What goes wrong in a test's own script reaches the test, whatever the code under test handles."""

import anyio
import pytest

from praval import Agent, ModelRuntime, Retry, errors
from praval.testing import Reply, ScriptedProvider


def asserts(request):
    assert "secret" in request.messages[-1].text


FAULTS = {
    "assert": ([asserts], AssertionError),
    "pytest.fail": ([lambda _: pytest.fail("Not expected")], pytest.fail.Exception),
    "bug": ([lambda request: request.messages[9]], IndexError),
    "no return": ([lambda _: None], AssertionError),
    "run out": ([], AssertionError),
    "run out on a retry": ([Reply(status=503)], AssertionError),
}


@pytest.fixture(params=list(FAULTS))
def faulty(request):
    """A runtime that would retry and fall back, and what it must raise instead."""
    steps, kind = FAULTS[request.param]
    spare = ScriptedProvider("Spare")
    yield ModelRuntime(ScriptedProvider(*steps), retry=Retry(initial_delay=0), fallbacks=[spare]), kind
    assert not spare.requests


def test_call(via, streamed, faulty):
    runtime, kind = faulty
    with pytest.raises(kind):
        via.answer(runtime, streamed)


def test_agent(via, faulty):
    runtime, kind = faulty
    with pytest.raises(kind):
        via.call(Agent("tester", model=runtime), "chat", "Hi")


def test_map(via, faulty):
    runtime, kind = faulty

    async def read():
        return [result async for result in runtime.amap(["Hi"])]

    with pytest.raises(kind):
        list(runtime.map(["Hi"])) if via.name == "sync" else anyio.run(read, backend=via.name)


def test_hedge(via):
    runtime = ModelRuntime(ScriptedProvider(Reply("Slow", delay=30), asserts), hedge_after=0.01)
    with pytest.raises(AssertionError):
        via.invoke(runtime)


@pytest.mark.parametrize("failure", [ConnectionError(), TimeoutError(), errors.RateLimitError("Busy")])
def test_step_may_still_raise_a_providers_failure(failure):
    def fails(_):
        raise failure

    runtime = ModelRuntime(ScriptedProvider(fails, "Fine"), retry=Retry(initial_delay=0))
    assert runtime.generate_text("Hi") == "Fine"
