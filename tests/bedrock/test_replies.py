"""All that a Converse reply holds, whole and streamed, and what the next request makes of it."""

import base64
import json

import pytest

from praval import CodeExecution, ContentPart, ModelMessage, WebSearch, errors
from praval.models import Citation, HostedCall, ToolCall
from praval.testing import Reply
from tests.bedrock.models import CLAUDE, HAIKU, NOVA
from tests.support.converse import delta, ending, event, start, stop, streamed, whole
from tests.support.generated.histories import PNG
from tests.support.interfaces import SYNC
from tests.support.server import as_json
from tests.support.strict import StrictService

both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
HI = ModelMessage(role="user", content="Hi")
MORE = ModelMessage(role="user", content="And?")

USE = {"toolUseId": "t1", "name": "nova_code_interpreter", "type": "server_tool_use"}
RESULT = {"toolUseId": "t1", "type": "nova_code_interpreter_result", "status": "success"}
RAN = [
    {"toolUse": USE | {"input": {"snippet": "6*7"}}},
    {"toolResult": RESULT | {"content": [{"json": {"stdOut": "42"}}]}},
    {"text": "42."},
]
RAN_IN_FRAMES = [
    *(start(0, toolUse=USE), delta(0, toolUse={"input": '{"snippet"'})),
    *(delta(0, toolUse={"input": ': "6*7"}'}), stop(0)),
    *(start(1, toolResult=RESULT), delta(1, toolResult=[{"json": {"stdOut": "42"}}]), stop(1)),
    *(delta(2, text="42."), stop(2)),
]


def reply(streams, content, frames):
    return streamed(*frames, *ending()) if streams else as_json(whole(*content))


def depth(lake: str) -> int:
    """The depth of a lake in metres."""
    return 143


@both_ways
def test_a_hosted_call_is_reported_never_run_and_sent_again(server, once, mock, via, streams):
    server.queue(reply(streams, RAN, RAN_IN_FRAMES))
    runtime = once(NOVA)
    response = via.answer(runtime, streams, tools=[CodeExecution(), depth])
    ran = HostedCall(id="t1", name="code_execution", arguments={"snippet": "6*7"}, result={"stdOut": "42"})
    assert (response.hosted_calls, response.tool_calls, response.content) == ([ran], [], "42.")
    assert len(server.requests) == 1 and response.cost is None
    assert server.sent_json["toolConfig"]["tools"][-1] == {"systemTool": {"name": "nova_code_interpreter"}}

    stored = ModelMessage.model_validate_json(response.messages[0].model_dump_json())
    SYNC.invoke(runtime, [HI, stored, MORE], tools=[CodeExecution()])
    assert server.sent_json["messages"][1]["content"] == RAN
    for later in (runtime, once(CLAUDE)):
        SYNC.invoke(later, [HI, stored, MORE])
        assert "stdOut" in json.dumps(server.sent_json) and "toolUse" not in json.dumps(server.sent_json)


def test_a_hosted_call_with_no_result_is_reported_and_goes_back_as_text(server, once, mock):
    server.queue(as_json(whole(RAN[0], {"text": "Hm."})))
    runtime = once(NOVA)
    response = SYNC.invoke(runtime, tools=[CodeExecution()])
    assert [call.result for call in response.hosted_calls] == [None]
    assert SYNC.invoke(runtime, [HI, *response.messages, MORE], tools=[CodeExecution()]).content == "Fine."


@both_ways
def test_a_citation_marks_the_characters_of_its_block(server, once, mock, via, streams):
    cited = {
        "title": "Lago d Orta",
        "sourceContent": [{"text": "143 m"}],
        "location": {"documentChar": {"documentIndex": 0, "start": 3, "end": 8}},
    }
    claim = {"citationsContent": {"content": [{"text": "è 143 "}, {"text": "m 🏔"}], "citations": [cited]}}
    frames = [
        *(delta(0, text="Sì 🌊, "), stop(0)),
        *(delta(1, citation=cited), delta(1, text="è 143 "), delta(1, text="m 🏔"), stop(1)),
        *(delta(2, text="."), stop(2)),
    ]
    server.queue(reply(streams, [{"text": "Sì 🌊, "}, claim, {"text": "."}], frames))
    notes = ContentPart.file(b"It is 143 m", "text/plain", filename="Lago d'Orta.txt")
    asked = ModelMessage(role="user", content=[notes, "How deep?"])
    runtime = once()
    response = via.answer(runtime, streams, [asked], cite_documents=True)
    [citation] = response.citations
    assert response.content[citation.start : citation.end] == "è 143 m 🏔"
    assert (citation.title, citation.quote, citation.source_id) == ("Lago d'Orta.txt", "143 m", "0")

    SYNC.invoke(runtime, [asked, *response.messages, MORE], cite_documents=True)
    document = server.sent_json["messages"][0]["content"][0]["document"]
    assert (document["source"], document["citations"]) == ({"text": "It is 143 m"}, {"enabled": True})


