"""A validator for what a model writes, from a JSON Schema."""

from collections.abc import Callable
from typing import Any

from praval.schemas.nodes import Schema


def json_schema_checker(schema: Schema, *, formats: bool = False) -> Callable[[Any], Any]:
    """A function that returns a valid value and raises `ValueError` for another.

    `formats` are for answers. A tool has the last word on its arguments, and often takes more than its
    schema's format does, such as a `date-time` without an offset.
    """
    # jsonschema-rs and regex take 9 ms to load, and most programs never need them.
    from praval.schemas.checker import Checker

    return Checker(schema, formats=formats).check
