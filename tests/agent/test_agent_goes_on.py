"""However an agent's turns end and overlap, the next one is accepted, and no result goes astray."""

import json
import random
from contextlib import suppress

import anyio
import pytest

from praval import Agent, ContentPart, ModelRuntime, Retry, ToolSpec, errors, tool
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider
from tests.agent.test_agent import agent_of, texts
from tests.approvals.test_approvals import Shop
from tests.support.speakers import say
from tests.tools.test_tools import add, call

MINE = ToolSpec("mine", parameters={"type": "object", "properties": {"of": {"type": "string"}}})


def result(made, text="Mine"):
    return {"role": "tool", "tool_call_id": made.id, "content": text}


def numbered(name, position=0, **arguments):
    """A call of a model that numbers them from zero in each answer."""
    return ToolCall(id=f"call_{position}", name=name, arguments=arguments)


def test_conversation_goes_on_while_a_call_is_unanswered(via):
    agent = agent_of(made := call("mine"), "Meanwhile", "Done", "Bye", tools=[MINE])
    via.call(agent, "generate", "A")
    assert via.call(agent, "chat", "B") == "Meanwhile"
    assert "No result yet" in texts(agent)[2]

    assert via.stream(agent, [result(made)]).text == "Done"
    assert texts(agent) == ["B", "Meanwhile", "A", "", "Mine", "Done"]
    with pytest.raises(errors.InvalidRequestError, match="answers no open call"):
        via.call(agent, "chat", [result(made)])
    assert via.call(agent, "chat", "C") == "Bye"


@pytest.mark.anyio
@pytest.mark.parametrize("order", ["AB", "BA"])
async def test_one_of_two_concurrent_turns_ends_with_the_callers_tool(server, connect, any_model, order):
    def answer(request):
        only_asked_a = b"Ask A" in request.body and b"Ask B" not in request.body
        return say(Reply(tool_calls=[call("mine")]) if only_asked_a else "Fine")(request)

    server.default = answer
    async with connect(any_model) as runtime:
        agent = Agent("clerk", runtime, tools=[MINE])
        streams = {name: agent.astream(f"Ask {name}") for name in order}
        finals = {name: [event async for event in stream][-1] for name, stream in streams.items()}
        assert await agent.achat("Ask C") == "Fine"
        assert await agent.achat([result(finals["A"].response.tool_calls[0])]) == "Fine"
    assert texts(agent) == ["Ask B", "Fine", "Ask C", "Fine", "Ask A", "", "Mine", "Fine"]


@pytest.mark.anyio
async def test_concurrent_turns_never_show_one_call_id_twice():
    agent = agent_of(numbered("mine", of="A"), numbered("mine", of="B"), "Done", tools=[MINE])
    streams = [agent.astream("A"), agent.astream("B")]
    first, second = [
        next(event.tool_call for event in events if event.type == "tool_call")
        for events in [[event async for event in stream] for stream in streams]
    ]
    assert first.id == "call_0" and second.id != first.id
    assert await agent.achat([result(second, "For B"), result(first, "For A")]) == "Done"
    assert texts(agent) == ["B", "", "For B", "A", "", "For A", "Done"]


def test_call_that_the_model_makes_with_no_tools_on_offer_blocks_nothing():
    agent = agent_of(call("imagined"), "Fine")
    agent.generate("A")
    assert agent.chat("B") == "Fine"


def test_history_may_be_given_as_dicts_that_end_in_a_call():
    agent = agent_of("Fine")
    made = {"id": "c1", "type": "function", "function": {"name": "mine", "arguments": "{}"}}
    agent.history = ({"role": "user", "content": "A"}, {"role": "assistant", "tool_calls": [made]})
    assert agent.chat("B") == "Fine" and len(agent.history) == 5


def test_a_rounds_results_come_together():
    one, two = call("mine"), call("mine")
    agent = agent_of([one, call("add", a=1), two], "Meanwhile", "Done", tools=[MINE, add])
    agent.generate("A")
    agent.chat("B")
    with pytest.raises(errors.InvalidRequestError, match=f"{two.id}.*has no result"):
        agent.chat([result(one)])
    assert agent.chat([result(two, "Two"), result(one, "One")]) == "Done"
    assert texts(agent) == ["B", "Meanwhile", "A", "", "2", "Two", "One", "Done"]


