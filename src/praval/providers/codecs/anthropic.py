"""Anthropic Messages."""

from typing import Any

from praval._json import dumps, loads
from praval.errors import CapabilityError, InvalidResponseError
from praval.models import ContentPart, FinishReason, ModelMessage, ToolCall, Usage
from praval.providers import codecs
from praval.providers.base import Call
from praval.providers.codecs import Json, Outgoing, Wire, count, function_of, parts_of, settings, wire_id
from praval.providers.turn import OpenCall, Turn
from praval.transport.body import Base64
from praval.transport.framing import ServerSentEvents

Framing = ServerSentEvents

_CURRENT = {"anthropic-version": "2026-10-21"}
_WITH_SAMPLING = {"anthropic-version": "2023-06-01"}  # The current version refuses sampling on every model.
_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k")}
_ASSUMED_OUTPUT_LIMIT = 64_000
_LONGEST_UNSTREAMED = 21_333  # More may take over ten minutes, which Anthropic allows only a stream.
_CALL_ID = r"[A-Za-z0-9_-]+"
_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "refusal": "refusal",
}
_STREAMED_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


def encode(call: Call, wire: Wire) -> Outgoing:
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
    for message in messages:
        if message.role == "tool":
            if results is None:
                turns.append({"role": "user", "content": (results := [])})
            results.append(_result(message))
            continue
        results = None
        plain = type(message.content) is str and not (message.tool_calls or message.provider_state)
        content = message.content if plain else _blocks(message, wire)
        if content and not (isinstance(content, str) and content.isspace()):
            turns.append({"role": message.role, "content": content})
    return turns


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
    block["content"] = [_part(part) for part in parts_of(message)] if message.media else message.text
    return block | {"is_error": True} if message.is_error else block


def _part(part: ContentPart) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    source: Json
    if part.data is None:
        if (part.mime_type or "").startswith("text/"):
            raise CapabilityError(f"Anthropic takes no {part.mime_type} by URL; pass bytes or a Path.")
        source = {"type": "url", "url": part.url}
    elif (part.mime_type or "").startswith("text/"):
        source = {"type": "text", "media_type": "text/plain", "data": part.decoded()}
    else:
        source = {"type": "base64", "media_type": part.mime_type, "data": Base64(part.data)}
    if part.type == "image":
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"title": part.filename} if part.filename else {})}


class _Block:
    """A content block whose fields are still arriving."""

    __slots__ = ("call", "item", "pieces")

    def __init__(self, item: Json, call: OpenCall | None) -> None:
        self.item, self.call = item, call
        self.pieces: dict[str, list[str]] = {"text": []}


class Decoder(codecs.Decoder):
    def __init__(self, turn: Turn, call: Call) -> None:
        super().__init__(turn, call)
        self._blocks: dict[Any, _Block] = {}
        self._usage: Json = {}
        self._stop_reason: str | None = None

    def event(self, data: Json) -> None:
        kind = data.get("type")
        if kind == "content_block_delta":
            block, delta = self._blocks[data["index"]], data["delta"]
            if delta["type"] == "text_delta":
                self.turn.add_text(text := delta["text"])
                block.pieces["text"].append(text)
            else:
                self._other_delta(block, delta)
        elif kind == "content_block_start":
            self._start_block(data["index"], data["content_block"], streamed=True)
        elif kind == "message_start":
            self._note(data["message"], data["message"])
        elif kind == "message_delta":
            self._note(data, data.get("delta") or {})
        elif kind == "message_stop":
            self._stop()

    def whole(self, data: Json) -> None:
        for index, block in enumerate(data["content"]):
            self._start_block(index, block, streamed=False)
        self._note(data, data)
        self._stop()

    def finish(self) -> None:
        if self.turn.finish != "stop" and not self.turn.continuation:
            return  # The blocks of a cut turn are not replayed.
        for block in self._blocks.values():
            for name, pieces in block.pieces.items():
                if name == "input" and (written := "".join(pieces)):
                    # A call of ours is parsed with the others; these are the calls of server-side tools.
                    block.item[name] = loads(written)
                elif name != "input" and pieces:
                    block.item[name] = (block.item.get(name) or "") + "".join(pieces)
            if block.call:
                block.item["input"] = block.call.closed().arguments
        items = self.turn.items
        if (
            not self.turn.continuation
            and all(b["type"] in ("text", "tool_use") for b in items)
            and len(items) < 2
        ):
            items.clear()

    def _start_block(self, index: int, item: Json, *, streamed: bool) -> None:
        turn, kind, call = self.turn, item["type"], None
        if kind == "text":
            turn.add_text(item["text"])
        elif kind == "thinking":
            turn.add_reasoning(item.get("thinking") or "")
        elif kind == "tool_use":
            written = "" if streamed and not item.get("input") else dumps(item["input"]).decode()
            call = turn.add_call(item.get("id"), item["name"], written)
        turn.items.append(item)
        self._blocks[index] = _Block(item, call)

    def _other_delta(self, block: _Block, delta: Json) -> None:
        kind = delta["type"]
        if kind == "input_json_delta" and block.call:
            self.turn.add_arguments(block.call, delta["partial_json"])
        elif kind == "input_json_delta":
            block.pieces.setdefault("input", []).append(delta["partial_json"])
        elif name := _STREAMED_FIELDS.get(kind):
            block.pieces.setdefault(name, []).append(delta[name])
            if name == "thinking":
                self.turn.add_reasoning(delta[name])
        elif kind == "citations_delta":
            block.item["citations"] = [*(block.item.get("citations") or ()), delta["citation"]]
        elif kind == "compaction_delta":
            block.item.update({key: value for key, value in delta.items() if key != "type"})

    def _note(self, message: Json, outcome: Json) -> None:
        self.note_identity(message.get("id"), message.get("model"))
        self._stop_reason = outcome.get("stop_reason") or self._stop_reason
        if reported := message.get("usage"):
            # Counts are cumulative, and one that a later event omits keeps its earlier value.
            usage = self._usage = self._usage | {k: v for k, v in reported.items() if v is not None}
            read, written = (
                count(usage, "cache_read_input_tokens"),
                count(usage, "cache_creation_input_tokens"),
            )
            self.turn.usage = Usage(
                input_tokens=count(usage, "input_tokens") + read + written,
                output_tokens=count(usage, "output_tokens"),
                cache_read_tokens=read,
                cache_write_tokens=written,
                reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens"),
                complete=self._stop_reason is not None,
            )

    def _stop(self) -> None:
        turn, reason, self.ended = self.turn, self._stop_reason, True
        if reason is None:
            return
        turn.finished(reason, _REASONS)
        if reason == "pause_turn":
            turn.continuation = reason
        elif reason == "schema_enforcement_failed":
            turn.failure = InvalidResponseError(
                "Anthropic could not hold the answer to its schema, so none of its calls ran. "
                "Try again, or simplify the schema.",
                code=reason,
            )
