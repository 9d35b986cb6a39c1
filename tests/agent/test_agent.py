"""An agent's history, through every way that a turn can end."""

import json
from pathlib import Path

import anyio
import pytest

from praval import Agent, ContentPart, Retry, ToolContext, ToolSpec, errors, tool
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.approvals.test_approvals import Shop
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.speakers import say
from tests.tools.test_tools import add, call


def texts(agent):
    return [message.text for message in agent.history]


def agent_of(*steps, **options):
    return Agent("clerk", ScriptedProvider(*steps), retry=Retry(attempts=1), **options)


def test_turns_build_on_each_other(via):
    model = ScriptedProvider("One", call("add", a=1), "Two", "Three")
    agent = Agent("clerk", model, system_message="Be brief.", tools=[add], seed=1)
    assert via.call(agent, "chat", "A") == "One"
    assert via.stream(agent, "B").text == "Two"
    assert via.call(agent, "generate", ["C", ContentPart.image(b"\x89PNG....")], seed=2).content == "Three"
    assert texts(agent) == ["A", "One", "B", "", "2", "Two", "C", "Three"]
    assert [message.text for message in model.requests[-1].messages] == ["Be brief.", *texts(agent)[:-1]]
    assert [request.seed for request in model.requests] == [1, 1, 1, 2]


def test_audio_is_the_runtimes(via, server):
    server.queue(as_json({"text": "Hello"}))
    with Agent("clerk", "openai:gpt-6-sol", base_url=server.url) as agent:
        assert via.call(agent, "transcribe", b"RIFF1234WAVE").text == "Hello" and agent.history == []


def test_failed_turn_is_kept_only_if_it_made_calls(via):
    agent = agent_of(Reply("Half", cut=True), call("add", a=1), Reply(status=503), "Fine", tools=[add])
    assert via.stream(agent, "A").error and agent.history == []
    assert via.stream(agent, "B").error and texts(agent) == ["B", "", "2"]
    assert via.call(agent, "chat", "C") == "Fine"


def test_callers_own_tool():
    agent = agent_of(made := call("mine"), "Done", tools=[ToolSpec("mine")])
    assert agent.generate("A").tool_calls == [made]
    assert agent.chat([{"role": "tool", "tool_call_id": made.id, "content": "Mine"}]) == "Done"


@pytest.mark.anyio
@pytest.mark.parametrize("leave", ["break", "cancel"])
async def test_next_turn_knows_what_a_stopped_turn_did(leave):
    agent = agent_of(call("add", a=1), Reply("Slow", delay=9), "Fine", tools=[add])
    with anyio.move_on_after(0.1):
        async for event in agent.astream("A"):
            if event.type == "tool_result" and leave == "break":
                break
    assert texts(agent) == ["A", "", "2"]
    await anyio.sleep(0.01)
    assert texts(agent) == ["A", "", "2"]


def test_sync_break():
    agent = agent_of(call("add", a=1), Reply("Slow", delay=9), tools=[add])
    for event in agent.stream("A"):
        if event.type == "tool_result":
            break
    assert texts(agent) == ["A", "", "2"]


@pytest.mark.anyio
async def test_concurrent_turns_stay_whole_and_drop_stale_signatures(server, connect):
    def answer(request):
        asked = request.json["messages"][-1]["content"]
        calls = [call("add", a=1)] if isinstance(asked, str) else []
        return say(Reply("Text", calls, reasoning="Hm", delay=0.05))(request)

    server.default = answer
    agent = Agent("clerk", connect("anthropic:test"), tools=[add])
    async with anyio.create_task_group() as group:
        group.start_soon(agent.achat, "A"), group.start_soon(agent.achat, "B")
    assert [message.role for message in agent.history] == ["user", "assistant", "tool", "assistant"] * 2
    assert [bool(message.provider_state) for message in agent.history[1::2]] == [True, True, False, False]
    assert await agent.achat("C") == "Text"


def test_trim_never_parts_a_call_from_its_result():
    agent = agent_of("One", call("add", a=1), "Two", "Three", "Four", tools=[add])
    [agent.chat(text) for text in "ABC"]
    agent.trim(5)
    assert len(agent.history) == 8
    agent.trim(2)
    assert texts(agent) == ["B", "", "2", "Two", "C", "Three"] and agent.chat("D") == "Four"
    agent.trim(0)
    assert agent.history == []


def test_save_and_load(via, server, connect, tmp_path):
    server.queue(say(Reply("Adding", [call("add", a=1)], reasoning="Hm")), say("Two"))
    agent, file = Agent("clerk", connect("anthropic:test"), tools=[add]), tmp_path / "history.json"
    agent.chat(["See 🍋", ContentPart.image(b"\x89PNG\xff")])
    via.call(agent, "save", file)
    assert file.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [file]
    file.write_text("\ufeff" + json.dumps(json.loads(file.read_bytes()), indent=2), newline="\r\n")
    via.call(other := agent_of(), "load", file)
    assert other.history == agent.history


def test_history_of_format_1_opens():
    """This fixture was written by the first release. It must never be changed."""
    (agent := agent_of("Fine")).load(Path(__file__).parents[1] / "fixtures" / "history-format-1.json")
    assert (
        texts(agent) == ["See this", "Adding", "2", "Two"]
        and agent.history[0].media[0].data == b"\x89PNG\xff"
    )
    assert agent.history[1].items_for("anthropic")[0]["signature"] and agent.chat("More") == "Fine"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("{", "not JSON"),
        ("[]", "number as `format`"),
        ('{"format": "1", "messages": []}', "number as `format`"),
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1, "messages": [{}]}', r"messages\[0\].role"),
    ],
)
def test_bad_file_leaves_the_history_alone(tmp_path, content, cause):
    (agent := agent_of("One")).chat("A")
    if content:
        (tmp_path / "h.json").write_text(content)
    with pytest.raises(errors.ConfigurationError, match=cause):
        agent.load(tmp_path / "h.json")
    assert texts(agent) == ["A", "One"]


