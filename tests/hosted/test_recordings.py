"""Real replies that used hosted tools give their text, calls, usage, sources and media."""

import json

import pytest

from tests.support.interfaces import SYNC, Interface
from tests.support.recordings import (
    AS_RECORDED,
    MORE,
    expected_of,
    found_in,
    in_random_pieces,
    model_of,
    needs_recordings,
    replay,
)

pytestmark = needs_recordings

HOSTED = {name.removeprefix("hosted/"): one for name, one in MORE.items() if name.startswith("hosted/")}


def documents_of(recording):
    """The reply's JSON: its events, or its one body."""
    body = recording["response"]["body"]
    if not recording["stream"]:
        return [json.loads(body)]
    lines = [line.removeprefix("data:").strip() for line in body.split("\n") if line.startswith("data:")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def anthropic_blocks(recording):
    documents = documents_of(recording)
    if not recording["stream"]:
        return documents[0]["content"]
    blocks = [event["content_block"] for event in documents if "content_block" in event]
    for event in documents:
        match event.get("delta"):
            case {"type": "text_delta", "text": text}:
                blocks[event["index"]]["text"] += text
            case {"type": "citations_delta", "citation": citation}:
                blocks[event["index"]].setdefault("citations", []).append(citation)
    return blocks


def responses_items(recording):
    last = documents_of(recording)[-1]
    return last.get("response", last)["output"]


def marked_by_anthropic(recording):
    return [block["text"] for block in anthropic_blocks(recording) for _ in block.get("citations") or ()]


def marked_by_openai(recording):
    messages = [item for item in responses_items(recording) if item["type"] == "message"]
    parts = [part for message in messages for part in message["content"]]
    return [
        part["text"][annotation.get("start_index", 0) : annotation.get("end_index", 0)]
        for part in parts
        for annotation in part["annotations"]
    ]


def marked_by_gemini(recording):
    candidates = [one for document in documents_of(recording) for one in document.get("candidates", ())]
    groundings = [candidate.get("groundingMetadata", {}) for candidate in candidates]
    supports = [support for grounding in groundings for support in grounding.get("groundingSupports", ())]
    return [support["segment"]["text"] for support in supports]


def check_offsets(recording, response):
    """What each citation should mark is read from the wire, by other means than the decoders use."""
    marked = [response.content[one.start or 0 : one.end or 0] for one in response.citations]
    match recording["protocol"]:
        case "anthropic":
            assert marked == marked_by_anthropic(recording)
        case "openai-responses":
            assert marked == marked_by_openai(recording)
        case "gemini":
            # JSON bodies were stored with plainer punctuation, so a segment may be in the text no longer.
            segments = {segment for segment in marked_by_gemini(recording) if segment in response.content}
            assert set(marked) - {""} == segments


def check_hosted_calls(recording, response):
    match recording["protocol"]:
        case "anthropic":
            blocks = anthropic_blocks(recording)
            ids = [block["tool_use_id"] for block in blocks if "tool_use_id" in block]
            assert [call.id for call in response.hosted_calls if call.name != "compaction"] == ids
        case "openai-responses":
            ours = ("message", "reasoning", "function_call")
            ids = [item["id"] for item in responses_items(recording) if item["type"] not in ours]
            assert [call.id for call in response.hosted_calls] == ids
    assert "encrypted_content" not in json.dumps([call.result for call in response.hosted_calls])


def check(recording, response):
    found = found_in(response, recording) | {
        "cited_urls": sorted({citation.url for citation in response.citations if citation.url}),
        "media": len(response.media),
    }
    assert found == expected_of(recording)
    assert response.finish_reason in ("stop", "tool_calls")
    assert response.unknown_content == []
    check_offsets(recording, response)
    check_hosted_calls(recording, response)


def test_the_recordings_are_there():
    assert len(HOSTED) >= 51


@pytest.mark.parametrize("name", HOSTED)
def test_exchange(server, connect, name):
    recording = HOSTED[name]
    server.default = replay(recording)
    runtime = connect(model_of(recording), **AS_RECORDED)
    check(recording, SYNC.answer(runtime, recording["stream"]))


@pytest.mark.parametrize("name", HOSTED)
def test_exchange_in_random_pieces(server, connect, name):
    recording = HOSTED[name]
    server.default = in_random_pieces(recording, name)
    runtime = connect(model_of(recording), **AS_RECORDED)
    # On trio, each HTTP chunk reaches the parser by itself.
    check(recording, Interface("trio").answer(runtime, recording["stream"]))


@pytest.mark.parametrize("name", [name for name, recording in HOSTED.items() if recording["stream"]])
def test_a_stream_has_an_event_for_all_that_its_response_holds(server, connect, name):
    server.default = replay(HOSTED[name])
    streamed = SYNC.stream(connect(model_of(HOSTED[name]), **AS_RECORDED))
    response = streamed.response
    assert [event.citation for event in streamed.of("citation")] == response.citations
    assert len(streamed.of("hosted_call")) == len(response.hosted_calls)
    assert len(streamed.of("media")) == len(response.media)
    assert {event.id for event in streamed.of("tool_call_delta")} == {call.id for call in response.tool_calls}
