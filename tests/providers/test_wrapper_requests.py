"""The requests that a wrapper makes: what is sent, which one is the turn, and what they cost."""

import asyncio
import time

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from praval import (
    Budget,
    Limits,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelRuntime,
    Price,
    Profile,
    Retry,
    Telemetry,
    Timeouts,
    errors,
    providers,
    register_provider,
    tool,
)
from praval.models import DeltaEvent, FinalEvent, ToolCall, ToolCallEvent, Usage
from praval.providers import Wrapper
from praval.testing import Reply, ScriptedProvider
from praval.testing.prompts import WEATHER_TOOL
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say

PRICE = Price(input=100_000, output=200_000)
"""Each answer of the mocks costs two dollars."""
PAUSED = Reply("First. ", finish_reason="pause_turn")
WEATHER_CALL = Reply(tool_calls=[ToolCall(id="c", name=WEATHER_TOOL.name, arguments={"city": "Oslo"})])


@pytest.fixture
def bare(server):
    def make(model="anthropic:test", **options):
        return providers.connect(model, base_url=server.url, api_key="key-0123456789", **options)

    return make


@pytest.fixture(params=["built-in", "own"])
def model(request, server, bare):
    def giving(*replies):
        if request.param == "own":
            return ScriptedProvider(*replies)
        server.queue(*map(say, replies))
        return bare()

    return giving


class Editing(Wrapper):
    def __init__(self, adapter, edit):
        super().__init__(adapter)
        self.edit = edit

    async def ainvoke(self, request):
        self.edit(request)
        return await super().ainvoke(request)

    def astream(self, request):
        self.edit(request)
        return super().astream(request)


def redact(request):
    request.messages[0] = ModelMessage(role="user", content="[card]")


class Caching(Wrapper):
    known = None

    async def ainvoke(self, request):
        self.known = self.known or await super().ainvoke(request)
        return self.known.model_copy(deep=True)

    async def astream(self, request):
        self.known = self.known or [event async for event in super().astream(request)]
        yield self.known


class Buffering(Wrapper):
    async def astream(self, request):
        response = await super().ainvoke(request)
        yield [DeltaEvent(response.content), FinalEvent(response)]


class Routing(Wrapper):
    def __init__(self, adapter, other):
        super().__init__(adapter)
        self.other = other

    async def ainvoke(self, request):
        return await self.other.ainvoke(request)

    def astream(self, request):
        return self.other.astream(request)


class Judging(Wrapper):
    def __init__(self, adapter, **options):
        super().__init__(adapter)
        self.question = ModelRequest(messages="Is it safe?", **options)

    async def ainvoke(self, request):
        answer = await super().ainvoke(request)
        await super().ainvoke(self.question)
        return answer


def test_an_edit_in_place_is_sent_and_reaches_no_later_round(via, server, bare, streamed):
    def edit(request):
        redact(request)
        request.messages.insert(0, {"role": "system", "content": "Rules"})
        request.provider_options["anthropic"]["top_k"] += 1

    server.queue(say(Reply(tool_calls=[ToolCall(id="c", name="look")])), say("Done"))
    options = {"anthropic": {"top_k": 1}}
    look = tool(lambda: "Sunny", name="look")
    via.answer(
        ModelRuntime(Editing(bare(), edit)), streamed, "4111-1111", tools=[look], provider_options=options
    )
    assert [(sent.json["system"], sent.json["top_k"]) for sent in server.requests] == [("Rules", 2)] * 2
    assert not any(b"4111-1111" in sent.body for sent in server.requests)


def test_an_edit_in_place_reaches_no_retry_of_a_users_adapter(via):
    def edit(request):
        request.tools.append(WEATHER_TOOL)

    own = ScriptedProvider(Reply("Busy", status=503), "Done")
    via.invoke(ModelRuntime(Editing(own, edit), retry=Retry(initial_delay=0)))
    assert [request.tools for request in own.requests] == [[WEATHER_TOOL]] * 2


@pytest.mark.parametrize("kind", ["cache", "buffer", "route"])
def test_a_wrapper_sees_a_paused_turn_whole(via, server, bare, streamed, kind):
    wrappers = {"cache": Caching, "buffer": Buffering, "route": lambda inner: Routing(inner, bare())}
    server.queue(say(PAUSED), say("Second."))
    response = via.answer(ModelRuntime(wrappers[kind](bare())), streamed)
    assert (response.content, response.finish_reason) == ("First. Second.", "stop")
    assert (len(server.requests), response.usage.total_tokens) == (2, 30)


