"""Check the arguments that no pydantic model sees."""

from praval.errors import InvalidRequestError


def require_flag(name: str, value: object) -> None:
    """Text such as "false", from a form or a configuration file, would count as true."""
    if value not in (True, False, None):
        raise InvalidRequestError(f"{name} must be True or False, not {type(value).__name__}.")


def require_text_or_none(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise InvalidRequestError(f"{name} must be text, not {type(value).__name__}. Pass str(...) of it.")