@both_ways
def test_a_source_with_no_text_of_its_own_has_no_offsets(server, once, streams):
    cited = {"location": {"web": {"url": "https://lakes.test/orta", "domain": "lakes.test"}}}
    content = [{"text": "143 m."}, {"citationsContent": {"citations": [cited]}}]
    server.queue(reply(streams, content, [delta(0, text="143 m."), stop(0), delta(1, citation=cited)]))
    response = SYNC.answer(once(NOVA), streams, tools=[WebSearch()])
    assert response.citations == [Citation(url="https://lakes.test/orta", title="lakes.test")]


@both_ways
def test_an_image_is_media_and_the_conversation_goes_on(server, once, mock, streams):
    def source(data):
        return {"source": {"bytes": base64.b64encode(data).decode()}}

    frames = [start(0, image={"format": "png"}), delta(0, image=source(PNG.data[:4]))]
    frames += [delta(0, image=source(PNG.data[4:])), stop(0)]
    server.queue(reply(streams, [{"image": {"format": "png", **source(PNG.data)}}], frames))
    runtime = once(NOVA)
    response = SYNC.answer(runtime, streams)
    assert [(part.mime_type, part.data) for part in response.media] == [("image/png", PNG.data)]
    SYNC.invoke(runtime, [HI, *response.messages, MORE])
    assert base64.b64encode(PNG.data) in server.requests[-1].body


def test_encrypted_reasoning_that_came_in_pieces_goes_back_whole(server, once, mock):
    pieces = [delta(0, reasoningContent={"redactedContent": piece}) for piece in ("YQ==", "Yg==")]
    server.queue(streamed(*pieces, stop(0), delta(1, text="Hi"), *ending()))
    runtime = once()
    SYNC.invoke(runtime, [HI, *SYNC.stream(runtime).response.messages, MORE])
    assert server.sent_json["messages"][1]["content"][0] == {"reasoningContent": {"redactedContent": "YWI="}}


@pytest.mark.parametrize(
    "terms", [{"serviceTier": {"type": "flex"}}, {"performanceConfig": {"latency": "optimized"}}]
)
def test_other_terms_are_not_billed_as_the_ordinary_ones(server, once, terms):
    server.queue(as_json(whole({"text": "Hi"})), as_json(whole({"text": "Hi"}) | terms))
    runtime = once("bedrock:us.amazon.nova-pro-v1:0")
    ordinary = SYNC.invoke(runtime).cost
    assert ordinary > 0 and SYNC.invoke(runtime).cost != ordinary


def test_what_is_unknown_is_kept(server, once):
    failed = {"format": "png", "error": {"message": "Blocked."}}
    server.queue(as_json(whole({"text": "Hi"}, {"hologram": {"x": 1}}, {"image": failed})))
    pieces = [start(1, hologram={"x": 1}), delta(1, hologram="a"), stop(1), event("forecast", rain=True)]
    server.queue(streamed(delta(0, text="Hi"), *pieces, *ending()))
    runtime = once()
    kept = [(each.kind, each.data) for each in SYNC.invoke(runtime).unknown_content]
    assert kept == [("hologram", {"x": 1}), ("image", failed)]
    kept = [(each.kind, each.data) for each in SYNC.stream(runtime).response.unknown_content]
    assert kept == [("hologram", [{"x": 1}, "a"]), ("forecast", {"rain": True})]


def test_an_answer_of_unknown_content_alone_is_no_empty_answer(server, once):
    server.queue(as_json(whole({"hologram": {}})))
    with pytest.raises(errors.IncompleteAnswerError) as raised:
        once().generate_text("Hi")
    assert raised.value.partial.unknown_content[0].kind == "hologram"


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("guardrail_intervened", "content_filter"),
        ("content_filtered", "content_filter"),
        ("unheard_of", "other"),
    ],
)
def test_stop_reasons(server, once, reason, finish):
    server.queue(as_json(whole({"text": "Hi"}, reason=reason), x_amzn_requestid="r-1"))
    response = SYNC.invoke(once())
    assert (response.finish_reason, response.raw_finish_reason, response.id) == (finish, reason, "r-1")


