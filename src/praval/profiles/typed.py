"""Validators for what a model writes, from a Python type or from a JSON Schema."""

import sys
import types
import typing
from collections.abc import Callable
from itertools import islice
from typing import Any

import typing_extensions
from pydantic import TypeAdapter

from praval.profiles.schemas import Schema, nodes

_MOST_FINDINGS = 20


def adapter_for(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(portable(kind))


def portable(kind: Any) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions, so convert the others."""
    if sys.version_info >= (3, 12):
        return kind
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        fields = {
            name: portable(hint) if name in kind.__required_keys__ else typing.NotRequired[portable(hint)]
            for name, hint in hints.items()
        }
        make: Any = typing_extensions.TypedDict
        converted = make(kind.__name__, fields)
        converted.__doc__ = kind.__doc__
        return converted
    arguments = getattr(kind, "__args__", ())
    converted_arguments = tuple(map(portable, arguments))
    if all(new is old for new, old in zip(converted_arguments, arguments, strict=True)):
        return kind
    if hasattr(kind, "copy_with"):
        return kind.copy_with(converted_arguments)
    origin: Any = typing.Union if isinstance(kind, types.UnionType) else typing.get_origin(kind)
    return origin[converted_arguments]


def json_schema_checker(schema: Schema) -> Callable[[Any], Any]:
    """A function that returns a valid value and raises `ValueError` for another. It never fetches a URL."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    subschemas = list(nodes(schema))
    kind = validator_for(schema, Draft202012Validator)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{error.message} at {error.json_path}") from None
    registry: Registry[Any] = Registry()
    resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
    for node, path in subschemas:
        try:
            resolver.lookup(node.get("$ref", "#"))
        except Unresolvable:
            raise ValueError(
                f"the reference at {path} points outside the schema, and is never fetched; move it to $defs"
            ) from None
    validator = kind(schema, registry=registry, format_checker=kind.FORMAT_CHECKER)

    def check(value: Any) -> Any:
        try:
            findings = list(islice(validator.iter_errors(value), _MOST_FINDINGS))
        except OverflowError:
            raise ValueError("a number is too large") from None
        except (RecursionError, Unresolvable):
            raise ValueError("the value is nested too deeply, or the schema refers only to itself") from None
        if findings:
            raise ValueError(" ".join(f"{found.json_path}: {found.message[-300:]}." for found in findings))
        return value

    return check
