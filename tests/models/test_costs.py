"""Usage, cost and budgets."""

import random
from decimal import Decimal

import genai_prices
import pytest

from praval import Budget, ModelResponse, Price, Profile, errors, tool
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json
from tests.support.speakers import chat_chunk, say
from tests.tools.test_tools import add, call, continues, results, scripted

DOLLAR_A_TOKEN = Price(input=10**6, output=10**6)


def listed(model, provider, **tokens):
    return genai_prices.calc_price(genai_prices.Usage(**tokens), model, provider_id=provider).total_price


@pytest.mark.parametrize(
    ("model", "provider"), [("openai-chat:gpt-6.2-sol", "openai"), ("gemini:gemini-4-hydrogen", "google")]
)
def test_cost_comes_from_the_price_list(server, connect, model, provider):
    server.queue(as_json({"error": "busy"}, 503), say(Reply("Fine", input_tokens=1000, output_tokens=100)))
    response = (runtime := connect(model)).invoke("Hi")
    expected = listed(model.partition(":")[2], provider, input_tokens=1000, output_tokens=100)
    assert [attempt.cost for attempt in response.attempts] == [0, expected] and expected > 0
    assert response.cost == runtime.cost == ModelResponse.model_validate_json(response.model_dump_json()).cost


def test_runtime_total_respects_price_tiers(server, connect):
    rng, runtime = random.Random(2), connect("openai-chat:gpt-6.2-sol")
    sizes = [rng.choice([272_000, 272_001, 271_500, 5, 900_000]) for _ in range(300)]
    server.queue(*(say(Reply("Fine", input_tokens=size, output_tokens=rng.randrange(99))) for size in sizes))
    costs = [runtime.invoke("Hi").cost for _ in sizes]
    assert abs(runtime.cost - sum(costs)) < Decimal("1e-9") and runtime.usage.input_tokens == sum(sizes)


def test_own_price_and_cache_rates(server, connect):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 900}}
    server.default = as_json(
        {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}
    )
    price = {"input": 2, "output": 10, "cache_read": 0.1}
    for runtime in (connect(price=Price(**price)), connect(profiles=[Profile(price=price)])):
        assert runtime.invoke("Hi").cost == Decimal("0.00039")


@pytest.mark.parametrize("model", ["openai-chat:unheard-of", "vllm:gpt-6.2-sol"])
def test_unknown_price_is_none_and_refuses_a_money_budget(server, connect, model):
    server.queue(say("Fine"))
    assert (runtime := connect(model)).invoke("Hi").cost is None and runtime.cost is None
    with pytest.raises(errors.ConfigurationError, match="no known price"):
        connect(model, budget=Budget(cost=1)).astream("Hi")


def test_audio_is_never_priced_at_zero(server, connect):
    server.queue(as_json({"text": "Hi"}))
    assert connect("openai:whisper-1").transcribe(b"RIFF1234WAVE").cost is None


def test_attempt_without_usage_is_charged_an_estimate(server, connect):
    server.queue(Response([chat_chunk("x" * 400)], end="drop"), Response([chat_chunk("x" * 40)], end="hang"))
    runtime = connect(price=DOLLAR_A_TOKEN)
    [cut] = SYNC.stream(runtime, "word " * 200).error.partial.attempts
    assert (cut.outcome, cut.error, cut.usage.total_tokens) == ("error", "IncompleteStreamError", 0)
    assert cut.charged.output_tokens == 100 and 250 <= cut.charged.input_tokens < 270
    with runtime.stream("Hi") as events:
        next(events), next(events)
    [left] = events.partial.attempts
    assert left.outcome == "cancelled" and runtime.cost == cut.cost + left.cost > cut.cost


@pytest.mark.parametrize("budget", [Budget(tokens=30), Budget(cost=16), Budget(requests=2)])
def test_budget_stops_the_run_and_keeps_its_work(via, budget):
    runtime = scripted(*(call("add", a=n) for n in range(9)), budget=budget, price=DOLLAR_A_TOKEN)
    for first in (1, 3):  # Each run has its own.
        with pytest.raises(errors.BudgetExceededError) as raised:
            via.invoke(runtime, tools=[add])
        partial = raised.value.partial
        assert (
            results(partial) == [str(first), str(first + 1)]
            and partial.cost == 30
            and continues(partial.messages)
        )


@pytest.mark.parametrize("limit", [{"requests": 3}, {"tokens": 40}, {"cost": 45}])
def test_budget_of_a_whole_runtime(limit):
    runtime = scripted(*["Fine"] * 9, budget=Budget(scope="runtime", **limit), price=DOLLAR_A_TOKEN)
    outcomes = [type(result.error) for result in runtime.map(["Hi"] * 5, concurrency=1)]
    assert outcomes == [type(None)] * 3 + [errors.BudgetExceededError] * 2


def test_budget_spans_a_pause(tmp_path):
    tools, options = (
        [tool(add, requires_approval=True)],
        {"store": tmp_path / "db", "budget": Budget(requests=1)},
    )
    run_id = SYNC.stream(scripted(call("add", a=1), **options), tools=tools).response.run_id
    (runtime := scripted("Done", **options)).approve(runtime.pending()[0].id)
    with pytest.raises(errors.BudgetExceededError):
        runtime.resume(run_id, tools=tools)
    assert results(scripted("Done", store=tmp_path / "db").resume(run_id, tools=tools)) == ["2"]
