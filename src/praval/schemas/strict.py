"""The subsets of JSON Schema that OpenAI, Anthropic and Cohere can enforce while a model writes.

Each `for_` function takes a `modernized` schema, and raises `Unfit` if the subset cannot hold it.
"""

import re
from collections.abc import Container
from graphlib import CycleError, TopologicalSorter
from typing import Any

from praval.schemas.nodes import JSON_TYPES, Schema, Unfit, has_type, move_to_description, nodes, rewrite

# All three enforce these.
_STRUCTURE = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "format", "pattern"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# None enforces these, and they cannot be left to the description, since they decide the value's shape.
_UNENFORCEABLE = ("allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas")
_LOOKS_AROUND_OR_BACK = r"\(\?<?[=!]|\\[1-9bBk]"

# What OpenAI's strict mode enforces besides, and the sizes that it takes.
_OPENAI_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
_MOST_LEVELS = 10
_MOST_PROPERTIES = 5000
_MOST_ENUM_VALUES = 1000
_MOST_CHARACTERS = 120_000


def for_openai(schema: Schema) -> Schema:
    """OpenAI also wants every property to be required, and limits the schema's size."""
    strict: Schema = rewrite(schema, _openai_node)
    names = [name for node, _ in nodes(strict) for name in node.get("properties", ())]
    values = [str(value) for node, _ in nodes(strict) for value in _values_of(node)]
    characters = sum(len(text) for text in (*names, *values, *strict.get("$defs", ())))
    if len(names) > _MOST_PROPERTIES or len(values) > _MOST_ENUM_VALUES or characters > _MOST_CHARACTERS:
        raise Unfit("#", "too many properties or values")
    if any('"' in text or "\n" in text for text in (*names, *values)):
        raise Unfit("#", "a quotation mark or a line break in a name or a value")
    return strict


def for_anthropic(schema: Schema) -> Schema:
    """Anthropic takes optional properties, but no recursion."""
    _refuse_recursion(schema)
    strict: Schema = rewrite(schema, _anthropic_node)
    return strict


def for_cohere(schema: Schema) -> Schema:
    """Cohere wants each object to have at least one required property."""
    strict: Schema = rewrite(schema, _cohere_node)
    return strict


def with_lone_reference(node: Schema, path: str) -> Schema:
    """Providers refuse a keyword beside `$ref`, but take it beside an `anyOf` that holds the reference."""
    if "$ref" in node and len(node) > 1:
        if "anyOf" in node:
            raise Unfit(path, "`$ref` beside `anyOf`")
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _openai_node(node: Schema, path: str) -> Schema:
    if path.count("/properties/") > _MOST_LEVELS:
        raise Unfit(path, f"more than {_MOST_LEVELS} levels")
    _make_enforceable(node, path, _OPENAI_BOUNDS)
    if "properties" in node:
        _require_all_properties(node, path)
    return with_lone_reference(node, path)


def _anthropic_node(node: Schema, path: str) -> Schema:
    # The only bound that Anthropic enforces is a `minItems` of 0 or 1.
    bounds = ["minItems"] if node.get("minItems", 0) <= 1 else []
    _make_enforceable(node, path, bounds)
    return with_lone_reference(node, path)


def _cohere_node(node: Schema, path: str) -> Schema:
    _make_enforceable(node, path, bounds=[])
    if "properties" in node and not node.get("required"):
        if not node["properties"]:
            raise Unfit(path, "an object with no properties")
        _require_all_properties(node, path)
    return with_lone_reference(node, path)


def _make_enforceable(node: Schema, path: str, bounds: Container[str]) -> None:
    """Change the node as all three need. `bounds` are the further keywords that this provider enforces."""
    node.pop("$comment", None)
    node.pop("discriminator", None)
    _keep_only_any_of(node, path)
    _describe_what_is_not_enforced(node, bounds)

    if "enum" in node or "const" in node:
        _take_type_from_values(node, path)
        return
    if node.keys().isdisjoint(("type", "anyOf", "$ref", "properties")):
        raise Unfit(path, "a value of any type")
    if "properties" in node or has_type(node, "object"):
        _close_object(node, path)
    if has_type(node, "array") and not isinstance(node.get("items"), dict):
        raise Unfit(path, "an array of untyped items")


