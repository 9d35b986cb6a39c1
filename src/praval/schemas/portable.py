"""Bring a JSON Schema, as MCP servers and schema libraries write it, into a form that providers share.

Each step accepts at least the values that the original does.
"""

import re
from typing import Any
from urllib.parse import unquote

from praval._json import dumps
from praval.schemas.nodes import Schema, Unfit, move_to_description, rewrite

_DEFINITIONS = "#/$defs/"
_DEFINITION_NAME = re.compile(r"[\w.-]+")
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "not", "enum", "const")
_ANNOTATIONS = ("title", "description", "default", "examples")
_MERGED_AT_THE_ROOT = ("type", "properties", "required", "allOf", "$ref", "$defs", "title")
_MOST_INLINED_BYTES = 100_000
_MOST_INLINED_LEVELS = 16


def modernized(schema: Schema) -> Schema:
    """In draft 2020-12, with every reference pointing at the root or at an entry of `$defs`."""
    modern: Schema = rewrite(_with_references_hoisted(schema), _modern)
    return modern


def _modern(node: Schema, path: str) -> Schema:
    node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
    for keyword in ("$schema", "$id"):
        node.pop(keyword, None)
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("required"), bool):
        move_to_description(node, "required")
    elif isinstance(node.get("required"), list):
        node["required"] = list(dict.fromkeys(node["required"]))
    if node.get("properties") == []:
        node["properties"] = {}  # PHP writes an empty map so.
    if node.get("items") is True:
        node["items"] = {}
    for keyword in node.keys() & {"anyOf", "oneOf", "allOf", "prefixItems"}:
        node[keyword] = [{} if schema is True else schema for schema in node[keyword]]
    if isinstance(properties := node.get("properties"), dict):
        allowed = {name: schema for name, schema in properties.items() if schema is not False}
        node["properties"] = {name: {} if schema is True else schema for name, schema in allowed.items()}
    return node


def _with_references_hoisted(schema: Schema) -> Schema:
    """Copy into `$defs` whatever else a reference points at, such as another property."""
    defined = schema.get("$defs") or {}
    names: dict[str, str] = {}
    hoisted: Schema = {}

    def repoint(node: Schema, path: str) -> Schema:
        reference = str(node.get("$ref", "#"))
        name = reference.removeprefix(_DEFINITIONS)
        if reference == "#" or (name in defined and _DEFINITION_NAME.fullmatch(name)):
            return node
        target = _pointed_at(schema, reference)
        if not isinstance(target, dict):
            move_to_description(node, "$ref")
            return node
        if reference not in names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2])
            while name in defined or name in hoisted:
                name += "_"
            names[reference] = name
            hoisted[name] = {}  # Holds the name while the target, which may refer to itself, is copied.
            hoisted[name] = rewrite(target, repoint)
        node["$ref"] = _DEFINITIONS + names[reference]
        return node

    result: Schema = rewrite({key: value for key, value in schema.items() if key != "definitions"}, repoint)
    if hoisted:
        result["$defs"] = (result.get("$defs") or {}) | hoisted
    return result


def _pointed_at(schema: Schema, reference: str) -> Any:
    if not reference.startswith("#/"):
        return None
    target: Any = schema
    for escaped in unquote(reference).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(step)] if isinstance(target, list) else target[step]
        except (LookupError, TypeError, ValueError):
            return None
    return target


def with_object_root(schema: Schema) -> Schema:
    """A plain object with every property that some alternative has. Takes a `modernized` schema."""
    properties, required = _members(schema, schema, set())
    root = {"type": "object", **schema, "properties": properties}
    root["type"] = "object"
    if required:
        root["required"] = required
    if root.keys() & {"allOf", "$ref"}:
        _describe_conjuncts(root, schema, set())
        root.pop("allOf", None)
        root.pop("$ref", None)
    move_to_description(root, *_NOT_AT_THE_ROOT)
    return root


def _describe_conjuncts(root: Schema, node: Schema, followed: set[str]) -> None:
    """Keep in words what `allOf` and `$ref` say beyond the properties, which the root has taken in."""
    for conjunct in _conjuncts(node, root, followed):
        rest = {key: value for key, value in conjunct.items() if key not in _MERGED_AT_THE_ROOT}
        if "description" in rest:
            root["description"] = f"{root.get('description', '')} {rest.pop('description')}".lstrip()
        if "additionalProperties" in rest and "additionalProperties" not in root:
            root["additionalProperties"] = rest.pop("additionalProperties")
        _describe(root, rest)
        _describe_conjuncts(root, conjunct, followed)


