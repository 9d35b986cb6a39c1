"""Each policy is an adapter, and does its one job around a scripted model with no runtime."""

import asyncio
from contextlib import aclosing

import anyio
import pytest

from praval import Breaker, Budget, Limits, ModelRequest, ModelRuntime, Retry, errors
from praval.policies.breaker import BreakerPolicy, Circuit
from praval.policies.budget import BudgetPolicy
from praval.policies.budget.in_memory import MemoryAccount
from praval.policies.fallback import Candidate, FallbackPolicy
from praval.policies.hedge import HedgePolicy
from praval.policies.limits import LimitsPolicy
from praval.policies.policy import Policy
from praval.policies.quota.quota import quota_for
from praval.policies.retry import RetryPolicy
from praval.policies.tracing import TracingPolicy, trace_for
from praval.testing import Reply, ScriptedProvider
from praval.testing.contract import API_KEY, AdapterContract
from tests.policies.test_telemetry import Recorder

pytestmark = pytest.mark.anyio

HI = ModelRequest(messages="Hi")
DOWN = Reply("Down", status=503)
SLOW = Reply("Slow", delay=30)
AT_ONCE = Retry(initial_delay=0)


def candidate(*steps, model="script", circuit=None):
    return Candidate(Policy(ScriptedProvider(*steps, model=model)), circuit or Circuit(Breaker()))


def outcomes(response):
    return [attempt.outcome for attempt in response.attempts]


async def events_of(adapter):
    return [event async for event in adapter.astream(HI)]


POLICIES = {
    "retry": lambda model: RetryPolicy(model, Retry(attempts=1)),
    "fallback": lambda model: FallbackPolicy([Candidate(Policy(model), Circuit(Breaker()))]),
    "breaker": lambda model: BreakerPolicy(model, Circuit(Breaker())),
    "hedge": lambda model: HedgePolicy(model, 30),
    "limits": lambda model: LimitsPolicy(model, quota_for(Limits(concurrency=2)), Retry()),
    "budget": lambda model: BudgetPolicy(model, [MemoryAccount(Budget(requests=9))]),
    "tracing": lambda model: TracingPolicy(model, trace_for(Recorder().settings)),
}


class TestEachIsAnAdapter(AdapterContract):
    @pytest.fixture
    def anyio_backend(self):
        return "trio"

    @pytest.fixture(params=POLICIES)
    def make_adapter(self, request):
        def make(*replies):
            model = ScriptedProvider(*replies)
            model.api_key = API_KEY
            return POLICIES[request.param](model)

        return make


async def test_retry_announces_each_attempt_and_accounts_for_all():
    events = await events_of(RetryPolicy(ScriptedProvider(DOWN, DOWN, "Fine"), AT_ONCE))
    assert [event.attempt for event in events if event.type == "retry"] == [2, 3]
    assert outcomes(events[-1].response) == ["error", "error", "ok"]


async def test_retry_repeats_only_output_that_nobody_has_seen():
    cut = Reply("Half", cut=True)
    with pytest.raises(errors.IncompleteStreamError) as raised:
        await events_of(RetryPolicy(ScriptedProvider(cut, pytest.fail), AT_ONCE))
    assert raised.value.partial.content == "Half"
    assert (await RetryPolicy(ScriptedProvider(cut, "Whole"), AT_ONCE).ainvoke(HI)).content == "Whole"


async def test_fallback_moves_on_only_for_the_providers_faults():
    policy = FallbackPolicy([candidate(DOWN, Reply(status=400)), candidate("Fine", model="spare")])
    news, *_, final = await events_of(policy)
    assert (news.kind, news.attempt, news.model) == ("fallback", 2, "spare")
    assert (final.response.model, outcomes(final.response)) == ("spare", ["error", "ok"])
    with pytest.raises(errors.RequestRejectedError):
        await policy.ainvoke(HI)


async def test_the_breaker_opens_for_failures_in_a_row_and_fallback_then_skips():
    circuit = Circuit(Breaker(failures=2))
    model = ScriptedProvider(DOWN, "Fine", DOWN, Reply(status=429), DOWN)
    policy = FallbackPolicy([Candidate(BreakerPolicy(model, circuit), circuit), candidate(*["Spare"] * 5)])
    for _ in range(6):
        await policy.ainvoke(HI)
    assert len(model.requests) == 5 and not circuit.allows()


async def test_hedge_keeps_the_first_with_output_and_closes_the_other():
    events = await events_of(HedgePolicy(ScriptedProvider(SLOW, "Twin"), 0.01))
    assert [event.type for event in events] == ["retry", "delta", "usage", "final"]
    assert outcomes(events[-1].response) == ["cancelled", "ok"]


