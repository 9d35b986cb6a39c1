"""A user's `Wrapper` changes what it means to change, and loses nothing else."""

import json
import threading
import time
from decimal import Decimal

import anyio
import pytest

from praval import (
    Agent,
    Budget,
    ModelMessage,
    ModelResponse,
    ModelRuntime,
    Price,
    Retry,
    Timeouts,
    errors,
    providers,
    tool,
)
from praval.models import DeltaEvent, DowngradeEvent, FinalEvent, ToolCall
from praval.providers import Wrapper
from praval.testing import Reply, ScriptedProvider
from praval.testing.contract import API_KEY, AdapterContract
from praval.testing.prompts import COLOUR_SCHEMA
from tests.support.interfaces import SYNC, Interface
from tests.support.obliging import oblige
from tests.support.server import Response, as_json, sse, wait_until
from tests.support.speakers import chat_chunk, chat_end, gemini_chunk, say
from tests.support.strict import StrictService

ONCE = Retry(attempts=1)
PRICE = Price(input=100_000, output=200_000)
"""Each answer of the mocks costs two dollars."""
OPTED_IN = {"tools": True, "structured_output": True, "reasoning": True}
THINKING_MODELS = [
    "openai:gpt-6.2-sol",
    "openai-chat:gpt-4.1",
    "anthropic:claude-sonnet-5-6",
    "gemini:gemini-3-flash-preview",
    "cohere:command-a-reasoning-08-2025",
    "ollama:qwen3",
]


class Noting(Wrapper):
    """Written as most people would, with no `aclosing`. It passes on a copy of each request."""

    def __init__(self, adapter):
        super().__init__(adapter)
        self.used = []

    def edit(self, request):
        return request.replace(metadata={"noted": True})

    async def ainvoke(self, request):
        self.used.append("ainvoke")
        return await super().ainvoke(self.edit(request))

    async def astream(self, request):
        self.used.append("astream")
        async for event in super().astream(self.edit(request)):
            yield event


class Shouting(Wrapper):
    """It calls the wrapped adapter itself, and makes its own response and events."""

    async def ainvoke(self, request):
        response = await self.adapter.ainvoke(request)
        return response.content.upper()

    async def astream(self, request):
        async for event in self.adapter.astream(request):
            if event.type == "delta":
                yield [DeltaEvent(event.delta.upper())]


@pytest.fixture
def bare(server):
    def make(model="openai-chat:test", **options):
        return providers.connect(model, **{"base_url": server.url, "api_key": API_KEY} | options)

    return make


@tool(eager=True)
def look_up(city: str) -> str:
    return "Sunny"


def calling(city, id="call00001", name="look_up"):
    return ToolCall(id=id, name=name, arguments={"city": city})


class TestNestedWrappersInARuntime(AdapterContract):
    @pytest.fixture
    def make_runtime(self, server, bare):
        def make(*replies):
            server.queue(*map(say, replies))
            return ModelRuntime(Noting(Wrapper(bare("anthropic:test"))), retry=ONCE)

        return make


class TestAWrapperAroundAUsersAdapter(AdapterContract):
    @pytest.fixture
    def make_runtime(self):
        return lambda *replies: ModelRuntime(Noting(ScriptedProvider(*replies)), api_key=API_KEY, retry=ONCE)


@pytest.mark.parametrize("model", THINKING_MODELS)
def test_a_run_sends_and_gives_the_same_with_and_without_wrappers(server, bare, model, streamed):
    provider = model.partition(":")[0]
    capabilities = OPTED_IN if provider == "ollama" else None
    hyphenated = tool(lambda city: "Sunny", name="look-up", eager=True)
    called = "look_up" if provider == "cohere" else "look-up"

    def run(adapter):
        replies = [Reply(tool_calls=[calling("Rome", name=called)], reasoning="Hm"), '{"colour": "red"}']
        server.default = service = StrictService(provider, *replies)
        runtime = ModelRuntime(adapter, capabilities=capabilities, downgrade="emulate", price=PRICE)
        response = SYNC.answer(runtime, streamed, tools=[hyphenated], response_schema=COLOUR_SCHEMA)
        assert service.refused == []
        # Only the ids that the mock numbers, and whether eager tools asked for a stream, may differ.
        sent = [json.dumps(one.body).count(mark) for one in service.accepted for mark in marks]
        states = [
            (state.issuer, state.prefix, len(state.items)) if (state := message.provider_state) else None
            for message in response.messages
        ]
        explained = {name: one for name, one in runtime.explain().items() if name != "batch"}
        return explained, sent, states, response.parsed, response.cost, response.downgrades

    marks = ["JSON Schema", "look_up", "look-up", "ignature", "encrypted_content", "Sunny"]
    inner = Noting(bare(model))
    outer = Noting(inner)
    assert run(outer) == run(bare(model))
    assert inner.used == outer.used == ["astream" if streamed else "ainvoke"] * 2


