"""Profiles, their layers, and refusals before any I/O."""

import pytest

import praval
from praval import ContentPart, ModelRequest, ModelRuntime, Profile, ToolSpec, errors
from tests.support.interfaces import SYNC
from tests.support.speakers import say

TOOLS = [ToolSpec("read")]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
IMAGE = [{"role": "user", "content": ["What?", ContentPart.image(b"\x89PNG....")]}]
HI = {"role": "user", "content": "Hi"}


def test_each_value_remembers_its_layer():
    runtime = ModelRuntime(
        "openai-chat:gpt-6.2-sol-2026-11-30",
        profiles=[Profile(model="GPT-6*", output_limit=9, prefill=False, tools=False, source="mine")],
        capabilities={"prefill": True, "tools": False},
    )
    explained = runtime.explain("Hi", capabilities={"tools": True})
    names = ("image_input", "context_window", "reasoning_levels", "output_limit", "prefill", "tools")
    assert [(explained[name].value, explained[name].layer) for name in names] == [
        (True, "provider"),
        (1_050_000, "model"),
        (("low", "medium", "high", "xhigh"), "endpoint"),
        (9, "registered profile"),
        (True, "runtime override"),
        (True, "call override"),
    ]
    assert explained["output_limit"].source == "mine" and not any(
        value.assumed for value in explained.values()
    )
    assert not runtime.capabilities.tools
    assert ModelRuntime("ollama:m").explain()["tools"].layer == "local preset"


@pytest.mark.parametrize("model", ["openai:gpt-9", "anthropic:claude-sonnet-5-9", "gemini:gemini-xenon"])
def test_unknown_model_works_on_assumed_defaults(server, connect, model):
    server.queue(say("Fine"))
    runtime = connect(model)
    assert runtime.explain()["tools"].assumed and runtime.capabilities.context_window is None
    assert runtime.generate_text("Hi", tools=TOOLS) == "Fine"


@pytest.mark.parametrize("preset", ["ollama", "vllm", "llama-cpp", "lmstudio", "openai-compatible"])
def test_local_refusal_lists_every_problem_with_its_cure(via, server, connect, preset):
    runtime = connect(f"{preset}:m", capabilities=None)
    request = ModelRequest(messages=IMAGE, tools=TOOLS, response_schema=SCHEMA, reasoning="low")
    streamed = via.stream(runtime, request)
    assert (
        isinstance(streamed.error, errors.CapabilityError) and not streamed.events and not server.connections
    )
    wanted = ["image_input", "tools", "reasoning", "structured_output"]
    for problem, name in zip(streamed.error.problems, wanted, strict=True):
        assert f"capabilities={{'{name}': True}}" in problem
    assert list(runtime.explain(request).problems) == streamed.error.problems
    server.queue(say('{"a": "b"}'))
    server.routes = dict.fromkeys(("/props", "/api/show"), server.default)
    assert via.invoke(runtime, request, capabilities=dict.fromkeys(wanted, True)).parsed == {"a": "b"}


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        ("openai:gpt-6.2-sol", {"temperature": 0}, "always on"),
        ("openai:gpt-6.2-sol", {"reasoning": "off"}, "no reasoning level 'off'"),
        ("openai:gpt-6-sol", {"top_p": 0.5}, "reasoning='off'"),
        ("openai:gpt-6-sol", {"stop": "x"}, "refuses `stop`"),
        ("openai:gpt-6-sol", {"reasoning": 2000}, "not a budget"),
        ("openai:gpt-6-sol", {"max_output_tokens": 200_000}, "128,000"),
        ("openai:gpt-4o", {"reasoning": "low"}, "reasoning"),
        ("openai:text-embedding-3-small", {}, "use a chat model"),
        ("openai-chat:gpt-6.2-sol", {"tools": TOOLS}, "'openai:'"),
        ("openai-chat:gpt-5.5", {"tools": TOOLS, "reasoning": "low"}, "'openai:'"),
        ("openai-chat:gpt-6-sol", {"reasoning": "max"}, "no reasoning level 'max'"),
        ("openai-chat:gpt-6-sol", {"stop": list("abcde")}, "from 1 to 4"),
        ("openai-chat:gpt-6-sol", {"prompt_cache": "long"}, "prompt_cache"),
        ("anthropic:claude-sonnet-5-6", {"temperature": 1}, "refuses `temperature`"),
        (
            "anthropic:claude-sonnet-5-6",
            {"tools": TOOLS, "tool_choice": "required"},
            "'required' tool_choice",
        ),
        (
            "anthropic:claude-sonnet-4-6",
            {"messages": [HI, {"role": "assistant", "content": "{"}]},
            "continue",
        ),
        ("anthropic:claude-haiku-4-5", {"reasoning": 500}, "from 1024"),
        ("anthropic:claude-haiku-4-5", {"reasoning": 2000, "max_output_tokens": 2000}, "leaves none"),
        (
            "anthropic:claude-haiku-4-5",
            {"reasoning": "low", "tools": TOOLS, "tool_choice": "read"},
            "forced_tool",
        ),
        ("gemini:gemini-helium", {"temperature": 0}, "ignores `temperature`"),
        ("gemini:gemini-4-carbon", {"reasoning": "xhigh"}, "no reasoning level"),
        ("gemini:gemini-2.5-pro", {"tools": TOOLS, "response_schema": SCHEMA}, "together with `tools`"),
        ("cohere:m", {"tools": TOOLS, "tool_choice": "read"}, "'named' tool_choice"),
        ("cohere:m", {"top_p": 1}, "0.01 to 0.99"),
        ("cohere:command-a-03-2025", {"max_output_tokens": 9000}, "8,000"),
        ("gemini:m", {"messages": [{"role": "system", "content": "Hi"}]}, "add a user message"),
        ("openai:ft:gpt-4o-mini:team::id", {"reasoning": "low"}, "reasoning"),
        ("deepseek:m", {"response_schema": SCHEMA}, "emulate"),
        ("ollama:m", {"tools": TOOLS, "tool_choice": "none"}, "'none' tool_choice"),
    ],
)
def test_what_a_model_cannot_do_is_refused(server, connect, model, fields, cause):
    with pytest.raises(errors.CapabilityError) as raised:
        connect(model).invoke(ModelRequest(**{"messages": "Hi"} | fields))
    assert cause in str(raised.value) and len(raised.value.problems) == 1 and not server.connections


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("openai:gpt-6-sol", {"temperature": 0, "reasoning": "off"}),
        ("openai:gpt-5.4", {"temperature": 0}),
        ("openai-chat:gpt-5.5", {"tools": TOOLS}),
        ("openai-chat:gpt-6-luna", {"tools": TOOLS, "reasoning": "off"}),
        ("gemini:gemini-4-neon", {"tools": TOOLS, "response_schema": SCHEMA}),
    ],
)
def test_its_neighbour_is_allowed(model, fields):
    assert ModelRuntime(model).explain("Hi", **fields).problems == ()