async def test_hedge_raises_the_first_error_if_both_fail():
    first = Reply("Cut", delay=0.05, cut=True)
    with pytest.raises(errors.IncompleteStreamError) as raised:
        await HedgePolicy(ScriptedProvider(first, DOWN), 0.01).ainvoke(HI)
    assert outcomes(raised.value.partial) == ["error", "error"]


async def test_limits_hold_a_slot_until_the_stream_is_closed():
    model = ScriptedProvider("One two", "Next")
    policy = LimitsPolicy(model, quota_for(Limits(concurrency=1)), Retry())
    async with anyio.create_task_group() as group, aclosing(policy.astream(HI)) as events:
        await anext(events)
        group.start_soon(policy.ainvoke, HI)
        await anyio.sleep(0.05)
        assert len(model.requests) == 1
    assert len(model.requests) == 2


async def test_budget_counts_failures_too_and_then_sends_nothing():
    model = ScriptedProvider(DOWN, "Fine")
    policy = BudgetPolicy(model, [MemoryAccount(Budget(requests=2))])
    await RetryPolicy(policy, AT_ONCE).ainvoke(HI)
    with pytest.raises(errors.BudgetExceededError):
        await policy.ainvoke(HI)
    assert len(model.requests) == 2


async def test_budget_counts_a_cancelled_attempt():
    account = MemoryAccount(Budget())
    with anyio.move_on_after(0.01):
        await BudgetPolicy(ScriptedProvider(SLOW), [account]).ainvoke(HI)
    assert (await account.standing()).spent.tokens > 0


async def test_tracing_gives_each_attempt_a_span():
    recorder = Recorder()
    traced = TracingPolicy(ScriptedProvider(DOWN, SLOW, "Fine"), trace_for(recorder.settings))
    await RetryPolicy(HedgePolicy(traced, 0.01), AT_ONCE).ainvoke(HI)
    marks = ("error.type", "praval.cancelled", "gen_ai.usage.output_tokens")
    found = [[span.attributes.get(mark) for mark in marks] for span in recorder.spans("chat script")]
    assert found == [["ProviderUnavailableError", None, None], [None, True, None], [None, None, 5]]


class Racing:
    """Answers both attempts of a race in the same pass of the loop, and is slow to close."""

    def __init__(self):
        self.begun = 0
        self.open = 0
        self.both_have_begun = anyio.Event()

    async def astream(self, request):
        self.begun += 1
        self.open += 1
        try:
            if self.begun == 2:
                self.both_have_begun.set()
                await anyio.lowlevel.checkpoint()
            else:
                await self.both_have_begun.wait()
            yield "Hi"
            await anyio.sleep_forever()
        finally:
            self.open -= 1
            await anyio.lowlevel.checkpoint()


@pytest.mark.parametrize(
    ("anyio_backend", "natively"), [("trio", False), ("asyncio", False), ("asyncio", True)]
)
async def test_a_cancel_at_any_step_of_a_race_leaks_nothing(natively):
    limits = Limits(concurrency=2)
    for steps in range(12):
        model = Racing()
        recorder = Recorder()
        runtime = ModelRuntime(model, limits=limits, hedge_after=0, telemetry=recorder.settings)
        stream = runtime.astream("Hi")

        async def read(stream=stream):
            async with stream:
                async for _ in stream:
                    pass

        # A slot that an earlier cancel kept would stop the twin from beginning.
        with anyio.fail_after(10):
            async with anyio.create_task_group() as group:
                task = asyncio.create_task(read()) if natively else group.start_soon(read)
                await model.both_have_begun.wait()
                for _ in range(steps):
                    await anyio.lowlevel.checkpoint()
                if natively:
                    task.cancel()
                    await asyncio.wait([task])
                group.cancel_scope.cancel()
        assert outcomes(stream.partial) == ["cancelled"] * 2
        assert (model.open, len(recorder.spans("chat"))) == (0, 2)
        assert not runtime.usage.complete


class Remembering(Policy):
    """Gives its first answer again, with no attempt, as a cache does."""

    ending = None

    async def send(self, prepared, deadline):
        if self.ending is not None:
            yield self.ending
            return
        async with aclosing(self.adapter.send(prepared, deadline)) as items:
            async for item in items:
                if isinstance(item, list) and item[-1].type == "final":
                    self.ending = item
                yield item


async def test_a_policy_may_answer_without_an_attempt_and_nothing_is_charged_for_that():
    remembering = Remembering(ScriptedProvider("Paris"))
    assert outcomes(await remembering.ainvoke(HI)) == ["ok"]
    runtime = ModelRuntime(remembering)
    for adapter in (remembering, runtime):
        again = await adapter.ainvoke(HI)
        assert (again.content, again.attempts, again.usage.total_tokens) == ("Paris", [], 0)
    assert runtime.usage.total_tokens == 0
