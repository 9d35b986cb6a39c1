"""Strict JSON on one line, which still loses nothing. It is how events are written.

JSON has no infinity and no NaN, yet a model's arguments may. Each is written as a string, and the places of
these strings are listed under `non_finite`, so that a reader can tell them from text that says "NaN".
"""

import copy
import json
import math
from typing import Any

from pydantic_core import to_jsonable_python

Place = list[str | int]
"""The keys and positions that lead to a value."""

_PLACES = "non_finite"
_SPELLINGS = ("Infinity", "-Infinity", "NaN")
_WRITTEN_AS_THEY_ARE = frozenset({str, int, bool, type(None)})

# Only ASCII is written. UTF-8 cannot hold a lone surrogate, and many readers end a line at U+2028.
_ENCODER = json.JSONEncoder(ensure_ascii=True, allow_nan=False, separators=(",", ":"))


def write_object(fields: dict[str, Any]) -> str:
    """Raises `ValueError` for a value that has no JSON form, and `RecursionError` for one in itself."""
    places: list[Place] = []
    plain = _plain(fields, [], places)
    if places:
        plain[_PLACES] = places
    return _ENCODER.encode(plain)


def _plain(value: Any, place: Place, non_finite: list[Place]) -> Any:
    """The value in JSON's own types. The place of each number that had to be spelled joins `non_finite`."""
    if type(value) in _WRITTEN_AS_THEY_ARE:
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        non_finite.append(place)
        return json.dumps(value)
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: _plain(item, [*place, key], non_finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, [*place, position], non_finite) for position, item in enumerate(value)]
    dumped = to_jsonable_python(value, by_alias=False, round_trip=True, inf_nan_mode="constants")
    return _plain(dumped, place, non_finite)


def read_object(written: object) -> dict[str, Any]:
    """The fields that `write_object` was given, from its text, parsed or not. Raises `ValueError`."""
    parsed = json.loads(written) if isinstance(written, str | bytes | bytearray) else written
    if not isinstance(parsed, dict):
        raise ValueError(f"it is {type(parsed).__name__}, and not a JSON object")
    if _PLACES not in parsed:
        return dict(parsed)
    fields = copy.deepcopy(parsed)  # It may be the caller's own.
    try:
        for place in fields.pop(_PLACES):
            _restore_number(fields, place)
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"`{_PLACES}` does not list the places of spelled numbers") from None
    return fields


def _restore_number(fields: dict[str, Any], place: Place) -> None:
    *steps, last = place
    holder: Any = fields
    for step in steps:
        holder = holder[step]
    if holder[last] not in _SPELLINGS:
        raise ValueError
    holder[last] = float(holder[last])
