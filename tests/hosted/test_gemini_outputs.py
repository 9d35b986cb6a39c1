"""Gemini's replies: sources, hosted calls, media, logprobs and unknown content, whole and streamed."""

import base64
import io
import random
import time
import wave
from decimal import Decimal

import pytest

from praval.errors import IncompleteStreamError
from praval.models import Citation, Logprob
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.speakers import gemini_chunk

MODEL = "gemini:gemini-3-flash-preview"
PNG = b"\x89PNG\r\n\x1a\n-pixels"
USAGE = {"promptTokenCount": 10, "candidatesTokenCount": 5}
PAGE = {"web": {"uri": "https://a.example", "title": "A"}}


def reply(streamed, parts, usage=USAGE, **candidate):
    """A stream has a chunk for each part, and the metadata in its last."""
    ending = {"finishReason": "STOP", **candidate}
    if not streamed:
        return as_json(gemini_chunk(parts, **ending) | {"usageMetadata": usage})
    chunks = [gemini_chunk([part]) for part in parts]
    return Response([*map(sse, chunks), sse(gemini_chunk([], **ending) | {"usageMetadata": usage})])


def picture(data=PNG, **more):
    return {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(data).decode()}, **more}


def grounded(*segments, sources=(PAGE,)):
    supports = [{"segment": segment, "groundingChunkIndices": [0]} for segment in segments]
    return {"groundingChunks": sources, "groundingSupports": supports}


def segment_of(text, start, end):
    return {"startIndex": len(text[:start].encode()), "endIndex": len(text[:end].encode())}


def spans_of(response):
    return [(citation.start, citation.end) for citation in response.citations]


@pytest.mark.parametrize("seed", range(6))
def test_byte_offsets_become_characters_however_the_text_is_cut(server, connect, streamed, seed):
    rng = random.Random(seed)
    text = "".join(rng.choices("ab é語😀\n", k=rng.choice([40, 900])))
    spans = list({tuple(sorted(rng.sample(range(len(text) + 1), 2))) for _ in range(30)})
    segments = [
        segment_of(text, *span) | rng.choice([{}, {"text": text[span[0] : span[1]]}]) for span in spans
    ]
    # Cuts in the UTF-16 fall inside surrogate pairs too.
    units = text.encode("utf-16-le")
    cuts = [0, *sorted(rng.sample(range(0, len(units), 2), 12)), len(units)]
    pieces = [units[cuts[n] : cuts[n + 1]].decode("utf-16-le", "surrogatepass") for n in range(13)]
    parts = [{"text": "Thinking é", "thought": True}, *({"text": piece} for piece in pieces)]
    server.queue(reply(streamed, parts, groundingMetadata=grounded(*segments)))
    response = SYNC.answer(connect(MODEL), streamed)
    assert response.content == text
    assert spans_of(response) == spans


@pytest.mark.parametrize(
    ("segment", "span"),
    [
        ({"startIndex": 12, "endIndex": 18, "text": "É so."}, (8, 13)),  # Late, and the second of two.
        ({"startIndex": 9000, "endIndex": 9006, "text": "😀"}, (6, 7)),
        ({"endIndex": 6, "text": "Never said."}, (None, None)),
        ({"startIndex": 1, "endIndex": 6}, (None, None)),  # Inside a character.
        ({"startIndex": -3, "endIndex": 6}, (None, None)),
        ({"endIndex": 6, "partIndex": 1}, (None, None)),
        ({"endIndex": 6}, (0, 5)),
    ],
)
def test_wrong_offsets_are_mended_or_left_out(server, connect, segment, span):
    server.queue(reply(False, [{"text": "É so. 😀 É so."}], groundingMetadata=grounded(segment)))
    assert spans_of(connect(MODEL).invoke("Hi")) == [span]


@pytest.mark.slow
def test_many_wrong_segments_in_a_long_answer_take_linear_time(server, connect):
    segments = [{"startIndex": 100 * n, "text": f"é é é {n}"} for n in range(20_000)]
    server.queue(reply(False, [{"text": "é " * 700_000}], groundingMetadata=grounded(*segments)))
    began = time.process_time()
    assert spans_of(connect(MODEL).invoke("Hi")) == [(None, None)]
    assert time.process_time() - began < 5


