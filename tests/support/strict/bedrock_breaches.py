"""For each of Bedrock's rules, a request that breaks it."""

from tests.support.strict.rules import Sent

CLAUDE = "us.anthropic.claude-sonnet-4-6"
NOVA = "us.amazon.nova-pro-v1:0"
LLAMA = "us.meta.llama4-scout-17b-instruct-v1:0"

TEXT = {"text": "Hi"}
POINT = {"cachePoint": {"type": "default"}}
CALL = {"toolUse": {"toolUseId": "c1", "name": "look", "input": {}}}
IMAGE = {"image": {"format": "png", "source": {"bytes": "AAAA"}}}
IN_S3 = {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://lakes/orta.png"}}}}
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "another's"}}}


def document(**fields):
    return {"document": {"name": "notes", "format": "txt", "source": {"bytes": "AAAA"}, **fields}}


def result(*content, **fields):
    return {"toolResult": {"toolUseId": "c1", "content": list(content), **fields}}


def to(model, *contents, **fields):
    """The contents are those of the user and the model in turn."""
    roles = ("user", "assistant")
    messages = [
        {"role": roles[index % 2], "content": each} for index, each in enumerate(contents or [[TEXT]])
    ]
    return Sent("bedrock", model, {"messages": messages, **fields}, {}, "here")


def after_a_call(model, *content):
    return to(model, [TEXT], [CALL], list(content))


BREACHES = {
    "fits_the_service_model": to(NOVA, inferenceConfig={"temperature": 1.5}),
    "claude_takes_it": to(CLAUDE, [TEXT], [THOUGHT, TEXT], [TEXT]),
    "the_user_begins_and_roles_alternate": to(NOVA, messages=[{"role": "assistant", "content": [TEXT]}]),
    "nothing_is_blank": to(NOVA, [{"text": " "}]),
    "tool_blocks_need_a_tool_config": after_a_call(NOVA, result(TEXT)),
    "results_answer_the_turn_before": after_a_call(NOVA, TEXT),
    "documents_have_plain_names_that_differ": to(NOVA, [TEXT, document(), document()]),
    "a_document_has_a_text_beside_it": to(NOVA, [document()]),
    "media_is_the_users_and_within_its_count": to(NOVA, [IMAGE] * 21),
    "only_claude_cites_and_only_pdf_and_text": to(CLAUDE, [TEXT, document(citations={"enabled": True})]),
    "cache_points_are_few_and_for_models_that_cache": to(LLAMA, [TEXT, POINT]),
    "a_cache_point_follows_what_can_be_cached": to(CLAUDE, [TEXT, document(), POINT]),
    "reasoning_goes_only_to_whoever_signed_it": to(NOVA, [TEXT], [THOUGHT, TEXT], [TEXT]),
    "system_tools_are_novas_and_are_offered": to(
        LLAMA, toolConfig={"tools": [{"systemTool": {"name": "a"}}]}
    ),
    "claudes_none_stands_alone": to(
        CLAUDE,
        toolConfig={"toolChoice": {"auto": {}}},
        additionalModelRequestFields={"tool_choice": {"type": "none"}},
    ),
    "claude_takes_no_document_beside_results": after_a_call(CLAUDE, result(TEXT), TEXT, document()),
    "claude_takes_no_video_and_no_image_from_s3": to(CLAUDE, [IN_S3]),
    "results_stand_alone": after_a_call(LLAMA, result(TEXT), TEXT),
    "results_hold_only_media_that_the_model_takes_there": after_a_call("qwen.qwen3-vl-235b", result(IMAGE)),
    "results_have_no_status": after_a_call("writer.palmyra-x5-v1:0", result(TEXT, status="success")),
}
