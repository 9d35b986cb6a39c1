"""Where requests go, what goes with them, and what never comes back out."""

import base64
import logging
import pickle
import ssl
import traceback

import pytest
import trustme

from praval import ModelRuntime, Retry, errors
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import say

ONCE = Retry(attempts=1)


@pytest.mark.parametrize(
    ("model", "suffix", "path"),
    [
        *(("lmstudio:m", suffix, "/v1/chat/completions") for suffix in ("", "/", "/v1", "/v1/")),
        ("vllm:m", "/team/api/", "/team/api/chat/completions"),
        ("openai-compatible:m", "/v1?version=2", "/v1/chat/completions?version=2"),
        *(("ollama:m:7b", suffix, "/api/chat") for suffix in ("", "/v1/", "/api")),
        ("ollama:m", "/gpu1", "/gpu1/api/chat"),
        ("openai:m", "/v1", "/v1/responses"),
        ("anthropic:m", "", "/v1/messages"),
        ("anthropic:m", "/v1", "/v1/messages"),
        ("cohere:m", "", "/v2/chat"),
        ("gemini:models/m", "", "/v1beta/models/m:generateContent"),
        ("gemini:../m?x=1#y", "", "/v1beta/models/..%2Fm%3Fx%3D1%23y:generateContent"),
        ("azure:m", "", "/openai/v1/chat/completions"),
        ("azure-responses:m", "", "/openai/v1/responses"),
    ],
)
def test_base_url(via, server, connect, model, suffix, path):
    server.queue(say("Fine"))
    via.invoke(connect(model, base_url=server.url + suffix))
    assert server.requests[0].path == path


@pytest.mark.parametrize(
    "url", ["localhost:8000", "ftp://host", "http://", "http://h:port", "http://a b", "sk-CANARY"]
)
def test_bad_base_url(url):
    with pytest.raises(errors.ConfigurationError, match="must look like") as raised:
        ModelRuntime("vllm:m", base_url=url)
    assert "CANARY" not in str(raised.value)


@pytest.mark.parametrize("host", ["127.0.0.1:{}", ":{}", "0.0.0.0:{}", "http://127.0.0.1:{}/"])
def test_ollama_host(server, monkeypatch, host):
    monkeypatch.setenv("OLLAMA_HOST", host.format(server.port))
    monkeypatch.setenv("OLLAMA_API_KEY", "for-the-cloud")
    server.queue(say("Fine"))
    with ModelRuntime("ollama:m") as runtime:
        assert runtime.generate_text("Hi") == "Fine"
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize("model", ["openai:m", "openai-chat:m", "openai-compatible:m", "vllm:m", "groq:m"])
def test_key_from_the_environment_stays_with_its_vendor(via, server, connect, monkeypatch, model):
    monkeypatch.setenv("OPENAI_API_KEY", "CANARY-1")
    monkeypatch.setenv("GROQ_API_KEY", "CANARY-1")
    server.queue(as_json({"error": "who are you"}, 401))
    with pytest.raises(errors.AuthenticationError, match="api_key="):
        via.invoke(connect(model, api_key=None))
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("model", "url_variable", "key_variable", "header", "value"),
    [
        ("openai:m", "OPENAI_BASE_URL", "OPENAI_API_KEY", "authorization", "Bearer k1"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "authorization", "Bearer k1"),
        ("gemini:m", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "x-goog-api-key", "k1"),
        ("cohere:m", "CO_API_URL", "COHERE_API_KEY", "authorization", "Bearer k1"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "api-key", "k1"),
    ],
)
def test_key_and_address_configured_together(
    server, monkeypatch, model, url_variable, key_variable, header, value
):
    monkeypatch.setenv(url_variable, server.url)
    monkeypatch.setenv(key_variable, " k1\r\n")
    server.queue(say("Fine"))
    with ModelRuntime(model) as runtime:
        runtime.invoke("Hi")
    assert server.requests[0].headers[header] == value


@pytest.mark.parametrize(
    "name", ["groq", "openrouter", "deepseek", "mistral", "cerebras", "together", "xai", "openai"]
)
def test_missing_key_is_refused_before_any_io(name):
    with pytest.raises(errors.ConfigurationError, match=f"{name.upper()}_API_KEY"):
        ModelRuntime(f"{name}:m").astream("Hi")


