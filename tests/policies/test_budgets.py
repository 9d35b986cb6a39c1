"""Budgets under load: reservations, waiting, and periods. Those that a store keeps are in tests/store too."""

import asyncio
import gc
import pickle
import random
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import anyio
import pytest

from praval import Budget, ContentPart, Limits, ModelMessage, ModelRuntime, Retry, Timeouts, errors, providers
from praval.models import DeltaEvent, FinalEvent, ModelResponse, ToolCall, Usage
from praval.policies.budget import account, hold, in_memory, sizes, stored
from praval.providers import Wrapper
from praval.run.accounts import own_accounts
from praval.store import bookkeeper
from praval.testing import Reply, ScriptedProvider
from tests.support.metered import COUNTS, OUTPUT, PRICE, PROMPT, Metered, burst, metered_reply
from tests.support.server import as_json
from tests.support.speakers import say

BIG = {"max_output_tokens": 5000}
"""One such request reserves all of a budget of 1,000 tokens."""


@pytest.fixture(params=["runtime", pytest.param("tenant", marks=pytest.mark.slow)])
def shared(request, tmp_path, monkeypatch):
    """Makes a runtime whose budget is in memory, or in a store."""
    monkeypatch.setattr(stored, "_POLL_SECONDS", 0.005)

    def make(model, amounts=None, **options):
        budget = Budget(scope=request.param, **amounts or {"tokens": 1000})
        return ModelRuntime(model, budget=budget, store=tmp_path / "db", tenant="a", **options)

    return make


@pytest.fixture
def quick_to_stall(monkeypatch):
    monkeypatch.setattr(hold, "UNREAD_SECONDS", 0.02)
    monkeypatch.setattr(hold, "BLOCKED_LOOP_SECONDS", 0.05)
    monkeypatch.setattr(hold, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(in_memory, "_STALL_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(bookkeeper, "_TICK_SECONDS", 0.01)


@pytest.mark.anyio
@pytest.mark.parametrize("amount", ["tokens", "cost"])
@pytest.mark.parametrize(
    "count",
    [name if name == "a token a byte" else pytest.param(name, marks=pytest.mark.slow) for name in COUNTS],
)
async def test_300_calls_at_once_pass_the_budget_by_less_than_one(server, connect, amount, count):
    server.default = metered_reply(COUNTS[count], wait=0.005)
    limit = 10_000 if amount == "tokens" else 15
    runtime = connect(budget=Budget(scope="runtime", **{amount: limit}), price=PRICE)
    responses = await burst(runtime, 300, max_output_tokens=OUTPUT)
    used = [one.usage.total_tokens if amount == "tokens" else one.cost for one in responses]
    assert limit <= sum(used) < limit + used[0]
    assert len(server.requests) == len(responses)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("amounts", "answered"), [({"tokens": 30}, 2), ({"cost": 0.09}, 3), ({"requests": 7}, 7)]
)
async def test_a_small_budget_holds_without_an_output_limit(shared, amounts, answered):
    runtime = shared(Metered(wait=0.002), amounts, price=PRICE)
    assert len(await burst(runtime, 30, "Hi")) == answered
    spent = await runtime.aspent()
    assert (spent.tokens, spent.requests) == (15 * answered, answered)
    assert "cost" not in amounts or spent.cost == Decimal("0.09")


def test_a_lone_request_is_sent_while_anything_is_left(via, shared):
    runtime = shared(Metered(), {"tokens": 16})
    assert [via.invoke(runtime, **BIG).content for _ in range(2)] == ["Fine"] * 2
    with pytest.raises(errors.BudgetExceededError, match=r"has used 30 tokens of Budget\(tokens=16\)"):
        via.invoke(runtime)


def test_loops_and_threads_share_one_account(shared):
    runtime = shared(Metered(wait=0.002), {"tokens": 150})

    def ask(backend):
        return anyio.run(burst, runtime, 10, "Hi", backend=backend)

    with ThreadPoolExecutor(4) as pool:
        assert sum(map(len, pool.map(ask, ["asyncio", "trio"] * 2))) == 10


@pytest.mark.anyio
async def test_waiting_is_in_order_and_can_be_cancelled(shared):
    model = Metered()
    model.is_open = False
    runtime = shared(model)
    leaver = anyio.CancelScope()

    async def ask(name):
        with leaver if name == "b" else anyio.CancelScope():
            await runtime.ainvoke(name, max_output_tokens=1 if name == "d" else 5000)

    async with anyio.create_task_group() as group:
        for name in "abcd":
            group.start_soon(ask, name)
            await model.until_asked(1)
            await anyio.sleep(0.02)
        leaver.cancel()
        assert model.prompts == ["a"]
        model.is_open = True
    assert model.prompts == ["a", "c", "d"]
    assert (await runtime.aspent()).requests == 3


@pytest.mark.anyio
async def test_waiting_ends_with_the_total_timeout_and_a_cancel_frees_the_rest(shared):
    model = Metered()
    runtime = shared(model)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: runtime.ainvoke("Hang", **BIG))
        await model.until_asked(1)
        with pytest.raises(errors.ProviderTimeoutError, match="waited for room in its budget"):
            await runtime.with_options(timeouts=Timeouts(total=0.05)).ainvoke("Late")
        group.cancel_scope.cancel()
    spent = await runtime.aspent()
    assert spent.requests == 1 and 0 < spent.tokens < 20  # The prompt may have been billed.
    assert (await runtime.ainvoke("Hi", **BIG)).content == "Fine"


