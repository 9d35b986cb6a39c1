"""What a `Worker` does with every engine, on asyncio and on trio."""

from contextvars import ContextVar

import anyio
import pytest

from praval import Agent, ToolContext, ToolPolicy, errors, tool
from praval.run.driver import Driver
from praval.testing import Reply, ScriptedProvider
from tests.workers.conftest import (
    PATIENCE,
    Gate,
    Till,
    call,
    events_of,
    final_of,
    last_said,
    pause_of,
    status_of,
    until,
)

pytestmark = pytest.mark.anyio


def text_of(events):
    """What a reader shows, who drops a turn's text when it is withdrawn."""
    text = ""
    for event in events:
        if event.type == "delta":
            text += event.delta
        elif event.type == "retry":
            text = ""
    return text


async def test_a_run_is_followed_to_its_final_text(site):
    region = ContextVar("region")

    async def stock(sku: str) -> str:
        """Count a product."""
        await anyio.sleep(0)  # This fails on another loop than the worker's.
        return f"3 of {sku} in the {region.get()}"

    region.set("north")
    async with site.worker(site.runtime(call("stock", sku="B7"), last_said), tools=[stock]) as worker:
        run_id = await worker.start("Is B7 in stock?")
        events = await events_of(site.outside(), run_id)
    kinds = [event.type for event in events if event.type not in ("delta", "usage")]
    assert kinds == ["start", "tool_call", "tool_result", "final"]
    assert text_of(events) == events[-1].response.content == "3 of B7 in the north"
    assert await status_of(site.outside(), run_id) == "finished"


async def test_the_same_run_id_starts_nothing_new(site):
    model = ScriptedProvider("Once.", "Another.")
    runtime = site.runtime_with(model)
    async with site.worker(runtime) as worker:
        assert [await worker.start("Go.", run_id="order-7") for _ in range(2)] == ["order-7"] * 2
        await final_of(runtime, "order-7")
        await worker.start("Go.", run_id="order-7")
        with pytest.raises(errors.InvalidRequestError):
            await worker.start("Go elsewhere.", run_id="order-7")
        assert (await final_of(runtime, await worker.start("Go."))).content == "Another."
    assert (await final_of(runtime, "order-7")).content == "Once."
    assert len(model.requests) == 2


async def test_a_run_goes_on_after_each_decision_from_outside(site):
    till = Till()
    outside = site.outside()
    runtime = site.runtime(call("refund", order="B7"), call("refund", order="C2"), last_said)
    async with site.worker(runtime, tools=[till.tool]) as worker:
        run_id = await worker.start("Refund both.")
        first = await pause_of(outside, run_id)
        assert (await status_of(outside, run_id), till.refunded) == ("paused", [])
        await outside.aapprove(first.id)
        (second,) = await until(lambda: outside.apending(run_id))
        await outside.areject(second.id, reason="It is too old.")
        response = await final_of(outside, run_id)
    assert "It is too old." in response.content
    assert till.refunded == ["B7"]


async def test_a_decision_made_while_no_worker_is_up_is_not_lost(site):
    till = Till()
    runtime = site.runtime(call("refund", order="B7"), last_said)
    async with site.worker(runtime, tools=[till.tool]) as worker:
        run_id = await worker.start("Refund B7.")
        waiting = await pause_of(runtime, run_id)
    await site.outside().aapprove(waiting.id)
    async with site.worker(runtime, tools=[till.tool]):
        assert (await final_of(runtime, run_id)).content == "Refunded B7."


async def test_a_run_goes_on_when_its_approval_times_out(site):
    till = Till()
    policy = ToolPolicy(approval_timeout=0.1)
    runtime = site.runtime(call("refund", order="B7"), last_said, tool_policy=policy)
    async with site.worker(runtime, tools=[till.tool]) as worker:
        response = await final_of(runtime, await worker.start("Refund B7."))
    assert "Nobody approved this call in time" in response.content
    assert till.refunded == []


async def test_a_message_reaches_a_running_run(site):
    gate = Gate()
    runtime = site.runtime(call("wait"), last_said, last_said)  # It may come just after the second request.
    async with site.worker(runtime, tools=[gate.tool]) as worker:
        run_id = await worker.start("Check B7.")
        await until(lambda: gate.entered)
        await site.outside().asend(run_id, "Also check C2.")
        gate.is_open = True
        assert (await final_of(runtime, run_id)).content == "Also check C2."
        with pytest.raises(errors.RunEndedError):
            await site.outside().asend(run_id, "And D4.")


async def test_a_message_to_a_paused_run_waits_with_it(site):
    till = Till()
    runtime = site.runtime(call("refund", order="B7"), last_said)
    async with site.worker(runtime, tools=[till.tool]) as worker:
        run_id = await worker.start("Refund B7.")
        waiting = await pause_of(runtime, run_id)
        await site.outside().asend(run_id, "Be brief.")
        await site.outside().aapprove(waiting.id)
        assert (await final_of(runtime, run_id)).content == "Be brief."
    assert till.refunded == ["B7"]


