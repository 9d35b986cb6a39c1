"""How Gemini is asked for its hosted tools, and how their turns go back to it."""

import json

import pytest

from praval import (
    CodeExecution,
    ContentPart,
    FileSearch,
    GoogleCloud,
    ImageGeneration,
    WebFetch,
    WebSearch,
    errors,
)
from praval.models import ModelMessage
from tests.hosted.test_gemini_outputs import MODEL, PNG, picture, reply
from tests.hosted.test_recordings import HOSTED, documents_of
from tests.support import recordings
from tests.support.interfaces import SYNC
from tests.support.strict import Sent, StrictService, broken_rules
from tests.support.strict.service import model_of

HI = {"role": "user", "content": "Hi"}
MORE = {"role": "user", "content": "More"}
PAINTER = "gemini:gemini-3-pro-image"
OLD = "gemini:gemini-2.5-pro"
RECORDED = {name: one for name, one in HOSTED.items() if one["protocol"] == "gemini"}
SEARCHED = [
    {"toolCall": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["Orta"]}}},
    {"toolResponse": {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB", "response": {}}},
]


def look(place: str) -> str:
    """Look at a place."""
    return f"{place} is a lake."


@pytest.fixture
def google(server, connect):
    """Makes a runtime for the Gemini API or for Vertex, with the strict mock behind it."""
    server.default = StrictService("gemini")

    def make(model):
        return (
            connect(model, cloud=GoogleCloud(project="p")) if model.startswith("vertex") else connect(model)
        )

    return make


def through_json(messages):
    return [json.loads(message.model_dump_json()) for message in messages]


def test_each_tool_has_its_entry_beside_the_functions(server, google):
    tools = [
        look,
        WebSearch(),
        WebFetch(),
        CodeExecution(),
        FileSearch(["fileSearchStores/s"], max_results=3),
    ]
    google(MODEL).invoke("Hi", tools=tools, tool_choice="auto")
    *hosted, functions = server.sent_json["tools"]
    assert hosted == [
        {"googleSearch": {}},
        {"urlContext": {}},
        {"codeExecution": {}},
        {"fileSearch": {"fileSearchStoreNames": ["fileSearchStores/s"], "topK": 3}},
    ]
    assert [one["name"] for one in functions["functionDeclarations"]] == ["look"]
    assert server.sent_json["toolConfig"] == {"includeServerSideToolInvocations": True}


@pytest.mark.parametrize("model", [OLD, "vertex:gemini-3-flash-preview"])
def test_older_models_and_vertex_are_not_asked_to_show_their_calls(server, google, model):
    google(model).invoke("Hi", tools=[WebSearch()], tool_choice="auto")
    assert server.sent_json["tools"] == [{"googleSearch": {}}] and "toolConfig" not in server.sent_json


def test_no_tool_is_offered_when_none_may_be_used(server, google):
    google(MODEL).invoke("Hi", tools=[WebSearch()], tool_choice="none")
    assert server.sent_json.keys() == {"contents"}


def test_vertex_takes_what_only_it_has(server, google):
    report = ContentPart.file("gs://bucket/report.pdf")
    tools = [WebSearch(blocked_domains=["a.example"]), ImageGeneration(aspect_ratio="3:2", format="jpeg")]
    google("vertex:gemini-3-pro-image").invoke(
        [{"role": "user", "content": [report]}], tools=tools, top_logprobs=2
    )
    sent = server.sent_json
    assert sent["contents"][0]["parts"] == [
        {"fileData": {"fileUri": report.url, "mimeType": "application/pdf"}}
    ]
    assert sent["tools"] == [{"googleSearch": {"excludeDomains": ["a.example"]}}]
    assert sent["generationConfig"] == {
        "responseLogprobs": True,
        "logprobs": 2,
        "responseModalities": ["TEXT", "IMAGE"],
        "imageConfig": {"aspectRatio": "3:2", "imageOutputOptions": {"mimeType": "image/jpeg"}},
    }


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        (MODEL, {"tools": [WebSearch(blocked_domains=["a.example"])]}, "blocked_domains"),
        (MODEL, {"tools": [WebFetch(allowed_domains=["a.example"])]}, "allowed_domains"),
        (MODEL, {"tools": [ImageGeneration()]}, "(?i)image_?generation"),
        (MODEL, {"tools": [WebSearch()], "tool_choice": "required"}, "tool_choice"),
        (MODEL, {"logprobs": True}, "logprobs"),
        (PAINTER, {"tools": [ImageGeneration(format="webp")]}, "format"),
        (PAINTER, {"tools": [look]}, "tools"),
        (OLD, {"tools": [look, WebSearch()]}, "a hosted tool"),
        ("vertex:gemini-3-flash-preview", {"tools": [FileSearch(["s"])]}, "(?i)file_?search"),
    ],
)
def test_what_gemini_cannot_do_is_refused_before_any_request(server, google, model, fields, cause):
    with pytest.raises(errors.InvalidRequestError, match=cause):
        google(model).invoke("Hi", **fields)
    assert server.requests == []


