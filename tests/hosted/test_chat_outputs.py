"""Chat Completions: sources, media, hosted calls, logprobs and unknown content, whole and streamed."""

import base64
import io
import json
import wave

import pytest

from praval import CodeExecution, ImageGeneration, Retry, WebFetch, WebSearch, errors
from praval.models import Citation, Logprob, ModelResponse
from tests.support import recordings
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.strict import StrictService

PNG = b"\x89PNG\r\n\x1a\n-pixels"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def reply(streamed, message, beside=None, **choice):
    """A stream has a chunk for each field of the message, in their order."""
    outer = {"id": "r1", **(beside or {})}
    ending = {"index": 0, "finish_reason": "stop", **choice}
    if not streamed:
        return as_json(outer | {"choices": [{"message": message, **ending}], "usage": USAGE})
    choices = [{"index": 0, "delta": {name: value}} for name, value in message.items()]
    return stream_of(*(outer | {"choices": [one]} for one in (*choices, ending)))


def stream_of(*chunks):
    return Response([*map(sse, chunks), sse({"choices": [], "usage": USAGE}), sse("[DONE]")])


def delta(index=0, finish=None, **fields):
    return {"id": "r1", "choices": [{"index": index, "delta": fields, "finish_reason": finish}]}


def cited(url, start, end, **more):
    return {
        "type": "url_citation",
        "url_citation": {"url": url, "start_index": start, "end_index": end, **more},
    }


def image(data=PNG, declared="image/png"):
    url = f"data:{declared};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def look(place: str) -> str:
    """Look at a place."""
    return place


def test_logprobs_are_asked_for_and_read(server, connect, via, streamed):
    half = {"token": "\ud83d", "logprob": None, "bytes": [240, 159]}
    entry = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": [half]}
    server.queue(reply(streamed, {"content": "Hi"}, logprobs={"content": [entry]}))
    response = via.answer(connect("openrouter:m"), streamed, top_logprobs=1)
    assert (server.sent_json["logprobs"], server.sent_json["top_logprobs"]) == (True, 1)
    assert response.logprobs == [Logprob("Hi", -0.5, (72, 105), (Logprob("\ufffd", -9999.0, (240, 159)),))]
    assert ModelResponse.model_validate_json(response.model_dump_json()).logprobs == response.logprobs
    assert response.downgrades == []


def test_logprobs_in_the_older_form_are_read_unasked(server, connect):
    older = {"tokens": ["H", "i"], "token_logprobs": [-1, -2]}
    server.queue(reply(False, {"content": "Hi"}, logprobs=older))
    assert connect("together:m").invoke("Hi").logprobs == [Logprob("H", -1.0), Logprob("i", -2.0)]


def test_llama_server_gives_just_what_was_asked_for(server, connect):
    said = {"token": "Hi", "logprob": -1}
    entries = [said | {"top_logprobs": [said]}, {"token": "", "logprob": -2, "bytes": []}]
    server.queue(reply(False, {"content": "Hi"}, logprobs={"content": entries}))
    server.routes["/props"] = as_json({})
    assert connect("llama-cpp:m").invoke("Hi", logprobs=True).logprobs == [Logprob("Hi", -1.0)]
    assert server.sent_json["top_logprobs"] == 1


def test_a_host_that_ignores_logprobs_is_reported(server, connect, streamed):
    server.queue(reply(streamed, {"content": "Hi"}))
    response = SYNC.answer(connect("openrouter:m"), streamed, logprobs=True)
    assert [(change.setting, change.action) for change in response.downgrades] == [("logprobs", "drop")]


def test_annotations_mark_characters_even_ahead_of_their_text(server, connect, via, streamed):
    annotations = [
        cited("https://a.example", 2, 7, title="A"),
        cited("https://b.example", 0, 0, content="It is so."),
        cited("https://c.example", 3, 99),
    ]
    server.queue(reply(streamed, {"annotations": annotations, "content": "😀 héllo"}))
    response = via.answer(connect(), streamed)
    assert response.citations == [
        Citation(url="https://a.example", title="A", start=2, end=7),
        Citation(url="https://b.example", quote="It is so."),
        Citation(url="https://c.example"),
    ]
    assert response.content[2:7] == "héllo"


def test_offsets_hold_when_a_stream_cuts_a_surrogate_pair(server, connect):
    annotated = delta(annotations=[cited("https://a.example", 1, 3)])
    pieces = [delta(content="\ud83d"), delta(content="\ude00ok"), annotated, annotated]
    server.queue(stream_of(*pieces, delta(finish="stop")))
    streamed = SYNC.stream(connect())
    [event] = streamed.of("citation")
    assert streamed.response.content[event.citation.start : event.citation.end] == "ok"


