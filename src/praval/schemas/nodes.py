"""Walk and edit a JSON Schema. A node is the schema itself, or any subschema in it."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

Schema = dict[str, Any]

Rule = Callable[[Schema, str], Schema]
"""Gives the new node, from a copy that it may change and from its path, such as `#/properties/name`."""

MAX_SCHEMA_DEPTH = 64

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}

# The keywords that hold a table of subschemas by name, and those that hold one subschema or a list of them.
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_NESTED = (
    *("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalItems", "additionalProperties"),
    *("contains", "not", "if", "then", "else", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description", "default", "examples"}
_CONSTRAINTS = {
    *_NAMED,
    *_NESTED,
    *("type", "enum", "const", "$ref", "$dynamicRef", "required", "dependentRequired"),
    *("minProperties", "maxProperties", "minItems", "maxItems", "uniqueItems"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


class Unfit(Exception):
    """The schema has something that cannot be written in the form that was asked for."""

    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"{what} at {path}")


class WireSchema(NamedTuple):
    """An answer's schema in a provider's dialect."""

    schema: Schema
    strict: bool = False
    """It keeps to the subset that the provider can enforce while the model writes."""


def rewrite(schema: Any, rule: Rule, path: str = "#", depth: int = 0) -> Any:
    """A copy with `rule` applied to each node, leaves first.

    Only the keywords that hold subschemas are followed, so a property that is named `type`, or a `default`
    that looks like a schema, is never taken for a node.
    """
    if isinstance(schema, list):
        return [rewrite(item, rule, f"{path}/{index}", depth + 1) for index, item in enumerate(schema)]
    if not isinstance(schema, dict):
        return schema
    if depth > MAX_SCHEMA_DEPTH:
        raise Unfit(path[:80] + "...", f"nesting deeper than {MAX_SCHEMA_DEPTH} levels")
    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED and isinstance(value, dict):
            node[keyword] = {
                name: rewrite(subschema, rule, f"{path}/{keyword}/{name}", depth + 1)
                for name, subschema in value.items()
            }
        elif keyword in _NESTED:
            node[keyword] = rewrite(value, rule, f"{path}/{keyword}", depth + 1)
    return rule(node, path)


def nodes(schema: Schema) -> Iterator[tuple[Schema, str]]:
    """Each node with its path, leaves first."""
    found: list[tuple[Schema, str]] = []

    def note(node: Schema, path: str) -> Schema:
        found.append((node, path))
        return node

    rewrite(schema, note)
    return iter(found)


def follow(root: Schema, steps: Iterable[str], *, missing: Any) -> Any:
    """What the steps of a JSON Pointer lead to, or `missing` if they lead nowhere."""
    target: Any = root
    for escaped in steps:
        step = escaped.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(step)] if isinstance(target, list) else target[step]
        except (LookupError, TypeError, ValueError):
            return missing
    return target


def without(node: Schema, *keywords: str) -> Schema:
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def with_root_inlined(schema: Schema) -> Schema:
    """A recursive model's schema is only a reference to its own definition, but providers want an object."""
    match str(schema.get("$ref", "")).split("/"):
        case ["#", section, name]:
            definition = schema.get(section, {}).get(name)
            if isinstance(definition, dict):
                return definition | without(schema, "$ref")
    return schema


def is_only_a_sample(schema: Schema) -> bool:
    """Whether it is like `{"stars": "integer"}`, which as a schema allows any value."""
    return bool(schema.keys() - _ANNOTATIONS) and schema.keys().isdisjoint(_CONSTRAINTS)


def has_type(node: Any, name: str) -> bool:
    """Whether `name` is the node's type, or one of its types."""
    if not isinstance(node, dict):
        return False
    declared = node.get("type")
    return name in declared if isinstance(declared, list) else declared == name


def move_to_description(node: Schema, *keywords: str) -> None:
    """Move keywords that the provider would refuse to where the model still reads them."""
    moved = []
    for keyword in keywords:
        if keyword in node:
            moved.append(f"{keyword}: {json.dumps(node.pop(keyword))}")
    if moved:
        node["description"] = f"{node.get('description', '')} ({', '.join(moved)})".lstrip()
