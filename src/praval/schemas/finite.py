"""Schemas without the infinity and NaN that Python lets authors write, and that JSON cannot hold."""

import math
from typing import Any

from praval._json import flaw_in
from praval.schemas.nodes import Schema, rewrite

# The value at which each bound excludes nothing.
_UNBOUNDED = {
    "maximum": math.inf,
    "exclusiveMaximum": math.inf,
    "maxLength": math.inf,
    "maxItems": math.inf,
    "minimum": -math.inf,
    "exclusiveMinimum": -math.inf,
}


def finite_schema(schema: Schema) -> Schema:
    """Leaves out a bound that excludes nothing, and a default or example that no model could write.

    Raises `ValueError` where such a number constrains the value.
    """
    if flaw_in(schema) is None:
        return schema
    finite: Schema = rewrite(schema, _without_infinite_hints)
    if flaw := flaw_in(finite):
        raise ValueError(f"its schema holds {flaw}")
    return finite


def _without_infinite_hints(node: Schema, path: str) -> Schema:
    return {keyword: value for keyword, value in node.items() if not _can_be_left_out(keyword, value)}


def _can_be_left_out(keyword: str, value: Any) -> bool:
    if keyword in ("default", "examples"):
        return flaw_in(value) is not None
    return keyword in _UNBOUNDED and bool(value == _UNBOUNDED[keyword])
