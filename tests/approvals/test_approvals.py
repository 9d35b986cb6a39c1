"""Pausing for a person, deciding, and resuming, on each kind of store."""

import json
import pickle
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel

from praval import ContentPart, ModelRuntime, Retry, ToolContext, ToolPolicy, ToolSpec, errors, tool
from praval.approvals import Approvals
from praval.testing import Reply, ScriptedProvider
from tests.cli.test_cli import on_a_terminal, praval
from tests.support.interfaces import SYNC
from tests.support.speakers import say
from tests.tools.test_tools import call, continues, results, scripted


class Shop:
    def __init__(self):
        self.log = []
        self.tools = [self.send_note, self.refund]

    def send_note(self, text: str):
        self.log.append(text)
        return "Sent"

    @tool(requires_approval=True)
    def refund(self, amount: float):
        """Pay back."""
        self.log.append(amount)
        return f"Refunded {amount}"


@pytest.fixture
def shop():
    return Shop()


def paused(store, tools, *calls, **fields):
    with pytest.raises(errors.InterventionRequired) as raised:
        scripted(list(calls), store=store).invoke("Hi", tools=tools, **fields)
    return raised.value


def approved(store, tools, *calls, **fields):
    pause = paused(store, tools, *calls, **fields)
    for waiting in pause.interventions:
        Approvals(store).approve(waiting.id)
    return pause.run_id


def test_pause_decide_and_resume_on_every_provider(via, server, connect, any_model, store, shop):
    calls = [
        call("refund", amount=1),
        call("send_note", text="Hello"),
        call("refund", amount=2),
        call("refund", amount=3),
    ]
    server.queue(say(Reply("Paying", calls, reasoning="Hm")), say("All done"))
    streamed = via.stream(connect(any_model, store=store), tools=shop.tools)
    assert streamed.kinds[-2:] == ["approval_required", "final"] and shop.log == ["Hello"]
    assert (streamed.response.finish_reason, streamed.response.tool_calls) == ("paused", [])

    runtime, run_id = connect(any_model, store=store), streamed.response.run_id
    first, second, third = via.call(runtime, "pending", run_id)
    assert [first, second, third] == streamed.of("approval_required")[0].interventions
    via.call(runtime, "approve", second.id, reviewer="ada")
    via.call(runtime, "reject", first.id, reason="Too late.", reviewer="bo")
    via.call(runtime, "approve", third.id, arguments={"amount": 30})
    resumed = via.stream(runtime, run_id, "resume_stream", tools=shop.tools)

    response = resumed.response
    assert sorted(shop.log[1:]) == [2, 30] and (response.content, response.run_id) == ("All done", run_id)
    rejected, *others = results(response)
    assert "Too late." in rejected and others[:2] == ["Sent", "Refunded 2.0"] and '{"amount":30}' in others[2]
    assert response.usage.total_tokens == 30 and resumed.text == "All done" and continues(response.messages)
    assert (b"SIGNED" in server.requests[-1].body) == (
        any_model.split(":")[0] in ("openai", "anthropic", "gemini")
    )
    [decision] = runtime.intervention(second.id).decisions
    assert decision.reviewer == "ada" and datetime.now(UTC) - decision.at < timedelta(minutes=1)
    assert (
        runtime.pending() == []
        and via.call(runtime, "resume", run_id) == response
        and len(server.requests) == 2
    )


def test_call_that_does_not_stream_raises(via, store, shop):
    with pytest.raises(errors.InterventionRequired, match="refund") as raised:
        via.call(scripted(call("refund", amount=1), store=store), "generate_text", "Hi", tools=shop.tools)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert copy.interventions == Approvals(store).pending() and copy.partial.finish_reason == "paused"


def test_nothing_runs_until_the_whole_round_is_decided(store, shop):
    pause = paused(store, shop.tools, call("refund", amount=1), call("refund", amount=2))
    (runtime := scripted("Done", store=store)).approve(pause.interventions[0].id)
    with pytest.raises(errors.InterventionRequired) as again:
        runtime.resume(pause.run_id, tools=shop.tools)
    assert again.value.interventions == pause.interventions[1:] and not shop.log and not runtime.resumable()
    runtime.approve(pause.interventions[1].id)
    assert runtime.resumable() == [pause.run_id]
    assert runtime.resume(pause.run_id, tools=shop.tools).content == "Done" and sorted(shop.log) == [1, 2]


