"""JSON that is no part of a provider's protocol: an error in any of its forms, a ping, or something else."""

from typing import Any

from praval._json import dumps
from praval.transport.documents import holds_error
from praval.wire.turn import Turn

_FIELDS_OF_AN_ERROR = {"code", "detail", "message", "msg", "object", "param", "status", "success", "type"}
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")


class ErrorBody(Exception):
    """The provider sent an error, which has yet to be given its class."""

    def __init__(self, body: Any) -> None:
        self.body = body


def unless_error(value: Any) -> Any:
    """Some servers send an error with a 200, and some of those leave out the `error` around it."""
    if isinstance(value, dict) and (_is_bare_error(value) or ("error" in value and holds_error(value))):
        raise ErrorBody(value)
    return value


def pass_over(event: dict[str, Any], turn: Turn) -> None:
    """For an event that a decoder does not know. It may be news of a failure, so the turn remembers it."""
    kind = event.get("type")
    if not event or kind in _KEEP_ALIVES:
        return
    has_a_type_of_its_own = kind is not None and "code" not in event
    if _calls_itself_an_error(event) or (_is_bare_error(event) and not has_a_type_of_its_own):
        raise ErrorBody(event)
    turn.note_unrecognised(dumps(event).decode())


def _calls_itself_an_error(value: dict[str, Any]) -> bool:
    return value.get("object") == "error" or (
        "type" in value and str(value["type"]).lower().endswith("error")
    )


def _is_bare_error(value: dict[str, Any]) -> bool:
    if value.keys() <= _FIELDS_OF_AN_ERROR and (
        value.get("detail") or isinstance(value.get("message") or value.get("msg"), str)
    ):
        return True
    return _calls_itself_an_error(value)
