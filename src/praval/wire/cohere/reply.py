"""Decode Cohere v2 chat replies."""

from typing import Any

from praval._json import Json
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.cohere.billing import cohere_usage
from praval.wire.cohere.names import cohere_names
from praval.wire.decoder import Decoder
from praval.wire.finish_reasons import is_named
from praval.wire.pieces import OpenCall
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn


class CohereDecoder(Decoder):
    """Each event of a stream wraps its piece in `delta.message`, under the name it has in a whole reply."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._calls_by_index: dict[Any, OpenCall] = {}
        self._tool_plan: list[str] = []
        """What the model says before its calls. It is no part of the answer, but is replayed."""
        renamed = cohere_names(checked.request.tools)
        self._our_names = {theirs: ours for ours, theirs in renamed.items()}

    def event(self, data: Json) -> None:
        match data.get("type"):
            case "content-delta":
                self._read_content(data["delta"]["message"]["content"])
            case "content-start":
                delta = data.get("delta") or {}
                message = delta.get("message") or {}
                self._read_content(message.get("content") or {})
            case "tool-plan-delta":
                self._tool_plan.append(data["delta"]["message"]["tool_plan"] or "")
            case "tool-call-start":
                call = self._read_call(data["delta"]["message"]["tool_calls"])
                self._calls_by_index[data.get("index")] = call
            case "tool-call-delta":
                arguments = data["delta"]["message"]["tool_calls"]["function"]["arguments"]
                self.turn.add_arguments(self._calls_by_index[data.get("index")], arguments or "")
            case "message-start":
                self.note_identity(data.get("id"), None)
            case "message-end":
                self._note_finish(data.get("delta") or {})
            case "content-end" | "tool-call-end" | "citation-start" | "citation-end" | "debug":
                pass
            case None if "finish_reason" in data:
                self.whole(data)  # A gateway that cannot stream has put its whole answer in one event.
            case _:
                pass_over(data, self.turn)

    def whole(self, data: Json) -> None:
        message = data["message"]
        self.note_identity(data.get("id"), None)
        content = message.get("content") or ()
        if isinstance(content, str):
            content = [{"text": content}]
        for part in content:
            self._read_content(part)
        self._tool_plan.append(message.get("tool_plan") or "")
        for entry in message.get("tool_calls") or ():
            self._read_call(entry)
        self._note_finish(data)

    def finish(self) -> None:
        if tool_plan := "".join(self._tool_plan):
            self.turn.items.append({"tool_plan": tool_plan})
        if self.turn.reasoning.parts:
            self.turn.items.append({"reasoning_in": "content"})

    def _read_content(self, content: Json) -> None:
        if text := content.get("text"):
            self.turn.add_text(text)
        elif thinking := content.get("thinking"):
            self.turn.add_reasoning(thinking)

    def _read_call(self, entry: Json) -> OpenCall:
        function = entry["function"]
        name = self._our_names.get(function["name"], function["name"])
        return self.turn.add_call(entry.get("id"), name, function.get("arguments") or "")

    def _note_finish(self, ending: Json) -> None:
        """`ending` is the `delta` of `message-end`, or a whole reply."""
        self.ended = True
        if usage := ending.get("usage"):
            note_usage(self.turn, cohere_usage, usage)
        reason = ending.get("finish_reason")
        if is_named(reason):
            self.turn.finished(str(reason), details=ending.get("error"))
        elif not ending.get("error"):
            self.finish_without_reason()
