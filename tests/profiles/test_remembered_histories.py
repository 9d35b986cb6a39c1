"""A history that comes again is not checked and written again, and nobody can tell from what is sent."""

import copy
import gc
import json
import pickle
import random
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from praval import Agent, ContentPart, ModelRuntime, Retry, ToolSpec
from praval.errors import InvalidRequestError, PravalError
from praval.models import ModelMessage, ToolCall
from praval.testing import Reply
from tests.support.generated.models import opted_in
from tests.support.server import Response
from tests.support.speakers import render, say
from tests.support.strict.service import client_for

DESTINATIONS = (
    *("openai:gpt-6.2-sol", "openai:gpt-4.1", "openai-chat:gpt-4.1", "deepseek:deepseek-flash"),
    *("anthropic:claude-sonnet-5-6", "anthropic:claude-haiku-4-5", "gemini:gemini-4-hydrogen"),
    *("cohere:command-a-plus-05-2026", "ollama:qwen3.5:9b", "mistral:mistral-medium-latest"),
    *("vllm:meta-llama/Llama-3.1-8B-Instruct", "vllm:google/gemma-3-12b-it"),
)
PNG = ContentPart.image(b"\x89PNG\r\n\x1a\n pixels")
ZIP = ContentPart.file(b"PK\x03\x04 packed", "application/zip", filename="a.zip")
ALIKE = (1, True, 1.0, 0, False, 0.0, -0.0, "1", None, float("nan"))


class Listener:
    """Answers every model with `reply`, and keeps the last body that it was sent."""

    def __init__(self):
        self.reply = Reply("Fine.")
        self.body = None
        self._client = client_for(self._answer)
        self._runtimes = {}

    def _answer(self, request):
        if request.path.endswith("/show"):
            return Response(status=404)
        self.body = request.body
        return render(self.reply, request.path, request.json)

    def runtime(self, model):
        if model not in self._runtimes:
            self._runtimes[model] = ModelRuntime(
                model,
                base_url=f"https://{model.partition(':')[0]}.test",
                api_key="CANARY-1",
                http_client=self._client,
                capabilities=opted_in(model),
                retry=Retry(attempts=1),
                downgrade="drop",
            )
        return self._runtimes[model]

    async def send(self, model, messages, **fields):
        """All that anyone can see of a request: its body or its refusal, and what is said of the answer."""
        self.body = None
        try:
            response = await self.runtime(model).ainvoke(messages, **fields)
        except PravalError as error:
            return (self.body, type(error), str(error)), None
        state = response.messages[0].provider_state
        return (self.body, response.downgrades, state and state.prefix), response


def containers_in(value):
    if isinstance(value, list | dict):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers_in(inner)


