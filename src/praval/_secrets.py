"""Keep keys out of everything that leaves the runtime."""

import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

from praval._json import dumps, mend
from praval.errors import PravalError

E = TypeVar("E", bound=PravalError)

REDACTED = "[redacted]"
MAX_REMEMBERED = 64
"""The latest keys of a key function. An attempt also knows its own, however many have come since."""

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


def _forms_of(values: Iterable[object]) -> set[str]:
    texts = (revealed(value) for value in values)
    known = {mend(text.strip()) for text in texts if isinstance(text, str)}
    # Of a header such as "Bearer abc", a server echoes the credential alone.
    known |= {re.sub(_SCHEME, "", value) for value in known}
    return {form for value in known - _PLACEHOLDERS for form in _written_forms(value)}


@dataclass(frozen=True, repr=False)
class _LaterKey:
    value: str

    @cached_property
    def forms(self) -> set[str]:
        return _forms_of([self.value])


class Secrets:
    """The keys, passwords and header values of one adapter. Anything that is not text is passed over."""

    __slots__ = ("_fixed", "_given", "_remembered")

    def __init__(self, values: Iterable[object] = (), remembered: deque[_LaterKey] | None = None) -> None:
        self._given = list(values)
        self._fixed: set[str] | None = None
        """The written forms of `_given`. Most adapters never need them."""
        self._remembered = deque(maxlen=MAX_REMEMBERED) if remembered is None else remembered

    def remember(self, value: str) -> None:
        """Add a key that has come later, in place of the oldest such. Safe from any thread."""
        if all(key.value != value for key in self._remembered.copy()):
            self._remembered.append(_LaterKey(value))

    def joined(self, values: Iterable[object]) -> "Secrets":
        """These and some more. What either remembers from now on, both know."""
        return Secrets([*self._given, *values], self._remembered)

    @property
    def longest(self) -> int:
        """The bytes of the longest text that `redact` looks for."""
        return max((len(form.encode()) for form in self._forms()), default=0)

    def redact(self, text: str) -> str:
        # The longest first, or a key that holds another would be left half shown.
        for value in sorted(self._forms(), key=len, reverse=True):
            if len(value) < _SHORTEST_REAL_KEY:
                # It counts only as a whole word, or the placeholder "x" would blank that letter everywhere.
                text = re.sub(rf"(?<![\w-]){re.escape(value)}(?![\w-])", REDACTED, text)
            else:
                text = text.replace(value, REDACTED)
        return re.sub(_LOOKS_LIKE_A_KEY, REDACTED, text)

    def _forms(self) -> set[str]:
        if self._fixed is None:
            self._fixed = _forms_of(self._given)
        return self._fixed.union(*(key.forms for key in self._remembered.copy()))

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