def test_sources_in_several_chunks_keep_their_numbers_and_unused_ones_are_listed(server, connect):
    file = {"retrievedContext": {"title": "B", "text": "So.", "fileSearchStore": "fileSearchStores/s"}}
    support = {"segment": {"endIndex": 3, "text": "So."}, "groundingChunkIndices": [1, 7]}
    first = gemini_chunk([{"text": "So."}], groundingMetadata={"groundingChunks": [PAGE]})
    later = {"groundingChunks": [file], "groundingSupports": [support]}
    server.queue(
        Response([sse(first), sse(first | gemini_chunk([], groundingMetadata=later, finishReason="STOP"))])
    )
    response = SYNC.stream(connect(MODEL)).response
    assert response.citations == [
        Citation(title="B", quote="So.", source_id="fileSearchStores/s", start=0, end=3),
        Citation(url="https://a.example", title="A"),
    ]
    assert [call.name for call in response.hosted_calls] == ["file_search"]


def test_offsets_of_a_continuation_count_from_its_own_start(server, connect):
    server.queue(
        reply(False, [{"text": "É so. "}], finishReason="CONTINUATION", continuationToken="next"),
        reply(False, [{"text": "É so."}], groundingMetadata=grounded({"endIndex": 6, "text": "É so."})),
    )
    assert spans_of(connect(MODEL).invoke("Hi")) == [(6, 11)]


@pytest.mark.parametrize(("field", "span"), [("citationSources", (2, 4)), ("citations", (None, None))])
def test_a_recited_passage_has_offsets_where_their_unit_is_known(server, connect, field, span):
    recited = {field: [{"startIndex": 3, "endIndex": 5, "uri": "https://a.example"}]}
    server.queue(reply(False, [{"text": "É so."}], citationMetadata=recited))
    assert spans_of(connect(MODEL).invoke("Hi")) == [span]


def test_hosted_calls_are_paired_and_listed_once(server, connect, via, streamed):
    search = {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}
    parts = [
        {"toolCall": search | {"args": {"queries": ["Orta"]}}},
        {"executableCode": {"language": "PYTHON", "code": "1/0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "No."}},
        {"toolResponse": search | {"response": {"hits": 1}}},
        {"toolCall": {"toolType": "GOOGLE_MAPS"}},
        {"text": "So."},
    ]
    pages = [{"retrievedUrl": "https://a.example", "urlRetrievalStatus": "URL_RETRIEVAL_STATUS_PAYWALL"}]
    metadata = {
        "groundingMetadata": {"webSearchQueries": ["Orta"]},
        "urlContextMetadata": {"urlMetadata": pages},
    }
    server.queue(reply(streamed, parts, **metadata))
    response = via.answer(connect(MODEL), streamed)
    assert [(call.name, call.arguments, call.is_error) for call in response.hosted_calls] == [
        ("code_execution", {"language": "PYTHON", "code": "1/0"}, True),
        ("web_search", {"queries": ["Orta"]}, False),
        ("google_maps", {}, False),
        ("web_fetch", {"url": "https://a.example"}, True),
    ]
    assert response.hosted_calls[1].result == {"hits": 1}
    assert (response.tool_calls, response.unknown_content) == ([], [])


def test_searches_and_images_are_in_the_cost(server, connect):
    drawn = USAGE | {
        "candidatesTokenCount": 1000,
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1000}],
    }
    server.queue(
        reply(False, [{"text": "So."}]),
        reply(False, [{"text": "So."}], groundingMetadata={"webSearchQueries": ["", "a", "b"]}),
        reply(False, [picture()], drawn),
    )
    runtime = connect(MODEL)
    plain = runtime.invoke("Hi").cost
    assert runtime.invoke("Hi").cost - plain == Decimal("0.028")
    assert connect("gemini:gemini-2.5-flash-image").invoke("Hi").cost == Decimal("0.030003")


