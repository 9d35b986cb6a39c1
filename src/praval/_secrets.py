"""Keep keys out of everything that leaves the runtime."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

from praval._json import dumps, mend
from praval.errors import PravalError

E = TypeVar("E", bound=PravalError)

_PLACEHOLDERS = {"", "ollama", "lm-studio", "EMPTY", "none", "not-needed"}  # From local servers' docs.
_MAX_MESSAGE = 2000
_SHORTEST_REAL_KEY = 6
_LOOKS_LIKE_A_KEY = r"(?<=Bearer )[\w.~+/=-]{8,}|\bsk-[\w-]{16,}|\bAIza[\w-]{30,}"
_SCHEME = r"(?i)^(bearer|basic|token|api-key) +"
_CONTROL = r"[\x00-\x1f\x7f-\x9f]+"


def revealed(value: object) -> object:
    """What a pydantic `SecretStr` or its like holds. Any other value is given back."""
    reveal = getattr(value, "get_secret_value", None)
    return reveal() if callable(reveal) else value


def _written_forms(value: str) -> set[str]:
    """As it is, in a URL, and in JSON that an error quotes, where some writers escape slashes too."""
    in_json = dumps(value).decode()[1:-1]
    return {value, quote(value, safe=""), in_json, in_json.replace("/", "\\/")}


class Secrets:
    """The keys, passwords and header values of one adapter. Anything that is not text is passed over."""

    __slots__ = ("_given", "_values")

    def __init__(self, values: Iterable[object] = ()) -> None:
        self._given = list(values)
        texts = (revealed(value) for value in self._given)
        known = {mend(text.strip()) for text in texts if isinstance(text, str)}
        # Of a header such as "Bearer abc", a server echoes the credential alone.
        known |= {re.sub(_SCHEME, "", value) for value in known}
        self._values = {form for value in known - _PLACEHOLDERS for form in _written_forms(value)}

    def joined(self, values: Iterable[object]) -> "Secrets":
        """These and some more."""
        return Secrets([*self._given, *values])

    def redact(self, text: str) -> str:
        # The longest first, or a key that holds another would be left half shown.
        for value in sorted(self._values, key=len, reverse=True):
            pattern = re.escape(value)
            if len(value) < _SHORTEST_REAL_KEY:
                # It counts only as a whole word, or the placeholder "x" would blank that letter everywhere.
                pattern = rf"(?<![\w-]){pattern}(?![\w-])"
            text = re.sub(pattern, "[redacted]", text)
        return re.sub(_LOOKS_LIKE_A_KEY, "[redacted]", text)

    def clean(self, error: E) -> E:
        """Make the message one redacted line, and cut every link to frames and errors that saw a key."""
        message = re.sub(_CONTROL, " ", self.redact(mend(str(error))))
        if len(message) > _MAX_MESSAGE:
            message = f"{message[:_MAX_MESSAGE]}..."
        error.args = (message,)
        for name in ("code", "request_id"):
            value = getattr(error, name, None)
            if isinstance(value, str):
                setattr(error, name, self.redact(value))
        with suppress(AttributeError):
            error.__notes__ = [self.redact(note) for note in error.__notes__]
        error.__cause__ = None
        error.__context__ = None
        return error.with_traceback(None)
