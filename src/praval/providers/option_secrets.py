"""Find the credentials that a request carries in its body, such as those of a hosted MCP server."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_NAMES_A_CREDENTIAL = re.compile(r"(?i)authorization|headers|[\w-]*(api[_-]?key|_token|secret|password)")
_NAMES_AN_ADDRESS = ("server_url", "url")
_MAY_HOLD_A_KEY = re.compile(r"[?@]|[^/]/[\w=%-]{16}")
"""A query, a login, or a long word in the path."""


def secrets_in_options(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    """The texts in `provider_options` that must be redacted, and never stored."""
    if isinstance(value, str):
        if is_secret:
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in_options(item, is_secret=is_secret)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from secrets_in_options(item, is_secret=is_secret or _is_a_credential(name, item))


def holds_a_credential(provider_options: Any) -> bool:
    return any(secrets_in_options(provider_options))


def _is_a_credential(name: object, value: object) -> bool:
    if name in _NAMES_AN_ADDRESS and isinstance(value, str):
        return _MAY_HOLD_A_KEY.search(value) is not None
    return _NAMES_A_CREDENTIAL.fullmatch(str(name)) is not None
