"""OpenAI Responses. Nothing is stored at OpenAI, so each turn's output items are replayed."""

from contextlib import suppress

from praval._json import dumps, loads
from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.history import parts_of
from praval.transport.framing import ServerSentEvents
from praval.wire.checked import CheckedRequest
from praval.wire.codec import (
    Json,
    Outgoing,
    Wire,
    function_of,
    result_parts,
    result_text,
    schema_name,
    settings,
    url_of,
    wire_id,
)
from praval.wire.openai_chat.request import effort_of, filename_of
from praval.wire.openai_responses.reply import ResponsesDecoder

Framing = ServerSentEvents
Decoder = ResponsesDecoder

_SETTINGS = {name: name for name in ("temperature", "top_p", "max_output_tokens")}
_CALL_ID = r".{1,64}"


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request = call.request
    items: list[Json] = []
    replayed: dict[str, list[Json]] = {}
    for message in request.messages:
        if message.role != "tool" and type(message.content) is str and not message.provider_state:
            if message.content and not message.content.isspace():
                items.append({"role": message.role, "content": message.content})
            if message.tool_calls:
                items += map(_function_call, message.tool_calls)
        else:
            items += _items(message, wire, replayed)
    payload = {"model": wire.model, "input": items, "store": False, **settings(request, _SETTINGS)}
    if call.stream:
        payload["stream"] = True
    if call.capabilities.reasoning and request.reasoning != "off":
        payload["include"] = ["reasoning.encrypted_content"]
    if request.reasoning is not None:
        reasoning = payload["reasoning"] = {} if request.reasoning == "off" else {"summary": "auto"}
        if effort := effort_of(call):
            reasoning["effort"] = effort
    if request.tools:
        # Left out, `strict` means true here, and OpenAI would make every optional argument required.
        payload["tools"] = [{"type": "function", **function_of(t), "strict": False} for t in request.tools]
    if choice := request.tool_choice:
        named = choice not in ("auto", "none", "required")
        payload["tool_choice"] = {"type": "function", "name": choice} if named else choice
    if schema := call.schema:
        described = {"name": schema_name(schema.schema), "schema": schema.schema, "strict": schema.strict}
        payload["text"] = {"format": {"type": "json_schema", **described}}
    if request.prompt_cache == "long":
        payload["prompt_cache_options"] = {"ttl": "12h"}
    return Outgoing("/responses", payload, call.stream)


def _items(message: ModelMessage, wire: Wire, replayed: dict[str, list[Json]]) -> list[Json]:
    """`replayed` holds the earlier turns by their first id. OpenAI refuses an id that comes twice."""
    if message.role == "tool":
        output = [_part(part) for part in result_parts(message)] if message.media else result_text(message)
        id = wire_id(message.tool_call_id, _CALL_ID)
        return [{"type": "function_call_output", "call_id": id, "output": output}]
    if message.media:
        return [{"role": message.role, "content": [_part(part) for part in parts_of(message)]}]
    own = message.items_for(wire.tag)
    if own and replayed.get(first_id := str(own[0].get("id"))) != own:
        replayed[first_id] = own
        calls = iter(message.tool_calls)
        return [
            _replayed_call(item, next(calls)) if item.get("type") == "function_call" else item
            for item in own
            # With nothing stored, a reasoning item that is only an id would be refused.
            if item.get("type") != "reasoning" or item.get("encrypted_content") or item.get("content")
        ]
    said = [{"role": message.role, "content": message.text}] if message.text.strip() else []
    return [*said, *map(_function_call, message.tool_calls)]


def _function_call(call: ToolCall) -> Json:
    arguments = dumps(call.arguments).decode()
    return {
        "type": "function_call",
        "call_id": wire_id(call.id, _CALL_ID),
        "name": call.name,
        "arguments": arguments,
    }


def _replayed_call(item: Json, call: ToolCall) -> Json:
    """Arguments go back as the model wrote them, for the prompt cache, unless they were edited or mended."""
    replayed = item | _function_call(call)
    with suppress(ValueError):
        if loads(item.get("arguments") or "") == call.arguments:
            replayed["arguments"] = item["arguments"]
    return replayed


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if part.type == "image":
        return {"type": "input_image", "image_url": url_of(part), "detail": part.detail or "auto"}
    if part.type == "audio":
        return {"type": "input_audio", "audio_url": url_of(part)}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": filename_of(part), "file_data": url_of(part)}
