"""What a run tells readers in other processes ahead of its log: its text so far, and its tools' progress."""

from collections import deque
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from praval._json import dumps_whole, loads_whole
from praval.models import ModelEvent

MAX_PROGRESS_REPORTS = 1000
"""How many of a round's latest reports are kept for readers."""


class Piece(NamedTuple):
    kind: Literal["delta", "reasoning_delta", "tool_progress"]
    step: int
    offset: int
    """How many characters of text and reasoning the turn had before it. At 0, a turn begins anew."""
    text: str
    """For progress, the event's JSON."""


def piece_in(text: str) -> Piece:
    return Piece(*loads_whole(text))


class LiveOutput:
    """The run's task adds events, which costs it one append. The store's thread makes pieces of them."""

    def __init__(self) -> None:
        self._news: deque[list[ModelEvent] | int] = deque()
        """Batches, and the number of a step wherever all before it has become void or is in the log."""
        self._step = 0
        self._offset = 0
        self._still_of_use = 0

    def begin(self, step: int) -> None:
        self._news.append(step)

    def add(self, events: list[ModelEvent]) -> None:
        self._news.append(events)

    def take_pieces(self) -> tuple[list[str], int]:
        """As for a `Correspondent`. A turn that ends between two calls gives no piece at all."""
        if not self._news:
            return [], self._still_of_use
        events: list[ModelEvent] = []
        for _ in range(len(self._news)):
            news = self._news.popleft()
            if isinstance(news, list):
                events += news
            else:
                events = []
                self._step = news
                self._offset = 0
                self._still_of_use = 0
        pieces = self._pieces_of(events)
        self._still_of_use += len(pieces)
        if self._offset == 0:  # They are all progress, of which a long tool may give any amount.
            self._still_of_use = min(self._still_of_use, MAX_PROGRESS_REPORTS)
        return [dumps_whole(tuple(piece)).decode() for piece in pieces], self._still_of_use

    def _pieces_of(self, events: list[ModelEvent]) -> list[Piece]:
        pieces = []
        for kind, alike in groupby(events, attrgetter("type")):
            if kind == "tool_progress":
                latest = deque(alike, maxlen=MAX_PROGRESS_REPORTS)
                pieces += [Piece(kind, self._step, 0, event.to_json()) for event in latest]
            elif kind in ("delta", "reasoning_delta"):
                text = "".join(map(attrgetter("delta"), alike))
                pieces.append(Piece(kind, self._step, self._offset, text))
                self._offset += len(text)
        return pieces
