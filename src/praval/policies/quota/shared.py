"""One quota across machines, kept in Redis.

The rate-limit libraries that we tried count fixed or sliding windows, and can neither pace nor refund. This
is the generic cell rate algorithm instead: each rate has a time before which nothing more may be sent.

Each process keeps its own callers in order, and holds one place in a line on Redis, dated by its oldest
caller. A place lasts only while its process keeps asking, so one that dies or gives up blocks nobody.
"""

import asyncio
import logging
import math
import os
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from praval._background import SERVICES
from praval._concurrency import kept
from praval.models import Limits
from praval.policies.quota.gate import BURST_SECONDS, CREDIT_SECONDS, HEADROOM

log = logging.getLogger("praval")

_LEASE_SECONDS = 30
_RENEW_SECONDS = 1.0
_POLL_SECONDS = 0.02
_LONGEST_POLL_SECONDS = 0.1
_PLACE_SECONDS = 0.5
_TIE_SECONDS = 0.05
"""Callers that came this close together go in any order. Handing over at each would cost a poll each."""
_BOOKING_SECONDS = 0.05
"""A turn is booked at most this far ahead, so a caller that leaves has taken next to nothing."""
_KEY_SECONDS = 86400
"""Far longer than a lease, since a process of the first release renews its slots and not their key."""
_DOWN_SECONDS = 5.0
_ANSWER_SECONDS = 1.0

_PRELUDE = f"""
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function due(field, slack)
  return math.max(tonumber(redis.call('HGET', KEYS[1], field)) or 0, now - slack)
end
local function set(field, at)
  redis.call('HSET', KEYS[1], field, string.format('%.6f', at))
  redis.call('EXPIRE', KEYS[1], {_KEY_SECONDS})
end
local function hold(lease)
  redis.call('ZADD', KEYS[2], now + {_LEASE_SECONDS}, lease)
  redis.call('EXPIRE', KEYS[2], {_KEY_SECONDS})
end
"""
# Gives whether the caller's turn is booked, and the seconds until that turn. For a caller that is not
# first in line, or that waits for a slot, those are zero.
_ADMIT = f"""{_PRELUDE}
local request_seconds, token_seconds, slots = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local lease, process, waited, next_waited = ARGV[4], ARGV[5], tonumber(ARGV[6]), tonumber(ARGV[7])
local was_passed_over = ARGV[8] == '1'
local line, deadlines = KEYS[3], KEYS[4]
local function leave(who)
  redis.call('ZREM', line, who)
  redis.call('ZREM', deadlines, who)
end
local function stand(age)
  redis.call('ZADD', line, now - age, process)
  redis.call('ZADD', deadlines, now + {_PLACE_SECONDS}, process)
  redis.call('EXPIRE', line, {_LEASE_SECONDS})
  redis.call('EXPIRE', deadlines, {_LEASE_SECONDS})
end
local function wait(seconds)
  stand(waited)
  return {{0, tostring(seconds)}}
end

leave(process)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', now)) do leave(gone) end
local requests, tokens = due('requests', {BURST_SECONDS}), due('tokens', {BURST_SECONDS})
local turn = math.max(requests, tokens)
if redis.call('ZCOUNT', line, '-inf', now - waited - {_TIE_SECONDS}) > 0 then return wait(0) end
if turn > now + {_BOOKING_SECONDS} and not was_passed_over then return wait(turn - now) end
if slots > 0 then
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now)
  if redis.call('ZCARD', KEYS[2]) >= slots then return wait(0) end
  hold(lease)
end
if request_seconds > 0 then set('requests', turn + request_seconds) end
if token_seconds > 0 then set('tokens', math.max(tokens, turn - {CREDIT_SECONDS}) + token_seconds) end
if next_waited then stand(next_waited) end
return {{1, tostring(math.max(turn - now, 0))}}
"""
_RELEASE = f"""{_PRELUDE}
redis.call('ZREM', KEYS[2], ARGV[2])
if tonumber(ARGV[1]) ~= 0 then set('tokens', due('tokens', 0) + ARGV[1]) end
"""
_RENEW = f"""{_PRELUDE}
for _, lease in ipairs(ARGV) do hold(lease) end
"""