def test_a_continuation_is_retried_alone_and_needs_no_second_slot(via, server, bare, streamed):
    server.queue(say(PAUSED), as_json({"error": "busy"}, 529), say("Second."))
    runtime = ModelRuntime(Wrapper(bare()), retry=Retry(initial_delay=0), limits=Limits(concurrency=1))
    response = via.answer(runtime, streamed)
    assert response.content == "First. Second."
    assert [attempt.outcome for attempt in response.attempts] == ["ok", "error", "ok"]


@pytest.mark.parametrize("budget", [Budget(tokens=40), Budget(cost=5), Budget(requests=3)])
def test_a_budget_stops_continuations_as_it_does_without_a_wrapper(via, server, bare, budget):
    server.default = say(PAUSED)
    for adapter in (bare(), Wrapper(bare())):
        server.requests.clear()
        runtime = ModelRuntime(adapter, budget=budget, price=PRICE)
        with pytest.raises(errors.BudgetExceededError):
            via.invoke(runtime)
        assert (len(server.requests), runtime.cost) == (3, 6)


def test_each_continuation_has_its_own_time(server, bare):
    def slowly(reply):
        return lambda request: Response(say(reply)(request).chunks, wait=0.2)

    server.queue(slowly(PAUSED), slowly(PAUSED), slowly("Last."))
    runtime = ModelRuntime(Wrapper(bare()), timeouts=Timeouts(total=0.55))
    assert SYNC.stream(runtime).response.content == "First. First. Last."


def test_the_tool_choice_of_a_side_question_is_not_the_turns(via, model):
    wrapper = Judging(model("Paris", WEATHER_CALL), tools=[WEATHER_TOOL], tool_choice="required")
    assert via.invoke(ModelRuntime(wrapper)).content == "Paris"


def test_a_side_question_leaves_the_callers_tool_choice_in_force(via, model):
    with pytest.raises(errors.ToolChoiceError):
        via.invoke(
            ModelRuntime(Judging(model("No call", "Yes"))), tools=[WEATHER_TOOL], tool_choice="required"
        )


def test_a_wrapper_may_lift_the_tool_choice(via, model):
    class Lenient(Wrapper):
        async def ainvoke(self, request):
            return await super().ainvoke(request.replace(tool_choice="auto"))

    runtime = ModelRuntime(Lenient(model("No call")))
    assert via.invoke(runtime, tools=[WEATHER_TOOL], tool_choice="required").content == "No call"


def test_a_span_shows_what_was_sent_and_no_input_if_nothing_was(via, model, streamed):
    spans = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    telemetry = Telemetry(tracer_provider=provider, capture_content=True)
    runtime = ModelRuntime(Caching(Editing(model("Fine"), redact)), telemetry=telemetry)
    for _ in range(2):
        via.answer(runtime, streamed, "4111-1111")
    asked, cached = [span.attributes for span in spans.get_finished_spans() if span.name.startswith("chat")]
    assert "[card]" in asked["gen_ai.input.messages"] and "gen_ai.input.messages" not in cached


def test_a_wrappers_capabilities_win_over_connects_in_a_fallback_too(via, server, bare):
    class Priced(Wrapper):
        capabilities = {"price": PRICE}  # noqa: RUF012

    server.queue(say("Fine"))
    spare = Priced(bare(price=Price(input=1, output=1)))
    runtime = ModelRuntime(
        ScriptedProvider(Reply("Down", status=503)), fallbacks=[spare], retry=Retry(attempts=1)
    )
    assert via.invoke(runtime).attempts[-1].cost == 2


@pytest.mark.anyio
async def test_a_slow_reader_does_not_use_up_the_total(server, bare):
    server.queue(say("One two three"))
    async with ModelRuntime(Wrapper(bare()), timeouts=Timeouts(total=0.3)) as runtime:
        async for event in runtime.astream("Hi"):
            if event.type == "delta" and event.delta.startswith("One"):
                await anyio.sleep(0.35)
    assert event.response.content == "One two three"


def test_a_wrapper_that_never_waits_still_meets_the_total(via, bare):
    class Endless(Wrapper):
        async def astream(self, request):
            while True:
                time.sleep(0.01)
                yield "More"

    assert via.stream(ModelRuntime(Endless(bare()), timeouts=Timeouts(total=0.05))).error.code == "total"


