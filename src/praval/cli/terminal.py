"""Show text from models and servers as text, never as commands to the terminal."""

import json
import re
import sys
from typing import Any

from pydantic_core import to_json

# Control codes other than tab and line feed, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shown(value: Any, indent: int | None = None) -> str:
    """JSON for a person to judge: it also spells out what is invisible or poses as a line break."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return "".join(mark if mark.isprintable() or mark == "\n" else ascii(mark)[1:-1] for mark in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def write(text: str) -> None:
    """A pipe or file gets the exact text, as UTF-8."""
    if sys.stdout.isatty():
        sys.stdout.buffer.write(printable(text).encode(sys.stdout.encoding, "replace"))
    else:
        sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def json_line(value: Any) -> str:
    return to_json(value, ensure_ascii=True, fallback=repr).decode() + "\n"


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr)
