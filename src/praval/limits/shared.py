"""One quota across machines, kept in Redis.

The rate-limit libraries that we tried count fixed or sliding windows, and can neither pace nor refund. This
is the generic cell rate algorithm instead: each rate has a time before which nothing more may be sent.
"""

import asyncio
import logging
import os
import weakref
from collections.abc import Awaitable
from time import monotonic
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from praval._background import SERVICES
from praval._concurrency import kept
from praval.limits.gate import BURST_SECONDS, CREDIT_SECONDS, HEADROOM
from praval.models import Limits

log = logging.getLogger("praval")

_LEASE_SECONDS = 30
_POLL_SECONDS = 0.02
_DOWN_SECONDS = 5.0
_ANSWER_SECONDS = 1.0

_PRELUDE = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function due(field, slack)
  return math.max(tonumber(redis.call('HGET', KEYS[1], field)) or 0, now - slack)
end
local function set(field, at)
  redis.call('HSET', KEYS[1], field, string.format('%.6f', at))
  redis.call('EXPIRE', KEYS[1], 86400)
end
"""
# Gives the seconds until the caller's turn, which is then booked, or -1 if no slot is free.
_ADMIT = f"""{_PRELUDE}
local request_seconds, token_seconds, slots = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
if slots > 0 then
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
  if redis.call('ZCARD', KEYS[2]) >= slots then return '-1' end
  redis.call('ZADD', KEYS[2], now + {_LEASE_SECONDS}, ARGV[4])
end
local requests, tokens = due('requests', {BURST_SECONDS}), due('tokens', {BURST_SECONDS})
local turn = math.max(requests, tokens)
if request_seconds > 0 then set('requests', turn + request_seconds) end
if token_seconds > 0 then set('tokens', math.max(tokens, turn - {CREDIT_SECONDS}) + token_seconds) end
return tostring(math.max(turn - now, 0))
"""
_RELEASE = f"""{_PRELUDE}
redis.call('ZREM', KEYS[2], ARGV[2])
if tonumber(ARGV[1]) ~= 0 then set('tokens', due('tokens', 0) + ARGV[1]) end
"""
_RENEW = f"""{_PRELUDE}
for _, lease in ipairs(ARGV) do redis.call('ZADD', KEYS[2], 'XX', now + {_LEASE_SECONDS}, lease) end
"""


class SharedQuota:
    """While Redis is down, each process keeps to the limits by itself."""

    def __init__(self, limits: Limits) -> None:
        name = limits.name or f"{limits.requests_per_minute}-{limits.tokens_per_minute}-{limits.concurrency}"
        self._keys = [f"praval:limits:{{{name}}}:{kind}" for kind in ("due", "slots")]
        self._request_seconds, self._token_seconds = (
            60 / HEADROOM / rate if rate else 0
            for rate in (limits.requests_per_minute, limits.tokens_per_minute)
        )
        self._slots = limits.concurrency or 0
        self._redis = Redis.from_url(limits.shared or "", retry=Retry(NoBackoff(), 0), max_connections=2**20)
        weakref.finalize(self, _disconnect, self._redis, os.getpid()).atexit = False
        self._leases: dict[object, str] = {}
        self._asking: dict[object, asyncio.Task[Any]] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._down_until = 0.0

    async def admit(self, lease: object, tokens: int) -> None:
        name = self._leases[lease] = os.urandom(8).hex()
        if self._slots and (self._renewing is None or self._renewing.done()):
            self._renewing = asyncio.create_task(self._renew())
        arguments = (self._request_seconds, tokens * self._token_seconds, self._slots, name)
        while True:
            asking = self._asking[lease] = asyncio.create_task(self._run(_ADMIT, *arguments))
            if (wait := float(await asyncio.shield(asking) or 0)) >= 0:
                break
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.sleep(wait)

    def release(self, lease: object, extra_tokens: int) -> None:
        name, seconds = self._leases.pop(lease, ""), extra_tokens * self._token_seconds
        asking = self._asking.pop(lease)

        async def give_back() -> None:
            await asking  # A cancelled caller's release must not overtake its admission.
            if self._slots or seconds:
                await self._run(_RELEASE, seconds, name)

        if self._slots or seconds or not asking.done():
            chore = asyncio.create_task(give_back())
            self._chores.add(chore)
            chore.add_done_callback(self._chores.discard)

    async def _renew(self) -> None:
        """The slots of a process that has died expire, because nobody renews them."""
        while self._leases:
            await self._run(_RENEW, *self._leases.values())
            await asyncio.sleep(_LEASE_SECONDS / 3)

    async def _run(self, script: str, *arguments: Any) -> Any:
        if monotonic() < self._down_until:
            return None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                running: Awaitable[Any] = self._redis.register_script(script)(self._keys, arguments)
                return await running
        except (RedisError, OSError) as error:
            known, self._down_until = monotonic() < self._down_until, monotonic() + _DOWN_SECONDS
            if known:
                return None
            log.warning(
                "Redis failed (%s), so for now each process keeps the limits alone.", type(error).__name__
            )
            return None


def _disconnect(redis: Redis, owner: int) -> None:
    """A quota has no `close`, since any number of runtimes may share it. It ends with its `Limits`."""
    if owner != os.getpid():
        kept.add(redis)  # Its sockets are the parent's.
    elif SERVICES.running is not None:
        SERVICES.submit(redis.aclose())