def _keep_only_any_of(node: Schema, path: str) -> None:
    """Of the ways to combine subschemas, only `anyOf` is enforced, and not at the root."""
    if "oneOf" in node:
        _rename_to_any_of(node, "oneOf", path)
    if "allOf" in node and len(node["allOf"]) == 1:
        _rename_to_any_of(node, "allOf", path)
    for keyword in _UNENFORCEABLE:
        if keyword in node:
            raise Unfit(path, "a tuple" if keyword == "prefixItems" else f"`{keyword}`")
    if path == "#" and "anyOf" in node:
        raise Unfit(path, "a choice between objects")


def _rename_to_any_of(node: Schema, keyword: str, path: str) -> None:
    if "anyOf" in node:
        raise Unfit(path, f"`{keyword}` beside `anyOf`")
    node["anyOf"] = node.pop(keyword)


def _describe_what_is_not_enforced(node: Schema, bounds: Container[str]) -> None:
    keywords = [keyword for keyword in node if keyword not in _STRUCTURE and keyword not in bounds]
    if "format" in node and node["format"] not in _FORMATS:
        keywords.append("format")
    if "pattern" in node and re.search(_LOOKS_AROUND_OR_BACK, node["pattern"]):
        keywords.append("pattern")
    move_to_description(node, *keywords)


def _values_of(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])


def _take_type_from_values(node: Schema, path: str) -> None:
    types = list(dict.fromkeys(JSON_TYPES[type(value)] for value in _values_of(node)))
    if not types or "array" in types or "object" in types:
        raise Unfit(path, "an `enum` or `const` that is not of plain values")
    node.setdefault("type", types[0] if len(types) == 1 else types)


def _close_object(node: Schema, path: str) -> None:
    """Forbid other properties than the listed ones, unless the schema is meant to take them."""
    if "additionalProperties" in node:
        takes_other_keys = node["additionalProperties"] is not False
    else:
        takes_other_keys = "properties" not in node
    if takes_other_keys:
        raise Unfit(path, "an object with arbitrary keys")
    properties = node.setdefault("properties", {})
    if any(name not in properties for name in node.get("required", ())):
        raise Unfit(path, "a required property that has no schema")
    node.setdefault("type", "object")
    node["additionalProperties"] = False


def _require_all_properties(node: Schema, path: str) -> None:
    """An optional property can be required only if the model need not then make a value up."""
    required = set(node.get("required", ()))
    for name, schema in node["properties"].items():
        if name not in required and not _can_say_nothing(schema):
            raise Unfit(f"{path}/properties/{name}", "an optional property with no default")
    node["required"] = list(node["properties"])


def _can_say_nothing(node: Schema) -> bool:
    """Whether the value may be null, an empty list or a default.

    The node has been rewritten already, so keywords that are not enforced are found in its description.
    """
    if "default: " in node.get("description", ""):
        return True
    options = [node, *node.get("anyOf", ())]
    return any(has_type(option, "null") or _may_be_an_empty_list(option) for option in options)


def _may_be_an_empty_list(node: Any) -> bool:
    if not has_type(node, "array"):
        return False
    has_least_length = node.get("minItems") or "minItems: " in node.get("description", "")
    return not has_least_length


def _refuse_recursion(schema: Schema) -> None:
    """Raise if the root or a definition refers to itself, directly or through others."""
    references: TopologicalSorter[str] = TopologicalSorter()
    for node, path in nodes(schema):
        target = node.get("$ref")
        if not target:
            continue
        source_owner = _owner_of(path)
        target_owner = _owner_of(target)
        points_at_an_ancestor = f"{path}/".startswith(f"{target}/")
        if source_owner == "#" and points_at_an_ancestor:
            raise Unfit(path, "recursion")
        if source_owner != "#" or target_owner != "#":
            references.add(source_owner, target_owner)
    try:
        references.prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise Unfit(cycle[0], "recursion") from None


def _owner_of(path: str) -> str:
    """The path of the definition that `path` lies in, or else that of the root."""
    steps = path.split("/")
    if len(steps) > 1 and steps[1] in ("$defs", "definitions"):
        return "/".join(steps[:3])
    return "#"
