"""Check a value against a JSON Schema, in time that grows no faster than the two of them."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs

from praval.schemas import patterns
from praval.schemas.nodes import Schema, rewrite
from praval.schemas.references import check_references

_MOST_FINDINGS = 20
_LONGEST_MESSAGE = 300

# Under its own name, older drafts would hold a pattern to JavaScript's syntax.
_PATTERN = "x-praval-pattern"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_URI_PUNCTUATION = "#/:?@!$&'()*+,;=%"

# For patternProperties, which the library matches itself. With its own syntax, `\w` takes any letter.
_KEY_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000, size_limit=2**26, syntax="engine")

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a part of a value."""


class Checker:
    """A compiled schema. Making one raises `ValueError` or `Unfit` if the schema is broken.

    It never reads a file or a URL that a schema names.
    """

    def __init__(self, schema: Schema, *, formats: bool) -> None:
        patterns.require_small(schema)
        self._schema = rewrite(schema, _prepared)
        check_references(self._schema)
        self._options: dict[str, Any] = {
            "offline": True,
            "validate_formats": formats,
            "formats": _added_formats(),
            "pattern_options": _KEY_PATTERNS,
            "keywords": {_PATTERN: patterns.PatternKeyword, "uniqueItems": _UniqueItemsKeyword},
        }
        try:
            self._validator = jsonschema_rs.validator_for(self._schema, **self._options)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"{error.message} at {_written(tuple(error.instance_path))}") from None

    def check(self, value: Any) -> Any:
        """Gives back a valid value. Raises `ValueError` with what to correct in another."""
        with patterns.limited_matching():
            valid = self._validator.is_valid(value)
        if valid:
            return value
        with patterns.limited_matching():
            findings = list(islice(self._findings(value), _MOST_FINDINGS))
        raise ValueError(" ".join(findings) or "$: the value does not fit the schema.")

    def _findings(self, value: Any) -> Iterator[str]:
        """A sentence for each thing that is wrong. Each reference is followed once for each place.

        Left to itself, the library lists its errors along every way that leads to a place, and in a
        recursive union their number doubles with each level.
        """
        # Each entry is the pointer to a subschema, a place in the value, and the part that is there.
        waiting: list[tuple[str, Place, Any]] = [("#", (), value)]
        followed: set[tuple[str, Place]] = set()
        while waiting:
            pointer, start, part = waiting.pop()
            further = []
            for error in self._shallow_validators[pointer].iter_errors(part):
                place = (*start, *error.instance_path)
                if error.kind.name not in _REFERENCES:
                    # The message starts with the value, which may be huge, and ends with what is wrong.
                    yield f"{_written(place)}: {error.message[-_LONGEST_MESSAGE:]}."
                    continue
                target = error.message
                if (target, place) not in followed:
                    followed.add((target, place))
                    further.append((target, place, error.instance))
            waiting += reversed(further)  # So they are popped in the order of the value.

    @cached_property
    def _shallow_validators(self) -> jsonschema_rs.ValidatorMap:
        """A validator for each subschema, by its pointer, that does not explain what lies behind a reference.

        A reference that fails is one error, whose message is the pointer to its target.
        """
        validators = jsonschema_rs.validator_map_for(self._schema, **self._options)
        known_pointers = validators.keys()
        pointers = {unquote(pointer): pointer for pointer in known_pointers}

        class ReferenceKeyword:
            def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
                self._pointer = pointers.get(unquote(value))

            def validate(self, instance: Any) -> None:
                if self._pointer is not None and not validators[self._pointer].is_valid(instance):
                    raise ValueError(self._pointer)

        keywords = self._options["keywords"] | dict.fromkeys(_REFERENCES, ReferenceKeyword)
        options = self._options | {"keywords": keywords}
        return jsonschema_rs.validator_map_for(self._schema, **options)


class _UniqueItemsKeyword:
    """`uniqueItems` in linear time. The library's own compares each pair of very large integers."""

    def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
        self._is_required = value is True

    def validate(self, instance: Any) -> None:
        if not self._is_required or not isinstance(instance, list):
            return
        first_places: dict[str, int] = {}
        for place, item in enumerate(instance):
            first = first_places.setdefault(_canonical(item), place)
            if first != place:
                raise ValueError(f"the array has non-unique items, at {first} and {place}")


def _canonical(value: Any) -> str:
    """The same text for values that JSON Schema holds equal: 1 and 1.0 are, but 1 and true are not."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def _prepared(node: Schema, path: str) -> Schema:
    """Hand `pattern` to our own keyword, and mend what the library would refuse for its form alone."""
    if isinstance(node.get("pattern"), str):
        try:
            patterns.compiled(node["pattern"])
        except ValueError as error:
            raise ValueError(f"the pattern at {path} is not valid: {error}") from None
        node[_PATTERN] = node.pop("pattern")
    for keyword in ("$ref", "$id"):
        if isinstance(node.get(keyword), str):
            # Generators write names such as `Page[User]` into these as they are.
            node[keyword] = quote(node[keyword], safe=_URI_PUNCTUATION)
    if isinstance(node.get("$schema"), str) and not _is_known_draft(node["$schema"]):
        del node["$schema"]  # The library would want to fetch it. Without it, the latest draft applies.
    return node


def _is_known_draft(uri: str) -> bool:
    try:
        jsonschema_rs.validator_for({"$schema": uri}, offline=True)
    except ValueError:
        return False
    return True


@cache
def _added_formats() -> dict[str, Callable[[str], bool]]:
    """The formats that came with draft 2019-09. Schemas that name an older draft use them too."""
    return {
        name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid
        for name in ("uuid", "duration")
    }


def _written(place: Place) -> str:
    """Such as `$.items[2].name`."""
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
