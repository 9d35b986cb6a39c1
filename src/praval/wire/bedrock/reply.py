"""Decode Bedrock Converse replies."""

from base64 import b64decode, b64encode
from functools import cached_property
from typing import Any

from praval._json import Json, loads
from praval.models import ContentPart
from praval.models.request import options_for
from praval.wire.bedrock.billing import converse_bill, converse_usage
from praval.wire.bedrock.families import SYSTEM_TOOLS
from praval.wire.bedrock.media import documents_in
from praval.wire.bedrock.outputs import citation_of, hosted_call_of, image_of
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.pieces import OpenCall
from praval.wire.set_aside import SetAside
from praval.wire.turn import Turn

_ENVELOPE = ("type", "p")
"""The fields of an event that are not its content: the name that the framing adds, and Bedrock's padding."""
_PARTS_OF_REASONING = ("text", "signature", "redactedContent")


class _OpenBlock:
    """A content block whose pieces are still arriving. Text and reasoning begin without a start event."""

    __slots__ = ("call", "opening", "pieces", "start", "text")

    def __init__(self, start: int) -> None:
        self.start = start
        """Where its text begins in the turn's."""
        self.text: list[str] = []
        self.call: OpenCall | None = None
        self.opening: Json = {}
        """What its start event said."""
        self.pieces: dict[str, list[Any]] = {}
        """All but its text, by kind."""

    def add(self, kind: str, *pieces: Any) -> None:
        self.pieces.setdefault(kind, []).extend(pieces)

    def joined(self, kind: str) -> str:
        return "".join(self.pieces.get(kind, ()))