def test_reading_a_finished_run_again_does_not_undo_its_answered_call(tmp_path):
    made = call("mine")
    steps = [call("refund", amount=1), made], "Done", "Fine"
    agent = agent_of(*steps, tools=[*Shop().tools, MINE], store=tmp_path / "db")
    with pytest.raises(errors.InterventionRequired) as pause:
        agent.chat("A")
    agent.approve(pause.value.interventions[0].id)
    agent.resume(pause.value.run_id)
    agent.chat([result(made)])
    agent.resume(pause.value.run_id)
    assert texts(agent) == ["A", "", "Refunded 1.0", "Mine", "Done"]
    assert agent.chat("B") == "Fine"


@pytest.mark.parametrize("reason", ["refusal", "content_filter"])
def test_filtered_turn_is_not_sent_again(via, reason):
    filtered = Reply(finish_reason=reason)
    agent = agent_of(filtered, call("add", a=1), filtered, "Fine", tools=[add])
    assert via.call(agent, "generate", "Forbidden").finish_reason == reason
    assert agent.history == []

    with pytest.raises(errors.IncompleteAnswerError):
        via.call(agent, "chat", "Add")
    assert texts(agent)[2].startswith("The call ran. Its result is withheld")
    assert via.call(agent, "chat", "Go on") == "Fine"


@pytest.mark.parametrize(
    "output", ["word " * 1000, ContentPart.image(b"\x89PNG" + bytes(4000))], ids=["text", "image"]
)
def test_result_that_overflows_the_window_is_not_sent_again(via, server, connect, output):
    def fetch():
        return output

    def picky(request):
        return say(Reply("prompt is too long", status=400) if len(request.body) > 4000 else "Fine")(request)

    server.queue(say(Reply(tool_calls=[call("fetch"), call("add", a=1)])), picky, picky)
    agent = Agent("clerk", connect("anthropic:test"), tools=[fetch, add])
    error = via.stream(agent, "A").error
    whole = error.partial.messages[1]
    assert whole.media or len(whole.text) > 4000
    assert "withheld" in texts(agent)[2] and texts(agent)[3] == "2"
    assert via.call(agent, "chat", "B") == "Fine"


def test_saved_history_with_calls_and_results_apart_opens_whole(tmp_path):
    def asking(id):
        return {"role": "assistant", "tool_calls": [{"id": id, "name": "mine"}]}

    messages = [
        {"role": "user", "content": "A"},
        asking("a"),
        {"role": "user", "content": "B"},
        asking("b"),
        {"role": "tool", "tool_call_id": "a", "content": "For A"},
        {"role": "assistant", "content": "Done A"},
        {"role": "tool", "tool_call_id": "trimmed", "content": "Lonely"},
        {"role": "assistant", "content": "Noted"},
    ]
    (tmp_path / "h.json").write_text(json.dumps({"format": 1, "messages": messages}))
    agent = agent_of("Done B", tools=[MINE])
    agent.load(tmp_path / "h.json")
    agent.chat({"role": "tool", "tool_call_id": "b", "content": "For B"})
    assert texts(agent)[:4] == ["A", "", "For A", "Done A"] and "Lonely" in texts(agent)[4]
    assert texts(agent)[5:] == ["Noted", "B", "", "For B", "Done B"]


