"""What is sent to Converse. Every request here passes the strict mock."""

import json

import pytest
from pydantic import BaseModel

from praval import ContentPart, ModelMessage, ModelRuntime, WebFetch, WebSearch, errors
from praval.models import ToolCall, ToolSpec
from tests.bedrock.models import CLAUDE, HAIKU, LLAMA, NOVA, QWEN
from tests.support.generated.histories import PNG
from tests.support.interfaces import SYNC
from tests.support.server import as_json

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
POINT = {"cachePoint": {"type": "default"}}
LOOK = ToolSpec("look")
PDF = ContentPart.file(b"%PDF-1.7", filename="Report v1.2 (final).pdf")
CSV = ContentPart.file(b"a,b", "text/csv", filename="深さ.csv")


def user(*content):
    return ModelMessage(role="user", content=list(content))


def after_a_call(*result, is_error=False):
    call = ToolCall(id="functions.look:0", name="look")
    return [
        user("Hi"),
        ModelMessage(role="assistant", content="", tool_calls=[call]),
        ModelMessage(role="tool", tool_call_id=call.id, content=list(result), is_error=is_error),
    ]


@pytest.fixture
def sent(once, mock):
    def send(model, request="Hi", **fields):
        SYNC.invoke(once(model), request, **fields)
        return mock.accepted[-1].body

    return send


def kinds(body):
    return [[next(iter(block)) for block in turn["content"]] for turn in body["messages"]]


def test_a_plain_request(server, sent):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    options = {"bedrock": {"inferenceConfig": {"topP": 0.5}, "serviceTier": {"type": "flex"}}}
    assert sent(NOVA, messages, temperature=0, top_k=5, stop=["."], provider_options=options) == {
        "system": [{"text": "Be brief."}],
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
        "inferenceConfig": {"temperature": 0, "stopSequences": ["."], "topP": 0.5},
        "additionalModelRequestFields": {"inferenceConfig": {"topK": 5}},
        "serviceTier": {"type": "flex"},
    }
    assert server.requests[0].path == "/model/us.amazon.nova-2-lite-v1%3A0/converse"


def test_claude_may_write_as_much_as_it_can(sent):
    assert sent(HAIKU)["inferenceConfig"] == {"maxTokens": 64_000}


@pytest.mark.parametrize(
    "model",
    [
        "anthropic.claude-haiku-4-5-20251001-v1:0",
        "us-gov.anthropic.claude-haiku-4-5-20251001-v1:0",
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-haiku-4-5-20251001-v1:0",
        f"anthropic.claude-haiku-4-5@{ARN}",
    ],
)
def test_claude_has_anthropics_profile_less_what_bedrock_lacks(once, model):
    capabilities = once(f"bedrock:{model}").capabilities
    direct = ModelRuntime("anthropic:claude-haiku-4-5", api_key="x").capabilities
    assert (capabilities.context_window, capabilities.reasoning_budget) == (200_000, direct.reasoning_budget)
    assert direct.hosted_tools and direct.media_by_url
    assert capabilities.hosted_tools == capabilities.media_by_url == capabilities.buckets == ()


def test_an_arn_is_one_segment_of_the_path_and_the_model_before_it_chooses_the_form(server, once):
    server.default = as_json({"message": "Seen."}, 400)
    with pytest.raises(errors.RequestRejectedError):
        SYNC.invoke(once(f"{HAIKU}@{ARN}"), reasoning=2000)
    assert server.requests[0].path == f"/model/{ARN.replace(':', '%3A').replace('/', '%2F')}/converse"
    assert server.sent_json["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 2000


@pytest.mark.parametrize(
    ("model", "level", "fields"),
    [
        (HAIKU, "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (CLAUDE, "off", {"thinking": {"type": "disabled"}}),
        (
            CLAUDE,
            "max",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "max"}},
        ),
        (NOVA, True, {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "medium"}}),
        (QWEN, "off", {"reasoning_config": "none"}),
        ("bedrock:openai.gpt-oss-120b-1:0", "low", {"reasoning_effort": "low"}),
        ("bedrock:global.openai.gpt-6.2-sol", "xhigh", {"reasoning": {"effort": "xhigh"}}),
        ("bedrock:deepseek.v3.2", True, {"reasoning_effort": "high"}),
    ],
)
def test_reasoning_is_asked_for_in_each_makers_terms(sent, model, level, fields):
    assert sent(model, reasoning=level)["additionalModelRequestFields"] == fields


