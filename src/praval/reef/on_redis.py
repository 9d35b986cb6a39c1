"""Mailboxes as Redis streams, each with one consumer group.

A message stays in its stream until a handler is done with it. The worker that has it keeps renewing its
hold, so a message that lies idle belongs to a dead worker and is taken over. All of this runs on the
services loop, where a handler that blocks cannot hold up a renewal.
"""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from functools import partial, wraps
from time import monotonic
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import anyio
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from praval._background import SHARED_SERVICES
from praval._json import dumps, loads_whole
from praval._portal import Portal, Stay, open_portal
from praval.errors import ReefError
from praval.reef import redis_scripts as scripts
from praval.reef.carrier import Answer, HandlerTask, not_open
from praval.reef.redis_channels import REDIS_FAILURES, Channels, count_down
from praval.reef.redis_scripts import GROUP
from praval.reef.spore import Failure, Spore

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger("praval")

FORMAT = 1
_BLOCK_SECONDS = 0.2
"""How long a worker waits for a message before it looks whether it should stop."""
_POLL_SECONDS = 0.02
_RECONNECT_SECONDS = 1.0
_ANSWER_SECONDS = 3600
"""How long an answer waits for a requester that may have died."""
_ANSWER_POLL_SECONDS = 2
_MOST_FAILURES = 10_000


class _Entry(NamedTuple):
    """A message as its stream holds it."""

    id: bytes
    fields: dict[bytes, bytes]
    delivery: int


@contextmanager
def _as_reef_error() -> Iterator[None]:
    try:
        yield
    except REDIS_FAILURES as error:
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise ReefError(f"Cannot use Redis ({cause}). Check the URL and the server.") from None


