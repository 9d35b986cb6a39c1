"""Providers want a tool's parameters as one plain object, where a schema may combine several.

The object that is made here offers every property that some part of the schema has. What else the parts
demand goes into its description, and the arguments are still validated against the original.
"""

from typing import Any, NamedTuple

from praval._json import dumps
from praval.schemas.nodes import Schema, move_to_description, without
from praval.schemas.portable import both, describe_further, pointed_at

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "not", "enum", "const")
_MERGED_INTO_THE_ROOT = ("type", "properties", "required", "allOf", "$ref", "$defs", "title")


class _Properties(NamedTuple):
    """The properties that a value may have, and the names of those that it must have."""

    schemas: dict[str, Schema]
    required: list[str]


def with_object_root(schema: Schema) -> Schema:
    """Takes a `modernized` schema."""
    properties = _properties_of(schema, schema, followed=set())
    root = {"type": "object", **without(schema, "type"), "properties": properties.schemas}
    if properties.required:
        root["required"] = properties.required
    if "allOf" in root or "$ref" in root:
        _describe_parts(root, schema, followed=set())
        root = without(root, "allOf", "$ref")
    move_to_description(root, *_NOT_AT_THE_ROOT)
    return root


def _parts_of(node: Schema, root: Schema, followed: set[str]) -> list[Schema]:
    """The other schemas that a value of `node` must fit. No reference is followed twice, so cycles end."""
    parts = list(node.get("allOf", ()))
    if "$ref" in node and node["$ref"] not in followed:
        followed.add(node["$ref"])
        parts.append(pointed_at(root, node["$ref"]))
    return [part for part in parts if isinstance(part, dict)]


def _properties_of(node: Any, root: Schema, followed: set[str]) -> _Properties:
    """Gather the properties of `node`, of its parts and of its alternatives."""
    if not isinstance(node, dict):
        return _Properties({}, [])
    schemas = dict(node.get("properties", {}))
    required = list(node.get("required", ()))

    for part in _parts_of(node, root, followed):
        of_part = _properties_of(part, root, followed)
        for name, schema in of_part.schemas.items():
            schemas[name] = both(schema, schemas.get(name, {}))
        required += of_part.required

    for keyword in ("anyOf", "oneOf"):
        if alternatives := node.get(keyword):
            of_any = _union([_properties_of(alternative, root, followed) for alternative in alternatives])
            for name, schema in of_any.schemas.items():
                schemas.setdefault(name, schema)
            required += of_any.required
    return _Properties(schemas, list(dict.fromkeys(required)))


def _union(alternatives: list[_Properties]) -> _Properties:
    """A property may fit its schema in any of the alternatives, and is required if all of them require it."""
    distinct_by_name: dict[str, dict[bytes, Schema]] = {}
    for alternative in alternatives:
        for name, schema in alternative.schemas.items():
            distinct_by_name.setdefault(name, {})[dumps(schema)] = schema

    schemas = {}
    for name, distinct in distinct_by_name.items():
        options = list(distinct.values())
        schemas[name] = options[0] if len(options) == 1 else {"anyOf": options}
    required_by_all = set.intersection(*(set(alternative.required) for alternative in alternatives))
    return _Properties(schemas, [name for name in alternatives[0].required if name in required_by_all])


def _describe_parts(root: Schema, node: Schema, followed: set[str]) -> None:
    """Keep in words what `allOf` and `$ref` say beyond the properties, which the root has taken in."""
    for part in _parts_of(node, root, followed):
        rest = without(part, *_MERGED_INTO_THE_ROOT)
        if "description" in rest:
            root["description"] = f"{root.get('description', '')} {rest.pop('description')}".lstrip()
        if "additionalProperties" in rest and "additionalProperties" not in root:
            root["additionalProperties"] = rest.pop("additionalProperties")
        describe_further(root, rest)
        _describe_parts(root, part, followed)