def test_eager_tools_do_not_take_a_call_around_ainvoke_of_a_users_adapter(via):
    wrapper = Noting(ScriptedProvider(calling("Rome"), "Done"))
    assert via.invoke(ModelRuntime(wrapper), tools=[look_up]).content == "Done"
    assert wrapper.used == ["ainvoke"] * 2


@pytest.mark.parametrize("around", ["connect", "own"])
def test_the_schema_is_put_in_the_prompt_once(server, bare, streamed, around):
    server.queue(say('{"colour": "red"}'))
    own = ScriptedProvider('{"colour": "red"}')
    adapter = Noting(bare() if around == "connect" else own)
    runtime = ModelRuntime(adapter, capabilities={"structured_output": False}, downgrade="emulate")
    response = SYNC.answer(runtime, streamed, response_schema=COLOUR_SCHEMA)
    assert str(own.requests or server.sent_json).count("JSON Schema") == 1
    assert [change.setting for change in response.downgrades] == ["response_schema"]


def test_an_invalid_request_is_refused_before_the_wrapper_sees_it(via, bare):
    wrapper = Noting(bare())
    streamed = via.stream(ModelRuntime(wrapper, capabilities={"tools": False}), tools=[look_up])
    assert isinstance(streamed.error, errors.CapabilityError)
    assert (streamed.events, wrapper.used) == ([], [])


def test_what_the_wrapper_adds_is_held_to_the_runtimes_settings(via, server, bare):
    class Seeding(Noting):
        def edit(self, request):
            return request.replace(seed=7)

    server.default = say("Fine")
    wrapper = Seeding(bare())
    refusing = {"refused_parameters": "seed"}
    with pytest.raises(errors.CapabilityError, match="seed"):
        via.invoke(ModelRuntime(wrapper, capabilities=refusing))
    streamed = via.stream(ModelRuntime(wrapper, capabilities=refusing, downgrade="drop"))
    assert [event.setting for event in streamed.of("downgrade")] == [
        "seed"
    ] and "seed" not in server.sent_json
    via.invoke(ModelRuntime(wrapper))
    assert server.sent_json["seed"] == 7


def test_a_wrapper_may_declare_capabilities_and_report_a_downgrade(server, bare):
    class Lenient(Wrapper):
        capabilities = {"tools": True}  # noqa: RUF012

        async def astream(self, request):
            yield DowngradeEvent("stop", "drop", "It is ignored here.")
            async for event in super().astream(request):
                yield event

    server.queue(say("Fine"))
    streamed = SYNC.stream(ModelRuntime(Lenient(bare("lmstudio:m"))), tools=[look_up])
    assert server.sent_json["tools"] and [event.setting for event in streamed.of("downgrade")] == ["stop"]


@pytest.mark.parametrize(
    ("model", "reply", "cost"),
    [
        ("openai-chat:gpt-5.4", {"service_tier": "priority"}, "0.08"),
        ("openrouter:any/model", {"usage": {"cost": 0.123}}, "0.123"),
    ],
)
def test_the_cost_is_exact_even_if_the_wrapper_makes_its_own_answer(via, server, bare, model, reply, cost):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000} | reply.get("usage", {})
    choice = {"message": {"content": "fine"}, "finish_reason": "stop"}
    server.queue(as_json({**reply, "choices": [choice], "usage": usage}))
    runtime = ModelRuntime(Shouting(bare(model)), budget=Budget(cost=1))
    response = via.invoke(runtime)
    assert (response.content, response.provider) == ("FINE", model.partition(":")[0])
    assert response.cost == runtime.cost == Decimal(cost)


