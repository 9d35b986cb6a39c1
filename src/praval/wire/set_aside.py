"""Content that a decoder has no class for, and that a stream may bring in many pieces."""

from collections.abc import Container
from typing import Any

from praval._json import Json
from praval.wire.turn import Turn


class SetAside:
    """Gathers the pieces of each such thing, so that the turn gets it once and not once for each token."""

    __slots__ = ("_pieces",)

    def __init__(self) -> None:
        self._pieces: dict[tuple[str, str], list[Any]] = {}

    def add(self, kind: str, piece: Any, index: object = None) -> None:
        """`index` tells things of one kind apart."""
        self._pieces.setdefault((kind, str(index)), []).append(piece)

    def add_fields(self, message: Json, known: Container[str]) -> None:
        """In a new field, a list, an object or a data URL is content. A word or a number is a label."""
        for name, value in message.items():
            is_content = isinstance(value, list | dict) or str(value).startswith("data:")
            if name not in known and value and is_content:
                self.add(name, value)

    def report(self, turn: Turn) -> None:
        """What came in several pieces is kept as the list of them."""
        for (kind, _), pieces in self._pieces.items():
            turn.add_unknown(kind, pieces[0] if len(pieces) == 1 else pieces)
        self._pieces.clear()
