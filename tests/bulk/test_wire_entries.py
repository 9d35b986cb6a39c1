"""What goes into a provider's batch, and how each of its results is read."""

import base64
import json
import random
import stat
from decimal import Decimal

import pytest

from praval import ModelRuntime
from praval.errors import (
    CapabilityError,
    ContextWindowError,
    IncompleteAnswerError,
    InvalidRequestError,
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
    QuotaExceededError,
    RateLimitError,
    RequestRejectedError,
)
from praval.models import ContentPart, Price, ToolCall, ToolSpec
from praval.providers import Wrapper
from praval.providers import connect as adapter_for
from praval.runtime.errands import batch_api_of
from praval.testing import Reply, ScriptedProvider
from tests.bulk.services import MODELS, NO_RESULT
from tests.bulk.wire_steps import steps_for as steps_for
from tests.support.speakers import say

pytestmark = pytest.mark.anyio

every_provider = pytest.mark.parametrize("provider", MODELS)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # test_wire_steps.py has the I/O, on both.


@every_provider
async def test_an_entry_is_the_ordinary_request_and_its_answer_costs_half(steps_for, server, provider):
    reply = Reply('{"city": "Pärnu"}', input_tokens=1000, output_tokens=200)
    steps = steps_for(provider, {"answer": lambda entry: reply, "chat": say(reply)})
    options = {"response_schema": SCHEMA, "max_output_tokens": 500}
    prompt = 'Where?\n"Here"\u2028'
    ordinary = await steps.runtime.ainvoke(prompt, **options)
    sent = server.sent_json

    [batched] = await steps.run([prompt], **options)

    [batch] = steps.service.batches.values()
    assert batch.entries[0].body == sent
    assert (batched.content, batched.usage) == (ordinary.content, ordinary.usage)
    assert batched.messages == ordinary.messages
    assert batched.cost * 2 == ordinary.cost > 0
    assert steps.service.refused == []


async def test_a_model_with_no_listed_batch_price_costs_half_too(steps_for):
    steps = steps_for("gemini", {"chat": say("Hi")}, model="gemini:gemini-3.7-flash")
    [batched] = await steps.run(["Hi"])
    assert batched.cost * 2 == (await steps.runtime.ainvoke("Hi")).cost > 0


async def test_a_price_of_the_users_own_is_not_halved(steps_for):
    [response] = await steps_for("openai", price=Price(input=1, output=2)).run(["Hi"])
    assert response.cost == Decimal("0.00002")


@every_provider
async def test_each_failed_entry_has_the_error_of_an_ordinary_call_and_costs_nothing(steps_for, provider):
    answers = {
        "good": "Fine.",
        "bad": Reply("No such value, CANARY-1.", status=400),
        "long": Reply("prompt is too long: 300000 tokens > 200000 maximum", status=400),
        "busy": Reply("Slow down.", status=429),
        "down": Reply("Oops.", status=500),
    }
    steps = steps_for(provider, {"answer": lambda entry: answers[entry.prompt]})
    good, *errors = await steps.run(list(answers))

    assert good.content == "Fine."
    kinds = [RequestRejectedError, ContextWindowError, RateLimitError, ProviderUnavailableError]
    assert [type(error) for error in errors] == kinds
    assert [error.status for error in errors] == [400, 400, 429, 500]
    assert {(error.provider, error.partial.cost) for error in errors} == {(provider, 0)}
    assert "No such value" in str(errors[0])
    assert "CANARY" not in str(errors[0])
    assert (steps.status.state, steps.status.succeeded, steps.status.failed) == ("completed", 1, 4)


@every_provider
async def test_an_unreadable_or_missing_result_spoils_no_other(steps_for, provider):
    answers = {"good": "Fine.", "odd": dict.fromkeys(["choices", "output", "content", "candidates"], 7)}
    steps = steps_for(provider, {"answer": lambda entry: answers.get(entry.prompt, NO_RESULT)})
    good, odd, missing = await steps.run(["good", "odd", "missing"])
    assert good.content == "Fine."
    assert isinstance(odd, InvalidResponseError)
    assert odd.partial.cost > 0  # It may have been billed.
    assert (type(missing), missing.code) == (InvalidResponseError, "batch_result_missing")


@every_provider
async def test_an_expired_batch_keeps_the_answers_that_its_provider_keeps(steps_for, provider):
    steps = steps_for(provider)
    steps.service.expire_next(finished=1)
    first, second = await steps.run(["one", "two"])
    assert steps.status.state == "expired"
    assert (type(second), second.code) == (ProviderTimeoutError, "batch_expired")
    if provider == "gemini":
        assert first.code == "batch_expired"
    else:
        assert first.content == "Re: one"
        assert second.partial.cost == 0


@every_provider
async def test_a_batch_that_fails_whole_gives_each_entry_its_reason(steps_for, provider):
    steps = steps_for(provider)
    steps.service.fail_next("This model has no batches, CANARY-1.\x1b[2J")
    [error] = await steps.run(["one"])
    assert isinstance(error, RequestRejectedError)
    assert "This model has no batches" in str(error)
    assert not any(word in f"{error} {steps.status}" for word in ("CANARY", "\x1b"))


async def test_a_full_queue_names_its_cure(steps_for):
    steps = steps_for("openai")
    steps.service.fail_next("Enqueued token limit reached.", "token_limit_exceeded")
    [error] = await steps.run(["one"])
    assert isinstance(error, QuotaExceededError)
    assert "batch_max_requests" in str(error)


