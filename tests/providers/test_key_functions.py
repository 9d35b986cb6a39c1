"""An `api_key` that is a function."""

import contextvars
import functools
import itertools
import logging
import threading
import time
import traceback
import tracemalloc

import anyio
import pytest
from pydantic import SecretStr

from praval import Agent, Budget, ModelRequest, ModelRuntime, Price, Retry, Timeouts, errors, providers, tool
from praval._secrets import Secrets
from praval.models import ToolCall
from praval.providers import Wrapper
from praval.providers.key_function import MAX_THREADS
from praval.testing import Reply, ScriptedProvider
from tests.support.server import Response, as_json
from tests.support.speakers import say

DOWN = as_json({"error": {"message": "down"}}, 503)
ONCE = Retry(attempts=1)
VECTOR = as_json({"data": [{"index": 0, "embedding": [0.5]}]})


def key_in(request):
    names = ("authorization", "x-api-key", "x-goog-api-key")
    return "".join(request.headers.get(name, "") for name in names).removeprefix("Bearer ")


def keys_seen(server):
    return [key_in(request) for request in server.requests]


def refuse(request):
    return as_json({"error": {"message": f"The key {key_in(request)} is no good."}}, 401)


class Mint:
    """Gives a new key each time."""

    def __init__(self):
        self._numbers = itertools.count(1)
        self.asked = 0

    def __call__(self):
        number = next(self._numbers)
        self.asked += 1
        return f"CANARY-{number}."


def minted(*numbers):
    return [f"CANARY-{number}." for number in numbers]


@pytest.fixture(autouse=True)
def _answers(server):
    server.default = say("Fine")


async def later(key="the-key"):
    await anyio.sleep(0)
    return key


class AsyncVault:
    __hash__ = None

    async def __call__(self):
        return SecretStr("the-key")


FORMS = [lambda: "the-key\n", later, lambda: later(), functools.partial(later, "the-key"), AsyncVault()]


def test_any_kind_of_function_serves(via, server, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    for form in FORMS:
        via.invoke(connect(api_key=form))
    assert keys_seen(server) == ["the-key"] * len(FORMS)


def test_it_is_asked_before_each_attempt_on_each_protocol(server, connect, any_model, streamed):
    runtime = connect(any_model, api_key=Mint())
    server.queue(DOWN)
    list(runtime.stream("Hi")) if streamed else runtime.invoke("Hi")
    assert keys_seen(server) == minted(1, 2)


def test_jobs_hedges_fallbacks_agents_and_bare_adapters_ask_it(via, server, connect):
    mint = Mint()
    server.queue(VECTOR, Response(wait=5), say("Twin"), DOWN)
    via.call(connect("openai:text-embedding-3-small", api_key=mint), "embed", "Hi")
    assert via.invoke(connect(api_key=mint, hedge_after=0.05)).content == "Twin"
    via.invoke(connect(api_key="fixed", retry=ONCE, fallbacks=[connect(api_key=mint)]))
    with Agent("clerk", "openai-chat:test", base_url=server.url, api_key=mint) as agent:
        via.call(agent, "chat", "Hi")
    bare = providers.connect("openai-chat:test", base_url=server.url, api_key=mint)
    anyio.run(bare.ainvoke, ModelRequest(messages="Hi"))
    assert keys_seen(server) == [*minted(1, 2, 3), "fixed", *minted(4, 5, 6)]


@pytest.mark.anyio
async def test_it_sees_the_context_of_its_own_call(server, connect):
    user = contextvars.ContextVar("user")
    runtime = connect(api_key=user.get)

    async def ask(name):
        user.set(name)
        await runtime.ainvoke(name)

    async with anyio.create_task_group() as group:
        for name in ("ada", "bob", "cy"):
            group.start_soon(ask, name)
    assert keys_seen(server) == [request.json["messages"][0]["content"] for request in server.requests]


@pytest.mark.anyio
async def test_a_sync_one_that_hangs_holds_up_no_other_and_few_threads(connect):
    released = threading.Event()
    waiting = []

    def stuck():
        waiting.append(threading.current_thread())
        released.wait(10)
        return "late"

    runtime = connect(api_key=stuck)
    async with anyio.create_task_group() as group:
        for _ in range(MAX_THREADS + 10):
            group.start_soon(runtime.ainvoke, "Hi")
        try:
            with anyio.fail_after(5):
                while len(waiting) < MAX_THREADS:
                    await runtime.with_options(api_key=lambda: "quick").ainvoke("Hi")
                await runtime.with_options(api_key=lambda: "quick").ainvoke("Hi")
            assert len(waiting) == MAX_THREADS
        finally:
            released.set()


@pytest.mark.parametrize("function", [functools.partial(time.sleep, 0.3), anyio.sleep_forever])
def test_its_time_counts_and_nothing_is_charged(via, server, connect, function):
    runtime = connect(api_key=function, timeouts=Timeouts(total=0.03), price=Price(1, 1))
    with pytest.raises(errors.ProviderTimeoutError, match="api_key function did not finish") as raised:
        via.invoke(runtime)
    assert (server.requests, raised.value.code, runtime.cost) == ([], "total", 0)


@pytest.mark.anyio
async def test_a_cancel_while_it_is_asked_is_charged_nothing(connect):
    runtime = connect(api_key=anyio.sleep_forever, price=Price(1, 1))
    with anyio.move_on_after(0.02) as scope:
        await runtime.ainvoke("Hi")
    assert (scope.cancelled_caught, runtime.cost) == (True, 0)


@pytest.mark.parametrize("kind", [OSError, StopIteration, SystemExit, errors.RateLimitError])
def test_its_failure_is_located_and_not_quoted(via, server, connect, kind):
    secret = "CANARY-9"

    def broken():
        raise kind(secret)

    with pytest.raises(errors.AuthenticationError, match=r"raised \w+ \(.*\.py, line \d+\)") as raised:
        via.invoke(connect(api_key=broken))
    assert "CANARY" not in "".join(traceback.format_exception(raised.value))
    assert (server.requests, len(raised.value.partial.attempts)) == ([], 1)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (None, "not NoneType"),
        ("", "empty key"),
        (SecretStr(" \n"), "empty key"),
        ("CANARY\nx-admin: 1", "line break"),
        (b"CANARY", "not bytes"),
        ({"token": "CANARY"}, "not dict"),
    ],
)
def test_a_bad_value_is_refused_and_not_shown(server, connect, value, complaint):
    with pytest.raises(errors.ConfigurationError, match=f"api_key function.*{complaint}") as raised:
        connect(api_key=lambda: value).invoke("Hi")
    assert "CANARY" not in str(raised.value)
    assert server.requests == []


