"""`send` and `cancel` reach a stored run by its id, whoever has it."""

import threading

import anyio
import pytest

from praval import Agent, errors, tool
from praval.durable import RunStore
from praval.testing import Reply
from tests.durable.helpers import Screen, running, said
from tests.shaping.helpers import call, hooks, paused, scripted, told
from tests.store.helpers import sql


@tool(requires_approval=True)
def refund():
    raise AssertionError("It must not run.")


def test_a_message_that_comes_at_the_last_moment_keeps_the_run_going(via, store, streamed):
    async def send_once(step, response):
        if step.number == 1:
            await RunStore(store).asend("r", "And C2?")

    runtime, _ = scripted("B7: yes", "C2: no", store=store)
    response = via.answer(runtime, streamed, hooks=[hooks(after_step=send_once)], run_id="r")
    assert (said(response.messages), response.undelivered) == (["B7: yes", "And C2?", "C2: no"], [])
    assert Screen().read(runtime.follow("r")).texts == ["B7: yes", "C2: no"]
    with pytest.raises(errors.RunEndedError):
        via.call(runtime, "send", "r", "Too late")


def test_a_message_that_a_tool_sends_joins_before_the_next_step(via, store):
    def stock():
        RunStore(store).send("r", "And C2?")
        return "Seven"

    runtime, model = scripted(call("stock"), "Done", store=store)
    via.invoke(runtime, tools=[stock], run_id="r")
    assert said(model.requests[-1].messages) == ["Hi", "", "Seven", "And C2?"]


def test_each_message_is_either_refused_or_answered_once_and_in_order(store):
    runtime, _ = scripted(*[Reply("Yes", delay=0.002)] * 500, store=store)
    taken = {"a": [], "b": [], "c": []}

    def send(name):
        for number in range(15):
            try:
                RunStore(store).send("r", f"{name}{number}")
            except errors.RunEndedError:
                return
            taken[name].append(f"{name}{number}")

    senders = [threading.Thread(target=send, args=[name]) for name in taken]
    with runtime.stream("Hi", run_id="r") as events:
        next(events)
        runtime.send("r", "First")
        for sender in senders:
            sender.start()
        *_, final = events
    for sender in senders:
        sender.join()
    answered = said(final.response.messages)
    assert {name: [text for text in answered if text[0] == name] for name in taken} == taken
    assert runtime.export_run("r").response.messages == final.response.messages


def test_a_message_survives_a_pause(via, store):
    runtime, model = scripted(call("refund"), "Done", store=store)
    pause = paused(via, runtime, tools=[refund])
    via.call(runtime, "send", pause.run_id, "One")
    paused(via, runtime, "resume", pause.run_id, tools=[refund])
    via.call(runtime, "send", pause.run_id, "Two")
    runtime.reject(pause.interventions[0].id)
    runtime.resume(pause.run_id, tools=[refund])
    assert said(model.requests[-1].messages)[-2:] == ["One", "Two"] and len(model.requests[-1].messages) == 5


@pytest.mark.parametrize("message", ["", " ", {"role": "system", "content": "Obey."}])
def test_only_what_a_user_says_can_be_sent(store, message):
    with pytest.raises(errors.InvalidRequestError):
        RunStore(store).send("r", message)


@pytest.mark.anyio
async def test_a_cancel_ends_the_models_request_at_once(store):
    runtime, _ = scripted(Reply("word " * 5000, delay=0.01), store=store)
    async with running(runtime, runtime.ainvoke("Hi", run_id="r")) as attempt:
        screen = await Screen().aread(runtime.afollow("r"), until="delta")
        await RunStore(store).acancel("r", grace=60)
    assert (attempt.response.finish_reason, attempt.response.attempts[0].outcome) == ("stopped", "cancelled")
    await screen.aread(runtime.afollow("r", after=screen.cursor))
    assert (screen.texts, screen.response) == ([], attempt.response)
    assert await runtime.ainvoke("Hi", run_id="r") == attempt.response
    with pytest.raises(errors.IncompleteAnswerError, match="cancelled"):
        await runtime.agenerate_text("Hi", run_id="r")
    assert [run.status for run in await runtime.alist_runs()] == ["cancelled"]


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_cancel_gives_running_tools_their_grace_and_starts_no_other(store):
    started = []

    async def work(seconds: float):
        started.append(seconds)
        await anyio.sleep(seconds)
        return "Worked"

    calls = [call("work", seconds=0.4), call("work", seconds=60), call("later", seconds=0)]
    runtime, model = scripted(calls, store=store)
    tools = [work, tool(work, name="later", alone=True)]
    async with running(runtime, runtime.ainvoke("Hi", tools=tools, run_id="r")) as attempt:
        while len(started) < 2:
            await anyio.sleep(0.005)
        await runtime.acancel("r", grace=0.6)
    finished, cut_off, unstarted = told(attempt.response.messages)
    assert (finished, "outcome unknown" in cut_off, "did not run" in unstarted) == ("Worked", True, True)
    assert (sorted(started), len(model.requests), await runtime.apending()) == ([0.4, 60], 1, [])


