"""Durable runs together with workers, runs inside tools, hooks, tenants and Reef."""

import asyncio
from contextlib import AsyncExitStack, suppress

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from praval import Agent, ContentPart, Reef, Telemetry, ToolContext, Worker, errors, tool
from praval.testing import Reply
from tests.durable.helpers import Screen, running, said
from tests.shaping.helpers import call, hooks, scripted

pytestmark = pytest.mark.anyio


@tool(requires_approval=True)
def refund():
    return "Refunded"


async def until(runtime, run_id, status):
    with anyio.fail_after(20):
        while not await runtime.alist_runs(run_id=run_id, status=status):
            await anyio.sleep(0.01)


async def test_inside_a_tool_everything_is_the_outer_tenants(store):
    runtime, _ = scripted("Secret", call("work"), "Noted", "Later", "Done", store=store)
    notes = Agent("clerk", runtime, conversation="notes")
    await notes.achat("The operator's")
    seen = []

    async def work():
        await notes.achat("Acme's")
        seen.extend(said(await notes.ahistory()))
        await notes.atrim(0)
        await Screen().aread(runtime.afollow(await worker.start("Hi", run_id="later")))

    async with Worker(runtime) as worker:
        await runtime.with_options(tenant="acme").ainvoke("Hi", tools=[work])
    assert (seen, said(await notes.ahistory())) == (["Acme's", "Noted"], ["The operator's", "Secret"])
    assert [run.tenant for run in await worker.runtime_of("acme").alist_runs(run_id="later")] == ["acme"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyError])
async def test_a_deps_function_that_fails_costs_only_its_run(store, error):
    async def deps(tenant, metadata):
        if metadata:
            raise error

    runtime, _ = scripted("Done", store=store)
    async with Worker(runtime, deps=deps) as worker:
        with pytest.raises(errors.HookError):
            await Screen().aread(runtime.afollow(await worker.start("Hi", metadata={"fails": True})))
        assert (await Screen().aread(runtime.afollow(await worker.start("Hi")))).texts == ["Done"]


async def test_deps_are_made_only_for_a_run_that_goes_on(store):
    made = []
    runtime, _ = scripted(call("refund"), "Done", store=store)
    async with Worker(runtime, tools=[refund], deps=lambda *run: made.append(run)) as worker:
        screen = await Screen().aread(runtime.afollow(await worker.start("Hi", run_id="r")))
        await runtime.asend("r", "Hello?")
        await anyio.sleep(0.25)
        await runtime.aapprove(screen.of("approval_required")[0].interventions[0].id)
        await until(runtime, "r", "finished")
    assert made == [(None, {})] * 2


@pytest.mark.slow
@pytest.mark.parametrize("elsewhere", ["store", "tenant"])
async def test_a_worker_goes_on_after_an_approval_that_cannot_wake_its_run(store, tmp_path, elsewhere):
    place = {"store": tmp_path / "other.db"} if elsewhere == "store" else {"store": store, "tenant": "other"}
    inner, _ = scripted(call("refund"), "Inner", **place)

    @tool(idempotent=True)
    async def ask():
        return await inner.agenerate_text("Refund", tools=[refund], run_id="inner")

    runtime, _ = scripted(call("ask"), "Done", store=store)
    async with Worker(runtime, tools=[ask]) as worker:
        await worker.start("Hi", run_id="r")
        await until(inner, "inner", "paused")
        await until(runtime, "r", "queued")
        await inner.aapprove((await inner.apending())[0].id)
        await until(runtime, "r", "finished")


async def test_a_named_inner_run_belongs_to_whoever_goes_on_with_it(store):
    runtime, _ = scripted(call("ask"), call("refund"), call("ask"), store=store)

    @tool(idempotent=True)
    async def ask():
        return await runtime.agenerate_text("Refund", tools=[refund], run_id="inner")

    for outer in ("first", "second"):
        with pytest.raises(errors.InterventionRequired):
            await runtime.ainvoke("Hi", tools=[ask], run_id=outer)
        assert [waiting.outer_run_id for waiting in await runtime.apending()] == [outer]
        await runtime.acancel(outer)


