"""What a turn holds besides its text, its reasoning and its calls."""

from dataclasses import dataclass, field
from typing import Any

from praval.models import (
    Citation,
    CitationEvent,
    ContentPart,
    DeltaEvent,
    HostedCall,
    HostedCallEvent,
    Logprob,
    MediaEvent,
    ModelEvent,
    ModelMessage,
    ModelResponse,
    UnknownContent,
    UnknownContentEvent,
)


@dataclass(slots=True)
class Extras:
    """Each field has the name that it has in a `ModelResponse`."""

    citations: list[Citation] = field(default_factory=list)
    media: list[ContentPart] = field(default_factory=list)
    hosted_calls: list[HostedCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    unknown_content: list[UnknownContent] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not any(getattr(self, name) for name in NAMES)

    def fields(self) -> dict[str, Any]:
        """Copies of its lists, by name."""
        return extras_of(self)

    def content_with(self, text: str) -> str | list[ContentPart]:
        """The content of the turn's message. Its text is one part, so that offsets hold in it."""
        parts = [ContentPart(type="hosted_call", hosted_call=call) for call in self.hosted_calls]
        after: list[ContentPart] = [*self.media]
        after += [ContentPart(type="citation", citation=citation) for citation in self.citations]
        after += [ContentPart(type="unknown_content", unknown_content=one) for one in self.unknown_content]
        if self.logprobs:
            after.append(ContentPart(type="logprobs", logprobs=tuple(self.logprobs)))
        if not (parts or after):
            return text
        if text:
            parts.append(ContentPart.from_text(text))
        return parts + after


NAMES = ("citations", "media", "hosted_calls", "logprobs", "unknown_content")
EVENT_TYPES = ("citation", "media", "hosted_call", "unknown_content")


def extras_of(holder: object) -> dict[str, Any]:
    """Those of a message, a response or a turn, as the fields of a response."""
    return {name: list(getattr(holder, name)) for name in NAMES}


def said_in(message: ModelMessage) -> dict[str, Any]:
    """The fields of a turn that its message repeats."""
    said = {"content": message.text, "reasoning": message.reasoning, "tool_calls": list(message.tool_calls)}
    return said if isinstance(message.content, str) else said | extras_of(message)


def events_for(turn: ModelResponse) -> list[ModelEvent]:
    """Those that tell the text and the extras of a turn which is already whole."""
    text = [DeltaEvent(turn.content)] if turn.content else []
    return [*text, *extra_events_for(turn)]


def extra_events_for(turn: ModelResponse) -> list[ModelEvent]:
    return [
        *map(HostedCallEvent, turn.hosted_calls),
        *map(MediaEvent, turn.media),
        *map(CitationEvent, turn.citations),
        *map(UnknownContentEvent, turn.unknown_content),
    ]


def without_offsets(citation: Citation) -> Citation:
    return citation.model_copy(update={"start": None, "end": None})
