"""Decode Anthropic Messages replies."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from praval._json import Json, loads
from praval.wire.anthropic.billing import anthropic_bill, anthropic_usage
from praval.wire.anthropic.blocks import THINKING
from praval.wire.anthropic.outputs import BlockReporter
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.finish_reasons import is_named
from praval.wire.pieces import OpenCall
from praval.wire.set_aside import SetAside
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BLOCK_OF_DELTA = {"text_delta": "text", "thinking_delta": "thinking"}
_PLAIN_BLOCKS = ("text", "tool_use", "fallback", *THINKING)


class _Block:
    """A content block whose fields are still arriving. `item` is the block as the next request replays it."""

    __slots__ = ("call", "is_reported", "item", "pieces", "start")

    def __init__(self, item: Json, call: OpenCall | None, start: int) -> None:
        self.item = item
        self.call = call
        self.start = start
        """Where it begins in the turn's text."""
        self.is_reported = False
        self.pieces: dict[str, list[str]] = {"text": []}

    def add(self, field: str, piece: str) -> None:
        self.pieces.setdefault(field, []).append(piece)

    def close(self) -> None:
        """Join the pieces into the item."""
        for field, pieces in self.pieces.items():
            if field == "input":
                with suppress(ValueError):  # It may be empty, or have been cut at the limit of tokens.
                    self.item["input"] = loads("".join(pieces))
            elif pieces:
                self.item[field] = (self.item.get(field) or "") + "".join(pieces)
            pieces.clear()
        if self.call:
            self.item["input"] = self.call.closed().arguments


