"""Requests of OpenAI Chat Completions, which most hosts and local servers also speak."""

from praval._json import Json, dumps
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.profiles.caching import is_routed_to_claude
from praval.profiles.history import parts_of
from praval.profiles.media import is_text_file
from praval.transport.body import Base64
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.logprobs import logprobs_asked
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.openai_chat.hosted_tools import add_hosted_tools
from praval.wire.think_tags import CLOSE, OPEN
from praval.wire.writing import (
    ANY_ID,
    TOOL_MODES,
    effort_of,
    filename_of,
    function_of,
    result_text,
    same_names,
    schema_name,
    settings,
    url_of,
    wire_id,
    written_messages,
    written_tools,
)

_SHORT_ID = r"[A-Za-z0-9]{9}"
_SETTINGS = same_names("temperature", "top_p", "top_k", "stop", "presence_penalty", "frequency_penalty")


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    dialect = recipient.dialect
    needs_short_ids = "short_call_ids" in checked.capabilities.history_rules
    id_pattern = _SHORT_ID if needs_short_ids else dialect.call_id_pattern
    names = {**_SETTINGS, "seed": dialect.seed_field, "max_output_tokens": dialect.max_tokens_field}
    payload = {
        "model": recipient.model,
        "messages": written_messages(checked.dialogue, _messages, id_pattern, recipient),
        **settings(request, names),
    }
    if request.logprobs:
        payload |= logprobs_asked(request)
        if recipient.provider == "llama-cpp" and not request.top_logprobs:
            payload["top_logprobs"] = 1  # It gives 20 by default, and for 0 no logprobs at all.
    if checked.stream:
        payload["stream"] = True
        if dialect.asks_for_usage:
            payload["stream_options"] = {"include_usage": True}
    if request.tools:
        payload["tools"] = written_tools(checked.dialogue, function_tools)
    if request.tool_choice in TOOL_MODES:
        payload["tool_choice"] = request.tool_choice
    elif request.tool_choice:
        payload["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
    if checked.hosted_tools:
        add_hosted_tools(payload, checked, recipient)
    if schema := checked.schema:
        described = {"name": schema_name(schema.schema), "schema": schema.schema, "strict": schema.strict}
        payload["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.reasoning is not None:
        payload |= _reasoning(checked, dialect)
    # Behind a router, Claude caches only when asked. The others always do.
    if request.prompt_cache and is_routed_to_claude(recipient.model):
        lifetime = {"ttl": "1h"} if request.prompt_cache == "long" else {}
        payload["cache_control"] = {"type": "ephemeral", **lifetime}
    return Outgoing("/chat/completions", payload, checked.stream)


def _reasoning(checked: CheckedRequest, dialect: ChatDialect) -> Json:
    asked = checked.request.reasoning
    if type(asked) is int:
        return {"reasoning": {"max_tokens": asked}}
    if dialect.reasoning_form == "switch" and asked in (True, "off"):
        return {"reasoning": {"enabled": asked is True}}
    effort = effort_of(checked)
    if effort is None:
        return {}
    if dialect.reasoning_form == "object":
        return {"reasoning": {"effort": effort}}
    return {"reasoning_effort": effort}


def function_tools(tools: list[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": function_of(tool)} for tool in tools]


def function_call(call: ToolCall, id_pattern: str = ANY_ID) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {"id": wire_id(call.id, id_pattern), "type": "function", "function": function}


def content_of(message: ModelMessage) -> str | list[Json]:
    """Parts only where there is media, since some hosts take nothing but a string."""
    if message.media:
        return [_part(part) for part in parts_of(message)]
    return message.text


def _messages(messages: list[ModelMessage], id_pattern: str, recipient: Recipient) -> list[Json]:
    entries: list[Json] = []
    for message in messages:
        role = message.role
        if role == "tool":
            id = wire_id(message.tool_call_id, id_pattern)
            entries.append({"role": role, "tool_call_id": id, "content": result_text(message)})
            continue
        content = message.content
        if message.tool_calls or message.provider_state:
            entry = _assistant(message, id_pattern, recipient)
        elif type(content) is str:
            entry = {"role": role, "content": content}
        else:
            entry = {"role": role, "content": content_of(message)}
        if message.name:
            entry["name"] = message.name
        entries.append(entry)
    return entries


def _assistant(message: ModelMessage, id_pattern: str, recipient: Recipient) -> Json:
    text = message.text if message.text.strip() else ""
    entry: Json = {"role": "assistant", "content": text or None}
    if message.tool_calls:
        entry["tool_calls"] = [function_call(call, id_pattern) for call in message.tool_calls]
        if recipient.dialect.calls_need_reasoning:
            entry["reasoning_content"] = ""
    # The decoder has noted where this host put its reasoning and signatures, and they go back there.
    for item in message.items_for(recipient.tag) or ():
        match item:
            case {"reasoning_in": "tags"}:
                entry["content"] = f"{OPEN}{message.reasoning}{CLOSE}{text}"
            case {"reasoning_in": "content"}:
                entry["content"] = _thinking_and_text(item, message.reasoning, text)
            case {"reasoning_in": field}:
                entry[field] = message.reasoning
            case {"call": index, "fields": fields}:
                entry["tool_calls"][index].update(fields)
            case {"fields": fields}:
                entry.update(fields)
    return entry


def _thinking_and_text(item: Json, reasoning: str, text: str) -> list[Json]:
    """Mistral's form, in which thinking is among the parts of the content."""
    chunks = item.get("chunks") or [{"text": reasoning, "signature": item.get("signature")}]
    parts = []
    for chunk in chunks:
        part = {"type": "thinking", "thinking": [{"type": "text", "text": chunk["text"]}]}
        if chunk["signature"]:
            part["signature"] = chunk["signature"]
        parts.append(part)
    if text:
        parts.append({"type": "text", "text": text})
    return parts


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.type == "image":
        detail = {"detail": part.detail} if part.detail else {}
        return {"type": "image_url", "image_url": {"url": url_of(part), **detail}}
    if part.type == "audio":
        kind = (part.mime_type or "").removeprefix("audio/").replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": {"data": Base64(part.data or b""), "format": kind}}
    if part.file_id:
        return {"type": "file", "file": {"file_id": part.file_id}}
    if part.data and is_text_file(part):  # This API's files are PDF only.
        return {"type": "text", "text": f"{filename_of(part)}:\n{part.decoded()}"}
    return {"type": "file", "file": {"filename": filename_of(part), "file_data": url_of(part)}}
