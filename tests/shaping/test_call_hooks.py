"""`before_call`, `after_call`, `Stop` in a round, approval predicates and progress."""

import pickle
import threading
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from praval import Stop, ToolContext, ToolError, ToolPolicy, ToolResult, tool
from praval.errors import AlreadyDecidedError, HookError
from praval.models import event_from_json
from praval.testing import Reply
from praval.tools.progress import MAX_UNREAD
from tests.shaping.helpers import approve_all, call, hooks, paused, raising, scripted, steer, told


def paying(**options):
    paid = []

    def pay(amount: int, note: str = "none"):
        paid.append((amount, note))
        return "Paid."

    return tool(pay, **options), paid


def capped_at(limit):
    return hooks(
        "Cap", before_call=lambda call, _: call.arguments | {"amount": min(call.arguments["amount"], limit)}
    )


@pytest.mark.parametrize("eager", [False, True])
def test_a_guard_sees_validated_values_and_may_refuse(via, streamed, eager):
    seen = []

    async def guard(call, context):
        await anyio.sleep(0.001)
        seen.append((call.arguments, context.deps))
        if call.arguments["amount"] > 100:
            raise ToolError("Too much.")

    pay, paid = paying(eager=eager)
    runtime, _ = scripted([call("pay", amount="500"), call("pay"), call("pay", amount=5)], "Done.")
    response = via.answer(runtime, streamed, tools=[pay], hooks=[hooks(before_call=guard)], deps=7)
    assert seen == [({"amount": 500, "note": "none"}, 7), ({"amount": 5, "note": "none"}, 7)]
    assert paid == [(5, "none")] and told(response.messages)[0] == "Too much."


def test_approval_is_decided_on_the_arguments_that_hooks_give(via):
    pay, paid = paying(requires_approval=lambda arguments: arguments["amount"] > 50)
    runtime, _ = scripted(call("pay", amount=500), "Done.", call("pay", amount=500))
    response = via.invoke(runtime, tools=[pay], hooks=[capped_at(50)])
    assert paid == [(50, "none")] and response.messages[0].tool_calls[0].arguments == {"amount": 500}
    (waiting,) = paused(via, runtime, tools=[pay], hooks=[capped_at(60)]).interventions
    assert (waiting.tool_call.arguments, waiting.arguments_before_hooks) == ({"amount": 60}, {"amount": 500})


def test_a_requests_hook_cannot_undo_the_runtimes_guard(via):
    def small_only(call, context):
        if call.arguments["amount"] > 100:
            raise ToolError("Too much.")

    pay, paid = paying()
    runtime, _ = scripted(call("pay", amount=1), "Done.", hooks=[hooks(before_call=small_only)])
    response = via.invoke(runtime, tools=[pay], hooks=[hooks(before_call=lambda *_: {"amount": 1000})])
    assert paid == [] and told(response.messages) == ["Too much."]


class Order(BaseModel):
    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
    tags: list[str]
    ship_to: str = Field(alias="shipTo")
    token: SecretStr
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize("in_place", [False, True])
def test_what_a_hook_leaves_alone_reaches_the_tool_as_it_was(via, in_place):
    got = []
    seen = []

    def place(order: Order, folder: Path, steps: Iterable[int]):
        got.append((order, folder, list(steps)))

    def change(call, context):
        order = call.arguments["order"]
        seen.append((order.id, list(call.arguments["steps"])))
        if not in_place:
            changed = order.model_copy(update={"tags": [*order.tags, "checked"], "ship_to": "Lyon"})
            return call.arguments | {"order": changed, "folder": "safe" / call.arguments["folder"]}
        order.tags.append("checked")
        order.ship_to = "Lyon"
        call.arguments["folder"] = "safe" / call.arguments["folder"]
        return None

    written = {"cents": 2, "tags": ["a"], "shipTo": "Turin", "token": "hush"}
    runtime, _ = scripted(call("place", order=written, folder="x", steps=[1, 2]), "Done.")
    options = {"tools": [tool(place, requires_approval=True)], "hooks": [hooks(before_call=change)]}
    pause = paused(via, runtime, **options)
    approve_all(runtime, pause)
    via.call(runtime, "resume", pause.run_id, **options)
    ((order, folder, steps),) = got
    assert (order.cents, order.tags, order.ship_to) == (200, ["a", "checked"], "Lyon")
    assert (order.token.get_secret_value(), folder, steps) == ("hush", Path("safe/x"), [1, 2])
    assert seen == [(order.id, [1, 2])] * 2


