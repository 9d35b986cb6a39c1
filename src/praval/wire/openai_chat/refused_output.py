"""Groq checks what its model wrote and, if that is wrong, sends an error in place of the answer.

Other providers hand such output over, and the run tells the model what was wrong with it. So it is taken
out of the error, and goes through our own validation and approval like any other turn.
"""

import re
from collections.abc import Container, Iterable
from typing import Any

from praval._json import Json, dumps, loads
from praval.errors import InvalidResponseError
from praval.models import ModelRequest, ModelResponse
from praval.schemas.validators import json_schema_checker
from praval.wire.checked import CheckedRequest
from praval.wire.complaint import Complaint
from praval.wire.turn import Turn

_BAD_CALL = ("tool_use_failed", "output_parse_failed")
_BAD_JSON = "json_validate_failed"
_OUT_OF_TOKENS = "max completion tokens reached"
_NAME_IN_TEXT = r'(?:<function=|"name": ?")([\w-]{1,64})'
_NO_NAME = "unreadable_call"
_NOTHING_FITS: Json = {"not": {}}


def take_refused_output(body: Any, turn: Turn, checked: CheckedRequest) -> bool:
    """Finish the turn with the output that the error `body` refuses. Gives `False` for any other error."""
    complaint = Complaint(body)
    request = checked.request
    code = next((label for label in complaint.labels if label in (*_BAD_CALL, _BAD_JSON)), None)
    if code is None or not _was_asked_for(code, request):
        return False
    if not all(any(call.parts) for call in turn.calls):
        return False  # A streamed call whose arguments had not begun would pass for one that takes none.

    written = _refused_text(complaint)
    if code == _BAD_JSON and (_OUT_OF_TOKENS in written or _OUT_OF_TOKENS in complaint.text):
        turn.finished(code, {code: "length"})
        return True
    if code == _BAD_JSON or "did not call a tool" in complaint.text:
        _add_unseen_text(turn, written)
    else:
        _add_unseen_calls(turn, written, request)
    turn.finished(code, {code: "stop"})
    return True


def check_handed_over(answer: ModelResponse, specs: Iterable[Any], own: Container[str]) -> None:
    """Raise if a call that Groq refused would reach the caller, and does not fit its tool.

    `specs` are all the request's tools, and `own` names those that we run. Calls to the others go to the
    caller unchecked, who relies on the provider to have checked them.
    """
    if answer.raw_finish_reason not in _BAD_CALL:
        return
    schemas = {spec.name: spec.parameters for spec in specs}
    for call in answer.tool_calls:
        if call.name in own:
            continue
        is_unusable = call.name not in schemas or call.malformed_arguments is not None
        if own and is_unusable:
            continue  # There will be a round, which tells the model of an unknown name or broken JSON.
        try:
            check = json_schema_checker(schemas.get(call.name, _NOTHING_FITS))
            check(call.arguments)
        except ValueError as error:
            raise InvalidResponseError(
                f"{answer.provider} refused the model's call to {call.name!r}, which does not fit: {error}",
                code=answer.raw_finish_reason,
            ) from None


def _was_asked_for(code: str, request: ModelRequest) -> bool:
    """Whether the request allowed the kind of output that was refused. Only then can the model mend it."""
    if code == _BAD_JSON:
        return request.response_schema is not None
    return bool(request.tools) and request.tool_choice != "none"


def _refused_text(complaint: Complaint) -> str:
    for layer in complaint.layers:
        if written := layer.get("failed_generation"):
            return written if isinstance(written, str) else dumps(written).decode()
    return ""


def _add_unseen_text(turn: Turn, written: str) -> None:
    """A stream may already have brought some of it, or all."""
    seen = str(turn.text)
    if written.startswith(seen):
        turn.add_text(written.removeprefix(seen))


def _add_unseen_calls(turn: Turn, written: str, request: ModelRequest) -> None:
    calls = _calls_in(written)
    if not calls:
        # Nothing is guessed from broken text. Arguments that are no JSON never run, and the model is told.
        turn.add_call(None, _likely_name(written, request), f"(not readable as a call) {written}")
        return
    streamed = [call.closed() for call in turn.calls]
    for name, arguments in calls:
        if not any(call.name == name and call.arguments == arguments for call in streamed):
            turn.add_call(None, name, dumps(arguments).decode())


def _calls_in(written: str) -> list[tuple[str, Json]]:
    """The names and arguments, if the text is the JSON of one call or of a list of them."""
    try:
        value = loads(written)
        entries = value if isinstance(value, list) else [value]
        return [_name_and_arguments(entry) for entry in entries]
    except (ValueError, TypeError, KeyError):
        return []


def _name_and_arguments(entry: Any) -> tuple[str, Json]:
    name = entry["name"]
    arguments = entry["arguments"] if "arguments" in entry else entry["parameters"]  # Llama's word for them.
    if isinstance(arguments, str):
        arguments = loads(arguments)
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("this is not a call")
    return name, arguments


def _likely_name(written: str, request: ModelRequest) -> str:
    """The tool that an unreadable call was probably meant for."""
    if request.tool_choice not in (None, "auto", "required"):
        return str(request.tool_choice)
    named = re.search(_NAME_IN_TEXT, written)
    return named[1] if named else _NO_NAME