async def test_a_running_run_is_cancelled_from_outside(site):
    gate = Gate()
    runtime = site.runtime(call("wait"))
    async with site.worker(runtime, tools=[gate.tool]) as worker:
        run_id = await worker.start("Wait.")
        await until(lambda: gate.entered)
        with anyio.fail_after(PATIENCE):
            await site.outside().acancel(run_id, grace=0)
        assert await status_of(runtime, run_id) == "cancelled"
        assert (await final_of(runtime, run_id)).finish_reason == "stopped"
    assert (gate.entered, gate.passed) == (1, 0)


async def test_a_paused_run_is_cancelled_from_outside(site):
    till = Till()
    runtime = site.runtime(call("refund", order="B7"))
    async with site.worker(runtime, tools=[till.tool]) as worker:
        run_id = await worker.start("Refund B7.")
        await pause_of(runtime, run_id)
        with anyio.fail_after(PATIENCE):
            await site.outside().acancel(run_id)
        assert await status_of(runtime, run_id) == "cancelled"
        assert (await final_of(runtime, run_id)).finish_reason == "stopped"
    assert (await runtime.apending(), till.refunded) == ([], [])


async def test_a_failed_run_waits_to_be_retried_and_keeps_its_finished_steps(site):
    gate = Gate()
    gate.is_open = True
    model = ScriptedProvider(call("wait"), Reply("No.", status=400), "Done.")
    runtime = site.runtime_with(model)
    async with site.worker(runtime, tools=[gate.tool]) as worker:
        run_id = await worker.start("Go.")
        with pytest.raises(errors.RequestRejectedError):
            await final_of(runtime, run_id)
        (info,) = await runtime.alist_runs(run_id=run_id)
        assert (info.status, info.error, len(model.requests)) == ("failed", "RequestRejectedError", 2)
        await worker.retry(run_id)
        assert (await final_of(runtime, run_id)).content == "Done."
    assert (gate.entered, len(model.requests)) == (1, 3)


async def test_two_tenants_may_use_one_run_id(site):
    tenants = [None, "acme", "acme/eu"]
    async with site.worker(site.runtime(*[last_said] * 3)) as worker:
        for tenant in tenants:
            await worker.start(f"For {tenant}.", run_id="order-7", tenant=tenant)
        answers = [(await final_of(site.outside(tenant), "order-7")).content for tenant in tenants]
    assert answers == ["For None.", "For acme.", "For acme/eu."]
    with pytest.raises(errors.NotFoundError):
        await final_of(site.outside("zenith"), "order-7")


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
async def test_deps_come_from_the_tenant_and_the_metadata(site, is_async):
    def deps(tenant, metadata):
        return f"{metadata['user']} of {tenant}"

    async def async_deps(tenant, metadata):
        return deps(tenant, metadata)

    async def whoami(context: ToolContext) -> str:
        """Name the user."""
        return context.deps

    runtime = site.runtime(call("whoami"), last_said)
    async with site.worker(runtime, tools=[whoami], deps=async_deps if is_async else deps) as worker:
        run_id = await worker.start("Who am I?", tenant="acme", metadata={"user": "ada"})
        assert (await final_of(worker.runtime_of("acme"), run_id)).content == "ada of acme"


async def test_each_tenant_may_have_its_own_runtime(site):
    runtimes = {
        tenant: site.runtime(f"The model of {tenant}.", tenant=tenant) for tenant in ("acme", "zenith")
    }
    async with site.worker(site.runtime(), runtime_for=runtimes.__getitem__) as worker:
        for tenant in runtimes:
            run_id = await worker.start("Who answers?", tenant=tenant)
            assert (await final_of(site.outside(tenant), run_id)).content == f"The model of {tenant}."


async def test_the_turns_of_an_agent_join_its_conversation(site):
    till = Till()
    model = ScriptedProvider("Hello.", call("refund", order="B7"), last_said)
    runtime = site.runtime_with(model)
    agent = Agent("clerk", runtime, tools=[till.tool])
    async with site.worker(agent) as worker:
        await final_of(runtime, await worker.start("Hi.", conversation="chat-42"))
        run_id = await worker.start("Refund B7.", conversation="chat-42")
        await site.outside().aapprove((await pause_of(runtime, run_id)).id)
        await final_of(runtime, run_id)
        history = await agent.for_conversation("chat-42").ahistory()
    assert [message.text for message in history] == ["Hi.", "Hello.", "Refund B7.", "", *["Refunded B7."] * 2]
    assert "Hello." in [message.text for message in model.requests[-1].messages]


async def test_a_run_goes_on_when_a_call_of_its_inner_run_is_approved(site):
    till = Till()
    clerk = site.runtime(call("refund", order="B7"), last_said)

    @tool(idempotent=True)
    async def delegate(task: str) -> str:
        """Have the clerk see to a task."""
        return await clerk.agenerate_text(task, tools=[till.tool])

    manager = site.runtime(call("delegate", task="Refund B7."), last_said)
    async with site.worker(manager, tools=[delegate]) as worker:
        run_id = await worker.start("See to B7.")
        waiting = await pause_of(manager, run_id)
        assert waiting.outer_run_id == run_id
        await site.outside().aapprove(waiting.id)
        assert (await final_of(manager, run_id)).content == "Refunded B7."
    assert till.refunded == ["B7"]