@pytest.mark.parametrize(
    ("returned", "words"), [(False, "returned bool"), ({"amount": 1, "note": threading.Lock()}, "in `deps`")]
)
def test_a_guard_that_returns_nonsense_fails_closed(returned, words):
    pay, paid = paying()
    runtime, _ = scripted(call("pay", amount=1))
    with pytest.raises(HookError, match=words):
        runtime.invoke("Hi", tools=[pay], hooks=[hooks(before_call=lambda *_: returned)])
    assert paid == []


def test_an_approval_is_void_once_a_hook_gives_other_arguments(via, store):
    pay, paid = paying(requires_approval=True)
    runtime, _ = scripted([call("pay", amount=500), call("pay", amount=1)], "Done.", store=store)
    first = paused(via, runtime, tools=[pay], hooks=[capped_at(100)])
    approve_all(runtime, first)
    second = paused(via, runtime, "resume", first.run_id, tools=[pay], hooks=[capped_at(200)])
    (waiting,) = runtime.pending()
    assert paid == [] and [waiting] == second.interventions and waiting.tool_call.arguments == {"amount": 200}
    with pytest.raises(AlreadyDecidedError):
        runtime.approve(first.interventions[0].id, reviewer="ada")
    assert waiting.id in runtime.intervention(first.interventions[0].id).result.text
    approve_all(runtime, second)
    via.call(runtime, "resume", first.run_id, tools=[pay], hooks=[capped_at(200)])
    assert sorted(paid) == [(1, "none"), (200, "none")]


def test_a_reviewers_edit_is_guarded_too(via):
    pay, paid = paying(requires_approval=True)
    options = {"tools": [pay], "hooks": [capped_at(100)]}
    runtime, _ = scripted(call("pay", amount=5), "Done.")
    first = paused(via, runtime, **options)
    runtime.approve(first.interventions[0].id, reviewer="ada", arguments={"amount": 900})
    second = paused(via, runtime, "resume", first.run_id, **options)
    assert paid == [] and second.interventions[0].validated_arguments["amount"] == 100
    approve_all(runtime, second)
    response = via.call(runtime, "resume", first.run_id, **options)
    assert paid == [(100, "none")] and "A reviewer changed" in told(response.messages)[0]


@pytest.mark.parametrize("objection", [ToolError("No longer."), Stop("No longer.")])
def test_an_approved_call_may_still_be_refused_at_the_resume(via, objection):
    pay, paid = paying(requires_approval=True)
    runtime, _ = scripted(call("pay", amount=5), "Done.")
    pause = paused(via, runtime, tools=[pay], hooks=[hooks()])
    approve_all(runtime, pause)
    options = {"tools": [pay], "hooks": [hooks(before_call=raising(objection))]}
    stream = via.stream(runtime, pause.run_id, "resume_stream", **options)
    assert paid == [] and [event.is_error for event in stream.of("tool_result")] == [True]
    assert runtime.resume(pause.run_id) == stream.response