def test_a_refused_attempt_costs_a_request_and_no_tokens(via, shared):
    runtime = shared(ScriptedProvider(Reply(status=503), "Fine"), retry=Retry(initial_delay=0))
    via.invoke(runtime, **BIG)
    spent = via.call(runtime, "spent")
    assert (spent.tokens, spent.requests) == (15, 2)


@pytest.mark.anyio
async def test_those_who_wait_hold_no_slot_of_the_limits(shared):
    limits = Limits(concurrency=2)
    model = Metered()
    runtime = shared(model, limits=limits)
    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(lambda: runtime.ainvoke("Hang", **BIG))
        await model.until_asked(1)
        with anyio.fail_after(5):
            await ModelRuntime(Metered(), limits=limits).ainvoke("Hi")
        assert len(model.prompts) == 1
        group.cancel_scope.cancel()


def test_a_hedge_without_room_leaves_the_first_attempt_alone(via, shared):
    runtime = shared(Metered(wait=0.04), hedge_after=0.005, limits=Limits(concurrency=2))
    assert len(via.stream(runtime, **BIG).response.attempts) == 1
    assert via.call(runtime, "spent").requests == 1


def test_a_fallback_spends_the_same_budget(shared):
    runtime = shared(ScriptedProvider(Reply(status=503)), retry=Retry(attempts=1), fallbacks=[Metered()])
    runtime.invoke("Hi", **BIG)
    assert (runtime.spent().tokens, runtime.spent().requests) == (15, 2)


@pytest.mark.anyio
async def test_the_body_of_a_stream_may_make_another_call(shared, quick_to_stall):
    runtime = shared(Metered(), {"tokens": 100})
    with anyio.fail_after(5):
        async for event in runtime.astream("Outer", **BIG):
            if event.type == "delta":
                assert (await runtime.ainvoke("Inner", **BIG)).content == "Fine"
    assert (await runtime.aspent()).tokens == 30


def test_the_body_of_a_sync_stream_may_too(shared, quick_to_stall):
    runtime = shared(ScriptedProvider("word " * 100, "Fine"), timeouts=Timeouts(total=5))
    with runtime.stream("Outer", **BIG) as events:
        next(event for event in events if event.type == "delta")
        assert runtime.invoke("Inner", **BIG).content == "Fine"


