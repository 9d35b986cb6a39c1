"""Runs inside tools."""

import asyncio
import gc
import threading
import tracemalloc
import uuid
from datetime import timedelta
from decimal import Decimal
from itertools import count
from types import SimpleNamespace
from typing import Annotated

import anyio
import pytest
from pydantic import Field

from praval import Agent, Budget, ModelRuntime, Price, Stop, ToolContext, ToolError, tool
from praval.approvals import Approvals
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    InterventionRequired,
    InvalidRequestError,
    NotFoundError,
    PravalError,
    StoreError,
)
from praval.run.nesting import MAX_DEPTH
from praval.testing import Reply
from tests.policies.test_telemetry import Recorder
from tests.shaping.helpers import approve_all, call, hooks, paused, scripted, told


class Shop:
    def __init__(self):
        self.done = []
        self.note = tool(lambda: self.done.append("note"), name="note")
        self.pay = tool(lambda: self.done.append("pay"), name="pay", requires_approval=True)
        self.tools = [self.note, self.pay]


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["async tool", "sync tool"])
def delegating(request):
    """Makes a tool that runs each of the `prompts` on `inner`."""

    def make(inner, prompts=("Go.",), tools=(), **options):
        async def with_await():
            return [await inner.agenerate_text(prompt, tools=tools) for prompt in prompts]

        def blocking():
            return [inner.generate_text(prompt, tools=tools) for prompt in prompts]

        return tool(with_await if request.param == "async tool" else blocking, name="delegate", **options)

    return make


def test_usage_cost_and_trace_join_the_outer_runs(via, delegating):
    recorder = Recorder()
    inner, _ = scripted(Reply("Inner.", input_tokens=100, output_tokens=0), price=Price(10_000, 0))
    outer, _ = scripted(call("delegate"), "Done.", price=Price(0, 0), telemetry=recorder.settings)
    response = via.invoke(outer, tools=[delegating(inner)])
    assert (response.usage.total_tokens, response.cost, len(response.attempts)) == (130, Decimal(1), 3)
    assert ("invoke_agent", "execute_tool delegate") in recorder.tree()
    assert len(recorder.spans("chat")) == 3


@pytest.mark.parametrize("scope", ["run", "runtime", "tenant"])
def test_an_inner_run_is_held_to_the_outer_budget(via, delegating, shop, scope):
    inner, model = scripted(*[Reply(tool_calls=[call("note")], input_tokens=400) for _ in range(20)])
    outer, _ = scripted(call("delegate"), budget=Budget(tokens=1000, scope=scope), tenant="acme")
    with pytest.raises(BudgetExceededError) as caught:
        via.invoke(outer, tools=[delegating(inner, tools=shop.tools)])
    assert len(model.requests) == 3 and caught.value.partial.usage.total_tokens == 15 + 3 * 405


def test_one_budget_that_holds_both_runs_counts_each_attempt_once(via, delegating):
    runtime, _ = scripted(call("delegate"), "Inner.", "Done.", budget=Budget(requests=3, scope="runtime"))
    assert via.invoke(runtime, tools=[delegating(runtime)]).usage == runtime.usage