class Conversation:
    """What a caller might do between requests. Each method whose name begins with `then` is one such move."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()
        self.model = DESTINATIONS[seed % len(DESTINATIONS)]
        self.messages = [self.say("system"), self.say("user")]
        self.tools = [ToolSpec("look-up", "Look.", {"type": "object", "properties": {"n": {"default": 1}}})]
        self.settings = {}
        self.undo = None

    def word(self):
        return f"word{next(self.numbers)}" + self.random.choice(["", "", " é🙂", "\ud83d", " "])

    def say(self, role, **fields):
        content = self.word() if self.random.random() < 0.7 else [self.word()]
        return ModelMessage(role=role, content=content, **fields)

    def next_reply(self):
        calls = [
            ToolCall(id=f"call{next(self.numbers)}", name="look-up", arguments={"n": 1, "in": [{"x": 0}, 1]})
            for _ in range(self.random.choice([0, 1, 1, 2]))
        ]
        return Reply(
            f"Answer {next(self.numbers)}.", tool_calls=calls, reasoning=self.random.choice(["", "Hm."])
        )

    def add_answer(self, answer):
        self.messages.append(answer)
        for call in answer.tool_calls:
            content = self.random.choice([self.word(), self.word(), [self.word()], [PNG], ["See.", ZIP]])
            self.messages.append(ModelMessage(role="tool", tool_call_id=call.id, content=content))
        if not answer.tool_calls:
            self.messages.append(self.say("user"))

    def position(self):
        return self.random.randrange(len(self.messages))

    def pick(self, options):
        options = list(options)
        return self.random.choice(options) if options else None

    def then_add_an_odd_turn(self):
        self.messages += self.pick(
            [
                [self.say("system")],
                [self.say("user", name="Ada Lovelace")],
                [ModelMessage(role="assistant", content=" "), self.say("user")],
                [self.say("assistant"), self.say("assistant"), self.say("user")],
                [ModelMessage(role="user", content=["Look.", PNG])],
            ]
        )

    def then_repeat_the_last_round(self):
        answers = [place for place, message in enumerate(self.messages) if message.role == "assistant"]
        self.messages += self.messages[answers[-1] :] if answers else []

    def then_redact_a_copy(self):
        place = self.position()
        self.messages[place] = self.messages[place].model_copy(update={"content": self.word()})

    def then_change_the_system_text(self):
        rest = self.messages[1:] if self.messages[0].role == "system" else self.messages
        self.messages = [self.say("system"), *rest]

    def then_trim_the_start(self):
        place = self.pick(p for p, message in enumerate(self.messages) if message.role != "tool")
        summary = [self.say("user")] if self.random.random() < 0.7 else []
        self.messages = summary + self.messages[min(place, self.random.randrange(8)) :]
        while len(self.messages) > len(summary) + 1 and self.messages[len(summary)].role == "tool":
            del self.messages[len(summary)]

    def then_edit_content(self):
        if content := self.pick(m.content for m in self.messages if isinstance(m.content, list)):
            content[0] = ContentPart.from_text(self.word())

    def then_edit_arguments(self):
        arguments = [call.arguments for message in self.messages for call in message.tool_calls]
        self.edit(self.pick(inner for each in arguments for inner in containers_in(each)))

    def then_replace_a_call_with_its_like(self):
        if calls := self.pick(message.tool_calls for message in self.messages if message.tool_calls):
            arguments = calls[0].arguments | {"n": self.pick(ALIKE[:3])}
            calls[0] = calls[0].model_copy(update={"arguments": arguments})

    def then_edit_state(self):
        states = [message.provider_state for message in self.messages if message.provider_state]
        if item := self.pick(item for state in states for item in state.items):
            item["note"] = self.pick(ALIKE)

    def then_edit_a_tool(self):
        self.tools[0].parameters["properties"]["n"]["default"] = self.pick(ALIKE[:6])

    def then_change_the_tools(self):
        self.tools = self.tools[:1] + self.pick([[], [ToolSpec("look_up")], [ToolSpec("other", "Other.")]])

    def then_change_the_model(self):
        self.model = self.pick(DESTINATIONS)

    def then_change_the_settings(self):
        self.settings = self.pick([{}, {"reasoning": "low"}, {"reasoning": "off"}, {"prompt_cache": "long"}])

    def then_break_it_for_one_request(self):
        message = self.messages[self.position()]
        calls = message.tool_calls
        before = list(calls)
        calls[:] = calls[1:] if calls else [ToolCall(id="stray", name="look-up")]
        self.undo = lambda: calls.__setitem__(slice(None), before)

    def then_lose_a_message_for_one_request(self):
        place = self.position()
        if len(self.messages) > 1:
            message = self.messages.pop(place)
            self.undo = lambda: self.messages.insert(place, message)

    def edit(self, container):
        if not container:
            return
        key = self.pick(container) if isinstance(container, dict) else self.random.randrange(len(container))
        kind = self.pick(["like", "like", "move", "rename"])
        if kind == "like":
            container[key] = self.pick(ALIKE)
        elif isinstance(container, list):
            container.append(container.pop(key))
        else:
            container[key if kind == "move" else f"{key}_"] = container.pop(key)

    def move(self):
        getattr(self, self.pick(name for name in dir(self) if name.startswith("then")))()


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("seed", range(len(DESTINATIONS)))
async def test_whatever_is_done_between_requests_they_equal_those_of_a_new_history(seed):
    listener = Listener()
    talk = Conversation(seed)
    answered = 0
    for _ in range(45):
        for _ in range(talk.random.choice([0, 1, 1, 2])):
            if talk.undo is None:
                talk.move()
        listener.reply = talk.next_reply()
        fields = {"tools": talk.tools if "gemma" not in talk.model else [], **talk.settings}

        seen, response = await listener.send(talk.model, talk.messages, **fields)
        copies = [copy.deepcopy(message) for message in talk.messages]
        expected, _ = await listener.send(talk.model, copies, **copy.deepcopy(fields))

        assert seen == expected
        if talk.undo:
            talk.undo()
            talk.undo = None
        elif response:
            answered += 1
            if talk.random.random() < 0.8:
                talk.add_answer(response.messages[0])
            else:
                talk.then_add_an_odd_turn()
        else:
            talk.then_change_the_model()
    assert answered > 15


def rounds(number, size=10):
    messages = [ModelMessage(role="user", content="Begin.")]
    for each in range(number):
        call = ToolCall(id=f"c{each}", name="look", arguments={"n": 1})
        messages.append(ModelMessage(role="assistant", tool_calls=[call]))
        messages.append(ModelMessage(role="tool", tool_call_id=call.id, content=f"{each}".ljust(size, "x")))
    return messages


@pytest.fixture
def runtime(server, connect, any_model):
    server.default = lambda request: say(f"Answer {len(server.requests)}.")(request)
    return connect(any_model)


def send_thrice(runtime, messages, **fields):
    for _ in range(3):
        runtime.invoke(messages, **fields)


def test_an_edit_that_leaves_the_arguments_equal_is_sent(server, runtime):
    messages = rounds(3)
    send_thrice(runtime, messages)
    before = server.requests[-1].body.count(b"true")

    messages[1].tool_calls[0].arguments["n"] = True
    runtime.invoke(messages)

    assert server.requests[-1].body.count(b"true") == before + 1


def test_an_edit_overrules_the_providers_own_record_of_the_call(server, runtime):
    call = ToolCall(id="c0", name="look", arguments={"n": 1})
    server.queue(say(Reply(tool_calls=[call], reasoning="Hm.")))
    messages = rounds(0)
    messages += runtime.invoke(messages, tools=[ToolSpec("look")]).messages
    messages.append(ModelMessage(role="tool", tool_call_id="c0", content="Done."))
    send_thrice(runtime, messages)
    before = server.requests[-1].body.count(b"true")

    messages[1].tool_calls[0].arguments["n"] = True
    runtime.invoke(messages)

    assert server.requests[-1].body.count(b"true") == before + 1


def test_an_edit_to_a_tools_parameters_is_sent(server, runtime):
    tool = ToolSpec("look", "Look.", {"type": "object", "properties": {"at": {"description": "before"}}})
    send_thrice(runtime, rounds(3), tools=[tool])

    tool.parameters["properties"]["at"]["description"] = "after"
    runtime.invoke(rounds(3), tools=[tool])

    assert b"after" in server.requests[-1].body and b"before" not in server.requests[-1].body


def test_an_edit_inside_a_users_own_object_is_sent(server, runtime):
    messages = rounds(3)
    tags = messages[1].tool_calls[0].arguments["tags"] = set()
    send_thrice(runtime, messages)

    tags.add("urgent")
    runtime.invoke(messages)

    assert b"urgent" in server.requests[-1].body


def test_a_history_that_became_invalid_is_refused_at_its_own_place(via, server, runtime):
    messages = rounds(40)
    send_thrice(runtime, messages)

    messages[61].tool_calls.clear()
    with pytest.raises(InvalidRequestError, match=r"messages\[62\] is a tool result"):
        via.invoke(runtime, messages)

    assert len(server.requests) == 3


class Counted(ModelMessage):
    """Counts how often each text is read, which is how often it is written."""

    @property
    def text(self):
        READ.append(self.tool_call_id)
        return super().text


READ = []


def test_earlier_rounds_are_not_read_again_though_the_system_text_and_tools_change(runtime):
    messages = [Counted(**dict(message)) for message in rounds(40)]
    send_thrice(runtime, messages)
    READ.clear()

    for number in range(3):
        system = ModelMessage(role="system", content=f"Step {number}.")
        runtime.invoke([system, *messages], tools=[ToolSpec(f"tool{number}")])

    assert not any(READ)


def test_an_agent_does_not_read_its_earlier_turns_again(runtime):
    agent = Agent("clerk", runtime, system_message="Be brief.")
    agent.history = [Counted(**dict(message)) for message in rounds(40)]
    for _ in range(3):
        agent.chat("Go on.")
    READ.clear()

    agent.chat("Go on.")

    assert not any(READ)


def test_messages_that_were_sent_dump_and_pickle_as_before(runtime):
    messages = rounds(3)
    before = pickle.dumps(copy.deepcopy(messages))

    send_thrice(runtime, messages)

    assert pickle.dumps(copy.deepcopy(messages)) == before


@pytest.mark.parametrize("model", ["openai-chat:gpt-4.1", "vllm:google/gemma-3-12b-it"])
def test_what_is_remembered_goes_with_its_messages(model):
    def answer(request):
        return httpx.Response(200, json={"choices": [{"message": {"content": "."}, "finish_reason": "stop"}]})

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    with ModelRuntime(model, base_url="https://host.test", api_key="CANARY-1", http_client=client) as runtime:
        runtime.invoke(rounds(1))
        tracemalloc.start()
        try:
            messages = rounds(40, size=50_000)
            send_thrice(runtime, messages)
            references = [weakref.ref(message) for message in messages[:-1]]
            del messages[:-1]
            runtime.invoke("Hi")
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()

    assert not any(reference() for reference in references)
    assert held < 500_000


def test_threads_may_send_branches_of_one_history(server, connect):
    server.default = lambda request: say(json.dumps([m["content"] for m in request.json["messages"]]))(
        request
    )
    runtime = connect()
    shared = rounds(20)

    def go_on(name):
        messages = list(shared)
        for number in range(20):
            messages += [ModelMessage(role=role, content=f"{name}{number}") for role in ("assistant", "user")]
            # `explain` reviews the request in this thread, while `invoke` has others in flight.
            assert not runtime.explain(messages).problems
            assert json.loads(runtime.invoke(messages).content) == [m.content or None for m in messages]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(go_on, "abcd"))