def _on_services(
    method: Callable[Concatenate["OnRedis", P], Awaitable[T]],
) -> Callable[Concatenate["OnRedis", P], Coroutine[Any, Any, T]]:
    """The Reef calls the method on its own loop, and it runs in the connection's block."""

    @wraps(method)
    async def run(carrier: "OnRedis", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with _as_reef_error():
            return await carrier.portal.run(partial(method, carrier, *args, **kwargs))

    return run


class OnRedis:
    """The `Carrier` of a Reef that has a URL."""

    drains_on_exit = False
    portal: Portal
    """The way into the connection's block, on the services loop."""

    def __init__(
        self, url: str, namespace: str, mailbox_size: int, takeover_after: float, max_deliveries: int
    ) -> None:
        self._redis: Any = Redis.from_url(
            url,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=10,
            socket_timeout=30,
            max_connections=2**20,
            protocol=2,
        )
        self._prefix = f"praval:reef:{{{namespace}}}"
        self._mailbox_size = mailbox_size
        self._takeover_after = takeover_after
        self._max_deliveries = max_deliveries
        self._consumer = os.urandom(8).hex()
        self._channels = Channels(self._redis, self._key, self._consumer, takeover_after + 1)
        self._subscribed: Counter[str] = Counter()
        self._in_hand: dict[HandlerTask, bytes] = {}
        """The id of the entry that each busy worker has."""
        self._next_search: dict[str, float] = {}
        """When each stream is next searched for the messages of dead workers."""

    def _key(self, *words: str) -> str:
        return ":".join([self._prefix, *words])

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        stay = Stay(SHARED_SERVICES.portal(), self._connection(), Context())
        with _as_reef_error():
            self.portal = await stay.aenter()
        try:
            yield
        finally:
            await stay.aleave()

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Portal]:
        """The block on the services loop that owns every task of this carrier."""
        try:
            await self._channels.open()
            async with open_portal(not_open) as portal:
                portal.start_soon(self._renew)
                portal.start_soon(self._channels.watch_for_loss)
                yield portal
            with suppress(*REDIS_FAILURES):
                await self._channels.close()
                for name in list(self._subscribed):
                    await self._retire(name)
        finally:
            with anyio.CancelScope(shield=True), suppress(*REDIS_FAILURES):
                await self._redis.aclose()

    @_on_services
    async def join(self, name: str, channels: Collection[str]) -> None:
        await self._make_group(self._key("mailbox", name))
        await self._channels.join(name, channels)
        self._subscribed[name] += 1

    @_on_services
    async def leave(self, name: str, channels: Collection[str]) -> None:
        count_down(self._subscribed, name)
        await self._channels.leave(name, channels)

    @_on_services
    async def members(self, channel: str) -> list[str]:
        return await self._channels.members(channel)

    @_on_services
    async def put(self, spore: Spore, *, wait: bool) -> bool:
        return await self._put(spore, wait=wait) is not None

    async def _put(self, spore: Spore, *, wait: bool) -> bytes | None:
        """Gives the id of the stream's entry, or `None` if the mailbox is full."""
        keys = (self._key("mailbox", spore.recipient), self._key("mailboxes"))
        written = _written(spore)
        while True:
            entry_id: bytes | None = await self._redis.eval(
                scripts.PUT, 2, *keys, self._mailbox_size, written
            )
            if entry_id is not None or not wait:
                return entry_id
            await anyio.sleep(_POLL_SECONDS)

    @_on_services
    async def take(self, worker: HandlerTask) -> Spore | None:
        stream = self._key("mailbox", worker.name)
        has_group = True
        while not worker.is_stopping:
            try:
                if not has_group:
                    await self._make_group(stream)
                    has_group = True
                entry = await self._take_over(stream) or await self._take_new(stream)
                if entry is not None and (spore := await self._accept(worker, entry)):
                    return spore
            except REDIS_FAILURES as error:
                has_group = False
                # An empty mailbox goes when any of its subscribers leaves, or when Redis comes back empty.
                if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                    kind = type(error).__name__
                    log.warning("%s cannot read its mailbox (%s), and will try again.", worker.name, kind)
                    await anyio.sleep(_RECONNECT_SECONDS)
        with suppress(*REDIS_FAILURES):
            await self._retire(worker.name)
        return None

    async def _take_over(self, stream: str) -> _Entry | None:
        """A message whose worker has died, if it is time to look for one."""
        if monotonic() < self._next_search.get(stream, 0):
            return None
        idle = int(self._takeover_after * 1000)
        stale = await self._redis.xpending_range(stream, GROUP, "-", "+", 1, idle=idle)
        if not stale:
            self._next_search[stream] = monotonic() + self._takeover_after / 4
            return None
        entries = await self._redis.xclaim(stream, GROUP, self._consumer, idle, [stale[0]["message_id"]])
        if not entries:
            return None  # Another worker was quicker.
        entry_id, fields = entries[0]
        return _Entry(entry_id, fields, delivery=stale[0]["times_delivered"] + 1)

    async def _take_new(self, stream: str) -> _Entry | None:
        block = int(_BLOCK_SECONDS * 1000)
        match await self._redis.xreadgroup(GROUP, self._consumer, {stream: ">"}, count=1, block=block):
            case [[_, [[entry_id, fields]]]]:
                return _Entry(entry_id, fields, delivery=1)
        return None

    async def _accept(self, worker: HandlerTask, entry: _Entry) -> Spore | None:
        """The entry's message, unless it must be set aside."""
        reason = None
        try:
            spore = _read(entry.fields[b"spore"])
        except (ValueError, TypeError, KeyError):
            spore = Spore(entry.id.decode(), None, worker.name, repr(entry.fields))
            reason = "It cannot be read."
        spore = dataclasses.replace(spore, delivery=entry.delivery)
        if entry.delivery > self._max_deliveries:
            reason = f"{self._max_deliveries} workers died while they had it."
        self._in_hand[worker] = entry.id
        if reason is None:
            return spore
        log.error("Message %s for %s is set aside. %s", spore.id, worker.name, reason)
        await self._finish(worker, spore, {"error": reason}, Failure(spore, reason))
        return None

    @_on_services
    async def finish(
        self, worker: HandlerTask, spore: Spore, answer: Answer | None, failure: Failure | None
    ) -> None:
        await self._finish(worker, spore, answer, failure)

    async def _finish(
        self, worker: HandlerTask, spore: Spore, answer: Answer | None, failure: Failure | None
    ) -> None:
        stream = self._key("mailbox", worker.name)
        entry_id = self._in_hand[worker]
        try:
            async with self._redis.pipeline(transaction=True) as steps:
                if spore.reply_to:
                    answer_key = self._key("reply", spore.reply_to)
                    steps.rpush(answer_key, dumps(answer))
                    steps.expire(answer_key, _ANSWER_SECONDS)
                if failure is not None:
                    fields = {"spore": _written(spore), "reason": failure.reason}
                    steps.xadd(self._key("failures"), fields, maxlen=_MOST_FAILURES)
                steps.xack(stream, GROUP, entry_id)
                steps.xdel(stream, entry_id)
                await steps.execute()
        finally:
            self.abandon(worker)

    def abandon(self, worker: HandlerTask) -> None:
        self._in_hand.pop(worker, None)

    @_on_services
    async def request(self, spore: Spore) -> Answer:
        stream = self._key("mailbox", spore.recipient)
        answer_key = self._key("reply", spore.reply_to or "")
        entry_id = await self._put(spore, wait=True)
        try:
            while not (popped := await self._redis.blpop(answer_key, _ANSWER_POLL_SECONDS)):
                if not await self._redis.eval(scripts.IS_UNDER_WAY, 2, stream, answer_key, entry_id):
                    raise ReefError(
                        f"Redis has lost the request to {spore.recipient}, whose handler may or may not have "
                        "run. Send it again if that is safe."
                    )
        except anyio.get_cancelled_exc_class():
            # The requester does not wait for this, but the connection's block does.
            keys = (stream, self._key("mailboxes"), answer_key)
            with anyio.CancelScope(shield=True), suppress(*REDIS_FAILURES):
                await self._redis.eval(scripts.WITHDRAW, 3, *keys, entry_id)
            raise
        answer: Answer = loads_whole(popped[1])
        return answer

    @_on_services
    async def until_quiet(self) -> None:
        while await self._redis.eval(scripts.IS_BUSY, 1, self._key("mailboxes")):
            await anyio.sleep(_POLL_SECONDS)

    @_on_services
    async def failures(self) -> list[Failure]:
        entries = await self._redis.xrange(self._key("failures"))
        return [Failure(_read(fields[b"spore"]), fields[b"reason"].decode()) for _, fields in entries]

    async def _make_group(self, stream: str) -> None:
        await self._redis.eval(scripts.MAKE_GROUP, 1, stream, self._consumer)

    async def _retire(self, name: str) -> None:
        stream = self._key("mailbox", name)
        self._next_search.pop(stream, None)
        await self._redis.eval(scripts.RETIRE, 2, stream, self._key("mailboxes"))

    async def _renew(self) -> None:
        """Show that this process is alive, so that it keeps its messages and its channels."""
        while True:
            await anyio.sleep(self._takeover_after / 4)
            for worker, entry_id in self._in_hand.copy().items():
                stream = self._key("mailbox", worker.name)
                with suppress(*REDIS_FAILURES):
                    await self._redis.xclaim(stream, GROUP, self._consumer, 0, [entry_id], justid=True)
            with suppress(*REDIS_FAILURES):
                await self._channels.renew()


def _written(spore: Spore) -> bytes:
    fields = {field.name: getattr(spore, field.name) for field in dataclasses.fields(Spore)}
    return dumps({"format": FORMAT, **fields})


def _read(written: bytes) -> Spore:
    fields = loads_whole(written)
    if fields["format"] > FORMAT:
        raise ValueError("a later release wrote this")
    del fields["format"]
    return Spore(**fields)