class SharedQuota:
    """While Redis is down, each process keeps to the limits by itself."""

    def __init__(self, limits: Limits) -> None:
        name = limits.name or f"{limits.requests_per_minute}-{limits.tokens_per_minute}-{limits.concurrency}"
        self._keys = [f"praval:limits:{{{name}}}:{kind}" for kind in ("due", "slots", "line", "deadlines")]
        self._process = os.urandom(8).hex()
        self._request_seconds, self._token_seconds = (
            60 / HEADROOM / rate if rate else 0
            for rate in (limits.requests_per_minute, limits.tokens_per_minute)
        )
        self._slots = limits.concurrency or 0
        self._redis = Redis.from_url(limits.shared or "", retry=Retry(NoBackoff(), 0), max_connections=2**20)
        weakref.finalize(self, _disconnect, self._redis, os.getpid()).atexit = False
        self._leases: dict[object, str] = {}
        """The name on Redis of each attempt that has been admitted."""
        self._chores: set[asyncio.Task[Any]] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._renewal = asyncio.Lock()
        self._slot_freed = asyncio.Event()
        self._down_until = 0.0

    async def admit(
        self, lease: object, tokens: int, asked_at: float, next_asked_at: Callable[[], float | None]
    ) -> None:
        """Wait for the turn of this process's oldest caller. `next_asked_at` is of the one behind it."""
        name = os.urandom(8).hex()
        token_seconds = tokens * self._token_seconds
        fixed = (self._request_seconds, token_seconds, self._slots, name, self._process)

        expected_turn = math.inf

        async def ask() -> tuple[bool, float]:
            now = monotonic()
            behind = next_asked_at()
            next_waited = "" if behind is None else now - behind
            # The first release books its turns however far ahead, and would take every one. A caller that
            # was first in line and has lost its turn therefore does the same.
            was_passed_over = "1" if now > expected_turn else ""
            answer = await self._run(_ADMIT, *fixed, now - asked_at, next_waited, was_passed_over)
            return (True, 0.0) if answer is None else (bool(answer[0]), float(answer[1]))

        async def undo(asking: Awaitable[tuple[bool, float]]) -> None:
            was_booked, _ = await asking
            if was_booked:
                await self._give_back(name, -token_seconds)

        while True:
            self._slot_freed.clear()
            asking = asyncio.create_task(ask())
            try:
                is_booked, wait = await asyncio.shield(asking)
            except asyncio.CancelledError:
                self._start_chore(undo(asking))
                raise
            if is_booked:
                break
            expected_turn = min(expected_turn, monotonic() + wait) if wait else math.inf
            pause = min(max(wait - _BOOKING_SECONDS, _POLL_SECONDS), _LONGEST_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._slot_freed.wait()
        self._leases[lease] = name
        if self._slots and (self._renewing is None or self._renewing.done()):
            self._renewing = asyncio.create_task(self._renew())
        await asyncio.sleep(wait)

    def release(self, lease: object, extra_tokens: int) -> None:
        if (name := self._leases.pop(lease, None)) is not None:
            self._start_chore(self._give_back(name, extra_tokens * self._token_seconds))

    def _start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        chore = asyncio.create_task(work)
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _give_back(self, name: str, token_seconds: float) -> None:
        if not (self._slots or token_seconds):
            return
        async with self._renewal:
            pass  # A renewal that is on its way would take the slot again.
        await self._run(_RELEASE, token_seconds, name)
        self._slot_freed.set()

    async def _renew(self) -> None:
        """The slots of a dead process expire. Those that Redis has lost, or missed while down, come back."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            async with self._renewal:
                if not self._leases:
                    return
                await self._run(_RENEW, *self._leases.values())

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
