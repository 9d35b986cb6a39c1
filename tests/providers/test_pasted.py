"""Addresses, keys and headers as they get pasted either work, or are refused with the cure."""

import enum
import uuid

import httpx
import pytest
from pydantic import SecretStr

from praval import ModelRuntime, errors
from praval.testing import Reply
from tests.support.server import as_json
from tests.support.speakers import render, say

DEPLOYMENT = "/openai/deployments/embeddings"
DATED = "?api-version=2024-10-21"
CHAT = "/v1/chat/completions"
GEMINI = "/v1beta/models/m:generateContent"


@pytest.mark.parametrize(
    ("model", "pasted", "path"),
    [
        ("openai-chat:m", CHAT, CHAT),
        ("vllm:m", f"{CHAT}/", CHAT),
        ("vllm:m", "/chat/completions", "/chat/completions"),
        ("vllm:m", "/v1/models", CHAT),
        ("vllm:m", "/v1/embeddings", CHAT),
        ("vllm:m", "//v1//", CHAT),
        ("vllm:m", "/v1/v1", CHAT),
        ("vllm:m", "/models", "/models/chat/completions"),
        ("vllm:m", "/to/https://example.test/v1", f"/to/https://example.test{CHAT}"),
        ("openai:m", "/v1/responses", "/v1/responses"),
        ("openai:m", CHAT, "/v1/responses"),
        ("anthropic:m", "/v1/messages", "/v1/messages"),
        ("anthropic:m", "/team/v1/v1/messages?beta=true", "/team/v1/messages?beta=true"),
        ("cohere:m", "/v2/chat", "/v2/chat"),
        ("ollama:m", "/api/chat", "/api/chat"),
        ("ollama:m", "/api/generate", "/api/chat"),
        ("ollama:m", CHAT, "/api/chat"),
        ("gemini:m", GEMINI, GEMINI),
        ("gemini:m", "/v1beta/models", GEMINI),
        ("gemini:m", "/v1beta/models/m:streamGenerateContent?alt=sse", GEMINI),
        ("azure:m", "/openai/", f"/openai{CHAT}"),
        ("azure:m", f"{DEPLOYMENT}{DATED}", f"{DEPLOYMENT}/chat/completions{DATED}"),
        ("azure:m", f"{DEPLOYMENT}/chat/completions{DATED}", f"{DEPLOYMENT}/chat/completions{DATED}"),
        ("azure-responses:m", f"/openai/responses{DATED}", f"/openai/responses{DATED}"),
        ("azure-responses:m", f"{DEPLOYMENT}/chat/completions{DATED}", "/openai/v1/responses"),
    ],
)
def test_path(server, connect, model, pasted, path):
    server.queue(say("Fine"))
    assert connect(model, base_url=server.url + pasted).generate_text("Hi") == "Fine"
    assert server.requests[0].path == path


@pytest.mark.parametrize(
    ("model", "pasted", "url"),
    [
        ("openai:m", "https://api.openai.com", "https://api.openai.com/v1/responses"),
        ("groq:m", "https://api.groq.com/", f"https://api.groq.com/openai{CHAT}"),
        ("openai-compatible:m", "https://openrouter.ai/api", f"https://openrouter.ai/api{CHAT}"),
        ("deepseek:m", "https://api.deepseek.com/beta", "https://api.deepseek.com/beta/chat/completions"),
        ("anthropic:m", "https://api.anthropic.com/messages", "https://api.anthropic.com/v1/messages"),
    ],
)
def test_vendors_address_gets_its_version(connect, model, pasted, url):
    asked = []

    def answer(request):
        asked.append(str(request.url))
        return httpx.Response(200, content=render(Reply("Fine"), request.url.path, {}).chunks[0])

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    assert connect(model, base_url=pasted, http_client=client).generate_text("Hi") == "Fine"
    assert asked == [url]


