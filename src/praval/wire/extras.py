"""What a turn holds besides its text, its reasoning and its calls."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from praval.models import Citation, ContentPart, HostedCall, Logprob, ModelMessage, UnknownContent


@dataclass(slots=True)
class Extras:
    """Each field has the name that it has in a `ModelResponse`."""

    citations: list[Citation] = field(default_factory=list)
    media: list[ContentPart] = field(default_factory=list)
    hosted_calls: list[HostedCall] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)
    unknown_content: list[UnknownContent] = field(default_factory=list)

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


def extras_of(holder: object) -> dict[str, Any]:
    """Those of a message, a response or a turn, as the fields of a response."""
    return {name: list(getattr(holder, name)) for name in NAMES}


def extras_of_run(messages: Sequence[ModelMessage], last: ModelMessage | None) -> dict[str, Any]:
    """Those of all the assistant's turns, as fields of a response whose text is that of `last`."""
    turns = [one for one in messages if type(one.content) is list and one.role == "assistant"]
    if not turns:
        return {}
    extras = Extras()
    for turn in turns:
        extras.media += turn.media
        extras.hosted_calls += turn.hosted_calls
        extras.unknown_content += turn.unknown_content
        if turn is last:
            extras.citations += turn.citations
            extras.logprobs += turn.logprobs
        else:
            extras.citations += map(without_offsets, turn.citations)
    return extras.fields()


def without_offsets(citation: Citation) -> Citation:
    return citation.model_copy(update={"start": None, "end": None})
