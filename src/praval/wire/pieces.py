"""Text and tool calls that arrive in pieces."""

import re
from typing import Any

from praval._json import MAX_ARGUMENT_DEPTH, flaw_in, loads, mend, whole_characters
from praval.models import ToolCall

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_FINITE = re.compile("Infinity|NaN")


class Pieces:
    """Text that comes in pieces. Half a surrogate pair waits for the next piece."""

    __slots__ = ("half", "parts")

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.half = ""

    def whole(self, piece: str) -> str:
        if not self.half and (piece.isascii() or not _SURROGATE.search(piece)):
            return piece
        piece = self.half + piece
        self.half = ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            self.half = piece[-1]
            piece = piece[:-1]
        return whole_characters(piece)

    def flush(self) -> str:
        half = self.half
        self.half = ""
        return half and "\ufffd"

    def __str__(self) -> str:
        return "".join(self.parts)


class OpenCall(Pieces):
    """A call whose arguments are still arriving."""

    __slots__ = ("id", "name")

    def __init__(self, id: str, name: str) -> None:
        super().__init__()
        self.id = id
        self.name = name

    def closed(self) -> ToolCall:
        written = f"{self}{self.half and chr(0xFFFD)}"
        try:
            arguments = parse_arguments(written)
        except ValueError:
            return ToolCall(id=self.id, name=mend(self.name), malformed_arguments=written)
        return ToolCall(id=self.id, name=mend(self.name), arguments=arguments)


def parse_arguments(written: str) -> dict[str, Any]:
    """The object that a model wrote. Raises `ValueError` with a sentence that the model can act on."""
    try:
        arguments = loads(written) if written.strip() else None
        if isinstance(arguments, str):  # Some models and gateways encode the object twice.
            arguments = loads(arguments)
    except ValueError as error:
        if _NOT_FINITE.search(str(error)):
            raise ValueError("The arguments hold a number that is not finite.") from None
        raise ValueError(f"The arguments are not a JSON object ({error}): {written[:500]}") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        raise ValueError(f"The arguments are not a JSON object: {written[:500]}")
    if flaw := flaw_in(arguments, MAX_ARGUMENT_DEPTH):
        raise ValueError(f"The arguments hold {flaw}.")
    return mend(arguments)