def _describe(node: Schema, constraints: Schema) -> None:
    if constraints:
        node["also"] = constraints
        move_to_description(node, "also")


def _conjuncts(node: Schema, root: Schema, followed: set[str]) -> list[Schema]:
    """The other schemas that a value of `node` must fit."""
    conjuncts = list(node.get("allOf", ()))
    if "$ref" in node and node["$ref"] not in followed:
        followed.add(node["$ref"])
        conjuncts.append(_pointed_at(root, node["$ref"]))
    return [conjunct for conjunct in conjuncts if isinstance(conjunct, dict)]


def _members(node: Any, root: Schema, followed: set[str]) -> tuple[Schema, list[str]]:
    """The properties that a value of `node` may have, and those that it must have."""
    if not isinstance(node, dict):
        return {}, []
    properties = dict(node.get("properties", {}))
    required = list(node.get("required", ()))
    for conjunct in _conjuncts(node, root, followed):
        more_properties, more_required = _members(conjunct, root, followed)
        for name, schema in more_properties.items():
            properties[name] = _both(schema, properties.get(name, {}))
        required += more_required
    for keyword in ("anyOf", "oneOf"):
        if node.get(keyword):
            more_properties, more_required = _either([_members(one, root, followed) for one in node[keyword]])
            for name, schema in more_properties.items():
                properties.setdefault(name, schema)
            required += more_required
    return properties, list(dict.fromkeys(required))


def _both(first: Schema, second: Schema) -> Schema:
    """One node for a value that must fit two. Where they clash, `second` stands and `first` is described."""
    merged = first | second
    clashes = {key: value for key, value in first.items() if second.get(key, value) != value}
    if clashes.pop("properties", None) is not None:
        merged["properties"] = dict(first["properties"])
        for name, schema in second["properties"].items():
            merged["properties"][name] = _both(first["properties"].get(name, {}), schema)
    if clashes.pop("required", None) is not None:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    _describe(merged, {key: value for key, value in clashes.items() if key not in _ANNOTATIONS})
    return merged


def _either(branches: list[tuple[Schema, list[str]]]) -> tuple[Schema, list[str]]:
    options: dict[str, dict[bytes, Schema]] = {}
    for properties, _ in branches:
        for name, schema in properties.items():
            options.setdefault(name, {})[dumps(schema)] = schema
    merged = {}
    for name, distinct in options.items():
        schemas = list(distinct.values())
        merged[name] = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    required_by_all = set.intersection(*(set(required) for _, required in branches))
    return merged, [name for name in branches[0][1] if name in required_by_all]


def with_root_defined(schema: Schema) -> Schema:
    """A reference to the root becomes one to a copy of it in `$defs`. Takes a `modernized` schema."""
    name = "Root"
    while name in schema.get("$defs", ()):
        name += "_"

    def repoint(node: Schema, path: str) -> Schema:
        return node | {"$ref": _DEFINITIONS + name} if node.get("$ref") == "#" else node

    repointed: Schema = rewrite(schema, repoint)
    if repointed == schema:
        return schema
    definitions = repointed.pop("$defs", {})
    return repointed | {"$defs": definitions | {name: repointed}}


def with_references_inlined(schema: Schema) -> Schema:
    """Many chat templates never show `$defs`. A schema that recurs, or would grow huge, stays as it is."""
    inlined: dict[str, Schema] = {}
    trail: list[str] = []

    def inline(node: Schema, path: str) -> Schema:
        if (reference := node.pop("$ref", None)) is None:
            return node
        if reference not in inlined:
            target = _pointed_at(schema, reference)
            if not isinstance(target, dict) or reference in trail or len(trail) > _MOST_INLINED_LEVELS:
                raise Unfit(path, "recursion")
            trail.append(reference)
            inlined[reference] = _within_size(rewrite(target, inline))
            trail.pop()
        return _both(inlined[reference], node)

    try:
        return _within_size(rewrite({key: value for key, value in schema.items() if key != "$defs"}, inline))
    except Unfit:
        return schema


def _within_size(schema: Schema) -> Schema:
    if len(dumps(schema)) > _MOST_INLINED_BYTES:
        raise Unfit("#", "too much text")
    return schema