def test_a_result_is_replaced_before_anybody_sees_it(via):
    def read(name: str):
        if name == "missing":
            raise ToolError("No SECRET file.")
        return {"key": "SECRET", "name": name}

    def redact(call, result, context):
        if call.arguments["name"] == "forbidden":
            raise ToolError("Not for you.")
        if call.arguments["name"] == "broken":
            return ToolResult("It is broken.", is_error=True)
        return result.text.replace("SECRET", "***")

    calls = [call("read", name=name) for name in ("a", "missing", "forbidden", "broken")]
    stream = via.stream(scripted(calls, "Done.")[0], tools=[read], hooks=[hooks(after_call=redact)])
    results = [(one.text, one.is_error) for one in stream.response.messages if one.role == "tool"]
    assert results == [
        ('{"key":"***","name":"a"}', False),
        ("No *** file.", True),
        ("Not for you.", True),
        ("It is broken.", True),
    ]
    assert "SECRET" not in "".join(event.to_json() for event in stream.events)
    assert "SECRET" not in repr([event.value for event in stream.of("tool_result")])


def test_a_tool_does_not_run_again_because_its_result_was_withheld(via):
    pay, paid = paying(requires_approval=True)
    runtime, _ = scripted(call("pay", amount=5), "Done.")
    pause = paused(via, runtime, tools=[pay])
    approve_all(runtime, pause)
    with pytest.raises(HookError):
        via.call(runtime, "resume", pause.run_id, tools=[pay], hooks=[hooks(after_call=raising(KeyError()))])
    response = via.call(runtime, "resume", pause.run_id, tools=[pay])
    assert len(paid) == 1 and "ran, but its result was withheld" in told(response.messages)[0]


@pytest.mark.anyio
async def test_a_cancel_during_after_call_withholds_the_result():
    async def slow(call, result, context):
        scope.cancel()
        await anyio.sleep_forever()

    pay, _ = paying()
    run = scripted(call("pay", amount=5))[0].prepare("Hi", tools=[pay], hooks=[hooks(after_call=slow)])
    with anyio.CancelScope() as scope:
        await run.aresult()
    assert "withheld" in told(run.partial.messages)[0]


@pytest.mark.parametrize("source", ["tool", "task of a tool", "after_call"])
def test_after_a_stop_started_calls_finish_and_no_others_start(via, streamed, source):
    async def stop():
        raise Stop("Enough.")

    seen = []

    async def quit():
        while not seen:
            await anyio.sleep(0.001)
        if source == "tool":
            await stop()
        if source == "task of a tool":
            async with anyio.create_task_group() as group:
                group.start_soon(stop)
        return "Enough."

    async def slow():
        seen.append("slow")
        while "quit" not in seen:
            await anyio.sleep(0.001)
        return "slow"

    async def stop_on_quit(call, result, context):
        await anyio.sleep(0.002)
        seen.append(call.name)
        if source == "after_call" and call.name == "quit":
            raise Stop("Enough.")

    pay, paid = paying(alone=True)
    gated, _ = paying(name="gated", requires_approval=True)
    calls = [call("quit"), call("slow"), call("pay", amount=1), call("gated", amount=1)]
    runtime, model = scripted(calls)
    all_hooks = [
        hooks(after_call=stop_on_quit),
        hooks(after_call=lambda call, result, _: result.text.upper()),
    ]
    response = via.answer(runtime, streamed, tools=[quit, slow, pay, gated], hooks=all_hooks)
    assert (response.finish_reason, response.stop_reason) == ("stopped", "Enough.")
    assert told(response.messages) == ["ENOUGH.", "SLOW", *["It did not run, since the run was stopped."] * 2]
    assert paid == runtime.pending() == [] and len(model.requests) == 1


def test_a_call_that_waits_for_its_turn_does_not_start_before_after_call_has_spoken(via):
    async def stop(call, result, context):
        await anyio.sleep(0.01)
        raise Stop

    pay, paid = paying()
    runtime, _ = scripted([call("pay", amount=n) for n in range(3)], tool_policy=ToolPolicy(concurrency=1))
    assert via.invoke(runtime, tools=[pay], hooks=[hooks(after_call=stop)]).finish_reason == "stopped"
    assert len(paid) == 1


