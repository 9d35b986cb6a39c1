"""Find the characters of an answer that a citation means, when its offsets are in doubt."""

from itertools import accumulate

from praval._json import whole_characters

Span = tuple[int, int] | tuple[None, None]
"""A citation's `start` and `end`."""

NOWHERE: Span = (None, None)

_BLOCK = 512
_NEARBY = 256
_MOST_FULL_SEARCHES = 100
"""With no limit, a long answer full of wrong offsets would take quadratic time."""
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Spans:
    """One text, in which each lookup takes a time that does not grow with its length."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._utf8 = text.encode()
        blocks = (self._utf8[start : start + _BLOCK] for start in range(0, len(self._utf8), _BLOCK))
        self._characters_before_block = [0, *accumulate(map(_characters_in, blocks))]
        self._full_searches = 0

    def of_bytes(self, start: int, end: int) -> Span:
        """The characters between two offsets in the UTF-8, unless one is outside the text or splits one."""
        if not 0 <= start < end <= len(self._utf8) or self._splits(start) or self._splits(end):
            return NOWHERE
        return self.characters_before(start), self.characters_before(end)

    def characters_before(self, byte: int) -> int:
        byte = min(max(byte, 0), len(self._utf8))
        block = byte // _BLOCK
        return self._characters_before_block[block] + _characters_in(self._utf8[block * _BLOCK : byte])

    def of_words(self, words: str, near: int) -> Span:
        """The place of `words` that is nearest to the character at which they are said to start."""
        words = whole_characters(words)
        near = min(max(near, 0), len(self._text))
        start = self._nearest(words, near, _NEARBY)
        if start is None and self._full_searches < _MOST_FULL_SEARCHES:
            self._full_searches += 1
            start = self._nearest(words, near, len(self._text))
        return NOWHERE if start is None else (start, start + len(words))

    def _nearest(self, words: str, near: int, reach: int) -> int | None:
        before = self._text.rfind(words, max(near - reach, 0), near + len(words))
        after = self._text.find(words, near, near + reach + len(words))
        found = [start for start in (before, after) if start >= 0]
        return min(found, key=lambda start: abs(start - near), default=None)

    def _splits(self, byte: int) -> bool:
        return byte < len(self._utf8) and self._utf8[byte] in _CONTINUATION_BYTES


def _characters_in(utf8: bytes) -> int:
    """Each character has one byte that is no continuation."""
    return len(utf8.translate(None, _CONTINUATION_BYTES))