async def test_leaving_lets_a_tool_finish_and_another_worker_goes_on(site):
    gate = Gate()
    first = site.runtime(call("wait"))
    async with anyio.create_task_group() as group, site.worker(first, tools=[gate.tool]) as worker:
        run_id = await worker.start("Wait.")
        await until(lambda: gate.entered)
        group.start_soon(gate.open_after, 0.05)
    assert gate.passed == 1
    assert await status_of(first, run_id) in ("queued", "interrupted")
    async with site.worker(site.runtime(last_said), tools=[gate.tool]):
        assert (await final_of(first, run_id)).content == "Passed."
    assert gate.entered == 1


async def test_a_tool_that_outlasts_the_shutdown_timeout_is_left_for_a_person_to_settle(site):
    gate = Gate()
    runtime = site.runtime(call("wait"), last_said)
    async with site.worker(runtime, tools=[gate.tool], shutdown_timeout=0) as worker:
        run_id = await worker.start("Wait.")
        await until(lambda: gate.entered)
    async with site.worker(runtime, tools=[gate.tool]):
        lost = await pause_of(runtime, run_id)
        assert lost.state == "unknown"
        await site.outside().asettle(lost.id, result="Settled.")
        assert (await final_of(runtime, run_id)).content == "Settled."
    assert (gate.entered, gate.passed) == (1, 0)


async def test_leaving_ends_an_answer_at_once_and_another_worker_gives_it_anew(site):
    outside = site.outside()
    seen = []

    async def read(run_id):
        async for _, event in outside.afollow(run_id):
            seen.append(event)

    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as group:
            async with site.worker(site.runtime(Reply("word " * 10_000, delay=0.01))) as worker:
                group.start_soon(read, await worker.start("Talk."))
                await until(lambda: text_of(seen))
            async with site.worker(site.runtime("A short answer.")):
                await until(lambda: seen[-1].type == "final")
    assert text_of(seen) == seen[-1].response.content == "A short answer."


async def test_no_more_runs_go_on_at_once_than_the_concurrency(site):
    gate = Gate()

    def answer(request):
        return "Done." if request.messages[-1].role == "tool" else call("wait")

    runtime = site.runtime(*[answer] * 8)
    async with site.worker(runtime, tools=[gate.tool], concurrency=2) as worker:
        run_ids = [await worker.start("Wait.") for _ in range(4)]
        await until(lambda: gate.entered >= 2)
        await anyio.sleep(0.5 if site.engine else 0.05)
        statuses = sorted(info.status for info in await runtime.alist_runs())
        assert (gate.entered, statuses) == (2, ["queued", "queued", "running", "running"])
        gate.is_open = True
        assert [(await final_of(runtime, run_id)).content for run_id in run_ids] == ["Done."] * 4


async def test_a_worker_of_concurrency_0_starts_runs_for_others_of_its_name(site):
    idle = ScriptedProvider()
    runtime = site.runtime_with(idle)
    async with site.worker(runtime, name="shop", concurrency=0) as front, site.worker(runtime, name="bank"):
        run_id = await front.start("Go.")
        await anyio.sleep(0.5 if site.engine else 0.05)
        assert await status_of(runtime, run_id) == "queued"
        async with site.worker(site.runtime("Done."), name="shop"):
            assert (await final_of(runtime, run_id)).content == "Done."
    assert idle.requests == []


async def test_a_worker_that_lacks_the_tools_of_a_run_leaves_it_unharmed(site, caplog):
    till = Till()
    runtime = site.runtime(call("refund", order="B7"), last_said)
    async with site.worker(runtime, tools=[till.tool]) as worker:
        run_id = await worker.start("Refund B7.")
        waiting = await pause_of(runtime, run_id)
    await runtime.aapprove(waiting.id)
    async with site.worker(runtime):
        await until(lambda: run_id in caplog.text and "refund" in caplog.text)
    assert await status_of(runtime, run_id) != "failed"
    async with site.worker(runtime, tools=[till.tool]):
        assert (await final_of(runtime, run_id)).content == "Refunded B7."


async def test_a_retry_that_comes_at_once_is_not_undone(site, monkeypatch):
    """The worker is slow to notice its run's end, so the retry comes first."""
    has_retried = anyio.Event()
    result = Driver.result

    async def late_result(driver):
        try:
            return await result(driver)
        except errors.RequestRejectedError:
            await has_retried.wait()
            raise

    monkeypatch.setattr(Driver, "result", late_result)
    runtime = site.runtime(Reply("No.", status=400), "Done.")
    async with site.worker(runtime) as worker:
        run_id = await worker.start("Go.")
        with pytest.raises(errors.RequestRejectedError):
            await final_of(runtime, run_id)
        await site.outside().aretry(run_id)
        has_retried.set()
        assert (await final_of(runtime, run_id)).content == "Done."
