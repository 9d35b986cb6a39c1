"""Text and tool calls that arrive in pieces."""

import re
from typing import Any

from praval._json import MAX_ARGUMENT_DEPTH, flaw_in, loads, mend, whole_characters
from praval.models import ToolCall

_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT_CHARACTER = "\ufffd"
_LONGEST_QUOTE = 500


class Pieces:
    """Text that comes in pieces.

    JSON escapes an emoji as a pair of surrogates, and some servers cut a stream between the two. Half a
    pair cannot be printed or stored, so it waits in `half` for the next piece.
    """

    __slots__ = ("half", "parts")

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.half = ""

    def whole(self, piece: str) -> str:
        """The whole characters that `piece` completes. It is for the caller to add them to `parts`."""
        if not self.half and (piece.isascii() or not _SURROGATE.search(piece)):
            return piece
        piece = self.half + piece
        self.half = ""
        ends_in_a_first_half = "\ud800" <= piece[-1:] <= "\udbff"
        if ends_in_a_first_half:
            self.half = piece[-1]
            piece = piece[:-1]
        return whole_characters(piece)

    def flush(self) -> str:
        """What stands for the half whose partner never came, if there is one."""
        if not self.half:
            return ""
        self.half = ""
        return _REPLACEMENT_CHARACTER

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
        """The call as it stands. Arguments that cannot be read are kept as text, and are never run."""
        written = str(self)
        if self.half:
            written += _REPLACEMENT_CHARACTER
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
        if "Infinity" in str(error) or "NaN" in str(error):
            raise ValueError("The arguments hold a number that is not finite.") from None
        raise ValueError(
            f"The arguments are not a JSON object ({error}): {written[:_LONGEST_QUOTE]}"
        ) from None
    if arguments is None:
        return {}  # Models write nothing, or null, for a tool that takes no arguments.
    if not isinstance(arguments, dict):
        raise ValueError(f"The arguments are not a JSON object: {written[:_LONGEST_QUOTE]}")
    if flaw := flaw_in(arguments, MAX_ARGUMENT_DEPTH):
        raise ValueError(f"The arguments hold {flaw}.")
    may_hold_half_a_character = "\\u" in written or _SURROGATE.search(written)
    return mend(arguments) if may_hold_half_a_character else arguments
