"""A history as Converse's turns, in which the user and the model alternate and no text is blank."""

from itertools import groupby, takewhile
from typing import NamedTuple

from praval._json import Json, dumps
from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.history import parts_of
from praval.profiles.shown_outputs import note_of_call
from praval.wire.bedrock.families import ModelFamily
from praval.wire.bedrock.media import MediaWriter, kind_of, require_sendable, within_limits
from praval.wire.bedrock.outputs import hosted_call_of
from praval.wire.writing import opening_system, result_parts, wire_id

_NO_OUTPUT = "(no output)"


class Style(NamedTuple):
    """All that the turns of a request depend on besides their messages."""

    tag: str
    family: ModelFamily
    cites: bool
    has_tools: bool
    """The request has a `toolConfig`. Without one, blocks of calls and results are refused."""
    system_tools: tuple[str, ...]


def filler(role: str) -> Json:
    """A turn that says nothing, for a place where the other side may not speak."""
    return {"role": role, "content": [{"text": "."}]}


def turns_of(messages: list[ModelMessage], style: Style) -> list[Json]:
    writer = _Writer(style)
    spoken = messages[len(opening_system(messages)) :]
    turns: list[Json] = []
    for is_the_models, group in groupby(spoken, key=lambda message: message.role == "assistant"):
        if is_the_models:
            turns.append(writer.models_turn(list(group)))
        else:
            turns += writer.users_turns(list(group))
    return turns


class _Writer:
    def __init__(self, style: Style) -> None:
        self._style = style
        self._media = MediaWriter(cites=style.cites)

    def models_turn(self, messages: list[ModelMessage]) -> Json:
        """Claude wants a turn to begin with its thinking, so that of a later message moves to the front."""
        blocks: list[Json] = []
        for message in messages:
            own = self._answer(message)
            thinking = list(takewhile(lambda block: "reasoningContent" in block, own))
            if thinking and blocks and "reasoningContent" not in blocks[0]:
                blocks = thinking + blocks + own[len(thinking) :]
            else:
                blocks += own
        if all("reasoningContent" in block for block in blocks):
            return filler("assistant")
        return {"role": "assistant", "content": blocks}

    def users_turns(self, messages: list[ModelMessage]) -> list[Json]:
        """A round's results come first, and then whatever else is said before the model answers."""
        results: list[Json] = []
        others: list[Json] = []
        for message in messages:
            if message.role != "tool":
                others += self._said(message)
            elif self._style.has_tools:
                results.append(self._result(message))
                others += self._attachments(message)
            else:
                others += self._result_as_text(message)
        contents = [_with_a_text(blocks) for blocks in within_limits(others)]
        kinds = {kind for block in contents[0] for kind in block}
        if results and not kinds.issubset(self._style.family.beside_results):
            contents.insert(0, [])
        turns = [_users(results + contents[0])]
        for content in contents[1:]:
            turns += [filler("assistant"), _users(content)]
        return turns

    def _id(self, id: str | None) -> str:
        return wire_id(id, self._style.family.call_ids)

    def _said(self, message: ModelMessage) -> list[Json]:
        if type(message.content) is str:
            return [{"text": message.content}]
        require_sendable(message, cites=self._style.cites)
        return self._blocks(parts_of(message))

    def _blocks(self, parts: list[ContentPart]) -> list[Json]:
        return [{"text": part.text} if part.type == "text" else self._media.block(part) for part in parts]

    def _fits_a_result(self, part: ContentPart) -> bool:
        return part.type == "text" or kind_of(part) in self._style.family.in_results

    def _result(self, message: ModelMessage) -> Json:
        # A result that is flagged as an error may hold only text.
        is_flagged = message.is_error and self._style.family.has_status and not message.media
        parts = parts_of(message) if is_flagged else result_parts(message)
        content = self._blocks([part for part in parts if self._fits_a_result(part)])
        if not content:
            content = [{"text": "See the attachments that follow." if message.media else _NO_OUTPUT}]
        result = {"toolUseId": self._id(message.tool_call_id), "content": content}
        if is_flagged:
            result["status"] = "error"
        return {"toolResult": result}

    def _attachments(self, message: ModelMessage) -> list[Json]:
        moved = [part for part in message.media if not self._fits_a_result(part)]
        if not moved:
            return []
        id = self._id(message.tool_call_id)
        return [{"text": f"Attachments of tool call {id}:"}, *self._blocks(moved)]

    def _result_as_text(self, message: ModelMessage) -> list[Json]:
        content = self._blocks(result_parts(message)) or [{"text": _NO_OUTPUT}]
        return [{"text": f"[Result of call {message.tool_call_id}]"}, *content]

    def _answer(self, message: ModelMessage) -> list[Json]:
        """The items are those that the decoder kept."""
        items = message.items_for(self._style.tag)
        if not items:
            text = message.text
            said = [{"text": text}] if text.strip() else []
            return [*said, *map(self._call, message.tool_calls)]
        calls = iter(message.tool_calls)  # Their arguments may have been edited.
        blocks: list[Json] = []
        for item in items:
            match item["type"]:
                case "text" if item["text"].strip():
                    blocks.append({"text": item["text"]})
                case "thinking":
                    blocks.append({"reasoningContent": item["reasoningContent"]})
                case "tool_use":
                    blocks.append(self._call(next(calls)))
                case "server_tool_use":
                    blocks += self._hosted_call(item["toolUse"], item.get("toolResult"))
        return blocks

    def _call(self, call: ToolCall) -> Json:
        if not self._style.has_tools:
            return {"text": f"[Call {call.id}: {call.name} with {dumps(call.arguments).decode()}]"}
        return {"toolUse": {"toolUseId": self._id(call.id), "name": call.name, "input": call.arguments}}

    def _hosted_call(self, use: Json, result: Json | None) -> list[Json]:
        """It goes as it came only if it is whole, and the request still offers its tool."""
        if result is not None and use["name"] in self._style.system_tools:
            content = result["content"] or [{"json": None}]  # Bedrock sends an empty one, and refuses it.
            return [{"toolUse": use}, {"toolResult": result | {"content": content}}]
        return [{"text": note_of_call(hosted_call_of(use, result))}]


def _with_a_text(blocks: list[Json]) -> list[Json]:
    """A document is refused without one."""
    kinds = {kind for block in blocks for kind in block}
    if "document" in kinds and "text" not in kinds:
        return [*blocks, {"text": "See the attached document."}]
    return blocks


def _users(content: list[Json]) -> Json:
    return {"role": "user", "content": content}