def test_a_sync_call_may_block_the_loop_of_those_in_flight(shared, quick_to_stall):
    model = Metered()
    runtime = shared(model, timeouts=Timeouts(total=5))

    async def main():
        flying = asyncio.create_task(runtime.ainvoke("Hang", **BIG))
        await model.until_asked(1)
        assert runtime.invoke("Hi").content == "Fine"
        flying.cancel()

    asyncio.run(main())


@pytest.mark.anyio
async def test_a_dropped_stream_frees_its_reservation(shared):
    runtime = shared(Metered())
    async for event in runtime.astream("Hi", **BIG):
        if event.type == "delta":
            break
    with anyio.fail_after(hold.UNREAD_SECONDS * 0.9):
        await runtime.ainvoke("Hi", **BIG)


@pytest.mark.slow
@pytest.mark.anyio
async def test_streams_that_nobody_reads_cannot_pile_up_past_the_budget(shared, quick_to_stall, monkeypatch):
    monkeypatch.setattr(account, "STUCK_SECONDS", 0.2)
    runtime = shared(Metered(), {"tokens": 400})
    streams = [runtime.astream("Hi", **BIG) for _ in range(9)]
    with pytest.raises(errors.BudgetExceededError, match="streams that nobody reads"):
        for events in streams:
            while (await anext(events)).type != "delta":
                pass
    for events in streams:
        await events.aclose()
    assert (await runtime.aspent()).requests == 2
    assert (await runtime.ainvoke("Hi")).content == "Fine"


@pytest.mark.anyio
async def test_300_streams_whose_readers_pause_pass_the_budget_by_less_than_two(shared, quick_to_stall):
    runtime = shared(Metered(outputs=2000), {"tokens": 20_000})

    async def read():
        with suppress(errors.BudgetExceededError):
            async for event in runtime.astream("Hi", max_output_tokens=2000):
                if event.type == "delta":
                    await anyio.sleep(0.15)

    async with anyio.create_task_group() as group:
        for _ in range(300):
            group.start_soon(read)
    assert 20_000 <= (await runtime.aspent()).tokens < 20_000 + 2 * 2010


@pytest.mark.slow
@pytest.mark.anyio
async def test_streams_that_are_read_slowly_are_waited_for(shared, quick_to_stall, monkeypatch):
    monkeypatch.setattr(account, "STUCK_SECONDS", 0.1)

    class Wordy(Metered):
        async def astream(self, request):
            for _ in range(12):
                yield DeltaEvent("Fine")
            yield FinalEvent(ModelResponse(content="Fine" * 12, usage=self.usage))

    runtime = shared(Wordy())

    async def read():
        async for _ in runtime.astream("Hi", **BIG):
            await anyio.sleep(0.06)

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(read)
    assert (await runtime.aspent()).requests == 3


@pytest.mark.anyio
async def test_many_streams_without_an_output_limit_may_each_make_a_call(shared, quick_to_stall):
    runtime = shared(Metered(), {"tokens": 20_000})

    async def read():
        async for event in runtime.astream("Outer"):
            if event.type == "delta":
                await runtime.ainvoke("Inner")

    with anyio.fail_after(5):
        async with anyio.create_task_group() as group:
            for _ in range(8):
                group.start_soon(read)
    assert (await runtime.aspent()).requests == 16


def test_a_wrapper_may_ask_a_runtime_of_the_same_budget(via, shared):
    class Delegating(Wrapper):
        async def ainvoke(self, request):
            if request.messages[-1].text == "Outer":
                return await runtime.ainvoke("Inner", **BIG)
            return await super().ainvoke(request)

    runtime = shared(Delegating(Metered()), timeouts=Timeouts(total=0.9))
    assert via.invoke(runtime, "Outer", **BIG).content == "Fine"
    assert via.call(runtime, "spent").tokens == 15


def test_continuations_below_a_wrapper_are_charged_once(via, shared, server, streamed):
    server.default = say(Reply("More. ", finish_reason="pause_turn"))
    adapter = providers.connect("anthropic:test", base_url=server.url, api_key="x")
    with shared(Wrapper(adapter), {"tokens": 40}) as runtime:
        with pytest.raises(errors.BudgetExceededError):
            via.answer(runtime, streamed)
        spent = via.call(runtime, "spent")
    assert (spent.tokens, spent.requests, len(server.requests)) == (45, 3, 3)


