"""Read an event back from the JSON that its `to_json` wrote."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, get_args, get_origin, overload

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from typing_extensions import TypeForm

from praval._fences import json_in
from praval._json import dumps_whole, loads_whole
from praval._type_adapters import adapter_for
from praval.errors import InvalidRequestError
from praval.models._strict_json import read_object, write_object
from praval.models._validation import describe, suggest
from praval.models.events import FinalEvent, ModelEvent
from praval.models.response import ModelResponse, Parsed

Written = str | bytes | bytearray | dict[str, Any]


@overload
def event_from_json(written: Written, *, response_schema: TypeForm[Parsed]) -> ModelEvent[Parsed]: ...
@overload
def event_from_json(written: Written, *, response_schema: Mapping[str, Any] | None = None) -> ModelEvent: ...
def event_from_json(written: Written, *, response_schema: Any = None) -> ModelEvent:
    """Read back an event that `to_json` wrote.

    Args:
        written: The JSON, as text, as bytes or already parsed.
        response_schema: The type that the run was given. JSON does not name your classes, so without it
            the `parsed` of a `final` event is plain JSON values.

    Returns:
        The event, as an instance of its own class.

    Raises:
        InvalidRequestError: It is not JSON, its `type` is unknown, or its fields do not fit that type.

    Example:
        ```python
        event = event_from_json(line.removeprefix("data: "), response_schema=City)
        if event.type == "final":
            print(event.response.parsed.name)
        ```
    """
    try:
        event = _event_of(read_object(written))
        if isinstance(event, FinalEvent):
            event.response.parsed = _parsed_as(response_schema, event.response)
    except RecursionError:
        raise InvalidRequestError("This event cannot be read: it is nested too deeply.") from None
    except ValueError as error:
        raise InvalidRequestError(f"This event cannot be read: {str(error).rstrip('.')}.") from None
    return event


def _event_of(fields: dict[str, Any]) -> ModelEvent:
    name = fields.pop("type", None)
    if not isinstance(name, str):
        raise ValueError("it has no `type`. Give it all that `to_json` wrote")
    if name not in _classes():
        raise ValueError(f"its type {name[:40]!r} is unknown to this version. {suggest(name, _classes())}")
    kind = _classes()[name]
    model = _model_of(kind)
    try:
        checked = model.model_validate(fields)
    except ValidationError as error:
        raise ValueError(" ".join(describe(error, model.model_fields)[:20])) from None
    event: ModelEvent = kind(**dict(checked))
    return event


@cache
def _classes() -> dict[str, Any]:
    """Each class of event, by its `type`."""
    classes = {}
    for member in get_args(ModelEvent):
        kind = get_origin(member) or member
        defaults = {field.name: field.default for field in dataclasses.fields(kind)}
        classes[str(defaults["type"])] = kind
    return classes


@cache
def _model_of(kind: Any) -> type[BaseModel]:
    """A pydantic model with an event's fields. Events check nothing themselves, so that they stay cheap."""
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        if not field.init:
            continue
        if field.default_factory is not dataclasses.MISSING:
            fields[field.name] = (field.type, Field(default_factory=field.default_factory))
        else:
            default = ... if field.default is dataclasses.MISSING else field.default
            fields[field.name] = (field.type, default)
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)
    return create_model(kind.__name__, __config__=config, **fields)


def _parsed_as(response_schema: Any, response: ModelResponse) -> Any:
    """The response's `parsed`, which is plain JSON so far, as the value that was written."""
    written = response.parsed
    # A run that paused, or that ended in calls for the caller, has no answer to convert.
    if written is None or response_schema is None or isinstance(response_schema, Mapping):
        return written
    adapter = adapter_for(response_schema)
    value = None
    misfit = None
    try:
        value = adapter.validate_json(dumps_whole(written), by_alias=False, by_name=True)
    except ValidationError as error:
        misfit = " ".join(describe(error)[:20])
    if misfit is None and _as_written(value) == written:
        return value

    # A validator that converts a value, as from dollars to cents, must not be run on its own result.
    with suppress(ValueError):
        for text in _json_of_the_answer(response.content):
            with suppress(ValidationError):
                from_the_answer = adapter.validate_json(text)
                if misfit is not None or _as_written(from_the_answer) == written:
                    return from_the_answer
    if misfit is not None:
        raise ValueError(f"its answer does not fit response_schema. {misfit}")
    return value


def _json_of_the_answer(content: str) -> Iterator[str | bytes]:
    """What the model wrote. A value that is no object was asked for inside one, under `value`."""
    text = json_in(content)
    yield text
    whole = loads_whole(text)
    if isinstance(whole, dict) and whole.keys() == {"value"}:
        yield dumps_whole(whole["value"])


def _as_written(value: Any) -> Any:
    return read_object(write_object({"parsed": value}))["parsed"]
