"""Tell reasoning from the answer where a model writes both as text, however the text is cut."""

OPEN, CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 64


class ThinkTags:
    """A tag counts only at the very start of the answer. With `closing`, the template wrote the first one."""

    __slots__ = ("_closing", "_held", "_state", "seen")

    def __init__(self, *, closing: bool) -> None:
        self._closing = closing
        self._state = "start"
        self._held = ""
        self.seen = False

    @property
    def done(self) -> bool:
        return self._state == "text"

    @property
    def inside(self) -> bool:
        return self._state == "inside"

    @property
    def never_closed(self) -> bool:
        """The model was taken to be reasoning, but wrote no tag at all."""
        return self._state == "inside" and not self.seen

    def split(self, piece: str, *, reasoned: bool) -> tuple[str, str]:
        """The reasoning and the text that `piece` settles. `reasoned`: the server has split it already."""
        text, self._held, reasoning = self._held + piece, "", ""
        if self._state == "start":
            bare = text.lstrip()
            if bare.startswith(OPEN):
                self._state, self.seen, text = "inside", True, bare.removeprefix(OPEN)
            elif OPEN.startswith(bare) and len(text) - len(bare) <= _MAX_LEADING_SPACE:
                self._held = text
                return "", ""
            else:
                self._state = "inside" if self._closing and not reasoned else "text"
        if self._state == "inside":
            reasoning, closed, text = text.partition(CLOSE)
            if closed:
                self._state, self.seen = "after", True
            elif (cut := reasoning.rfind("<")) >= 0 and CLOSE.startswith(reasoning[cut:]):
                reasoning, self._held = reasoning[:cut], reasoning[cut:]
        if self._state == "after" and (text := text.lstrip()):
            self._state = "text"
        return reasoning, text

    def flush(self) -> tuple[str, str]:
        held, self._held = self._held, ""
        return (held, "") if self._state == "inside" else ("", held)
