"""JSON as gateways deliver it: padded to keep the connection alive, in pieces, or with an empty error."""

import json
import re
from typing import Any

from praval._json import loads

DONE = object()
"""The `[DONE]` marker."""

# White space, zeros, byte order marks and comment lines. Between values, `data:` is passed over too.
_PADDING = re.compile(rb"(?:[\s\0]+|\xef\xbb\xbf|:[^\r\n]*[\r\n])*+")
_PADDING_IN_TEXT = re.compile(r"(?:[\s\0\ufeff]+|:[^\r\n]*|data:)*+")
_FINDER = json.JSONDecoder()


class CutShort(ValueError):
    """The text is the beginning of a JSON value."""


def without_padding(start: bytes) -> bytes:
    """Skip the byte order marks, white space and whole comment lines at the start of a body."""
    padding = _PADDING.match(start)
    return start[padding.end() :] if padding else start


def values_in(body: bytes) -> list[Any]:
    """The JSON values of a whole body, with `DONE` where its marker stands. Raises `ValueError`."""
    try:
        return [loads(body)]
    except ValueError:
        text = body.decode(errors="replace")
    values: list[Any] = []
    position = 0
    while True:
        if padding := _PADDING_IN_TEXT.match(text, position):
            position = padding.end()
        if position == len(text):
            return values
        if text.startswith("[DONE]", position):
            values.append(DONE)
            position += len("[DONE]")
        else:
            end = _end_of_value(text, position)
            values.append(loads(text[position:end]))
            position = end


def _end_of_value(text: str, start: int) -> int:
    """Where the JSON value that begins at `start` ends."""
    try:
        return _FINDER.raw_decode(text, start)[1]
    except RecursionError:
        raise ValueError("JSON is nested more than 200 levels deep") from None
    except json.JSONDecodeError as error:
        if text[start] in "{[" and _ran_out(text, error):
            raise CutShort("the JSON is cut short") from None
        raise


def _ran_out(text: str, error: json.JSONDecodeError) -> bool:
    if error.pos == len(text) or error.msg.startswith("Unterminated"):
        return True
    # A cut inside a word, a number or an escape is reported where that begins.
    return re.fullmatch(r"[\w.+\\-]{1,8}", text[error.pos :]) is not None


def holds_error(value: Any) -> bool:
    """Gateways put `"error": null`, `{}` or an error whose fields are all empty beside a good answer."""
    error = value.get("error") if isinstance(value, dict) else None
    if isinstance(error, dict):
        return any(error.values())
    return bool(error)