class MessagesDecoder(Decoder):
    """A message is a list of content blocks. A stream starts each, adds deltas to it, and stops it."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._blocks: dict[Any, _Block] = {}
        self._open_blocks = 0
        self._first_message: Json = {}
        """The message as `message_start` gave it."""
        self._usage: Json = {}
        self._usage_is_final = False
        self._refusal: Json | None = None
        self._container: Json | None = None
        self._has_outputs = False
        self._unknown_deltas: SetAside | None = None

    @cached_property
    def _outputs(self) -> BlockReporter:
        return BlockReporter(self.turn, self.checked)

    def event(self, data: Json) -> None:
        match data.get("type"):
            case "content_block_delta":
                delta = data["delta"]
                block = self._blocks.get(data.get("index")) or self._start_unannounced_block(data)
                if delta["type"] == "text_delta":
                    text = delta["text"] or ""
                    self.turn.add_text(text)
                    block.pieces["text"].append(text)
                else:
                    self._read_other_delta(block, delta)
            case "content_block_start":
                self._open_blocks += 1
                self._start_block(data.get("index"), data["content_block"], streamed=True)
            case "content_block_stop":
                self._open_blocks -= 1
                self._stop_block(data.get("index"), is_incomplete=bool(data.get("incomplete")))
            case "message_start":
                self._start_message(data.get("message") or {})
            case "message_delta":
                self._note_finish(data, data.get("delta") or {})
            case "message_stop":
                self._stop_message()
            case "message":  # A gateway that cannot stream has put its whole answer in one event.
                self.whole(data)
            case "ping" if self.turn.finish is not None:
                self.ended = True  # Some proxies lose `message_stop`, and go on sending pings.
            case _:
                pass_over(data, self.turn)

    def whole(self, data: Json) -> None:
        content = data["content"] or ()
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        for index, block in enumerate(content):
            self._start_block(index, block, streamed=False)
        self._note_finish(data, data)
        self.saw_end_marker()

    def saw_end_marker(self) -> None:
        self.ended = True
        if self._open_blocks > 0:
            return
        if self._usage_is_final and not self.turn.usage.output_tokens:
            return  # Ollama's cut answers name no reason, and count no tokens.
        self.finish_without_reason()

    def finish(self) -> None:
        turn = self.turn
        if self._unknown_deltas:
            self._unknown_deltas.report(turn)
        for block in self._blocks.values():
            if turn.finish is not None or block.item["type"] == "text":
                self._report(block)
        if turn.finish is None:
            return
        goes_on = turn.continuation or (turn.calls and turn.finish == "stop")
        if not goes_on and (self._has_outputs or self.checked.earlier):
            self._outputs.report_unanswered_calls()
        if turn.finish != "stop" and not turn.continuation:
            return  # The blocks of a cut turn are not replayed.
        for block in self._blocks.values():
            block.close()
        if self._container:
            self._outputs.keep_container(self._container)
        # One block of text, or one call, can be written again from the message itself.
        is_plain = all(item["type"] in ("text", "tool_use") for item in turn.items) and len(turn.items) <= 1
        if is_plain and not (turn.continuation or self._has_outputs):
            turn.items.clear()

    def _stop_block(self, index: Any, *, is_incomplete: bool) -> None:
        """Anthropic takes an incomplete block back, as when another model takes over. Text has been seen."""
        block = self._blocks.get(index)
        if block is None:
            return
        if not is_incomplete or block.item["type"] == "text":
            self._report(block)
            return
        del self._blocks[index]
        self.turn.items[:] = [item for item in self.turn.items if item is not block.item]
        if block.call:
            self.turn.withdraw_call(block.call)

    def _report(self, block: _Block) -> None:
        """Once for each block that is whole, and that holds more than text, thinking or a call of ours."""
        item = block.item
        if block.is_reported or (item["type"] in _PLAIN_BLOCKS and not item.get("citations")):
            return
        block.is_reported = True
        self._has_outputs = True
        block.close()
        self._outputs.read(item, block.start)

    def count_usage(self) -> None:
        turn = self.turn
        blocks = [block.item for block in self._blocks.values()]
        long_cache = self.checked.request.prompt_cache == "long"
        turn.bill = anthropic_bill(
            self._usage,
            blocks,
            self._refusal,
            turn.model,
            long_cache=long_cache,
            is_final=self._usage_is_final,
        )

    def _start_message(self, message: Json) -> None:
        self._first_message = message
        self._container = message.get("container")
        self.note_identity(message.get("id"), message.get("model"))
        self._note_usage(message.get("usage"), is_final=False)
        if is_named(message.get("stop_reason")):  # It is whole already, as a call made by hosted code is.
            for index, block in enumerate(message.get("content") or ()):
                self._start_block(index, block, streamed=False)

    def _stop_message(self) -> None:
        message = self._first_message
        if self.turn.finish is None and is_named(message.get("stop_reason")):
            self._note_finish(message, message)  # It was whole from the start, and had no `message_delta`.
        self.saw_end_marker()

    def _start_block(self, index: Any, item: Json, *, streamed: bool) -> None:
        turn = self.turn
        call = None
        start = turn.text_length if turn.text.parts else 0
        match item["type"]:
            case "text":
                item["text"] = item.get("text") or ""
                turn.add_text(item["text"])
            case "thinking":
                turn.add_reasoning(item.get("thinking") or "")
            case "tool_use":
                # In a stream, an empty `input` only holds the place of the arguments that follow.
                no_arguments = "" if streamed else "{}"
                call = turn.add_call(item.get("id"), item["name"], item.get("input") or no_arguments)
                turn.note_item_of(call, item)
            case "fallback":  # The model declined, and another one answers from here on.
                successor = item.get("to") or {}
                self.note_identity(None, successor.get("model"))
        turn.items.append(item)
        self._blocks[index] = _Block(item, call, start)
        if not streamed:
            self._report(self._blocks[index])

    def _start_unannounced_block(self, data: Json) -> _Block:
        """Some gateways send text with no `content_block_start`. A call cannot do without one."""
        kind = _BLOCK_OF_DELTA[data["delta"]["type"]]
        index = data.get("index")
        self._open_blocks += 1
        self._start_block(index, {"type": kind, kind: ""}, streamed=True)
        return self._blocks[index]

    def _read_other_delta(self, block: _Block, delta: Json) -> None:
        match delta["type"]:
            case "thinking_delta":
                thinking = delta["thinking"] or ""
                block.add("thinking", thinking)
                self.turn.add_reasoning(thinking)
            case "input_json_delta" if block.call:
                self.turn.add_arguments(block.call, delta["partial_json"] or "")
            case "input_json_delta":  # These are the arguments of a tool that Anthropic runs itself.
                block.add("input", delta["partial_json"] or "")
            case "signature_delta":
                block.add("signature", delta["signature"] or "")
            case "citations_delta":
                earlier = block.item.get("citations") or ()
                block.item["citations"] = [*earlier, delta["citation"]]
            case "compaction_delta":
                block.item.update({name: value for name, value in delta.items() if name != "type"})
            case _:
                pass_over(delta, self.turn)
                self._unknown_deltas = self._unknown_deltas or SetAside()
                self._unknown_deltas.add(delta["type"], delta, id(block))

    def _note_usage(self, reported: object, *, is_final: bool) -> None:
        """Counts are cumulative, and one that a later event omits keeps its earlier value."""
        if not (reported and isinstance(reported, dict)):
            return
        if is_final and reported.get("output_tokens") is not None:
            self._usage_is_final = True
        counts = {name: value for name, value in reported.items() if value is not None}
        if not any(counts.get(name) for name in _INPUT_COUNTS):  # Gateways write zero for what they omit.
            counts = {name: value for name, value in counts.items() if name not in _INPUT_COUNTS}
        self._usage |= counts
        note_usage(self.turn, anthropic_usage, self._usage, is_final=self._usage_is_final)

    def _note_finish(self, message: Json, ending: Json) -> None:
        """`ending` has the stop reason. It is the `delta` of a `message_delta`, or a whole message itself.

        The reason comes after all content, so the turn is whole even if `message_stop` is then lost.
        """
        turn = self.turn
        reason = ending.get("stop_reason")
        self._container = ending.get("container") or self._container
        self.note_identity(message.get("id"), message.get("model"))
        is_final = is_named(reason) or turn.finish is not None or self._open_blocks <= 0
        self._note_usage(message.get("usage") or ending.get("usage"), is_final=is_final)
        if not is_named(reason):
            return
        if turn.finish not in (None, "stop"):
            return  # A gateway's closing "end_turn" must not hide that the answer was cut.
        turn.finished(str(reason))
        if reason == "refusal":
            self._refusal = ending.get("stop_details")
        elif reason == "pause_turn":
            turn.continuation = reason
