"""From the arguments of a call to the values that its tool gets."""

from typing import Any

from pydantic import ValidationError

from praval.models._validation import describe
from praval.tools.fingerprints import fingerprint
from praval.tools.members import Member
from praval.tools.structure import Arguments, Items, parts_of, with_parts
from praval.tools.tool import Tool


def checked(tool: Tool[Any], written: dict[str, Any]) -> tuple[Arguments, str]:
    """The call's values and its fingerprint. Raises `ValueError` with what the model should correct."""
    members = tool.signature.members or _members_in_schema(tool)
    values = Arguments(tool.validate(written), members, written)
    if tool.signature.has_iterators:
        for part in parts_of(values, written) or ():
            try:
                values[part.slot] = _with_iterators_read(part.value, part.written)
            except ValidationError as error:  # Pydantic checks an iterator's items only as they are read.
                raise ValueError(f"In {part.slot}: {' '.join(describe(error))}") from None
    return values, fingerprint(tool.name, values)


def _with_iterators_read(value: Any, written: Any) -> Any:
    """The value, with each of pydantic's lazy iterators replaced by its validated `Items`."""
    if type(value).__name__ == "ValidatorIterator":  # Pydantic's own, which ends where the array does.
        value = Items(list(value))
    parts = parts_of(value, written)
    if not parts:
        return value
    return with_parts(value, {part.slot: _with_iterators_read(part.value, part.written) for part in parts})


def rewind_iterators(value: Any, written: Any) -> None:
    """So that the tool gets the items that a predicate has read."""
    if isinstance(value, Items):
        value.rewind()
    for part in parts_of(value, written) or ():
        rewind_iterators(part.value, part.written)


def _members_in_schema(tool: Tool[Any]) -> dict[str, Member]:
    """For a tool that has a JSON Schema and no signature of its own."""
    properties = tool.spec.parameters.get("properties")
    if not isinstance(properties, dict):
        return {}
    return {
        name: Member(keys=(name,), default=schema["default"], required=False)
        for name, schema in properties.items()
        if isinstance(schema, dict) and "default" in schema
    }
