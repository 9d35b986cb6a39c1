"""What travels on a Reef."""

from dataclasses import dataclass, field
from typing import Any

from praval.run.nesting import OuterCall


@dataclass(slots=True)
class Spore:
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
    asker: OuterCall | None = field(default=None, repr=False, compare=False)
    """The tool call that waits for the reply, if it is in this process. It is no part of the public API."""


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