def test_a_stop_in_a_stored_run_takes_its_calls_off_the_reviewers_list(via, store):
    pay, paid = paying(requires_approval=True)

    def quit():
        raise Stop("Enough.")

    runtime, _ = scripted(call("pay", amount=1), [call("pay", amount=2), call("quit")], store=store)
    pause = paused(via, runtime, tools=[pay, quit])
    approve_all(runtime, pause)
    response = via.call(runtime, "resume", pause.run_id, tools=[pay, quit])
    assert response.finish_reason == "stopped" and len(paid) == 1
    assert runtime.pending() == runtime.resumable() == [] and runtime.resume(pause.run_id) == response


def test_a_stop_about_one_eager_call_holds_back_those_after_it(via):
    ran = []

    def guard(call, context):
        if call.arguments["number"] == 2:
            raise Stop

    note = tool(lambda number: ran.append(number), name="note", eager=True)
    runtime, _ = scripted(Reply("and so on", [call("note", number=n) for n in (1, 2, 3)], delay=0.01))
    response = via.invoke(runtime, tools=[note], hooks=[hooks(before_call=guard)])
    assert ran == [1] and response.finish_reason == "stopped"
    assert [message.is_error for message in response.messages[1:]] == [False, True, True]


def test_approval_predicates_may_be_async_and_take_the_context(via):
    async def over_the_limit(arguments, context):
        await anyio.sleep(0)
        return arguments["amount"] > context.deps

    async def is_odd(call, *, context):
        return call.arguments["amount"] == context.metadata["odd"]

    pay, paid = paying(requires_approval=over_the_limit)
    plain, _ = paying(
        name="plain", requires_approval=lambda arguments, limit=100: arguments["amount"] > limit
    )
    calls = [call("pay", amount=amount) for amount in (1, 3, 11)] + [call("plain", amount=5)]
    runtime, _ = scripted(calls, tool_policy=ToolPolicy(requires_approval=is_odd))
    pause = paused(via, runtime, tools=[pay, plain], deps=10, metadata={"odd": 3})
    assert [one.tool_call.arguments["amount"] for one in pause.interventions] == [3, 11]
    assert paid == [(1, "none")]


@pytest.mark.parametrize("kind", ["async", "sync", "eager"])
def test_progress_reaches_the_reader_while_the_tool_runs(via, kind):
    was_read = threading.Event()

    def in_a_thread(context: ToolContext):
        context.progress({"done": 1})
        assert was_read.wait(5)
        context.progress({"done": 2})

    async def on_the_loop(context: ToolContext):
        context.progress({"done": 1})
        while not was_read.is_set():
            await anyio.sleep(0.001)
        context.progress({"done": 2})

    def react(stream, event):
        if event.type == "tool_progress":
            was_read.set()

    work = tool(in_a_thread if kind == "sync" else on_the_loop, name="work", eager=kind == "eager", timeout=5)
    runtime, model = scripted(Reply("on it", [call("work")], delay=0.002), "Done.")
    stream = steer(via, runtime, react, tools=[work])
    about_the_call = [name for name in stream.kinds if name.startswith("tool_") and "delta" not in name]
    assert about_the_call == ["tool_call", "tool_progress", "tool_progress", "tool_result"]
    reports = stream.of("tool_progress")
    assert [event.value for event in reports] == [{"done": 1}, {"done": 2}]
    assert event_from_json(reports[0].to_json()) == reports[0] and "done" not in told(
        model.requests[1].messages
    )


def test_unread_progress_is_bounded_and_keeps_the_latest(via):
    async def count(context: ToolContext):
        for number in range(MAX_UNREAD + 5):
            context.progress(number)
        return pickle.loads(pickle.dumps(context)) == context

    stream = via.stream(scripted(call("count"), "Done.")[0], tools=[count])
    assert [event.value for event in stream.of("tool_progress")] == list(range(5, MAX_UNREAD + 5))
    assert told(via.invoke(scripted(call("count"), "Done.")[0], tools=[count]).messages) == ["true"]
    assert told(stream.response.messages) == ["true"]