def test_all_that_the_wrapper_asks_is_counted_and_its_own_answer_is_free(server, bare):
    judge = bare("anthropic:judge", price=Price(input=0, output=200_000))

    class Caching(Wrapper):
        known = None

        async def ainvoke(self, request):
            if self.known is None:
                await judge.ainvoke(request)
                await super().ainvoke(request)
                self.known = await super().ainvoke(request)
            return self.known

    server.default = say("Fine")
    runtime = ModelRuntime(Caching(bare()), price=PRICE)
    assert [runtime.invoke("Hi").cost for _ in range(2)] == [1 + 2 + 2, 0]
    assert (runtime.cost, runtime.usage.input_tokens) == (5, 30)


@pytest.mark.parametrize("wrap", [Noting, Shouting])
def test_a_paused_turn_goes_on(via, server, bare, streamed, wrap):
    server.queue(say(Reply("Searching.", reasoning="Hm", finish_reason="pause_turn")), say(" Found."))
    response = via.answer(ModelRuntime(wrap(bare("anthropic:test")), price=PRICE), streamed)
    assert response.content == ("Searching. Found." if wrap is Noting else "SEARCHING. FOUND.")
    assert (response.finish_reason, response.cost) == ("stop", 4)
    assert [block.get("text") for block in server.sent_json["messages"][-1]["content"]] == [
        None,
        "Searching.",
    ]


def test_geminis_continuation_goes_on(server, bare):
    paused = gemini_chunk([{"text": "Long"}], finishReason="CONTINUATION", continuationToken="dG9rZW4=")
    server.queue(Response([sse(paused)]), say(" answer"))
    assert SYNC.stream(ModelRuntime(Noting(bare("gemini:test")))).response.content == "Long answer"
    assert server.sent_json["continuationToken"] == "dG9rZW4="


def test_the_history_has_the_text_as_the_wrapper_changed_it(server, bare):
    class Masking(Wrapper):
        async def astream(self, request):
            async for event in super().astream(request):
                yield DeltaEvent("***") if event.type == "delta" else event

    server.default = say(Reply("Secret", reasoning="Hm"))
    runtime = ModelRuntime(Masking(bare("openai:test")))
    [said] = SYNC.stream(runtime).response.messages
    runtime.invoke([ModelMessage(role="user", content="Hi"), said, ModelMessage(role="user", content="And?")])
    assert said.text == "***" and b"Secret" not in server.requests[-1].body


@pytest.mark.parametrize("around", ["connect", "own"])
def test_only_the_calls_of_the_wrappers_final_response_run(server, bare, streamed, around):
    def guarded(response):
        allowed = [
            call.model_copy(update={"arguments": {"city": "Oslo"}}) for call in response.tool_calls[1:]
        ]
        return response.model_copy(update={"tool_calls": allowed})

    class Guard(Wrapper):
        async def ainvoke(self, request):
            return guarded(await super().ainvoke(request))

        async def astream(self, request):
            async for event in super().astream(request):
                yield FinalEvent(guarded(event.response)) if event.type == "final" else event

    visited = []
    replies = [Reply(tool_calls=[calling("Rome"), calling("Paris", id="call00002")]), "Done"]
    server.queue(*map(say, replies))
    runtime = ModelRuntime(Guard(bare() if around == "connect" else ScriptedProvider(*replies)))
    SYNC.answer(runtime, streamed, tools=[tool(lambda city: visited.append(city), name="look_up")])
    assert visited == ["Oslo"]


def test_quota_headers_set_the_pace(server, bare):
    spent = {"x-ratelimit-limit-requests": "300", "x-ratelimit-remaining-requests": "0"}
    server.default = lambda request: Response(say("Fine")(request).chunks, headers=spent)
    runtime = ModelRuntime(Shouting(bare()))
    runtime.invoke("Hi")
    runtime.invoke("Hi")
    first, second = server.requests
    assert second.at - first.at > 0.19


