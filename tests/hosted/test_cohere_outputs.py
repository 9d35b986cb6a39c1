"""Cohere: documents, citations, logprobs and unknown content, whole and streamed."""

import json

import pytest

from praval import ContentPart, errors
from praval.models import Citation, Logprob
from tests.support import recordings
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, sse
from tests.support.strict import StrictService

MODEL = "cohere:command-a-03-2025"
ENDING = {"finish_reason": "COMPLETE", "usage": {"tokens": {"input_tokens": 10, "output_tokens": 5}}}
NOTES = {"type": "document", "id": "0", "document": {"title": "notes.txt", "text": "Orta is deep."}}


def event(kind, index=0, **message):
    return {"type": kind, "index": index, "delta": {"message": message}}


def stream_of(*events):
    return Response([*map(sse, events), sse({"type": "message-end", "delta": ENDING})])


def reply(streamed, blocks, citations=()):
    if not streamed:
        return as_json({"message": {"content": blocks, "citations": list(citations)}, **ENDING})
    events = []
    for index, block in enumerate(blocks):
        events.append(event("content-start", index, content={"type": block["type"]}))
        events.append(
            event("content-delta", index, content={name: block[name] for name in block.keys() - {"type"}})
        )
    return stream_of(*events, *(event("citation-start", citations=one) for one in citations))


def text(words):
    return {"type": "text", "text": words}


def citing(words, start, *sources, **more):
    return {"start": start, "end": start + len(words), "text": words, "sources": sources or [NOTES], **more}


def asking(*parts):
    return {"role": "user", "content": list(parts)}


def document(name):
    return ContentPart.file(f"About {name}".encode(), "text/plain", filename=name)


def test_citations_mark_the_answer_and_never_the_plan_or_the_thinking(server, connect, via, streamed):
    blocks = [{"type": "thinking", "thinking": "deep"}, text("😀 deep. "), text("É deep.")]
    tool = {"type": "tool", "id": "look_1:0", "tool_output": {"content": "143 m"}}
    citations = [
        citing("deep", 3, content_index=1),  # As UTF-16 would count.
        citing("deep", 2, tool, content_index=2, type="TEXT_CONTENT"),
        citing("deep", 0, type="THINKING_CONTENT"),
        citing("deep", 0, type="PLAN"),
    ]
    server.queue(reply(streamed, blocks, citations))
    response = via.answer(connect(MODEL), streamed)
    notes = {"title": "notes.txt", "quote": "Orta is deep.", "source_id": "0"}
    assert response.citations == [
        Citation(**notes, start=2, end=6),
        Citation(quote="143 m", source_id="look_1:0", start=10, end=14),
        Citation(**notes),
        Citation(**notes),
    ]
    assert response.content[2:6] == response.content[10:14] == "deep"


def test_a_long_document_is_not_copied_into_each_citation(server, connect):
    long = NOTES | {"document": {"text": "deep " * 1000, "title": 7}}
    server.queue(reply(False, [text("deep")], [citing("deep", 0, long)]))
    assert connect(MODEL).invoke("Hi").citations == [Citation(source_id="0", start=0, end=4)]


def test_text_files_become_documents_numbered_through_the_conversation(server, connect):
    server.queue(reply(False, [text("deep")], [citing("deep", 0)]))
    server.default = StrictService("cohere")
    runtime = connect(MODEL)
    history = [asking(document("a.txt"), "How deep?")]
    first = runtime.invoke(history, cite_documents=True)
    runtime.invoke([*history, *first.messages, asking(document("b.txt"))], cite_documents=True)
    sent = server.sent_json
    assert sent["documents"] == [
        {"id": "0", "data": {"title": "a.txt", "text": "About a.txt"}},
        {"id": "1", "data": {"title": "b.txt", "text": "About b.txt"}},
    ]
    assert sent["messages"][1] == {"role": "assistant", "content": "deep"}
    assert "b.txt" in sent["messages"][2]["content"] and "About" not in json.dumps(sent["messages"])


def test_a_text_file_stays_in_its_message_unless_it_is_to_be_cited(server, connect):
    server.default = StrictService("cohere")
    connect(MODEL).invoke([asking(document("a.txt"))])
    assert "documents" not in server.sent_json and "About a.txt" in json.dumps(server.sent_json["messages"])


@pytest.mark.parametrize(
    ("part", "fields", "cause"),
    [
        (ContentPart.file(b"%PDF-1.7"), {"cite_documents": True}, "application/pdf"),
        ("Hi", {"top_logprobs": 2}, "top_logprobs"),
        (
            document("a.txt"),
            {
                "cite_documents": True,
                "response_schema": {
                    "type": "object",
                    "properties": {"a": {"type": "string"}},
                    "required": ["a"],
                },
            },
            "cite_documents",
        ),
    ],
)
def test_what_cohere_cannot_do_is_refused_before_any_request(server, connect, part, fields, cause):
    with pytest.raises(errors.CapabilityError, match=cause):
        connect(MODEL).invoke([asking(part)], **fields)
    assert server.requests == []


def test_a_piece_of_several_tokens_has_the_probability_of_them_all(server, connect, streamed):
    item = {"text": "😀", "token_ids": [1, 2], "logprobs": [-0.25, -0.5]}
    whole = as_json({"message": {"content": [text("😀")]}, "logprobs": [item], **ENDING})
    server.queue(
        stream_of(event("content-delta", content={"text": "😀"}) | {"logprobs": item}) if streamed else whole
    )
    assert SYNC.answer(connect(MODEL), streamed, logprobs=True).logprobs == [Logprob("😀", -0.75)]
    assert server.sent_json["logprobs"] is True


def test_a_new_kind_of_block_is_kept_once(server, connect, streamed):
    server.queue(reply(streamed, [text("See."), {"type": "chart", "bars": [1]}]))
    response = SYNC.answer(connect(MODEL), streamed)
    [unknown] = response.unknown_content
    assert (response.content, unknown.kind) == ("See.", "chart")
    assert '"bars": [1]' in json.dumps(unknown.data)


@recordings.needs_recordings
def test_recorded_citations_mark_their_words_and_the_next_turn_is_accepted(server, connect):
    server.queue(recordings.replay(recordings.ALL["cohere/tool-choice-matrix-auto-cohere-7e1b-02"]))
    server.default = StrictService("cohere")
    runtime = connect(MODEL)
    first = runtime.invoke("Hi")
    assert [first.content[one.start : one.end] for one in first.citations] == ["sunny", "22C."]
    saved = [json.loads(message.model_dump_json()) for message in first.messages]
    runtime.invoke([asking("Hi"), *saved, asking("More")])
    assert server.sent_json["messages"][1] == {"role": "assistant", "content": first.content}
