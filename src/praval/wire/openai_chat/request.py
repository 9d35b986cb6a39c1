"""OpenAI Chat Completions, which most hosts and local servers also speak."""

from praval._json import dumps
from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.history import parts_of
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents
from praval.wire.checked import CheckedRequest
from praval.wire.codec import (
    Json,
    Outgoing,
    Wire,
    function_of,
    result_text,
    schema_name,
    settings,
    url_of,
    wire_id,
)
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.openai_chat.reply import ChatDecoder
from praval.wire.think_tags import CLOSE, OPEN

Framing = ServerSentEvents
Decoder = ChatDecoder

ANY_ID = r".+"
_SHORT_ID = r"[A-Za-z0-9]{9}"
_SETTINGS = {name: name for name in ("temperature", "top_p", "top_k", "stop")}
_SETTINGS |= {name: name for name in ("presence_penalty", "frequency_penalty")}
_USUAL_EFFORTS = ("medium", "high", "low")


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request = call.request
    dialect = wire.dialect
    names = {**_SETTINGS, "seed": dialect.seed_field, "max_output_tokens": dialect.max_tokens_field}
    payload = {"model": wire.model, "messages": _messages(call, wire), **settings(request, names)}
    if call.stream:
        payload["stream"] = True
        if dialect.asks_for_usage:
            payload["stream_options"] = {"include_usage": True}
    if request.tools:
        payload["tools"] = [{"type": "function", "function": function_of(tool)} for tool in request.tools]
    if choice := request.tool_choice:
        named = choice not in ("auto", "none", "required")
        payload["tool_choice"] = {"type": "function", "function": {"name": choice}} if named else choice
    if schema := call.schema:
        described = {"name": schema_name(schema.schema), "schema": schema.schema, "strict": schema.strict}
        payload["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.reasoning is not None:
        payload |= _reasoning(call, dialect)
    # Behind a router, Claude caches only when asked. The others always do.
    if request.prompt_cache and wire.model.lower().removeprefix("~").startswith("anthropic/"):
        lifetime = {"ttl": "1h"} if request.prompt_cache == "long" else {}
        payload["cache_control"] = {"type": "ephemeral", **lifetime}
    return Outgoing("/chat/completions", payload, call.stream)


def _reasoning(call: CheckedRequest, dialect: ChatDialect) -> Json:
    asked = call.request.reasoning
    if type(asked) is int:
        return {"reasoning": {"max_tokens": asked}}
    if dialect.reasoning_form == "switch" and asked in (True, "off"):
        return {"reasoning": {"enabled": asked is True}}
    if (effort := effort_of(call)) is None:
        return {}
    if dialect.reasoning_form == "object":
        return {"reasoning": {"effort": effort}}
    return {"reasoning_effort": effort}


def effort_of(call: CheckedRequest) -> str | None:
    asked = call.request.reasoning
    if asked == "off":
        return "none"
    if asked is True and not call.capabilities.reasons_by_default:
        return next((level for level in _USUAL_EFFORTS if level in call.capabilities.reasoning_levels), None)
    return asked if isinstance(asked, str) else None


def function_call(call: ToolCall, id_pattern: str = ANY_ID) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {"id": wire_id(call.id, id_pattern), "type": "function", "function": function}


def content_of(message: ModelMessage) -> str | list[Json]:
    return [_part(part) for part in parts_of(message)] if message.media else message.text


def _messages(call: CheckedRequest, wire: Wire) -> list[Json]:
    written: list[Json] = []
    short_ids = "short_call_ids" in call.capabilities.history_rules
    id_pattern = _SHORT_ID if short_ids else wire.dialect.call_id_pattern
    for message in call.request.messages:
        role = message.role
        content = message.content
        entry: Json
        if role == "tool":
            id = wire_id(message.tool_call_id, id_pattern)
            written.append({"role": role, "tool_call_id": id, "content": result_text(message)})
            continue
        if message.tool_calls or message.provider_state:
            entry = _assistant(message, id_pattern, wire)
        else:
            entry = {"role": role, "content": content if type(content) is str else content_of(message)}
        if message.name:
            entry["name"] = message.name
        written.append(entry)
    return written


def _assistant(message: ModelMessage, id_pattern: str, wire: Wire) -> Json:
    text = message.text if message.text.strip() else ""
    entry: Json = {"role": "assistant", "content": text or None}
    if message.tool_calls:
        entry["tool_calls"] = [function_call(call, id_pattern) for call in message.tool_calls]
        if wire.dialect.calls_need_reasoning:
            entry["reasoning_content"] = ""
    for item in message.items_for(wire.tag) or ():
        match item:
            case {"reasoning_in": "tags"}:
                entry["content"] = f"{OPEN}{message.reasoning}{CLOSE}{text}"
            case {"reasoning_in": "content"}:
                chunks = item.get("chunks") or [
                    {"text": message.reasoning, "signature": item.get("signature")}
                ]
                said = [{"type": "text", "text": text}] if text else []
                entry["content"] = [*map(_thinking, chunks), *said]
            case {"reasoning_in": field}:
                entry[field] = message.reasoning
            case {"call": index, "fields": fields}:
                entry["tool_calls"][index].update(fields)
            case {"fields": fields}:
                entry.update(fields)
    return entry


def _thinking(chunk: Json) -> Json:
    signed = {"signature": chunk["signature"]} if chunk["signature"] else {}
    return {"type": "thinking", "thinking": [{"type": "text", "text": chunk["text"]}], **signed}


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.type == "image":
        detail = {"detail": part.detail} if part.detail else {}
        return {"type": "image_url", "image_url": {"url": url_of(part), **detail}}
    if part.type == "audio":
        kind = (part.mime_type or "").removeprefix("audio/").replace("mpeg", "mp3")
        return {"type": "input_audio", "input_audio": {"data": Base64(part.data or b""), "format": kind}}
    if part.data and (part.mime_type or "").startswith("text/"):  # This API's files are PDF only.
        return {"type": "text", "text": f"{filename_of(part)}:\n{part.decoded()}"}
    return {"type": "file", "file": {"filename": filename_of(part), "file_data": url_of(part)}}


def filename_of(part: ContentPart) -> str:
    import mimetypes

    return part.filename or f"file{mimetypes.guess_extension(part.mime_type or '') or ''}"
