"""Decode Gemini generateContent replies."""

from praval._json import Json
from praval.wire.billing import note_usage
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.finish_reasons import is_named
from praval.wire.gemini.billing import gemini_bill, gemini_usage
from praval.wire.gemini.other_output import USUAL_FIELDS, OtherGeminiOutput
from praval.wire.stray_events import pass_over
from praval.wire.turn import Turn

_FIELDS_OF_A_CHUNK = {
    *("candidates", "promptFeedback", "usageMetadata"),
    *("responseId", "modelVersion", "createTime", "error"),
}
_USUAL_FIELDS_OF_A_CANDIDATE = {
    "content",
    "index",
    "finishReason",
    "finishMessage",
    "safetyRatings",
    "avgLogprobs",
}


class GeminiDecoder(Decoder):
    """The first candidate is the answer. Each chunk of a stream has the shape of a whole reply."""

    linger = 0.5  # There is no end marker, and usage normally comes with the finish reason.
    _other: OtherGeminiOutput | None = None

    def __init__(self, turn: Turn, checked: CheckedRequest) -> None:
        super().__init__(turn, checked)
        self._loose_text: list[str] = []
        """Unsigned text of one kind, which a stream cuts into many parts and which becomes one item."""
        self._loose_text_is_thought = False
        self._usage: Json | None = None
        self._usage_is_current = False
        """The usage came with the latest part of the answer, or after it."""
        self._characters_of_earlier_attempts = turn.text_length if turn.text.parts else 0
        self._items_of_earlier_attempts = len(turn.items)

    def event(self, data: Json) -> None:
        turn = self.turn
        if turn.id is None:
            self.note_identity(data.get("responseId"), data.get("modelVersion"))
        if turn.finish is None:
            self._usage_is_current = False
        if usage := data.get("usageMetadata"):
            # Every chunk repeats the usage, so it is only held here, and is read once, in `count_usage`.
            if "promptTokenCount" in usage:
                self._usage = usage
                self._usage_is_current = True
            else:
                self._add_partial_usage(usage)

        candidates = data.get("candidates")
        if not candidates:
            self._read_chunk_without_candidates(data)
            return
        candidate = candidates[0]
        if len(candidates) > 1 or candidate.get("index"):
            candidate = self._first_of(candidates)
        content = candidate.get("content") or {}
        for part in content.get("parts") or ():
            text = part.get("text")
            if text and len(part) == 1 and not self._loose_text_is_thought:
                turn.add_text(text)  # Nearly every part is text alone.
                self._loose_text.append(text)
            else:
                self._read_part(part)
        if not _USUAL_FIELDS_OF_A_CANDIDATE.issuperset(candidate):
            self._other_output().read_candidate(candidate)
        reason = candidate.get("finishReason")
        if reason and is_named(reason):
            self._note_finish(str(reason), candidate)

    def whole(self, data: Json) -> None:
        self.event(data)
        self.saw_end_marker()

    def saw_end_marker(self) -> None:
        turn = self.turn
        self.ended = True
        if self._other:
            self._other.end_audio()
        if turn.finish is None and (turn.size or turn.extras.media):
            if self._usage:  # The turn needs it to tell whether the output limit was reached.
                note_usage(turn, gemini_usage, self._usage, is_final=self._usage_is_current)
            self.finish_without_reason()

    def finish(self) -> None:
        turn = self.turn
        self._join_loose_text()
        if self._other:
            self._other.finish(self._characters_of_earlier_attempts)
        self.note_missing_logprobs()
        # Text alone can be written again from the message, but hosted calls would be written into it.
        is_text_alone = all(part.keys() == {"text"} for part in turn.items) and not turn.has_extras
        if is_text_alone and not turn.continuation:
            turn.items.clear()

    def count_usage(self) -> None:
        turn = self.turn
        if self._usage:
            is_final = self._usage_is_current and turn.finish is not None
            note_usage(turn, gemini_usage, self._usage, is_final=is_final)
        parts = turn.items[self._items_of_earlier_attempts :]  # The others have been paid for.
        grounding = self._other.grounding.lists if self._other else None
        turn.bill = gemini_bill(self._usage, turn.headers, turn.model, grounding, parts)

    def _other_output(self) -> OtherGeminiOutput:
        if self._other is None:
            self._other = OtherGeminiOutput(self.turn)
        return self._other

    def _first_of(self, candidates: list[Json]) -> Json:
        """Set the other candidates aside. A chunk that has only those gives an empty one."""
        first = None
        for position, candidate in enumerate(candidates):
            if first is None and not candidate.get("index"):
                first = candidate
            else:
                self._other_output().set_aside.add("candidate", candidate, candidate.get("index") or position)
        return first or {}

    def _add_partial_usage(self, usage: Json) -> None:
        """A usage that leaves out the prompt adds to the earlier one, and does not replace it."""
        self._usage = usage if self._usage is None else self._usage | usage
        if "candidatesTokenCount" in usage:
            self._usage_is_current = True

    def _read_chunk_without_candidates(self, data: Json) -> None:
        feedback = data.get("promptFeedback") or {}
        if reason := feedback.get("blockReason"):
            self.turn.finished(reason, {reason: "content_filter"})
            self.ended = True
        elif data.keys() - _FIELDS_OF_A_CHUNK:
            pass_over(data, self.turn)

    def _read_part(self, part: Json) -> None:
        text = part.get("text")
        is_thought = bool(part.get("thought"))
        if text and is_thought:
            self.turn.add_reasoning(text)
        elif text:
            self.turn.add_text(text)

        given = {name: value for name, value in part.items() if value is not None}
        if not USUAL_FIELDS.issuperset(given):
            self._keep_as_it_came(self._other_output().read_part(given) or {})
        elif text is None or part.get("thoughtSignature") or part.get("functionCall"):
            self._keep_as_it_came(given)
        elif text:
            if is_thought != self._loose_text_is_thought:
                self._join_loose_text()
                self._loose_text_is_thought = is_thought
            self._loose_text.append(text)

    def _keep_as_it_came(self, item: Json) -> None:
        """A signature holds only for the very part that it came on, so such a part is joined to no other."""
        turn = self.turn
        self._join_loose_text()
        if item:
            turn.items.append(item)
        if function := item.get("functionCall"):
            call = turn.add_call(function.get("id"), function["name"], function.get("args"))
            turn.note_item_of(call, item)

    def _join_loose_text(self) -> None:
        if not self._loose_text:
            return
        item: Json = {"text": "".join(self._loose_text)}
        if self._loose_text_is_thought:
            item["thought"] = True
        self.turn.items.append(item)
        self._loose_text = []

    def _note_finish(self, reason: str, candidate: Json) -> None:
        turn = self.turn
        if turn.finish not in (None, "stop"):
            return  # Some gateways close every stream with a STOP of their own.
        turn.finished(reason, details=candidate.get("finishMessage"))
        if reason == "CONTINUATION":
            turn.continuation = candidate.get("continuationToken")
            turn.finish = "length"  # That is what it is unless another attempt goes on with it.