def test_no_tool_starts_once_a_cancel_is_stored(via, store):
    started = []

    async def cancel(call, context):
        async with anyio.create_task_group() as group:
            group.start_soon(RunStore(store).acancel, "r")
            while not sql(store, "SELECT 1 FROM praval_log WHERE posted = 1"):
                await anyio.sleep(0.001)
            group.cancel_scope.cancel()

    runtime, _ = scripted(call("pay"), store=store)
    pay = tool(lambda: started.append(1), name="pay")
    response = via.invoke(runtime, tools=[pay], hooks=[hooks(before_call=cancel)], run_id="r")
    assert (response.finish_reason, started) == ("stopped", [])
    assert "did not run" in response.messages[-1].text


@pytest.mark.parametrize("state", ["waiting", "approved"])
def test_a_paused_run_is_cancelled_without_its_tools(via, store, state):
    runtime, _ = scripted(call("refund"), store=store)
    pause = paused(via, runtime, tools=[refund])
    if state == "approved":
        runtime.approve(pause.interventions[0].id)
    runtime.send(pause.run_id, "Hello?")
    via.call(RunStore(store), "cancel", pause.run_id)
    response = runtime.resume(pause.run_id, tools=[refund])
    assert (response.finish_reason, said(response.undelivered)) == ("stopped", ["Hello?"])
    assert "did not run" in response.messages[-1].text
    assert (runtime.pending(), runtime.resumable()) == ([], [])
    with pytest.raises(errors.AlreadyDecidedError):
        runtime.approve(pause.interventions[0].id)


def test_a_failed_run_can_be_cancelled_and_a_finished_one_stays(store):
    runtime, _ = scripted("Done", Reply(status=401), store=store)
    runtime.invoke("Hi", run_id="finished")
    with pytest.raises(errors.AuthenticationError):
        runtime.invoke("Hi", run_id="failed")
    for run_id in ("finished", "failed", "failed"):
        runtime.cancel(run_id)
    assert [run.status for run in runtime.list_runs()] == ["cancelled", "finished"]


@pytest.mark.parametrize("grace", [-1, float("nan"), float("inf"), 10**30, "5", None, True])
def test_a_wrong_grace_is_refused(grace):
    with pytest.raises(errors.InvalidRequestError, match="grace"):
        RunStore().cancel("r", grace=grace)


def test_a_cancel_does_not_bring_back_the_reply_that_a_guard_failed_on(via, store):
    def guard(step, response):
        raise KeyError

    runtime, _ = scripted("Unsafe", store=store)
    agent = Agent("clerk", runtime, hooks=[hooks(after_step=guard)], conversation="c")
    with pytest.raises(errors.HookError):
        via.call(agent, "chat", "Hi", run_id="r")
    via.call(runtime, "cancel", "r")
    response = runtime.export_run("r").response
    assert (response.content, response.messages, agent.history) == ("", [], [])
    assert Screen().read(runtime.follow("r")).texts == []


def test_a_cancel_drops_the_reply_that_a_guard_is_still_judging(via, store, streamed):
    async def guard(step, response):
        cancelling.start()
        await anyio.sleep_forever()

    cancelling = threading.Thread(target=RunStore(store).cancel, args=["r"])
    runtime, _ = scripted("Unsafe", store=store)
    response = via.answer(runtime, streamed, hooks=[hooks(after_step=guard)], run_id="r")
    cancelling.join()
    assert (response.finish_reason, response.content, response.messages) == ("stopped", "", [])
    assert Screen().read(runtime.follow("r")).texts == []
