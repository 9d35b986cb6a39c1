"""What carries a Reef's messages: mailboxes in memory, or on Redis."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import anyio

from praval.errors import ReefError
from praval.reef.spore import Failure, Spore

Answer = dict[str, Any]
"""What a requester gets: `{"value": ...}`, or `{"error": reason}`. serving.py adds to that."""


class HandlerTask:
    """One of a subscription's tasks. It has at most one message in hand."""

    __slots__ = ("_idle", "is_stopping", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_stopping = False
        self._idle: anyio.CancelScope | None = None

    def idle(self) -> anyio.CancelScope:
        """The scope for a wait that `stop` may cancel, because no message can be lost in it."""
        self._idle = anyio.CancelScope()
        return self._idle

    def stop(self) -> None:
        """Take no more messages. One that is in hand is finished."""
        self.is_stopping = True
        if self._idle is not None:
            self._idle.cancel()


class Carrier(Protocol):
    """All of its methods are called on the Reef's own loop."""

    drains_on_exit: bool
    """Its messages would be lost with the Reef, so leaving the block must first handle them all."""

    def connected(self) -> AbstractAsyncContextManager[object]:
        """The block inside which the other methods work."""

    async def join(self, name: str, channels: Collection[str]) -> None:
        """Count one more subscription of `name`, and put it on the channels."""

    async def leave(self, name: str, channels: Collection[str]) -> None:
        """Undo one `join`."""

    async def members(self, channel: str) -> list[str]:
        """The names on a channel."""

    async def put(self, spore: Spore, *, wait: bool) -> bool:
        """Gives `False` if the mailbox is full and `wait` is not set."""

    async def take(self, worker: HandlerTask) -> Spore | None:
        """The next message, or `None` once the worker is stopping."""

    async def finish(
        self, worker: HandlerTask, spore: Spore, answer: Answer | None, failure: Failure | None
    ) -> None:
        """The handler has ended. The message leaves its mailbox, and a requester gets `answer`."""

    def abandon(self, worker: HandlerTask) -> None:
        """The handler was cancelled."""

    async def request(self, spore: Spore) -> Answer:
        """Send a request, and wait for what its handler gives to `finish`."""

    async def until_quiet(self) -> None:
        """Wait until no message waits and no handler runs."""

    async def failures(self) -> list[Failure]:
        """The latest messages that were set aside, oldest first."""


def not_open() -> ReefError:
    return ReefError("The Reef is not open. Use it inside `async with Reef() as reef:`.")
