"""What a model is shown of earlier hosted calls, sources and media: on any provider, and once compacted."""

import json

import pytest

from praval import Agent, Compaction, ModelMessage, ModelRuntime, WebSearch
from praval.models import HostedCall
from praval.testing import Reply, ScriptedProvider
from tests.compaction.models import is_for_a_summary
from tests.hosted.replies import message, through_json
from tests.hosted.samples import CITATION, IMAGE, TEXT, rich
from tests.hosted.test_recordings import HOSTED
from tests.shaping.helpers import call, scripted
from tests.support.interfaces import SYNC
from tests.support.recordings import PROVIDERS, model_of, needs_recordings, replay
from tests.support.server import as_json
from tests.support.speakers import say
from tests.support.strict import StrictService

HI = {"role": "user", "content": "Hi"}
SEEING = [
    "openai:gpt-4.1",
    "openai-chat:gpt-4.1",
    "anthropic:claude-sonnet-5-5",
    "gemini:gemini-3.5-flash",
    "bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "ollama:test",
]
BLIND = ["cohere:command-a-03-2025", "deepseek:deepseek-chat"]


def stock():
    return "Seven"


def history_after(*replies):
    return [HI, *scripted(*replies)[0].invoke("Hi", tools=[stock]).messages]


def accepted_by(server, connect, model, history, **fields):
    mock = StrictService(model.partition(":")[0])
    server.default = mock
    response = connect(model).invoke(history, **fields)
    assert mock.refused == []
    return response, json.dumps(server.sent_json, ensure_ascii=False)


@pytest.mark.parametrize("model", SEEING + BLIND)
@pytest.mark.parametrize("in_a_round", [False, True])
def test_any_model_is_shown_them_as_well_as_it_can_be(server, connect, model, in_a_round):
    if in_a_round:
        history = history_after(rich(tool_calls=[call("stock")]), "Seven.")[:-1]
    else:
        history = [*history_after(rich()), HI]
    response, sent = accepted_by(server, connect, model, history, tools=[stock])
    assert all(words in sent for words in (TEXT, "FOUND-sleep", CITATION.url))
    assert "hologram" not in sent and "9999" not in sent
    sees = model in SEEING
    assert (IMAGE.model_dump()["data"] in sent, "cannot be shown" in sent) == (sees, not sees)
    settings = [change.setting for change in response.downgrades]
    assert settings == (["hosted_calls"] if sees else ["hosted_calls", "media"])


@pytest.mark.parametrize("model", SEEING)
def test_an_answer_of_media_alone_is_no_blank_turn(server, connect, model):
    _, sent = accepted_by(server, connect, model, [*history_after(Reply(media=[IMAGE])), HI])
    assert "[Made image/png" in sent and IMAGE.model_dump()["data"] in sent


@needs_recordings
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, one in HOSTED.items() if one["response"]["status"] == 200])
def test_each_recorded_reply_can_be_followed_by_any_provider(server, connect, name):
    recording = HOSTED[name]
    server.queue(replay(recording))
    first = SYNC.answer(connect(model_of(recording)), recording["stream"])
    results = [{"role": "tool", "tool_call_id": one.id, "content": "1"} for one in first.tool_calls]
    history = [HI, *through_json(first.messages), *(results or [HI])]
    for model in SEEING + BLIND:
        if not model.startswith(f"{PROVIDERS[recording['protocol']]}:"):
            _, sent = accepted_by(server, connect, model, history)
            assert all(
                json.dumps(one.url, ensure_ascii=False)[1:-1] in sent for one in first.citations if one.url
            )


def test_an_adapter_that_knows_no_hosted_tools_is_given_text():
    class Plain:
        def generate(self, messages):
            return messages[1]["content"]

    shown = ModelRuntime(Plain()).generate_text([*history_after(rich()), HI])
    assert shown == (
        '[The provider ran web_search with {"query":"otters"}. Result: [{"title":"FOUND-sleep"}]]\n\n'
        f"{TEXT}\n\n[Made image/png, 108 bytes, which you cannot be shown]\n\n"
        "[Sources]\nOtters (https://zoo.example/otters)"
    )


