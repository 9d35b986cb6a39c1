"""`count_tokens`: what is sent, when a count is exact, and what it leaves alone."""

import time
from urllib.parse import unquote

import anyio
import pytest
from pydantic import BaseModel

from praval import Breaker, Budget, ContentPart, Limits, ModelRuntime, ToolPolicy, WebSearch, errors
from praval.models import TokenCount
from praval.providers import Wrapper
from praval.providers import connect as connect_adapter
from praval.testing import ScriptedProvider
from tests.files.services import Counter, FormFiles, prompt_in, tokens_in
from tests.support.interfaces import SYNC
from tests.support.recordings import MORE, in_random_pieces, needs_recordings, replay
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say
from tests.support.strict import StrictService

PNG = ContentPart.image(b"\x89PNG....")
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Où est Zürich? 🌍"},
    {"role": "assistant", "content": ""},  # Fitting takes it out, or fills it.
    {"role": "user", "content": "And its weather?"},
]
COUNTING = {
    "openai": "openai:gpt-6.2-sol",
    "anthropic": "anthropic:claude-sonnet-5-6",
    "gemini": "gemini:gemini-3-flash",
    "llama-cpp": "llama-cpp:smol",
}
CLAUDE_ON_AWS = "anthropic.claude-sonnet-4-5-20250929-v1:0"
HIDING_ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
VERTEX = "/projects/p/locations/global"


class Answer(BaseModel):
    city: str


def weather(city: str) -> str:
    """The weather in a city."""
    raise AssertionError("A count runs no tool.")


@pytest.fixture
def counter(server):
    server.default = Counter(say("Fine."))
    return server.default


@pytest.mark.parametrize("service", COUNTING)
def test_it_counts_the_prompt_that_a_call_sends(via, server, connect, service):
    chat = StrictService(service)
    counter = server.default = Counter(chat)
    runtime = connect(COUNTING[service], capabilities={"tools": True})
    options = {"tools": [weather], "max_output_tokens": 200}
    count = via.call(runtime, "count_tokens", HISTORY, **options)
    assert chat.accepted == []
    runtime.invoke(HISTORY, **options)
    sent = chat.accepted[0].body
    assert prompt_in(counter.counted[0]) == prompt_in(sent)
    assert (count.tokens, count.exact, count.reason) == (tokens_in(sent), True, None)


@pytest.mark.parametrize("service", ["openai", "anthropic", "gemini"])
def test_media_hosted_tools_and_the_schema_are_counted(counter, connect, service):
    runtime = connect(COUNTING[service])
    plain = runtime.count_tokens("Look.")
    with_image = runtime.count_tokens([{"role": "user", "content": ["Look.", PNG]}])
    searching = runtime.count_tokens("Look.", tools=[WebSearch()])
    assert plain.tokens < min(with_image.tokens, searching.tokens)
    assert runtime.count_tokens("Look.", response_schema=Answer, reasoning="low", prompt_cache=True).exact
    assert "city" in str(counter.counted[-1])


def test_provider_options_are_counted_if_they_are_part_of_the_prompt(counter, connect):
    options = {"openai": {"instructions": "Rhyme.", "service_tier": "flex"}}
    assert connect(COUNTING["openai"]).count_tokens("Hi", provider_options=options).exact
    assert counter.counted[0]["instructions"] == "Rhyme."


def test_a_denied_tool_is_not_counted(counter, connect):
    runtime = connect(COUNTING["openai"], tool_policy=ToolPolicy(deny=["weather"]))
    assert runtime.count_tokens("Hi", tools=[weather]) == runtime.count_tokens("Hi")


@pytest.mark.parametrize(
    "model",
    [
        CLAUDE_ON_AWS,
        f"us.{CLAUDE_ON_AWS}",
        f"global.{CLAUDE_ON_AWS}",
        f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.{CLAUDE_ON_AWS}",
        f"us.{CLAUDE_ON_AWS}@{HIDING_ARN}",
    ],
)
@pytest.mark.slow
def test_bedrock_is_asked_by_the_models_own_id(server, counter, connect, model):
    count = connect(f"bedrock:{model}").count_tokens(HISTORY, tools=[weather], max_output_tokens=50)
    assert server.requests[0].path == f"/model/{CLAUDE_ON_AWS.replace(':', '%3A')}/count-tokens"
    assert count == TokenCount(tokens_in(counter.counted[0]), True)
    assert list(prompt_in(counter.counted[0])) == ["toolConfig", "system", "messages"]