class ConverseDecoder(Decoder):
    """A message is a list of content blocks. A whole one is read as the stream that would have brought it.

    The turn's `items` have the `type`s of Anthropic's blocks, by which the profiles know thinking.
    """

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._blocks: dict[Any, _OpenBlock] = {}
        """Those that are open."""
        self._hosted: dict[Any, Json] = {}
        """The items of the hosted calls that have no result yet."""
        self._system_tool: str | None = None
        self._metadata: Json = {}
        self._unknown = SetAside()
        self.note_identity(turn.headers.get("x-amzn-requestid"), None)

    def event(self, data: Json) -> None:
        match data["type"]:
            case "contentBlockDelta":
                index = data.get("contentBlockIndex")
                block = self._blocks.get(index) or self._open(index)
                delta = data["delta"]
                if len(delta) == 1 and (text := delta.get("text")):
                    self.turn.add_text(text)
                    block.text.append(text)
                else:
                    self._read_delta(block, delta, index)
            case "contentBlockStart":
                index = data.get("contentBlockIndex")
                self._read_start(self._open(index), data.get("start") or {}, index)
            case "contentBlockStop":
                self._close(data.get("contentBlockIndex"))
            case "messageStop":
                self._note_stop(data)
            case "metadata":
                self._note_metadata(data)
            case "messageStart" | "initial-response":
                pass
            case kind:
                self._unknown.add(kind, {name: data[name] for name in data if name not in _ENVELOPE})

    def whole(self, data: Json) -> None:
        output = data["output"]
        self._unknown.add_fields(output, known=("message",))
        message = output.get("message") or {}
        for index, content in enumerate(message.get("content") or ()):
            block = self._open(index)
            for kind, value in content.items():
                self._read_whole(block, kind, value, index)
            self._close(index)
        self._note_stop(data)
        self._note_metadata(data)

    def finish(self) -> None:
        turn = self.turn
        for item in self._hosted.values():
            turn.add_hosted_call(hosted_call_of(item["toolUse"], None))
        self._unknown.report(turn)
        kinds = {item["type"] for item in turn.items}
        has_media = turn.has_extras and bool(turn.extras.media)
        # The message itself holds the text and the calls. And Converse takes no media in the model's turn.
        if "thinking" not in kinds and (has_media or "server_tool_use" not in kinds):
            turn.items.clear()

    def count_usage(self) -> None:
        long_cache = self.checked.request.prompt_cache == "long"
        self.turn.bill = converse_bill(self._metadata, self._system_tool, long_cache=long_cache)

    def _note_stop(self, data: Json) -> None:
        for index in list(self._blocks):
            self._close(index)
        if reason := data.get("stopReason"):
            self.turn.finished(reason)
        else:
            self.finish_without_reason()
        options = options_for(self.checked.request, self.turn.provider)
        asked_fields = data.get("additionalModelResponseFields")
        if asked_fields and options.get("additionalModelResponseFieldPaths"):
            self._unknown.add("additionalModelResponseFields", asked_fields)
        self.ended = bool(self._metadata)

    def _note_metadata(self, data: Json) -> None:
        """It has the usage, and usually follows `messageStop`."""
        self._metadata = data
        if usage := data.get("usage"):
            note_usage(self.turn, converse_usage, usage)
        match data:
            case {"trace": {"promptRouter": {"invokedModelId": str(arn)}}}:
                self.note_identity(None, arn.rpartition("/")[2])
        self.ended = self.turn.finish is not None

    def _open(self, index: Any) -> _OpenBlock:
        self._close(index)
        block = _OpenBlock(self.turn.text_length)
        self._blocks[index] = block
        return block

    def _read_whole(self, block: _OpenBlock, kind: str, value: Any, index: int) -> None:
        match kind:
            case _ if value is None:
                pass
            case "text":
                self._read_delta(block, {kind: value}, index)
            case "reasoningContent":
                others = {name: part for name, part in value.items() if name != "reasoningText"}
                self._read_reasoning(block, (value.get("reasoningText") or {}) | others, index)
            case "citationsContent":
                for content in value.get("content") or ():
                    self._read_delta(block, content, index)
                block.add("citation", *value.get("citations") or ())
            case "toolUse":
                self._read_start(block, {kind: value}, index)
            case "toolResult":
                block.opening[kind] = value
                block.add(kind, *value.get("content") or ())
            case "image":
                block.opening[kind] = {"format": value.get("format")}
                block.add(kind, value)
            case _:
                self._unknown.add(kind, value, index)

    def _read_start(self, block: _OpenBlock, start: Json, index: Any) -> None:
        for kind, value in start.items():
            if kind == "toolUse" and not self._is_hosted(value):
                # In a stream, the arguments follow.
                block.call = self.turn.add_call(value.get("toolUseId"), value["name"], value.get("input", ""))
            elif kind in ("toolUse", "toolResult", "image"):
                block.opening[kind] = value
            else:
                self._unknown.add(kind, value, index)

    def _is_hosted(self, use: Json) -> bool:
        if use.get("type") not in (None, "tool_use"):
            return True
        name = use["name"]
        return name in SYSTEM_TOOLS.values() and all(tool.name != name for tool in self.checked.request.tools)

    def _read_delta(self, block: _OpenBlock, delta: Json, index: Any) -> None:
        for kind, value in delta.items():
            match kind:
                case _ if value is None:
                    pass
                case "text":
                    self.turn.add_text(value)
                    block.text.append(value)
                case "reasoningContent":
                    self._read_reasoning(block, value, index)
                case "toolUse" if block.call:
                    self.turn.add_arguments(block.call, value.get("input") or "")
                case "toolUse" | "toolResult" if kind not in block.opening:
                    raise ValueError(f"a piece of a {kind} came without its start")
                case "toolUse":
                    block.add(kind, value.get("input") or "")
                case "toolResult":
                    block.add(kind, *value)
                case "citation" | "image":
                    block.add(kind, value)
                case _:
                    self._unknown.add(kind, value, index)

    def _read_reasoning(self, block: _OpenBlock, reasoning: Json, index: Any) -> None:
        self.turn.add_reasoning(reasoning.get("text") or "")
        for name, piece in reasoning.items():
            if name not in _PARTS_OF_REASONING:
                self._unknown.add(f"reasoningContent.{name}", piece, index)
            elif piece:
                block.add("reasoning" if name == "text" else name, piece)

    def _close(self, index: Any) -> None:
        block = self._blocks.pop(index, None)
        if block is None:
            return
        turn = self.turn
        turn.items += _thinking_in(block)
        if block.text:
            self._keep_text("".join(block.text))
        for cited in block.pieces.get("citation", ()):
            end = turn.text_length if block.text else block.start
            with turn.keeping_if_unreadable("citation", cited):
                turn.add_citation(citation_of(cited, block.start, end, self._documents))
                if "web" in (cited.get("location") or {}):
                    self._system_tool = SYSTEM_TOOLS["web_search"]
        if block.call:
            turn.items.append({"type": "tool_use"})
            turn.note_item_of(block.call, turn.items[-1])
        if "toolUse" in block.opening:
            self._note_hosted_use(block)
        if "toolResult" in block.opening:
            self._note_hosted_result(block, index)
        if "image" in block.opening or "image" in block.pieces:
            self._note_image(block, index)

    def _keep_text(self, text: str) -> None:
        """Citations cut an answer into many blocks, which go back as one."""
        items = self.turn.items
        if items and items[-1]["type"] == "text":
            items[-1]["text"] += text
        else:
            items.append({"type": "text", "text": text})

    @cached_property
    def _documents(self) -> list[ContentPart]:
        return documents_in(self.checked.request.messages)

    def _note_hosted_use(self, block: _OpenBlock) -> None:
        use = {"input": {}} | block.opening["toolUse"]
        if written := block.joined("toolUse"):
            try:
                use["input"] = loads(written)
            except ValueError:
                use["input"] = written  # The turn was cut.
        item = {"type": "server_tool_use", "toolUse": use}
        self.turn.items.append(item)
        if unanswered := self._hosted.get(use.get("toolUseId")):
            self.turn.add_hosted_call(hosted_call_of(unanswered["toolUse"], None))
        self._hosted[use.get("toolUseId")] = item
        self._system_tool = use["name"]

    def _note_hosted_result(self, block: _OpenBlock, index: Any) -> None:
        result = block.opening["toolResult"] | {"content": block.pieces.get("toolResult", [])}
        item = self._hosted.pop(result.get("toolUseId"), None)
        if item is None:
            self._unknown.add("toolResult", result, index)
            return
        item["toolResult"] = result
        self.turn.add_hosted_call(hosted_call_of(item["toolUse"], result))

    def _note_image(self, block: _OpenBlock, index: Any) -> None:
        opening = block.opening.get("image", {})
        pieces = block.pieces.get("image", [])
        if image := image_of(opening.get("format"), pieces):
            self.turn.add_media(image)
            return
        for piece in pieces or [{}]:
            self._unknown.add("image", opening | piece, index)


def _thinking_in(block: _OpenBlock) -> list[Json]:
    """Only what is signed or encrypted goes back. Models that sign nothing refuse their own reasoning."""
    contents: list[Json] = []
    if pieces := block.pieces.get("redactedContent"):
        # Each piece is base64 by itself, with its own padding.
        joined = pieces[0] if len(pieces) == 1 else b64encode(b"".join(map(b64decode, pieces))).decode()
        contents.append({"redactedContent": joined})
    if signature := block.joined("signature"):
        contents.append({"reasoningText": {"text": block.joined("reasoning"), "signature": signature}})
    return [{"type": "thinking", "reasoningContent": content} for content in contents]
