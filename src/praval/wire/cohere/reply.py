"""Decode Cohere v2 chat replies."""

from typing import Any

from praval._json import Json
from praval.models import Logprob
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.cohere.billing import cohere_usage
from praval.wire.cohere.citations import citations_in
from praval.wire.cohere.names import cohere_names
from praval.wire.decoder import Decoder
from praval.wire.finish_reasons import is_named
from praval.wire.logprobs import token_text
from praval.wire.pieces import OpenCall
from praval.wire.set_aside import SetAside
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_FIELDS_OF_A_MESSAGE = ("role", "content", "tool_plan", "tool_calls", "citations")
_FIELDS_OF_A_BLOCK = {"type", "text", "thinking"}


class CohereDecoder(Decoder):
    """Each event of a stream wraps its piece in `delta.message`, under the name it has in a whole reply."""

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._calls_by_index: dict[Any, OpenCall] = {}
        self._tool_plan: list[str] = []
        """What the model says before its calls. It is no part of the answer, but is replayed."""
        self._citations: list[Json] = []
        self._block_starts: dict[Any, int] = {}
        """Where each block of the content starts in the text, by its index."""
        self._set_aside = SetAside()
        self._kinds_of_blocks: dict[Any, str] = {}
        renamed = cohere_names(checked.request.tools)
        self._our_names = {theirs: ours for ours, theirs in renamed.items()}

    def event(self, data: Json) -> None:
        match data.get("type"):
            case "content-delta":
                content = data["delta"]["message"]["content"]
                if text := content.get("text"):
                    self.turn.add_text(text)
                else:
                    self._read_content(content, data.get("index"))
                if "logprobs" in data:
                    self._read_logprobs(data["logprobs"])
            case "content-start":
                delta = data.get("delta") or {}
                message = delta.get("message") or {}
                self._start_block(message.get("content") or {}, data.get("index"))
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
            case "citation-start":
                cited = data["delta"]["message"]["citations"] or []
                self._citations += cited if isinstance(cited, list) else [cited]
            case "content-end" | "tool-call-end" | "citation-end" | "debug":
                pass
            case None if "finish_reason" in data:
                self.whole(data)  # A gateway that cannot stream has put its whole answer in one event.
            case _:
                pass_over(data, self.turn)
                if data.get("delta"):
                    self._set_aside.add(str(data.get("type")), data["delta"], data.get("index"))

    def whole(self, data: Json) -> None:
        message = data["message"]
        self.note_identity(data.get("id"), None)
        content = message.get("content") or ()
        if isinstance(content, str):
            content = [{"text": content}]
        for index, part in enumerate(content):
            self._start_block(part, index)
        self._citations += message.get("citations") or ()
        self._set_aside.add_fields(message, _FIELDS_OF_A_MESSAGE)
        for item in data.get("logprobs") or ():
            self._read_logprobs(item)
        self._tool_plan.append(message.get("tool_plan") or "")
        for entry in message.get("tool_calls") or ():
            self._read_call(entry)
        self._note_finish(data)

    def finish(self) -> None:
        turn = self.turn
        if tool_plan := "".join(self._tool_plan):
            turn.items.append({"tool_plan": tool_plan})
        if turn.reasoning.parts:
            turn.items.append({"reasoning_in": "content"})
        if self._citations:
            turn.flush()
            with turn.keeping_if_unreadable("citations", self._citations):
                for citation in citations_in(self._citations, str(turn.text), self._block_starts):
                    turn.add_citation(citation)
        self._set_aside.report(turn)
        self.note_missing_logprobs()

    def _start_block(self, content: Json, index: object) -> None:
        self._block_starts[index] = self.turn.text_length
        self._read_content(content, index)

    def _read_content(self, content: Json, index: object) -> None:
        if text := content.get("text"):
            self.turn.add_text(text)
        elif thinking := content.get("thinking"):
            self.turn.add_reasoning(thinking)
        elif content.get("type") not in (None, "text", "thinking") or _has_unknown_fields(content):
            # Only the start of a streamed block names its type.
            kind = self._kinds_of_blocks.setdefault(index, content.get("type") or "content")
            self._set_aside.add(kind, content, index)

    def _read_logprobs(self, item: Json | None) -> None:
        """An item is one piece of text. If that took several tokens, its probability is that of them all."""
        if item and item.get("logprobs"):
            with self.turn.keeping_if_unreadable("logprobs", item):
                logprob = Logprob(token_text(item.get("text")), float(sum(item["logprobs"])))
                self.turn.extras.logprobs.append(logprob)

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


def _has_unknown_fields(content: Json) -> bool:
    return any(value for name, value in content.items() if name not in _FIELDS_OF_A_BLOCK)