def test_a_schema_goes_as_a_string(once, mock):
    class Lake(BaseModel):
        name: str

    mock.replies.append('{"name": "Orta"}')
    assert SYNC.invoke(once(QWEN), response_schema=Lake).parsed == Lake(name="Orta")
    schema = json.loads(mock.accepted[0].get("outputConfig.textFormat.structure.jsonSchema.schema"))
    assert (schema["required"], schema["additionalProperties"]) == (["name"], False)


@pytest.mark.parametrize(
    ("choice", "written"), [("required", {"any": {}}), ("look", {"tool": {"name": "look"}})]
)
def test_a_forced_tool(once, mock, choice, written):
    with pytest.raises(errors.ToolChoiceError):
        SYNC.invoke(once(NOVA), tools=[LOOK], tool_choice=choice)
    assert mock.accepted[0].get("toolConfig.toolChoice") == written


@pytest.mark.parametrize("fields", [{"tools": [LOOK], "tool_choice": "none"}, {}], ids=["none", "no tools"])
def test_a_model_that_may_not_call_cannot_and_still_sees_earlier_calls(sent, fields):
    assert "toolConfig" not in sent(CLAUDE, **fields)
    claudes = sent(CLAUDE, after_a_call("143 m"), **fields)
    assert claudes["additionalModelRequestFields"] == {"tool_choice": {"type": "none"}}
    assert kinds(claudes) == [["text"], ["toolUse"], ["toolResult"]]
    novas = sent(NOVA, after_a_call("143 m"), **fields)
    assert "toolConfig" not in novas and novas["messages"][2]["content"][-1] == {"text": "143 m"}