@pytest.mark.parametrize(
    "options", [{"api_key": "CANARY\r\nx: y"}, {"api_key": "CANARY-é"}, {"headers": {"x": "CANARY\n"}}]
)
def test_key_that_cannot_be_a_header(options):
    with pytest.raises(errors.ConfigurationError) as raised:
        ModelRuntime("openai:m", **options)
    assert "CANARY" not in str(raised.value)


LEAKS = [
    as_json({"error": {"message": "Bad key CANARY-1", "code": "CANARY-1"}}, 401, x_request_id="CANARY-1"),
    as_json({"error": {"message": "x" * 1960 + "CANARY-1" * 20}}, 503),
    Response([sse({"error": {"message": "CANARY-1 is over its limit"}})]),
    Response([b"CANARY-1 is not HTTP\r\n\r\n"], raw=True),
    Response([b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nCANARY-1\r\n"], raw=True),
    Response([b"<p>CANARY-1</p>"]),
    Response(raw=True, end="reset"),
]


@pytest.mark.parametrize("reply", LEAKS)
@pytest.mark.parametrize("model", ["gemini:m", "openai-chat:m"])
def test_key_appears_nowhere(via, server, connect, streamed, caplog, model, reply):
    caplog.set_level(logging.DEBUG, "praval")
    server.default, runtime = reply, connect(model)
    with pytest.raises(errors.ProviderError) as raised:
        via.answer(runtime, streamed)
    error = raised.value
    below_the_test = error.__traceback__.tb_next
    frames = traceback.TracebackException(type(error), error, below_the_test, capture_locals=True)
    shown = ["".join(frames.format()), repr(runtime), repr(vars(error)), caplog.text, server.requests[0].path]
    assert "CANARY" not in " ".join(shown) and b"CANARY" not in pickle.dumps(error)
    assert error.__cause__ is None and error.__context__ is None
    assert "CANARY-1" in str(server.requests[0].headers)


def test_login_in_the_url_is_a_secret(server, connect):
    server.queue(as_json({"error": "pa:ss-word is wrong"}, 401))
    with pytest.raises(errors.AuthenticationError) as raised:
        connect("ollama:m", api_key=None, base_url=f"http://me:pa%3Ass-word@127.0.0.1:{server.port}").invoke(
            "Hi"
        )
    assert (
        server.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"me:pa:ss-word").decode()
    )
    assert "ss-word" not in str(raised.value)


def test_redirect_is_not_followed(via, server, new_server, connect):
    other = new_server()
    server.queue(Response(status=307, headers={"location": other.url}))
    with pytest.raises(errors.RequestRejectedError, match="redirect"):
        via.invoke(connect())
    assert not other.connections


@pytest.fixture
def proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


def test_proxy_from_the_environment(via, server, connect, proxy_variables):
    proxy_variables("HTTP_PROXY", f"http://me:secret@127.0.0.1:{server.port}")
    server.queue(say("Fine"))
    assert via.invoke(connect(base_url="http://models.test/v1")).content == "Fine"
    assert server.requests[0].path == "http://models.test/v1/chat/completions"
    assert (
        server.requests[0].headers["proxy-authorization"]
        == "Basic " + base64.b64encode(b"me:secret").decode()
    )


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_loopback_is_reached_directly(via, server, new_server, connect, proxy_variables, scheme):
    proxy = new_server()
    proxy_variables("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.port}")
    server.queue(say("Fine"))
    assert via.invoke(connect()).content == "Fine" and not proxy.connections


def test_unsupported_proxy_is_never_bypassed(server, connect, proxy_variables):
    proxy_variables("ALL_PROXY", f"socks5://127.0.0.1:{server.port}")
    with pytest.raises(errors.ConfigurationError, match="socks5"):
        SYNC.invoke(connect(base_url="http://models.test/v1"))


def test_tls_trusts_only_the_configured_authority(via, new_server, connect, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure = new_server(tls=context).queue(say("Private"))
    with pytest.raises(errors.ProviderUnavailableError, match="SSL_CERT_FILE"):
        via.invoke(connect(base_url=secure.url))
    assert (secure.connections, secure.requests) == (1, [])
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert via.stream(connect(base_url=secure.url)).response.content == "Private"