def test_an_adapter_object_refuses_a_function_that_nothing_would_call():
    with pytest.raises(errors.ConfigurationError, match="Nothing would call"):
        ModelRuntime(ScriptedProvider(), api_key=Mint())


# A refused key


@pytest.mark.parametrize("options", [{}, {"retry": ONCE}, {"hedge_after": 5}])
def test_a_401_asks_once_more_and_sends_again(via, server, connect, options):
    mint = Mint()
    server.queue(refuse)
    streamed = via.stream(connect(api_key=mint, **options))
    [retry] = streamed.of("retry")
    assert (retry.kind, retry.attempt, retry.delay, streamed.text) == ("retry", 2, 0, "Fine")
    assert "The key [redacted] is no good" in retry.error
    assert [attempt.error for attempt in streamed.response.attempts] == ["AuthenticationError", None]
    assert (keys_seen(server), mint.asked) == (minted(1, 2), 2)


def test_a_second_401_is_the_end(via, server, connect):
    mint = Mint()
    server.default = refuse
    with pytest.raises(errors.AuthenticationError, match=r"\[redacted\]"):
        via.invoke(connect(api_key=mint))
    assert (keys_seen(server), mint.asked) == (minted(1, 2), 2)


def test_the_new_key_uses_up_no_retry_and_serves_one_attempt(server, connect):
    server.queue(refuse, DOWN)
    connect(api_key=Mint(), retry=Retry(attempts=2, initial_delay=0)).invoke("Hi")
    assert keys_seen(server) == minted(1, 2, 3)


def test_the_same_key_is_not_sent_again(server, connect):
    server.queue(refuse)
    with pytest.raises(errors.AuthenticationError, match="gave the same key") as raised:
        connect(api_key=lambda: "stale-key").invoke("Hi")
    assert (raised.value.status, keys_seen(server)) == (401, ["stale-key"])


def test_a_function_that_fails_after_a_401_is_named_in_that_error(via, server, connect):
    server.queue(refuse)
    with pytest.raises(errors.AuthenticationError, match=r"no good.*raised IndexError") as raised:
        via.invoke(connect(api_key=["CANARY-1"].pop))
    assert (raised.value.status, raised.value.__context__) == (401, None)


