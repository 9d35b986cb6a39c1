"""Addresses, keys and headers as people give them, tidied where they can mean only one thing.

No error here repeats a value, since a key may have been pasted into any of them.
"""

import os
import re
from collections.abc import Mapping
from enum import Enum
from urllib.parse import SplitResult, urlsplit
from uuid import UUID

from praval._secrets import revealed
from praval.errors import ConfigurationError

_INVISIBLE = "[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
_BRACKETS = ('""', "''", "``", "<>", "\u201c\u201d", "\u2018\u2019")
_BEFORE_A_KEY = (
    r"^(export\s+)?[A-Z][A-Z_]*_(KEY|TOKEN)=(?=[^=])",
    r"(?i)^(authorization|x-api-key|x-goog-api-key|api-key):\s*",
    r"(?i)^(bearer(\s+|$))+",
)
_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_HEADER_VALUE = r"[\x20-\x7e]*"


def tidied(text: str) -> str:
    """Without what web pages, chat programs and .env files put around a value."""
    text = re.sub(_INVISIBLE, "", text).strip()
    while len(text) > 1 and text[0] + text[-1] in _BRACKETS:
        text = text[1:-1].strip()
    return text


def variable(name: str) -> str:
    """The tidied value of an environment variable, which is empty if that is not set."""
    return tidied(os.environ.get(name, ""))


def key_from(given: object, source: str) -> str:
    """`source` names the argument or the variable, for the error."""
    key = revealed(given)
    if not isinstance(key, str):
        raise ConfigurationError(f"{source} must be a string or a SecretStr, not {type(key).__name__}.")
    key = tidied(key)
    for prefix in _BEFORE_A_KEY:
        key = tidied(re.sub(prefix, "", key))
    return _sendable(key, source)


def headers_from(given: object) -> dict[str, str]:
    """With their names in lower case."""
    if not isinstance(given, Mapping):
        raise ConfigurationError(f"headers must be a dict of names and values, not {type(given).__name__}.")
    headers = {}
    for name, value in given.items():
        if not isinstance(name, str) or not re.fullmatch(_HEADER_NAME, name):
            raise ConfigurationError(
                "The name of a header must be a string of letters, digits and hyphens, with no colon or "
                "space, as in headers={'x-team': 'a'}."
            )
        headers[name.lower()] = _header_value(name.lower(), value)
    return headers


def _header_value(name: str, given: object) -> str:
    value = revealed(given.value if isinstance(given, Enum) else given)
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, bool) or not isinstance(value, str | int | float | UUID):
        raise ConfigurationError(
            f"The header {name!r} must be a string or a number, not {type(value).__name__}. "
            "Give its text, or leave the header out."
        )
    return _sendable(str(value).strip(" \t"), f"The header {name!r}")


def _sendable(value: str, source: str) -> str:
    if not re.fullmatch(_HEADER_VALUE, value):
        raise ConfigurationError(
            f"{source} holds a line break or a character that is not ASCII. Copy it again."
        )
    return value


def url_from(given: object, source: str) -> SplitResult:
    """`source` names the argument or the variable, for the error."""
    text = tidied(str(revealed(given)))
    url = _valid_url(text)
    if url is None:
        problem = f"{source} must look like http://host:port/path or https://host/path."
        if "://" not in text:
            problem += " Begin it with http:// or https://."
        raise ConfigurationError(problem)
    return url


def _valid_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        host = (url.hostname or "").encode("idna").decode()
        port = url.port  # This raises if the port is not a number.
    except ValueError:
        return None
    if url.scheme not in ("http", "https") or port == 0 or re.search(r"[\x00-\x20]", text):
        return None
    # A placeholder from an example, a stray quote or a doubled scheme would otherwise be looked up in DNS.
    if not re.fullmatch(r"[\w.:%-]+", host) or host in ("http", "https"):
        return None
    return url
