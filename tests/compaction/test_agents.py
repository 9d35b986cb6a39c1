"""An agent keeps its summary for as long as that is true of its history."""

import json
import random
import re
from itertools import count

import anyio
import pytest

from praval import Agent, Compaction, ContentPart, ModelMessage, ToolSpec, errors, tool
from praval.models import ToolCall
from praval.testing import Reply
from tests.compaction.models import Reader, Windowed, read, summary_of, text_of
from tests.support.interfaces import SYNC

ASK = {"role": "user", "content": "Go on."}
PADDING = "and so on " * 30


def said(number):
    return f"Remember MARK-{number}- {PADDING}"


def marks_in(text):
    return {int(number) for number in re.findall(r"MARK-(\d+)-", text)}


def talked(turns=20, via=SYNC, *, known=True, **options):
    model = Windowed(1500, known=known)
    agent = Agent("clerk", model, system_message="Be brief.", compaction=Compaction(), **options)
    for number in range(turns):
        via.call(agent, "chat", said(number))
    return agent, model


def has_summary(model):
    return "<summary>" in model.last_prompt


@pytest.mark.parametrize("known", [True, False])
def test_a_long_conversation(via, known):
    agent, model = talked(50, via, known=known)
    assert len(agent.history) == 100 and len(model.refused) == (0 if known else 1)
    assert 3 <= len(model.summaries) <= 12
    for number, request in enumerate(model.turns):
        assert (request.messages[0].text, request.messages[-1].text) == ("Be brief.", said(number))
        assert marks_in(text_of(request)) == set(range(number + 1))


def test_the_usage_of_one_turn_decides_on_the_next():
    model = Windowed(1500)
    agent = Agent("clerk", model, compaction=Compaction())
    for _ in range(30):  # Each message counts for far more than its length suggests.
        agent.chat([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}] * 6 + [ASK])
    assert model.summaries and model.refused == []


def test_a_saved_summary_is_not_paid_for_again(tmp_path):
    agent, model = talked()
    agent.save(tmp_path / "h.json")
    saved = json.loads((tmp_path / "h.json").read_text())
    assert saved["format"] == 1 and len(saved["messages"]) == 40

    loaded, other = talked(0)
    loaded.load(tmp_path / "h.json")
    loaded.chat("Go on.")
    agent.chat("Go on.")
    assert has_summary(other) and other.summaries == [] and other.last_prompt == model.last_prompt

    roomy = Windowed(100_000)
    plain = Agent("clerk", roomy)
    plain.load(tmp_path / "h.json")
    plain.chat("Go on.")
    assert len(roomy.turns[0].messages) == 41


def test_a_file_without_a_summary_is_as_it_always_was(tmp_path):
    agent, _ = talked(2)
    agent.save(tmp_path / "h.json")
    assert list(json.loads((tmp_path / "h.json").read_text())) == ["format", "messages"]


@pytest.mark.parametrize("damage", ["message", "outline", "digest"])
def test_a_file_that_was_edited_loads_without_its_summary(tmp_path, damage):
    agent, model = talked()
    path = tmp_path / "h.json"
    agent.save(path)
    saved = json.loads(path.read_text())
    saved["compaction"]["outline"]["summary"] += " MARK-999-"
    if damage == "message":
        saved["messages"][0]["content"] = "Redacted."
    else:
        saved["compaction"]["summary_digest" if damage == "digest" else "outline"] = 7
    path.write_text(json.dumps(saved))
    agent.load(path)
    agent.chat("Go on.")
    assert marks_in(model.last_prompt) == set(range(damage == "message", 20))


def _edit_in_place(agent):
    agent.history[0].content[0] = ContentPart.from_text("Redacted.")