def test_a_routed_answer_names_who_gave_it(via, server, bare, streamed):
    server.queue(say("Fine"))
    response = via.answer(ModelRuntime(Routing(bare(), bare("openai-chat:other"))), streamed)
    assert response.provider == "openai-chat"


@pytest.mark.parametrize("around", [lambda inner: inner, Wrapper], ids=["bare", "wrapped"])
def test_options_and_profiles_apply_under_a_registered_name(via, server, bare, around):
    register_provider("corporate", lambda model: around(bare(f"anthropic:{model}")))
    server.queue(say("Fine"))
    runtime = ModelRuntime("corporate:test", profiles=[Profile(provider="corporate", context_window=1234)])
    via.invoke(runtime, provider_options={"corporate": {"top_k": 3}, "anthropic": {"top_p": 0.5}})
    assert (server.sent_json["top_k"], server.sent_json["top_p"]) == (3, 0.5)
    assert runtime.capabilities.context_window == 1234


def test_a_replay_is_free(via, model, streamed):
    runtime = ModelRuntime(Caching(model("Fine")), price=PRICE)
    assert [via.answer(runtime, streamed).cost for _ in range(3)] == [2, 0, 0]


def test_a_side_question_is_counted(via, model):
    assert via.invoke(ModelRuntime(Judging(model("Paris", "Yes")), price=PRICE)).cost == 4


def test_a_direct_call_of_a_users_adapter_is_counted_beside_all_else(via, server, bare):
    class Constant:
        response = ModelResponse(content="Same", usage=Usage(input_tokens=10, output_tokens=5))

        async def ainvoke(self, request):
            return self.response

    class Mixed(Wrapper):
        async def ainvoke(self, request):
            await judge.ainvoke(request)
            await super().ainvoke(request)
            return await self.adapter.ainvoke(request)

    judge = bare(price=PRICE)
    server.default = say("Fine")
    runtime = ModelRuntime(Mixed(Constant()), price=PRICE)
    assert [via.invoke(runtime).cost for _ in range(2)] == [6, 6]


def test_a_users_adapter_that_asks_one_of_ours_is_counted_once(via, server, bare):
    class Delegating:
        async def ainvoke(self, request):
            return await bare().ainvoke(request)

    server.queue(say("Fine"))
    assert via.invoke(ModelRuntime(Wrapper(Delegating()), price=PRICE)).cost == 2


def test_a_wrapper_gets_the_exceptions_and_the_streamed_calls_of_a_users_adapter(via):
    class Own:
        capabilities = {"tools": True}  # noqa: RUF012

        async def astream(self, request):
            if not request.seed:
                raise KeyError("seed")
            yield ToolCallEvent(WEATHER_CALL.tool_calls[0])

    class Seeding(Wrapper):
        async def astream(self, request):
            try:
                yield [event async for event in super().astream(request)]
            except KeyError:
                yield [event async for event in super().astream(request.replace(seed=1))]

    response = via.stream(ModelRuntime(Seeding(Own())), tools=[WEATHER_TOOL]).response
    assert response.tool_calls == list(WEATHER_CALL.tool_calls)
    assert [attempt.outcome for attempt in response.attempts] == ["error", "ok"]


def test_a_worker_task_spends_the_budget_and_uses_the_runtimes_connections(server, model):
    """Only asyncio lets a task outlive the call that starts it."""

    class Queued(Wrapper):
        worker = None

        async def work(self):
            while True:
                self.answers.put_nowait(await super().ainvoke(await self.requests.get()))

        async def ainvoke(self, request):
            if self.worker is None:
                self.requests, self.answers = asyncio.Queue(), asyncio.Queue()
                self.worker = asyncio.create_task(self.work())
            self.requests.put_nowait(request)
            return await self.answers.get()

    async def main():
        budget = Budget(cost=5, scope="runtime")
        async with ModelRuntime(Queued(model("A", "B", "C")), price=PRICE, budget=budget) as runtime:
            assert [(await runtime.ainvoke("Hi")).cost for _ in range(3)] == [2, 2, 2]
            with pytest.raises(errors.BudgetExceededError):
                await runtime.ainvoke("Hi")
        assert await asyncio.to_thread(wait_until, lambda: not server.open)

    asyncio.run(main())


def test_a_wrapper_that_yields_inside_a_scope_is_told_so(via, model):
    class Careless(Wrapper):
        async def astream(self, request):
            with anyio.fail_after(5):
                async for event in super().astream(request):
                    yield event

    with pytest.raises(RuntimeError, match="yielded inside"):
        via.stream(ModelRuntime(Careless(model("One two"))))