@pytest.mark.parametrize("reason", ["malformed_model_output", "malformed_tool_use"])
def test_malformed_output_is_an_error_whose_tokens_are_counted(server, once, reason):
    server.queue(streamed(delta(0, text="Hi"), *ending(reason, outputs=7)))
    error = SYNC.stream(once()).error
    assert (type(error), error.code) == (errors.InvalidResponseError, reason)
    assert error.partial.usage.output_tokens == 7


def test_a_write_to_the_long_cache_costs_more(server, once):
    def cost(lifetime):
        answer = whole({"text": "Hi"})
        details = [{"ttl": lifetime, "inputTokens": 1000}]
        answer["usage"] |= {"cacheWriteInputTokens": 1000, "cacheDetails": details}
        server.queue(as_json(answer))
        return SYNC.invoke(once(HAIKU)).cost

    assert 0 < cost("5m") < cost("1h")


@pytest.mark.parametrize(
    ("status", "name", "message", "kind"),
    [
        (
            400,
            "ValidationException",
            "The provided model identifier is invalid.",
            errors.RequestRejectedError,
        ),
        (400, "ValidationException", "Input is too long for requested model.", errors.ContextWindowError),
        (400, "ValidationException", "prompt is too long: 9 tokens > 8 maximum", errors.ContextWindowError),
        (400, "ServiceQuotaExceededException", "Later.", errors.RateLimitError),
        (403, "AccessDeniedException", "Not yours.", errors.AuthenticationError),
        (404, "ResourceNotFoundException", "Retired.", errors.RequestRejectedError),
        (408, "ModelTimeoutException", "Too slow.", errors.ProviderTimeoutError),
        (424, "ModelErrorException", "The model broke.", errors.ProviderUnavailableError),
        (429, "ThrottlingException", "Too many tokens, please wait.", errors.RateLimitError),
        (429, "ThrottlingException", "Too many tokens per day, please wait.", errors.QuotaExceededError),
        (429, "ModelNotReadyException", "Loading.", errors.ProviderUnavailableError),
        (503, "ServiceUnavailableException", "Later.", errors.ProviderUnavailableError),
    ],
)
def test_errors(server, once, status, name, message, kind):
    headers = {"x_amzn_errortype": f"{name}:http://internal.test/", "x_amzn_requestid": "r-1"}
    server.queue(as_json({"Message" if status == 403 else "message": message}, status, **headers))
    with pytest.raises(errors.ProviderError) as raised:
        SYNC.invoke(once())
    error = raised.value
    assert (type(error), error.status, error.code, error.request_id) == (kind, status, name, "r-1")
    assert f"{status}: {message}" in str(error) and error.retryable is kind.retryable


CALLS = Reply(tool_calls=[ToolCall(id="c1", name="depth", arguments={"lake": "Orta"})], reasoning="Look.")


@both_ways
@pytest.mark.parametrize("model", [HAIKU, "bedrock:global.anthropic.claude-sonnet-5-6"])
def test_signed_thinking_goes_back_in_a_tool_loop(once, mock, via, streams, model):
    mock.replies += [CALLS, "143 m."]
    response = via.answer(once(model), streams, tools=[depth], reasoning="low", prompt_cache="long")
    assert (response.content, response.downgrades) == ("143 m.", [])
    thought, _ = mock.accepted[1].body["messages"][1]["content"]
    assert thought["reasoningContent"]["reasoningText"]["text"] == "Look."


@pytest.mark.parametrize(
    ("first", "second"),
    [(HAIKU, "anthropic:claude-haiku-4-5"), ("anthropic:claude-haiku-4-5", HAIKU), (HAIKU, NOVA)],
)
def test_a_fallback_takes_over_in_the_middle_of_a_tool_loop(server, once, via, first, second):
    mocks = [StrictService(first.partition(":")[0], CALLS), StrictService(second.partition(":")[0], "143 m.")]
    server.queue(mocks[0], as_json({"message": "Down."}, 503), mocks[1])
    response = via.invoke(once(first, fallbacks=[once(second)]), tools=[depth], reasoning="low")
    assert response.content == "143 m."
    [sent] = mocks[1].accepted
    assert "Orta" in sent.prompt and "signature" not in sent.prompt