def test_runs_inside_tools_on_several_loops_share_the_outer_runs_budget(via):
    model = Metered(wait=0.002)

    def delegate(backend: str) -> int:
        """Ask many times at once."""
        return len(anyio.run(burst, ModelRuntime(model), 10, "Hi", backend=backend))

    calls = [ToolCall(id=name, name="delegate", arguments={"backend": name}) for name in ("asyncio", "trio")]
    with pytest.raises(errors.BudgetExceededError):
        via.invoke(ModelRuntime(ScriptedProvider(calls), budget=Budget(tokens=90)), tools=[delegate])
    assert len(model.prompts) == 5


def test_jobs_count_too(server, connect, tmp_path):
    usage = {"prompt_tokens": 8, "total_tokens": 8}
    server.default = as_json({"data": [{"index": 0, "embedding": [0.5]}], "usage": usage})
    budget = Budget(tokens=10, scope="tenant")
    runtime = connect("openai:text-embedding-3-small", budget=budget, store=tmp_path / "db", tenant="a")
    runtime.embed("One"), runtime.embed("Two")
    with pytest.raises(errors.BudgetExceededError, match="tenant 'a' has used 16 tokens"):
        runtime.embed("Three")


async def in_flight_at_once(runtime, model, prompt, calls=30, **options):
    """How many of a burst are sent before any is answered."""
    before = len(model.prompts)
    model.is_open = False
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: burst(runtime, calls, prompt, **options))
        await model.until_asked(before + 1)
        await anyio.sleep(0.02)
        sent = len(model.prompts) - before
        model.is_open = True
    return sent


def test_easy_prompts_do_not_teach_a_budget_to_trust_dense_ones(server, connect):
    runtime = connect(budget=Budget(tokens=12_000, scope="runtime"))
    for count, calls in (("far fewer", 40), ("a token a byte", 60)):
        server.default = metered_reply(COUNTS[count], wait=0)
        responses = anyio.run(partial(burst, runtime, calls, max_output_tokens=OUTPUT))
    assert 12_000 <= runtime.usage.total_tokens < 12_000 + responses[0].usage.total_tokens


def test_a_runtime_may_be_derived_to_any_depth():
    base = ModelRuntime(Metered())
    runtime = base
    for _ in range(1100):
        runtime = runtime.with_options()
    runtime.invoke("Hi")
    assert base.usage.total_tokens == 15


def test_runtimes_that_are_gone_leave_the_chain_of_those_that_count():
    base = ModelRuntime(Metered())
    middle = base.with_options().with_options()
    runtime = middle
    tracemalloc.start()
    try:
        for _ in range(1000):
            runtime = runtime.with_options()
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    runtime.invoke("Hi")
    assert [one.usage.total_tokens for one in (base, middle, runtime)] == [15] * 3
    assert kept < 50_000


@pytest.mark.anyio
@pytest.mark.parametrize("amounts", [{"tokens": 200_000}, {"cost": 800}], ids=str)
@pytest.mark.parametrize("before", ["nothing", "long answers", "limited answers"])
async def test_long_answers_without_an_output_limit_keep_to_the_budget(shared, amounts, before):
    model = Metered(outputs=1 if before == "limited answers" else 20_000)
    runtime = shared(model, amounts, price=PRICE)
    for _ in range({"nothing": 0, "long answers": 2, "limited answers": 20}[before]):
        await runtime.ainvoke("Hi", max_output_tokens=1 if before == "limited answers" else None)
    model.usage = Usage(input_tokens=10, output_tokens=20_000)
    assert 1 < await in_flight_at_once(runtime, model, "Hi", 15) <= 7
    assert 200_000 <= (await runtime.aspent()).tokens < 220_010