def test_an_edit_inside_a_hosted_call_reaches_the_next_request(server, connect):
    server.default = say("Fine.")
    runtime = connect()
    search = HostedCall(name="web_search", arguments={"query": "otters"})
    history = [ModelMessage(**HI), history_after(Reply(TEXT, hosted_calls=[search]))[1], ModelMessage(**HI)]
    for _ in range(3):
        runtime.invoke(history)
    history[1].hosted_calls[0].arguments["query"] = "beavers"
    runtime.invoke(history)
    assert b"beavers" in server.requests[-1].body


def test_a_replay_that_the_provider_refuses_is_sent_again_as_text(server, connect):
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "otters"}}
    found = {"type": "web_search_result", "url": CITATION.url, "title": "Otters", "encrypted_content": "OLD"}
    result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]}
    refusal = {"error": {"type": "invalid_request_error", "message": "Invalid `encrypted_index` in citation"}}
    server.queue(message(use, result, {"type": "text", "text": TEXT}), as_json(refusal, 400), say("Fine."))
    agent = Agent("reader", model=connect("anthropic:claude-sonnet-5-5"), tools=[WebSearch()])
    agent.chat("Hi")
    response = agent.generate("More.")
    assert [b"OLD" in request.body for request in server.requests] == [False, True, False]
    assert CITATION.url.encode() in server.requests[-1].body
    assert "provider_state" in [change.setting for change in response.downgrades]


def test_made_media_that_the_provider_refuses_does_not_end_the_conversation(server, connect):
    server.queue(as_json({"error": {"message": "Could not process image"}}, 400), say("Fine."))
    response = connect("openai-chat:gpt-4.1").invoke([*history_after(Reply(media=[IMAGE])), HI])
    assert [change.setting for change in response.downgrades] == ["media"]
    assert b"cannot be shown" in server.requests[-1].body


def researching(rounds, *, says, input_tokens=10):
    """Each turn searches, draws, cites and calls a function."""
    turns = iter(range(rounds))

    def reply(request):
        if is_for_a_summary(request.messages[0].text):
            return "Work was done."
        number = next(turns, None)
        if number is None:
            return "Done."
        search = HostedCall(id=f"ws_{number}", name="web_search", result=f"FOUND-{number} " + "page " * 1000)
        outputs = {"hosted_calls": [search], "media": [IMAGE], "citations": [CITATION]}
        return Reply(says, [call("stock")], input_tokens=input_tokens, **outputs)

    model = ScriptedProvider(reply, repeat=True)
    model.capabilities["context_window"] = 20_000
    runtime = ModelRuntime(model, compaction=Compaction())
    return SYNC.stream(runtime, tools=[stock, WebSearch()], max_tool_rounds=100), model


def test_compaction_clears_old_results_and_images_and_the_response_keeps_them():
    streamed, model = researching(20, says=TEXT)
    assert streamed.of("compaction")[0].cleared > 0 and streamed.of("compaction")[0].summarised == 0
    turns = [one for one in model.requests[-1].messages if one.role == "assistant"]
    assert len(turns[0].text) < 600 and not turns[0].media
    assert all(words in turns[0].text for words in ("FOUND-0", TEXT, CITATION.url))
    assert turns[-1].media and turns[-1].hosted_calls
    assert len(streamed.response.hosted_calls) == len(streamed.response.media) == 20


@pytest.mark.slow
def test_a_summary_is_shown_hosted_results_and_sources_as_a_tools_words():
    _, model = researching(20, says="word " * 1500)
    prompt = next(one.messages[1].text for one in model.requests if is_for_a_summary(one.messages[0].text))
    assert '<result>\n"FOUND-0' in prompt and f"<result>\nSources:\nOtters ({CITATION.url})" in prompt


def test_the_input_of_a_providers_several_passes_is_not_taken_for_the_prompts_size():
    streamed, _ = researching(2, says=TEXT, input_tokens=60_000)
    assert streamed.of("compaction") == [] and streamed.response.content == "Done."