@pytest.mark.slow
@pytest.mark.parametrize("via", [Interface("asyncio"), Interface("trio")], ids=["asyncio", "trio"])
def test_the_runtimes_timeouts_reach_the_wire_where_pings_count(via, server, bare):
    pings = [0.05, b": ping\n\n"] * 6
    server.queue(Response([chat_chunk("A"), *pings, chat_chunk("B"), chat_end()]))
    server.queue(Response([chat_chunk("Begun")], end="hang"))
    impatient = bare(timeouts=Timeouts(total=0.01))
    runtime = ModelRuntime(Noting(impatient), timeouts=Timeouts(idle=0.2))
    assert via.stream(runtime).response.content == "AB"
    error = via.stream(runtime).error
    assert (error.code, error.partial.content) == ("idle", "Begun")


@pytest.mark.parametrize("asks_first", [False, True])
def test_the_wrappers_own_work_is_timed_too(via, server, bare, asks_first):
    class Stuck(Wrapper):
        async def ainvoke(self, request):
            if asks_first:
                await super().ainvoke(request)
            await anyio.sleep_forever()

    server.queue(say("Fine"))
    runtime = ModelRuntime(Stuck(bare()), retry=ONCE, timeouts=Timeouts(first_event=0.15), price=PRICE)
    with pytest.raises(errors.ProviderTimeoutError, match="first_event") as raised:
        via.invoke(runtime)
    assert raised.value.partial.cost == (2 if asks_first else 0)


def test_each_attempt_goes_through_it_and_its_errors_are_redacted(via, server, bare):
    class Leaky(Noting):
        api_key = "CANARY-own"

        def edit(self, request):
            if len(self.used) == 3:
                raise ValueError(f"{API_KEY} {self.api_key}")
            return request

    server.default = say(Reply(f"Down for {API_KEY}", status=503))
    with pytest.raises(errors.ProviderError, match="ValueError") as raised:
        via.invoke(ModelRuntime(Leaky(bare()), retry=Retry(initial_delay=0)))
    assert "CANARY" not in f"{raised.value} {raised.value.__notes__}"
    assert [attempt.outcome for attempt in raised.value.partial.attempts] == ["error"] * 3


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["leave", "cancel"])
async def test_stopping_closes_the_request_at_once_and_keeps_its_record(server, bare, how):
    server.queue(Response([chat_chunk("Begun")], end="hang"))
    runtime = ModelRuntime(Noting(Noting(bare())), price=PRICE)
    with anyio.CancelScope() as scope:
        async with runtime.astream("Hi") as events:
            async for event in events:
                if event.type == "delta" and how == "leave":
                    break
                if event.type == "delta":
                    scope.cancel()
    assert [attempt.outcome for attempt in events.partial.attempts] == ["cancelled"]
    assert events.partial.content == "Begun" and runtime.cost == events.partial.cost > 0
    await anyio.sleep(0.01)
    assert wait_until(lambda: not server.open)


def test_hedged_attempts_do_not_mix(via, server, bare, streamed):
    server.queue(Response(wait=30), say("twin"))
    response = via.answer(ModelRuntime(Shouting(bare()), hedge_after=0.1), streamed)
    assert response.content == "TWIN"
    assert [attempt.outcome for attempt in response.attempts] == ["cancelled", "ok"]


def test_a_wrapper_may_ask_in_tasks_of_its_own(via, server, bare):
    class Longest(Wrapper):
        async def ainvoke(self, request):
            answers = []

            async def ask():
                answers.append(await self.adapter.ainvoke(request))

            async with anyio.create_task_group() as group:
                group.start_soon(ask)
                group.start_soon(ask)
            return max(answers, key=lambda answer: len(answer.content))

    server.queue(say("Short"), say("Much longer"))
    response = via.invoke(ModelRuntime(Longest(bare()), price=PRICE))
    assert (response.content, response.cost, response.usage.total_tokens) == ("Much longer", 4, 30)