def test_run_may_pause_again_and_keeps_its_request(via, store, shop):
    class Total(BaseModel):
        total: float

    def who(context: ToolContext):
        return [context.metadata["user"], context.deps]

    asking = [{"role": "user", "content": ["See \0 \U0001f34b", ContentPart.image(b"\x89PNG\xff\x00")]}]
    tools = [*shop.tools, who]
    with pytest.raises(errors.InterventionRequired) as first:
        scripted(call("refund", amount=1), store=store).invoke(
            asking, tools=tools, response_schema=Total, seed=7, metadata={"user": "ada"}
        )
    run_id, seen = first.value.run_id, []
    runtime = scripted(
        [call("who"), call("refund", amount=2)],
        lambda request: seen.append(request) or '{"total": 3}',
        store=store,
    )
    runtime.approve(first.value.interventions[0].id)
    with pytest.raises(errors.InterventionRequired) as second:
        via.call(runtime, "resume", run_id, tools=tools, deps="db")
    runtime.approve(second.value.interventions[0].id)
    response = via.call(runtime, "resume", run_id, tools=tools, response_schema=Total)
    assert response.parsed == Total(total=3) and results(response) == [
        "Refunded 1.0",
        '["ada","db"]',
        "Refunded 2.0",
    ]
    assert seen[0].seed == 7 and seen[0].messages[0].media == asking[0]["content"][1:]
    assert runtime.resume(run_id).parsed == {"total": 3}


def test_predicate_sees_validated_arguments_and_fails_closed(store):
    pay = tool(
        lambda amount: amount, name="pay", requires_approval=lambda arguments: arguments["amount"] > 100
    )

    def typed(amount: int = 500):
        return amount

    tools = [pay, tool(typed, requires_approval=pay.requires_approval)]
    calls = [
        call("typed", amount="5"),
        call("typed", amount="500"),
        call("typed"),
        call("pay", amount="oops"),
    ]
    assert [waiting.tool_call for waiting in paused(store, tools, *calls).interventions] == calls[1:]


@pytest.mark.parametrize("rule", [["send_*"], lambda made: made.arguments["text"] == "Hi"])
def test_policy_can_require_approval(store, shop, rule):
    runtime = scripted(
        call("send_note", text="Hi"), store=store, tool_policy=ToolPolicy(requires_approval=rule)
    )
    assert SYNC.stream(runtime, tools=shop.tools).response.finish_reason == "paused" and not shop.log


def test_bad_decisions_change_nothing(store, shop):
    [waiting], approvals = paused(store, shop.tools, call("refund", amount=1)).interventions, Approvals(store)
    for arguments in ({"amount": "lots"}, {"amount": 1, "to": "me"}, {}):
        with pytest.raises(errors.InvalidRequestError, match="do not fit refund"):
            approvals.approve(waiting.id, arguments=arguments)
    with pytest.raises(errors.StoreError, match="approve or reject it instead"):
        approvals.settle(waiting.id, result="Done")
    for id in ("int_missing", "' OR 1=1 --", "../x\0"):
        with pytest.raises(errors.NotFoundError):
            approvals.approve(id)
        with pytest.raises(errors.NotFoundError):
            scripted(store=store).resume(id)
    assert approvals.pending() == [waiting]
    approvals.reject(waiting.id, reviewer="ada")
    with pytest.raises(errors.AlreadyDecidedError, match="reject, by ada"):
        approvals.approve(waiting.id)


def test_missing_or_changed_tools_lose_nothing(store, shop):
    run_id, runtime = approved(store, shop.tools, call("refund", amount=1)), scripted("Done", store=store)
    changed = tool(lambda amount, currency="EUR": pytest.fail(), name="refund")
    for tools, cause in (([], "is missing"), ([shop.send_note, changed], "other parameters")):
        with pytest.raises(errors.InvalidRequestError, match=f"'refund' .*{cause}"):
            runtime.resume(run_id, tools=tools)
    with pytest.raises(errors.CapabilityError):
        scripted(store=store, capabilities={"tools": False}).resume(run_id, tools=shop.tools)
    reworded = tool(shop.refund.function, description="Give money back.")
    assert not shop.log and results(runtime.resume(run_id, tools=[reworded, shop.send_note])) == [
        "Refunded 1.0"
    ]


def test_changed_tools_can_be_accepted(store, shop):
    run_id = approved(store, shop.tools, call("refund", amount=1))
    response = scripted("Done", store=store).resume(run_id, tools=[shop.send_note], accept_changed_tools=True)
    assert "no tool named 'refund'" in results(response)[0]


def test_callers_own_call_survives_the_pause(store, shop):
    mine = call("mine")
    run_id = approved(store, [*shop.tools, ToolSpec("mine")], mine, call("refund", amount=1))
    response = scripted(store=store).resume(run_id, tools=shop.tools)
    assert (response.finish_reason, response.tool_calls, shop.log) == ("tool_calls", [mine], [1])


