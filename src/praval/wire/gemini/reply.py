"""Decode Gemini generateContent replies."""

from praval.errors import InvalidResponseError
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder, Json
from praval.wire.finish_reasons import is_named
from praval.wire.gemini.billing import gemini_bill, gemini_usage
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_FIELDS_OF_A_CHUNK = {
    *("candidates", "promptFeedback", "usageMetadata"),
    *("responseId", "modelVersion", "createTime", "error"),
}


class GeminiDecoder(Decoder):
    linger = 0.5  # There is no end marker, and usage normally comes with the finish reason.

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._run: list[str] = []
        """Unsigned text of one kind, which a stream cuts into many parts and history joins again."""
        self._run_is_thought = False
        self._usage: Json | None = None
        self._usage_is_current = False
        """It came with the latest part of the answer, or after it."""
        self._grounding: Json = {}
        self._earlier_parts = len(turn.items)

    def event(self, data: Json) -> None:
        turn = self.turn
        if turn.id is None:
            self.note_identity(data.get("responseId"), data.get("modelVersion"))
        if turn.finish is None:
            self._usage_is_current = False
        if usage := data.get("usageMetadata"):
            self._usage = usage if self._usage is None or "promptTokenCount" in usage else self._usage | usage
            if "promptTokenCount" in usage or "candidatesTokenCount" in usage:
                self._usage_is_current = True
        if candidates := data.get("candidates"):
            candidate = candidates[0]
            if candidate.get("index"):
                return
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._part(part)
            if "groundingMetadata" in candidate:
                self._note_grounding(candidate["groundingMetadata"] or {})
            if (reason := candidate.get("finishReason")) and is_named(reason):
                self._finished(str(reason), candidate)
        elif blocked := (data.get("promptFeedback") or {}).get("blockReason"):
            turn.finished(blocked, {blocked: "content_filter"})
            self.ended = True
        elif not data.keys() <= _FIELDS_OF_A_CHUNK:
            pass_over(data, turn)

    def whole(self, data: Json) -> None:
        self.event(data)
        self.saw_end_marker()

    def saw_end_marker(self) -> None:
        self.ended = True
        if self.turn.finish is None and self.turn.size:
            if self._usage:
                note_usage(self.turn, gemini_usage, self._usage, is_final=self._usage_is_current)
            self.turn.finished_without_reason(self.checked.request.max_output_tokens)

    def finish(self) -> None:
        turn = self.turn
        self._end_run()
        if (
            turn.finish == "stop"
            and not (turn.text.parts or turn.calls)
            and any("inlineData" in part for part in turn.items)
        ):
            turn.failure = InvalidResponseError("Gemini answered with media alone, which chat cannot return.")
        if not turn.continuation and all(part.keys() == {"text"} for part in turn.items):
            turn.items.clear()

    def count_usage(self) -> None:
        turn = self.turn
        if self._usage:
            is_final = self._usage_is_current and turn.finish is not None
            note_usage(turn, gemini_usage, self._usage, is_final=is_final)
        parts = turn.items[self._earlier_parts :]  # A turn that goes on has paid for the others.
        turn.bill = gemini_bill(self._usage, turn.headers, turn.model, self._grounding, parts)

    def _note_grounding(self, grounding: Json) -> None:
        for name in ("webSearchQueries", "imageSearchQueries", "groundingChunks"):
            self._grounding.setdefault(name, []).extend(grounding.get(name) or ())

    def _part(self, part: Json) -> None:
        turn, text, thought = self.turn, part.get("text"), bool(part.get("thought"))
        if text:
            turn.add_reasoning(text) if thought else turn.add_text(text)
        if text is not None and not (part.get("thoughtSignature") or part.get("functionCall")):
            if text:
                if thought != self._run_is_thought:
                    self._end_run()
                    self._run_is_thought = thought
                self._run.append(text)
            return
        self._end_run()
        if part := {name: value for name, value in part.items() if value is not None}:
            turn.items.append(part)
        if call := part.get("functionCall"):
            turn.note_item_of(turn.add_call(call.get("id"), call["name"], call.get("args")), part)

    def _end_run(self) -> None:
        if self._run:
            self.turn.items.append(
                {"text": "".join(self._run), **({"thought": True} if self._run_is_thought else {})}
            )
            self._run = []

    def _finished(self, reason: str, candidate: Json) -> None:
        turn = self.turn
        if turn.finish not in (None, "stop"):
            return  # Some gateways close every stream with a STOP of their own.
        turn.finished(reason, details=candidate.get("finishMessage"))
        if reason == "CONTINUATION":
            turn.continuation = candidate.get("continuationToken")
            turn.finish = "length"
