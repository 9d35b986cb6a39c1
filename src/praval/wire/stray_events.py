"""JSON that is no part of a provider's protocol: an error in any of its forms, a ping, or something else."""

from typing import Any

from praval._json import dumps
from praval.transport.documents import holds_error
from praval.wire.turn import Turn

_FIELDS_OF_AN_ERROR = {"code", "detail", "message", "msg", "object", "param", "status", "success", "type"}
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")


class ErrorBody(Exception):
    """The provider sent an error. Whoever knows the reply's status and headers gives it its class."""

    def __init__(self, body: Any) -> None:
        self.body = body


def unless_error(value: Any) -> Any:
    """Give back the JSON of a whole reply, or raise `ErrorBody`: some servers send an error with a 200."""
    if not isinstance(value, dict):
        return value
    has_an_error_field = "error" in value and holds_error(value)
    if has_an_error_field or _is_bare_error(value) or _calls_itself_an_error(value):
        raise ErrorBody(value)
    return value


def pass_over(event: dict[str, Any], turn: Turn) -> None:
    """Deal with an event that a decoder does not know.

    Protocols gain events, so that alone is no failure. But it may be news of one, so the turn remembers
    it, and then counts as whole only if it names a finish reason.
    """
    kind = event.get("type")
    if not event or kind in _KEEP_ALIVES:
        return
    # A type and a message could as well be a notice, unless there is a code beside them.
    may_be_a_notice = kind is not None and "code" not in event
    if _calls_itself_an_error(event) or (_is_bare_error(event) and not may_be_a_notice):
        raise ErrorBody(event)
    turn.note_unrecognised(dumps(event).decode())


def _calls_itself_an_error(value: dict[str, Any]) -> bool:
    if value.get("object") == "error":
        return True
    return "type" in value and str(value["type"]).lower().endswith("error")


def _is_bare_error(value: dict[str, Any]) -> bool:
    """Whether it has the fields of an error and no others, without the usual `error` around them."""
    if not value.keys() <= _FIELDS_OF_AN_ERROR:
        return False
    message = value.get("message") or value.get("msg")
    return bool(value.get("detail")) or isinstance(message, str)
