"""A user's adapter, wrapper or HTTP client, whose answers may depend on what no request shows."""

from contextvars import ContextVar

import httpx
import pytest
from pydantic import SecretStr

from praval import Agent, ModelRuntime, errors
from praval.providers import Wrapper, connect
from praval.testing import ScriptedProvider, recording
from tests.cache.test_keys import everything_in
from tests.support.interfaces import SYNC
from tests.support.speakers import say


class Greeter:
    def __init__(self, cache_key, api_key="CANARY-1"):
        self.cache_key = cache_key
        self.api_key = api_key

    def invoke(self, request):
        return f"Hello, {request.deps}."


def test_an_adapter_without_a_cache_key_is_asked_each_time_with_one_warning(cache, caplog):
    class Repeater:
        def __init__(self, times):
            self.times = times

        def invoke(self, request):
            return request.deps * self.times

    def answer(times, deps):
        return ModelRuntime(Repeater(times), cache=cache).generate_text("Hi", deps=deps)

    assert [answer(1, "a"), answer(1, "b"), answer(2, "b")] == ["a", "b", "bb"]
    [warning] = caplog.messages
    assert "Repeater has no `cache_key`" in warning


def test_a_wrapper_does_not_take_the_cache_key_of_what_it_wraps(cache):
    user = ContextVar("user")

    class Personal(Wrapper):
        async def ainvoke(self, request):
            return await super().ainvoke(request.replace(messages=f"I am {user.get()}."))

    echo = ScriptedProvider(lambda request: request.messages[-1].text, repeat=True)
    runtime = ModelRuntime(Personal(echo), cache=cache)
    for name in "ab":
        user.set(name)
        assert runtime.generate_text("Who am I?") == f"I am {name}."


def test_adapters_are_told_apart_by_class_cache_key_api_key_and_metadata(cache):
    def is_cached(adapter, **fields):
        return ModelRuntime(adapter, cache=cache).invoke("Hi", **fields).cached

    assert [is_cached(Greeter("CANARY-a")), is_cached(Greeter("CANARY-a"))] == [False, True]
    assert not is_cached(Greeter(2))
    assert not is_cached(Greeter("CANARY-a", api_key="CANARY-2"))
    assert not is_cached(Greeter("CANARY-a"), metadata={"language": "no"})
    assert not is_cached(type("Greeter", (Greeter,), {"__module__": "elsewhere"})("CANARY-a"))
    cache.close()
    assert b"CANARY" not in everything_in(cache.path)


def test_a_cache_key_may_be_a_function_of_the_request(via, cache):
    runtime = ModelRuntime(Greeter(lambda request: request.deps), cache=cache)
    responses = [via.invoke(runtime, deps=name) for name in "aba"]
    assert [(one.content, one.cached) for one in responses] == [
        ("Hello, a.", False),
        ("Hello, b.", False),
        ("Hello, a.", True),
    ]


def test_a_cache_key_that_only_a_repr_could_write_is_refused(cache):
    with pytest.raises(errors.ConfigurationError, match=r"Greeter\.cache_key .* Give a string"):
        ModelRuntime(Greeter(SecretStr("a")), cache=cache).invoke("Hi")


@pytest.mark.parametrize("make", [SecretStr, lambda _: object()], ids=["secret", "object"])
@pytest.mark.parametrize("field", ["metadata", "provider_options"])
def test_objects_that_an_adapter_may_read_are_never_taken_to_be_equal(field, make, cache):
    runtime = ModelRuntime(ScriptedProvider("For a", "For b"), cache=cache)
    answers = [runtime.generate_text("Hi", **{field: {"scripted": {"user": make(name)}}}) for name in "ab"]
    assert answers == ["For a", "For b"]


def test_a_text_only_adapter_under_an_agent(cache):
    class Counter:
        cache_key = 1
        calls = 0

        def generate(self, messages):
            self.calls += 1
            return str(self.calls)

    runtime = ModelRuntime(Counter(), cache=cache)
    for _ in range(2):
        agent = Agent("a", runtime, cache=True)
        assert [agent.chat("Hi"), agent.chat("More")] == ["1", "2"]


class Signed(Wrapper):
    def __init__(self, adapter, signature):
        super().__init__(adapter)
        self.cache_key = signature

    async def ainvoke(self, request):
        response = await super().ainvoke(request)
        return response.model_copy(update={"content": f"{response.content} {self.cache_key}"})


def test_what_a_wrapper_gave_is_kept_for_that_wrapper_and_that_method_alone(cache):
    model = ScriptedProvider("One", "Two", "Three", "Four")
    runtime = ModelRuntime(Signed(model, "A"), cache=cache)
    assert SYNC.stream(runtime).text == "One"
    assert runtime.generate_text("Hi") == "Two A"
    assert ModelRuntime(Signed(model, "B"), cache=cache).generate_text("Hi") == "Three B"
    assert ModelRuntime(model, cache=cache).generate_text("Hi") == "Four"
    assert [SYNC.stream(runtime).text, runtime.generate_text("Hi")] == ["One", "Two A"]


def test_under_a_wrapper_settings_count_that_are_not_sent(numbered, cache):
    with ModelRuntime(Signed(connect("vllm:test", base_url=numbered.url), "A"), cache=cache) as runtime:
        responses = [runtime.invoke("Hi", provider_options={"openai": {"user": user}}) for user in "aba"]
    assert [one.cached for one in responses] == [False, False, True]


def test_a_recording_names_the_adapter_that_it_cannot_hold(path):
    runtime = ModelRuntime(Greeter(None))
    with (
        pytest.raises(errors.CacheError, match="Greeter has no `cache_key`"),
        recording(path, record=True) as cache,
    ):
        runtime.with_options(cache=cache).invoke("Hi")


async def ask_as(user, server, cache, cache_key=None):
    async with httpx.AsyncClient(headers={"x-user": user}, verify=False) as client:
        client.cache_key = cache_key
        runtime = ModelRuntime("vllm:test", base_url=server.url, http_client=client, cache=cache)
        response = await runtime.ainvoke("Who am I?")
    return response.content, response.cached


@pytest.mark.anyio
async def test_the_login_of_a_callers_client_is_shared_only_by_its_cache_key(server, cache):
    server.default = lambda request: say(request.headers["x-user"])(request)
    assert [await ask_as(user, server, cache) for user in "ab"] == [("a", False), ("b", False)]
    named = [await ask_as(user, server, cache, cache_key=user) for user in "aba"]
    assert named == [("a", False), ("b", False), ("a", True)]


@pytest.mark.anyio
async def test_a_recording_ignores_a_callers_client_as_it_does_a_key(server, path):
    server.queue(say("Recorded"))
    for is_replay in (False, True):
        with recording(path, record=not is_replay) as cache:
            assert await ask_as("a", server, cache) == ("Recorded", is_replay)
