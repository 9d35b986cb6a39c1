"""What a wrapper takes out of an answer stays out, and what it spends elsewhere is counted."""

import pytest

from praval import Budget, ModelRuntime, Price, errors, providers
from praval.models import FinalEvent, ToolCall
from praval.providers import Wrapper
from praval.testing import Reply, ScriptedProvider
from praval.testing.prompts import WEATHER_TOOL
from tests.support.speakers import say


@pytest.fixture(params=["built-in", "own"])
def model(request, server):
    def giving(reply):
        if request.param == "own":
            return ScriptedProvider(reply)
        server.queue(say(reply))
        return providers.connect("openai-chat:test", base_url=server.url, api_key="k")

    return giving


class Without(Wrapper):
    def __init__(self, adapter, kind):
        super().__init__(adapter)
        self.kind = kind

    async def astream(self, request):
        async for event in super().astream(request):
            if event.type != self.kind:
                yield event


@pytest.mark.parametrize("around", [lambda inner: inner, Wrapper], ids=["alone", "nested"])
def test_text_whose_deltas_are_all_dropped_does_not_come_back_with_the_final_event(via, model, around):
    with ModelRuntime(around(Without(model(Reply("4711")), "delta"))) as runtime:
        streamed = via.stream(runtime)
    assert (streamed.text, streamed.response.content, streamed.response.messages[0].text) == ("", "", "")


def test_reasoning_that_is_dropped_does_not_come_back(via, model):
    with ModelRuntime(Without(model(Reply("Yes", reasoning="Secret")), "reasoning_delta")) as runtime:
        streamed = via.stream(runtime)
    assert (streamed.of("reasoning_delta"), streamed.response.reasoning, streamed.text) == ([], "", "Yes")


def test_text_that_a_wrapper_writes_into_the_final_event_is_the_answer(via, model):
    class Redacting(Wrapper):
        async def astream(self, request):
            async for event in super().astream(request):
                if event.type == "final":
                    event.response.content = event.response.content.replace("4711", "****")
                yield event

    with ModelRuntime(Redacting(model(Reply("pin 4711")))) as runtime:
        response = via.stream(runtime).response
    assert (response.content, response.messages[0].text) == ("pin ****", "pin ****")


def test_a_stream_that_is_made_from_a_whole_answer_keeps_its_text(via, model):
    class Whole(Wrapper):
        async def astream(self, request):
            yield FinalEvent(await super().ainvoke(request))

    with ModelRuntime(Whole(model(Reply("Hello")))) as runtime:
        assert via.stream(runtime).text == "Hello"


def test_a_turn_whose_calls_are_all_taken_out_is_an_empty_answer(via, model):
    class NoCalls(Wrapper):
        async def ainvoke(self, request):
            response = await super().ainvoke(request)
            return response.model_copy(update={"tool_calls": [], "finish_reason": "stop"})

    reply = Reply(tool_calls=[ToolCall(id="c", name=WEATHER_TOOL.name, arguments={"city": "Oslo"})])
    with ModelRuntime(NoCalls(model(reply))) as runtime:
        response = via.invoke(runtime, tools=[WEATHER_TOOL])
    assert (response.finish_reason, response.tool_calls) == ("stop", [])


def test_what_a_wrapper_spends_on_another_runtime_counts_against_the_budget(via, server):
    other = ModelRuntime(ScriptedProvider("One", "Two"), price=Price(input=100_000, output=200_000))

    class Routing(Wrapper):
        async def ainvoke(self, request):
            return await other.ainvoke(request)

    unused = providers.connect("openai:gpt-6.2-sol", base_url=server.url, api_key="k")
    runtime = ModelRuntime(Routing(unused), budget=Budget(cost=1, scope="runtime"))
    assert (via.invoke(runtime).cost, runtime.cost, runtime.usage.total_tokens) == (2, 2, 15)
    with pytest.raises(errors.BudgetExceededError):
        via.invoke(runtime)
