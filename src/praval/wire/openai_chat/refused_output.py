"""Groq checks what its model wrote and, if that is wrong, sends an error in place of the answer.

Other providers hand such output over, and the run tells the model what was wrong with it. So it is taken
out of the error, and goes through our own validation and approval like any other turn.
"""

import re
from collections.abc import Container, Iterable
from typing import Any

from praval._json import dumps, loads
from praval.errors import InvalidResponseError
from praval.models import ModelResponse
from praval.wire.checked import CheckedRequest
from praval.wire.failures import Complaint
from praval.wire.turn import Turn

_BAD_CALL = ("tool_use_failed", "output_parse_failed")
_BAD_JSON = "json_validate_failed"
_OUT_OF_TOKENS = "max completion tokens reached"
_NAME_IN_TEXT = r'(?:<function=|"name": ?")([\w-]{1,64})'
_NO_NAME = "unreadable_call"


def take_refused_output(body: Any, turn: Turn, call: CheckedRequest) -> bool:
    """Finish the turn with the output that the error `body` refuses. Gives `False` for any other error."""
    complaint = Complaint(body)
    request = call.request
    code = next((label for label in complaint.labels if label in (*_BAD_CALL, _BAD_JSON)), None)
    if code is None or not all(any(earlier.parts) for earlier in turn.calls):
        return False  # A call whose arguments had not begun would pass for one that takes none.
    written = _written(complaint)

    if code == _BAD_JSON:
        if request.response_schema is None:
            return False
        if _OUT_OF_TOKENS in written or _OUT_OF_TOKENS in complaint.text:
            turn.finished(code, {code: "length"})
            return True
        _add_unseen_text(turn, written)
    elif not request.tools or request.tool_choice == "none":
        return False
    elif "did not call a tool" in complaint.text:
        _add_unseen_text(turn, written)
    else:
        _add_calls(turn, written, call)
    turn.finished(code, {code: "stop"})
    return True


def check_handed_over(answer: ModelResponse, specs: Iterable[Any], own: Container[str]) -> None:
    """Calls to tools other than our `own` go to the caller unchecked, which a refused one must not."""
    if answer.raw_finish_reason not in _BAD_CALL:
        return
    from praval.schemas.typed import json_schema_checker

    schemas = {spec.name: spec.parameters for spec in specs}
    for call in answer.tool_calls:
        # With tools of our own there is a round, which tells the model of an unknown name or broken JSON.
        is_ours_to_refuse = call.name not in schemas or call.malformed_arguments is not None
        if call.name in own or (own and is_ours_to_refuse):
            continue
        try:
            json_schema_checker(schemas.get(call.name, {"not": {}}))(call.arguments)
        except ValueError as error:
            message = (
                f"{answer.provider} refused the model's call to {call.name!r}, which does not fit: {error}"
            )
            raise InvalidResponseError(message, code=answer.raw_finish_reason) from None


def _written(complaint: Complaint) -> str:
    found = (layer.get("failed_generation") for layer in complaint.layers)
    written = next(filter(None, found), "")
    return written if isinstance(written, str) else dumps(written).decode()


def _add_unseen_text(turn: Turn, written: str) -> None:
    """A stream may already have brought some of it, or all."""
    seen = str(turn.text)
    if written.startswith(seen):
        turn.add_text(written.removeprefix(seen))


def _add_calls(turn: Turn, written: str, call: CheckedRequest) -> None:
    calls = _calls_in(written)
    if not calls:
        # Nothing is guessed from broken text. Arguments that are no JSON never run, and the model is told.
        turn.add_call(None, _likely_name(written, call), f"(not readable as a call) {written}")
        return
    streamed = [earlier.closed() for earlier in turn.calls]
    for name, arguments in calls:
        if not any(earlier.name == name and earlier.arguments == arguments for earlier in streamed):
            turn.add_call(None, name, dumps(arguments).decode())


def _calls_in(written: str) -> list[tuple[str, Any]]:
    """The names and arguments, if the text is the JSON of one call or of a list of them."""
    try:
        value = loads(written)
        calls = []
        for entry in value if isinstance(value, list) else [value]:
            arguments = entry["arguments"] if "arguments" in entry else entry["parameters"]
            calls.append((entry["name"], loads(arguments) if isinstance(arguments, str) else arguments))
    except (ValueError, TypeError, KeyError):
        return []
    is_sound = all(name and isinstance(name, str) and isinstance(given, dict) for name, given in calls)
    return calls if is_sound else []


def _likely_name(written: str, call: CheckedRequest) -> str:
    request = call.request
    if request.tool_choice not in (None, "auto", "required"):
        return str(request.tool_choice)
    named = re.search(_NAME_IN_TEXT, written)
    return named[1] if named else _NO_NAME
