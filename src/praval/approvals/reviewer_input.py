"""Check what a reviewer types, and put it in the form that is stored."""

import getpass
from typing import Any

from praval._json import MAX_ARGUMENT_DEPTH, dumps, dumps_whole, flaw_in, loads_whole, mend, spelled
from praval.errors import InvalidRequestError
from praval.models.plain_arguments import require_text_or_none
from praval.schemas.finite import finite_schema
from praval.schemas.nodes import Schema, Unfit
from praval.schemas.reading import read_arguments
from praval.schemas.validators import json_schema_checker


def checked_edit(arguments: dict[str, Any], tool_name: str, parameters: Schema) -> dict[str, Any]:
    """A reviewer has no tool at hand, so an edit is held to the tool's stored schema."""
    plain = _plain(arguments)
    try:
        flaw = flaw_in(plain, MAX_ARGUMENT_DEPTH)
        if flaw is not None:
            raise ValueError(f"they hold {flaw}.")
        edited = mend(plain)
        if isinstance(edited, dict):
            edited = read_arguments(edited, parameters)
        check = json_schema_checker({**finite_schema(parameters), "type": "object"})
        checked: dict[str, Any] = check(edited)
    except (ValueError, Unfit) as problem:
        raise InvalidRequestError(f"Those arguments do not fit {tool_name}: {problem}") from None
    return checked


def result_text(value: Any) -> str:
    """What the model is told of a result that a person gives."""
    if isinstance(value, str):
        return mend(value)
    return dumps(spelled(_plain(value))).decode()


def reviewer_name(given: str | None) -> str:
    require_text_or_none("reviewer", given)
    try:
        return mend(given or getpass.getuser())
    except (KeyError, OSError):  # A container may run under a user id that has no name.
        return "unknown"


def _plain(value: Any) -> Any:
    """The value in the types of JSON."""
    flaw = flaw_in(value, allow_inf_nan=True)
    if flaw is not None:
        raise InvalidRequestError(f"That value holds {flaw}, so it cannot be stored. Change it.")
    try:
        return loads_whole(dumps_whole(value))
    except ValueError:
        raise InvalidRequestError(f"A {type(value).__name__} cannot be written as JSON.") from None