def test_a_schema_that_bedrock_has_no_place_for_is_estimated(server, connect):
    server.default = as_json({"inputTokens": 11})
    runtime = connect(f"bedrock:{CLAUDE_ON_AWS}", capabilities={"structured_output": True})
    count = runtime.count_tokens("Hi", response_schema=Answer)
    assert 20 < count.tokens < 200 and not count.exact and "textFormat" in count.reason


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("gemini-3-flash", f"{VERTEX}/publishers/google/models/gemini-3-flash:countTokens"),
        ("claude-sonnet-5-6", f"{VERTEX}/publishers/anthropic/models/count-tokens:rawPredict"),
    ],
)
def test_vertex(server, counter, connect, model, path):
    runtime = connect(f"vertex:{model}", base_url=f"{server.url}/v1{VERTEX}")
    count = runtime.count_tokens(HISTORY, tools=[weather], tool_choice="auto")
    assert server.requests[0].path.endswith(path)
    assert count == TokenCount(tokens_in(counter.counted[0]), True)
    assert "Be brief." in str(counter.counted[0]) and "weather in a city" in str(counter.counted[0])


def test_claude_on_mantle(server, counter, connect):
    assert connect("bedrock-mantle:anthropic.claude-sonnet-5-6").count_tokens("Hi").exact
    assert server.requests[0].path == "/anthropic/v1/messages/count_tokens"


@pytest.mark.parametrize(
    "model", ["openai-chat:test", "cohere:test", "ollama:test", "xai-responses:test", f"bedrock:{HIDING_ARN}"]
)
def test_elsewhere_it_is_an_estimate_and_nothing_is_sent(server, connect, model):
    count = connect(model).count_tokens("word " * 400)
    assert 500 <= count.tokens < 520 and not count.exact and model in count.reason
    assert server.requests == []


def test_an_estimate_grows_with_tools_and_files():
    runtime = ModelRuntime(ScriptedProvider())
    notes = ContentPart.file(b"word " * 8000, "text/plain")
    plain = runtime.count_tokens("Hi").tokens
    assert runtime.count_tokens("Hi", tools=[weather]).tokens > plain + 20
    assert runtime.count_tokens([{"role": "user", "content": ["Hi", notes]}]).tokens > 10_000


def test_llama_servers_tokenizer_is_not_asked_about_images(server, connect):
    runtime = connect("llama-cpp:smol", capabilities={"image_input": True})
    assert not runtime.count_tokens([{"role": "user", "content": [PNG]}]).exact
    assert server.requests == []


def test_anthropic_cannot_count_an_upload(server, connect, tmp_path):
    server.default = Counter(FormFiles())
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    runtime = connect(COUNTING["anthropic"])
    count = runtime.count_tokens([{"role": "user", "content": [runtime.upload(tmp_path / "a.pdf")]}])
    assert not count.exact and "File sources are not supported" in count.reason


@pytest.mark.parametrize("status", [404, 405, 501])
@pytest.mark.parametrize("service", COUNTING)
def test_a_gateway_without_the_endpoint_gives_an_estimate(server, connect, service, status):
    server.default = as_json({"detail": "Not Found"}, status)
    count = connect(COUNTING[service]).count_tokens("Hi")
    assert count.tokens > 0 and not count.exact and f"HTTP {status}" in count.reason


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (401, "Incorrect API key provided: CANARY-1", errors.AuthenticationError),
        (404, "The model `gpt-6.2-sol` does not exist.", errors.RequestRejectedError),
        (404, "File with id 'file-1' not found.", errors.RequestRejectedError),
        (400, "Invalid schema for function 'weather'.", errors.RequestRejectedError),
        (503, "Overloaded", errors.ProviderUnavailableError),
    ],
)
def test_a_real_failure_raises_and_asks_no_fallback(server, new_server, connect, status, message, kind):
    server.default = as_json({"error": {"message": message}}, status)
    other = new_server()
    runtime = connect(COUNTING["openai"], fallbacks=[connect(COUNTING["anthropic"], base_url=other.url)])
    with pytest.raises(kind) as raised:
        runtime.count_tokens("Hi")
    assert "CANARY" not in str(raised.value) and other.requests == []


