"""What travels on a Reef."""

from dataclasses import dataclass, field, fields
from typing import Any

from praval.run.nesting import OuterCall


class _InProcess:
    """What a message carries only within its process. It is no field, so no copy, dump or pickle has it."""

    sent_from: OuterCall | None = None
    """The tool call that sent it, if any."""

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        spore: Any = self
        return None, {own.name: getattr(spore, own.name) for own in fields(spore)}


@dataclass(slots=True)
class Spore(_InProcess):
    """One message, as its handler gets it.

    Attributes:
        id: It stays the same when the message is delivered again, so a handler can tell a repeat.
        sender: The name that the sender gave. Inside a handler, that is the handler's own by default.
        recipient: The name whose mailbox it was put in.
        payload: A JSON value. It is the handler's own copy.
        channel: Set if the message was broadcast.
        delivery: Counts from 1. Above that, a worker died while it had this message.
    """

    id: str
    sender: str | None
    recipient: str
    payload: Any
    channel: str | None = None
    delivery: int = 1
    reply_to: str | None = field(default=None, repr=False)
    trace: dict[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Failure:
    """A message that was set aside, and will not be delivered again.

    Attributes:
        spore: The message.
        reason: What a requester is told. It holds an exception's text only if that was a `ToolError`.
        error: The exception. It is there only in the process whose handler raised it.
    """

    spore: Spore
    reason: str
    error: BaseException | None = None
