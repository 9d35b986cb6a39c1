"""A run's events for a person, as they come."""

from typing import Any

from praval.cli.terminal import shown, write
from praval.cli.transcript import (
    LABEL_WIDTH,
    abridged,
    call_text,
    counted,
    hosted_text,
    indented,
    labelled,
    media_text,
    source_lines,
    spending,
    text_of,
    unknown_text,
)
from praval.models import Citation, Intervention, ModelEvent, ModelResponse

_LABELS_OF_TEXT = {"delta": "model", "reasoning_delta": "reasoning"}
_LONGEST_QUOTE = 40


class LiveTranscript:
    """Writes text as it streams, and each other event on a line of its own."""

    def __init__(self) -> None:
        self._open_label: str | None = None
        self._line_is_open = False
        self._text_of_turn: list[str] = []
        self._turn_has_ended = False
        self._citations: list[Citation] = []
        """They wait for the end of their turn, so that each source has one line."""

    def show(self, event: ModelEvent) -> None:
        if event.type == "delta" or event.type == "reasoning_delta":
            self._stream(_LABELS_OF_TEXT[event.type], event.delta)
        elif event.type == "citation":
            self._citations.append(event.citation)
        elif event.type == "usage":
            if self._turn_has_ended:  # This turn had no text.
                self._text_of_turn.clear()
            self._turn_has_ended = True
            self.end_text()
            write("".join(f"{line}\n" for line in source_lines(self._citations)))
            self._citations.clear()
        elif event.type == "retry" and event.kind == "reask":
            self._withdraw(event.error)
        else:
            for label, text in _lines_of(event):
                self.say(label, text)

    def say(self, label: str, text: str) -> None:
        self.end_text()
        write(labelled(label, text) + "\n")

    def end_text(self) -> None:
        if self._line_is_open:
            write("\n")
        self._line_is_open = False
        self._open_label = None

    def _stream(self, label: str, text: str) -> None:
        if not text:
            return
        if self._turn_has_ended:
            self._text_of_turn.clear()
            self._turn_has_ended = False
        self._text_of_turn.append(text)
        if label != self._open_label:
            self.end_text()
            self._open_label = label
            piece = label.ljust(LABEL_WIDTH) + indented(text)
        elif self._line_is_open:
            piece = indented(text)
        else:
            piece = indented("\n" + text).removeprefix("\n")
        write(piece)
        self._line_is_open = not piece.endswith("\n")

    def _withdraw(self, reason: str) -> None:
        """What has scrolled by cannot be erased, so this says where the void text began."""
        void = "".join(self._text_of_turn).strip()
        self._text_of_turn.clear()
        self._citations.clear()
        self._turn_has_ended = True
        what = "The model's last turn is void."
        if void:
            start = shown(void[:_LONGEST_QUOTE])
            what = f"Disregard the last {counted(len(void), 'character')} above, from {start} on."
        self.say("withdrawn", f"{what}\n{abridged(reason)}")


def _lines_of(event: ModelEvent) -> list[tuple[str, str]]:
    """The label and the text of each line that an event deserves."""
    if event.type == "tool_call":
        return [("call", call_text(event.tool_call))]
    if event.type == "hosted_call":
        return [("hosted", hosted_text(event.hosted_call))]
    if event.type == "media":
        return [("media", media_text(event.media))]
    if event.type == "unknown_content":
        return [("unknown", unknown_text(event.unknown_content))]
    if event.type == "tool_progress":
        return [("progress", f"{event.tool_call.name}: {abridged(shown(event.value))}")]
    if event.type == "tool_result":
        label = "error" if event.is_error else "result"
        return [(label, f"{event.tool_call.name}: {abridged(text_of(event.content))}")]
    if event.type == "approval_required":
        return [("paused", _wait_of(call)) for call in event.interventions]
    if event.type == "final":
        return [_ending_of(event.response)]
    if event.type == "downgrade":
        return [("downgrade", event.reason)]
    if event.type == "compaction":
        sizes = f"about {event.tokens_before:,} tokens are now {event.tokens_after:,}"
        return [("compaction", event.error or sizes)]
    return []


def _ending_of(response: ModelResponse[Any]) -> tuple[str, str]:
    facts = spending(response.usage, response.cost)
    if response.finish_reason not in ("stop", "stopped"):
        facts.append(f"not a whole answer: {response.refusal or response.finish_reason}")
    return "stopped" if response.finish_reason == "stopped" else "finished", "; ".join(facts)


def _wait_of(call: Intervention) -> str:
    need = "to be settled" if call.state == "unknown" else "for approval"
    return f"{call.tool_call.name} waits {need}. See `praval approvals show {call.id}`."