def test_tools_given_as_provider_options_may_be_called(sent):
    tools = [{"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}}]
    body = sent(CLAUDE, after_a_call("143 m"), provider_options={"bedrock": {"toolConfig": {"tools": tools}}})
    assert body["toolConfig"] == {"tools": tools} and "additionalModelRequestFields" not in body


def test_a_prefill_keeps_all_that_the_model_has_said(sent):
    said = [{"role": "assistant", "content": text} for text in ("Well.", "It is ")]
    assert sent(HAIKU, [user("Hi"), *said])["messages"][1]["content"] == [{"text": "Well.\n\nIt is"}]


def test_a_failed_result_is_flagged_or_else_says_so(sent):
    def result(model):
        body = sent(model, after_a_call("No lake.", is_error=True), tools=[LOOK])
        return body["messages"][2]["content"][0]["toolResult"]

    assert result(CLAUDE)["status"] == "error"
    assert result(LLAMA)["content"] == [{"text": "Error:"}, {"text": "No lake."}]


@pytest.mark.parametrize(
    ("model", "part", "turns"),
    [
        (CLAUDE, PDF, [["toolResult"]]),
        (NOVA, PDF, [["toolResult", "text", "document"]]),
        ("bedrock:us.mistral.pixtral-large-2502-v1:0", PNG, [["toolResult"], ["text"], ["text", "image"]]),
    ],
)
def test_a_results_media_goes_where_the_model_takes_it(sent, model, part, turns):
    assert kinds(sent(model, after_a_call(part), tools=[LOOK]))[2:] == turns


def test_documents_keep_their_plain_and_distinct_names_as_a_conversation_grows(once, mock):
    runtime = once()
    history = []
    for document in (CSV, PDF, PDF, CSV, PDF):
        history.append(user(document))
        history += SYNC.invoke(runtime, history).messages
    turns = mock.accepted[-1].body["messages"]
    names = [turn["content"][0]["document"]["name"] for turn in turns[::2]]
    report = "Report v1 2 (final)"
    assert names == ["document", report, f"{report} (2)", "document (2)", f"{report} (3)"]
    assert all(turns[: len(each.body["messages"])] == each.body["messages"] for each in mock.accepted)


def test_nova_reads_video_from_s3(sent):
    body = sent(NOVA, [user(ContentPart.file("s3://lakes/orta.mov", "video/quicktime"), "What is it?")])
    video = {"format": "mov", "source": {"s3Location": {"uri": "s3://lakes/orta.mov"}}}
    assert body["messages"][0]["content"][0] == {"video": video}


def test_cache_points(sent):
    system = {"role": "system", "content": "Be brief."}
    body = sent(CLAUDE, [system, user("Hi", CSV)], prompt_cache="long")
    assert body["system"][1] == {"cachePoint": {"type": "default", "ttl": "1h"}}
    assert kinds(body) == [["text", "cachePoint", "document"]]
    body = sent(CLAUDE, after_a_call("143 m"), tools=[LOOK], prompt_cache="auto")
    assert body["toolConfig"]["tools"][-1] == body["messages"][-1]["content"][-1] == POINT
    assert kinds(sent(NOVA, tools=[LOOK], prompt_cache="short")) == [["text", "cachePoint"]]
    assert kinds(sent(LLAMA, prompt_cache="auto")) == [["text"]]


@pytest.mark.parametrize(
    ("model", "fields", "words"),
    [
        (CLAUDE, {"tools": [WebSearch()]}, "web_search"),
        (NOVA, {"tools": [WebFetch()]}, "WebFetch"),
        (NOVA, {"tools": [WebSearch(allowed_domains=["python.org"])]}, "allowed_domains"),
        (NOVA, {"logprobs": True}, "logprobs"),
        (NOVA, {"request": [user(PDF, "Hi")], "cite_documents": True}, "cit"),
        (NOVA, {"prompt_cache": "long"}, "'long'"),
        (LLAMA, {"top_k": 5}, "top_k"),
        (LLAMA, {"tools": [LOOK], "tool_choice": "required"}, "tool_choice"),
        (QWEN, {"stop": ["."]}, "stop"),
        (CLAUDE, {"stop": [" "]}, "white space"),
        (CLAUDE, {"request": [user(*[PDF] * 6)]}, "at most 5 documents"),
        (CLAUDE, {"request": [user(*[PNG] * 21)]}, "at most 20 images"),
        (CLAUDE, {"request": [user(ContentPart.image(PNG.data.ljust(4_000_000)))]}, "shrink"),
        (CLAUDE, {"request": [user(ContentPart.image("s3://lakes/orta.png"))]}, "s3://"),
        (CLAUDE, {"request": [user(ContentPart.image("https://lakes.test/orta.png"))]}, "by URL"),
        (
            CLAUDE,
            {"request": [user(ContentPart.file(b"x", "application/msword"))], "cite_documents": True},
            "PDF",
        ),
        (CLAUDE, {"request": [{"role": "system", "content": "Hi"}]}, "add a user message"),
    ],
)
def test_what_bedrock_cannot_do_is_refused_before_anything_is_sent(server, once, model, fields, words):
    with pytest.raises(errors.CapabilityError, match=words):
        SYNC.invoke(once(model), **fields)
    assert server.requests == []


def test_titan_embeds_one_text_in_a_request(server, once, via):
    server.default = lambda request: as_json(
        {"embedding": [len(request.json["inputText"]), 0.5], "inputTextTokenCount": 3}
    )
    result = via.call(once("bedrock:amazon.titan-embed-text-v2:0"), "embed", ["a", "bb"], dimensions=2)
    assert (result.vectors, result.usage.input_tokens) == ([[1, 0.5], [2, 0.5]], 6)
    assert server.requests[0].path == "/model/amazon.titan-embed-text-v2%3A0/invoke"
    assert server.sent_json["dimensions"] == 2


@pytest.mark.parametrize("embeddings", [[[1.0], [2.0]], {"float": [[1.0], [2.0]]}])
def test_cohere_embeds_a_batch_and_may_not_cut_it(server, once, embeddings):
    server.queue(as_json({"embeddings": embeddings}, x_amzn_bedrock_input_token_count="4"))
    result = once("bedrock:us.cohere.embed-v4:0").embed(["a", "b"], purpose="query")
    assert (result.vectors, result.usage.input_tokens) == ([[1.0], [2.0]], 4)
    assert server.sent_json == {"texts": ["a", "b"], "input_type": "search_query", "truncate": "NONE"}


def test_nova_embeds_and_may_not_cut_the_text(server, once):
    server.queue(as_json({"embeddings": [{"embeddingType": "TEXT", "embedding": [1.0]}]}))
    assert once("bedrock:amazon.nova-2-multimodal-embeddings-v1:0").embed("a").vectors == [[1.0]]
    assert server.sent_json["singleEmbeddingParams"]["text"] == {"value": "a", "truncationMode": "NONE"}


def test_embedding_with_an_arn_alone_says_how_to_name_the_model(once):
    with pytest.raises(errors.CapabilityError, match="@arn:"):
        once(f"bedrock:{ARN}").embed("a")


def test_no_text_is_lost_when_amazons_batch_is_overridden(server, once):
    runtime = once("bedrock:amazon.titan-embed-text-v2:0", capabilities={"embedding_batch": 2})
    with pytest.raises(errors.CapabilityError, match="one text"):
        runtime.embed(["a", "b"])
    assert server.requests == []