WHOLE = ["Hello", "Hi", "Refund", "", "Sent", "Refunded 1.0", "Done"]


@pytest.mark.parametrize("process", ["same", "new", "loaded"])
def test_pause_and_resume_keep_the_history(via, tmp_path, process):
    shop = Shop()
    options = {"tools": shop.tools, "store": tmp_path / "db", "system_message": "Be fair."}
    after = [Reply(status=503), "Done"]
    agent = agent_of("Hi", [call("send_note", text="Note"), call("refund", amount=1)], *after, **options)
    agent.chat("Hello")
    with pytest.raises(errors.InterventionRequired) as pause:
        via.call(agent, "chat", "Refund")
    agent.save(tmp_path / "h.json")
    if process != "same":
        agent = agent_of(*after, **options)
    if process == "loaded":
        agent.load(tmp_path / "h.json")
    agent.approve(agent.pending()[0].id)
    assert via.stream(agent, pause.value.run_id, "resume_stream").error and texts(agent) == WHOLE[:-1]
    for _ in range(2):
        assert via.call(agent, "resume", pause.value.run_id).content == "Done" and texts(agent) == WHOLE
    assert shop.log == ["Note", 1]


def test_conversation_may_go_on_while_a_turn_waits(tmp_path):
    agent = agent_of(
        call("refund", amount=1), "Still waiting", "Done", tools=Shop().tools, store=tmp_path / "db"
    )
    run_id = SYNC.stream(agent, "Refund").response.run_id
    assert agent.chat("Any news?") == "Still waiting" and "waited for approval" in texts(agent)[2]
    agent.approve(agent.pending()[0].id)
    with pytest.raises(errors.InvalidRequestError, match="belongs to clerk"):
        Agent("other", agent.runtime, tools=agent.tools).resume(run_id)
    agent.resume(run_id)
    assert texts(agent) == ["Refund", "", "Refunded 1.0", "Done", "Any news?", "Still waiting"]


@pytest.mark.anyio
async def test_concurrent_pauses_with_one_call_id_keep_their_own_results(tmp_path):
    same = Reply("Wait", [ToolCall(id="call_0", name="refund", arguments={"amount": 1})], delay=0.02)
    agent, runs = agent_of(same, same, "No", "Yes", tools=Shop().tools, store=tmp_path / "db"), {}

    async def ask(text):
        with pytest.raises(errors.InterventionRequired) as pause:
            await agent.achat(text)
        runs[text] = pause.value

    async with anyio.create_task_group() as group:
        group.start_soon(ask, "one"), group.start_soon(ask, "two")
    agent.save(tmp_path / "h.json"), agent.load(tmp_path / "h.json")
    (
        agent.reject(runs["one"].interventions[0].id, reason="Too much"),
        agent.approve(runs["two"].interventions[0].id),
    )
    await agent.aresume(runs["one"].run_id), await agent.aresume(runs["two"].run_id)
    turns = {turn[0]: turn[2:] for turn in (texts(agent)[:4], texts(agent)[4:])}
    assert "Too much" in turns["one"][0] and turns["two"] == ["Refunded 1.0", "Yes"]
    ids = [call.id for message in agent.history for call in message.tool_calls]
    assert len(set(ids)) == 2 and ids == [m.tool_call_id for m in agent.history if m.role == "tool"]


def test_resume_replaces_all_of_a_failed_resume_and_never_revives_a_trimmed_turn(tmp_path):
    steps = call("refund", amount=1), call("send_note", text="Note"), "Done", "Later"
    agent = agent_of(*steps, tools=Shop().tools, store=tmp_path / "db")
    run_id = SYNC.stream(agent, "Refund", max_tool_rounds=1).response.run_id
    agent.approve(agent.pending()[0].id)
    with pytest.raises(errors.ToolRoundLimitError):
        agent.resume(run_id)
    agent.resume(run_id, max_tool_rounds=2)
    assert texts(agent) == ["Refund", "", "Refunded 1.0", "Done"]
    agent.chat("More"), agent.trim(1)
    assert agent.resume(run_id).content == "Done" and texts(agent) == ["More", "Later"]


def test_resumed_turn_keeps_its_own_fields(tmp_path):
    @tool(requires_approval=True)
    def whose(context: ToolContext):
        return f"{context.metadata['user']} {context.deps}"

    model = ScriptedProvider(call("whose"), "Done", call("whose"), "Done")
    agent = Agent(
        "clerk", model, tools=[whose], store=tmp_path / "db", metadata={"user": "-"}, seed=1, deps=1
    )
    run_id = SYNC.stream(agent, "A", metadata={"user": "u7"}, seed=None, deps=2).response.run_id
    agent.approve(agent.pending()[0].id)
    with pytest.raises(errors.InvalidRequestError, match="deps"):
        agent.resume(run_id)
    agent.resume(run_id, deps=2)
    assert texts(agent)[2] == "u7 2" and model.requests[-1].seed is None
    run_id = SYNC.stream(agent, "B").response.run_id
    agent.approve(agent.pending()[0].id), agent.resume(run_id)
    assert texts(agent)[-2] == "- 1"


def test_own_results_can_be_sent_again_after_a_failure():
    agent = agent_of(made := call("mine"), Reply(status=503), "Done", tools=[ToolSpec("mine")])
    agent.generate("A")
    result = [{"role": "tool", "tool_call_id": made.id, "content": "Mine"}]
    assert SYNC.stream(agent, result).error and agent.chat(result) == "Done"
