"""Mailboxes as Redis streams, each with one consumer group.

A message stays in its stream until a handler is done with it. The worker that has it keeps renewing its
claim, so a message that lies idle belongs to a dead worker and is taken over. All of this runs on the
services loop, where a handler that blocks cannot hold up a renewal.
"""

import asyncio
import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from functools import wraps
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from praval._background import SERVICES
from praval._json import dumps, loads
from praval.errors import ReefError
from praval.reef.spore import Failure, Spore, Worker

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("praval")

FORMAT = 1
_GROUP = "workers"
_BLOCK_SECONDS = 0.2
_POLL_SECONDS = 0.02
_RECONNECT_SECONDS = 1.0
_REPLY_SECONDS = 3600
_MOST_FAILURES_KEPT = 10_000

_PUT = """
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call('SADD', KEYS[2], KEYS[1])
redis.call('XADD', KEYS[1], '*', 'spore', ARGV[2])
return 1
"""
# In one step, so that a message on its way from one mailbox to another cannot be missed.
_IS_BUSY = """
for _, mailbox in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  if redis.call('XLEN', mailbox) > 0 then return 1 end
end
return 0
"""
# Each process that listens as a name on a channel holds a lease. The last of them takes the name off.
_NOW = "local now = redis.call('TIME')[1] * 1000"
_JOIN = f"""{_NOW}
redis.call('SADD', KEYS[1], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[2])
"""
_STAY = f"{_NOW} redis.call('ZADD', KEYS[2], 'XX', now + ARGV[3], ARGV[2])"
_GO = "redis.call('ZREM', KEYS[2], ARGV[2])"
_LEAVE = f"""{_NOW} {_GO}
if redis.call('ZCOUNT', KEYS[2], now, '+inf') == 0 then redis.call('SREM', KEYS[1], ARGV[1]) end
"""


