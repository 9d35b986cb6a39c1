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
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import anyio
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from praval._background import SHARED_SERVICES, keep_for_the_parent
from praval.models import Limits
from praval.policies.quota.lease import BURST_SECONDS, CREDIT_SECONDS, HEADROOM, Lease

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

# Every script has the same keys: the times at which each rate is next due, the slots with their expiry, the
# line, and the time at which each place in that line lapses.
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
# Arguments: the seconds of tokens to add or refund, the lease, and the seconds of requests to refund.
_RELEASE = f"""{_PRELUDE}
redis.call('ZREM', KEYS[2], ARGV[2])
if tonumber(ARGV[1]) ~= 0 then set('tokens', due('tokens', 0) + ARGV[1]) end
if tonumber(ARGV[3]) > 0 then set('requests', due('requests', 0) - ARGV[3]) end
"""
# Arguments: the leases.
_RENEW = f"""{_PRELUDE}
for _, lease in ipairs(ARGV) do hold(lease) end
"""


class _Booking(NamedTuple):
    """What `_ADMIT` answers."""

    is_booked: bool
    wait: float


class SharedQuota:
    """It lives on the services loop. While Redis is down, each process keeps to the limits by itself."""

    def __init__(self, limits: Limits) -> None:
        name = limits.name or f"{limits.requests_per_minute}-{limits.tokens_per_minute}-{limits.concurrency}"
        self._keys = [f"praval:limits:{{{name}}}:{kind}" for kind in ("due", "slots", "line", "deadlines")]
        self._process = os.urandom(8).hex()
        self._request_seconds = _seconds_for_one(limits.requests_per_minute)
        self._token_seconds = _seconds_for_one(limits.tokens_per_minute)
        self._slots = limits.concurrency or 0
        self._redis = Redis.from_url(limits.shared or "", retry=Retry(NoBackoff(), 0), max_connections=2**20)
        weakref.finalize(self, _disconnect, self._redis, os.getpid()).atexit = False
        self._names: dict[Lease, str] = {}
        """The name on Redis of each lease that has been booked."""
        self._is_renewing = False
        self._renewal = asyncio.Lock()
        self._slot_freed = asyncio.Event()
        self._down_until = 0.0

    async def admit(self, lease: Lease, next_asked_at: Callable[[], float | None]) -> None:
        """Wait until this process's oldest caller may go. `next_asked_at` is of the one behind it.

        Call `release` afterwards, also if this is cancelled.
        """
        name = os.urandom(8).hex()
        expected_at = math.inf
        while True:
            self._slot_freed.clear()
            # The first release books its turns however far ahead, and would take every one. A caller that
            # was first in line and has lost its turn therefore does the same.
            was_passed_over = monotonic() > expected_at
            # Without the answer we would not know whether there is a booking to give back.
            with anyio.CancelScope(shield=True):
                booking = await self._book(lease, name, next_asked_at(), was_passed_over)
            if booking.is_booked:
                break
            is_first_in_line = booking.wait > 0
            expected_at = min(expected_at, monotonic() + booking.wait) if is_first_in_line else math.inf
            pause = max(booking.wait - _BOOKING_SECONDS, _POLL_SECONDS)
            with anyio.move_on_after(min(pause, _LONGEST_POLL_SECONDS)):
                await self._slot_freed.wait()
        self._names[lease] = name
        if self._slots and not self._is_renewing:
            self._is_renewing = True
            _start_chore(self._renew)
        await anyio.sleep(booking.wait)

    def release(self, lease: Lease, used_tokens: int, *, was_sent: bool) -> None:
        """Free the lease's slot, and settle its estimate against what it used."""
        name = self._names.pop(lease, None)
        extra_seconds = (used_tokens - lease.tokens) * self._token_seconds
        unused_seconds = 0.0 if was_sent else self._request_seconds
        if name is not None and (self._slots or extra_seconds or unused_seconds):
            _start_chore(partial(self._give_back, name, extra_seconds, unused_seconds))

    async def _book(self, lease: Lease, name: str, behind: float | None, was_passed_over: bool) -> _Booking:
        now = monotonic()
        answer = await self._run(
            _ADMIT,
            self._request_seconds,
            lease.tokens * self._token_seconds,
            self._slots,
            name,
            self._process,
            now - lease.asked_at,
            "" if behind is None else now - behind,
            "1" if was_passed_over else "",
        )
        if answer is None:
            return _Booking(is_booked=True, wait=0.0)
        return _Booking(is_booked=bool(answer[0]), wait=float(answer[1]))

    async def _give_back(self, name: str, extra_seconds: float, unused_seconds: float) -> None:
        async with self._renewal:
            pass  # A renewal that is on its way would take the slot again.
        await self._run(_RELEASE, extra_seconds, name, unused_seconds)
        self._slot_freed.set()

    async def _renew(self) -> None:
        """The slots of a dead process expire. Those that Redis has lost, or missed while down, come back."""
        try:
            while True:
                await anyio.sleep(_RENEW_SECONDS)
                async with self._renewal:
                    if not self._names:
                        return
                    await self._run(_RENEW, *self._names.values())
        finally:
            self._is_renewing = False

    async def _run(self, script: str, *arguments: Any) -> Any:
        """Gives `None` if Redis is down."""
        if monotonic() < self._down_until:
            return None
        try:
            with anyio.fail_after(_ANSWER_SECONDS):
                running: Awaitable[Any] = self._redis.register_script(script)(self._keys, arguments)
                return await running
        except (RedisError, OSError) as error:
            is_news = monotonic() >= self._down_until
            self._down_until = monotonic() + _DOWN_SECONDS
            if is_news:
                kind = type(error).__name__
                log.warning("Redis failed (%s), so for now each process keeps the limits alone.", kind)
            return None


def _seconds_for_one(per_minute: float | None) -> float:
    return 60 / HEADROOM / per_minute if per_minute else 0


def _start_chore(chore: Callable[[], Awaitable[object]]) -> None:
    """The services loop's block owns these. A quota has none, since any number of runtimes may share it."""
    services = SHARED_SERVICES.running
    if services is not None:
        services.start_soon(chore)


def _disconnect(redis: Redis, owner: int) -> None:
    """A quota has no `close` either. It ends with its `Limits`."""
    if owner == os.getpid():
        _start_chore(redis.aclose)
    else:
        keep_for_the_parent(redis)