def test_drop_leaves_out_tuning_and_says_so(via, server, connect):
    server.queue(say("Fine"))
    streamed = via.stream(
        connect("anthropic:claude-opus-5-6", downgrade="drop"), temperature=0, reasoning="off"
    )
    assert streamed.kinds[:3] == ["start", "downgrade", "downgrade"]
    assert [change.setting for change in streamed.response.downgrades] == ["temperature", "reasoning"]
    assert not server.sent_json.keys() & {"temperature", "thinking"}


@pytest.mark.parametrize("fields", [{"tools": TOOLS}, {"messages": IMAGE}])
def test_content_and_tools_are_never_dropped(connect, fields):
    with pytest.raises(errors.CapabilityError):
        connect("vllm:m", downgrade=["drop", "emulate"]).astream(ModelRequest(**{"messages": "Hi"} | fields))


def test_emulated_schema_is_still_validated(server, connect):
    server.queue(say("Sure!"), say('{"a": "b"}'))
    streamed = SYNC.stream(connect("vllm:m", downgrade="emulate"), response_schema=SCHEMA)
    assert streamed.response.parsed == {"a": "b"} and len(streamed.of("downgrade")) == 1
    assert "response_format" not in server.sent_json


def test_default_parameters_yield_to_the_request(server, connect):
    server.default = say("Fine")
    runtime = connect(profiles=[Profile(default_parameters={"temperature": 0.3, "stop": "END"})])
    runtime.invoke("Hi", temperature=0)
    assert (server.sent_json["temperature"], server.sent_json["stop"]) == (0, ["END"])


CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": ""}}],
}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"temprature": 1}, "Did you mean 'temperature'?"),
        ({"max_tokens": 1}, "Did you mean 'max_output_tokens'?"),
        ({"temperature": float("nan")}, "temperature"),
        ({"messages": []}, "messages"),
        ({"messages": ""}, "empty"),
        ({"messages": [HI, {"role": "bot"}]}, "messages[1].role"),
        ({"messages": [{"role": "user", "contents": "Hi"}]}, "messages[0].contents"),
        (
            {"messages": [{"role": "user", "content": [{"type": "video"}]}]},
            "messages[0].content[0]: a part of type 'video'",
        ),
        ({"messages": [HI, CALL, HI]}, "'a' in messages[1] has no result"),
        ({"messages": [HI, {"role": "tool", "tool_call_id": "b"}]}, "answers no open call"),
        ({"tools": TOOLS * 2}, "Two tools"),
        ({"tools": [ToolSpec("a b")]}, "rename"),
        ({"tools": ["read"]}, "not str"),
        ({"tools": [{"name": None}]}, "needs a `name`"),
        ({"tools": [{"function": {"name": "a", "strict": True}}]}, "would not be sent"),
        ({"messages": [{"role": "user", "content": [" "]}]}, "empty"),
        ({"messages": [HI | {"refusal": None, "annotations": [], "role": "bot"}]}, "messages[0].role"),
        ({"tools": [ToolSpec("a", parameters={"properties": {"b": {"type": str}}})]}, "JSON"),
        ({"response_schema": {"name": "a", "schema": {}}}, "envelope"),
        ({"tool_choice": "required"}, "fits none"),
        ({"capabilities": {"tool": True}}, "Did you mean 'tools'?"),
        ({"provider_options": {"opnai": {}}}, "Did you mean 'openai'?"),
        ({"provider_options": {"openai-chat": {"stream": False}}}, "may not set"),
        ({"provider_options": {"openai-chat": {"x": object()}}}, "cannot be written as JSON"),
    ],
)
def test_invalid_request_names_the_cause(connect, fields, cause):
    with pytest.raises(errors.InvalidRequestError) as raised:
        connect().astream(ModelRequest(**{"messages": "Hi"} | fields))
    assert cause in str(raised.value) and len(raised.value.problems) == 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ModelRuntime("gpt-6-sol"), "provider:model"),
        (lambda: ModelRuntime("antropic:m"), "Did you mean 'anthropic'?"),
        (lambda: ModelRuntime("openai-compatible:m"), "base_url"),
        (lambda: ModelRuntime("vllm:m", downgrade="ignore"), "'emulate'"),
        (lambda: ModelRuntime("vllm:m", retry=3), "Retry"),
        (lambda: ModelRuntime("vllm:m", capabilities={"vision": True}), "Did you mean 'image_input'?"),
        (lambda: ModelRuntime("vllm:m", profiles=[Profile(provider="olama")]), "Did you mean 'ollama'?"),
        (lambda: ModelRuntime(object()), "ainvoke"),
        (lambda: Profile(unsupported_combinations="tools + temprature"), "Did you mean 'temperature'?"),
    ],
)
def test_wrong_setup_names_the_cause(make, cause):
    with pytest.raises(errors.ConfigurationError) as raised:
        make()
    assert cause in str(raised.value)


def test_every_built_in_row_is_a_valid_profile_with_a_source():
    from pathlib import Path

    from praval.profiles.resolution import built_in_rows

    tables = [path.stem for path in (Path(praval.__file__).parent / "profiles" / "data").glob("*.toml")]
    assert len(tables) == 9
    assert all(Profile(**row).source != "code" for table in tables for row in built_in_rows(table))


CONFIG = '[[profile]]\nprovider = "ollama"\nmodel = "qwen*"\ntools = true\n'


@pytest.mark.parametrize("place", ["argument", "variable", "folder"])
@pytest.mark.parametrize(
    "text", [CONFIG, "\ufeff\r\n" + CONFIG.replace("\n", "\r\n").replace("ollama", "Ollama")]
)
def test_config_file(tmp_path, monkeypatch, place, text):
    import platformdirs

    monkeypatch.setenv("HOME", str(tmp_path))
    file = (
        platformdirs.user_config_path("praval") / "config.toml" if place == "folder" else tmp_path / "my.toml"
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    if place == "variable":
        monkeypatch.setenv("PRAVAL_CONFIG", str(file))
    tools = ModelRuntime("ollama:qwen3:8b", config=file if place == "argument" else None).explain()["tools"]
    assert (tools.value, tools.layer, tools.source) == (True, "registered profile", str(file))


def test_config_is_never_picked_up_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "praval").mkdir()
    for name in ("praval.toml", "config.toml", "praval/config.toml"):
        (tmp_path / name).write_text(CONFIG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert not ModelRuntime("ollama:qwen3").capabilities.tools


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CONFIG.replace("tools", "tols").encode(), "profile 1: tols: unknown name. Did you mean 'tools'?"),
        (CONFIG.replace("profile", "profiles").encode(), "Did you mean 'profile'?"),
        (b"[profile]\ntools = true", "double brackets"),
        (b"[provider.x]\nbase_ulr = 'a'", "Did you mean 'base_url'?"),
        (b"[[profile]]\ntools = True", "line 2"),
        (CONFIG.encode("utf-16"), "Save the file as UTF-8"),
        (None, "No such file"),
    ],
)
def test_bad_config_names_the_file_and_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(errors.ConfigurationError) as raised:
        ModelRuntime("ollama:m", config=tmp_path / "c.toml")
    assert "c.toml" in str(raised.value) and cause in str(raised.value)


def test_configured_provider_gets_only_the_key_that_it_names(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "vendors")
    monkeypatch.setenv("CORP_KEY", "corporate")
    (tmp_path / "c.toml").write_text(
        f'[provider.corp]\nbase_url = "{server.url}"\napi_key_env = "CORP_KEY"\n'
        f'[provider.gate]\nlike = "openai"\nbase_url = "{server.url}"\n'
    )
    server.default = say("Fine")
    for model in ("corp:m", "gate:gpt-6-sol"):
        with ModelRuntime(model, config=tmp_path / "c.toml") as runtime:
            runtime.invoke("Hi")
    sent = [(request.path, request.headers.get("authorization")) for request in server.requests]
    assert sent == [("/v1/chat/completions", "Bearer corporate"), ("/responses", None)]
    assert runtime.capabilities.context_window == 1_050_000
