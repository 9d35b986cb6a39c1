"""Check that each `$ref` of a JSON Schema leads to a schema in the same document."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

import jsonschema_rs

from praval.schemas.nodes import Schema, nodes

MAX_REFERENCES = 10_000

_DOCUMENT = "json-schema:///"
_CURE = "and is never fetched; move what it means to $defs"
# These apply their subschemas to the value itself, and not to a part of it.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def check_references(schema: Schema) -> None:
    """Raises `ValueError` with the place of the first bad reference."""
    found = [(node["$ref"], path) for node, path in nodes(schema) if isinstance(node.get("$ref"), str)]
    if not found:
        return
    if len(found) > MAX_REFERENCES:
        raise ValueError(f"it has more than {MAX_REFERENCES:,} references")
    targets = _targets(schema, dict(found))
    order = TopologicalSorter({reference: _in_place(target) for reference, target in targets.items()})
    try:
        order.prepare()
    except CycleError as cycle:
        raise ValueError(
            f"the reference {cycle.args[1][0]} leads back to itself for the same value"
        ) from None


def _targets(schema: Schema, places: dict[str, str]) -> dict[str, Any]:
    try:
        resolver = jsonschema_rs.Registry([(_DOCUMENT, schema)], retriever=_never_fetch).resolver(_DOCUMENT)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        outside = (path for reference, path in places.items() if not reference.startswith("#"))
        if (path := next(outside, None)) is None:
            raise ValueError(str(error)) from None
        raise ValueError(f"the reference at {path} points outside the schema, {_CURE}") from None
    resolver = resolver.lookup("#").resolver  # Relative references start from the schema's own `$id`.
    targets = {}
    for reference, path in places.items():
        try:
            targets[reference] = resolver.lookup(reference).contents
        except jsonschema_rs.ReferencingError:
            raise ValueError(f"the reference at {path} points at nothing in the schema, {_CURE}") from None
        if not isinstance(targets[reference], dict | bool):
            raise ValueError(f"the reference at {path} points at {reference}, which is not a schema")
    return targets


def _never_fetch(uri: str) -> NoReturn:
    raise ValueError("references are never fetched")


def _in_place(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for item in node:
            yield from _in_place(item)
    elif isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            yield node["$ref"]
        for keyword in _IN_PLACE:
            yield from _in_place(node.get(keyword))
