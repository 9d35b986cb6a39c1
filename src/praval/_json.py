"""JSON that is fast on clean text and survives the half characters that models and terminals produce.

`dumps` and `loads` are for what is sent and received, which must be strict JSON. `dumps_whole` and
`loads_whole` are for what we store and read back ourselves, where nothing may be lost.
"""

import json
import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

T = TypeVar("T")

Json = dict[str, Any]
"""A JSON object."""

MAX_DEPTH = 200
"""The nesting at which pydantic's parser gives up."""
MAX_ARGUMENT_DEPTH = 100
"""Well below `MAX_DEPTH`, since requests and records put levels of their own around a call's arguments."""
_MAX_STORED_DEPTH = 400
_TOO_LONG_TO_PARSE = 10**4300  # Python refuses to read an integer of more digits than this has zeros.


def whole_characters(text: str) -> str:
    """Join surrogate pairs and turn a surrogate left alone into U+FFFD."""
    if text.isascii():
        return text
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


def spelled(value: Any) -> Any:
    """A JSON value with the numbers that JSON lacks as the strings "inf", "-inf" and "nan"."""
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [spelled(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def flaw_in(value: Any, max_depth: int = MAX_DEPTH, *, allow_inf_nan: bool = False) -> str | None:
    """What keeps a value from being written and read back as it is, as words that can follow "holds"."""
    waiting = [([value], 0)]  # No recursion, since the value may be nested without end.
    while waiting:
        items, depth = waiting.pop()
        if depth > max_depth:
            return f"more than {max_depth} levels of nesting"
        for item in items:
            if isinstance(item, str):
                continue
            if isinstance(item, int):
                if abs(item) >= _TOO_LONG_TO_PARSE:
                    return "an integer of more than 4,300 digits"
            elif isinstance(item, dict):
                waiting.append((list(item.values()), depth + 1))
            elif isinstance(item, list | tuple | set | frozenset):
                waiting.append((list(item), depth + 1))
            elif isinstance(item, float):
                if not (allow_inf_nan or math.isfinite(item)):
                    return "a number that is not finite"
            elif isinstance(item, Iterator):
                return "an iterator, which can be read only once"
    return None


def may_be_flawed(value: Any) -> bool:
    """A quick test for infinity, NaN and what cannot be written at all. It has false alarms."""
    try:
        written = to_json(value, fallback=repr)
    except ValueError:
        return True
    return b"NaN" in written or b"Infinity" in written


def loads(data: bytes | str) -> Any:
    """Parse JSON, keeping a lone surrogate, since its other half may come in the next event."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise ValueError(f"JSON is nested more than {MAX_DEPTH} levels deep") from None
    # The standard parser is slower, and takes what pydantic's refuses: half characters and broken UTF-8.
    text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} levels deep") from None


def dumps(value: Any, fallback: Callable[[Any], Any] | None = None) -> bytes:
    """Always strict JSON: a number that is not finite, if no check has refused it, becomes a string."""
    try:
        return to_json(value, fallback=fallback, inf_nan_mode="strings")
    except (PydanticSerializationError, UnicodeError) as error:
        if "surrogates not allowed" not in str(error):
            raise
        # A second pass would find an iterator partly read, and would succeed without those items.
        if flaw_in(value, allow_inf_nan=True):
            raise
    return to_json(mend(value), fallback=fallback, inf_nan_mode="strings")


def dumps_whole(value: Any) -> bytes:
    """Keeps infinity, NaN, lone surrogates and deep nesting, for `loads_whole`. Raises `ValueError`."""
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeError):
        if flaw := flaw_in(value, _MAX_STORED_DEPTH, allow_inf_nan=True):
            raise ValueError(f"it holds {flaw}") from None
    # The standard writer escapes half characters, and goes deeper.
    try:
        return json.dumps(value, separators=(",", ":"), default=to_jsonable_python).encode()
    except TypeError as error:
        raise ValueError(str(error)) from None


def loads_whole(data: bytes | str) -> Any:
    """Reads all that `dumps_whole` writes. Only for text that we wrote: it sets no limit on a number."""
    try:
        return from_json(data, cache_strings="keys")
    except (ValueError, TypeError):
        pass
    try:
        # Through Decimal, since int() refuses more than 4,300 digits.
        return json.loads(data, parse_int=lambda digits: int(Decimal(digits)))
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")