def test_only_a_complaint_about_the_key_asks_again(server, connect):
    mint = Mint()
    server.queue(as_json({"error": {"message": "API key expired.", "status": "INVALID_ARGUMENT"}}, 400))
    server.queue(say("Fine"), as_json({"error": {"message": "Not in your region."}}, 403))
    runtime = connect("gemini:gemini-2.5-flash", api_key=mint)
    runtime.invoke("Hi")
    with pytest.raises(errors.AuthenticationError):
        runtime.invoke("Hi")
    assert (keys_seen(server), mint.asked) == (minted(1, 2, 3), 3)


def test_a_job_and_a_wrapped_model_are_sent_again_too(via, server, connect):
    mint = Mint()
    server.queue(refuse, VECTOR, refuse)
    via.call(connect("openai:text-embedding-3-small", api_key=mint), "embed", "Hi")
    wrapped = Wrapper(providers.connect("openai-chat:test", base_url=server.url, api_key=mint))
    with ModelRuntime(wrapped) as runtime:
        via.invoke(runtime)
    assert (keys_seen(server), mint.asked) == (minted(1, 2, 3, 4), 4)


def test_the_new_key_goes_to_no_fallback_and_keeps_to_the_budget(server, connect):
    server.queue(refuse, DOWN, DOWN, say("Spare"), refuse)
    retry = Retry(attempts=2, initial_delay=0)
    connect(api_key=Mint(), retry=retry, fallbacks=[connect(api_key=lambda: "spare")]).invoke("Hi")
    assert keys_seen(server) == [*minted(1, 2, 3), "spare"]
    with pytest.raises(errors.BudgetExceededError):
        connect(api_key=Mint(), budget=Budget(requests=1)).invoke("Hi")


@pytest.mark.slow
@pytest.mark.anyio
async def test_300_refusals_at_once_are_each_redacted_and_sent_again(server, connect):
    mint = Mint()
    all_have_asked = threading.Barrier(300)

    def refuse_the_first_wave(request):
        if key_in(request) not in minted(*range(1, 301)):
            return say("Fine")(request)
        all_have_asked.wait(30)
        return refuse(request)

    server.default = refuse_the_first_wave
    runtime = connect(api_key=mint)
    reasons = []

    async def ask():
        reasons.extend([event.error async for event in runtime.astream("Hi") if event.type == "retry"])

    async with anyio.create_task_group() as group:
        for _ in range(300):
            group.start_soon(ask)
    assert (len(reasons), len(server.requests), mint.asked) == (300, 600, 600)
    assert "CANARY" not in "".join(reasons)


# Redaction


def test_no_value_reaches_a_log_an_event_or_the_store(server, connect, caplog, tmp_path):
    @tool(requires_approval=True)
    def refund() -> str:
        return "Done"

    def echo_all(request):
        return as_json({"error": {"message": f"Seen: {keys_seen(server)}"}}, 503)

    caplog.set_level(logging.DEBUG)
    server.queue(refuse, echo_all, say(Reply(tool_calls=[ToolCall(id="c1", name="refund", arguments={})])))
    runtime = connect(api_key=Mint(), store=tmp_path / "store" / "runs.db")
    events = list(runtime.stream("Hi", tools=[refund]))
    stored = b"".join(file.read_bytes() for file in (tmp_path / "store").glob("runs.db*") if file.is_file())
    assert "Seen: ['[redacted]', '[redacted]']" in caplog.text and b"refund" in stored
    assert "CANARY" not in caplog.text + "".join(event.to_json() for event in events) + str(stored)


def test_a_wrappers_own_error_is_cleaned_of_a_later_key(server):
    class Careless(Wrapper):
        async def ainvoke(self, request):
            await super().ainvoke(request)
            raise ValueError(keys_seen(server))

    inner = providers.connect("openai-chat:test", base_url=server.url, api_key=Mint())
    with ModelRuntime(Careless(inner)) as runtime, pytest.raises(errors.ProviderError) as raised:
        runtime.invoke("Hi")
    assert "['[redacted]']" in str(raised.value)


def test_the_memory_of_keys_is_bounded():
    secrets = Secrets()
    tracemalloc.start()
    try:
        for number in range(5000):
            secrets.remember(f"token-{number}.")
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 20_000
    assert secrets.redact("token-4990.") == "[redacted]"
