"""What `connect` gives: called directly, and given to a runtime."""

from contextlib import aclosing
from dataclasses import replace
from decimal import Decimal

import anyio
import pytest

from praval import (
    ModelRequest,
    ModelResponse,
    ModelRuntime,
    Price,
    Profile,
    Retry,
    Timeouts,
    errors,
    providers,
)
from praval.models import DeltaEvent, FinalEvent
from praval.policies.retry import RetryPolicy
from praval.providers import Wrapper
from praval.providers.adapter import AdapterSettings
from praval.providers.http import HttpAdapter
from praval.testing import Reply, ScriptedProvider
from praval.testing.contract import API_KEY, AdapterContract
from praval.testing.direct import DirectCaller
from tests.support.server import Response, wait_until
from tests.support.speakers import chat_chunk, say
from tests.support.strict.service import client_for
from tests.tools.test_tools import add

pytestmark = pytest.mark.anyio

ONCE = Retry(attempts=1)
HI = ModelRequest(messages="Hi")
DOWN = say(Reply("Down", status=503))
PRICE = Price(input=100_000, output=200_000)


@pytest.fixture
def bare(server):
    def make(model="openai-chat:test", **options):
        return providers.connect(model, **{"base_url": server.url, "api_key": API_KEY} | options)

    return make


class TestEveryProtocol(AdapterContract):
    @pytest.fixture
    def make_adapter(self, server, bare, any_model):
        def make(*replies):
            server.queue(*map(say, replies))
            return bare(any_model, capabilities={"tools": True, "structured_output": True})

        return make


async def test_the_suite_holds_an_adapter_that_is_called_directly_to_its_final_event():
    class NoFinal:
        async def astream(self, request):
            yield [DeltaEvent("Hello")]

    with pytest.raises(AssertionError, match="final"):
        await AdapterContract().test_answer(lambda *_: DirectCaller(NoFinal()), streamed=True)


async def test_it_tells_its_name_capabilities_and_cost(server, bare):
    server.queue(say("Fine"))
    async with bare("anthropic:test", price=PRICE) as adapter:
        response = await adapter.ainvoke(HI)
    assert (adapter.name, adapter.model, adapter.capabilities.tools) == ("anthropic", "test", True)
    assert adapter.explain()["price"].layer == "runtime override"
    assert response.cost == Decimal(2)
    assert API_KEY not in f"{adapter!r} {adapter.info!r}"


@pytest.mark.parametrize(
    ("request_", "cure"),
    [
        (HI.replace(top_k=3), "downgrade='drop'"),
        (HI.replace(tools=[add]), "ToolSpec"),
        (HI.replace(response_schema=int), "JSON Schema"),
        ("Hi", "ModelRequest"),
    ],
)
async def test_it_refuses_before_any_io(server, bare, request_, cure):
    adapter = bare(capabilities={"refused_parameters": "top_k"})
    with pytest.raises(errors.InvalidRequestError, match=cure):
        await adapter.ainvoke(request_)
    with pytest.raises(errors.InvalidRequestError, match=cure):
        adapter.astream(request_)
    assert server.connections == 0


async def test_a_downgrade_is_an_event_and_is_in_the_response(server, bare):
    server.queue(say("Fine"))
    async with bare(capabilities={"refused_parameters": "seed"}, downgrade="drop") as adapter:
        events = [event async for event in adapter.astream(HI.replace(seed=1))]
    assert [event.type for event in events] == ["downgrade", "delta", "usage", "final"]
    assert [change.setting for change in events[-1].response.downgrades] == ["seed"]


async def test_a_failure_has_the_text_and_the_cost_so_far(server, bare):
    server.queue(Response([chat_chunk("Begun")], end="hang"))
    async with bare(price=PRICE, timeouts=Timeouts(idle=0.05)) as adapter:
        with pytest.raises(errors.ProviderTimeoutError) as raised:
            [event async for event in adapter.astream(HI)]
    partial = raised.value.partial
    assert (partial.content, partial.finish_reason) == ("Begun", "incomplete")
    assert [attempt.outcome for attempt in partial.attempts] == ["error"] and partial.cost > 0


async def test_a_paused_turn_is_finished(server, bare):
    server.queue(say(Reply("Searching.", finish_reason="pause_turn")), say(" Found."))
    async with bare("anthropic:test") as adapter:
        response = await adapter.ainvoke(HI)
    assert (response.content, response.finish_reason) == ("Searching. Found.", "stop")
    assert (len(response.attempts), response.usage.total_tokens) == (2, 30)


async def test_a_turn_that_stays_paused_does_not_pass_for_a_whole_one(server, bare):
    server.default = say(Reply("More.", finish_reason="pause_turn"))
    async with bare("anthropic:test") as adapter:
        response = await adapter.ainvoke(HI)
    assert (response.finish_reason, response.raw_finish_reason) == ("other", "pause_turn")
    assert len(server.requests) == 17


async def test_closing_a_stream_closes_its_request(server, bare):
    server.queue(Response([chat_chunk("One")], end="hang"))
    async with bare() as adapter:
        async with aclosing(adapter.astream(HI)) as events:
            await anext(events)
        await anyio.sleep(0.01)
        assert wait_until(lambda: not server.open)


@pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # Trio says so of any generator.
async def test_a_stream_may_be_left_with_a_plain_break(server, bare):
    server.queue(Response([chat_chunk("One")], end="hang"))
    async with bare() as adapter:
        async for _ in adapter.astream(HI):
            break
        with anyio.fail_after(5):
            while server.open:
                await anyio.sleep(0.01)


async def test_a_runtime_closes_all_that_it_opened_and_nothing_else(server, bare):
    server.default = say("Fine")
    async with bare() as adapter, ModelRuntime(adapter) as lasting:
        await adapter.ainvoke(HI)
        await lasting.ainvoke("Hi")
        async with ModelRuntime(
            ScriptedProvider(Reply(status=503)), retry=ONCE, fallbacks=[Wrapper(adapter)]
        ) as brief:
            await brief.ainvoke("Hi")
            assert len(server.open) == 3
        await adapter.ainvoke(HI)
        await lasting.ainvoke("Hi")
        assert server.connections == 3
    await anyio.sleep(0.01)
    assert wait_until(lambda: not server.open)


@pytest.mark.parametrize("given_to", ["connect", "runtime"])
def test_it_sends_through_the_callers_client(server, given_to):
    client = {"http_client": client_for(say("Fine"))}
    adapter = providers.connect("vllm:test", base_url=server.url, **client if given_to == "connect" else {})
    assert ModelRuntime(adapter, **client if given_to == "runtime" else {}).generate_text("Hi") == "Fine"


def test_a_runtime_lays_its_settings_over_the_adapters_and_leaves_that_alone(bare):
    adapter = bare(
        capabilities={"context_window": 1000, "output_limit": 10}, profiles=[Profile(prefill=False)]
    )
    runtime = ModelRuntime(adapter, capabilities={"output_limit": 20}, profiles=[Profile(tools=False)])
    can = runtime.capabilities
    assert (can.context_window, can.output_limit, can.prefill, can.tools) == (1000, 20, False, False)
    assert (adapter.capabilities.output_limit, adapter.capabilities.tools) == (10, True)


@pytest.mark.parametrize(
    "unused", [{"base_url": "http://127.0.0.1"}, {"api_key": "k"}, {"headers": {"a": "b"}}]
)
def test_a_runtime_refuses_what_only_connect_could_use(bare, unused):
    with pytest.raises(errors.ConfigurationError, match="cannot apply"):
        ModelRuntime(bare(), **unused)


def test_as_a_fallback_it_keeps_its_own_settings_and_inherits_the_rest(server, bare):
    server.queue(Response(wait=30), say("Spare"))
    spare = bare(capabilities={"refused_parameters": "seed"}, downgrade="drop", price=PRICE)
    runtime = ModelRuntime(
        ScriptedProvider(*[Reply(status=503)] * 2),
        downgrade="error",
        retry=Retry(attempts=2, initial_delay=0),
        timeouts=Timeouts(first_event=0.2),
        fallbacks=[spare],
    )
    response = runtime.invoke("Hi", seed=1)
    assert (response.content, response.downgrades[0].setting) == ("Spare", "seed")
    assert [attempt.error for attempt in response.attempts][2:] == ["ProviderTimeoutError", None]
    assert response.attempts[-1].cost == Decimal(2)


def test_a_runtime_takes_a_policy(via, server, bare):
    server.queue(DOWN, say("Fine"))
    runtime = ModelRuntime(RetryPolicy(bare(), Retry(initial_delay=0)), retry=Retry(attempts=1), price=PRICE)
    assert via.stream(runtime).response.cost == runtime.cost == Decimal(2)
    assert len(server.requests) == 2


async def test_credentials_are_asked_for_at_each_attempt_with_the_body_in_sight(server, bare):
    adapter = bare()
    static = adapter.info.endpoint.credentials

    class Signing:
        secrets = static.secrets
        are_missing = False
        asked = 0

        async def headers_for(self, request):
            self.asked += 1
            return {"authorization": f"{self.asked}:{request.body.size}"}

    endpoint = replace(adapter.info.endpoint, credentials=Signing())
    signed = HttpAdapter(adapter.explain().target, AdapterSettings(), endpoint)
    server.queue(DOWN, say("Fine"))
    async with RetryPolicy(signed, Retry(initial_delay=0)) as retrying:
        await retrying.ainvoke(HI)
    size = len(server.requests[0].body)
    assert [request.headers["authorization"] for request in server.requests] == [f"1:{size}", f"2:{size}"]


@pytest.mark.parametrize("is_async", [True, False])
def test_a_users_adapter_may_yield_lists(via, is_async):
    items = [[DeltaEvent("One"), " two"], [], " three", [FinalEvent(ModelResponse(finish_reason="length"))]]

    class Native:
        async def astream(self, request):
            for item in items:
                yield item

    class Sync:
        def stream(self, request):
            yield from items

    streamed = via.stream(ModelRuntime(Native() if is_async else Sync()))
    assert [event.delta for event in streamed.of("delta")] == ["One", " two", " three"]
    assert streamed.response.finish_reason == "length"
