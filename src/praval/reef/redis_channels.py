"""Which names are on which channels, on Redis.

Each process holds a lease for each name that it has on a channel, and keeps renewing it. If Redis loses its
data, every process notices by a key of its own, and puts its names back.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

import anyio
from redis.exceptions import RedisError

from praval.reef import redis_scripts as scripts

T = TypeVar("T")

log = logging.getLogger("praval")

REDIS_FAILURES = (RedisError, OSError)

_MARKER_SECONDS = 3600
_WATCH_SECONDS = 0.5
_REJOIN_SECONDS = 1.5
"""Once Redis has lost its data, this is long enough for every live process to be back on its channels."""


class Channels:
    """One process's share of the channels. `key` makes the name of a key from its words."""

    def __init__(self, redis: Any, key: Callable[..., str], process: str, lease_seconds: float) -> None:
        self._redis = redis
        self._key = key
        self._process = process
        self._lease_seconds = lease_seconds
        self._listening: Counter[tuple[str, str]] = Counter()
        """How many subscriptions this process has for each name and channel."""
        self._marker = key("alive", process)
        """A key of this process alone. If it is gone, Redis has lost its data."""
        self._must_rejoin = False
        self._settled_at = 0.0
        self._changing = asyncio.Lock()
        """Held while a name joins or leaves, so that a renewal cannot bring back one that has left."""

    async def open(self) -> None:
        await self._redis.set(self._marker, 1, ex=_MARKER_SECONDS)

    async def close(self) -> None:
        """Give up the leases. The names stay on their channels, so that broadcasts wait for a restart."""
        await self._redis.delete(self._marker)
        for name, channel in list(self._listening):
            await self._change_lease(scripts.GO, name, channel)

    async def join(self, name: str, channels: Collection[str]) -> None:
        async with self._changing:
            for channel in channels:
                await self._change_lease(scripts.JOIN, name, channel)
            # Only now, since nobody will ever cancel a subscription that failed.
            self._listening.update((name, channel) for channel in channels)

    async def leave(self, name: str, channels: Collection[str]) -> None:
        async with self._changing:
            # Counted first, so that the name is off here even if Redis is down.
            left = [channel for channel in channels if count_down(self._listening, (name, channel))]
            for channel in left:
                await self._change_lease(scripts.LEAVE, name, channel)

    async def members(self, channel: str) -> list[str]:
        await self._recover_from_loss()
        await anyio.sleep(max(self._settled_at - monotonic(), 0))
        names = await self._redis.smembers(self._key("channel", channel))
        return sorted(name.decode() for name in names)

    async def renew(self) -> None:
        for name, channel in list(self._listening):
            async with self._changing:
                if (name, channel) in self._listening:
                    await self._change_lease(scripts.JOIN, name, channel)

    async def watch_for_loss(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await anyio.sleep(_WATCH_SECONDS)
            with suppress(*REDIS_FAILURES):
                await self._recover_from_loss()

    async def _recover_from_loss(self) -> None:
        earlier_marker = await self._redis.set(self._marker, 1, ex=_MARKER_SECONDS, get=True)
        if earlier_marker is None:
            log.warning("Redis has lost its data, with any messages that waited. Subscriptions are restored.")
            self._must_rejoin = True
            self._settled_at = monotonic() + _REJOIN_SECONDS
        if self._must_rejoin:
            await self.renew()
            self._must_rejoin = False

    async def _change_lease(self, script: str, name: str, channel: str) -> None:
        members = self._key("channel", channel)
        leases = self._key("listeners", repr((channel, name)))
        await self._redis.eval(script, 2, members, leases, name, self._process, self._lease_seconds * 1000)


def count_down(counts: Counter[T], key: T) -> bool:
    """Gives whether that was the last."""
    counts[key] -= 1
    if counts[key] > 0:
        return False
    del counts[key]
    return True
