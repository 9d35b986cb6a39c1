"""The names that users give to runs and to conversations."""

import re

from praval.errors import InvalidRequestError

MAX_NAME_LENGTH = 200

_NAME = re.compile(rf"[\w.:@-]{{1,{MAX_NAME_LENGTH}}}", re.ASCII)


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def checked_name(what: str, given: object) -> str:
    """The name as plain text. Raises `InvalidRequestError`."""
    if not isinstance(given, str):
        raise InvalidRequestError(f"{what} must be text, not {type(given).__name__}. Pass str(...) of it.")
    if not is_name(given):
        raise InvalidRequestError(
            f"{what} must have 1 to {MAX_NAME_LENGTH} ASCII letters, digits and any of _ . : @ -, unlike "
            f"{given[:40]!r}. For other text, pass a digest of it."
        )
    # This makes plain text of a subclass. psycopg would send an enum's name in place of its value.
    return given.encode().decode()
