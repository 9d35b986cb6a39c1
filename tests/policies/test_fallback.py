"""Falling back to another model, the circuit breaker, and hedging."""

import time

import anyio
import httpx
import pytest

from praval import Breaker, Budget, ModelRuntime, Retry, Timeouts, errors, tool
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import chat_chunk, chat_end, say
from tests.tools.test_tools import add, call, results, scripted

ONCE = Retry(attempts=1)
DOWN = Reply("Down", status=503)


def spare(*steps, **options):
    return ModelRuntime(ScriptedProvider(*steps, model="spare"), retry=ONCE, **options)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (say(DOWN), 3),
        (Response(wait=60), 3),
        (as_json({"error": "busy"}, 429), 3),
        (as_json({"error": "busy"}, 429, retry_after="60"), 1),
        (as_json({"error": {"code": "insufficient_quota"}}, 429), 1),
    ],
)
def test_errors_that_fall_back(via, server, connect, reply, requests):
    server.default = reply
    streamed = via.stream(connect(fallbacks=[spare("Spare here")], timeouts=Timeouts(first_event=0.15)))
    response, last = streamed.response, streamed.of("retry")[-1]
    assert streamed.text == "Spare here" and len(server.requests) == requests
    assert (last.kind, last.model, response.model, streamed.of("usage")[0].model) == (
        "fallback",
        *["spare"] * 3,
    )
    assert [attempt.outcome for attempt in response.attempts] == ["error"] * requests + ["ok"]


@pytest.mark.parametrize(
    "reply",
    [
        *(say(Reply("No", status=status)) for status in (400, 401)),
        as_json({"error": {"code": "context_length_exceeded"}}, 400),
        Response([chat_chunk("Begun"), b'data: {"error": {"code": 503}}\n\n']),
    ],
)
def test_errors_that_do_not(server, connect, reply):
    server.default = reply
    assert SYNC.stream(connect(fallbacks=[spare(pytest.fail)])).error.provider == "openai-chat"


def test_fallback_between_rounds_runs_no_tool_again_and_stays(via, server, new_server, connect, streamed):
    ran, other = [], new_server()
    server.queue(say(Reply(tool_calls=[call("note")], reasoning="Hm")), say(DOWN))
    other.queue(say(Reply(tool_calls=[call("note")])), say("Done"))
    runtime = connect("anthropic:test", retry=ONCE, fallbacks=[connect("gemini:test", base_url=other.url)])
    response = via.answer(runtime, streamed, tools=[tool(lambda: ran.append(1), name="note")])
    assert (response.provider, len(ran), len(server.requests)) == ("gemini", 2, 2)
    assert b"SIGNED-anthropic" not in other.requests[0].body


def test_each_candidate_is_held_to_its_own_profile(caplog):
    unfit = spare(pytest.fail, capabilities={"tools": False})
    lenient = spare("Fine", capabilities={"refused_parameters": "seed"}, downgrade="drop")
    response = scripted(DOWN, retry=ONCE, fallbacks=[unfit, lenient]).invoke("Hi", tools=[add], seed=1)
    assert [change.setting for change in response.downgrades] == [
        "seed"
    ] and "Cannot fall back" in caplog.text
    with pytest.raises(errors.RateLimitError) as raised:
        scripted(DOWN, retry=ONCE, fallbacks=[unfit, spare(Reply(status=429))]).invoke("Hi", tools=[add])
    assert "Not tried" in raised.value.__notes__[0] and "Down" in raised.value.__notes__[1]


def test_fallback_string_inherits_no_key_address_or_override(server, new_server, connect, monkeypatch):
    other = new_server().queue(say("Fine"))
    monkeypatch.setenv("OLLAMA_HOST", other.url)
    server.default = say(DOWN)
    runtime = connect(fallbacks="ollama:m", headers={"x-key": "CANARY-2"}, capabilities={"tools": True})
    assert runtime.generate_text("Hi") == "Fine" and "CANARY" not in str(other.requests[0].headers)
    with pytest.raises(errors.ProviderUnavailableError):
        runtime.invoke("Hi", tools=[add])
    with pytest.raises(errors.ConfigurationError, match="not meant for"):
        connect(
            fallbacks=["ollama:m"],
            http_client=httpx.AsyncClient(headers={"authorization": "x"}, verify=False),
        )


