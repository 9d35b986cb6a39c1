"""Rewrite a schema into what each provider accepts, for an answer or for a tool's arguments.

A rewrite may leave a constraint to the description, since what a model writes is validated against the
original. It never forbids a value that the caller needs: where it would have to, it raises `Unfit`.
"""

import re
from functools import lru_cache
from typing import Any, Literal

from praval._json import dumps, loads
from praval.schemas.nodes import (
    Schema,
    Unfit,
    WireSchema,
    has_type,
    move_to_description,
    nodes,
    rewrite,
    with_root_inlined,
)
from praval.schemas.portable import modernized, with_object_root, with_references_inlined, with_root_defined

ToolDialect = Literal["openai", "anthropic", "gemini", "open", "grammar"]
"""`open` is for models whose chat template writes the schema out, on whichever host.
`grammar` is the same for a local server, which also compiles the schema."""
_TOOL_DIALECTS: dict[str | None, ToolDialect] = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "local": "grammar",
}

_UNENFORCEABLE = ("allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas")
_STRUCTURE = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "format", "pattern"),
}
_BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_LOOKS_AROUND_OR_BACK = re.compile(r"\(\?<?[=!]|\\[1-9bBk]")
_COMPILABLE_PATTERN = re.compile(r"\^(\[\^|\\\.|\((?!\?)|[\w @:/#,.|*+?)\[\]{}-])*\$", re.ASCII)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}

# The sizes that OpenAI's strict mode takes.
_MOST_LEVELS = 10
_MOST_PROPERTIES = 5000
_MOST_ENUM_VALUES = 1000
_MOST_CHARACTERS = 120_000


def for_answer(schema: Schema, dialect: str) -> WireSchema:
    return WireSchema(schema) if dialect == "plain" else _for_answer(dumps(schema), dialect)


def tool_dialect_of(table: str | None) -> ToolDialect:
    return _TOOL_DIALECTS.get(table, "open")


def for_tool(schema: Schema, dialect: ToolDialect) -> Schema:
    """Tools are never strict, so that optional arguments stay optional."""
    return _for_tool(dumps(schema), dialect)


@lru_cache(maxsize=512)
def _for_answer(written: bytes, dialect: str) -> WireSchema:
    schema = with_root_inlined(modernized(loads(written)))
    if dialect == "gemini":
        return WireSchema(rewrite(schema, _gemini))
    if dialect == "grammar":
        return WireSchema(rewrite(with_root_defined(schema), _grammar_for_answer))
    if dialect == "openai":
        try:
            return WireSchema(_strict_for_openai(schema), strict=True)
        except Unfit:
            return WireSchema(_for_tool(written, "openai"))
    if dialect == "anthropic":
        _refuse_recursion(schema)
    return WireSchema(rewrite(schema, _anthropic if dialect == "anthropic" else _cohere), strict=True)


@lru_cache(maxsize=1024)
def _for_tool(written: bytes, dialect: ToolDialect) -> Schema:
    schema = with_object_root(modernized(loads(written)))
    if dialect == "anthropic":
        return schema
    if dialect == "grammar":
        return with_references_inlined(rewrite(with_root_defined(schema), _grammar))
    schema = rewrite(schema, _with_items)
    if dialect == "open":
        return with_references_inlined(schema)
    rewritten: Schema = rewrite(schema, _gemini if dialect == "gemini" else _with_properties)
    return rewritten


def count_parameters(schema: Schema) -> dict[str, int]:
    """What Anthropic counts to bound the size of the grammar that it compiles."""
    counts = {"optional": 0, "union": 0}
    for node, _ in nodes(schema):
        counts["optional"] += len(node.get("properties", {}).keys() - node.get("required", ()))
        if "anyOf" in node or isinstance(node.get("type"), list):
            counts["union"] += 1
    return counts


def _refuse_recursion(schema: Schema) -> None:
    from graphlib import CycleError, TopologicalSorter

    def owner(path: str) -> str:
        steps = path.split("/")
        return "/".join(steps[:3]) if steps[1:2] in (["$defs"], ["definitions"]) else "#"

    references: TopologicalSorter[str] = TopologicalSorter()
    for node, path in nodes(schema):
        if target := node.get("$ref"):
            if f"{path}/".startswith(f"{target}/") and owner(path) == "#":
                raise Unfit(path, "recursion")
            if owner(target) != "#" or owner(path) != "#":
                references.add(owner(path), owner(target))
    try:
        references.prepare()
    except CycleError as cycle:
        raise Unfit(cycle.args[1][0], "recursion") from None


def _with_items(node: Schema, path: str) -> Schema:
    """OpenAI and Gemini refuse an array with no `items`, even one that has `prefixItems`."""
    if not has_type(node, "array") or isinstance(node.get("items"), dict):
        return node
    places = node.get("prefixItems", [])
    if node.get("items") is False:
        node["maxItems"] = min(node.get("maxItems", len(places)), len(places))
    is_tuple = bool(places) and node.get("maxItems") == len(places)
    # A provider that ignores `prefixItems` then still knows what the items may be.
    node["items"] = {"anyOf": places} if is_tuple else {}
    return node


def _with_properties(node: Schema, path: str) -> Schema:
    """OpenAI does not show the model an object that has no `properties`."""
    if has_type(node, "object"):
        node.setdefault("properties", {})
    return node


