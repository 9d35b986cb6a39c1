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
    _refuse_endless_checks(_targets(schema, dict(found)))


def _targets(schema: Schema, path_of_reference: dict[str, str]) -> dict[str, Any]:
    """The subschema that each reference leads to."""
    try:
        registry = jsonschema_rs.Registry([(_DOCUMENT, schema)], retriever=_never_fetch)
        resolver = registry.resolver(_DOCUMENT)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        for reference, path in path_of_reference.items():
            if not reference.startswith("#"):
                raise ValueError(f"the reference at {path} points outside the schema, {_CURE}") from None
        raise ValueError(str(error)) from None
    resolver = resolver.lookup("#").resolver  # Relative references start from the schema's own `$id`.

    targets = {}
    for reference, path in path_of_reference.items():
        try:
            target = resolver.lookup(reference).contents
        except jsonschema_rs.ReferencingError:
            raise ValueError(f"the reference at {path} points at nothing in the schema, {_CURE}") from None
        if not isinstance(target, dict | bool):
            raise ValueError(f"the reference at {path} points at {reference}, which is not a schema")
        targets[reference] = target
    return targets


def _never_fetch(uri: str) -> NoReturn:
    """A schema may come from an MCP server or a row of input, and must not make us read a file or a URL."""
    raise ValueError("references are never fetched")


def _refuse_endless_checks(targets: dict[str, Any]) -> None:
    """Recursion is fine if it goes down into the value. If it stays at one place, a check would never end."""
    leads_to = {reference: _references_in_place(target) for reference, target in targets.items()}
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise ValueError(f"the reference {cycle[0]} leads back to itself for the same value") from None


def _references_in_place(node: Any) -> Iterator[str]:
    """The references that `node` applies to the very value that it is given."""
    if isinstance(node, list):
        for item in node:
            yield from _references_in_place(item)
    elif isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            yield node["$ref"]
        for keyword in _IN_PLACE:
            yield from _references_in_place(node.get(keyword))