def test_a_pause_pauses_the_outer_run_and_a_resume_repeats_nothing(via, delegating, shop, store, tmp_path):
    steps = (call("note"), "First.", call("note"), call("pay"), "Second.")
    inner, model = scripted(*steps, store=tmp_path / "unused.db")
    outer, _ = scripted(call("delegate"), "Done.", store=store, tenant="acme")
    tools = [delegating(inner, ["Go.", "Go."], shop.tools, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    (waiting,) = pause.interventions
    assert (waiting.tool_call.name, waiting.outer_run_id, waiting.tenant) == ("pay", pause.run_id, "acme")
    assert outer.pending() == outer.pending(pause.run_id) == [waiting] and outer.resumable() == []
    assert Approvals(store).pending() == [] and not (tmp_path / "unused.db").exists()

    assert paused(via, outer, "resume", pause.run_id, tools=tools).interventions == [waiting]
    outer.prune(timedelta(0))
    outer.approve(waiting.id, reviewer="ada")
    assert outer.resumable() == [pause.run_id]
    response = via.call(outer, "resume", pause.run_id, tools=tools)
    assert told(response.messages) == ['["First.","Second."]']
    assert shop.done == ["note", "note", "pay"] and len(model.requests) == 5
    assert len(response.attempts) == 7 and outer.resumable() == []
    assert outer.prune(timedelta(0)) == 3


def test_a_tool_that_is_not_idempotent_waits_to_be_settled(via, delegating, shop):
    inner, _ = scripted(call("note"), call("pay"), "Inner.")
    outer, _ = scripted(call("delegate"), "Done.")
    tools = [delegating(inner, tools=shop.tools)]
    pause = paused(via, outer, tools=tools)
    payment, delegation = pause.interventions
    assert (payment.state, delegation.state) == ("pending", "unknown")
    outer.approve(payment.id, reviewer="ada")
    assert paused(via, outer, "resume", pause.run_id, tools=tools).interventions == [delegation]
    outer.settle(delegation.id, reviewer="ada", run_again=True)
    assert via.call(outer, "resume", pause.run_id, tools=tools).content == "Done."
    assert shop.done == ["note", "pay"]


def test_settling_a_tool_with_a_result_ends_the_runs_inside_it(via, delegating, shop, store):
    deepest = delegating(scripted(call("pay"))[0], tools=shop.tools, idempotent=True)
    tools = [delegating(scripted(call("delegate"))[0], tools=[deepest])]
    outer, _ = scripted(call("delegate"), "Done.", store=store, tenant="acme")
    pause = paused(via, outer, tools=tools)
    operator = Approvals(store, all_tenants=True)
    with pytest.raises(StoreError, match="not idempotent"):
        operator.approve(pause.interventions[-1].id, reviewer="ada")
    operator.settle(pause.interventions[-1].id, result="Seen to.", reviewer="ada")
    assert outer.pending() == [] and outer.resumable() == [pause.run_id]
    assert told(via.call(outer, "resume", pause.run_id, tools=tools).messages) == ["Seen to."]


def test_a_pause_passes_through_several_runs_and_agents(via, shop):
    clerk = Agent("clerk", scripted(call("pay"), "Paid.")[0], tools=shop.tools)
    ask_clerk = tool(lambda: clerk.chat("Pay."), name="ask_clerk", idempotent=True)
    manager = Agent(
        "manager", scripted(call("note"), call("ask_clerk"), "Managed.")[0], tools=[shop.note, ask_clerk]
    )

    async def ask_manager(ticket: Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]):
        return await manager.achat(f"See to {ticket}.")

    boss = Agent(
        "boss", scripted(call("ask_manager"), "Done.")[0], tools=[tool(ask_manager, idempotent=True)]
    )
    pause = paused(via, boss, "generate")
    assert [one.outer_run_id for one in boss.pending(pause.run_id)] == [pause.run_id]
    approve_all(boss, pause)
    assert len(via.call(boss, "resume", pause.run_id).attempts) == 7
    assert shop.done == ["note", "pay"]
    assert [len(agent.history) for agent in (clerk, manager, boss)] == [4, 6, 4]


def test_runs_beside_the_one_that_paused_are_not_repeated(shop):
    quick, _ = scripted(call("pay"), "Paid.")
    slow, model = scripted(Reply("taking my time", [call("note")], delay=0.01), "Noted.")

    async def both():
        return await asyncio.gather(*(one.agenerate_text("Go.", tools=shop.tools) for one in (quick, slow)))

    outer, _ = scripted(call("both"), "Done.")
    tools = [tool(both, idempotent=True)]
    with pytest.raises(InterventionRequired) as caught:
        outer.invoke("Hi", tools=tools)
    approve_all(outer, caught.value)
    assert told(outer.resume(caught.value.run_id, tools=tools).messages) == ['["Paid.","Noted."]']
    assert shop.done == ["note", "pay"] and len(model.requests) == 2


def test_a_pause_that_the_tool_keeps_is_that_of_a_run_like_any_other(via, shop):
    inner, _ = scripted(call("pay"), "Paid.")

    def delegate():
        try:
            inner.invoke("Go.", tools=shop.tools)
        except InterventionRequired as pause:
            return pause.run_id

    (run_id,) = told(via.invoke(scripted(call("delegate"), "Done.")[0], tools=[delegate]).messages)
    (waiting,) = inner.pending()
    assert waiting.outer_run_id is None
    inner.approve(waiting.id, reviewer="ada")
    assert inner.resumable() == [run_id] and inner.resume(run_id, tools=shop.tools).content == "Paid."


def test_a_tool_may_decide_and_resume_by_itself(via, shop, tmp_path):
    inner, _ = scripted(call("pay"), "Paid.")

    def delegate():
        try:
            inner.invoke("Go.", tools=shop.tools)
        except InterventionRequired as pause:
            approve_all(inner, pause)
            return inner.resume(pause.run_id, tools=shop.tools).content

    outer, _ = scripted(call("delegate"), "Done.", store=tmp_path / "outer.db", tenant="acme")
    response = via.invoke(outer, tools=[delegate])
    assert told(response.messages) == ["Paid."] and len(response.attempts) == 4


def test_another_tenants_inner_run_stays_that_tenants(via, delegating, shop):
    inner, _ = scripted(call("pay"), "Paid.", tenant="other")
    outer, _ = scripted(call("delegate"), "Done.", tenant="acme")
    tools = [delegating(inner, tools=shop.tools, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    (waiting,) = inner.pending()
    assert pause.interventions == outer.pending() == []
    with pytest.raises(NotFoundError):
        outer.approve(waiting.id, reviewer="ada")
    inner.approve(waiting.id, reviewer="ada")
    assert via.call(outer, "resume", pause.run_id, tools=tools).content == "Done." and shop.done == ["pay"]


@pytest.mark.slow
@pytest.mark.parametrize("pauses_between", [False, True])
def test_after_a_timeout_the_next_entry_goes_on_from_the_log(via, delegating, shop, tmp_path, pauses_between):
    inner, model = scripted(call("note"), Reply("much too slow", delay=30), "Inner.")
    between = [call("pay")] if pauses_between else []
    outer, _ = scripted(call("delegate"), *between, call("delegate"), "Done.", store=tmp_path / "runs.db")
    tools = [delegating(inner, tools=shop.tools, idempotent=True, timeout=0.25), shop.pay]
    if pauses_between:
        pause = paused(via, outer, tools=tools)
        approve_all(outer, pause)
        response = via.call(outer, "resume", pause.run_id, tools=tools)
    else:
        response = via.invoke(outer, tools=tools)
    assert told(response.messages)[-1] == '["Inner."]' and shop.done.count("note") == 1
    assert len(response.attempts) == len(model.requests) + 3 + pauses_between
    assert (tmp_path / "runs.db").exists() == pauses_between


@pytest.mark.anyio
async def test_a_cancel_reaches_a_run_in_a_tools_thread(shop):
    inner, model = scripted(call("note"), Reply("much too slow", delay=30))
    errors = []
    ended = threading.Event()

    def delegate():
        for _ in range(2):
            try:
                inner.invoke("Go.", tools=shop.tools)
            except PravalError as error:
                errors.append(str(error))
        ended.set()

    run = scripted(call("delegate"))[0].prepare("Hi", tools=[delegate])
    async with anyio.create_task_group() as group:
        group.start_soon(run.aresult)
        while len(model.requests) < 2:
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(ended.wait, 5)
    assert ["was cancelled" in error for error in errors] == [True, True] and len(model.requests) == 2
    assert run.partial.usage.total_tokens >= 30


@pytest.mark.anyio
async def test_inside_a_stored_run_an_inner_run_is_logged_from_its_first_step(shop, store):
    inner, model = scripted(call("note"), Reply("much too slow", delay=30), "Inner.")

    async def delegate():
        return await inner.agenerate_text("Go.", tools=shop.tools)

    outer, _ = scripted(call("pay"), call("delegate"), "Done.", store=store)
    tools = [tool(delegate, idempotent=True), shop.pay]
    with pytest.raises(InterventionRequired) as caught:
        await outer.ainvoke("Hi", tools=tools)
    approve_all(outer, caught.value)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: outer.aresume(caught.value.run_id, tools=tools))
        while len(model.requests) < 2:
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
    assert await outer.aresumable() == [caught.value.run_id]
    response = await outer.aresume(caught.value.run_id, tools=tools)
    assert shop.done == ["pay", "note"] and len(response.attempts) == 6


def test_a_stop_beside_a_paused_call_leaves_nothing_waiting(via, delegating, shop):
    async def quit():
        await anyio.sleep(0.01)
        raise Stop

    outer, _ = scripted([call("delegate"), call("quit")])
    tools = [delegating(scripted(call("pay"))[0], tools=shop.tools, idempotent=True), quit]
    assert via.invoke(outer, tools=tools).finish_reason == "stopped"
    assert outer.pending() == outer.resumable() == []


@pytest.mark.anyio
async def test_a_cancel_beside_a_paused_call_leaves_nothing_waiting(delegating, shop):
    async def cancel():
        while not await outer.apending():
            await anyio.sleep(0.005)
        await anyio.sleep(0.05)
        scope.cancel()

    outer, _ = scripted([call("delegate"), call("cancel")])
    tools = [delegating(scripted(call("pay"))[0], tools=shop.tools, idempotent=True), cancel]
    with anyio.CancelScope() as scope:
        await outer.ainvoke("Hi", tools=tools)
    assert await outer.apending() == await outer.aresumable() == []
    assert await outer.aprune(timedelta(0)) == 2


def test_a_stream_that_a_tool_has_left_unread_does_not_hold_up_its_pause(via, shop):
    def delegate():
        unread = scripted(call("note"), "Never.")[0].stream("Go.", tools=shop.tools)
        next(unread)
        scripted(call("pay"))[0].invoke("Pay.", tools=shop.tools)

    pause = paused(via, scripted(call("delegate"))[0], tools=[tool(delegate, idempotent=True)])
    assert len(pause.interventions) == 1 and shop.done == []


def test_a_task_that_outlives_its_tool_is_on_its_own():
    inner, _ = scripted("Later.")
    tasks = []

    async def later(released):
        await released.wait()
        return await inner.agenerate_text("Go.")

    async def spawn(context: ToolContext):
        tasks.append(asyncio.create_task(later(context.deps)))

    async def main():
        released = asyncio.Event()
        outer, _ = scripted(call("spawn"), "Done.", budget=Budget(requests=2))
        await outer.ainvoke("Hi", tools=[spawn], deps=released)
        released.set()
        return await tasks[0]

    assert asyncio.run(main()) == "Later."


def test_runs_that_nest_without_end_are_refused():
    errors = []
    runtime, _ = scripted(*[call("deeper") for _ in range(MAX_DEPTH)], *["Back."] * MAX_DEPTH)

    async def deeper():
        try:
            return await runtime.agenerate_text("Go.", tools=[deeper])
        except PravalError as error:
            errors.append(str(error))

    assert len(runtime.invoke("Hi", tools=[deeper]).attempts) == 2 * MAX_DEPTH
    assert len(errors) == 1 and "in a circle" in errors[0]


def test_a_hook_that_stamps_each_call_does_not_make_an_entered_call_another(via, shop):
    async def delegate(stamp: int = 0):
        return await inner.agenerate_text("Go.", tools=shop.tools)

    stamps = count(1)
    inner, _ = scripted(call("note"), call("pay"), "Inner.")
    outer, _ = scripted(
        call("delegate"), "Done.", hooks=[hooks(before_call=lambda *_: {"stamp": next(stamps)})]
    )
    tools = [tool(delegate, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    approve_all(outer, pause)
    assert via.call(outer, "resume", pause.run_id, tools=tools).content == "Done."
    assert shop.done == ["note", "pay"]


def test_a_retry_loop_takes_the_same_path_on_each_entry(via, shop):
    inner, model = scripted(Reply("No.", status=401), call("note"), call("pay"), "Inner.")

    def delegate():
        try:
            return inner.generate_text("Go.", tools=shop.tools)
        except AuthenticationError:
            return inner.generate_text("Go.", tools=shop.tools)

    outer, _ = scripted(call("delegate"), "Done.")
    tools = [tool(delegate, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    approve_all(outer, pause)
    assert told(via.call(outer, "resume", pause.run_id, tools=tools).messages) == ["Inner."]
    assert shop.done == ["note", "pay"] and len(model.requests) == 4


@pytest.mark.parametrize("field", ["metadata", "deps"])
def test_a_run_is_never_passed_off_as_another_with_the_same_prompt(via, shop, field):
    inner, _ = scripted("For Ann.", call("pay"))
    answers = {}

    def delegate():
        for name in sorted({"ann", "bob"} - answers.keys()):
            answers[name] = inner.generate_text("Go.", tools=shop.tools, **{field: {"name": name}})
        return answers

    outer, _ = scripted(call("delegate"), "Done.")
    tools = [tool(delegate, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    if field == "metadata":
        with pytest.raises(InvalidRequestError, match="other metadata"):
            via.call(outer, "resume", pause.run_id, tools=tools)
    else:
        assert "cannot be trusted" in told(via.call(outer, "resume", pause.run_id, tools=tools).messages)[0]
    assert outer.pending() == []


def test_a_refused_inner_resume_loses_no_approval(via, shop):
    inner, _ = scripted(call("pay"), "Paid.")
    delegate = tool(lambda: inner.generate_text("Go.", tools=shop.tools), name="delegate", idempotent=True)
    outer, _ = scripted(call("delegate"), "Done.")
    pause = paused(via, outer, tools=[delegate])
    approve_all(outer, pause)
    shop.tools = [shop.pay]
    with pytest.raises(InvalidRequestError, match="'note' is missing"):
        via.call(outer, "resume", pause.run_id, tools=[delegate])
    assert outer.failed() == [pause.run_id]
    response = via.call(outer, "resume", pause.run_id, tools=[delegate], accept_changed_tools=True)
    assert told(response.messages) == ["Paid."] and shop.done == ["pay"]


def test_the_judge_of_an_inner_runs_guard_is_asked_afresh(via, delegating, shop):
    judge, _ = scripted("yes", "no")

    async def ask_the_judge(call, context):
        if await judge.agenerate_text("May it pay?") == "no":
            raise ToolError("No.")

    inner, _ = scripted(call("pay"), "Unpaid.", hooks=[hooks(before_call=ask_the_judge)])
    outer, _ = scripted(call("delegate"), "Done.")
    tools = [delegating(inner, tools=shop.tools, idempotent=True)]
    pause = paused(via, outer, tools=tools)
    approve_all(outer, pause)
    assert via.call(outer, "resume", pause.run_id, tools=tools).content == "Done." and shop.done == []


@pytest.mark.slow
def test_once_a_retry_has_succeeded_the_same_call_is_a_new_one(via, shop):
    inner, _ = scripted(Reply("much too slow", delay=30), "One.", "Two.")
    poll = tool(lambda: inner.generate_text("Status?"), name="poll", idempotent=True, timeout=0.25)
    outer, _ = scripted(call("pay"), *[call("poll") for _ in range(3)], "Done.")
    pause = paused(via, outer, tools=[poll, shop.pay])
    approve_all(outer, pause)
    assert told(via.call(outer, "resume", pause.run_id, tools=[poll, shop.pay]).messages)[2:] == [
        "One.",
        "Two.",
    ]


def test_a_tool_does_not_keep_the_prompts_of_its_finished_runs():
    inner = ModelRuntime(SimpleNamespace(generate=lambda messages: "Fine."))

    async def many():
        tracemalloc.start()
        for number in range(50):
            await inner.agenerate_text(f"{number}" + "x" * 200_000)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held

    assert int(told(scripted(call("many"), "Done.")[0].invoke("Hi", tools=[many]).messages)[0]) < 3_000_000


def test_an_outer_run_that_cannot_be_stored_leaves_nothing_waiting(via, delegating, shop):
    outer, _ = scripted(call("delegate"))
    tools = [delegating(scripted(call("pay"))[0], tools=shop.tools, idempotent=True)]
    with pytest.raises(StoreError, match="deps"):
        via.invoke(outer, tools=tools, metadata={"lock": threading.Lock()})
    assert outer.pending() == []