def test_offsets_that_counted_think_tags_are_not_trusted(server, connect):
    message = {
        "content": "<think>a</think>The answer is a long one.",
        "annotations": [cited("https://a", 16, 19)],
    }
    server.queue(reply(False, message))
    assert connect("openrouter:m").invoke("Hi").citations == [Citation(url="https://a")]


def test_sources_beside_the_choices_are_listed_once_and_in_order(server, connect, streamed):
    beside = {
        "citations": ["https://b.example", "https://a.example"],
        "search_results": [{"url": "https://a.example", "title": "A", "snippet": "So."}],
    }
    server.queue(reply(streamed, {"role": "assistant", "content": "So[2]."}, beside))
    assert SYNC.answer(connect(), streamed).citations == [
        Citation(url="https://b.example"),
        Citation(url="https://a.example", title="A", quote="So."),
    ]


def test_an_image_alone_is_an_answer_but_no_string(server, connect, via, streamed):
    server.default = reply(
        streamed, {"content": "", "images": [image(declared="image/jpeg"), image(declared="image/jpeg")]}
    )
    runtime = connect("openrouter:m")
    [media] = via.answer(runtime, streamed).media
    assert (media.type, media.mime_type, media.data) == ("image", "image/png", PNG)
    with pytest.raises(errors.PravalError, match="media"):
        via.call(runtime, "generate_text", "Draw.")


def test_streamed_speech_becomes_one_file_with_its_words(server, connect):
    pieces = [
        delta(audio={"data": "AQA=", "transcript": "Hel"}),
        delta(audio={"data": "AgA=", "transcript": "lo"}),
    ]
    server.queue(stream_of(*pieces))
    asked = {"openai-chat": {"modalities": ["text", "audio"], "audio": {"voice": "ash", "format": "pcm16"}}}
    response = SYNC.stream(connect(), provider_options=asked).response
    [speech] = response.media
    with wave.open(io.BytesIO(speech.data)) as sound:
        assert sound.readframes(9) == b"\x01\x00\x02\x00"
    assert response.content == "Hello"


def test_an_executed_tool_is_reported_once_with_its_output(server, connect):
    search = {"index": 0, "type": "search", "arguments": '{"query": "Orta"}', "search_results": None}
    code = {"index": 1, "type": "python", "arguments": "print(1)"}
    entries = [search, code, search | {"output": "A lake."}, search | {"output": "A lake."}]
    server.queue(
        stream_of(*(delta(executed_tools=[one]) for one in entries), delta(content="So.", finish="stop"))
    )
    streamed = SYNC.stream(connect("groq:openai/gpt-oss-120b"), tools=[look])
    calls = [(call.name, call.arguments, call.result) for call in streamed.response.hosted_calls]
    assert calls == [
        ("web_search", {"query": "Orta"}, {"output": "A lake."}),
        ("code_execution", {"input": "print(1)"}, None),
    ]
    assert not streamed.of("tool_call") and len(server.requests) == 1


def test_a_second_choice_is_kept_apart(server, connect):
    second = {"index": 1, "message": {"content": "Two"}, "finish_reason": "length"}
    server.queue(
        as_json({"choices": [{"index": 0, "message": {"content": "One"}, "finish_reason": "stop"}, second]})
    )
    response = connect().invoke("Hi")
    assert (response.content, response.finish_reason) == ("One", "stop")
    assert [(one.kind, one.data) for one in response.unknown_content] == [("choice", second)]


def test_streamed_choices_are_each_kept_once(server, connect):
    pieces = [delta(1, content="T"), delta(content="One"), delta(2, content="3"), delta(finish="stop")]
    server.queue(stream_of(*pieces, delta(1, content="wo", finish="length")))
    response = SYNC.stream(connect()).response
    assert (response.content, response.finish_reason) == ("One", "stop")
    second, third = response.unknown_content
    assert [piece["delta"]["content"] for piece in second.data] == ["T", "wo"]
    assert third.data["delta"] == {"content": "3"}


def test_new_kinds_of_content_are_kept_and_labels_are_not(server, connect, streamed):
    message = {
        "content": [{"type": "text", "text": "See."}, {"type": "hologram", "frames": 3}],
        "annotations": [{"type": "footnote", "n": 1}],
        "videos": [{"url": "https://a.example/v"}],
        "channel": "final",
    }
    server.queue(reply(streamed, message))
    response = SYNC.answer(connect(), streamed)
    assert response.content == "See."
    assert [one.kind for one in response.unknown_content] == ["hologram", "footnote", "videos"]


def test_unreadable_content_alone_is_an_error_that_holds_it(server, connect):
    server.queue(reply(False, {"content": [{"type": "hologram"}]}))
    with pytest.raises(errors.IncompleteAnswerError, match="unknown_content") as caught:
        connect().generate_text("Hi")
    assert [one.kind for one in caught.value.partial.unknown_content] == ["hologram"]


