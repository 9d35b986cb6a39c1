"""Anthropic Messages."""

from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.history import parts_of
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents
from praval.wire.anthropic.reply import MessagesDecoder
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Json, Outgoing, Wire, function_of, result_parts, settings, wire_id

Framing = ServerSentEvents
Decoder = MessagesDecoder

_CURRENT = {"anthropic-version": "2026-10-21"}
_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}  # The current version refuses sampling on every model.
_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k")}
_ASSUMED_OUTPUT_LIMIT = 64_000
_LONGEST_UNSTREAMED = 21_333  # More may take over ten minutes, which Anthropic allows only a stream.
_CALL_ID = r"[A-Za-z0-9_-]+"


def encode(call: CheckedRequest, wire: Wire) -> Outgoing:
    request, capabilities = call.request, call.capabilities
    messages = request.messages
    leading = next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))
    sampling = settings(request, _SAMPLING)
    limit = request.max_output_tokens or capabilities.output_limit or _ASSUMED_OUTPUT_LIMIT
    turns = _turns(messages[leading:], wire)
    if call.earlier:
        turns.append({"role": "assistant", "content": _replayable(call.earlier.items)})
    payload = {"model": wire.model, "max_tokens": limit, "messages": turns, **sampling}
    if system := "\n\n".join(message.text for message in messages[:leading]):
        payload["system"] = system
    if stream := call.stream or limit > _LONGEST_UNSTREAMED:
        payload["stream"] = True
    if request.stop:
        payload["stop_sequences"] = request.stop
    if request.tools:
        payload["tools"] = [function_of(tool, "input_schema") for tool in request.tools]
    if choice := request.tool_choice:
        kind = {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        payload["tool_choice"] = {"type": kind} if kind else {"type": "tool", "name": choice}
    output: Json = {"format": {"type": "json_schema", "schema": call.schema.schema}} if call.schema else {}
    if (reasoning := request.reasoning) == "off":
        payload["thinking"] = {"type": capabilities.reasoning_off_word or "disabled"}
    elif type(reasoning) is int:
        payload["thinking"] = {"type": "enabled", "budget_tokens": reasoning}
    elif reasoning:
        payload["thinking"] = {"type": "adaptive", "display": "summarized"}
        output |= {"effort": reasoning} if isinstance(reasoning, str) else {}
    if output:
        payload["output_config"] = output
    if request.prompt_cache:
        payload["cache_control"] = {
            "type": "ephemeral",
            "ttl": "1h" if request.prompt_cache == "long" else "5m",
        }
    return Outgoing("/messages", payload, stream, headers=_WITH_SAMPLING if sampling else _CURRENT)


def _turns(messages: list[ModelMessage], wire: Wire) -> list[Json]:
    turns: list[Json] = []
    results: list[Json] | None = None
    instructions: list[Json] = []
    for message in messages:
        if message.role == "tool":
            if results is None:
                turns.append({"role": "user", "content": (results := [])})
            results.append(_result(message))
            continue
        results = None
        plain = type(message.content) is str and not (message.tool_calls or message.provider_state)
        turn = {"role": message.role, "content": message.content if plain else _blocks(message, wire)}
        if message.role == "system":
            instructions.append(turn)
            continue
        if instructions and message.role == "assistant":
            _place(instructions, turns)
        turns.append(turn)
    _place(instructions, turns)
    if turns[-1]["role"] == "assistant" and not messages[-1].tool_calls:
        turns[-1]["content"] = messages[-1].text.rstrip()  # A prefill may not end in white space.
    return turns


def _place(instructions: list[Json], turns: list[Json]) -> None:
    """A system entry is taken only between a user's turn and the answer that it governs."""
    if instructions and turns[-1]["role"] == "assistant":
        turns.append({"role": "user", "content": "."})
    turns += instructions
    instructions.clear()


def _blocks(message: ModelMessage, wire: Wire) -> list[Json]:
    if own := message.items_for(wire.tag):
        calls = iter(message.tool_calls)
        return [b | _tool_use(next(calls)) if b.get("type") == "tool_use" else b for b in _replayable(own)]
    return _replayable([*map(_part, parts_of(message)), *map(_tool_use, message.tool_calls)])


def _replayable(blocks: list[Json]) -> list[Json]:
    """Anthropic writes blank text blocks, and refuses them."""
    return [block for block in blocks if block.get("type") != "text" or block["text"].strip()]


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": wire_id(call.id, _CALL_ID), "name": call.name, "input": call.arguments}


def _result(message: ModelMessage) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": wire_id(message.tool_call_id, _CALL_ID)}
    if message.media:
        # A result that is flagged as an error may hold only text.
        return block | {"content": [_part(part) for part in result_parts(message)]}
    text = message.text if message.text.strip() else ""
    if message.is_error:
        return block | {"content": text or "Error.", "is_error": True}
    return block | {"content": text}


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    source: Json
    if part.data is None:
        source = {"type": "url", "url": part.url}
    elif (part.mime_type or "").startswith("text/"):
        source = {"type": "text", "media_type": "text/plain", "data": part.decoded()}
    else:
        source = {"type": "base64", "media_type": part.mime_type, "data": Base64(part.data)}
    if part.type == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": part.filename} if part.filename else {})}
