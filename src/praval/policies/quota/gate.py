"""The line in front of a quota. It lives on the services loop, so that one serves every thread and trio."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple, Protocol

import anyio

from praval._background import SHARED_SERVICES
from praval.models import Limits
from praval.policies.quota.lease import BURST_SECONDS, CREDIT_SECONDS, HEADROOM, Lease

if TYPE_CHECKING:
    from praval.policies.quota.shared import SharedQuota

_RECHECK_SECONDS = 0.1
"""A learned pace may quicken while somebody waits for it."""


class Pacer(Protocol):
    """The pace that was learned from the replies to one key. The gate asks from the services loop."""

    line: "WaitingLine"
    """Only the caller at its front stands in the gate's own line."""

    def pace_delay(self) -> float:
        """The seconds until the next attempt may be sent."""

    def note_send(self) -> int | None:
        """An attempt is being sent. Gives its number in the pace."""


class Gate:
    """Lets attempts through one at a time, in the order in which they asked, as the limits allow.

    Keys that share the limits each have their own pace, and one that is told to wait holds up no other.
    """

    def __init__(self, limits: Limits | None) -> None:
        self._is_limited = limits is not None
        self._line = WaitingLine()
        self._asking: set[Lease] = set()
        """Those whose callers are waiting. Their own threads add and remove them."""
        self._admitted: set[Lease] = set()
        self._slot_freed = asyncio.Event()
        self._slots: int | None = None
        self._requests: _Rate | None = None
        self._tokens: _Rate | None = None
        self._shared: SharedQuota | None = None
        if limits is None:
            return
        self._slots = limits.concurrency
        if limits.requests_per_minute:
            self._requests = _Rate(limits.requests_per_minute)
        if limits.tokens_per_minute:
            self._tokens = _Rate(limits.tokens_per_minute)
        if limits.shared:
            from praval.policies.quota import shared  # It needs redis, which is an extra.

            self._shared = shared.SharedQuota(limits)

    async def admit(self, lease: Lease, pacer: Pacer) -> int | None:
        """Wait, from any loop, until the attempt may be sent. Gives what the pacer's `note_send` gave.

        Call `release` afterwards, also if this is cancelled: the attempt may have been admitted just then.
        """
        self._asking.add(lease)
        try:
            return await SHARED_SERVICES.run(partial(self._pass_through, lease, pacer))
        finally:
            self._asking.discard(lease)

    def release(self, lease: Lease, used_tokens: int, *, was_sent: bool) -> None:
        """Free the attempt's slot, and settle its estimate against what it used. Safe from any thread.

        One that was not sent, as when its budget refused it, gives its turn back too.
        """
        services = SHARED_SERVICES.running
        if self._is_limited and services is not None:
            services.call_soon(partial(self._release, lease, used_tokens, was_sent=was_sent))

    async def _pass_through(self, lease: Lease, pacer: Pacer) -> int | None:
        async with pacer.line.front(lease.asked_at):
            while True:
                # First, or this process would be in the line on Redis while its own pace held it.
                while (delay := pacer.pace_delay()) > 0:
                    await anyio.sleep(min(delay, _RECHECK_SECONDS))
                async with self._line.front(lease.asked_at):
                    try:
                        if not await self._wait_for_limits(lease, pacer):
                            continue
                        if lease not in self._asking:
                            return None  # Its caller has left, and its `release` may have come and gone.
                        self._charge(lease)
                    finally:
                        if self._shared is not None and lease not in self._admitted:
                            self._shared.release(lease, used_tokens=0, was_sent=False)
                    return pacer.note_send()

    async def _wait_for_limits(self, lease: Lease, pacer: Pacer) -> bool:
        """Gives `False` if the caller must step aside: its key has been told to wait, and another has not."""
        if self._shared is not None:
            await self._shared.admit(lease, partial(self._next_asked_at, pacer))
        while self._slots is not None and len(self._admitted) >= self._slots:
            self._slot_freed.clear()
            await self._slot_freed.wait()
        while (delay := pacer.pace_delay()) > 0:
            if self._line.next_asked_at() is not None:
                return False
            await anyio.sleep(min(delay, _RECHECK_SECONDS))
        if self._tokens is not None:
            await self._tokens.until_paid()
        if self._requests is not None:
            await self._requests.until_paid()
        return True

    def _next_asked_at(self, pacer: Pacer) -> float | None:
        behind = (pacer.line.next_asked_at(), self._line.next_asked_at())
        return min((asked_at for asked_at in behind if asked_at is not None), default=None)

    def _charge(self, lease: Lease) -> None:
        if self._is_limited:
            self._admitted.add(lease)
        if self._requests is not None:
            self._requests.charge(1)
        if self._tokens is not None:
            self._tokens.charge(lease.tokens)

    def _release(self, lease: Lease, used_tokens: int, *, was_sent: bool) -> None:
        if lease not in self._admitted:
            return
        self._admitted.remove(lease)
        self._slot_freed.set()
        if self._requests is not None and not was_sent:
            self._requests.charge(-1)
        if self._tokens is not None:
            self._tokens.charge(used_tokens - lease.tokens)
        if self._shared is not None:
            self._shared.release(lease, used_tokens, was_sent=was_sent)


