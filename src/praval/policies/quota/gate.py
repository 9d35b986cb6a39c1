"""The line in front of a quota. It lives on the services loop, so that one serves every thread and trio."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic
from typing import TYPE_CHECKING

from aiolimiter import AsyncLimiter

from praval._background import SERVICES
from praval.models import Limits

if TYPE_CHECKING:
    from praval.policies.quota.quota import Quota, Ticket
    from praval.policies.quota.shared import SharedQuota

HEADROOM = 0.98
"""Requests that leave evenly do not arrive evenly, so the pace stays just under the quota."""
BURST_SECONDS = 0.015
"""A bucket of a whole minute would admit two minutes' worth in the first. This only absorbs late timers."""
CREDIT_SECONDS = 1.0
_RECHECK_SECONDS = 0.1


class Gate:
    def __init__(self, limits: Limits | None) -> None:
        self._line = _Line()
        self._concurrency = limits and limits.concurrency
        self._leases: dict[object, int] = {}
        """The tokens that each admitted attempt was charged."""
        self._slot_freed = asyncio.Event()
        self._requests = (
            _bucket(limits.requests_per_minute) if limits and limits.requests_per_minute else None
        )
        self._tokens = _TokenLedger(limits.tokens_per_minute) if limits and limits.tokens_per_minute else None
        self._shared: SharedQuota | None = None
        if limits is not None and limits.shared:
            from praval.policies.quota import shared

            self._shared = shared.SharedQuota(limits)

    async def pass_through(self, quota: "Quota", ticket: "Ticket", lease: object) -> None:
        async with self._line.front(ticket.asked_at):
            charged = ticket.charged
            try:
                if self._shared:
                    # First, or this process would not be in the shared line while its own limits held it.
                    await _wait_for_pace(quota)
                    await self._shared.admit(lease, charged, ticket.asked_at, self._line.next_asked_at)
                await self._wait_for_own_limits(quota)
                if ticket.lease is not lease:
                    return  # Its caller has left.
                self._leases[lease] = charged
            finally:
                if self._shared and lease not in self._leases:
                    self._shared.release(lease, -charged)
            if self._tokens:
                self._tokens.charge(charged)
            with quota.lock:
                ticket.send = quota.pace.send(monotonic(), len(quota.queued))
            if quota.limits is None:
                del self._leases[lease]

    async def _wait_for_own_limits(self, quota: "Quota") -> None:
        while self._concurrency and len(self._leases) >= self._concurrency:
            self._slot_freed.clear()
            await self._slot_freed.wait()
        await _wait_for_pace(quota)
        if self._tokens:
            await self._tokens.paid_up.wait()
        if self._requests:
            await self._requests.acquire()

    def release_soon(self, lease: object, used_tokens: int) -> None:
        if (running := SERVICES.running) is not None:
            running.loop.call_soon_threadsafe(self._release, lease, used_tokens)

    def _release(self, lease: object, used_tokens: int) -> None:
        if (charged := self._leases.pop(lease, None)) is None:
            return
        self._slot_freed.set()
        if self._tokens:
            self._tokens.charge(used_tokens - charged)
        if self._shared:
            self._shared.release(lease, used_tokens - charged)


async def _wait_for_pace(quota: "Quota") -> None:
    while True:
        with quota.lock:
            delay = quota.pace.delay(monotonic())
        if delay <= 0:
            return
        await asyncio.sleep(min(delay, _RECHECK_SECONDS))


def _bucket(per_minute: float) -> AsyncLimiter:
    rate = per_minute / 60 * HEADROOM
    size = 1 + rate * BURST_SECONDS
    return AsyncLimiter(size, size / rate)


class _Line:
    """A lock that goes to whoever asked first. aiolimiter alone would serve a large request last."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._tie_breaker = itertools.count()
        self._taken = False

    @asynccontextmanager
    async def front(self, asked_at: float) -> AsyncIterator[None]:
        if self._taken:
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (asked_at, next(self._tie_breaker), turn))
            try:
                await turn
            except asyncio.CancelledError:
                if not turn.cancelled():
                    self._hand_on()
                raise
        self._taken = True
        try:
            yield
        finally:
            self._hand_on()

    def next_asked_at(self) -> float | None:
        """When the caller behind the one in front came, if there is one."""
        while self._waiting and self._waiting[0][2].done():
            heapq.heappop(self._waiting)
        return self._waiting[0][0] if self._waiting else None

    def _hand_on(self) -> None:
        while self._waiting:
            if not (turn := heapq.heappop(self._waiting)[2]).done():
                turn.set_result(None)
                return
        self._taken = False


class _TokenLedger:
    """A request goes once the tokens of those before it are paid for. A refund becomes credit."""

    def __init__(self, per_minute: float) -> None:
        self._bucket = _bucket(per_minute)
        self._most_credit = per_minute / 60 * CREDIT_SECONDS
        self._debt = 0.0
        self._paying: asyncio.Task[None] | None = None
        self.paid_up = asyncio.Event()
        self.paid_up.set()

    def charge(self, tokens: float) -> None:
        self._debt = max(self._debt + tokens, -self._most_credit)
        if self._debt <= 0:
            self.paid_up.set()
            return
        self.paid_up.clear()
        if self._paying is None or self._paying.done():
            self._paying = asyncio.create_task(self._pay())

    async def _pay(self) -> None:
        while self._debt > 0:
            installment = min(self._debt, self._bucket.max_rate / 2)
            await self._bucket.acquire(installment)
            self.charge(-installment)
