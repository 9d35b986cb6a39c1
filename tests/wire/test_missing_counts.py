"""What a reply did not count is estimated, and an attempt that was never served is free."""

from decimal import Decimal

import pytest

from praval import Budget, ModelResponse, Price, Retry, errors
from praval.testing import Reply
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import chat_chunk, gemini_chunk, say

LONG = "word" * 1000
"""A thousand tokens, by the estimate."""
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}


def chat(usage, content="Fine"):
    return as_json({"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage})


def charged(response):
    [attempt] = response.attempts
    return attempt.charged.input_tokens, attempt.charged.output_tokens, response.usage.complete


def test_zero_for_a_large_prompt(server, connect, any_model, streamed):
    server.queue(say(Reply(LONG, input_tokens=0, output_tokens=700)))
    inputs, outputs, complete = charged(SYNC.answer(connect(any_model), streamed, LONG))
    assert 1000 <= inputs < 1020 and (outputs, complete) == (700, False)


def test_zero_for_a_long_answer(server, connect, any_model, streamed):
    server.queue(say(Reply(LONG, input_tokens=700, output_tokens=0)))
    response = SYNC.answer(connect(any_model, price=Price(input=1, output=2)), streamed, LONG)
    assert charged(response) == (700, 1000, False) and response.cost == Decimal("0.0027")


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 5000}, (4000, 1000, False)),
        ({"total_tokens": 5000, "prompt_tokens": 0, "completion_tokens": 700}, (4300, 700, True)),
    ],
)
def test_total_gives_the_part_that_is_missing(server, connect, usage, expected):
    server.queue(chat(usage, LONG))
    assert charged(connect().invoke("Hi")) == expected


EARLY = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.000001}}
GEMINIS_EARLY = gemini_chunk([]) | {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 1}}


@pytest.mark.parametrize(
    ("model", "chunks"),
    [
        ("openai-chat:test", [sse(EARLY), chat_chunk(LONG), chat_chunk(finish="stop"), sse("[DONE]")]),
        ("openai-chat:test", [sse(EARLY), chat_chunk(LONG), sse("[DONE]")]),
        ("gemini:test", [sse(GEMINIS_EARLY), sse(gemini_chunk([{"text": LONG}], finishReason="STOP"))]),
    ],
)
def test_usage_before_the_finish_is_not_final(server, connect, model, chunks):
    server.queue(Response(chunks))
    response = SYNC.stream(connect(model, price=Price(input=1, output=2))).response
    assert charged(response) == (10, 1000, False) and response.cost == Decimal("0.00201")


def test_usage_just_before_the_end_marker_is_final(server, connect):
    server.queue(Response([chat_chunk("Hi"), sse(EARLY), sse("[DONE]")]))
    response = SYNC.stream(connect()).response
    assert charged(response) == (10, 1, True) and response.cost == Decimal("0.000001")


@pytest.mark.parametrize(
    ("model", "tool", "cost"),
    [
        ("gpt-4.1", "web_search_preview", None),
        ("gpt-4.1", "web_search", Decimal("0.0128")),
        ("gpt-5.4", "web_search_preview", Decimal("0.014")),
    ],
)
def test_preview_search_has_no_listed_fee_without_reasoning(server, connect, model, tool, cost):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    server.queue(as_json({"status": "completed", "output": [SEARCH], "usage": usage}))
    options = {"openai": {"tools": [{"type": tool}]}}
    assert connect(f"openai:{model}").invoke("Hi", provider_options=options).cost == cost


STATED = {"prompt_tokens": 10, "completion_tokens": 1, "cost": 0.01}


def test_dead_connection_is_free(server, connect):
    server.queue(chat(STATED), Response(raw=True, end="drop"), chat(STATED))
    runtime = connect("openrouter:acme/unlisted", budget=Budget(cost=5, scope="runtime"))
    runtime.invoke("Hi")
    response = runtime.invoke(LONG)
    assert [attempt.cost for attempt in response.attempts] == [0, Decimal("0.01")]
    assert runtime.cost == Decimal("0.02")


@pytest.mark.parametrize("end", ["clean", "hang"], ids=["cut", "cancelled"])
def test_budget_outlasts_an_attempt_that_lost_its_figure(server, connect, end):
    server.queue(Response([chat_chunk("Hel")], end=end))
    server.default = chat(STATED)
    budget = Budget(cost=0.02, scope="runtime")
    runtime = connect("openrouter:acme/unlisted", budget=budget, retry=Retry(attempts=1))
    if end == "clean":
        assert isinstance(SYNC.stream(runtime).error, errors.IncompleteStreamError)
    else:
        with runtime.stream("Hi") as events:
            next(event for event in events if event.type == "delta")
    assert [runtime.invoke("Hi").cost for _ in range(2)] == [Decimal("0.01")] * 2
    with pytest.raises(errors.BudgetExceededError, match=r"used \$0\.02"):
        runtime.invoke("Hi")
    assert runtime.cost is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("price", [{"input": 1, "output": 2}, Price(input=1, output=2)])
def test_whole_numbers_in_a_price_dump_quietly(server, connect, price):
    server.queue(say(Reply("Fine", input_tokens=1000, output_tokens=100)))
    response = connect(price=price).invoke("Hi")
    assert ModelResponse.model_validate(response.model_dump()).cost == Decimal("0.0012")
    assert ModelResponse.model_validate_json(response.model_dump_json()).cost == Decimal("0.0012")
