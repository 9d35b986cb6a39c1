"""A run that has a `run_id` is stored from its first step, and the same call again goes on from its log."""

from datetime import timedelta

import anyio
import pytest
from pydantic import BaseModel

from praval import Agent, ContentPart, ModelRequest, ToolContext, errors, tool
from praval.durable import RunStore
from praval.testing import Reply
from tests.durable.helpers import running, said
from tests.shaping.helpers import call, hooks, paused, raising, scripted
from tests.store.helpers import sql


class City(BaseModel):
    name: str


def counted(ran, **options):
    def pay(context: ToolContext):
        ran.append(context.idempotency_key)
        return "Paid"

    return tool(pay, **options)


def test_the_same_call_again_gives_the_stored_answer(via, store, streamed):
    ran = []
    runtime, model = scripted(call("pay"), '{"name": "Paris"}', store=store)
    fields = {"tools": [counted(ran)], "run_id": "order-7", "response_schema": City}
    first = via.answer(runtime, streamed, **fields)
    second = via.answer(runtime, streamed, **fields)
    assert first == second and (second.run_id, second.parsed) == ("order-7", City(name="Paris"))
    assert (len(ran), len(model.requests)) == (1, 2)
    assert via.stream(runtime, **fields).text == first.content
    assert [request.run_id for request in model.requests] == [None, None]


def test_a_run_without_an_id_is_not_stored(store):
    runtime, _ = scripted(call("pay"), "Done", store=store)
    runtime.invoke("Hi", tools=[counted([])])
    assert runtime.list_runs() == []


@pytest.mark.parametrize("other", ["Bye", ["Hi", ContentPart.image(b"\x89PNG\r\n\x1a\n1")]])
def test_another_prompt_is_refused(store, other):
    runtime, model = scripted("Done", store=store)
    runtime.invoke("Hi", run_id="r")
    with pytest.raises(errors.InvalidRequestError, match="another prompt"):
        runtime.invoke([{"role": "user", "content": other}], run_id="r")
    with pytest.raises(errors.InvalidRequestError, match="another prompt"):
        Agent("clerk", runtime).chat("Hi", run_id="r")
    assert len(model.requests) == 1


@pytest.mark.parametrize("run_id", ["", "a b", "x" * 201, "é", "a\n", "a\0", "../a", 7])
def test_an_id_that_cannot_be_stored_is_refused_before_anything_is_sent(store, run_id):
    runtime, _ = scripted(store=store)
    with pytest.raises(errors.InvalidRequestError, match="run_id"):
        runtime.stream("Hi", run_id=run_id)


def test_one_id_cannot_be_for_many_runs(store):
    runtime, _ = scripted("One", "Two", store=store)
    with pytest.raises(errors.InvalidRequestError, match="each request its own"):
        runtime.map(["a", "b"], run_id="r")
    with pytest.raises(errors.ConfigurationError, match="one turn"):
        Agent("clerk", runtime, run_id="r")
    requests = [ModelRequest(messages=name, run_id=name) for name in "ab"]
    for _ in range(2):
        results = runtime.map(requests, concurrency=1)
        assert [result.response.content for result in results] == ["One", "Two"]


@pytest.mark.anyio
async def test_a_busy_run_is_refused(store):
    runtime, _ = scripted(Reply("Never", delay=60), store=store)
    async with running(runtime, runtime.ainvoke("Hi", run_id="r")) as first:
        with pytest.raises(errors.RunBusyError, match="Follow it"):
            await runtime.ainvoke("Hi", run_id="r")
        with pytest.raises(errors.RunBusyError, match="Cancel it first"):
            await runtime.adelete_run("r")
        await first.abort()
    assert [run.status for run in await runtime.alist_runs()] == ["interrupted"]


@pytest.mark.parametrize("how", ["prune", "delete"])
def test_a_run_that_is_gone_never_runs_again(store, how):
    runtime, model = scripted("Done", store=store)
    runtime.invoke("SECRET", run_id="r")
    runtime.prune(timedelta(0)) if how == "prune" else runtime.delete_run("r")
    with pytest.raises(errors.NotFoundError, match="never runs again"):
        runtime.invoke("SECRET", run_id="r")
    assert len(model.requests) == 1
    assert sql(store, "SELECT * FROM praval_log") == sql(store, "SELECT * FROM praval_requests") == []


def test_two_tenants_with_one_id_share_nothing(store):
    ran = []
    runtime, _ = scripted(call("pay"), "For A", call("pay"), "For B", store=store)
    answers = [
        runtime.with_options(tenant=tenant).generate_text("Hi", tools=[counted(ran)], run_id="order-7")
        for tenant in "AB"
    ]
    assert answers == ["For A", "For B"] and len(set(ran)) == 2
    assert runtime.list_runs() == []
    assert [run.tenant for run in RunStore(store, all_tenants=True).list_runs()] == ["B", "A"]