class Mix:
    """Does random things to an agent. A stream takes its history when it is made, and is read later."""

    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.file = folder / "history.json"
        self.ran = []
        self.streams = []
        self.unanswered = []
        self.paused = []
        self.serial = iter(range(10**6))
        self.runtime = ModelRuntime(
            ScriptedProvider(*[self.answer] * 1000), retry=Retry(attempts=1), store=folder / "db"
        )
        self.agent = self.new_agent()
        self.may_forget = seed % 3 == 0
        self.expected = set()

    def new_agent(self):
        def work(of: str):
            self.ran.append(of)
            return f"For {of}"

        guarded = tool(name="guarded", requires_approval=True)(work)
        return Agent("clerk", self.runtime, tools=[MINE, work, guarded], max_tool_rounds=2)

    def answer(self, request):
        roll = self.random.random()
        if roll < 0.1:
            return Reply(status=self.random.choice([400, 503]))
        if roll < 0.15:
            return Reply("Half", cut=True)
        if roll < 0.45:
            return "Fine"
        names = self.random.choices(["mine", "work", "guarded"], [3, 2, 1], k=self.random.randint(1, 3))
        return [numbered(name, n, of=f"job {next(self.serial)}") for n, name in enumerate(names)]

    async def ask(self):
        self.streams.append((self.agent.astream(f"Ask {next(self.serial)}"), []))

    async def deliver(self):
        if not self.unanswered:
            return
        calls = self.unanswered.pop(self.random.randrange(len(self.unanswered)))
        results = [result(made, f"For {made.arguments['of']}") for made in calls]
        try:
            self.streams.append((self.agent.astream(results), calls))
        except errors.InvalidRequestError:
            assert self.may_forget

    async def resume(self):
        if not self.paused:
            return
        run_id = self.random.choice(self.paused)
        for waiting in self.agent.pending(run_id):
            if waiting.state == "pending":
                self.agent.approve(waiting.id)
        await self.read(self.agent.aresume_stream(run_id), [])

    async def finish(self):
        if self.streams:
            await self.read(*self.streams.pop(self.random.randrange(len(self.streams))))

    async def read(self, stream, delivered):
        stop_at = self.random.choice([None] * 5 + ["tool_call", "tool_result", "delta"])
        with suppress(errors.ProviderError, errors.ToolRoundLimitError):
            async for event in stream:
                if event.type == stop_at:
                    break
                if event.type == "final":
                    self.note(event.response, delivered)
        await stream.aclose()

    def note(self, response, delivered):
        self.expected.update(f"For {made.arguments['of']}" for made in delivered)
        if response.finish_reason == "paused":
            self.paused.append(response.run_id)
        elif response.tool_calls and response.run_id not in self.expected:
            self.expected.add(response.run_id)
            self.unanswered.append(response.tool_calls)

    async def restart(self):
        while self.streams:
            await self.finish()
        self.agent.save(self.file)
        history = self.agent.history
        self.agent = self.new_agent()
        self.agent.load(self.file)
        assert self.agent.history == history

    async def trim(self):
        if self.may_forget:
            self.agent.trim(self.random.randint(0, 2))

    async def check(self):
        await self.agent.astream("Is this accepted?").aclose()
        history = self.agent.history
        jobs = {}
        for message in history:
            jobs |= {made.id: made.arguments["of"] for made in message.tool_calls}
            if message.role == "tool" and message.text.startswith("For ") and not self.may_forget:
                assert message.text == f"For {jobs[message.tool_call_id]}"
        assert len(self.ran) == len(set(self.ran))
        if not self.may_forget:
            asked = [message.text for message in history if message.role == "user"]
            assert len(asked) == len(set(asked))
            known = {made.arguments["of"] for message in history for made in message.tool_calls}
            assert known >= set(self.ran)
            results = {text for text in self.expected if text.startswith("For ")}
            assert results <= {message.text for message in history}


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_turns_leaves_a_history_that_goes_on(seed, tmp_path):
    async def play():
        mix = Mix(seed, tmp_path)
        actions = [mix.ask, mix.finish, mix.deliver, mix.resume, mix.restart, mix.trim]
        for action in mix.random.choices(actions, [6, 8, 4, 2, 1, 1], k=60):
            await action()
            await mix.check()

    anyio.run(play, backend="trio" if seed % 2 else "asyncio")


@pytest.mark.anyio
@pytest.mark.parametrize("first_has_ended", [False, True])
async def test_result_that_is_sent_twice_at_once_is_taken_once(first_has_ended):
    made = call("mine")
    agent = agent_of(made, call("add", a=1), "Done", tools=[MINE, add])
    await agent.agenerate("A")
    first = agent.astream([result(made)])
    repeats = [agent.astream([result(made)]) for _ in range(2)]
    async for _ in first:
        if not first_has_ended:
            break
    for repeat in repeats:
        with pytest.raises(errors.InvalidRequestError, match="another turn has brought"):
            await anext(repeat)
    async for _ in first:
        pass
    assert texts(agent) == ["A", "", "Mine", "", "2", "Done"]


@pytest.mark.anyio
async def test_result_can_be_sent_again_after_a_turn_that_was_not_kept():
    made = call("mine")
    agent = agent_of(made, Reply(status=401), "Done", tools=[MINE])
    await agent.agenerate("A")
    never_read = agent.astream([result(made)])
    left = agent.astream([result(made)])
    await anext(left)
    await left.aclose()
    with pytest.raises(errors.AuthenticationError):
        await agent.achat([result(made)])
    assert await agent.achat([result(made)]) == "Done"
    await never_read.aclose()


def test_errors_name_their_cure():
    with pytest.raises(errors.ConfigurationError, match="Assign earlier turns"):
        Agent("clerk", "openai:test", history=[])
    with pytest.raises(errors.IncompleteAnswerError, match="`generate`, and answer"):
        agent_of(call("mine"), tools=[MINE]).chat("A")
