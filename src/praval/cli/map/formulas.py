"""Keep a spreadsheet from running what a model or a server wrote."""

import re

_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")
# A spreadsheet may pass over blanks and quotes before a sign, and some take its small and wide forms too.
_BLANKS_AND_SIGN = re.compile(
    r'(?P<blanks>[\s\x00-\x1f\u200b-\u200f\ufeff"]*)'
    r"((?P<equals>[=\ufe66\uff1d])|[+\-@\ufe62\ufe63\ufe6b\uff0b\uff0d\uff20])"
)
_LINE_BREAK = re.compile(r"([\r\n])")
_DELIMITER = re.compile(r"([,;\t])")


def harmless(text: str, delimiter: str) -> str:
    """The text as a cell of a file with this delimiter, with a ' before all that could begin a formula."""
    if _NUMBER.fullmatch(text):
        return text
    if text.startswith(("\t", "\r")) or _BLANKS_AND_SIGN.match(text):
        text = f"'{text}"
    return "".join(_harmless_line(line, delimiter) for line in _LINE_BREAK.split(text))


def _harmless_line(line: str, delimiter: str) -> str:
    """An Excel that expects another delimiter ignores our quotes, and begins cells there and on each line.

    Lists and negative numbers are common in answers, so they stay as they are unless they could call
    a function, which takes a bracket, or a program, which takes a bar.
    """
    may_call = "(" in line or "|" in line
    pieces = []
    previous = ""
    for piece in _DELIMITER.split(line):
        start = _BLANKS_AND_SIGN.match(piece)
        # Our own delimiter is inside quotes for us, and is text for others, who may pass over a tab.
        may_begin_a_cell = previous != delimiter or previous == "\t"
        if start and may_begin_a_cell and (start["equals"] or may_call):
            sign_at = start.end("blanks")
            pieces.append(f"{piece[:sign_at]}'{piece[sign_at:]}")
        else:
            pieces.append(piece)
        previous = piece
    return "".join(pieces)