def test_a_call_is_in_the_store_before_its_tool_runs(via, store, streamed):
    seen = []

    def pay():
        seen.append(RunStore(store).export_run("r").timeline[-1].kind)

    runtime, _ = scripted(call("pay"), "Done", store=store)
    via.answer(runtime, streamed, tools=[pay], run_id="r")
    assert seen == ["call_started"]


@pytest.mark.parametrize("slow", ["after_step", "before_call", "approval"])
def test_a_turn_is_in_the_store_before_anything_that_may_take_long(store, slow):
    seen = []

    def look(*arguments):
        seen.append(sum("model_answered" in text for (text,) in sql(store, "SELECT records FROM praval_log")))

    runtime, _ = scripted(call("pay"), "Done", store=store)
    if slow == "approval":
        runtime.invoke(
            "Hi", tools=[counted([], requires_approval=lambda arguments: bool(look()))], run_id="r"
        )
    else:
        runtime.invoke("Hi", tools=[counted([])], hooks=[hooks(**{slow: look})], run_id="r")
    assert seen[0] == 1


def test_a_failed_run_is_marked_and_goes_on_without_repeating_anything(via, store):
    ran = []
    runtime, model = scripted(call("pay"), Reply("No", status=401), "Done", store=store)
    with pytest.raises(errors.AuthenticationError):
        via.invoke(runtime, tools=[counted(ran)], run_id="r")
    assert [(run.status, run.error) for run in runtime.list_runs()] == [("failed", "AuthenticationError")]
    assert via.invoke(runtime, tools=[counted(ran)], run_id="r").content == "Done"
    assert (len(ran), len(model.requests)) == (1, 3)
    assert [(run.status, run.error) for run in runtime.list_runs()] == [("finished", None)]


def test_a_hook_that_fails_does_not_cost_the_turn_again(store):
    runtime, model = scripted("Done", store=store)
    with pytest.raises(errors.HookError):
        runtime.invoke("Hi", hooks=[hooks(after_step=raising(OSError()))], run_id="r")
    assert runtime.generate_text("Hi", hooks=[hooks(after_step=lambda *_: None)], run_id="r") == "Done"
    assert len(model.requests) == 1


def test_the_same_call_goes_on_after_an_approval(via, store):
    ran = []
    runtime, _ = scripted(call("pay"), "Done", store=store)
    fields = {"tools": [counted(ran, requires_approval=True)], "run_id": "r"}
    first = paused(via, runtime, **fields)
    assert paused(via, runtime, **fields).interventions == first.interventions
    runtime.approve(first.interventions[0].id)
    assert (via.invoke(runtime, **fields).content, len(ran)) == ("Done", 1)


@pytest.mark.anyio
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_that_was_cut_off_runs_again_only_if_that_is_safe(store, idempotent):
    keys = []

    @tool(idempotent=idempotent)
    async def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        await anyio.sleep(60 if len(keys) == 1 else 0)

    runtime, model = scripted(call("pay"), "Done", store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[pay], run_id="r")) as first:
        while not keys:
            await anyio.sleep(0.005)
        await first.abort()
    if not idempotent:
        with pytest.raises(errors.InterventionRequired, match="outcome unknown") as pause:
            await runtime.ainvoke("Hi", tools=[pay], run_id="r")
        await runtime.asettle(pause.value.interventions[0].id, result="Paid")
    assert await runtime.agenerate_text("Hi", tools=[pay], run_id="r") == "Done"
    assert (len(keys), len(set(keys)), len(model.requests)) == (1 + idempotent, 1, 2)


def test_an_agents_turn_joins_its_history_once(store):
    runtime, _ = scripted("One", "Two", store=store)
    agent = Agent("clerk", runtime)
    assert [agent.chat("A", run_id="a"), agent.chat("B"), agent.chat("A", run_id="a")] == [
        "One",
        "Two",
        "One",
    ]
    assert said(agent.history) == ["A", "One", "B", "Two"]


@pytest.mark.parametrize("outer_id", [None, "outer"])
def test_a_named_run_inside_a_tool_is_the_outer_tenants_and_is_paid_for_once(store, outer_id):
    inner, inner_model = scripted("Inner", store=store)

    async def ask():
        return await inner.agenerate_text("Look", run_id="inner")

    outer, _ = scripted(call("ask"), call("ask"), "Done", store=store, tenant="A")
    response = outer.invoke("Hi", tools=[ask], run_id=outer_id)
    assert (said(response.messages).count("Inner"), len(inner_model.requests)) == (2, 1)
    assert len(response.attempts) == 4
    assert (outer.export_run("inner").response.content, inner.list_runs(run_id="inner")) == ("Inner", [])
