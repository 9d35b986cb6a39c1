"""Show text from models and servers as text, never as commands to the terminal."""

import json
import re
import sys
from typing import Any

from pydantic_core import to_json

from praval.models.interventions import CallRecord

# Control codes other than tab and line feed, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with every character that could steer a terminal written as its escape."""
    return _UNSAFE.sub(lambda found: _escaped(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def shown(value: Any, indent: int | None = None) -> str:
    """JSON for a person to judge: it also spells out what is invisible or poses as a line break."""
    return visible(json.dumps(value, ensure_ascii=False, indent=indent))


def visible(text: str) -> str:
    """The text with all that is invisible spelled out, as must be in an address that a person will trust."""
    return "".join(mark if mark.isprintable() or mark == "\n" else _escaped(mark) for mark in text)


def _escaped(character: str) -> str:
    quoted = ascii(character)
    return quoted[1:-1]


def shown_call(record: CallRecord) -> str:
    """The call as the model made it, and the values that the tool will get if those differ."""
    call = record.tool_call
    text = f"{call.name} {shown(call.arguments, indent=2)}"
    if record.edited_arguments is None and record.validated_arguments not in (None, call.arguments):
        text += f"\nAfter validation and defaults: {shown(record.validated_arguments, indent=2)}"
    return text


def json_line(value: Any) -> str:
    """JSON for a script. It is ASCII, so that it is safe on a terminal too."""
    return to_json(value, ensure_ascii=True, fallback=repr).decode() + "\n"


def json_document(value: Any) -> str:
    """JSON with its letters as they are. A terminal gets it indented, and it stays valid there."""
    text = json.dumps(value, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def write(text: str) -> None:
    """Write to standard output at once. A pipe or a file gets the exact text, as UTF-8."""
    if sys.stdout.isatty():
        sys.stdout.buffer.write(printable(text).encode(sys.stdout.encoding, "replace"))
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def note(text: str) -> None:
    """Tell the user something on standard error, where it stays out of the answer."""
    print(one_line(text), file=sys.stderr)


class AnswerWriter:
    """Writes an answer as it streams, and knows whether it has left a line open."""

    def __init__(self) -> None:
        self._line_is_open = False

    def write(self, text: str) -> None:
        if text:
            self._line_is_open = not text.endswith("\n")
            write(text)

    def end_line(self) -> None:
        if self._line_is_open:
            self.write("\n")
