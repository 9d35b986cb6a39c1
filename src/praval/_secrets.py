"""Keep keys out of everything that leaves the runtime."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

from praval._json import mend
from praval.errors import PravalError

E = TypeVar("E", bound=PravalError)

_PLACEHOLDERS = {"", "ollama", "lm-studio", "EMPTY", "none", "not-needed"}  # From local servers' docs.
_MAX_MESSAGE = 2000
_LOOKS_LIKE_A_KEY = r"(?<=Bearer )[\w.~+/=-]{8,}|\bsk-[\w-]{16,}|\bAIza[\w-]{30,}"
_CONTROL = r"[\x00-\x1f\x7f-\x9f]+"


class Secrets:
    __slots__ = ("_values",)

    def __init__(self, values: Iterable[object] = ()) -> None:
        known = {value.strip() for value in values if isinstance(value, str)} - _PLACEHOLDERS
        self._values = known | {quote(mend(value), safe="") for value in known}

    def redact(self, text: str) -> str:
        for value in sorted(self._values, key=len, reverse=True):
            # A placeholder such as "x" would otherwise blank that letter in every word.
            pattern = re.escape(value) if len(value) >= 6 else rf"(?<![\w-]){re.escape(value)}(?![\w-])"
            text = re.sub(pattern, "[redacted]", text)
        return re.sub(_LOOKS_LIKE_A_KEY, "[redacted]", text)

    def clean(self, error: E) -> E:
        """Make the message one redacted line, and cut every link to frames and errors that saw a key."""
        message = re.sub(_CONTROL, " ", self.redact(mend(str(error))))
        error.args = (message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...",)
        for name in ("code", "request_id"):
            if isinstance(value := getattr(error, name, None), str):
                setattr(error, name, self.redact(value))
        with suppress(AttributeError):
            error.__notes__ = [self.redact(note) for note in error.__notes__]
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