@pytest.mark.parametrize("decision", ["aapprove", "areject"])
async def test_a_cancel_after_a_decision_in_the_middle_of_the_round(store, decision):
    async def slow():
        await anyio.sleep_forever()

    runtime, _ = scripted([call("slow"), call("refund")], store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[slow, refund], run_id="r")) as attempt:
        while not (waiting := await runtime.apending()):
            await anyio.sleep(0.005)
        await getattr(runtime, decision)(waiting[0].id)
        await runtime.acancel("r", grace=0)
    assert (attempt.error, attempt.response.finish_reason) == (None, "stopped")
    assert "did not run" in attempt.response.messages[-1].text


async def test_a_cancel_stops_the_runs_inside_tools_whatever_its_grace(store):
    inner, model = scripted(*[lambda request: Reply("a", [call("step")], delay=0.01)] * 5000)

    async def ask():
        await inner.ainvoke("Work", tools=[tool(lambda: 1, name="step")], max_tool_rounds=5000)

    runtime, _ = scripted(call("ask"), store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[ask], run_id="r")) as attempt:
        while len(model.requests) < 2:
            await anyio.sleep(0.005)
        await runtime.acancel("r", grace=600)
    assert attempt.response.finish_reason == "stopped"
    assert "may have done part of its work" in attempt.response.messages[-1].text


async def test_a_cancel_while_a_reviewer_goes_through_the_round(store):
    async def slow():
        await anyio.sleep_forever()

    async def approve_each():
        for one in waiting:
            with suppress(errors.StoreError):
                await runtime.aapprove(one.id)

    runtime, _ = scripted([call("slow"), *(call("refund") for _ in range(30))], store=store)
    async with running(runtime, runtime.ainvoke("Hi", tools=[slow, refund], run_id="r")) as attempt:
        while not (waiting := await runtime.apending()):
            await anyio.sleep(0.005)
        async with anyio.create_task_group() as group:
            group.start_soon(approve_each)
            await runtime.acancel("r", grace=0)
    assert (attempt.error, attempt.response.finish_reason) == (None, "stopped")


async def test_a_workers_run_is_traced_and_linked_to_the_span_that_started_it(store):
    spans = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    runtime, _ = scripted("Done", "Done", store=store, telemetry=Telemetry(tracer_provider=provider))
    tracer = provider.get_tracer("app")
    async with AsyncExitStack() as block:
        with tracer.start_as_current_span("startup"):
            worker = await block.enter_async_context(Worker(runtime))
        await Screen().aread(runtime.afollow(await worker.start("Outside any span")))
        with tracer.start_as_current_span("request") as request:
            run_id = await worker.start("Hi")
        await Screen().aread(runtime.afollow(run_id))
    links = [link.context.span_id for span in spans.get_finished_spans() for link in span.links]
    assert links == [request.get_span_context().span_id]
    assert [span.parent for span in spans.get_finished_spans() if span.name == "invoke_agent"] == [None] * 2


@pytest.mark.parametrize("slow", ["before_step", "after_step", "before_call"])
async def test_a_cancel_ends_a_hook_that_hangs(store, slow):
    is_hanging = anyio.Event()

    async def hang(*arguments):
        is_hanging.set()
        await anyio.sleep_forever()

    runtime, _ = scripted(call("refund"), store=store)
    invocation = runtime.ainvoke("Hi", tools=[refund], hooks=[hooks(**{slow: hang})], run_id="r")
    async with running(runtime, invocation) as attempt:
        await is_hanging.wait()
        await runtime.acancel("r")
    assert attempt.response.finish_reason == "stopped"


async def test_a_cancel_from_the_loop_over_the_runs_own_stream(store):
    runtime, _ = scripted(Reply("word " * 5000, delay=0.01), store=store)
    async for event in runtime.astream("Hi", run_id="r"):
        if event.type == "delta":
            await runtime.acancel("r", grace=0)
    assert event.response.finish_reason == "stopped"


