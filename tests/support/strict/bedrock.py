"""Amazon Bedrock's Converse API. "botocore" means the documentation in its service model, version 1.45."""

import re
from itertools import pairwise

from tests.support.strict import anthropic
from tests.support.strict.bedrock_shapes import as_messages, misfits
from tests.support.strict.rules import (
    NEVER,
    all_match,
    broken_rules,
    distinct,
    models,
    rule,
    settings,
    signature,
)

CLAUDE = "*anthropic.*"
_NOVA = "*amazon.nova*"
_ALONE_WITH_RESULTS = ("*meta.*", "*mistral.pixtral*", "*writer.*")
_MEDIA = {"image", "document", "video"}


def on(*patterns):
    return models("bedrock", *patterns)


settings(
    "pydantic-ai providers/bedrock.py",
    (on("*openai.*", "*qwen.*", "*zai.*", "*xai.*"), "inferenceConfig.stopSequences", NEVER),
    (on("*openai.gpt-[56]*", "*xai.*"), "inferenceConfig.temperature", NEVER),
    (on("*openai.gpt-[56]*", "*xai.*"), "inferenceConfig.topP", NEVER),
    (on("*openai.gpt-oss*"), "additionalModelRequestFields.reasoning_effort", ("low", "medium", "high")),
    (on("*openai.gpt-[56]*"), "additionalModelRequestFields.reasoning_effort", NEVER),
    (on("*qwen.*"), "additionalModelRequestFields.reasoning_config", ("none", "low", "medium", "high")),
    (on("*meta.*", "*mistral.*", _NOVA), "additionalModelRequestFields.top_k", NEVER),
    (on("*meta.*", "*mistral.pixtral*"), "toolConfig.toolChoice", ({"auto": {}},)),
    (on(_NOVA, "*meta.*", "*claude-fable-5*"), "outputConfig.textFormat", NEVER),
)


def contents(sent, role=None):
    return [message["content"] for message in sent.body["messages"] if role in (None, message["role"])]


def members(content, kind):
    return [block[kind] for block in content if kind in block]


def blocks(sent, kind):
    """Those inside tool results too."""
    outer = [block for content in contents(sent) for block in content]
    return members(outer + _in_results(sent), kind)


def _in_results(sent):
    results = [result for content in contents(sent) for result in members(content, "toolResult")]
    return [block for result in results for block in result["content"]]


def _kinds_beside_results(sent):
    turns = [content for content in contents(sent, "user") if members(content, "toolResult")]
    return {kind for content in turns for block in content for kind in block} - {"toolResult", "cachePoint"}


def _cache_points(sent):
    places = [sent.get("toolConfig.tools", []), sent.get("system", []), *contents(sent)]
    return [point for place in places for point in members(place, "cachePoint")]


def signs_reasoning(sent):
    return sent.model_is(CLAUDE, "*openai.gpt-[56]*")


def reasoning_signature(sent, thought):
    if sent.model_is(CLAUDE):
        return anthropic.thinking_signature(as_messages(sent), thought)
    return signature("openai", thought)


@rule("bedrock")
def fits_the_service_model(sent):
    """botocore's shapes."""
    return not misfits(sent)


@rule(*on(CLAUDE))
def claude_takes_it(sent):
    """The recorded refusals that begin "The model returned the following errors", in Anthropic's words."""
    return not misfits(sent) and not broken_rules(as_messages(sent))


@rule("bedrock")
def the_user_begins_and_roles_alternate(sent):
    """pydantic-ai: "A conversation must start with a user message"."""
    roles = [message["role"] for message in sent.body["messages"]]
    return roles[:1] == ["user"] and all(first != second for first, second in pairwise(roles))


@rule("bedrock")
def nothing_is_blank(sent):
    """pydantic-ai models/bedrock.py, on blank text and on a result with no content."""
    texts = blocks(sent, "text") + members(sent.get("system", []), "text")
    lists = contents(sent) + [result["content"] for result in blocks(sent, "toolResult")]
    return all(lists) and all(text.strip() for text in texts)


@rule("bedrock")
def tool_blocks_need_a_tool_config(sent):
    """pydantic-ai: "The toolConfig field must be defined when using toolUse and toolResult"."""
    return "toolConfig" in sent.body or not (blocks(sent, "toolUse") or blocks(sent, "toolResult"))


@rule("bedrock")
def results_answer_the_turn_before(sent):
    """Users' reports: "Expected toolResult blocks at messages.2.content for the following Ids"."""
    open_ids = []
    for message in sent.body["messages"]:
        uses = members(message["content"], "toolUse")
        answered = [result["toolUseId"] for result in members(message["content"], "toolResult")]
        if message["role"] == "user" and (uses or sorted(answered) != sorted(open_ids)):
            return False
        open_ids = [use["toolUseId"] for use in uses if use["toolUseId"] not in answered]
    return not open_ids