def test_the_cost_of_a_search_model_is_not_its_tokens_alone(server, connect):
    server.default = reply(False, {"content": "Hi"})
    assert connect("openai-chat:gpt-4o").invoke("Hi").cost is not None
    assert connect("openai-chat:gpt-4o-search-preview").invoke("Hi").cost is None


def accepted(server, connect, model, **fields):
    server.default = StrictService(model.partition(":")[0])
    connect(model).invoke("Hi", **fields)
    return server.sent_json


def test_openrouter_is_asked_in_its_own_words(server, connect):
    tools = [
        look,
        WebSearch(blocked_domains=["a.example"], max_uses=2, location={"city": "Turin"}),
        WebFetch(blocked_domains=["b.example"]),
        ImageGeneration(format="webp"),
    ]
    function, *hosted = accepted(server, connect, "openrouter:openai/gpt-5.4", tools=tools)["tools"]
    location = {"type": "approximate", "city": "Turin"}
    assert function["function"]["name"] == "look"
    assert {entry["type"]: entry["parameters"] for entry in hosted} == {
        "openrouter:web_search": {
            "excluded_domains": ["a.example"],
            "max_uses": 2,
            "user_location": location,
        },
        "openrouter:web_fetch": {"blocked_domains": ["b.example"]},
        "openrouter:image_generation": {"output_format": "webp"},
    }


def test_groq_is_asked_in_its_own_words(server, connect):
    sent = accepted(server, connect, "groq:openai/gpt-oss-120b", tools=[WebSearch(), CodeExecution()])
    assert sent["tools"] == [{"type": "browser_search"}, {"type": "code_interpreter"}]
    sent = accepted(server, connect, "groq:groq/compound", tools=[WebSearch(allowed_domains=["a.example"])])
    assert sent["search_settings"] == {"include_domains": ["a.example"]} and "tools" not in sent


def test_openais_search_models_take_options_and_no_tools(server, connect):
    tools = [WebSearch(location={"country": "IT"})]
    sent = accepted(server, connect, "openai-chat:gpt-4o-search-preview", tools=tools, tool_choice="auto")
    assert sent["web_search_options"]["user_location"]["approximate"] == {"country": "IT"}
    assert "tools" not in sent


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        (
            "groq:openai/gpt-oss-120b",
            {"tools": [WebSearch(allowed_domains=["a.example"])]},
            "allowed_domains",
        ),
        ("groq:qwen/qwen3-32b", {"tools": [WebSearch()]}, "(?i)web_?search"),
        ("xai:grok-4.7", {"tools": [WebSearch()]}, "(?i)web_?search"),
        ("xai:grok-4.7", {"tools": [WebFetch()], "capabilities": {"hosted_tools": "web_fetch"}}, "WebFetch"),
        ("groq:qwen/qwen3-32b", {"logprobs": True}, "logprobs"),
    ],
)
def test_what_a_host_cannot_do_is_refused_before_any_request(server, connect, model, fields, cause):
    with pytest.raises(errors.CapabilityError, match=cause):
        connect(model).invoke("Hi", **fields)
    assert server.requests == []


@recordings.needs_recordings
def test_the_turn_after_groqs_recorded_search_is_accepted(server, connect):
    server.queue(recordings.replay(recordings.MORE["hosted/groq-model-web-search-tool-8daf-01"]))
    server.default = StrictService("groq")
    runtime = connect("groq:groq/compound")
    first = runtime.invoke("Hi", tools=[WebSearch()])
    [search] = first.hosted_calls
    assert search.name == "web_search" and search.result["search_results"]["results"]
    saved = [json.loads(message.model_dump_json()) for message in first.messages]
    runtime.invoke([{"role": "user", "content": "Hi"}, *saved, {"role": "user", "content": "More"}])
    assert first.content in server.sent_json["messages"][1]["content"]


@recordings.needs_recordings
@pytest.mark.parametrize("protocol", ["openai-chat", "gemini", "cohere"])
def test_no_recording_has_unknown_content(server, connect, protocol):
    names = recordings.names(lambda one: one["protocol"] == protocol and one["response"]["status"] == 200)
    runtimes = {}
    unknown = {}
    for name in names:
        recording = recordings.ALL[name]
        if "error_status" in recording["expect"]:
            continue
        model = recordings.model_of(recording)
        if model not in runtimes:
            runtimes[model] = connect(model, retry=Retry(attempts=1))
        server.default = recordings.replay(recording)
        try:
            response = SYNC.answer(runtimes[model], recording["stream"])
        except errors.InvalidResponseError as error:
            response = error.partial
        unknown[name] = response.unknown_content
    assert len(unknown) > 10
    assert {name: found for name, found in unknown.items() if found} == {}
