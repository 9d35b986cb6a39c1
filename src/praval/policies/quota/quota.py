"""One quota, for every task, thread and runtime that shares it. While nothing limits it, it costs nothing."""

import math
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from weakref import WeakKeyDictionary, WeakSet

from praval._concurrency import Expired, Loop
from praval.errors import InvalidRequestError, ProviderTimeoutError, RateLimitError
from praval.models import Limits
from praval.policies.quota.gate import Gate
from praval.policies.quota.headers import has_quota_headers, low_quotas
from praval.policies.quota.lease import Lease
from praval.policies.quota.pace import Pace
from praval.wire.turn import Turn

_WINDOW_SECONDS = 65.0  # A quota that is counted by the minute may refuse everything for that long.
_GRACE_SECONDS = 5.0
_SURELY_TAKEN_SECONDS = 2.0
_MOST_FREE_REFUSALS = 50
_ASSUMED_OUTPUT_TOKENS = 256


class Ticket:
    """One model call's place in line, which it keeps through its retries."""

    __slots__ = ("asked_at", "charged", "count_tokens", "free_refusals", "lease", "send", "sent_at")

    def __init__(self, count_tokens: Callable[[], tuple[int, int | None]]) -> None:
        self.asked_at = monotonic()
        self.count_tokens = count_tokens
        """Gives an estimate of the input, and the output limit if there is one."""
        self.sent_at: float | None = None
        self.send: int | None = None
        self.lease: Lease | None = None
        self.charged = self.free_refusals = 0


class Quota:
    def __init__(self, limits: Limits | None) -> None:
        self.limits = limits
        self._reset()
        _quotas.add(self)

    def _reset(self) -> None:
        self.pace, self.lock = Pace(), threading.Lock()
        self.queued: set[Ticket] = set()
        self.callers: set[Ticket] = set()
        self._gate: Gate | None = None
        self._taken_at = self._refused_at = self._first_refused_at = -math.inf
        self._usual_output: float = _ASSUMED_OUTPUT_TOKENS

    def require_fit(self, inputs: int, output_limit: int | None) -> None:
        quota = self.limits and self.limits.tokens_per_minute
        if quota and (needed := inputs + (output_limit or 0)) > quota:
            raise InvalidRequestError(
                f"The request needs about {needed:,} tokens, and can never fit tokens_per_minute={quota:,}. "
                "Shorten it, lower max_output_tokens or raise the limit."
            )

    def admit_at_once(self, ticket: Ticket) -> bool:
        self.callers.add(ticket)
        pace, now = self.pace, monotonic()
        if self.limits is not None or self.queued:
            return False
        if pace.rate is not None or pace.paused_until > now:
            with self.lock:
                if pace.delay(now) > 0:
                    return False
                ticket.send = pace.send(now, 0)
        ticket.sent_at = now
        return True

    async def admit(self, ticket: Ticket, loop: Loop, deadline: float, longest_pause: float) -> None:
        """Wait in line. A pause that the caller cannot sit out fails at once."""
        if (pause := self.pace.paused_until - monotonic()) > min(longest_pause, deadline - loop.now()):
            message = f"The provider has asked for a wait, of which {pause:.1f} s remain. Nothing was sent."
            raise RateLimitError(message, retry_after=pause, retryable=False)
        if self.limits is not None and self.limits.tokens_per_minute:
            inputs, output_limit = ticket.count_tokens()
            ticket.charged = inputs + int(min(output_limit or math.inf, self._usual_output))
        with self.lock:
            gate = self._gate = self._gate or Gate(self.limits, self)
        ticket.lease = Lease(ticket.asked_at, ticket.charged)
        alarm = loop.alarm()
        self.queued.add(ticket)
        try:
            with alarm.until(deadline):
                ticket.send = await gate.admit(ticket.lease)
        except BaseException as error:
            self.release(ticket, 0)
            if isinstance(error, Expired):
                message = (
                    "The call reached Timeouts(total=) while it waited for the rate limit. Nothing was sent."
                )
                raise ProviderTimeoutError(message, code="queue", retryable=False) from None
            raise
        finally:
            alarm.close()
            self.queued.discard(ticket)
        ticket.sent_at = monotonic()

    def pace_delay(self) -> float:
        with self.lock:
            return self.pace.delay(monotonic())

    def note_send(self) -> int | None:
        with self.lock:
            return self.pace.send(monotonic(), len(self.queued))

    def taken(self) -> None:
        """The provider has begun to answer a request."""
        self._taken_at = monotonic()

    def answered(self, turn: Turn) -> None:
        self._taken_at = now = monotonic()
        if has_quota_headers(turn.headers):
            with self.lock:
                self.pace.heed(low_quotas(turn.headers, turn.usage), now)

    def refused(self, ticket: Ticket, turn: Turn, hint: float | None) -> bool:
        """Note a 429. Gives `True` if it only sets the pace, and so should not use up an attempt."""
        now, sent_at, ticket.sent_at = monotonic(), ticket.sent_at or 0.0, None
        with self.lock:
            if self._taken_at > self._first_refused_at or now - self._refused_at > _WINDOW_SECONDS:
                self._first_refused_at = now
            self._refused_at = now
            self.pace.refused(ticket.send, now, hint)
            if has_quota_headers(turn.headers):
                self.pace.heed(low_quotas(turn.headers, turn.usage), now)
            if not (moving := self._is_moving(now)):
                self.pace.forget()  # A pace would only draw out the attempts that each caller has left.
        ticket.free_refusals += 1
        crowded = len(self.callers) > 1 or self._taken_at > sent_at
        return moving and crowded and ticket.free_refusals <= _MOST_FREE_REFUSALS

    def _is_moving(self, now: float) -> bool:
        """There is reason to think that the provider takes some requests."""
        if now - self._taken_at < _WINDOW_SECONDS or now - self._first_refused_at < _GRACE_SECONDS:
            return True
        # An answer that does not stream is silent until it is whole, but a refusal would have come by now.
        ages = (now - other.sent_at for other in list(self.callers) if other.sent_at)
        if any(_SURELY_TAKEN_SECONDS < age < _WINDOW_SECONDS for age in ages):
            self._taken_at = now
        return self._taken_at == now

    def release(self, ticket: Ticket, used_tokens: int, output_tokens: int = 0) -> None:
        """An attempt has ended: free its slot, and settle its estimate against what it used."""
        ticket.sent_at = ticket.send = None
        lease, ticket.lease = ticket.lease, None
        if lease is not None and self._gate is not None and self.limits is not None:
            if output_tokens:
                self._usual_output += (output_tokens - self._usual_output) / 4
            self._gate.release(lease, used_tokens)


_quotas: WeakSet[Quota] = WeakSet()
_by_limits: WeakKeyDictionary[Limits, Quota] = WeakKeyDictionary()


def quota_for(limits: Limits | None) -> Quota:
    """Runtimes that are given the same `Limits` object get the same quota."""
    return Quota(None) if limits is None else _by_limits.setdefault(limits, Quota(replace(limits)))


def _after_fork() -> None:
    for quota in _quotas:
        quota._reset()  # Its queue and its slots belong to the parent's threads.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
