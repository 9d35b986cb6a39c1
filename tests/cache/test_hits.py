"""What a hit gives and costs, and what is never kept."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, field_validator

from praval import (
    Agent,
    Budget,
    Cache,
    ContentPart,
    Limits,
    ModelRuntime,
    Price,
    Retry,
    Telemetry,
    ToolContext,
    ToolSpec,
    WebSearch,
    errors,
)
from praval.models import Citation, HostedCall, Logprob, ToolCall, UnknownContent, Usage
from praval.testing import Reply, ScriptedProvider
from tests.support.interfaces import SYNC
from tests.support.speakers import say

PNG = b"\x89PNG\r\n\x1a\n\xff\x00"


class City(BaseModel):
    name: str


def add(a: int, b: int) -> int:
    return a + b


def call(name="add", id="c1", **arguments):
    return ToolCall(id=id, name=name, arguments=arguments)


def test_a_whole_answer_serves_a_stream_and_the_reverse(via, streamed, server, connect, cache):
    server.default = say(Reply("Hello, wörld 🍋", reasoning="Hm."))
    runtime = connect(cache=cache)
    first = via.answer(runtime, streamed)
    whole = via.invoke(runtime)
    stream = via.stream(runtime)

    assert len(server.requests) == 1
    assert stream.kinds == ["start", "reasoning_delta", "delta", "final"]
    assert stream.text == first.content
    assert (first.cached, first.original_usage) == (False, None)
    for hit in (whole, stream.response):
        assert (hit.cached, hit.messages, hit.reasoning) == (True, first.messages, "Hm.")
        assert (hit.usage, hit.attempts, hit.cost) == (Usage(), [], 0)
        assert hit.original_usage == first.usage
        assert hit.run_id != first.run_id


def test_tools_run_again_on_every_protocol(any_model, server, connect, cache):
    keys = []

    def book(seat: str, context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        return "Booked."

    server.queue(say(Reply(tool_calls=[call("book", seat="B7")], reasoning="Hm.")), say("Done."))
    first = connect(any_model, cache=cache).invoke("Book.", tools=[book])
    again = SYNC.stream(connect(any_model, cache=cache), "Book.", tools=[book])

    assert len(server.requests) == 2
    assert again.response.cached and again.response.messages == first.messages
    assert len(set(keys)) == 2
    of_calls = [kind for kind in again.kinds if kind.startswith("tool")]
    assert of_calls == ["tool_call_delta", "tool_call", "tool_result"]


def test_a_hit_passes_no_budget_and_no_limit_and_has_no_attempts_span(numbered, connect, cache):
    spans = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    runtime = connect(
        cache=cache,
        budget=Budget(requests=1, scope="runtime"),
        limits=Limits(requests_per_minute=1),
        price=Price(input=1, output=1),
        telemetry=Telemetry(provider),
    )
    first = runtime.invoke("Hi")
    assert runtime.invoke("Hi").content == "Answer 1."
    assert (runtime.usage, runtime.cost) == (first.usage, first.cost)
    told = [(span.name, span.attributes.get("praval.cached")) for span in spans.get_finished_spans()]
    assert told == [("chat test", None), ("invoke_agent", None), ("invoke_agent", True)]
    with pytest.raises(errors.BudgetExceededError):
        runtime.with_options(limits=None).invoke("Another")


def test_extras_come_back_with_their_events(cache):
    reply = Reply(
        "A chart.",
        media=[ContentPart.image(PNG)],
        citations=[Citation(url="https://example.com", start=0, end=1)],
        logprobs=[Logprob(token="A", logprob=float("-inf"))],
        unknown_content=[UnknownContent(kind="odd", data={"n": 2.0})],
    )
    runtime = ModelRuntime(ScriptedProvider(reply), cache=cache)
    first = runtime.invoke("Hi")
    again = SYNC.stream(runtime)
    assert again.kinds == ["start", "delta", "media", "citation", "unknown_content", "final"]
    for name in ("media", "citations", "logprobs", "unknown_content", "messages"):
        assert getattr(again.response, name) == getattr(first, name) != []


def test_a_downgrade_that_the_reply_brought_about_is_told_again(numbered, connect, cache):
    runtime = connect(cache=cache, capabilities={"logprobs": True})
    first = runtime.invoke("Hi", logprobs=True)
    again = SYNC.stream(runtime, logprobs=True)
    assert again.response.cached and again.response.downgrades == first.downgrades
    assert [event.setting for event in again.of("downgrade")] == ["logprobs"]


def test_a_structured_hit_has_partials_and_validators_run_once_a_run(cache):
    seen = []

    class Checked(City):
        @field_validator("name")
        @classmethod
        def note(cls, name):
            seen.append(name)
            return name

    runtime = ModelRuntime(ScriptedProvider('{"name": "Oslo"}'), cache=cache)
    runtime.invoke("Hi", response_schema=Checked)
    again = SYNC.stream(runtime, response_schema=Checked)
    assert [event.partial for event in again.of("partial")] == [{"name": "Oslo"}]
    assert again.response.parsed.name == "Oslo" and seen == ["Oslo"] * 2


def test_an_answer_that_a_new_validator_refuses_is_asked_for_again(cache):
    banned = []

    class Allowed(City):
        @field_validator("name")
        @classmethod
        def check(cls, name):
            if name in banned:
                raise ValueError("Not that one.")
            return name

    runtime = ModelRuntime(ScriptedProvider('{"name": "Oslo"}', '{"name": "Rome"}'), cache=cache)
    runtime.invoke("Hi", response_schema=Allowed)
    banned.append("Oslo")
    later = [runtime.invoke("Hi", response_schema=Allowed, max_reasks=0) for _ in range(2)]
    assert [(one.parsed.name, one.cached) for one in later] == [("Rome", False), ("Rome", True)]


SPEC = ToolSpec("weigh", "", {"type": "object", "properties": {"kg": {"type": "integer"}}})
BROKEN = ToolCall(id="c1", name="add", malformed_arguments="{")


@pytest.mark.parametrize(
    ("reply", "fields"),
    [
        (Reply("Down", status=500), {}),
        (Reply("Once", cut=True), {}),
        (Reply("Once", finish_reason="length"), {"max_output_tokens": 5}),
        (Reply("No", finish_reason="content_filter"), {}),
        (Reply("No", finish_reason="refusal"), {}),
        (Reply(" "), {}),
        (Reply("Odd", unknown_content=[UnknownContent(kind="odd", data=object())]), {}),
        (Reply("Found", hosted_calls=[HostedCall(name="web_search")]), {}),
        (Reply('{"name": 1}'), {"response_schema": City, "max_reasks": 0}),
        (Reply(tool_calls=[call(a="one", b=2)]), {"tools": [add], "max_tool_rounds": 0}),
        (Reply(tool_calls=[call("subtract")]), {"tools": [add], "max_tool_rounds": 0}),
        (Reply(tool_calls=[BROKEN]), {"tools": [add], "max_tool_rounds": 0}),
        (Reply(tool_calls=[call("weigh", kg="much")]), {"tools": [SPEC]}),
        (Reply("No call"), {"tools": [add], "tool_choice": "required"}),
        (Reply("Fine"), {"cache": False}),
        (Reply("Fine"), {"tools": [WebSearch()]}),
        (Reply("Fine"), {"provider_options": {"scripted": {"tools": [{"type": "web_search"}]}}}),
    ],
)
def test_what_is_never_kept(reply, fields, cache):
    model = ScriptedProvider(reply, repeat=True)
    runtime = ModelRuntime(model, cache=cache, retry=Retry(attempts=1))
    SYNC.stream(runtime, **fields)
    SYNC.stream(runtime, **fields)
    assert len(model.requests) == 2
    with Cache(cache.path, only=True) as replay:
        assert isinstance(
            SYNC.stream(runtime.with_options(cache=replay), **fields).error, errors.CacheMissError
        )


def test_awkward_text_comes_back_as_it_was(cache):
    text = "\0 \u2028 '); DROP TABLE answers; -- \U0001f34b"
    runtime = ModelRuntime(ScriptedProvider(text), cache=cache)
    assert [runtime.generate_text(f"{text} \ud83c") for _ in range(2)] == [text] * 2


def test_cache_false_neither_reads_nor_writes(numbered, connect, cache):
    runtime = connect(cache=cache)
    answers = [runtime.generate_text("Hi", cache=switch) for switch in (None, False, None)]
    assert answers == ["Answer 1.", "Answer 2.", "Answer 1."]


@pytest.mark.slow
def test_media_by_url_is_cached_only_on_request(numbered, connect, cache):
    runtime = connect(cache=cache, capabilities={"image_input": True})

    def twice(source, **fields):
        prompt = [{"role": "user", "content": ["What is it?", ContentPart.image(source)]}]
        return [runtime.invoke(prompt, **fields).cached for _ in range(2)]

    assert twice("https://example.com/now.png") == [False, False]
    assert twice("https://example.com/now.png", cache=True) == [False, True]
    assert twice(PNG * 200_000) == [False, True]
    assert twice(PNG * 200_000 + b"!") == [False, True]


def test_an_agent_and_a_derived_runtime_take_a_cache(numbered, connect, cache):
    plain = connect()
    own = Agent("a", "openai-chat:test", base_url=numbered.url, api_key="CANARY-1", cache=cache)
    with own:
        said = [own.chat("Hi"), own.chat("More")]
    cached = plain.with_options(cache=cache)
    other = Agent("b", cached)
    assert [other.chat("Hi"), other.chat("More")] == said
    assert Agent("c", cached, cache=False).chat("Hi") == "Answer 3."
    assert Agent("d", cached.with_options(cache=None)).chat("Hi") == "Answer 4."


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda: ModelRuntime("ollama:m", cache="answers.db"), r"must be a Cache\("),
        (lambda: ModelRuntime("ollama:m").invoke("Hi", cache=Cache("c")), "goes on the runtime"),
        (lambda: ModelRuntime("ollama:m").invoke("Hi", cache=True), "prompt_cache=True"),
        (lambda: ModelRuntime(ModelRuntime("ollama:m"), cache=Cache("c")), "Give cache= to that one"),
        (lambda: Cache(None), "path of a file"),
        (lambda: Cache("redis://host"), "path of a file"),
        (lambda: Cache("c", max_age=60), "timedelta"),
        (lambda: Cache("c", max_bytes=10), "100,000 or more"),
        (lambda: Cache("c", only="no"), "True or False"),
    ],
)
def test_a_mistake_names_its_cure(mistake, cure):
    with pytest.raises((errors.ConfigurationError, errors.InvalidRequestError), match=cure):
        mistake()
