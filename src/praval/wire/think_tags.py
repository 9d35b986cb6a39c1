"""Tell reasoning from the answer where a model writes both as text, however the text is cut."""

from typing import Literal

OPEN = "<think>"
CLOSE = "</think>"
_MOST_LEADING_SPACE = 64

# The text moves through these in order. Without an opening tag it goes from the first to the last.
#   start    nothing yet but white space, or the beginning of what may be the opening tag
#   inside   reasoning, until the closing tag
#   after    the white space that follows the closing tag, which is left out
#   text     the answer, in which a tag is text like any other
_State = Literal["start", "inside", "after", "text"]


class ThinkTags:
    """A tag counts only at the very start of the answer.

    With `closing`, the model's template has already written the opening tag, so the text starts inside.
    """

    __slots__ = ("_closing", "_held", "_state", "seen")

    def __init__(self, *, closing: bool) -> None:
        self._closing = closing
        self._state: _State = "start"
        self._held = ""
        """The end of the text so far, if the next piece could make a tag of it."""
        self.seen = False
        """The model has written either tag."""

    @property
    def done(self) -> bool:
        """All the rest is the answer, and need not pass through `split`."""
        return self._state == "text"

    @property
    def inside(self) -> bool:
        return self._state == "inside"

    @property
    def never_closed(self) -> bool:
        """The model was taken to be reasoning, but wrote no tag at all."""
        return self._state == "inside" and not self.seen

    def split(self, piece: str, *, reasoned: bool) -> tuple[str, str]:
        """The reasoning and the text that `piece` settles.

        `reasoned` says that the server has sent reasoning in a field of its own, and so has split it already.
        """
        text = self._held + piece
        self._held = ""
        reasoning = ""
        if self._state == "start":
            text = self._read_start(text, reasoned)
        if self._state == "inside":
            reasoning, text = self._read_inside(text)
        if self._state == "after":
            text = text.lstrip()
            if text:
                self._state = "text"
        return reasoning, text

    def flush(self) -> tuple[str, str]:
        """The reasoning and the text that were held back for a tag that never came."""
        held = self._held
        self._held = ""
        return (held, "") if self._state == "inside" else ("", held)

    def _read_start(self, text: str, reasoned: bool) -> str:
        """Gives what is left for the next state to read."""
        stripped = text.lstrip()
        if stripped.startswith(OPEN):
            self._state = "inside"
            self.seen = True
            return stripped.removeprefix(OPEN)
        if OPEN.startswith(stripped) and len(text) - len(stripped) <= _MOST_LEADING_SPACE:
            self._held = text
            return ""
        self._state = "inside" if self._closing and not reasoned else "text"
        return text

    def _read_inside(self, text: str) -> tuple[str, str]:
        """Gives the reasoning, and what follows the closing tag."""
        reasoning, closing_tag, rest = text.partition(CLOSE)
        if closing_tag:
            self._state = "after"
            self.seen = True
            return reasoning, rest
        tag_start = reasoning.rfind("<")
        if tag_start >= 0 and CLOSE.startswith(reasoning[tag_start:]):
            self._held = reasoning[tag_start:]
            return reasoning[:tag_start], ""
        return reasoning, ""
