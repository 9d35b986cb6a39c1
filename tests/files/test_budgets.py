"""Budgets with hosted tools, and with histories that hold uploads and what such tools gave."""

import anyio
import pytest

from praval import (
    Budget,
    CodeExecution,
    ContentPart,
    FileSearch,
    ImageGeneration,
    ModelMessage,
    ModelRuntime,
    Price,
    WebFetch,
    WebSearch,
)
from praval.models import Citation, HostedCall, Logprob, UnknownContent
from praval.testing import Reply, ScriptedProvider
from tests.support.metered import Metered, burst

ALL_HOSTED = [WebSearch(), WebFetch(), CodeExecution(), FileSearch(["vs_1"]), ImageGeneration()]
SEARCH_TOKENS = 30_000


def searcher(**amounts):
    model = Metered(inputs=SEARCH_TOKENS, wait=0.005)
    model.capabilities |= {"hosted_tools": ["web_search"], "context_window": 8000, "output_limit": 100}
    budget = Budget(scope="runtime", **amounts)
    return model, ModelRuntime(model, budget=budget, price=Price(input=1, output=1))


@pytest.mark.anyio
@pytest.mark.parametrize("amounts", [{"tokens": 200_000}, {"cost": 0.2}])
async def test_a_burst_of_searches_passes_the_budget_by_one_request_at_most(amounts):
    _, runtime = searcher(**amounts)
    await burst(runtime, 40, "Hi", tools=[WebSearch()], max_output_tokens=10)
    assert 200_000 <= runtime.usage.total_tokens < 200_000 + SEARCH_TOKENS + 10


@pytest.mark.anyio
@pytest.mark.parametrize(("max_uses", "at_once"), [(1, 7), (4, 2)])
async def test_max_uses_says_how_much_is_reserved(max_uses, at_once):
    model, runtime = searcher(tokens=100_000)
    model.is_open = False
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(
                lambda: runtime.ainvoke("Hi", tools=[WebSearch(max_uses=max_uses)], max_output_tokens=10)
            )
        await model.until_asked(at_once)
        await anyio.sleep(0.02)
        assert len(model.prompts) == at_once
        group.cancel_scope.cancel()


@pytest.mark.parametrize("scope", ["runtime", "tenant"])
def test_every_kind_of_tool_and_part_can_be_forecast(tmp_path, scope):
    rich = Reply(
        "Found.",
        citations=[Citation(url="https://example.com")],
        media=[ContentPart.image(b"\x89PNG....")],
        hosted_calls=[HostedCall(name="web_search", result=["a page"])],
        logprobs=[Logprob("Found.", -0.1)],
        unknown_content=[UnknownContent(kind="new")],
    )
    runtime = ModelRuntime(
        ScriptedProvider(rich, "Fine."),
        capabilities={"buckets": "gs"},
        budget=Budget(cost=5, scope=scope),
        price=Price(input=1, output=1),
        store=tmp_path / "db",
        tenant="a",
    )
    history = [ModelMessage(role="user", content=["Search.", ContentPart.file("gs://reports/q3.pdf")])]
    history += runtime.invoke(history, tools=ALL_HOSTED).messages
    history.append(ModelMessage(role="user", content="Go on."))
    assert runtime.generate_text(history, tools=ALL_HOSTED) == "Fine."
    assert runtime.count_tokens(history).tokens > 10_000
