"""Read a model's arguments as it meant them, where the tool's JSON Schema leaves only one reading.

Models often write `"5"` for a number, or a whole list as a string of JSON.
"""

from typing import Any

from praval._json import MAX_ARGUMENT_DEPTH, flaw_in, loads, mend
from praval.schemas.nodes import JSON_TYPES, Schema, follow

_COMBINATIONS = ("anyOf", "oneOf", "allOf")
# This is how JSON Schema writes the schema that takes any value.
_ANYTHING = True


def read_arguments(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """A copy in which a string that holds JSON is that JSON, wherever the schema takes it and no string.

    Nothing is validated here.
    """
    reader = _ArgumentReader(schema)
    return reader.read_object(arguments, reader.alternatives([schema]), depth=1)


class _ArgumentReader:
    """Walks a value and its schema together.

    Each place in the value comes with its alternatives: the subschemas that may apply there. Where it is
    unsure it takes more of them, which makes a string more likely to stay a string.
    """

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
        result = {}
        for name, item in value.items():
            schemas = [schema for node in fitting for schema in _schemas_for_property(node, name)]
            result[name] = self.read(item, self.alternatives(schemas), depth)
        return result

    def _read_array(self, value: list[Any], alternatives: list[Schema], depth: int) -> list[Any]:
        arrays = [node for node in alternatives if "array" in _types_of([node])]
        most_leading_items = max((len(_leading_items(node)) for node in arrays), default=0)
        result = []
        of_item: list[Schema] = []
        for position, item in enumerate(value):
            if position <= most_leading_items:  # From there on, all items have the same alternatives.
                of_item = self.alternatives([_schema_for_item(node, position) for node in arrays])
            result.append(self.read(item, of_item, depth))
        return result

    def alternatives(self, schemas: list[Any]) -> list[Schema]:
        """These schemas, with all that they refer to or combine."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)
        while waiting:
            node = waiting.pop()
            if node is _ANYTHING:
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
            return _ANYTHING
        return follow(self._root, steps, missing=_ANYTHING)


def _decoded(text: str, wanted_types: set[str], depth: int) -> Any:
    """The JSON in `text` if that is of a wanted type and a string is not. Otherwise the text as it is."""
    if not wanted_types or "string" in wanted_types:
        return text
    try:
        value = loads(text)
    except ValueError:
        return text
    its_type = JSON_TYPES[type(value)]
    is_wanted = its_type in wanted_types or (its_type == "integer" and "number" in wanted_types)
    # What was hidden in a string has passed none of the checks that arguments get when they are parsed.
    if is_wanted and not flaw_in(value, MAX_ARGUMENT_DEPTH - depth):
        return mend(value)
    return text


def _types_of(alternatives: list[Schema]) -> set[str]:
    """The JSON types that any of the alternatives takes."""
    types: set[str] = set()
    for node in alternatives:
        declared = node.get("type")
        if _takes_anything(node):
            types.update(JSON_TYPES.values())
        elif isinstance(declared, list):
            types.update(map(str, declared))
        elif declared is not None:
            types.add(str(declared))
        else:
            types.update(JSON_TYPES.get(type(choice), "string") for choice in _choices(node))
    return types


def _takes_anything(node: Schema) -> bool:
    return node.keys().isdisjoint(("type", "enum", "const", "$ref", *_COMBINATIONS))


def _choices(node: Any) -> list[Any]:
    """The values that the node lists as the only ones it takes."""
    match node:
        case {"const": only}:
            return [only]
        case {"enum": [*choices]}:
            return choices
    return []


def _properties(node: Schema) -> dict[str, Any]:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _schemas_for_property(node: Schema, name: str) -> list[Any]:
    properties = _properties(node)
    if name in properties:
        return [properties[name]]
    # Patterns are not matched, since one may be slow. So each of them is an alternative.
    patterns = node.get("patternProperties")
    schemas = list(patterns.values()) if isinstance(patterns, dict) else []
    if "additionalProperties" in node:
        schemas.append(node["additionalProperties"])
    elif _takes_anything(node) and not properties and "required" not in node:
        schemas.append(_ANYTHING)  # The node says nothing at all, so neither about what is inside.
    return schemas


def _names_another_variant(node: Schema, value: dict[str, Any]) -> bool:
    """In a tagged union, the tag tells which member's types apply."""
    for name, schema in _properties(node).items():
        tag = value.get(name)
        choices = _choices(schema)
        is_a_tag = isinstance(tag, str) and bool(choices) and isinstance(choices[0], str)
        if is_a_tag and tag not in choices:
            return True
    return False


def _leading_items(node: Schema) -> list[Any]:
    """The schemas of a tuple's places."""
    leading = node.get("prefixItems", node.get("items"))  # Older drafts have a list under `items`.
    return leading if isinstance(leading, list) else []


def _schema_for_item(node: Schema, position: int) -> Any:
    leading = _leading_items(node)
    if position < len(leading):
        return leading[position]
    rest = node.get("items", _ANYTHING)
    return _ANYTHING if isinstance(rest, list) else rest