@pytest.mark.parametrize(
    "reply", [{}, {"input_tokens": None}, {"input_tokens": "7"}, {"input_tokens": -1}, []]
)
def test_a_reply_without_a_count_is_an_error(server, connect, reply):
    server.default = as_json(reply)
    with pytest.raises(errors.InvalidResponseError):
        connect(COUNTING["openai"]).count_tokens("Hi")


def test_what_invoke_would_refuse_is_refused(server, connect):
    with pytest.raises(errors.CapabilityError, match="seed"):
        connect(COUNTING["anthropic"]).count_tokens("Hi", seed=1)
    assert server.requests == []


def test_it_is_retried_and_touches_no_budget(via, server, counter, connect):
    runtime = connect(COUNTING["openai"], budget=Budget(requests=1, scope="runtime"))
    server.queue(as_json({}, 503), Response([b'{"input_tok'], end="drop"))
    assert via.call(runtime, "count_tokens", "Hi").exact
    assert (len(server.requests), runtime.cost, runtime.usage.total_tokens) == (3, 0, 0)
    runtime.invoke("Hi")
    with pytest.raises(errors.BudgetExceededError):
        runtime.invoke("Hi")
    assert via.call(runtime, "count_tokens", "Hi").exact


def test_failing_counts_do_not_send_chat_to_a_fallback(server, connect):
    server.queue(*[as_json({}, 503)] * 3, say("From the first."))
    runtime = connect(COUNTING["openai"], fallbacks=[ScriptedProvider("Spare.")], breaker=Breaker(failures=1))
    with pytest.raises(errors.ProviderUnavailableError):
        runtime.count_tokens("Hi")
    assert runtime.generate_text("Hi") == "From the first."


def test_a_prompt_larger_than_the_quota_can_be_counted(counter, connect):
    runtime = connect(COUNTING["openai"], limits=Limits(tokens_per_minute=100))
    assert runtime.count_tokens("word " * 1000).tokens > 1000


def test_it_reaches_the_model_below_a_wrapper(server, counter):
    with ModelRuntime(Wrapper(connect_adapter(COUNTING["openai"], base_url=server.url))) as runtime:
        assert runtime.count_tokens("Hi").exact


@pytest.mark.anyio
async def test_a_cancel_closes_the_request(server, connect):
    server.default = Response(wait=30)
    runtime = connect(COUNTING["openai"])
    async with anyio.create_task_group() as group:
        group.start_soon(runtime.acount_tokens, "Hi")
        await anyio.to_thread.run_sync(wait_until, lambda: server.requests)
        began = time.monotonic()
        group.cancel_scope.cancel()
    assert time.monotonic() - began < 1
    assert await anyio.to_thread.run_sync(wait_until, lambda: not server.open)


def runtime_for(recording, server, connect):
    path = recording["request"]["path"]
    if path.startswith("/model/"):
        return connect(f"bedrock:{unquote(path.split('/')[2])}")
    if "/publishers/" in path:
        model = "gemini-3-flash" if "/google/" in path else "claude-sonnet-5-6"
        return connect(f"vertex:{model}", base_url=f"{server.url}/v1{VERTEX}")
    hosts = {"api.openai.com": "openai", "api.anthropic.com": "anthropic"}
    return connect(COUNTING[hosts.get(recording["host"], "gemini")])


@needs_recordings
@pytest.mark.parametrize("name", [name for name in MORE if name.startswith("count/")])
def test_recordings(server, connect, name):
    recording = MORE[name]
    expected = recording["expect"]
    runtime = runtime_for(recording, server, connect)
    for reply in [replay(recording), *(in_random_pieces(recording, seed) for seed in range(3))]:
        server.default = reply
        if "input_tokens" in expected:
            assert SYNC.call(runtime, "count_tokens", "Hi") == TokenCount(expected["input_tokens"], True)
        else:
            with pytest.raises(errors.RequestRejectedError) as raised:
                runtime.count_tokens("Hi")
            assert raised.value.status == expected["error_status"]


def test_a_newer_model_that_bedrock_cannot_count_for_gets_an_estimate(server, connect):
    server.default = as_json({"message": "The provided model doesn't support counting tokens."}, 400)
    count = connect("bedrock:global.anthropic.claude-sonnet-5-6").count_tokens("Hi")
    assert not count.exact and "HTTP 400" in count.reason