def test_provider_failure_after_the_tool_ran_leaves_the_run_resumable(via, store, shop):
    run_id = approved(store, shop.tools, call("refund", amount=1))
    runtime = scripted(Reply(status=503), "Done", store=store, retry=Retry(attempts=1))
    with pytest.raises(errors.ProviderUnavailableError) as raised:
        via.call(runtime, "resume", run_id, tools=shop.tools)
    assert results(raised.value.partial) == ["Refunded 1.0"]
    response = via.call(runtime, "resume", run_id, tools=shop.tools)
    assert (results(response), shop.log, response.usage.complete) == (["Refunded 1.0"], [1], False)


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize(
    ("settlement", "result", "runs"),
    [
        ({"result": {"ok": 1}}, '{"ok":1}', 1),
        ({"error": "Declined"}, "Declined", 1),
        ({"run_again": True}, "Paid", 2),
        (None, "Paid", 2),
    ],
)
async def test_cancelled_resume_leaves_an_unknown_outcome(store, settlement, result, runs):
    started, keys = anyio.Event(), []

    @tool(requires_approval=True, idempotent=settlement is None)
    async def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        started.set()
        return "Paid" if len(keys) > 1 else await anyio.sleep_forever()

    run_id, runtime = approved(store, [pay], call("pay")), scripted("Done", store=store)
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: runtime.aresume(run_id, tools=[pay]))
        await started.wait()
        assert await runtime.apending() == []
        with pytest.raises(errors.RunBusyError):
            await runtime.aresume(run_id, tools=[pay])
        group.cancel_scope.cancel()
    if settlement:
        with pytest.raises(errors.InterventionRequired, match="outcome unknown"):
            await runtime.aresume(run_id, tools=[pay])
        [unknown] = await runtime.apending()
        await runtime.asettle(unknown.id, **settlement)
    assert results(await runtime.aresume(run_id, tools=[pay])) == [result] and keys == keys[:1] * runs