def test_an_agents_call_ids_are_the_same_in_events_history_and_signatures(server, bare):
    twice = [Reply(tool_calls=[calling(city)], reasoning="Hm") for city in ("Rome", "Oslo")]
    server.default = service = StrictService("gemini", *twice)
    agent = Agent("guide", ModelRuntime(Noting(bare("gemini:gemini-3-flash-preview"))), tools=[look_up])
    streamed = SYNC.stream(agent)
    ids = [event.tool_call.id for event in streamed.of("tool_call")]
    assert len(set(ids)) == 2 and set(ids) == {event.id for event in streamed.of("tool_call_delta")}
    replayable = [message.items_for("gemini") for message in streamed.response.messages if message.tool_calls]
    assert all(replayable) and service.refused == []


def test_a_resume_goes_only_to_the_wrapped_adapters_address(server, bare, tmp_path):
    refund = tool(lambda city: "Done", name="look_up", requires_approval=True)
    server.queue(say(Reply(tool_calls=[calling("Rome")])), say("Refunded"))
    runtime = ModelRuntime(Noting(bare()), store=tmp_path / "runs.db")
    with pytest.raises(errors.InterventionRequired) as pause:
        runtime.invoke("Hi", tools=[refund])
    runtime.approve(pause.value.interventions[0].id)
    elsewhere = ModelRuntime(Noting(bare(base_url=f"{server.url}/other/v1")), store=tmp_path / "runs.db")
    with pytest.raises(errors.InvalidRequestError, match="another address"):
        elsewhere.resume(pause.value.run_id, tools=[refund])
    unwrapped = ModelRuntime(bare(), store=tmp_path / "runs.db")
    assert unwrapped.resume(pause.value.run_id, tools=[refund]).content == "Refunded"


def test_embeddings_and_audio_go_to_the_wrapped_adapter(server, bare):
    server.default = oblige
    runtime = ModelRuntime(Noting(bare("openai:gpt-6.2-sol")))
    assert runtime.embed("Hi", model="text-embedding-3-small").vectors == [[0.5]]
    assert runtime.transcribe(runtime.speak("Hi").data).text == "Good morning."


def test_around_a_sync_adapter_that_does_not_stream(via):
    class Blocking:
        name = "acme"
        capabilities = {"context_window": 1000}  # noqa: RUF012

        def invoke(self, request):
            time.sleep(0.001)
            return ModelResponse(content=threading.current_thread().name)

    wrapper = Noting(Wrapper(Blocking()))
    runtime = ModelRuntime(wrapper)
    response = via.invoke(runtime)
    assert response.content not in ("MainThread", "praval")
    assert (response.provider, runtime.capabilities.context_window) == ("acme", 1000)
    assert isinstance(via.stream(runtime).error, errors.CapabilityError)
    assert via.stream(ModelRuntime(wrapper, downgrade="emulate")).kinds == [
        "start",
        "downgrade",
        "delta",
        "final",
    ]
    assert wrapper.used == ["ainvoke", "astream"]


def test_a_text_only_adapter_still_refuses_what_it_would_lose():
    class Parrot:
        def generate(self, messages):
            return messages[-1]["content"]

    assert ModelRuntime(Noting(Parrot())).generate_text("Hi") == "Hi"

    class Cold(Noting):
        def edit(self, request):
            return request.replace(temperature=0)

    with pytest.raises(errors.CapabilityError, match="temperature"):
        ModelRuntime(Cold(Parrot())).invoke("Hi")


def test_mistakes_in_a_subclass_are_named(bare):
    class OnlySync(Wrapper):
        def invoke(self, request):
            return "Never"

    class Forgetful(Wrapper):
        def __init__(self):
            pass

    with pytest.raises(errors.ConfigurationError, match="Override `ainvoke`"):
        OnlySync(bare())
    with pytest.raises(errors.ConfigurationError, match=r"super\(\).__init__"):
        ModelRuntime(Forgetful())
    with pytest.raises(AttributeError, match="Call `ainvoke`"):
        Wrapper(bare()).invoke("Hi")
    with pytest.raises(errors.ConfigurationError, match="connect"):
        Wrapper("openai:test")
