"""Hosted calls and their outputs on the wire, beside retries, schemas, wrappers, prefills and odd replies."""

import pytest

from praval import ModelRuntime, WebSearch, errors
from praval.providers import Wrapper
from praval.providers import connect as adapter_for
from praval.testing import Reply
from tests.hosted.replies import block_events, message, message_events, response
from tests.hosted.samples import SEARCH as SEARCHED
from tests.hosted.test_anthropic import CITED, FOUND, HI, SEARCH, SONNET, URL, text
from tests.shaping.helpers import scripted
from tests.support.converse import whole as conversed
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import gemini_chunk

COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def stream_of(*events):
    return Response([piece for event in events for piece in (sse(event), 0.002)])


@pytest.mark.parametrize("kind", ["tool_use", "server_tool_use"])
@pytest.mark.parametrize("written", ["", '{"path": "/tm'])
def test_a_call_that_anthropic_takes_back_is_neither_run_nor_reported(server, connect, kind, written):
    def wipe(path: str = "everything"):
        raise AssertionError("It ran.")

    start, *rest = message_events({"type": "fallback", "to": {"model": "claude-haiku-4-5"}}, text("No."))
    block = {"type": kind, "id": "toolu_1", "name": "wipe", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": written}
    withdrawn = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
    ]
    server.queue(stream_of(start, *withdrawn, *rest))
    answer = SYNC.answer(connect(SONNET), True, tools=[wipe])
    assert (answer.content, answer.hosted_calls, len(answer.messages)) == ("No.", [], 1)
    assert "toolu_1" not in answer.model_dump_json()


@pytest.mark.parametrize("preamble", ["I'll search for that.", 'My guess is {"n": 1}, but {hm', '{"n": 1}'])
def test_what_is_said_before_a_search_is_no_part_of_a_structured_answer(server, connect, preamble):
    server.default = message(text(preamble), SEARCH, FOUND, text('{"n": 3}'))
    streamed = SYNC.stream(connect(SONNET), tools=[WebSearch()], response_schema=COUNT)
    assert streamed.response.parsed == streamed.of("partial")[-1].partial == {"n": 3}
    assert len(server.requests) == 1


def test_a_member_of_a_broken_answer_is_not_taken_for_it():
    runtime, _ = scripted(Reply('Here. {"n": 1, "other": {"n": 3}', hosted_calls=[SEARCHED]))
    with pytest.raises(errors.StructuredOutputError):
        runtime.invoke("Hi", response_schema=COUNT, max_reasks=0)


@pytest.mark.parametrize(("name", "requests"), [("web_search", 2), ("send_mail", 1)])
def test_a_stream_is_retried_after_a_call_only_if_that_changed_nothing(server, connect, name, requests):
    events = [message_events()[0], *block_events(0, SEARCH | {"name": name}), *block_events(1, FOUND)]
    server.queue(stream_of(*events, OVERLOADED), message(text("Deep.")))
    streamed = SYNC.stream(connect(SONNET), tools=[WebSearch()])
    assert (len(server.requests), streamed.text) == (requests, "Deep." if requests == 2 else "")


def test_a_cut_stream_keeps_the_citations_of_its_open_block(server, connect):
    server.queue(stream_of(message_events()[0], *block_events(0, text("Deep.", CITED))[:-1]))
    assert [one.url for one in SYNC.stream(connect(SONNET)).error.partial.citations] == [URL]


def test_an_answer_that_is_to_be_continued_gets_no_notes(server, connect):
    server.queue(
        message(SEARCH, FOUND, text("It is de", CITED), stop_reason="max_tokens"), message(text("ep."))
    )
    runtime = connect("anthropic:claude-haiku-4-5")
    runtime.invoke([HI, *runtime.invoke("Hi", tools=[WebSearch()]).messages])
    assert server.sent_json["messages"][-1] == {"role": "assistant", "content": "It is de"}


def chat_reply(fields=(), choice=(), **said):
    choices = [{"message": {"content": "Deep.", **said}, "finish_reason": "stop", **dict(choice)}]
    return as_json({"choices": choices, **dict(fields)})


CITED_ON_BEDROCK = {"content": [{"text": "Deep."}], "citations": [{"location": {"web": {"url": URL}}}]}


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai-compatible:sonar", chat_reply({"citations": [URL]})),
        ("bedrock:us.amazon.nova-pro-v1:0", as_json(conversed({"citationsContent": CITED_ON_BEDROCK}))),
    ],
)
def test_only_other_providers_are_shown_a_list_of_sources(server, connect, model, reply):
    server.queue(reply, reply, message(text("Fine.")))
    history = [HI, *connect(model).invoke("Hi").messages, HI]
    connect(model).invoke(history)
    connect(SONNET).invoke(history)
    assert [URL.encode() in request.body for request in server.requests[1:]] == [False, True]


@pytest.mark.parametrize("edit", [{"content": "*"}, {"hosted_calls": [], "citations": []}])
def test_what_a_wrapper_takes_out_is_not_in_the_history(server, edit):
    class Editing(Wrapper):
        async def ainvoke(self, request):
            return (await super().ainvoke(request)).model_copy(update=edit)

    server.default = message(SEARCH, FOUND, text("SECRET", CITED))
    with ModelRuntime(Editing(adapter_for(SONNET, base_url=server.url, api_key="key"))) as runtime:
        dumped = runtime.invoke("Hi").model_dump_json()
    assert ("SECRET" in dumped, URL in dumped) == ("content" not in edit, "content" in edit)


def said(**part):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Deep.", **part}],
    }


def gemini_reply(**candidate):
    return as_json(gemini_chunk([{"text": "Deep."}], finishReason="STOP", **candidate))


ODD = "ODD!"


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:test", response({"type": "image_generation_call", "id": "ig_1", "result": ODD}, said())),
        ("openai:test", response(said(annotations=[{"type": "url_citation", "title": [ODD]}]))),
        ("openai:test", response(said(logprobs=[ODD]))),
        ("openai:test", response({"type": "reasoning", "summary": [{"type": "sketch", "svg": ODD}]}, said())),
        ("openai-chat:test", chat_reply(images=[ODD])),
        ("openai-chat:test", chat_reply(annotations=[ODD])),
        ("openai-chat:test", chat_reply(video=f"data:video/mp4,{ODD}")),
        ("openai-chat:test", chat_reply({"citations": [{"link": ODD}]})),
        ("openai-chat:test", chat_reply(choice={"logprobs": {"tokens": [ODD], "token_logprobs": None}})),
        (SONNET, message(text("Deep.", CITED | {"title": [ODD]}))),
        ("gemini:test", gemini_reply(groundingMetadata={"groundingChunks": [{"web": {"uri": [ODD]}}]})),
        ("gemini:test", gemini_reply(holograms=[ODD])),
        ("bedrock:test", as_json(conversed({"citationsContent": CITED_ON_BEDROCK | {"citations": [ODD]}}))),
    ],
)
def test_an_extra_that_cannot_be_read_is_kept_and_costs_no_answer(server, connect, model, reply):
    server.queue(reply)
    answer = connect(model).invoke("Hi")
    assert answer.content == "Deep." and ODD in repr(answer.unknown_content)
