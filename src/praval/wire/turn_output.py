"""The text, reasoning and extras of a turn as they arrive, with the events that tell of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from praval._json import mend
from praval.models import (
    Citation,
    CitationEvent,
    ContentPart,
    DeltaEvent,
    HostedCall,
    HostedCallEvent,
    MediaEvent,
    ModelEvent,
    ReasoningDeltaEvent,
    UnknownContent,
    UnknownContentEvent,
)
from praval.wire.extras import Extras, without_offsets
from praval.wire.pieces import Pieces
from praval.wire.think_tags import ThinkTags

Item = TypeVar("Item")


class TurnOutput:
    """The base of `Turn`. It joins surrogate pairs, and sets apart what is inside think tags."""

    _extras: Extras | None = None
    _measured = (0, 0)
    """How many pieces of the text have been measured, and their characters."""

    def __init__(self, think_tags: str) -> None:
        self.events: list[ModelEvent] = []
        """What has happened since they were last taken."""
        self.text = Pieces()
        self.reasoning = Pieces()
        self.think_tags = None if think_tags == "off" else ThinkTags(closing=think_tags == "closing")
        self._is_plain = self.think_tags is None
        """No tag or half of a surrogate pair is awaited, so ASCII text can pass unexamined."""

    @property
    def text_length(self) -> int:
        """The characters of the text so far, which is where a citation of what comes next starts."""
        pieces, length = self._measured
        length += sum(map(len, self.text.parts[pieces:]))
        self._measured = (len(self.text.parts), length)
        return length

    @property
    def extras(self) -> Extras:
        if self._extras is None:
            self._extras = Extras()
        return self._extras

    @property
    def has_extras(self) -> bool:
        return self._extras is not None and not self._extras.is_empty

    def take_events(self) -> list[ModelEvent]:
        events = self.events
        self.events = []
        return events

    def add_text(self, piece: str) -> None:
        """This runs for every token, so its usual path must stay short."""
        if not (self._is_plain and piece.isascii()):
            piece = self._answer_in(piece)
        if piece:
            self.text.parts.append(piece)
            self.events.append(DeltaEvent(piece))

    def _answer_in(self, piece: str) -> str:
        """The part of a piece that is whole characters, and that is outside any think tags."""
        piece = self.text.whole(piece)
        tags = self.think_tags
        if tags is not None and not tags.done:
            reasoning, piece = tags.split(piece, reasoned=bool(self.reasoning.parts))
            if reasoning:
                self.add_reasoning(reasoning)
        self._is_plain = not self.text.half and (tags is None or tags.done)
        return piece

    def add_reasoning(self, piece: str) -> None:
        if piece := self.reasoning.whole(piece):
            self.reasoning.parts.append(piece)
            self.events.append(ReasoningDeltaEvent(piece))

    def add_citation(self, citation: Citation) -> None:
        """Its offsets are in the turn's text. If they lie outside what has arrived, it loses them."""
        start = citation.start
        end = citation.end
        if start is None or end is None or not 0 <= start <= end <= self.text_length:
            citation = without_offsets(citation)
        citation = Citation(**mend(dict(citation)))
        self.extras.citations.append(citation)
        self.events.append(CitationEvent(citation))

    def add_media(self, part: ContentPart) -> None:
        self.extras.media.append(part)
        self.events.append(MediaEvent(part))

    def add_hosted_call(self, call: HostedCall) -> None:
        """Once for each call: when its result has come, or else when the reply has ended."""
        call = HostedCall(**mend(dict(call)))
        self.extras.hosted_calls.append(call)
        self.events.append(HostedCallEvent(call))

    def add_unknown(self, kind: object, data: Any) -> None:
        """Keep content that no decoder knows. `kind` is the provider's word for it."""
        self._add_unknown(UnknownContent(kind=mend(str(kind)), data=mend(data)))

    @contextmanager
    def keeping_if_unreadable(self, kind: object, data: Any) -> Iterator[None]:
        """Put this around the reading of an extra, whose odd shape must not cost the caller the answer."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError):
            self.add_unknown(kind, data)

    def _add_unknown(self, unknown: UnknownContent) -> None:
        self.extras.unknown_content.append(unknown)
        self.events.append(UnknownContentEvent(unknown))

    def replace_text(self, text: str) -> None:
        """For a wrapper that has rewritten the text after streaming it. No event says so."""
        self.text = Pieces()
        self.text.parts.append(mend(text))
        self._measured = (0, 0)

    def replace_extras(self, extras: Extras) -> None:
        """Have just these. Events tell of them, but not of a kind of which some had come before."""
        before = self.extras
        self._extras = Extras(logprobs=extras.logprobs)
        self._add_each(self.add_hosted_call, extras.hosted_calls, is_news=not before.hosted_calls)
        self._add_each(self.add_media, extras.media, is_news=not before.media)
        self._add_each(self.add_citation, extras.citations, is_news=not before.citations)
        self._add_each(self._add_unknown, extras.unknown_content, is_news=not before.unknown_content)

    def _add_each(self, add: Callable[[Item], None], items: list[Item], *, is_news: bool) -> None:
        told = len(self.events)
        for item in items:
            add(item)
        if not is_news:
            del self.events[told:]
