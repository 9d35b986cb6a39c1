"""OpenAI Chat Completions, which most hosts and local servers also speak."""

from praval._json import dumps
from praval.models import ContentPart, ModelMessage, ToolCall
from praval.providers.base import Call
from praval.providers.codecs import (
    Json,
    Outgoing,
    Wire,
    function_of,
    parts_of,
    result_text,
    schema_name,
    settings,
    url_of,
    wire_id,
    with_result_media_moved,
)
from praval.providers.codecs.openai_chat_reply import ChatDecoder
from praval.providers.think_tags import CLOSE, OPEN
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents

Framing = ServerSentEvents
Decoder = ChatDecoder

_SETTINGS = {name: name for name in ("temperature", "top_p", "top_k", "stop")}
_SETTINGS |= {name: name for name in ("presence_penalty", "frequency_penalty")}


def encode(call: Call, wire: Wire) -> Outgoing:
    request, dialect = call.request, wire.dialect
    names = {**_SETTINGS, "seed": dialect.seed_field, "max_output_tokens": dialect.max_tokens_field}
    payload = {"model": wire.model, "messages": _messages(request.messages, wire), **settings(request, names)}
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
    if type(request.reasoning) is int:
        payload["reasoning"] = {"max_tokens": request.reasoning}
    elif effort := effort_of(call):
        payload |= (
            {"reasoning": {"effort": effort}} if dialect.reasoning_object else {"reasoning_effort": effort}
        )
    if request.prompt_cache and wire.model.startswith("anthropic/"):  # Behind a router; others always cache.
        payload["cache_control"] = {"type": "ephemeral"}
    return Outgoing("/chat/completions", payload, call.stream)


def effort_of(call: Call) -> str | None:
    reasoning = call.request.reasoning
    if reasoning is True:
        return None if call.capabilities.reasons_by_default else "medium"
    return "none" if reasoning == "off" else reasoning if isinstance(reasoning, str) else None


def function_call(call: ToolCall, id_pattern: str = ".+") -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments).decode()}
    return {"id": wire_id(call.id, id_pattern), "type": "function", "function": function}


def content_of(message: ModelMessage) -> str | list[Json]:
    return [_part(part) for part in parts_of(message)] if message.media else message.text


def _messages(messages: list[ModelMessage], wire: Wire) -> list[Json]:
    written: list[Json] = []
    needs_filler = not wire.dialect.user_may_follow_tool
    for message in with_result_media_moved(messages):
        role, content = message.role, message.content
        entry: Json
        if role == "tool":
            id = wire_id(message.tool_call_id, wire.dialect.call_id_pattern)
            written.append({"role": role, "tool_call_id": id, "content": result_text(message)})
            continue
        if message.tool_calls or message.provider_state:
            entry = _assistant(message, wire)
        else:
            entry = {"role": role, "content": content if type(content) is str else content_of(message)}
        if message.name:
            entry["name"] = message.name
        if needs_filler and role == "user" and written and written[-1]["role"] == "tool":
            written.append({"role": "assistant", "content": "OK"})
        written.append(entry)
    return written


def _assistant(message: ModelMessage, wire: Wire) -> Json:
    text = message.text
    entry: Json = {"role": "assistant", "content": text or (None if message.tool_calls else "")}
    if message.tool_calls:
        entry["tool_calls"] = [
            function_call(call, wire.dialect.call_id_pattern) for call in message.tool_calls
        ]
    for item in message.items_for(wire.tag) or ():
        match item:
            case {"reasoning_in": "tags"}:
                entry["content"] = f"{OPEN}{message.reasoning}{CLOSE}{text}"
            case {"reasoning_in": "content"}:
                thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
                entry["content"] = [thinking, *([{"type": "text", "text": text}] if text else [])]
            case {"reasoning_in": field}:
                entry[field] = message.reasoning
            case {"call": index, "fields": fields}:
                entry["tool_calls"][index].update(fields)
            case {"fields": fields}:
                entry.update(fields)
    return entry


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
