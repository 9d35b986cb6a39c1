"""Rewrite a JSON Schema into what each provider accepts.

A rewrite may leave a constraint to the description, since every answer is validated against the original.
It never forbids a value that the caller needs: where it would have to, it raises `Unfit`.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from praval._json import dumps, loads

Schema = dict[str, Any]
Rule = Callable[[Schema, str], Schema]

MAX_SCHEMA_DEPTH = 64
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (
    *("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties", "contains"),
    *("not", "if", "then", "else", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)
_UNENFORCEABLE = ("allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas")
_HINTS = ("default", "examples", "uniqueItems", "contains", "minContains", "maxContains", "propertyNames")
_COUNTS = ("minProperties", "maxProperties", "dependentRequired")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class Unfit(Exception):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"{what} at {path}")


@dataclass(frozen=True, slots=True)
class WireSchema:
    schema: Schema
    strict: bool = False


def for_dialect(schema: Schema, dialect: str) -> WireSchema:
    return WireSchema(schema) if dialect == "plain" else _rewritten(dumps(schema), dialect)


@lru_cache(maxsize=512)
def _rewritten(written: bytes, dialect: str) -> WireSchema:
    schema = with_root_inlined(loads(written))
    if dialect == "gemini":
        return WireSchema(rewrite(schema, _gemini))
    if dialect == "openai":
        try:
            strict = rewrite(schema, _openai_strict)
        except Unfit:
            return WireSchema(schema)
        fits = "anyOf" not in strict and sum(len(n.get("properties", ())) for n, _ in nodes(strict)) <= 5000
        return WireSchema(strict, strict=True) if fits else WireSchema(schema)
    if dialect == "anthropic":
        _refuse_recursion(schema)
    return WireSchema(rewrite(schema, _anthropic if dialect == "anthropic" else _cohere), strict=True)


def rewrite(schema: Any, rule: Rule, path: str = "#", depth: int = 0) -> Any:
    """A copy with `rule` applied to each subschema, leaves first. Property names are never keywords."""
    if isinstance(schema, list):
        return [rewrite(item, rule, f"{path}/{index}", depth + 1) for index, item in enumerate(schema)]
    if not isinstance(schema, dict):
        return schema
    if depth > MAX_SCHEMA_DEPTH:
        raise Unfit(path[:80] + "...", f"nesting deeper than {MAX_SCHEMA_DEPTH} levels")
    node = dict(schema)
    for keyword, value in schema.items():
        here = f"{path}/{keyword}"
        if keyword in _NAMED and isinstance(value, dict):
            node[keyword] = {name: rewrite(s, rule, f"{here}/{name}", depth + 1) for name, s in value.items()}
        elif keyword in _NESTED:
            node[keyword] = rewrite(value, rule, here, depth + 1)
    return rule(node, path)


def nodes(schema: Schema) -> Iterator[tuple[Schema, str]]:
    found: list[tuple[Schema, str]] = []

    def note(node: Schema, path: str) -> Schema:
        found.append((node, path))
        return node

    rewrite(schema, note)
    return iter(found)


def with_root_inlined(schema: Schema) -> Schema:
    """A recursive model's schema is only a reference to its own definition, but providers want an object."""
    match str(schema.get("$ref", "")).split("/"):
        case ["#", section, name] if isinstance(schema.get(section, {}).get(name), dict):
            return {**schema[section][name], **{key: v for key, v in schema.items() if key != "$ref"}}
    return schema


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


def _to_description(node: Schema, *keywords: str) -> None:
    if moved := [f"{keyword}: {json.dumps(node.pop(keyword))}" for keyword in keywords if keyword in node]:
        node["description"] = f"{node.get('description', '')} ({', '.join(moved)})".lstrip()


def _lone_reference(node: Schema, path: str) -> Schema:
    if "$ref" in node and len(node) > 1:
        if "anyOf" in node:
            raise Unfit(path, "`$ref` beside `anyOf`")
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _closed(node: Schema, path: str) -> Schema:
    """What every dialect that constrains decoding needs."""
    for keyword in ("$schema", "$comment", "discriminator"):
        node.pop(keyword, None)
    for keyword in ("oneOf", "allOf"):
        if keyword in node and (keyword == "oneOf" or len(node[keyword]) == 1):
            if "anyOf" in node:
                raise Unfit(path, f"`{keyword}` beside `anyOf`")
            node["anyOf"] = node.pop(keyword)
    for keyword in _UNENFORCEABLE:
        if keyword in node:
            raise Unfit(path, "a tuple" if keyword == "prefixItems" else f"`{keyword}`")
    if "enum" in node or "const" in node:
        return node
    if not node.keys() & {"type", "anyOf", "$ref", "properties"}:
        raise Unfit(path, "a value of any type")
    if "properties" in node or _has_type(node, "object"):
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise Unfit(path, "an object with arbitrary keys")
        if not node.get("properties", {}).keys() >= set(node.get("required", ())):
            raise Unfit(path, "a required property that has no schema")
        node["additionalProperties"] = False
    if _has_type(node, "array") and not isinstance(node.get("items"), dict):
        raise Unfit(path, "an array of untyped items")
    if node.get("format", _FORMATS[0]) not in _FORMATS:
        _to_description(node, "format")
    if any(look in node.get("pattern", "") for look in ("(?=", "(?!", "(?<=", "(?<!")):
        _to_description(node, "pattern")
    return node


def _has_type(node: Any, name: str) -> bool:
    if not isinstance(node, dict):
        return False
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def _require_all(node: Schema, path: str) -> None:
    """Require each optional property for which the model has a way to say "nothing"."""
    required = set(node.get("required", ()))
    for name, schema in node["properties"].items():
        options = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
        empty = any(_has_type(option, "null") or _has_type(option, "array") for option in options)
        defaulted = bool(options) and "(default: " in schema.get("description", "")
        if name not in required and not empty and not defaulted:
            raise Unfit(f"{path}/properties/{name}", "an optional property with no default")
    node["required"] = list(node["properties"])


def _openai_strict(node: Schema, path: str) -> Schema:
    if path.count("/properties/") > 10:
        raise Unfit(path, "more than 10 levels")
    _to_description(node, *_HINTS, *_COUNTS)
    if "properties" in _closed(node, path):
        _require_all(node, path)
    return _lone_reference(node, path)


def _anthropic(node: Schema, path: str) -> Schema:
    bounds = [name for name in _BOUNDS if name != "minItems" or node.get(name, 0) > 1]
    _to_description(node, *_HINTS, *_COUNTS, *bounds)
    return _lone_reference(_closed(node, path), path)


def _cohere(node: Schema, path: str) -> Schema:
    _to_description(node, *_HINTS, *_COUNTS, *_BOUNDS)
    if "properties" in _closed(node, path) and not node.get("required"):
        _require_all(node, path)
    return _lone_reference(node, path)


def _gemini(node: Schema, path: str) -> Schema:
    # Keywords that Gemini does not enforce stay, since the model still reads them.
    node.pop("$schema", None)
    if "const" in node and type(node["const"]) in (str, int, float):
        node["enum"] = [node.pop("const")]
    return node if "anyOf" in node else _lone_reference(node, path)
