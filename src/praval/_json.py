"""JSON that is fast on clean text and survives the half characters that models and terminals produce."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, from_json, to_json

T = TypeVar("T")


def whole_characters(text: str) -> str:
    """Join surrogate pairs and turn a surrogate left alone into U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mend(value: T) -> T:
    """Apply `whole_characters` to every string in a JSON value."""
    mended: Any = value
    if isinstance(value, str):
        mended = value if value.isascii() else whole_characters(value)
    elif isinstance(value, dict):
        mended = {mend(key): mend(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        mended = [mend(item) for item in value]
    return mended  # type: ignore[no-any-return]


def loads(data: bytes | str) -> Any:
    """Parse JSON, keeping a lone surrogate, since its other half may come in the next event."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise ValueError("JSON is nested more than 200 levels deep") from None
    text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("JSON is nested more than 200 levels deep") from None


def dumps(value: Any, fallback: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return to_json(value, fallback=fallback)
    except (PydanticSerializationError, UnicodeError):
        return to_json(mend(value), fallback=fallback)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