def test_breaker_skips_a_dead_provider_and_tries_it_again():
    first = ScriptedProvider(DOWN, DOWN, "Back", "Back")
    runtime = ModelRuntime(
        first, retry=ONCE, breaker=Breaker(2, cooldown=0.5), fallbacks=[spare(*["Spare"] * 9)]
    )
    assert [runtime.generate_text("Hi") for _ in range(5)] == ["Spare"] * 5 and len(first.requests) == 2
    time.sleep(0.5)
    assert [runtime.generate_text("Hi") for _ in range(2)] == ["Back"] * 2


def test_skipped_provider_is_still_the_last_resort():
    runtime = scripted(DOWN, "Back", retry=ONCE, breaker=Breaker(1), fallbacks=[spare("Spare", DOWN)])
    assert [runtime.generate_text("Hi") for _ in range(2)] == ["Spare", "Back"]


def test_hedge_wins_and_the_loser_is_cancelled(via, server, connect, streamed):
    loser = Reply(tool_calls=[call("add", a=100)])
    server.queue(lambda request: Response(say(loser)(request).chunks, wait=30))
    server.queue(say(Reply("Adding", [call("add", a=1)])), say("Done"))
    response = via.answer(connect(hedge_after=0.2), streamed, tools=[add])
    assert results(response) == ["2"] and [a.outcome for a in response.attempts] == ["cancelled", "ok", "ok"]
    assert response.attempts[0].charged.input_tokens > 0 and not response.usage.complete
    assert wait_until(lambda: not server.answering)


@pytest.mark.slow
def test_first_attempt_may_still_win(via, server, connect):
    server.queue(Response([0.3, chat_chunk("First"), chat_end()]), Response(wait=30))
    streamed = via.stream(connect(hedge_after=0.05))
    assert streamed.text == "First" and [event.kind for event in streamed.of("retry")] == ["hedge"]


@pytest.mark.slow
def test_no_hedge_once_output_has_come(via, server, connect):
    server.queue(Response([chat_chunk("A"), 0.4, chat_chunk("B"), chat_end()]))
    assert via.stream(connect(hedge_after=0.2)).text == "AB" and len(server.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "outcomes"),
    [
        (Response(status=503, wait=0.2), Response([0.4, chat_chunk("Fine"), chat_end()]), ["error", "ok"]),
        (Response([0.3, chat_chunk("Fine"), chat_end()]), say(DOWN), ["error", "ok"]),
        (Response(status=503, wait=0.3), say(DOWN), ["error", "error", "ok"]),
    ],
)
def test_one_racers_failure_does_not_end_the_race(via, server, connect, first, second, outcomes):
    server.queue(first, second, say("Fine"))
    streamed = via.stream(connect(hedge_after=0.1))
    assert streamed.text == "Fine" and [attempt.outcome for attempt in streamed.response.attempts] == outcomes


def test_hedge_keeps_to_the_budget():
    runtime = scripted(Reply("Slow", delay=0.1), pytest.fail, hedge_after=0.01, budget=Budget(requests=1))
    assert runtime.generate_text("Hi") == "Slow"


@pytest.mark.anyio
async def test_cancel_during_a_race_ends_both(server, connect):
    server.default = Response(wait=30)
    run = connect(hedge_after=0.01).prepare("Hi")
    async with anyio.create_task_group() as group:
        group.start_soon(run.aresult)
        while len(server.requests) < 2:
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert [attempt.outcome for attempt in run.partial.attempts] == ["cancelled"] * 2
    await anyio.sleep(0.05)
    assert wait_until(lambda: not server.open)


def test_budget_on_a_fallback_is_refused():
    second = ModelRuntime(ScriptedProvider(), budget=Budget(requests=1))
    with pytest.raises(errors.ConfigurationError, match="own budget"):
        ModelRuntime(ScriptedProvider(), fallbacks=[second])
