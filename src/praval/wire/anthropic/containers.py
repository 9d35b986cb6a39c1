"""Which container a request's code goes on in."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from praval._json import Json
from praval.models import ModelMessage
from praval.wire.anthropic.blocks import CONTAINER, blocks_in
from praval.wire.checked import CheckedRequest

_MARGIN = timedelta(minutes=1)
"""For the way to the server, and for clocks that differ."""


class Container(NamedTuple):
    id: str
    has_expired: bool


def last_container(checked: CheckedRequest, tag: str) -> Container | None:
    """That of the latest turn that had one."""
    items = [item for section in checked.dialogue.map(_containers_in, tag) for item in section]
    if checked.earlier:
        items += [item for item in checked.earlier.items if item.get("type") == CONTAINER]
    if not items:
        return None
    # Code that is under way can go on nowhere else, so then it is for Anthropic to say that it is too late.
    is_needed = checked.earlier is not None or _code_is_waiting(checked.dialogue.messages, tag)
    return Container(items[-1]["id"], has_expired=not is_needed and _is_past(items[-1].get("expires_at")))


def _containers_in(messages: list[ModelMessage], tag: str) -> list[Json]:
    return [block for block in blocks_in(messages, tag) if block.get("type") == CONTAINER]


def _code_is_waiting(messages: list[ModelMessage], tag: str) -> bool:
    """Whether the history ends with the results of calls that the model's code made."""
    for message in reversed(messages):
        if message.role != "tool":
            calls = [block for block in message.items_for(tag) or () if block.get("type") == "tool_use"]
            return any("tool_id" in (call.get("caller") or {}) for call in calls)
    return False


def _is_past(moment: object) -> bool:
    try:
        return datetime.fromisoformat(str(moment)) < datetime.now(UTC) + _MARGIN
    except (ValueError, TypeError):
        return False