def _lone_reference(node: Schema, path: str) -> Schema:
    if "$ref" in node and len(node) > 1:
        if "anyOf" in node:
            raise Unfit(path, "`$ref` beside `anyOf`")
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _closed(node: Schema, path: str, bounds: set[str]) -> Schema:
    """What every dialect that constrains decoding needs. `bounds` are those that this one enforces."""
    for keyword in ("$comment", "discriminator"):
        node.pop(keyword, None)
    for keyword in ("oneOf", "allOf"):
        if keyword in node and (keyword == "oneOf" or len(node[keyword]) == 1):
            if "anyOf" in node:
                raise Unfit(path, f"`{keyword}` beside `anyOf`")
            node["anyOf"] = node.pop(keyword)
    for keyword in _UNENFORCEABLE:
        if keyword in node:
            raise Unfit(path, "a tuple" if keyword == "prefixItems" else f"`{keyword}`")
    if path == "#" and "anyOf" in node:
        raise Unfit(path, "a choice between objects")

    hints = [keyword for keyword in node if keyword not in _STRUCTURE and keyword not in bounds]
    if node.get("format", _FORMATS[0]) not in _FORMATS:
        hints.append("format")
    if _LOOKS_AROUND_OR_BACK.search(node.get("pattern", "")):
        hints.append("pattern")
    move_to_description(node, *hints)

    if "enum" in node or "const" in node:
        return _typed_by_values(node, path)
    if not node.keys() & {"type", "anyOf", "$ref", "properties"}:
        raise Unfit(path, "a value of any type")
    if "properties" in node or has_type(node, "object"):
        _close_object(node, path)
    if has_type(node, "array") and not isinstance(node.get("items"), dict):
        raise Unfit(path, "an array of untyped items")
    return node


def _close_object(node: Schema, path: str) -> None:
    if node.get("additionalProperties", "properties" not in node) is not False:
        raise Unfit(path, "an object with arbitrary keys")
    if not node.setdefault("properties", {}).keys() >= set(node.get("required", ())):
        raise Unfit(path, "a required property that has no schema")
    node.setdefault("type", "object")
    node["additionalProperties"] = False


def _values_of(node: Schema) -> list[Any]:
    return [node["const"]] if "const" in node else node.get("enum", [])


def _typed_by_values(node: Schema, path: str) -> Schema:
    kinds = list(dict.fromkeys(_JSON_TYPES.get(type(value)) for value in _values_of(node)))
    if not kinds or None in kinds:
        raise Unfit(path, "an `enum` or `const` that is not of plain values")
    node.setdefault("type", kinds[0] if len(kinds) == 1 else kinds)
    return node


def _may_be_empty_list(node: Schema) -> bool:
    has_least = node.get("minItems") or "minItems: " in node.get("description", "")
    return has_type(node, "array") and not has_least


def _require_all(node: Schema, path: str) -> None:
    """Require each optional property for which the model has a way to say "nothing"."""
    required = set(node.get("required", ()))
    for name, schema in node["properties"].items():
        options = [schema, *schema.get("anyOf", ())]
        empty = any(has_type(option, "null") or _may_be_empty_list(option) for option in options)
        defaulted = "default: " in schema.get("description", "")
        if name not in required and not empty and not defaulted:
            raise Unfit(f"{path}/properties/{name}", "an optional property with no default")
    node["required"] = list(node["properties"])


def _strict_for_openai(schema: Schema) -> Schema:
    strict: Schema = rewrite(schema, _openai_strict)
    names = [name for node, _ in nodes(strict) for name in node.get("properties", ())]
    values = [str(value) for node, _ in nodes(strict) for value in _values_of(node)]
    characters = sum(map(len, [*names, *values, *strict.get("$defs", ())]))
    if len(names) > _MOST_PROPERTIES or len(values) > _MOST_ENUM_VALUES or characters > _MOST_CHARACTERS:
        raise Unfit("#", "too many properties or values")
    if any('"' in text or "\n" in text for text in (*names, *values)):
        raise Unfit("#", "a quotation mark or a line break in a name or a value")
    return strict


def _openai_strict(node: Schema, path: str) -> Schema:
    if path.count("/properties/") > _MOST_LEVELS:
        raise Unfit(path, f"more than {_MOST_LEVELS} levels")
    if "properties" in _closed(node, path, _BOUNDS):
        _require_all(node, path)
    return _lone_reference(node, path)


def _anthropic(node: Schema, path: str) -> Schema:
    bounds = {"minItems"} if node.get("minItems", 0) <= 1 else set()
    return _lone_reference(_closed(node, path, bounds), path)


def _cohere(node: Schema, path: str) -> Schema:
    if "properties" in _closed(node, path, set()) and not node.get("required"):
        if not node["properties"]:
            raise Unfit(path, "an object with no properties")
        _require_all(node, path)
    return _lone_reference(node, path)


def _grammar(node: Schema, path: str) -> Schema:
    """llama.cpp compiles only anchored patterns with no classes such as `\\d`. Others can crash Ollama."""
    if "pattern" in node and not _COMPILABLE_PATTERN.fullmatch(node["pattern"]):
        move_to_description(node, "pattern")
    return node


def _grammar_for_answer(node: Schema, path: str) -> Schema:
    """A value of any type names them all. Ollama refuses one with no type, or takes it for an object."""
    if not node.keys() & {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "properties"}:
        node["type"] = ["string", "number", "boolean", "null", "array", "object"]
    return _grammar(node, path)


def _gemini(node: Schema, path: str) -> Schema:
    # Keywords that Gemini does not enforce stay, since the model still reads them.
    if "const" in node and type(node["const"]) in (str, int, float):
        node["enum"] = [node.pop("const")]
    node = _with_items(node, path)
    return node if "anyOf" in node else _lone_reference(node, path)
