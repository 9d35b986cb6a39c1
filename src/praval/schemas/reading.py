"""Read a model's arguments as it meant them, where the tool's JSON Schema leaves only one reading."""

from typing import Any

from praval._json import MAX_ARGUMENT_DEPTH, flaw_in, loads, mend
from praval.schemas.nodes import Schema

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def read_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """A copy in which a string that holds JSON is that JSON, wherever the schema takes it and no string.

    Nothing is validated here.
    """
    reader = _Reader(schema)
    return reader.read_object(arguments, reader.alternatives([schema]), depth=1)


class _Reader:
    """Each place in a value comes with its alternatives: the subschemas that may apply there."""

    def __init__(self, root: Schema) -> None:
        self._root = root

    def read(self, value: Any, alternatives: list[Schema], depth: int) -> Any:
        if isinstance(value, str):
            value = _decoded(value, _types_of(alternatives), depth)
        if isinstance(value, dict):
            return self.read_object(value, alternatives, depth + 1)
        if isinstance(value, list):
            return self._read_array(value, alternatives, depth + 1)
        return value

    def read_object(self, value: dict[str, Any], alternatives: list[Schema], depth: int) -> dict[str, Any]:
        fitting = [node for node in alternatives if not _names_another_variant(node, value)]
        read = {}
        for name, item in value.items():
            schemas = [_properties(node)[name] for node in fitting if name in _properties(node)]
            for node in fitting:
                if name not in _properties(node):
                    schemas += _for_other_properties(node)
            read[name] = self.read(item, self.alternatives(schemas), depth)
        return read

    def _read_array(self, value: list[Any], alternatives: list[Schema], depth: int) -> list[Any]:
        arrays = [node for node in alternatives if "array" in _types_of([node]) or _takes_anything(node)]
        positional = max((len(_leading_items(node)) for node in arrays), default=0)
        read = []
        here: list[Schema] = []
        for position, item in enumerate(value):
            if position <= positional:  # From there on, all items have the same alternatives.
                here = self.alternatives([_for_item(node, position) for node in arrays])
            read.append(self.read(item, here, depth))
        return read

    def alternatives(self, schemas: list[Any]) -> list[Schema]:
        """These schemas, with all that they refer to or combine."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)
        while waiting:
            node = waiting.pop()
            if node is True:
                node = {}
            if not isinstance(node, dict) or id(node) in found:
                continue
            found[id(node)] = node
            if "$ref" in node:
                waiting.append(self._target_of(node["$ref"]))
            for keyword in _COMBINATIONS:
                if isinstance(node.get(keyword), list):
                    waiting += node[keyword]
        return list(found.values())

    def _target_of(self, reference: Any) -> Any:
        """A reference that cannot be followed may stand for anything."""
        start, *steps = str(reference).split("/")
        if start != "#":
            return True
        node: Any = self._root
        try:
            for step in steps:
                name = step.replace("~1", "/").replace("~0", "~")
                node = node[int(name)] if isinstance(node, list) else node[name]
        except (LookupError, TypeError, ValueError):
            return True
        return node


def _decoded(text: str, types: set[str], depth: int) -> Any:
    if not types or "string" in types:
        return text
    try:
        value = loads(text)
    except ValueError:
        return text
    found = _JSON_TYPES[type(value)]
    is_wanted = found in types or (found == "integer" and "number" in types)
    if is_wanted and not flaw_in(value, MAX_ARGUMENT_DEPTH - depth):
        return mend(value)
    return text


def _types_of(alternatives: list[Schema]) -> set[str]:
    types: set[str] = set()
    for node in alternatives:
        declared = node.get("type")
        if _takes_anything(node):
            types.update(_JSON_TYPES.values())
        elif declared is not None:
            types.update(map(str, declared if isinstance(declared, list) else [declared]))
        else:
            types.update(_JSON_TYPES.get(type(choice), "string") for choice in _choices(node))
    return types


def _takes_anything(node: Schema) -> bool:
    return node.keys().isdisjoint(("type", "enum", "const", "$ref", *_COMBINATIONS))


def _choices(node: Any) -> list[Any]:
    match node:
        case {"const": only}:
            return [only]
        case {"enum": [*choices]}:
            return choices
    return []


def _properties(node: Schema) -> dict[str, Any]:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _for_other_properties(node: Schema) -> list[Any]:
    """Patterns are not matched, since one may be slow. So each of them is an alternative."""
    patterns = node.get("patternProperties")
    schemas = list(patterns.values()) if isinstance(patterns, dict) else []
    if "additionalProperties" in node:
        schemas.append(node["additionalProperties"])
    elif _takes_anything(node) and not _properties(node) and "required" not in node:
        schemas.append(True)
    return schemas


def _names_another_variant(node: Schema, value: dict[str, Any]) -> bool:
    """In a tagged union, the tag tells which member's types apply."""
    for name, schema in _properties(node).items():
        tag = value.get(name)
        choices = _choices(schema)
        if isinstance(tag, str) and choices and isinstance(choices[0], str) and tag not in choices:
            return True
    return False


def _leading_items(node: Schema) -> list[Any]:
    leading = node.get("prefixItems", node.get("items"))  # Older drafts have a list under `items`.
    return leading if isinstance(leading, list) else []


def _for_item(node: Schema, position: int) -> Any:
    leading = _leading_items(node)
    if position < len(leading):
        return leading[position]
    rest = node.get("items", True)
    return True if isinstance(rest, list) else rest
