"""Structured output: a type or JSON Schema in, a validated value out."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from praval._fences import json_in, json_so_far
from praval._json import dumps, flaw_in, loads, mend
from praval._type_adapters import adapter_for
from praval.errors import InvalidRequestError, StructuredOutputError
from praval.models import ModelEvent, PartialEvent
from praval.models._validation import describe
from praval.schemas.nodes import Schema, is_only_a_sample, rewrite, with_root_inlined
from praval.schemas.validators import json_schema_checker

_WRAPPER = "value"
_WRAPPED = r'(?s)\s*\{\s*"value"\s*:(.*)\}\s*'
_ALWAYS_PARSE_BELOW = 2048


@dataclass(frozen=True, slots=True)
class Output:
    """Providers want an object at the root, so any other schema is asked for as `{"value": ...}`."""

    schema: Schema
    """What the model is asked for."""
    wrapped: bool
    check: Callable[[str | bytes], Any]
    """Gives the value of a JSON text, or raises."""
    original: Schema
    """The caller's own schema, without the wrapper."""

    def partials(self) -> "Partials":
        return Partials(self)

    def parse(self, answer: str) -> Any:
        """Raises `ValueError` with what the model should correct."""
        text = json_in(answer)
        inner = re.fullmatch(_WRAPPED, text) if self.wrapped else None
        if inner and len(loads(text)) == 1:
            text = inner[1]  # Cut out as text, since parsing and writing it again would round its numbers.
        try:
            return self.check(text)
        except ValidationError as error:
            raise ValueError(" ".join(describe(error)[:20])) from None
        except ValueError:
            raise
        except Exception as error:
            # It is not asked for again: the fault may be the validator's, and its text may hold secrets.
            raise StructuredOutputError(
                f"A validator of response_schema raised {type(error).__name__} on the answer. "
                "To have the model correct an answer, raise ValueError there."
            ) from error


def output_for(response_schema: Any) -> Output:
    try:
        if isinstance(response_schema, dict):
            return _from_schema(dumps(response_schema))
        return _from_type(response_schema, repr(response_schema))
    except Exception as error:  # Building a type's schema runs the caller's own annotations and hooks.
        cause = str(error).partition("\n")[0].rstrip(".:") or type(error).__name__
        raise InvalidRequestError(
            f"response_schema cannot be used: {cause}. "
            "Give a pydantic model, a dataclass, a TypedDict or a JSON Schema."
        ) from None


@lru_cache(maxsize=256)
def _from_type(kind: Any, spelling: str) -> Output:
    """The `spelling` parts unions that are equal but for their order."""
    if isinstance(kind, str):
        raise TypeError("it is a string")
    adapter = adapter_for(kind)
    return _output(adapter.json_schema(), adapter.validate_json)


@lru_cache(maxsize=256)
def _from_schema(written: bytes) -> Output:
    schema = loads(written)
    # People paste the whole `response_format` of OpenAI's API, which as a schema would allow anything.
    may_be_an_envelope = schema.get("type") in (None, "json_schema")
    if may_be_an_envelope and "schema" in schema:
        raise ValueError("it is an envelope; pass what is under its 'schema' key")
    if may_be_an_envelope and "json_schema" in schema:
        raise ValueError("it is an envelope; pass what is under its keys 'json_schema' and then 'schema'")
    if is_only_a_sample(schema):
        raise ValueError(
            'it has no keyword that constrains an answer; write it as in {"type": "object", "properties": '
            '{"stars": {"type": "integer"}}}'
        )
    check = json_schema_checker(schema, formats=True)
    return _output(schema, lambda text: check(_value_in(text)))


def _value_in(text: str | bytes) -> Any:
    value = loads(text)
    flaw = flaw_in(value)
    if flaw is not None:
        raise ValueError(f"It holds {flaw}.")
    return mend(value)


def _output(schema: Schema, check: Callable[[str | bytes], Any]) -> Output:
    root = with_root_inlined(schema)
    if root.get("type") == "object":
        return Output(schema, wrapped=False, check=check, original=schema)
    if "properties" in root and "type" not in root:
        return Output({"type": "object", **schema}, wrapped=False, check=check, original=schema)

    # Definitions stay at the root, where the references to them point.
    inner = rewrite(schema, _repointed)
    definitions = {key: inner.pop(key) for key in ("$id", "$defs", "definitions") if key in inner}
    inner.pop("$schema", None)
    wrapper = {"type": "object", "properties": {_WRAPPER: inner}, "required": [_WRAPPER], **definitions}
    return Output(wrapper, wrapped=True, check=check, original=schema)


def _repointed(node: Schema, path: str) -> Schema:
    """A reference into the schema must follow it down into the wrapper."""
    reference = node.get("$ref", "")
    is_pointer = reference == "#" or reference.startswith("#/")
    if is_pointer and not reference.startswith(("#/$defs/", "#/definitions/")):
        node["$ref"] = f"#/properties/{_WRAPPER}{reference[1:]}"
    return node


class Partials:
    """Adds `partial` events to a turn's deltas.

    Each parse reads the whole text so far. A long answer is therefore parsed only when it has grown by a
    sixteenth, which keeps the total work in proportion to its length.
    """

    def __init__(self, output: Output) -> None:
        self._wrapped = output.wrapped
        self._pieces: list[str] = []
        self._size = 0
        self._parsed_size = 0
        self._last: Any = None

    def add_to(self, events: list[ModelEvent]) -> None:
        for event in tuple(events):
            if event.type == "delta":
                self._pieces.append(event.delta)
                self._size += len(event.delta)
            elif event.type == "hosted_call":
                self._begin_again(events)
        has_grown = self._size - self._parsed_size > self._parsed_size // 16
        if has_grown or self._size < _ALWAYS_PARSE_BELOW:
            self.flush_to(events)

    def _begin_again(self, events: list[ModelEvent]) -> None:
        """What came before the call was a preamble, unless the provider tells of its calls at the end."""
        self.flush_to(events)
        self._pieces = []
        self._size = 0
        self._parsed_size = 0

    def flush_to(self, events: list[ModelEvent]) -> None:
        if self._size == self._parsed_size:
            return
        self._parsed_size = self._size
        text = "".join(self._pieces)
        self._pieces = [text]
        with suppress(ValueError, TypeError, KeyError):  # There is nothing to show yet.
            value = from_json(json_so_far(text), allow_partial="trailing-strings")
            if not isinstance(value, dict):
                return  # A sentence may begin with a number, a quotation or a bracket.
            value = value[_WRAPPER] if self._wrapped else value
            if value != self._last:
                self._last = value
                events.append(PartialEvent(value))