def test_a_search_beside_our_call_is_replayed_and_only_ours_is_run(server, google, via, streamed):
    call = {"functionCall": {"id": "c1", "name": "look", "args": {"place": "Orta"}}}
    server.queue(reply(streamed, [*SEARCHED, call]))
    response = via.answer(google(MODEL), streamed, tools=[look, WebSearch()])
    _, answer, results = server.sent_json["contents"]
    assert answer["parts"][:2] == SEARCHED
    assert [part["functionResponse"]["name"] for part in results["parts"]] == ["look"]
    assert [call.name for call in response.hosted_calls] == ["web_search"]


def test_steps_that_a_model_refuses_are_left_out(server, google):
    watched = {"toolCall": {"toolType": "MEDIA_PROCESSING"}}
    server.queue(reply(False, [watched, *SEARCHED, {"text": "So."}]))
    history = [HI, *google(MODEL).invoke("Hi").messages, MORE]
    google(MODEL).invoke(history)
    assert server.sent_json["contents"][1]["parts"] == [*SEARCHED, {"text": "So."}]
    google(OLD).invoke(history)
    assert server.sent_json["contents"][1]["parts"] == [{"text": "So."}]


def test_images_go_back_in_their_places_with_their_signatures(server, google):
    parts = [picture(thoughtSignature="b25l"), {"text": "And"}, picture(PNG + b"2", thoughtSignature="dHdv")]
    server.queue(reply(False, parts), reply(False, [{"text": "Fine."}]))
    runtime = google(PAINTER)
    first = runtime.invoke("Draw.", tools=[ImageGeneration()])
    runtime.invoke([HI, *through_json(first.messages), MORE])
    assert server.sent_json["contents"][1]["parts"] == parts


def test_an_image_that_the_caller_took_out_is_not_replayed(server, google):
    server.queue(reply(False, [{"text": "Here."}, picture()]))
    runtime = google(PAINTER)
    [answer] = runtime.invoke("Draw.").messages
    runtime.invoke([HI, answer.model_copy(update={"content": answer.text}), MORE])
    assert server.sent_json["contents"][1]["parts"] == [{"text": "Here."}]


def signatures_in(parts):
    return [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]


@recordings.needs_recordings
@pytest.mark.parametrize("name", RECORDED)
def test_the_turn_after_a_recorded_reply_is_accepted(server, google, name):
    recording = RECORDED[name]
    model = model_of(recording["request"]["path"], {})
    assert broken_rules(Sent("gemini", model, recording["request"]["body"])) == []
    runtime = google(f"{'vertex' if 'aiplatform' in recording['host'] else 'gemini'}:{model}")
    tools = [ImageGeneration() if "image" in model else WebSearch()]
    server.default = reply(False, [{"text": "Fine."}])
    server.queue(recordings.replay(recording))
    first = SYNC.answer(runtime, recording["stream"], tools=tools)
    results = [ModelMessage(role="tool", tool_call_id=call.id, content="Done") for call in first.tool_calls]
    for messages in (first.messages, through_json(first.messages)):
        runtime.invoke([HI, *messages, *(results or [MORE])], tools=tools)
    direct, restored = server.requests[1:]
    assert direct.json == restored.json
    assert broken_rules(Sent("gemini", model, direct.json, direct.headers)) == []

    candidates = [document["candidates"][0] for document in documents_of(recording)]
    written = [part for candidate in candidates for part in candidate["content"]["parts"]]
    replayed = direct.json["contents"][1]["parts"]
    assert signatures_in(replayed) == signatures_in(written)
    assert "".join(part.get("text", "") for part in replayed if not part.get("thought")) == first.content
    assert sum("inlineData" in part for part in replayed) == len(first.media)
