"""Decode Anthropic Messages replies."""

from typing import Any

from praval._json import loads
from praval.wire.anthropic.billing import anthropic_bill, anthropic_usage
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder, Json
from praval.wire.finish_reasons import is_named
from praval.wire.pieces import OpenCall
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_STREAMED_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}


class _Block:
    """A content block whose fields are still arriving."""

    __slots__ = ("call", "item", "pieces")

    def __init__(self, item: Json, call: OpenCall | None) -> None:
        self.item = item
        self.call = call
        self.pieces: dict[str, list[str]] = {"text": []}


class MessagesDecoder(Decoder):
    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._blocks: dict[Any, _Block] = {}
        self._start: Json = {}
        self._usage: Json = {}
        self._usage_is_final = False
        self._refusal: Json | None = None
        self._open_blocks = 0

    def event(self, data: Json) -> None:
        kind = data.get("type")
        if kind == "content_block_delta":
            delta = data["delta"]
            block = self._blocks.get(data.get("index")) or self._unannounced_block(data)
            if delta["type"] == "text_delta":
                self.turn.add_text(text := delta["text"] or "")
                block.pieces["text"].append(text)
            else:
                self._other_delta(block, delta)
        elif kind == "content_block_start":
            self._open_blocks += 1
            self._start_block(data.get("index"), data["content_block"], streamed=True)
        elif kind == "content_block_stop":
            self._open_blocks -= 1
        elif kind == "message_start":
            self._start_message(data.get("message") or {})
        elif kind == "message_delta":
            self._note_outcome(data, data.get("delta") or {})
        elif kind == "message_stop":
            if self.turn.finish is None and is_named(self._start.get("stop_reason")):
                self._note_outcome(self._start, self._start)
            self.saw_end_marker()
        elif kind == "message":  # A gateway that cannot stream has put its whole answer in one event.
            self.whole(data)
        elif kind == "ping" and self.turn.finish is not None:
            self.ended = True  # Some proxies lose `message_stop`, and go on sending pings.
        else:
            pass_over(data, self.turn)

    def whole(self, data: Json) -> None:
        content = data["content"] or ()
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        for index, block in enumerate(content):
            self._start_block(index, block, streamed=False)
        self._note_outcome(data, data)
        self.saw_end_marker()

    def saw_end_marker(self) -> None:
        self.ended = True
        # Ollama's cut answers name no reason either, and count no tokens.
        if self._open_blocks <= 0 and (self.turn.usage.output_tokens or not self._usage_is_final):
            self.turn.finished_without_reason(self.checked.request.max_output_tokens)

    def count_usage(self) -> None:
        blocks = [block.item for block in self._blocks.values()]
        long_cache = self.checked.request.prompt_cache == "long"
        turn = self.turn
        turn.bill = anthropic_bill(self._usage, blocks, self._refusal, turn.model, long_cache=long_cache)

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

    def _start_message(self, message: Json) -> None:
        self._start = message
        self.note_identity(message.get("id"), message.get("model"))
        self._note_usage(message.get("usage"), is_final=False)
        if is_named(message.get("stop_reason")):  # It is whole already, as a call made by hosted code is.
            for index, block in enumerate(message.get("content") or ()):
                self._start_block(index, block, streamed=False)

    def _unannounced_block(self, data: Json) -> _Block:
        """Some gateways send text with no `content_block_start`. A call cannot do without one."""
        kind = {"text_delta": "text", "thinking_delta": "thinking"}[data["delta"]["type"]]
        self._open_blocks += 1
        self._start_block(data.get("index"), {"type": kind, kind: ""}, streamed=True)
        return self._blocks[data.get("index")]

    def _start_block(self, index: Any, item: Json, *, streamed: bool) -> None:
        turn, kind, call = self.turn, item["type"], None
        if kind == "text":
            item["text"] = item.get("text") or ""
            turn.add_text(item["text"])
        elif kind == "thinking":
            turn.add_reasoning(item.get("thinking") or "")
        elif kind == "tool_use":
            arguments = item.get("input") or ("" if streamed else {})
            call = turn.add_call(item.get("id"), item["name"], arguments)
            turn.note_item_of(call, item)
        elif kind == "fallback":
            self.note_identity(None, (item.get("to") or {}).get("model"))
        turn.items.append(item)
        self._blocks[index] = _Block(item, call)

    def _other_delta(self, block: _Block, delta: Json) -> None:
        kind = delta["type"]
        if kind == "input_json_delta" and block.call:
            self.turn.add_arguments(block.call, delta["partial_json"] or "")
        elif kind == "input_json_delta":
            block.pieces.setdefault("input", []).append(delta["partial_json"] or "")
        elif name := _STREAMED_FIELDS.get(kind):
            block.pieces.setdefault(name, []).append(delta[name] or "")
            if name == "thinking":
                self.turn.add_reasoning(delta[name] or "")
        elif kind == "citations_delta":
            block.item["citations"] = [*(block.item.get("citations") or ()), delta["citation"]]
        elif kind == "compaction_delta":
            block.item.update({key: value for key, value in delta.items() if key != "type"})
        else:
            pass_over(delta, self.turn)

    def _note_usage(self, reported: object, *, is_final: bool) -> None:
        """Counts are cumulative, and one that a later event omits keeps its earlier value."""
        if not (reported and isinstance(reported, dict)):
            return
        if is_final and reported.get("output_tokens") is not None:
            self._usage_is_final = True
        news = {name: value for name, value in reported.items() if value is not None}
        if not any(news.get(name) for name in _INPUT_COUNTS):  # Gateways write zero for what they omit.
            news = {name: value for name, value in news.items() if name not in _INPUT_COUNTS}
        self._usage |= news
        note_usage(self.turn, anthropic_usage, self._usage, is_final=self._usage_is_final)

    def _note_outcome(self, message: Json, outcome: Json) -> None:
        """The stop reason comes after all content, so the turn is whole even if `message_stop` is lost."""
        turn = self.turn
        reason = outcome.get("stop_reason")
        self.note_identity(message.get("id"), message.get("model"))
        is_final = is_named(reason) or turn.finish is not None or self._open_blocks <= 0
        self._note_usage(message.get("usage") or outcome.get("usage"), is_final=is_final)
        if not is_named(reason) or turn.finish not in (None, "stop"):
            return
        turn.finished(str(reason))
        if reason == "refusal":
            self._refusal = outcome.get("stop_details")
        if reason == "pause_turn":
            turn.continuation = reason