async def test_a_worker_takes_up_a_failed_run_whose_resume_by_hand_was_cut_off(store):
    runtime, _ = scripted(Reply(status=401), Reply("Never", delay=60), "Done", store=store)
    async with Worker(runtime) as worker:
        await worker.start("Hi", run_id="r")
        await until(runtime, "r", "failed")
        await anyio.sleep(0.05)
        async with running(runtime, runtime.aresume("r")) as by_hand:
            while len(runtime.assembly.model.requests) < 2:
                await anyio.sleep(0.005)
            await by_hand.abort()
        assert (await Screen().aread(runtime.afollow("r"))).texts == ["Done"]


async def test_a_message_that_the_model_cannot_take_is_reported_and_spoils_nothing(store):
    runtime, _ = scripted(call("refund"), "Done", store=store, capabilities={"image_input": False})
    with pytest.raises(errors.InterventionRequired) as pause:
        await runtime.ainvoke("Hi", tools=[refund], run_id="r")
    await runtime.asend("r", ["See", ContentPart.image(b"\x89PNG\r\n\x1a\n1")])
    await runtime.aapprove(pause.value.interventions[0].id)
    response = await runtime.aresume("r", tools=[refund])
    assert (response.content, said(response.undelivered)) == ("Done", ["See"])
    screen = await Screen().aread(runtime.afollow("r"))
    assert screen.response == response and "image" in screen.of("downgrade")[0].reason


async def test_runs_that_one_reef_handler_starts_have_keys_of_their_own(store):
    keys = []

    def pay(context: ToolContext):
        keys.append(context.idempotency_key)

    def step(request):
        return "Done" if request.messages[-1].role == "tool" else call("pay")

    runtime, _ = scripted(*[step] * 6, store=store)

    async def handle(spore):
        return [await worker.start("Pay", tenant=tenant) for tenant in "AAB"]

    async with Worker(runtime, tools=[pay]) as worker, Reef() as reef:
        await reef.subscribe("desk", handle)
        for tenant, run_id in zip("AAB", await reef.request("desk", "Go"), strict=True):
            await until(worker.runtime_of(tenant), run_id, "finished")
    assert len(set(keys)) == 3


async def test_deleting_a_turns_run_leaves_the_turn_in_its_conversation(store):
    runtime, _ = scripted(call("refund"), store=store)
    agent = Agent("clerk", runtime, conversation="chat", tools=[refund])
    with pytest.raises(errors.InterventionRequired):
        await agent.achat("Refund", run_id="r")
    await runtime.acancel("r")
    await runtime.adelete_run("r")
    assert "the run was stopped" in (await agent.ahistory())[-1].text


async def test_a_run_that_was_started_without_the_workers_tools_is_refused(store, caplog):
    runtime, model = scripted(store=store)
    async with Worker(runtime, concurrency=0) as starter, Worker(runtime, tools=[refund]):
        await starter.start("Hi")
        with anyio.fail_after(20):
            while "the same tools" not in caplog.text:
                await anyio.sleep(0.01)
    assert (model.requests, [run.status for run in await runtime.alist_runs()]) == ([], ["queued"])


async def test_a_worker_that_is_leaving_waits_for_tools_and_not_for_deps(store):
    is_working = anyio.Event()
    is_asking_for_deps = anyio.Event()

    async def deps(tenant, metadata):
        if metadata:
            is_asking_for_deps.set()
            await anyio.sleep_forever()

    async def hand_on():
        is_working.set()
        await anyio.sleep(0.2)
        return await worker.start("Next", run_id="next")

    runtime, _ = scripted(call("hand_on"), store=store)
    async with Worker(runtime, tools=[hand_on], deps=deps) as worker:
        await worker.start("Hi", run_id="stuck", metadata={"hangs": True})
        await is_asking_for_deps.wait()
        await worker.start("Hi", run_id="r")
        await is_working.wait()
    runs = await runtime.alist_runs()
    assert [(run.id, run.status) for run in runs] == [(id, "queued") for id in ("next", "r", "stuck")]
