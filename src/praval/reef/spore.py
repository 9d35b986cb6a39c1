"""What travels on a Reef, and what carries it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import anyio

MAX_PAYLOAD_BYTES = 16 * 2**20


@dataclass(slots=True)
class Spore:
    """`payload` is a JSON value. `id` stays the same when a message is delivered again."""

    id: str
    sender: str | None
    recipient: str
    payload: Any
    channel: str | None = None
    delivery: int = 1
    """Above 1, a worker died while it had this message."""
    reply_to: str | None = field(default=None, repr=False)
    trace: dict[str, str] | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Failure:
    """A message that was set aside. `error` is there only in the process whose handler raised it."""

    spore: Spore
    reason: str
    error: BaseException | None = None


@dataclass(slots=True, eq=False)
class Worker:
    """One of a subscription's tasks."""

    name: str
    stopping: bool = False
    idle: "anyio.CancelScope | None" = None
    """Set while it waits in a way that is safe to cancel."""
    receipt: Any = None
    """The carrier's own note of the message in hand."""


class Carrier(Protocol):
    drains_on_exit: bool

    async def open(self) -> None: ...
    async def close(self) -> None: ...
    async def join(self, name: str, channels: Collection[str]) -> None: ...
    async def leave(self, name: str, channels: Collection[str]) -> None: ...
    async def members(self, channel: str) -> list[str]: ...
    async def put(self, spore: Spore, *, wait: bool) -> bool:
        """Gives `False` if the mailbox is full and `wait` is not set."""

    async def take(self, worker: Worker) -> Spore | None:
        """The next message, or `None` once the worker is stopping."""

    async def finish(self, worker: Worker, spore: Spore, reply: Any, failure: Failure | None) -> None: ...
    def abandon(self, worker: Worker) -> None:
        """The handler was cancelled."""

    async def reply_to(self, spore: Spore) -> Any:
        """Send a request and wait for what its handler gives to `finish`."""

    async def until_quiet(self) -> None: ...
    async def failures(self) -> list[Failure]: ...