def test_lone_requests_teach_the_length_of_answers():
    model = Metered()
    runtime = ModelRuntime(model, budget=Budget(tokens=100_000, scope="runtime"))
    for _ in range(20):
        runtime.invoke("Hi")
    assert anyio.run(in_flight_at_once, runtime, model, "Hi") == 30


@pytest.mark.anyio
async def test_a_request_that_a_budget_refuses_uses_none_of_the_shared_rate(shared):
    base = shared(Metered(), {"requests": 0}, limits=Limits(requests_per_minute=2))
    with anyio.fail_after(5):
        assert await burst(base, 5) == []
        await base.with_options(budget=None).ainvoke("Hi")
        assert await burst(base, 1) == []  # It is refused without waiting for its turn.


@pytest.mark.anyio
async def test_a_timeout_in_the_line_of_a_budget_asks_no_fallback(shared, caplog):
    model = Metered()
    runtime = shared(model, fallbacks=[Metered()])
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.ainvoke, "Hang")
        await model.until_asked(1)
        with pytest.raises(errors.ProviderTimeoutError) as raised:
            await runtime.with_options(timeouts=Timeouts(total=0.02)).ainvoke("Hi")
        group.cancel_scope.cancel()
    assert (raised.value.code, "Falling back" in caplog.text) == ("budget", False)


def test_estimates_learn_from_reported_usage():
    model = Metered()
    runtime = ModelRuntime(model, budget=Budget(tokens=10_000, scope="runtime"))
    assert [anyio.run(in_flight_at_once, runtime, model, "Hi") for _ in range(2)] == [2, 30]


@pytest.mark.parametrize(
    "part",
    [
        ContentPart.file(b"%PDF-1.4 " + b"<< /Type /Page >>" * 40, "application/pdf"),
        ContentPart.file(b"words " * 70_000, "text/plain"),
        ContentPart.audio(b"RIFF1234WAVE" + bytes(10**7)),
    ],
    ids=["pdf", "text", "audio"],
)
def test_a_long_file_reserves_more_than_an_image(part):
    model = Metered()
    runtime = ModelRuntime(model, budget=Budget(tokens=100_000, scope="runtime"))
    prompt = [{"role": "user", "content": ["Read this.", part]}]
    assert anyio.run(lambda: in_flight_at_once(runtime, model, prompt, 3, max_output_tokens=1)) == 1


def test_a_history_is_not_measured_again_in_each_round(monkeypatch):
    monkeypatch.setattr(in_memory, "_LEARN_FROM_ONE_IN", 1)
    measured = []
    measure = sizes._tokens_in_files
    monkeypatch.setattr(sizes, "_tokens_in_files", lambda some: measured.extend(some) or measure(some))
    runtime = ModelRuntime(Metered(), budget=Budget(tokens=10**6, scope="runtime"))
    history = []
    for _ in range(60):
        history += [ModelMessage(role="user", content="Hi")]
        history += runtime.invoke(history).messages
    assert 0 < len(measured) < 4 * len(history)


@pytest.mark.anyio
async def test_a_provider_that_states_its_costs_needs_no_listed_price(server, connect):
    usage = {"prompt_tokens": 100, "completion_tokens": 50, "cost": 0.004}
    choice = {"index": 0, "message": {"role": "assistant", "content": "Fine"}, "finish_reason": "stop"}
    server.default = as_json({"choices": [choice], "usage": usage})
    runtime = connect("openrouter:some/new-model", budget=Budget(cost=0.1, scope="runtime"))
    assert len(await burst(runtime, 60, max_output_tokens=OUTPUT)) == 25


def test_a_listed_price_is_counted_exactly(server, connect):
    server.default = say(Reply("Fine", input_tokens=1000, output_tokens=100))
    each = connect("anthropic:claude-haiku-4-5").invoke(PROMPT).cost
    runtime = connect("anthropic:claude-haiku-4-5", budget=Budget(cost=each * 9, scope="runtime"))
    assert len(anyio.run(lambda: burst(runtime, 20, max_output_tokens=100))) == 9