def _on_services(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await SERVICES.run(method(*args, **kwargs))
        except (RedisError, OSError) as error:
            cause = f"{type(error).__name__}: {error}"
        raise ReefError(f"Cannot use Redis ({cause.rstrip('.')}). Check the URL and the server.")

    return run


class OnRedis:
    drains_on_exit = False

    def __init__(
        self, url: str, namespace: str, mailbox_size: int, takeover_after: float, deliveries: int
    ) -> None:
        options: Any = {
            "socket_connect_timeout": 10,
            "socket_timeout": 30,
            "max_connections": 2**20,
            "protocol": 2,
        }
        self._redis: Any = Redis.from_url(url, retry=Retry(NoBackoff(), 0), **options)
        self._prefix = f"praval:reef:{{{namespace}}}"
        self._size, self._takeover_after, self._most_deliveries = mailbox_size, takeover_after, deliveries
        self._consumer = os.urandom(8).hex()
        self._held: set[tuple[str, bytes]] = set()
        self._listening: Counter[tuple[str, str]] = Counter()
        self._next_search: dict[str, float] = {}
        self._renewing: asyncio.Task[None] | None = None

    def _key(self, *words: str) -> str:
        return ":".join([self._prefix, *words])

    @_on_services
    async def open(self) -> None:
        await self._redis.ping()
        self._renewing = asyncio.create_task(self._renew())

    @_on_services
    async def close(self) -> None:
        if self._renewing is not None:
            self._renewing.cancel()
        with suppress(RedisError, OSError):
            for name, channel in list(self._listening):
                await self._lease(_GO, name, channel)
            for stream in self._next_search:
                # Removing a consumer would forget the messages that it still has.
                if not await self._redis.xpending_range(stream, _GROUP, "-", "+", 1, self._consumer):
                    await self._redis.xgroup_delconsumer(stream, _GROUP, self._consumer)
        await self._redis.aclose()

    @_on_services
    async def join(self, name: str, channels: Collection[str]) -> None:
        await self._make_group(self._key("mailbox", name))
        for channel in channels:
            self._listening[name, channel] += 1
            await self._lease(_JOIN, name, channel)

    @_on_services
    async def leave(self, name: str, channels: Collection[str]) -> None:
        for channel in channels:
            self._listening[name, channel] -= 1
            if not self._listening[name, channel]:
                del self._listening[name, channel]
                await self._lease(_LEAVE, name, channel)

    async def _lease(self, script: str, name: str, channel: str) -> None:
        keys = self._key("channel", channel), self._key("listeners", repr((channel, name)))
        await self._redis.eval(script, 2, *keys, name, self._consumer, (self._takeover_after + 1) * 1000)

    @_on_services
    async def members(self, channel: str) -> list[str]:
        return sorted(name.decode() for name in await self._redis.smembers(self._key("channel", channel)))

    async def _put(self, spore: Spore, *, wait: bool) -> bool:
        keys = (self._key("mailbox", spore.recipient), self._key("mailboxes"))
        while not (done := await self._redis.eval(_PUT, 2, *keys, self._size, _written(spore))) and wait:
            await asyncio.sleep(_POLL_SECONDS)
        return bool(done)

    put = _on_services(_put)

    @_on_services
    async def take(self, worker: Worker) -> Spore | None:
        stream = self._key("mailbox", worker.name)
        while not worker.stopping:
            try:
                if spore := await self._try_to_take(stream, worker):
                    return spore
            except (RedisError, OSError) as error:
                log.warning(
                    "%s cannot read its mailbox (%s), and will try again.", worker.name, type(error).__name__
                )
                await asyncio.sleep(_RECONNECT_SECONDS)
                with suppress(RedisError, OSError):
                    await self._make_group(stream)  # The server may have come back empty.
        return None

    async def _try_to_take(self, stream: str, worker: Worker) -> Spore | None:
        redis, delivery, entries = self._redis, 1, []
        if monotonic() >= self._next_search.get(stream, 0):
            idle = int(self._takeover_after * 1000)
            if stale := await redis.xpending_range(stream, _GROUP, "-", "+", 1, idle=idle):
                entries = await redis.xclaim(stream, _GROUP, self._consumer, idle, [stale[0]["message_id"]])
                delivery = stale[0]["times_delivered"] + 1
            self._next_search[stream] = 0 if stale else monotonic() + self._takeover_after / 4
        if not entries:
            block, delivery = int(_BLOCK_SECONDS * 1000), 1
            read = await redis.xreadgroup(_GROUP, self._consumer, {stream: ">"}, count=1, block=block)
            entries = read[0][1] if read else []
        if not entries:
            return None
        entry_id, fields = entries[0]
        worker.receipt, reason = (stream, entry_id), None
        try:
            spore = _read(loads(fields[b"spore"]))
        except (ValueError, TypeError, KeyError):
            spore, reason = Spore(entry_id.decode(), None, worker.name, repr(fields)), "It cannot be read."
        spore.delivery = delivery
        if delivery > self._most_deliveries:
            reason = f"{self._most_deliveries} workers died while they had it."
        if reason is None:
            self._held.add(worker.receipt)
            return spore
        log.error("Message %s for %s is set aside. %s", spore.id, worker.name, reason)
        await self._finish(worker, spore, {"error": reason}, Failure(spore, reason))
        return None

    async def _finish(self, worker: Worker, spore: Spore, reply: Any, failure: Failure | None) -> None:
        stream, entry_id = worker.receipt
        try:
            async with self._redis.pipeline(transaction=True) as steps:
                if spore.reply_to:
                    key = self._key("reply", spore.reply_to)
                    steps.rpush(key, dumps(reply)).expire(key, _REPLY_SECONDS)
                if failure is not None:
                    fields = {"spore": _written(spore), "reason": failure.reason}
                    steps.xadd(self._key("failures"), fields, maxlen=_MOST_FAILURES_KEPT)
                await steps.xack(stream, _GROUP, entry_id).xdel(stream, entry_id).execute()
        finally:
            self._held.discard(worker.receipt)

    finish = _on_services(_finish)

    def abandon(self, worker: Worker) -> None:
        self._held.discard(worker.receipt)

    @_on_services
    async def reply_to(self, spore: Spore) -> Any:
        await self._put(spore, wait=True)
        while not (popped := await self._redis.blpop(self._key("reply", spore.reply_to or ""), 10)):
            pass
        return loads(popped[1])

    @_on_services
    async def until_quiet(self) -> None:
        while await self._redis.eval(_IS_BUSY, 1, self._key("mailboxes")):
            await asyncio.sleep(_POLL_SECONDS)

    @_on_services
    async def failures(self) -> list[Failure]:
        entries = await self._redis.xrange(self._key("failures"))
        return [Failure(_read(loads(fields[b"spore"])), fields[b"reason"].decode()) for _, fields in entries]

    async def _make_group(self, stream: str) -> None:
        try:
            await self._redis.xgroup_create(stream, _GROUP, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._takeover_after / 4)
            for stream, entry_id in list(self._held):
                with suppress(RedisError, OSError):
                    await self._redis.xclaim(stream, _GROUP, self._consumer, 0, [entry_id], justid=True)
            for name, channel in list(self._listening):
                with suppress(RedisError, OSError):
                    await self._lease(_STAY, name, channel)


def _written(spore: Spore) -> bytes:
    return dumps(
        {"format": FORMAT} | {field.name: getattr(spore, field.name) for field in dataclasses.fields(Spore)}
    )


def _read(fields: dict[str, Any]) -> Spore:
    if fields["format"] > FORMAT:
        raise ValueError("a later release wrote this")
    return Spore(**{name: value for name, value in fields.items() if name != "format"})