def test_threads_race_to_decide_and_resume(store, shop):
    pause, wins, ready = paused(store, shop.tools, call("refund", amount=1)), [], threading.Barrier(8)
    runtime = scripted("Done", store=store)

    def race():
        ready.wait()
        with suppress(errors.AlreadyDecidedError):
            wins.append(runtime.approve(pause.interventions[0].id))
        with suppress(errors.RunBusyError):
            assert runtime.resume(pause.run_id, tools=shop.tools).content == "Done"

    threads = [threading.Thread(target=race) for _ in range(8)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(wins) == 1 and shop.log == [1]


def test_resumer_that_lost_its_lock_is_fenced_off(tmp_path, shop):
    """On PostgreSQL it would take the lock again, so the store's own tests freeze it first."""
    store = tmp_path / "runs.db"

    def lose_the_lock():
        shutil.rmtree(f"{store}-locks")
        assert [waiting.state for waiting in Approvals(store).pending()] == ["unknown"]

    tools = [tool(lose_the_lock, requires_approval=True, alone=True), *shop.tools]
    run_id = approved(store, tools, call("lose_the_lock"), call("refund", amount=1))
    with pytest.raises(errors.StoreError):
        scripted("Done", store=store).resume(run_id, tools=tools)
    assert not shop.log and len(Approvals(store).pending()) == 1


def test_prune_takes_only_old_finished_runs(store, shop):
    finished, waiting = (approved(store, shop.tools, call("refund", amount=n)) for n in (1, 2))
    (runtime := scripted("Done", store=store)).resume(finished, tools=shop.tools)
    assert (runtime.prune(), runtime.prune(timedelta(0)), runtime.resumable()) == (0, 1, [waiting])
    with pytest.raises(errors.NotFoundError):
        runtime.resume(finished)


def test_default_store_is_private_made_on_need_and_holds_no_keys(
    server, connect, shop, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    server.queue(
        say(Reply(tool_calls=[call("send_note", text="Hi")])),
        say("Done"),
        say(Reply(tool_calls=[call("refund", amount=1)])),
    )
    (runtime := connect()).invoke("Hi", tools=shop.tools)
    assert runtime.pending() == [] and list(tmp_path.iterdir()) == []

    options = {"openai-chat": {"servers": [{"authorization": "CANARY-2"}]}}
    run_id = SYNC.stream(runtime, tools=shop.tools, provider_options=options).response.run_id
    [file] = tmp_path.rglob("runs.sqlite3")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert b"CANARY" not in file.read_bytes()
    with pytest.raises(errors.InvalidRequestError, match="provider_options"):
        runtime.resume(run_id, tools=shop.tools)
    monkeypatch.setenv("PRAVAL_STORE", str(tmp_path / "other.db"))
    assert Approvals().pending() == [] and len(Approvals(file).pending()) == 1


def test_store_that_does_not_work_fails_before_any_tool_runs(tmp_path, shop):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with pytest.raises(errors.StoreError, match=r"notes\.txt") as raised:
        scripted(
            [call("send_note", text="Hi"), call("refund", amount=1)], store=tmp_path / "notes.txt"
        ).invoke("Hi", tools=shop.tools)
    assert not shop.log and continues(raised.value.partial.messages)


def test_database_password_stays_out_of_errors(server):
    server.close()
    for url in (
        f"postgresql://me:CANARY-1@127.0.0.1:{server.port}/x",
        "postgresql://me:CANARY-1%zz@127.0.0.1/x",
    ):
        with pytest.raises(errors.StoreError) as raised:
            Approvals(url).pending()
        assert "CANARY" not in f"{raised.value} {raised.value.__context__!r}"


FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "store-format-1.sql"


def test_format_1_opens(tmp_path, shop, server, connect):
    """This fixture was written by the first release. It must never be changed."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript(FORMAT_1.read_text())
    runtime = connect("anthropic:test", store=tmp_path / "old.db")
    [waiting] = runtime.pending()
    runtime.approve(waiting.id)
    server.queue(say("Done"))
    response = runtime.resume(waiting.run_id, tools=shop.tools)
    assert sorted(shop.log) == [3, 20] and response.usage.total_tokens == 30
    assert results(response)[0] == "Sent" and "Too late." in results(response)[1]
    assert b"SIGNED-anthropic" in server.requests[0].body and b"image/png" in server.requests[0].body

    with closing(sqlite3.connect(tmp_path / "old.db")) as database, database:
        database.execute("UPDATE praval_format SET version = 99")
    with pytest.raises(errors.StoreError, match="Upgrade"):
        runtime.pending()


@pytest.mark.slow
def test_command_line(store, shop, monkeypatch):
    monkeypatch.setenv("PRAVAL_STORE", store)
    sneaky = "a\x1b[2Jb\x9bc\u202ed\ne\U000e0041"
    tools = [tool(shop.send_note, requires_approval=True), shop.refund]
    note, refund = paused(
        store, tools, call("send_note", text=sneaky), call("refund", amount=1)
    ).interventions

    assert [
        row["tool_call"]["arguments"] for row in json.loads(praval("approvals", "list", "--json")[1])
    ] == [{"text": sneaky}, {"amount": 1}]
    for arguments in (["list"], ["show", note.id]):
        shown = on_a_terminal("approvals", *arguments)
        assert note.id in shown and shown.isascii() and "\x1b" not in shown and "\\u001b[2J" in shown
    assert praval("approvals", "approve", refund.id, "--arguments", "[1]")[0] == 2
    assert (
        praval("approvals", "approve", refund.id, "--arguments", '{"amount": 2}', "--reviewer", "ada")[0] == 0
    )
    assert "Not now" in praval("approvals", "--store", store, "reject", note.id, "--reason", "Not now")[1]
    status, _, complaint = praval("approvals", "settle", note.id, "--result", "Sent")
    assert status == 1 and "needs no further decision" in complaint
    assert praval("approvals", "list")[1] == "Nothing is waiting.\n"
    scripted("Done", store=store).resume(note.run_id, tools=tools)
    assert shop.log == [2] and "Pruned 1" in praval("approvals", "prune", "--days", "0")[1]


def test_resume_without_the_runs_deps_loses_nothing(store, shop):
    run_id = approved(store, shop.tools, call("refund", amount=1), deps={})
    runtime = scripted("Done", store=store)
    with pytest.raises(errors.InvalidRequestError, match="deps"):
        runtime.resume(run_id, tools=shop.tools)
    assert shop.log == [] and runtime.resume(run_id, tools=shop.tools, deps={}).content == "Done"


def test_resume_stays_with_the_model_that_last_answered(store, shop):
    first = ScriptedProvider(Reply(status=503), "From the first")
    second = ScriptedProvider(call("refund", amount=1), "From the second", model="second")
    runtime = ModelRuntime(first, fallbacks=[second], retry=Retry(attempts=1), store=store)
    run_id = SYNC.stream(runtime, "Hi", tools=shop.tools).response.run_id
    runtime.approve(runtime.pending()[0].id)
    assert runtime.resume(run_id, tools=shop.tools).content == "From the second"