@pytest.mark.parametrize(
    ("model", "pasted", "cure"),
    [
        ("openai-chat:m", "", "want /v1"),
        ("openai:m", CHAT, "name the provider openai-chat"),
        ("azure:m", DEPLOYMENT, "api-version"),
    ],
)
def test_unknown_path_names_the_cure(server, connect, model, pasted, cure):
    server.default = as_json({"detail": "Not Found"}, 404)
    with pytest.raises(errors.RequestRejectedError, match=cure):
        connect(model, base_url=server.url + pasted).invoke("Hi")


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ('"{}"', '"CANARY-1"'),
        (" '{}'\r\n", "Bearer CANARY-1\n"),
        ("<{}>", "Authorization: bearer \u201cCANARY-1\u201d"),
        ("\ufeff{}\u200b", "\u200bCANARY\u2060-1\u00a0"),
        ("`{}`", "export OPENAI_API_KEY='CANARY-1'"),
    ],
)
@pytest.mark.parametrize("given_in", ["arguments", "environment", "config"])
def test_what_surrounds_a_value_is_left_out(server, monkeypatch, tmp_path, url, key, given_in):
    url = url.format(server.url + CHAT)
    options = {}
    if given_in == "arguments":
        options = {"base_url": url, "api_key": SecretStr(key)}
    elif given_in == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", key)
    else:
        monkeypatch.setenv("TEAM_KEY", key)
        options = {"config": tmp_path / "config.toml"}
        table = f"[provider.openai-chat]\nbase_url = '''{url}'''\napi_key_env = 'TEAM_KEY'"
        options["config"].write_text(table, encoding="utf-8")
    server.queue(as_json({"error": "CANARY-1 is unknown"}, 401))
    with ModelRuntime("openai-chat:m", **options) as runtime, pytest.raises(errors.ProviderError) as raised:
        runtime.invoke("Hi")
    assert (server.requests[0].path, server.requests[0].headers["authorization"]) == (CHAT, "Bearer CANARY-1")
    assert "CANARY" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"base_url": "CANARY.test/v1"}, "Begin it with http"),
        ({"base_url": "https://https://CANARY.test"}, "must look like"),
        ({"base_url": "https://<CANARY>.test"}, "must look like"),
        ({"base_url": "http://CANARY.test/v1\nOTHER=1"}, "must look like"),
        ({"api_key": "CANARY\u2026"}, "api_key holds"),
        ({"api_key": b"CANARY"}, "not bytes"),
        ({"headers": {"x-team": None}}, "'x-team' must be a string"),
        ({"headers": {"x-team": ["CANARY"]}}, "not list"),
        ({"headers": {"x-team": lambda: "CANARY"}}, "not function"),
        ({"headers": {7: "CANARY"}}, "name of a header"),
        ({"headers": {"Authorization: Bearer CANARY": ""}}, "name of a header"),
        ({"headers": [("x-team", "CANARY")]}, "must be a dict"),
    ],
)
def test_refusal_names_the_cure_and_no_value(options, cure):
    with pytest.raises(errors.ConfigurationError, match=cure) as raised:
        ModelRuntime("openai:m", **options)
    assert "CANARY" not in str(raised.value).upper()


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_KEY"])
def test_refusal_names_the_variable(monkeypatch, variable):
    monkeypatch.setenv(variable, "one\ntwo")
    with pytest.raises(errors.ConfigurationError, match=variable):
        ModelRuntime("openai:m")


@pytest.mark.parametrize("key", ["sk-CANARY", "gsk_CANARY" + "x" * 40])
def test_key_in_place_of_its_variables_name_is_not_repeated(tmp_path, key):
    config = tmp_path / "config.toml"
    config.write_text(f"[provider.groq]\napi_key_env = '{key}'")
    with pytest.raises(errors.ConfigurationError, match="not the key itself") as raised:
        ModelRuntime("groq:m", config=config)
    assert "CANARY" not in str(raised.value)


def test_header_is_sent_as_its_text(via, server, connect):
    team = enum.Enum("Team", {"RED": "red"}, type=str).RED
    headers = {"a": SecretStr("CANARY-2"), "b": b"raw", "c": 7, "d": team, "e": uuid.UUID(int=0), "f": " x "}
    server.queue(as_json({"error": "CANARY-2 is unknown"}, 401))
    with pytest.raises(errors.AuthenticationError, match=r"\[redacted\] is unknown"):
        via.invoke(connect(headers=headers))
    sent = [server.requests[0].headers[name] for name in headers]
    assert sent == ["CANARY-2", "raw", "7", "red", str(uuid.UUID(int=0)), "x"]
