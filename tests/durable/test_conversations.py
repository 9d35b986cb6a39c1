"""An agent's history in the store."""

import json
import subprocess
import sys
from datetime import timedelta

import anyio
import pytest

from praval import Agent, Compaction, ModelMessage, ModelRuntime, ToolSpec, Worker, errors, tool
from praval.conversations.stored_turn import StoredTurn
from praval.durable import RunStore
from praval.testing import Reply
from tests.compaction.models import Windowed
from tests.durable.helpers import running, said
from tests.shaping.helpers import call, paused, scripted
from tests.store.helpers import sql


@tool(requires_approval=True)
def refund():
    return "Refunded"


def clerk(store, *steps, tenant=None, **options):
    runtime, model = scripted(*steps, store=store, tenant=tenant)
    return Agent("clerk", runtime, system_message="Be brief.", conversation="chat", **options), model


def test_another_agent_goes_on_with_the_conversation(via, store):
    first, _ = clerk(store, "One", "Three")
    second, model = clerk(store, "Two")
    via.call(first, "chat", "A")
    assert via.stream(second, "B").text == "Two"
    via.call(first, "chat", "C")
    assert said(model.requests[0].messages) == ["Be brief.", "A", "One", "B"]
    assert said(second.history) == said(anyio.run(first.ahistory)) == ["A", "One", "B", "Two", "C", "Three"]


def test_a_run_id_of_another_conversation_is_refused(store):
    agent, _ = clerk(store, "One")
    agent.chat("A", run_id="m1")
    with pytest.raises(errors.InvalidRequestError, match="another conversation"):
        agent.for_conversation("other").chat("A", run_id="m1")


def test_reading_creates_nothing(store):
    assert clerk(store)[0].history == RunStore(store).list_conversations() == []


def test_a_request_is_checked_before_the_store_is_touched(store):
    agent, _ = clerk(store)
    with pytest.raises(errors.InvalidRequestError, match="temperature"):
        agent.stream("Hi", temperature=-1)
    with pytest.raises(errors.InvalidRequestError, match="conversation must have"):
        agent.for_conversation("my chat")
    assert agent.list_conversations() == []


def test_tenants_have_their_own(store):
    agent, _ = clerk(store, "For A", "For B")
    for tenant in "AB":
        agent.for_conversation("chat", tenant=tenant).chat(tenant)
    assert said(agent.for_conversation("chat", tenant="A").history) == ["A", "For A"]
    assert agent.history == agent.list_conversations() == []
    for method in (agent.export_conversation, agent.delete_conversation):
        with pytest.raises(errors.NotFoundError):
            method("chat")
    everyone = RunStore(store, all_tenants=True)
    assert [(one.tenant, one.name) for one in everyone.list_conversations()] == [("B", "chat"), ("A", "chat")]
    assert [run.tenant for run in RunStore(store, tenant="A").list_runs(conversation="chat")] == ["A"]


TALKER = """
import sys
from praval import Agent
from praval.models import ToolCall
from praval.testing import ScriptedProvider
store, name = sys.argv[1:]
steps = []
for n in range(15):
    steps += [ToolCall(id="same", name="echo", arguments={"text": f"{name}{n}"}), f"{name}{n}"]
def echo(text: str):
    return text
agent = Agent("clerk", ScriptedProvider(*steps), store=store, conversation="chat", tools=[echo])
print(flush=True)
input()
for n in range(15):
    agent.chat(f"{name}{n}")
"""


