"""Walk and edit a JSON Schema."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Schema = dict[str, Any]
Rule = Callable[[Schema, str], Schema]

MAX_SCHEMA_DEPTH = 64
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_NESTED = (
    *("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalItems", "additionalProperties"),
    *("contains", "not", "if", "then", "else", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
)


class Unfit(Exception):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"{what} at {path}")


@dataclass(frozen=True, slots=True)
class WireSchema:
    schema: Schema
    strict: bool = False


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


def has_type(node: Any, name: str) -> bool:
    if not isinstance(node, dict):
        return False
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def move_to_description(node: Schema, *keywords: str) -> None:
    """The model still reads a constraint that the provider would refuse as a keyword."""
    moved = [f"{keyword}: {json.dumps(node.pop(keyword))}" for keyword in keywords if keyword in node]
    if moved:
        node["description"] = f"{node.get('description', '')} ({', '.join(moved)})".lstrip()
