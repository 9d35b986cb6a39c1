"""Decode Cohere v2 chat replies."""

from typing import Any

from praval.models import Usage
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.codec import cohere_names
from praval.wire.decoder import Decoder, Json, count
from praval.wire.finish_reasons import is_named
from praval.wire.pieces import OpenCall
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_UNUSED_EVENTS = ("content-end", "tool-call-end", "citation-start", "citation-end", "debug")


class CohereDecoder(Decoder):
    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._calls: dict[Any, OpenCall] = {}
        self._plan: list[str] = []
        self._our_names = {theirs: ours for ours, theirs in cohere_names(checked.request.tools).items()}

    def event(self, data: Json) -> None:
        kind = data.get("type")
        if kind == "content-delta":
            self._content(data["delta"]["message"]["content"])
        elif kind == "content-start":
            self._content(((data.get("delta") or {}).get("message") or {}).get("content") or {})
        elif kind == "tool-plan-delta":
            self._plan.append(data["delta"]["message"]["tool_plan"] or "")
        elif kind == "tool-call-start":
            self._calls[data.get("index")] = self._call(data["delta"]["message"]["tool_calls"])
        elif kind == "tool-call-delta":
            arguments = data["delta"]["message"]["tool_calls"]["function"]["arguments"]
            self.turn.add_arguments(self._calls[data.get("index")], arguments or "")
        elif kind == "message-start":
            self.note_identity(data.get("id"), None)
        elif kind == "message-end":
            self._end(data.get("delta") or {})
        elif kind is None and "finish_reason" in data:
            self.whole(data)  # A gateway that cannot stream has put its whole answer in one event.
        elif kind not in _UNUSED_EVENTS:
            pass_over(data, self.turn)

    def whole(self, data: Json) -> None:
        message = data["message"]
        self.note_identity(data.get("id"), None)
        content = message.get("content") or ()
        for part in [{"text": content}] if isinstance(content, str) else content:
            self._content(part)
        self._plan.append(message.get("tool_plan") or "")
        for call in message.get("tool_calls") or ():
            self._call(call)
        self._end(data)

    def finish(self) -> None:
        if plan := "".join(self._plan):
            self.turn.items.append({"tool_plan": plan})
        if self.turn.reasoning.parts:
            self.turn.items.append({"reasoning_in": "content"})

    def _content(self, content: Json) -> None:
        if text := content.get("text"):
            self.turn.add_text(text)
        elif thinking := content.get("thinking"):
            self.turn.add_reasoning(thinking)

    def _call(self, call: Json) -> OpenCall:
        function = call["function"]
        name = self._our_names.get(function["name"], function["name"])
        return self.turn.add_call(call.get("id"), name, function.get("arguments") or "")

    def _end(self, outcome: Json) -> None:
        turn = self.turn
        self.ended = True
        if usage := outcome.get("usage"):
            note_usage(turn, _usage, usage)
        if is_named(outcome.get("finish_reason")):
            turn.finished(str(outcome["finish_reason"]), details=outcome.get("error"))
        elif not outcome.get("error"):
            turn.finished_without_reason(self.checked.request.max_output_tokens)


def _usage(usage: Json) -> Usage:
    billed = usage.get("billed_units")
    tokens = usage.get("tokens") or billed
    return Usage(
        input_tokens=count(tokens, "input_tokens"),
        output_tokens=count(tokens, "output_tokens"),
        cache_read_tokens=count(usage, "cached_tokens"),
        reasoning_tokens=count(tokens, "reasoning_tokens"),
        billed_input_tokens=count(billed, "input_tokens") if billed else None,
        billed_output_tokens=count(billed, "output_tokens") if billed else None,
    )