@pytest.mark.slow
def test_turns_of_three_processes_are_all_kept_and_each_in_one_piece(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    talkers = [subprocess.Popen([sys.executable, "-c", TALKER, store, name], **pipes) for name in "abc"]
    for talker in talkers:
        talker.stdout.readline()
    for talker in talkers:
        talker.stdin.write(b"\n")
        talker.stdin.flush()
    for talker in talkers:
        talker.communicate()
        assert talker.returncode == 0
    history = clerk(store)[0].history
    turns = [history[start : start + 4] for start in range(0, len(history), 4)]
    assert all(said(turn) == [turn[0].text, "", turn[0].text, turn[0].text] for turn in turns)
    for name in "abc":
        assert [turn[0].text for turn in turns if turn[0].text[0] == name] == [
            f"{name}{n}" for n in range(15)
        ]
    assert len({turn[2].tool_call_id for turn in turns}) == 45


@pytest.mark.parametrize("resumer", ["agent", "agent in memory", "runtime"])
def test_a_paused_turn_is_replaced_whoever_resumes_it(via, store, resumer):
    agent, _ = clerk(store, "One", call("refund"), "Meanwhile", tools=[refund])
    agent.chat("A")
    pause = paused(via, agent, "chat", "Refund")
    agent.chat("B")
    assert "waited for approval" in agent.history[4].text
    agent.approve(pause.interventions[0].id)
    other, model = clerk(store, "Done", tools=[refund])
    resumers = {"agent": other, "agent in memory": other.without_history(), "runtime": other.runtime}
    via.call(resumers[resumer], "resume", pause.run_id, tools=[refund])
    assert said(model.requests[0].messages) == ["Be brief.", "A", "One", "Refund", "", "Refunded"]
    assert said(agent.history) == ["A", "One", "Refund", "", "Refunded", "Done", "B", "Meanwhile"]
    with pytest.raises(errors.InvalidRequestError, match="no turn of the conversation"):
        agent.for_conversation("other").resume(pause.run_id)


@pytest.mark.anyio
async def test_a_turn_that_was_cut_off_is_kept_if_it_made_calls(store):
    has_started = anyio.Event()

    async def pay():
        has_started.set()
        await anyio.sleep_forever()

    agent, _ = clerk(store, Reply(status=401), call("pay"), tools=[pay])
    with pytest.raises(errors.AuthenticationError):
        await agent.achat("Lost")
    async with running(agent, agent.achat("Pay", run_id="r")) as attempt:
        await has_started.wait()
        assert await agent.ahistory() == []
        with pytest.raises(errors.RunBusyError):
            await agent.adelete_conversation("chat")
        await attempt.abort()
    asked, _, result = await clerk(store)[0].ahistory()
    assert (asked.text, "outcome unknown" in result.text) == ("Pay", True)


def test_pruning_keeps_the_history_and_any_turn_that_is_not_in_it_yet(store):
    agent, _ = clerk(store, "One", call("refund"), "Done", tools=[refund])
    agent.chat("A")
    run_id = list(agent.stream("Refund"))[-1].response.run_id
    agent.approve(agent.pending()[0].id)
    agent.runtime.resume(run_id, tools=[refund])
    assert agent.prune(timedelta(0)) == 1
    assert said(agent.history) == ["A", "One", "Refund", "", "Refunded", "Done"]
    assert agent.prune(timedelta(0)) == 1 and len(clerk(store)[0].history) == 6


def test_the_results_of_the_callers_own_tools(store):
    asked = call("weigh")
    clerk(store, asked, tools=[ToolSpec("weigh")])[0].generate("Weigh it")
    agent, _ = clerk(store, "Heavy", tools=[ToolSpec("weigh")])
    result = [ModelMessage(role="tool", tool_call_id=asked.id, content="9 kg")]
    assert [agent.chat(result, run_id="r"), agent.chat(result, run_id="r")] == ["Heavy", "Heavy"]
    assert said(agent.history) == ["Weigh it", "", "9 kg", "Heavy"]
    with pytest.raises(errors.InvalidRequestError):
        agent.chat(result)


def test_the_history_is_changed_by_assignment_trim_and_load(store, tmp_path):
    agent, _ = clerk(store, "One", "Two")
    other, _ = clerk(store, "Three")
    agent.history = [{"role": "user", "content": "Old"}, {"role": "assistant", "content": "Older"}]
    agent.chat("A")
    agent.save(tmp_path / "saved.json")
    agent.trim(1)
    assert said(other.history) == ["A", "One"]
    with pytest.raises(errors.ConfigurationError, match="would be lost"):
        agent.history.append(ModelMessage(role="user", content="Lost"))
    seen = agent.history
    other.chat("C")
    with pytest.raises(errors.StoreError, match="has changed"):
        agent.history = seen[:1]
    agent.load(tmp_path / "saved.json")
    assert said(other.history) == ["Old", "Older", "A", "One"]
    agent.history = []
    assert other.history == []


def test_export_and_delete(via, store, tmp_path):
    agent, model = clerk(store, "SECRET one", call("refund"), "Fresh", tools=[refund])
    agent.chat("SECRET")
    pause = paused(via, agent, "chat", "SECRET refund")
    (tmp_path / "out.json").write_text(via.call(RunStore(store), "export_conversation", "chat").to_json())
    copy = agent.without_history()
    copy.load(tmp_path / "out.json")
    assert copy.history == agent.history and len(copy.history) == 5
    assert said(agent.export_run(pause.run_id).prompt) == ["SECRET refund"]

    via.call(RunStore(store), "delete_conversation", "chat")
    for table in ("runs", "requests", "log", "listings", "revisions", "conversations"):
        assert "SECRET" not in repr(sql(store, f"SELECT * FROM praval_{table}"))
    assert agent.history == agent.list_runs() == agent.pending() == []
    agent.chat("Again")
    assert said(model.requests[-1].messages) == ["Be brief.", "Again"]


@pytest.mark.parametrize("how", ["directly", "by a worker"])
def test_a_turn_that_begins_just_as_its_conversation_is_deleted_is_deleted_too(store, monkeypatch, how):
    agent, model = clerk(store, "One")
    agent.chat("A")
    recall = StoredTurn.recall

    async def recall_then_delete(turn, location):
        messages = await recall(turn, location)
        await agent.adelete_conversation("chat")
        return messages

    async def start():
        async with Worker(agent, concurrency=0) as worker:
            await worker.start("SECRET")

    monkeypatch.setattr(StoredTurn, "recall", recall_then_delete)
    with pytest.raises(errors.NotFoundError, match="just as this turn began"):
        agent.chat("SECRET") if how == "directly" else anyio.run(start)
    assert (sql(store, "SELECT * FROM praval_requests"), len(model.requests)) == ([], 1)


def test_the_store_grows_with_the_conversation_and_no_faster(store):
    agent, _ = clerk(store, *["x" * 2000] * 40)
    for _ in range(40):
        agent.chat("y" * 2000)
    texts = {"requests": "request", "log": "records", "revisions": "text"}
    sizes = [
        sql(store, f"SELECT sum(length({column})) FROM praval_{table}") for table, column in texts.items()
    ]
    assert sum(size for [(size,)] in sizes) < 2.5 * 40 * 4000


def test_what_was_trimmed_away_is_not_read_again(store):
    agent, _ = clerk(store, "One", "Two", "Three")
    agent.chat("A")
    agent.chat("B")
    agent.trim(1)
    agent.chat("C")
    sql(store, "UPDATE praval_revisions SET text = 'damaged' WHERE place & 255 < 3")
    assert said(clerk(store)[0].history) == ["B", "Two", "C", "Three"]


def test_a_summary_is_kept_with_the_conversation(store):
    model = Windowed(1500)
    runtime = ModelRuntime(model, store=store, compaction=Compaction())
    for number in range(30):
        Agent("clerk", runtime, conversation="chat").chat(f"Remember MARK-{number}- {'and so on ' * 30}")
    assert 2 <= len(model.summaries) <= 8 and model.refused == []
    assert all(f"MARK-{number}-" in model.last_prompt for number in range(30))
    assert len(json.loads(runtime.export_conversation("chat").to_json())["messages"]) == 60


def test_an_agent_inside_a_tool_has_the_conversation_of_the_outer_tenant(store):
    inner, model = clerk(store, "For A", "For B")

    async def ask():
        return await inner.achat("Look")

    for tenant in "AB":
        scripted(call("ask"), "Done", store=store, tenant=tenant)[0].invoke("Hi", tools=[ask])
    assert [said(request.messages) for request in model.requests] == [["Be brief.", "Look"]] * 2
    assert said(inner.for_conversation("chat", tenant="B").history) == ["Look", "For B"]
    assert inner.history == []
