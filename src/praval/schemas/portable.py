"""Bring a JSON Schema, as MCP servers and schema libraries write it, into a form that providers share.

Each step accepts at least the values that the original does. `modernized` is the first, and the others
take what it gives.
"""

import re
from typing import Any
from urllib.parse import unquote

from praval._json import dumps
from praval.schemas.nodes import Schema, Unfit, follow, move_to_description, rewrite, without

_DEFINITIONS = "#/$defs/"
_PLAIN_NAME = r"[\w.-]+"
_ANNOTATIONS = ("title", "description", "default", "examples")
_MOST_INLINED_BYTES = 100_000
_MOST_INLINED_LEVELS = 16


def modernized(schema: Schema) -> Schema:
    """In draft 2020-12, with every reference pointing at the root or at an entry of `$defs`."""
    modern: Schema = rewrite(_with_references_hoisted(schema), _modern_node)
    return modern


def _modern_node(node: Schema, path: str) -> Schema:
    # Generators write null for a keyword that is not set. Only these two can mean null itself.
    node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
    node.pop("$schema", None)
    node.pop("$id", None)
    _update_older_drafts(node)
    if isinstance(node.get("required"), list):
        node["required"] = list(dict.fromkeys(node["required"]))
    if node.get("properties") == []:
        node["properties"] = {}  # PHP writes an empty map so.
    _replace_boolean_schemas(node)
    return node


def _update_older_drafts(node: Schema) -> None:
    # Before 2020-12, a tuple's places were a list under `items`.
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    # In draft 4, a flag made the bound beside it exclusive.
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and bound in node:
                node[exclusive] = node.pop(bound)
    # In draft 3, a property said of itself that it was required.
    if isinstance(node.get("required"), bool):
        move_to_description(node, "required")


def _replace_boolean_schemas(node: Schema) -> None:
    """`true` takes any value, as `{}` does. `false` takes none, so such a property is not offered."""
    if node.get("items") is True:
        node["items"] = {}
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if keyword in node:
            node[keyword] = [{} if schema is True else schema for schema in node[keyword]]
    properties = node.get("properties")
    if isinstance(properties, dict):
        offered = {name: schema for name, schema in properties.items() if schema is not False}
        node["properties"] = {name: {} if schema is True else schema for name, schema in offered.items()}


def _with_references_hoisted(schema: Schema) -> Schema:
    """Copy into `$defs` whatever else a reference points at, such as another property."""
    defined = schema.get("$defs") or {}
    hoisted: Schema = {}
    name_of_reference: dict[str, str] = {}

    def hoist(reference: str, target: Schema) -> None:
        name = re.sub(r"\W", "_", reference.rpartition("/")[2])
        while name in defined or name in hoisted:
            name += "_"
        name_of_reference[reference] = name
        hoisted[name] = {}  # This holds the name while the target, which may refer to itself, is copied.
        hoisted[name] = rewrite(target, repoint)

    def repoint(node: Schema, path: str) -> Schema:
        reference = str(node.get("$ref", "#"))
        name = reference.removeprefix(_DEFINITIONS)
        if reference == "#" or (name in defined and re.fullmatch(_PLAIN_NAME, name)):
            return node
        target = pointed_at(schema, reference)
        if not isinstance(target, dict):
            move_to_description(node, "$ref")
            return node
        if reference not in name_of_reference:
            hoist(reference, target)
        node["$ref"] = _DEFINITIONS + name_of_reference[reference]
        return node

    # `definitions` is the older name of `$defs`. Those of its entries that are in use get hoisted.
    result: Schema = rewrite(without(schema, "definitions"), repoint)
    if hoisted:
        result["$defs"] = (result.get("$defs") or {}) | hoisted
    return result


def pointed_at(schema: Schema, reference: str) -> Any:
    """The part of `schema` that a reference names. It is `None` for the root, and for anything outside."""
    if not reference.startswith("#/"):
        return None
    return follow(schema, unquote(reference).split("/")[1:], missing=None)


def with_root_defined(schema: Schema) -> Schema:
    """A reference to the root, which grammars cannot follow, becomes one to a copy of it in `$defs`."""
    name = "Root"
    while name in schema.get("$defs", ()):
        name += "_"

    def repoint(node: Schema, path: str) -> Schema:
        if node.get("$ref") == "#":
            node["$ref"] = _DEFINITIONS + name
        return node

    root: Schema = rewrite(schema, repoint)
    if root == schema:
        return schema
    definitions = root.pop("$defs", {})
    return {**root, "$defs": {**definitions, name: root}}


def with_references_inlined(schema: Schema) -> Schema:
    """Many chat templates never show `$defs`. A schema that recurs, or would grow huge, stays as it is."""
    inlined: dict[str, Schema] = {}
    being_inlined: list[str] = []

    def inline(node: Schema, path: str) -> Schema:
        reference = node.pop("$ref", None)
        if reference is None:
            return node
        if reference not in inlined:
            target = pointed_at(schema, reference)
            recurs = reference in being_inlined or len(being_inlined) > _MOST_INLINED_LEVELS
            if recurs or not isinstance(target, dict):
                raise Unfit(path, "recursion")
            being_inlined.append(reference)
            inlined[reference] = _within_size(rewrite(target, inline))
            being_inlined.pop()
        return both(inlined[reference], node)

    try:
        return _within_size(rewrite(without(schema, "$defs"), inline))
    except Unfit:
        return schema


def _within_size(schema: Schema) -> Schema:
    """Each level of references can double the text, so this is checked at every one."""
    if len(dumps(schema)) > _MOST_INLINED_BYTES:
        raise Unfit("#", "too much text")
    return schema


def both(first: Schema, second: Schema) -> Schema:
    """One node for a value that must fit two. Where they clash, `second` stands and `first` is described."""
    merged = first | second
    clashes = {key: value for key, value in first.items() if key in second and second[key] != value}
    if clashes.get("properties") is not None:
        merged["properties"] = dict(first["properties"])
        for name, schema in second["properties"].items():
            merged["properties"][name] = both(first["properties"].get(name, {}), schema)
    if clashes.get("required") is not None:
        merged["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    describe_further(merged, without(clashes, "properties", "required", *_ANNOTATIONS))
    return merged


def describe_further(node: Schema, constraints: Schema) -> None:
    """Add `(also: {...})` to the description, for constraints that the node's own keywords cannot hold."""
    if constraints:
        node["also"] = constraints
        move_to_description(node, "also")