EDITS = {
    "deleted": lambda agent: agent.history.__delitem__(slice(0, 2)),
    "replaced": lambda agent: agent.history.__setitem__(0, {"role": "user", "content": "Redacted."}),
    "in place": _edit_in_place,
    "assigned": lambda agent: setattr(agent, "history", [*agent.history[2:4], *agent.history[2:]]),
    "trimmed": lambda agent: agent.trim(19),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_summary_never_brings_back_what_was_removed(tmp_path, edit):
    agent, model = talked(0)
    agent.chat([ContentPart.from_text(said(0))])
    for number in range(1, 20):
        agent.chat(said(number))
    edit(agent)
    agent.save(tmp_path / "h.json")
    assert "MARK-0-" not in (tmp_path / "h.json").read_text()
    agent.chat("Go on.")
    assert marks_in(model.last_prompt) == set(range(1, 20))


def test_a_summary_has_nothing_of_the_message_that_it_made_room_for():
    agent, model = talked(0)
    while not model.summaries:
        agent.chat(said(len(model.turns)))
    last = len(model.turns) - 1
    del agent.history[-2:]
    agent.chat("Go on.")
    assert has_summary(model) and marks_in(model.last_prompt) == set(range(last))


HARMLESS = {
    "system message": lambda agent: setattr(agent, "system_message", "Be kind."),
    "no system message": lambda agent: setattr(agent, "system_message", None),
    "last turn undone": lambda agent: agent.history.__delitem__(slice(-2, None)),
    "copied": lambda agent: setattr(agent, "history", [message.model_dump() for message in agent.history]),
    "trimmed by nothing": lambda agent: agent.trim(20),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_a_change_elsewhere_keeps_the_summary(change):
    agent, model = talked()
    paid = len(model.summaries)
    change(agent)
    agent.chat("Go on.")
    assert has_summary(model) and len(model.summaries) == paid
    assert marks_in(model.last_prompt) == marks_in(" ".join(message.text for message in agent.history))


def test_a_cleared_history_starts_afresh_but_the_window_is_remembered():
    agent, model = talked(known=False)
    agent.history.clear()
    agent.chat("Hello")
    assert model.last_prompt == "Be brief.\nHello"
    for number in range(20):
        agent.chat(said(number))
    assert len(model.refused) == 1


def test_a_message_that_cannot_fit_costs_the_agent_nothing():
    agent, model = talked()
    paid = len(model.summaries)
    with pytest.raises(errors.ContextWindowError):
        agent.chat("word " * 5000)
    agent.chat("Go on.")
    assert len(agent.history) == 42 and len(model.summaries) == paid and has_summary(model)


def test_a_long_task_is_summarised_once_another_has_followed_it():
    model = Windowed(3000, Reader(30, size=600).next_reply)
    agent = Agent("clerk", model, compaction=Compaction(), tools=[read], max_tool_rounds=30)
    agent.chat("MARK-1- " + "word " * 1300)
    agent.chat("MARK-2- " + "text " * 1300)
    assert marks_in(model.last_prompt) == {1, 2} and "word word" not in model.last_prompt


def test_a_summary_that_was_written_for_a_larger_window(tmp_path):
    large = Windowed(20_000, summarise=lambda prompt: summary_of(prompt) + " Also this." * 700)
    agent = Agent("clerk", large, compaction=Compaction(at=0.1))
    for number in range(24):
        agent.chat(said(number))
    agent.save(tmp_path / "h.json")
    smaller, model = talked(0)
    smaller.load(tmp_path / "h.json")
    smaller.chat("Go on.")
    assert large.summaries and model.refused == [] and marks_in(model.last_prompt) == set(range(24))


def test_a_failed_summary_is_not_tried_in_every_turn():
    model = Windowed(6000, summarise=lambda prompt: "")
    agent = Agent("clerk", model, compaction=Compaction(at=0.3))
    for number in range(45):
        agent.chat(said(number))
    assert 1 < len(model.summaries) <= 3 and marks_in(model.last_prompt) == set(range(45))


def test_results_stay_in_the_history_when_no_summary_can_be_had():
    model = Windowed(6000, Reader(400, size=2500).next_reply, summarise=lambda prompt: "")
    agent = Agent("clerk", model, compaction=Compaction(), tools=[read], max_tool_rounds=400)
    with pytest.raises(errors.ContextWindowError):
        agent.chat("Read it all.")
    assert {len(message.text) for message in agent.history if message.role == "tool"} == {2500}


@pytest.mark.anyio
async def test_concurrent_turns():
    async def slowly():
        await anyio.sleep(0.001)
        return "Fine."

    model = Windowed(1500, slowly)
    agent = Agent("clerk", model, compaction=Compaction())
    for first in range(0, 36, 3):
        async with anyio.create_task_group() as group:
            for number in range(first, first + 3):
                group.start_soon(agent.achat, said(number))
    await agent.achat("Go on.")
    assert len(agent.history) == 74 and model.refused == []
    assert has_summary(model) and marks_in(model.last_prompt) == set(range(36))


def test_a_paused_turn_brings_its_summary_to_another_agent(tmp_path):
    tools = [tool(read, requires_approval=True)]
    agent, model = talked(tools=tools, store=tmp_path / "runs.db")
    model.answer = Reader(1, size=100).next_reply
    run_id = SYNC.stream(agent, said(20)).response.run_id

    other, other_model = talked(0, tools=tools, store=tmp_path / "runs.db")
    other.approve(other.pending()[0].id)
    other.resume(run_id)
    other.chat("Go on.")
    assert other_model.summaries == [] and marks_in(other_model.last_prompt) == set(range(21))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_model_is_shown_all_that_the_history_holds_and_nothing_else(tmp_path, seed):
    chance = random.Random(seed)
    numbers = count()

    def answer():
        number = next(numbers)
        name = chance.choices(["", "read", "weigh", "guarded"], [8, 8, 1, 1])[0]
        arguments = {"page": number, "size": chance.choice([50, 900, 9000])}
        calls = [ToolCall(id=f"c{number}", name=name, arguments=arguments)] if name else []
        return Reply(f"MARK-{number}-", calls)

    model = Windowed(2500, answer, known=seed % 2 == 0)
    weigh = ToolSpec("weigh", parameters={"type": "object", "properties": {"page": {}, "size": {}}})
    tools = [read, weigh, tool(read, name="guarded", requires_approval=True)]
    agent = Agent("clerk", model, compaction=Compaction(), tools=tools, store=tmp_path / "runs.db")
    waiting = []
    for _ in range(60):
        action = chance.choices(["say", "result", "resume", "delete", "trim", "reload"], [20, 3, 3, 1, 1, 2])[
            0
        ]
        starts = [at for at, message in enumerate(agent.history) if message.role == "user"]
        asked = {call.id for message in agent.history for call in message.tool_calls}
        if action == "delete" and len(starts) > 1:
            turn = chance.randrange(len(starts) - 1)
            del agent.history[starts[turn] : starts[turn + 1]]
        elif action == "trim":
            agent.trim(chance.randrange(30))
        elif action == "reload":
            agent.save(tmp_path / "h.json")
            agent.load(tmp_path / "h.json")
        elif action == "resume" and (pending := agent.pending()):
            agent.approve(pending[0].id)
            SYNC.stream(agent, pending[0].run_id, "resume_stream")
        else:
            message = ModelMessage(role="user", content=said(next(numbers)))
            if action == "result" and waiting and (call_id := waiting.pop()) in asked:
                message = ModelMessage(role="tool", tool_call_id=call_id, content="2 kg")
            expected = marks_in(" ".join(each.text for each in [*agent.history, message]))
            first = len(model.turns)
            response = SYNC.stream(agent, [message]).response
            assert marks_in(text_of(model.turns[first])) == expected
            waiting += [call.id for call in response.tool_calls]
    assert model.summaries
