"""On asyncio, attempts that begin together share a first timer. Each must still keep its own timeout."""

import asyncio
import gc
import weakref

import pytest

from praval import ModelResponse, ModelRuntime, Retry, Timeouts
from praval.errors import ProviderTimeoutError


class Slow:
    """Answers after as many seconds as it is asked to."""

    name = "slow"
    model = "m"

    async def ainvoke(self, request):
        await asyncio.sleep(float(request.messages[-1].text))
        return ModelResponse(content="answered")


async def outcome_of(seconds, *, total):
    async with ModelRuntime(Slow(), timeouts=Timeouts(total=total), retry=Retry(attempts=1)) as runtime:
        try:
            return (await runtime.ainvoke(str(seconds))).content
        except ProviderTimeoutError as error:
            return error.code


@pytest.mark.slow
def test_timeouts_before_and_after_the_shared_timer_are_each_kept():
    async def main():
        return await asyncio.gather(
            outcome_of(0, total=30),
            outcome_of(30, total=0.1),
            outcome_of(30, total=1.1),
            outcome_of(1.2, total=30),
        )

    assert asyncio.run(main()) == ["answered", "total", "total", "answered"]


def test_a_loop_that_ends_before_its_shared_timer_rings_is_freed():
    async def main():
        await outcome_of(0, total=30)
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    assert loop() is None