def test_a_period_ends_by_the_clock(shared, monkeypatch):
    now = datetime(2031, 3, 5, 23, 59, 59, tzinfo=UTC).timestamp()  # A Wednesday.
    clock = SimpleNamespace(time=lambda: now, monotonic=time.monotonic)
    monkeypatch.setattr(in_memory, "time", clock)
    monkeypatch.setattr(stored, "time", clock)
    daily = shared(Metered(), {"tokens": 15, "per": timedelta(days=1)})
    weekly = shared(Metered(), {"tokens": 15, "per": timedelta(weeks=1)})
    daily.invoke("Hi"), weekly.invoke("Hi")
    with pytest.raises(errors.BudgetExceededError, match="period ends at 2031-03-06 00:00:00 UTC"):
        daily.invoke("Hi")
    now += 1
    assert daily.spent().tokens == 0 and daily.invoke("Hi").content == "Fine"
    assert weekly.spent().period_ends == datetime(2031, 3, 10, tzinfo=UTC)
    with pytest.raises(errors.BudgetExceededError):
        weekly.invoke("Hi")


@pytest.mark.parametrize(
    "options",
    [
        {"scope": "user"},
        {"per": timedelta(days=1)},
        *(
            {"scope": "tenant", "per": per}
            for per in (60, timedelta(), timedelta(seconds=1.5), timedelta.max)
        ),
    ],
)
def test_a_wrong_budget_is_refused(options):
    with pytest.raises(errors.ConfigurationError):
        Budget(tokens=1, **options)


def test_a_budget_can_be_pickled():
    budget = Budget(tokens=1, scope="tenant", per=timedelta(days=1))
    assert pickle.loads(pickle.dumps(budget)) == budget


@pytest.mark.parametrize("budget", [None, Budget(tokens=1)])
def test_only_a_budget_that_outlasts_a_run_can_be_read(budget):
    with pytest.raises(errors.ConfigurationError, match="keeps count between runs"):
        ModelRuntime(Metered(), budget=budget).spent()


def test_a_derived_runtime_shares_the_account_unless_it_has_its_own_budget():
    base = ModelRuntime(Metered(), budget=Budget(requests=1, scope="runtime"))
    base.with_options(tenant="a").invoke("Hi")
    with pytest.raises(errors.BudgetExceededError):
        base.invoke("Hi")
    child = base.with_options(budget=Budget(requests=1, scope="runtime"))
    child.invoke("Hi")
    assert (child.usage.total_tokens, base.usage.total_tokens) == (15, 30)
    ledger = weakref.ref(child.assembly.setup.ledger)
    del child
    gc.collect()
    assert ledger() is None


@pytest.mark.anyio
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
async def test_any_mix_of_cancels_failures_and_hedges_leaves_nothing_held(shared, seed):
    chance = random.Random(seed)

    def step(request):
        status = chance.choice([200, 200, 200, 503])
        return Reply("One two", status=status, cut=chance.random() < 0.1, delay=chance.random() / 300)

    options = {"retry": Retry(initial_delay=0), "hedge_after": 0.002, "limits": Limits(concurrency=4)}
    runtime = shared(ScriptedProvider(*[step] * 999), {"tokens": 15_000}, **options)
    records = []

    async def ask():
        await anyio.sleep(chance.random() / 20)
        async with runtime.astream("Hi", max_output_tokens=chance.choice([10, 5000])) as events:
            with (
                anyio.move_on_after(chance.choice([5, chance.random() / 30])),
                suppress(errors.ProviderError),
            ):
                async for _ in events:
                    pass
        records.extend(events.partial.attempts)

    async with anyio.create_task_group() as group:
        for _ in range(30):
            group.start_soon(ask)
    spent = await runtime.aspent()
    assert spent.tokens == sum(record.charged.total_tokens for record in records)
    assert spent.requests == len(records)
    standing = await own_accounts(runtime.assembly.setup, runtime.assembly.store)[0].standing()
    assert (standing.held, standing.moving) == ((0, 0), 0)