@rule("bedrock")
def documents_have_plain_names_that_differ(sent):
    """botocore's DocumentBlock; users' reports: "Messages can't contain duplicate document names"."""
    names = [document["name"] for document in blocks(sent, "document")]
    return distinct(names) and all_match(r"[A-Za-z0-9()\[\]-]+( [A-Za-z0-9()\[\]-]+)*", names)


@rule("bedrock")
def a_document_has_a_text_beside_it(sent):
    """botocore's Message."""
    return all(members(content, "text") for content in contents(sent) if members(content, "document"))


@rule("bedrock")
def media_is_the_users_and_within_its_count(sent):
    """botocore's Message."""
    if any(_MEDIA & block.keys() for content in contents(sent, "assistant") for block in content):
        return False
    counts = [(len(members(each, "image")), len(members(each, "document"))) for each in contents(sent)]
    return all(images <= 20 and documents <= 5 for images, documents in counts)


@rule("bedrock")
def only_claude_cites_and_only_pdf_and_text(sent):
    """pydantic-ai: "This model doesn't support citations"; a cited text goes as text, and none from S3."""
    cited = [document for document in blocks(sent, "document") if "citations" in document]
    forms = {(document["format"], *document["source"]) for document in cited}
    return not cited or (sent.model_is(CLAUDE) and forms <= {("pdf", "bytes"), ("txt", "text")})


@rule("bedrock")
def cache_points_are_few_and_for_models_that_cache(sent):
    """pydantic-ai: four at most; "Extended TTL prompt caching is only supported for Anthropic models"."""
    points = _cache_points(sent)
    if sent.model_is(CLAUDE):
        return len(points) <= 4
    in_tools = members(sent.get("toolConfig.tools", []), "cachePoint")
    return not points or (sent.model_is(_NOVA) and not in_tools and all("ttl" not in each for each in points))


@rule("bedrock")
def a_cache_point_follows_what_can_be_cached(sent):
    """pydantic-ai: not first, and after no video or document but a PDF or a cited one."""
    for content in contents(sent):
        for before, block in pairwise([{"video": {}}, *content]):
            document = before.get("document", {"format": "pdf"})
            is_rendered = document["format"] != "pdf" and "citations" not in document
            if "cachePoint" in block and ("video" in before or is_rendered):
                return False
    return True


@rule("bedrock")
def reasoning_goes_only_to_whoever_signed_it(sent):
    """Users' reports: "This model doesn't support the reasoningContent.reasoningText.signature field"."""
    thoughts = members(blocks(sent, "reasoningContent"), "reasoningText")
    if sent.address is None or sent.model_is(CLAUDE):
        return True
    return all(each.get("signature") == signature("openai", each["text"]) for each in thoughts) and (
        signs_reasoning(sent) or not thoughts
    )


@rule("bedrock")
def system_tools_are_novas_and_are_offered(sent):
    """AWS's guide to Nova's tools, as pydantic-ai reads it."""
    offered = {tool["name"] for tool in members(sent.get("toolConfig.tools", []), "systemTool")}
    used = {use["name"] for use in blocks(sent, "toolUse") if use.get("type") == "server_tool_use"}
    return used <= offered and (not offered or bool(re.search("nova-(2|premier)", sent.model)))


@rule(*on(CLAUDE))
def claudes_none_stands_alone(sent):
    """pydantic-ai providers/bedrock.py: a 400 beside Converse's own toolChoice."""
    return not (sent.get("additionalModelRequestFields.tool_choice") and sent.get("toolConfig.toolChoice"))


@rule(*on(CLAUDE))
def claude_takes_no_document_beside_results(sent):
    """pydantic-ai#6081."""
    return _kinds_beside_results(sent) <= {"text", "image"}


@rule(*on(CLAUDE))
def claude_takes_no_video_and_no_image_from_s3(sent):
    """The recordings multimodal-tool-return-matrix-*: "This model doesn't support the s3Uri field"."""
    return not blocks(sent, "video") and all("bytes" in image["source"] for image in blocks(sent, "image"))


@rule(*on(*_ALONE_WITH_RESULTS))
def results_stand_alone(sent):
    """pydantic-ai#6081."""
    return not _kinds_beside_results(sent)


@rule("bedrock")
def results_hold_only_media_that_the_model_takes_there(sent):
    """pydantic-ai providers/bedrock.py; the recording of a video in Nova's result."""
    refused = {"video"}
    if sent.model_is("*mistral.*"):
        refused.add("image")
    if sent.model_is("*qwen.*", "*moonshot*", "*openai.*"):
        refused = _MEDIA
    return not any(refused & block.keys() for block in _in_results(sent))


@rule(*on("*writer.*"))
def results_have_no_status(sent):
    """pydantic-ai: "This model doesn't support the status field"."""
    return all("status" not in result for result in blocks(sent, "toolResult"))
