"""Requests of OpenAI Responses. Nothing is stored at OpenAI, so each turn's output items are replayed."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from praval._json import Json, dumps, loads
from praval.models import ContentPart, ModelMessage, ToolCall, ToolSpec
from praval.profiles.dialogue import Dialogue
from praval.profiles.history import parts_of
from praval.transport.body import Written
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Outgoing, Recipient
from praval.wire.openai_responses.stand_ins import CALL_ID, with_stand_ins
from praval.wire.openai_responses.tools import add_hosted_tools
from praval.wire.writing import (
    TOOL_MODES,
    effort_of,
    filename_of,
    function_of,
    result_parts,
    result_text,
    same_names,
    schema_name,
    settings,
    url_of,
    wire_id,
    written_messages,
    written_tools,
)

_SETTINGS = same_names("temperature", "top_p", "max_output_tokens", "top_logprobs")


def encode(checked: CheckedRequest, recipient: Recipient) -> Outgoing:
    request = checked.request
    payload: Json = {
        "model": recipient.model,
        "input": _input(checked.dialogue, recipient.tag, checked.capabilities.image_input),
        "store": False,
        **settings(request, _SETTINGS),
    }
    if checked.stream:
        payload["stream"] = True
    if checked.capabilities.reasoning and request.reasoning != "off":
        payload["include"] = ["reasoning.encrypted_content"]
    if request.logprobs:
        payload.setdefault("include", []).append("message.output_text.logprobs")
    if request.reasoning is not None:
        payload["reasoning"] = _reasoning(checked)
    if request.tools:
        payload["tools"] = written_tools(checked.dialogue, _tools)
    if request.tool_choice in TOOL_MODES:
        payload["tool_choice"] = request.tool_choice
    elif request.tool_choice:
        payload["tool_choice"] = {"type": "function", "name": request.tool_choice}
    if checked.hosted_tools:
        add_hosted_tools(payload, checked, recipient)
    if schema := checked.schema:
        described = {"name": schema_name(schema.schema), "schema": schema.schema, "strict": schema.strict}
        payload["text"] = {"format": {"type": "json_schema", **described}}
    if request.prompt_cache == "long":
        payload["prompt_cache_options"] = {"ttl": "12h"}
    return Outgoing("/responses", payload, checked.stream)


def _reasoning(checked: CheckedRequest) -> Json:
    reasoning = {}
    if checked.request.reasoning != "off":
        reasoning["summary"] = "auto"
    if effort := effort_of(checked):
        reasoning["effort"] = effort
    return reasoning


def _tools(tools: list[ToolSpec]) -> list[Json]:
    # Left out, `strict` means true here, and OpenAI would make every optional argument required.
    return [{"type": "function", **function_of(tool), "strict": False} for tool in tools]


def _input(dialogue: Dialogue, tag: str, sees_images: bool) -> list[Json | Written]:
    if dialogue.is_remembered and _may_repeat_a_turn(dialogue):
        return [*_items(dialogue.messages, tag, sees_images)]  # No section could tell the repeat by itself.
    return written_messages(dialogue, _items, tag, sees_images)


def _may_repeat_a_turn(dialogue: Dialogue) -> bool:
    """Ids are quick to compare, but some servers give every turn the same."""
    return _has_repeats(dialogue.map(_turn_ids)) and _has_repeats(dialogue.map(_turn_hashes))


def _has_repeats(sections: Sequence[Sequence[Hashable]]) -> bool:
    values = list(chain.from_iterable(sections))
    return len(set(values)) < len(values)


def _turn_ids(messages: list[ModelMessage]) -> list[str]:
    ids = [_first_id(message.provider_state.items) for message in messages if message.provider_state]
    return [id for id in ids if id is not None]


def _turn_hashes(messages: list[ModelMessage]) -> list[int]:
    states = [message.provider_state for message in messages if message.provider_state]
    return [hash(dumps(state.items, repr)) for state in states]


def _first_id(items: list[Json]) -> str | None:
    for item in items:
        if item.get("id"):
            return str(item["id"])
    return None


def _items(messages: list[ModelMessage], tag: str, sees_images: bool) -> list[Json]:
    items: list[Json] = []
    replayed: dict[str, list[Json]] = {}
    for message in messages:
        content = message.content
        if message.role == "tool":
            items.append(_result(message))
        elif type(content) is str and not (message.provider_state or message.tool_calls):
            items.append({"role": message.role, "content": content})
        elif message.role != "assistant" and message.media:
            items.append({"role": message.role, "content": [_part(part) for part in parts_of(message)]})
        else:
            items += _turn(message, tag, replayed, sees_images)
    return items


def _result(message: ModelMessage) -> Json:
    output = [_part(part) for part in result_parts(message)] if message.media else result_text(message)
    id = wire_id(message.tool_call_id, CALL_ID)
    return {"type": "function_call_output", "call_id": id, "output": output}


def _turn(message: ModelMessage, tag: str, replayed: dict[str, list[Json]], sees_images: bool) -> list[Json]:
    """`replayed` holds the earlier turns by their first id. OpenAI refuses an id that comes twice."""
    if own := message.items_for(tag):
        id = _first_id(own)
        is_repeat = id in replayed and dumps(replayed[id]) == dumps(own)
        if not is_repeat:
            if id is not None:
                replayed[id] = own
            return with_stand_ins(_replayed(own, message.tool_calls), message, sees_images=sees_images)
    said = [{"role": message.role, "content": message.text}] if message.text.strip() else []
    return [*said, *map(_function_call, message.tool_calls)]


def _replayed(own: list[Json], calls: list[ToolCall]) -> list[Json]:
    remaining_calls = iter(calls)
    items = []
    for item in own:
        kind = item.get("type")
        if kind == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
            continue  # With nothing stored, a reasoning item that is only an id would be refused.
        items.append(_replayed_call(item, next(remaining_calls)) if kind == "function_call" else item)
    return items


def _function_call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": wire_id(call.id, CALL_ID),
        "name": call.name,
        "arguments": dumps(call.arguments).decode(),
    }


def _replayed_call(item: Json, call: ToolCall) -> Json:
    """Arguments go back as the model wrote them, for the prompt cache, unless they were edited or mended."""
    replayed = item | _function_call(call)
    with suppress(ValueError):
        if _is_same(loads(item.get("arguments") or ""), call.arguments):
            replayed["arguments"] = item["arguments"]
    return replayed


def _is_same(written: Any, held: Any) -> bool:
    """As `==`, except that true is not 1. A tool that stores JSON may well have turned 2.0 into 2."""
    if isinstance(written, dict) and isinstance(held, dict):
        return written.keys() == held.keys() and all(_is_same(written[key], held[key]) for key in written)
    if isinstance(written, list) and isinstance(held, list):
        return len(written) == len(held) and all(map(_is_same, written, held))
    return bool(written == held) and isinstance(written, bool) == isinstance(held, bool)


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    if part.type == "image":
        source = {"file_id": part.file_id} if part.file_id else {"image_url": url_of(part)}
        return {"type": "input_image", **source, "detail": part.detail or "auto"}
    if part.type == "audio":
        return {"type": "input_audio", "audio_url": url_of(part)}
    if part.file_id:
        return {"type": "input_file", "file_id": part.file_id}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": filename_of(part), "file_data": url_of(part)}