class _Place(NamedTuple):
    """One caller's place in the line. Places sort by when their callers first asked."""

    asked_at: float
    tie_breaker: int
    called: asyncio.Future[None]


class WaitingLine:
    """A lock that goes to whoever asked first, so that a retry keeps its place."""

    def __init__(self) -> None:
        self._waiting: list[_Place] = []
        """A heap. The places of callers who have left stay in it until they come up."""
        self._tie_breakers = itertools.count()
        self._is_taken = False

    @asynccontextmanager
    async def front(self, asked_at: float) -> AsyncIterator[None]:
        if self._is_taken:
            called = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, _Place(asked_at, next(self._tie_breakers), called))
            try:
                await called
            except asyncio.CancelledError:
                if not called.cancelled():  # It was given the front just as it left.
                    self._hand_on()
                raise
        self._is_taken = True
        try:
            yield
        finally:
            self._hand_on()

    def next_asked_at(self) -> float | None:
        """When the caller behind the one in front came, if there is one."""
        self._drop_those_who_left()
        return self._waiting[0].asked_at if self._waiting else None

    def _hand_on(self) -> None:
        self._drop_those_who_left()
        if self._waiting:
            heapq.heappop(self._waiting).called.set_result(None)
        else:
            self._is_taken = False

    def _drop_those_who_left(self) -> None:
        while self._waiting and self._waiting[0].called.done():
            heapq.heappop(self._waiting)


class _Rate:
    """A debt that time pays off. An attempt goes once those before it are paid for. A refund is credit."""

    def __init__(self, per_minute: float) -> None:
        self._per_second = per_minute / 60 * HEADROOM
        self._most_saved = self._per_second * BURST_SECONDS
        """The credit that builds up by itself while nothing is sent."""
        self._most_credit = per_minute / 60 * CREDIT_SECONDS
        self._debt = -self._most_saved
        self._reckoned_at = monotonic()
        self._refunded = asyncio.Event()

    def charge(self, amount: float) -> None:
        self._debt = max(self._reckon() + amount, -self._most_credit)
        if amount < 0:
            self._refunded.set()

    async def until_paid(self) -> None:
        while (debt := self._reckon()) > 0:
            self._refunded.clear()
            with anyio.move_on_after(debt / self._per_second):
                await self._refunded.wait()

    def _reckon(self) -> float:
        """Take off what the time since the last reckoning has paid, and give the debt."""
        now = monotonic()
        if self._debt > -self._most_saved:
            paid = (now - self._reckoned_at) * self._per_second
            self._debt = max(self._debt - paid, -self._most_saved)
        self._reckoned_at = now
        return self._debt