def test_an_image_is_media_and_a_draft_is_not(server, connect, via, streamed):
    server.queue(reply(streamed, [picture(PNG + b"draft", thought=True), picture(thoughtSignature="c2ln")]))
    response = via.answer(connect("gemini:gemini-3-pro-image"), streamed)
    assert [(part.type, part.data) for part in response.media] == [("image", PNG)]
    assert response.messages[0].model_dump_json().count(base64.b64encode(PNG).decode()) == 1
    assert response.unknown_content == []


def test_speech_in_pieces_becomes_one_file(server, connect, streamed):
    parts = [{"inlineData": {"mimeType": "audio/L16;rate=16000", "data": data}} for data in ("AQA=", "AgA=")]
    server.queue(reply(streamed, parts))
    [speech] = SYNC.answer(connect(MODEL), streamed).media
    with wave.open(io.BytesIO(speech.data)) as sound:
        assert (sound.getframerate(), sound.readframes(9)) == (16_000, b"\x01\x00\x02\x00")


def test_logprobs_are_read_with_the_zeros_that_google_leaves_out(server, connect, streamed):
    likeliest = [{"token": "Hi"}, {"token": "Ho", "logProbability": -9}]
    result = {"chosenCandidates": [{"token": "Hi"}], "topCandidates": [{"candidates": likeliest}]}
    server.queue(reply(streamed, [{"text": "Hi"}], logprobsResult=result))
    response = SYNC.answer(connect(MODEL), streamed)
    assert response.logprobs == [Logprob("Hi", 0.0, None, (Logprob("Hi", 0.0), Logprob("Ho", -9.0)))]


def test_a_new_kind_of_part_is_kept_and_metadata_is_not(server, connect, streamed):
    parts = [
        {"text": "See.", "partMetadata": {"a": 1}},
        {"hologram": {"frames": 3}},
        {"thoughtSignature": "c2ln"},
    ]
    server.queue(reply(streamed, parts))
    response = SYNC.answer(connect(MODEL), streamed)
    assert response.content == "See."
    assert [(one.kind, one.data) for one in response.unknown_content] == [("hologram", {"frames": 3})]


def test_a_second_candidate_is_kept_apart(server, connect, streamed):
    [first] = gemini_chunk([{"text": "One"}], finishReason="STOP")["candidates"]
    [second] = gemini_chunk([{"text": "Two"}], finishReason="MAX_TOKENS", index=1)["candidates"]
    chunks = [sse({"candidates": [second]}), sse({"candidates": [first]})]
    server.queue(Response(chunks) if streamed else as_json({"candidates": [first, second]}))
    response = SYNC.answer(connect(MODEL), streamed)
    assert (response.content, response.finish_reason) == ("One", "stop")
    assert [(one.kind, one.data) for one in response.unknown_content] == [("candidate", second)]


@pytest.mark.slow
def test_a_large_image_fits_in_one_event(server, connect):
    large = PNG + bytes(24 * 2**20)
    server.queue(reply(True, [picture(large)]))
    [image] = SYNC.stream(connect("gemini:gemini-3-pro-image")).response.media
    assert image.data == large


def test_a_retry_keeps_nothing_of_the_attempt_that_failed(server, connect, via):
    parts = [
        picture(),
        {"toolCall": {"toolType": "URL_CONTEXT"}},
        {"toolResponse": {"toolType": "URL_CONTEXT"}},
    ]
    server.queue(reply(False, parts, finishReason="ERROR"), reply(False, [{"text": "So."}]))
    response = via.invoke(connect(MODEL))
    assert (response.content, response.media, response.hosted_calls) == ("So.", [], [])


def test_a_cut_stream_leaves_its_image_in_the_partial(server, connect, via):
    server.queue(Response([sse(gemini_chunk([picture()]))], end="drop"))
    error = via.stream(connect(MODEL)).error
    assert isinstance(error, IncompleteStreamError)
    assert [part.data for part in error.partial.media] == [PNG]
    assert len(server.requests) == 1
