"""`only=True`, and recordings for tests."""

import os
import subprocess
import sys
from contextvars import Context

import anyio
import pytest

from praval import Agent, Cache, ContentPart, ModelRuntime, Retry, WebSearch, errors, tool
from praval.models import ToolCall
from praval.testing import Reply, ScriptedProvider, recording
from tests.cache.test_hits import City, add, call
from tests.cache.test_keys import everything_in
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.speakers import say


def record(path, *steps, prompt="Hi"):
    with recording(path, record=True) as cache:
        return ModelRuntime(ScriptedProvider(*steps), cache=cache).generate_text(prompt)


def test_only_needs_no_key_and_sends_nothing(via, server, cache, path, tmp_path):
    server.default = say("Hello")
    config = tmp_path / "config.toml"
    config.write_text(
        f'[provider.corp]\nlike = "openai"\nbase_url = "{server.url}"\napi_key_env = "CORP_KEY"'
    )
    with pytest.raises(errors.ConfigurationError, match="No key is set"):
        ModelRuntime("corp:test", config=config).invoke("Hi")
    headers = {"x-gateway-token": "CANARY-2"}
    with ModelRuntime(
        "corp:test", config=config, api_key="CANARY-1", headers=headers, cache=cache
    ) as runtime:
        runtime.invoke("Hi")
    before = path.read_bytes()

    def no_key():
        raise AssertionError("The key function was asked.")

    for key in (None, no_key):
        with ModelRuntime("corp:test", config=config, api_key=key, cache=Cache(path, only=True)) as replay:
            assert via.stream(replay).text == "Hello"
    assert len(server.requests) == 1
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "ask",
    [
        lambda runtime: runtime.invoke("Other"),
        lambda runtime: runtime.invoke("Hi", cache=False),
        lambda runtime: runtime.invoke(
            "Hi", tools=[WebSearch()], capabilities={"hosted_tools": ["web_search"]}
        ),
        lambda runtime: runtime.with_options(tenant="acme").invoke("Hi"),
        lambda runtime: runtime.with_options(headers={"x-route": "eu"}).invoke("Hi"),
        lambda runtime: runtime.with_options(model="openai:text-embedding-3-small").embed("Hi"),
    ],
)
@pytest.mark.slow
def test_only_refuses_all_else(ask, numbered, connect, cache, path):
    connect("openai:test", cache=cache).invoke("Hi")
    with pytest.raises(errors.CacheMissError, match=r"[Nn]othing (was|is) sent"):
        ask(connect("openai:test", cache=Cache(path, only=True)))
    assert len(numbered.requests) == 1


def test_only_makes_no_file(path):
    with pytest.raises(errors.CacheMissError, match="There is no file"):
        ModelRuntime(ScriptedProvider(), cache=Cache(path, only=True)).invoke("Hi")
    with pytest.raises(errors.CacheMissError, match="PRAVAL_RECORD=1"), recording(path):
        pass
    assert not path.parent.exists()


def test_a_miss_in_a_plain_cache_names_the_part(cache, path):
    history = [{"role": "user", "content": f"Line {number}"} for number in range(50)]
    runtime = ModelRuntime(ScriptedProvider("A", "B"), cache=cache)
    runtime.invoke(history, temperature=0)
    runtime.invoke("Something else")
    history[3] = {"role": "user", "content": "Changed"}
    history[45] = {"role": "user", "content": "Today\x1b[2J"}
    with Cache(path, only=True) as replay, pytest.raises(errors.CacheMissError) as raised:
        runtime.with_options(cache=replay).invoke(history)
    lines = str(raised.value).splitlines()[1:]
    assert lines[0].startswith("- messages[:10], which is now")
    assert lines[1:] == [
        r"- messages[45], which is now 'user: Today\x1b[2J'",
        "- temperature, which this request lacks",
    ]


def test_a_miss_in_a_recording_shows_both_texts_where_they_part(path):
    record(path, "A", prompt=f"{'Rules. ' * 100}Today is Monday.")
    with recording(path) as cache, pytest.raises(errors.CacheMissError) as raised:
        ModelRuntime(ScriptedProvider(), cache=cache).invoke(f"{'Rules. ' * 100}Today is Friday.")
    assert str(raised.value).splitlines()[1:] == [
        "- messages[0]",
        "    was: '...Rules. Rules. Rules. Today is Monday.'",
        "    now: '...Rules. Rules. Rules. Today is Friday.'",
    ]


def test_a_recording_holds_no_credential(numbered, connect, path):
    image = ContentPart.image("https://example.com/a.png?sig=CANARY-4")
    prompt = [{"role": "user", "content": ["My key is CANARY-1.", image]}]
    with recording(path, record=True) as cache:
        runtime = connect(cache=cache, headers={"x-odd": "CANARY-2"}, capabilities={"image_input": True})
        runtime.invoke(prompt, provider_options={"openai-chat": {"api_key": "CANARY-3"}})
    stored = everything_in(path)
    assert b"My key is" in stored and b"CANARY" not in stored


