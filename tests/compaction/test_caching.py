"""Prompt caching is on where a beginning is sent again and again, and never gets a request refused."""

import pytest

from praval import Agent, ModelRuntime, Profile, Retry, ToolSpec, tool
from praval.testing import Reply, ScriptedProvider
from tests.compaction.models import Reader, read
from tests.support.interfaces import SYNC
from tests.support.speakers import say

CLAUDE = "anthropic:claude-sonnet-5-6"
MARK = {"type": "ephemeral"}


@pytest.fixture(autouse=True)
def _answers(server):
    server.default = say("Fine.")


def lifetime(server):
    mark = server.sent_json.get("cache_control")
    return mark and mark.get("ttl", "5m")


@pytest.mark.parametrize("model", [CLAUDE, "openrouter:anthropic/claude-sonnet-5-6"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"tools": [ToolSpec("weigh")]}, None),
        ({"prompt_cache": "auto"}, "5m"),
        ({"tools": [read]}, "5m"),
        ({"tools": [read], "prompt_cache": False}, None),
        ({"tools": [read], "prompt_cache": "long"}, "1h"),
    ],
)
def test_runs(server, connect, model, fields, expected):
    connect(model).invoke("Hi", **fields)
    assert lifetime(server) == expected


def test_agents(server, connect):
    agent = Agent("clerk", connect(CLAUDE))
    agent.chat("Hi")
    assert lifetime(server) == "5m"
    agent.chat("Hi", prompt_cache=False)
    assert lifetime(server) is None


@pytest.mark.parametrize(("setting", "expected"), [(None, "5m"), (False, None)])
def test_a_stored_run_remembers(server, connect, setting, expected):
    server.queue(say(Reader(1).next_reply()))
    runtime = connect(CLAUDE)
    tools = [tool(read, requires_approval=True)]
    run_id = SYNC.stream(runtime, tools=tools, prompt_cache=setting).response.run_id
    runtime.approve(runtime.pending()[0].id)
    runtime.resume(run_id, tools=tools)
    assert lifetime(server) == expected


@pytest.mark.parametrize(
    ("row", "setting", "expected"),
    [
        ({"prompt_cache": ()}, None, None),
        ({"refused_parameters": "prompt_cache"}, None, None),
        ({"refused_parameters": "prompt_cache"}, False, None),
        ({"unsupported_combinations": "tools + prompt_cache"}, None, None),
        ({"default_parameters": {"prompt_cache": "long"}}, None, "1h"),
        ({"default_parameters": {"prompt_cache": "long"}}, False, None),
        ({"default_parameters": {"prompt_cache": False}}, None, None),
    ],
)
def test_a_profile_has_its_say_without_a_refusal_or_a_downgrade(server, connect, row, setting, expected):
    response = connect(CLAUDE, profiles=[Profile(**row)]).invoke("Hi", tools=[read], prompt_cache=setting)
    assert (lifetime(server), response.downgrades) == (expected, [])


def test_each_fallback_decides_for_itself(server, connect):
    server.queue(say(Reply("Down.", status=503)))
    options = {"capabilities": {"prompt_cache": ()}, "retry": Retry(attempts=1)}
    runtime = connect("groq:llama-3.3-70b-versatile", fallbacks=[connect(CLAUDE)], **options)
    response = runtime.invoke("Hi", tools=[read])
    assert (response.provider, lifetime(server), response.downgrades) == ("anthropic", "5m", [])


def test_other_hosts_are_sent_nothing_new(server, connect, any_model):
    runtime = connect(any_model)
    runtime.invoke("Hi", tools=[read], prompt_cache=False)
    without = server.sent_json
    runtime.invoke("Hi", tools=[read])
    assert (server.sent_json == without) == (any_model != "anthropic:test")


def test_the_callers_own_marks_stand_alone(server, connect):
    system = [{"type": "text", "text": "Be brief.", "cache_control": MARK | {"ttl": "1h"}}]
    connect(CLAUDE).invoke("Hi", tools=[read], provider_options={"anthropic": {"system": system}})
    assert lifetime(server) is None


def test_an_adapter_is_asked_only_if_it_says_that_it_caches():
    model = ScriptedProvider("One", "Two", "Three")
    Agent("clerk", model).chat("Hi")
    Agent("clerk", model).chat("Hi", prompt_cache=False)
    model.capabilities["prompt_cache"] = "short"
    Agent("clerk", model).chat("Hi")
    assert [request.prompt_cache for request in model.requests] == [None, None, "short"]


@pytest.mark.parametrize("setting", [None, False])
def test_an_adapter_that_takes_only_text_is_not_refused(setting):
    class Plain:
        def generate(self, messages):
            return "Fine."

    assert Agent("clerk", ModelRuntime(Plain()), prompt_cache=setting).chat("Hi") == "Fine."