@every_provider
async def test_calls_cut_answers_and_downgrades_come_as_they_do_otherwise(steps_for, provider):
    call = ToolCall(id="call_1", name="find", arguments={"city": "Oslo"})
    answers = {"call": Reply(tool_calls=[call]), "cut": Reply("Half", finish_reason="length")}
    options = {
        "capabilities": {"refused_parameters": "seed"},
        "downgrade": "drop",
        "model": f"{provider}:other",
    }
    steps = steps_for(provider, {"answer": lambda entry: answers[entry.prompt]}, **options)
    called, cut = await steps.run(list(answers), tools=[ToolSpec(name="find", parameters=SCHEMA)], seed=1)
    assert called.tool_calls == [call]
    assert (cut.content, cut.finish_reason) == ("Half", "length")
    assert [change.setting for change in cut.downgrades] == ["seed"]


async def test_a_paused_turn_is_no_answer(steps_for):
    steps = steps_for("anthropic", {"answer": lambda entry: Reply("Searching", finish_reason="pause_turn")})
    [error] = await steps.run(["one"])
    assert isinstance(error, IncompleteAnswerError)
    assert error.partial.cost > 0


async def test_anthropic_gets_no_stream_and_the_version_that_every_entry_can_have(steps_for):
    steps = steps_for("anthropic", model="anthropic:claude-haiku-4-5")
    with steps.api.new_file(steps.path) as file:
        file.add(steps.entry("a-0", "Long", max_output_tokens=60_000))
        file.add(steps.entry("a-1", "Warm", temperature=0.5))
        file.add(steps.entry("a-2", "Plain"))
        status = await steps.api.submit(file, await steps.api.stage(file, "a"))
    batch = steps.service.batches[status.id]
    assert batch.headers["anthropic-version"] == "2023-06-01"
    assert (await steps.wait(status)).succeeded == 3


@every_provider
async def test_a_full_file_is_within_the_limit_to_the_byte(steps_for, provider):
    rng = random.Random(14)
    prompts = ["é" * rng.randrange(1, 60) for _ in range(5)]
    measure = steps_for(provider)
    with measure.api.new_file(measure.path) as file:
        for number, prompt in enumerate(prompts):
            file.add(measure.entry(f"a-{number}", prompt))
        file.finish()
        size = measure.path.stat().st_size
        assert stat.S_IMODE(measure.path.stat().st_mode) == 0o600
    assert not measure.path.exists()

    for limits, fitting in (
        ({"batch_max_bytes": size}, 5),
        ({"batch_max_bytes": size - 1}, 4),
        ({"batch_max_requests": 2}, 2),
    ):
        steps = steps_for(provider, {"most_bytes": limits.get("batch_max_bytes")}, capabilities=limits)
        with steps.api.new_file(steps.path) as file:
            for number, prompt in enumerate(prompts):
                entry = steps.entry(f"a-{number}", prompt)
                if file.has_room_for(entry):
                    file.add(entry)
            await steps.api.submit(file, await steps.api.stage(file, "a"))
        assert steps.service.submitted.total() == fitting


async def test_large_media_is_written_whole(steps_for):
    image = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(700_001)
    messages = [{"role": "user", "content": [ContentPart.image(image)]}]
    written = json.loads(steps_for("anthropic").entry("a", messages).written)
    assert base64.b64decode(written["params"]["messages"][0]["content"][0]["source"]["data"]) == image


async def test_what_no_batch_could_hold_is_refused_unsent(steps_for, server):
    steps = steps_for("openai", capabilities={"batch_max_bytes": 500})
    with pytest.raises(CapabilityError, match="at most 500"):
        steps.entry("a", "word " * 100)
    with pytest.raises(InvalidRequestError, match="64"):
        steps.entry("a b", "Hi")
    with pytest.raises(CapabilityError, match="top_k"):
        steps.entry("a", "Hi", top_k=3)
    assert server.requests == []


@pytest.mark.parametrize(
    ("model", "cure"),
    [
        ("azure:gpt-6.2-sol", "Use the provider openai"),
        ("bedrock:anthropic.claude-sonnet-5-6", "Use the provider openai"),
        ("cohere:command-a", "Use the provider openai"),
        ("groq:openai/gpt-oss-20b", "capabilities="),
        ("vllm:qwen3", "capabilities="),
    ],
)
def test_a_model_without_a_batch_api_says_so_before_and_when_it_is_asked(connect, server, model, cure):
    runtime = connect(model)
    assert runtime.explain()["batch"].value is False
    with pytest.raises(CapabilityError, match=cure):
        batch_api_of(runtime.assembly.setup)
    assert server.requests == []


def test_an_adapter_or_a_wrapper_of_the_users_own_is_never_passed_by(server):
    wrapped = Wrapper(adapter_for(MODELS["openai"], base_url=server.url, api_key="k"))
    for adapter, cause in ((wrapped, "wrapper"), (ScriptedProvider("Hi"), "no batch API")):
        with ModelRuntime(adapter) as runtime, pytest.raises(CapabilityError, match=cause):
            batch_api_of(runtime.assembly.setup)


@every_provider
async def test_a_result_that_is_damaged_anywhere_gives_an_answer_or_our_own_error(steps_for, provider):
    steps = steps_for(provider)
    _, status = await steps.submit(["one"])
    [[(id, raw)]] = [results async for results in steps.api.results(await steps.wait(status))]
    rng = random.Random(provider)
    failures = 0
    for _ in range(100):
        result = json.loads(raw)
        holder = result
        key = rng.choice(list(holder))
        while isinstance(holder[key], dict) and holder[key] and rng.random() < 0.7:
            holder = holder[key]
            key = rng.choice(list(holder))
        holder[key] = rng.choice([None, 7, "text", [], [1], {}, {"code": []}])
        try:
            steps.api.decode(steps.prepared[id], json.dumps(result).encode())
        except ProviderError:
            failures += 1
    assert 0 < failures < 100