def test_a_fallbacks_answer_is_replayed(server, connect, path):
    server.default = as_json({"error": {"message": "Down"}}, 503)
    for spare in (ScriptedProvider("Spare"), ScriptedProvider()):
        with recording(path, record=bool(spare.steps)) as cache:
            runtime = connect(cache=cache, fallbacks=[spare], retry=Retry(attempts=1))
            assert runtime.generate_text("Hi") == "Spare"
    assert len(server.requests) == 1


def test_recording_again_replaces_the_file_only_if_it_succeeds(path):
    record(path, "First")
    assert record(path, "Second") == "Second"
    before = path.read_bytes()
    with pytest.raises(errors.AuthenticationError):
        record(path, Reply("No key", status=401))
    with recording(path, record=True):
        pass
    with pytest.raises(errors.CacheError, match="ended with 'length'"), recording(path, record=True) as cache:
        ModelRuntime(ScriptedProvider(Reply("Cut", finish_reason="length")), cache=cache).invoke("Hi")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


MISTAKES = [
    Reply(tool_calls=[call("subtract", id="c1")]),
    Reply(tool_calls=[call(id="c2", a="one", b=2)]),
    Reply(tool_calls=[ToolCall(id="c3", name="add", malformed_arguments='{"a": 1')]),
    Reply(tool_calls=[call(id="c4", a=1, b=2)]),
    Reply('{"name": 3}'),
    Reply('{"name": "Three"}'),
]


def test_a_recording_replays_the_mistakes_that_the_model_corrected(streamed, server, connect, path):
    server.queue(*map(say, MISTAKES))
    fields = {"tools": [add], "response_schema": City}
    with recording(path, record=True) as cache:
        first = SYNC.answer(connect(cache=cache), streamed, **fields)
        assert connect(cache=cache).invoke("Hi", **fields).messages == first.messages
    with recording(path) as cache:
        again = SYNC.stream(connect(cache=cache), **fields)
    assert len(server.requests) == len(MISTAKES)
    assert (again.response.parsed.name, again.response.messages) == ("Three", first.messages)
    assert [event.is_error for event in again.of("tool_result")] == [True, True, True, False]
    assert [event.kind for event in again.of("retry")] == ["reask"]
    assert again.of("tool_call_delta")[2].delta == '{"a": 1'


def test_a_recording_holds_an_empty_answer(path):
    assert record(path, "") == ""
    with recording(path) as cache:
        assert ModelRuntime(ScriptedProvider(), cache=cache).invoke("Hi").cached


@pytest.mark.anyio
async def test_a_replay_gives_no_conversation_the_same_call_twice(path):
    async def wait() -> str:
        with pytest.raises(errors.CacheMissError, match="has its calls already"):
            await anyio.to_thread.run_sync(Context().run, agent.chat, "Hi")
        return "Waited."

    with recording(path, record=True) as cache:
        model = ScriptedProvider(call("wait"), "Done")
        await Agent("a", model, tools=[tool(lambda: "Waited.", name="wait")], cache=cache).achat("Hi")
    with recording(path) as cache:
        agent = Agent("a", ScriptedProvider(), tools=[wait], cache=cache)
        assert await agent.achat("Hi") == "Done"


def test_no_cache_evicts_from_a_recording(cache, path):
    record(path, "First")
    with pytest.raises(errors.CacheError, match="is a recording"):
        ModelRuntime(ScriptedProvider(), cache=cache).invoke("Hi")


USERS_TEST = """
import pytest
from pydantic import BaseModel
from praval import Agent
from praval.testing.fixtures import recorded

class Stock(BaseModel):
    count: int

@pytest.mark.parametrize("model", ["openai:test", "anthropic:test", "gemini:test"])
def test_clerk(recorded, model):
    asked = []
    def stock(item: str, shops: frozenset[str] = frozenset()) -> int:
        asked.append(item)
        return 3
    with Agent("clerk", model, base_url=URL, api_key=KEY, tools=[stock], cache=recorded) as agent:
        assert agent.chat("Is B7 there?") == "Yes."
        assert agent.generate("How many?", response_schema=Stock).parsed.count == 3
    assert asked == ["B7"]
"""


@pytest.mark.slow
def test_a_recorded_agent_replays_in_a_fresh_process_with_no_server_and_no_key(server, tmp_path):
    calling = Reply(tool_calls=[call("stock", item="B7")], reasoning="Hm.")
    server.queue(*[say(calling), say("Yes."), say('{"count": 3}')] * 3)

    def run(key, **variables):
        (tmp_path / "test_clerk.py").write_text(f"URL = {server.url!r}\nKEY = {key!r}\n{USERS_TEST}")
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
        command = [sys.executable, "-m", "pytest", "-q"]
        ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "3 passed" in ran.stdout, ran.stdout

    run("CANARY-1", PRAVAL_RECORD="1", PYTHONHASHSEED="1")
    server.close()
    files = {file: file.read_bytes() for file in (tmp_path / "recordings" / "test_clerk").iterdir()}
    run(None, PYTHONHASHSEED="2")
    assert len(files) == 3 and len(server.requests) == 9
    assert {file: file.read_bytes() for file in (tmp_path / "recordings" / "test_clerk").iterdir()} == files
