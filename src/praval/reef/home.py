"""The block that a Reef lives in: its handlers' tasks, and the portal by which other loops reach them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio

from praval._portal import Portal, open_portal
from praval._task_group import TaskGroup, task_group
from praval.errors import ReefTimeoutError
from praval.reef.carrier import Carrier, not_open
from praval.reef.handlers import Subscriber
from praval.reef.spore import Spore

T = TypeVar("T")


class Home:
    """Call `run` from anywhere. The methods below it touch the carrier, and so must be called through it."""

    def __init__(self, carrier: Carrier) -> None:
        self.portal: Portal | None = None
        self._carrier = carrier
        self._workers: TaskGroup | None = None
        self._subscribers: list[Subscriber] = []
        self._is_closing = False

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        # The portal is outside the workers' group, so that the last handlers can still use it from threads.
        async with (
            self._carrier.connected(),
            open_portal(not_open) as self.portal,
            task_group() as self._workers,
        ):
            yield
            if self._carrier.drains_on_exit:
                await self._carrier.until_quiet()
            self._is_closing = True
            while self._subscribers:
                self._subscribers.pop().stop()

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await `function` on the Reef's own loop. A sync agent's tools, for one, call from another."""
        if self.portal is None:
            raise not_open()
        return await self.portal.run(function)

    async def subscribe(self, subscriber: Subscriber, channels: Collection[str], concurrency: int) -> None:
        assert self._workers is not None
        await self._carrier.join(subscriber.name, channels)
        if self._is_closing:
            raise not_open()  # Nobody would stop its workers, and the block would wait for them forever.
        self._subscribers.append(subscriber)
        subscriber.start(self._workers, concurrency)

    async def unsubscribe(self, subscriber: Subscriber, channels: Collection[str]) -> None:
        if subscriber in self._subscribers:
            self._subscribers.remove(subscriber)
            subscriber.stop()
            await self._carrier.leave(subscriber.name, channels)

    async def deliver(self, spores: list[Spore], timeout: float | None) -> None:
        """Those with room get theirs first, so that one full mailbox holds up no other."""
        blocked = [spore for spore in spores if not await self._carrier.put(spore, wait=False)]
        if not blocked:
            return
        with anyio.move_on_after(timeout):
            while blocked:
                await self._carrier.put(blocked[0], wait=True)
                blocked.pop(0)
            return
        names = ", ".join(spore.recipient for spore in blocked)
        raise ReefTimeoutError(
            f"The mailbox of {names} stayed full for {timeout:g} s, so it did not get the message. "
            "Check that it has subscribed, or raise its concurrency or the mailbox_size."
        )
