"""One quota, for every task, thread and runtime that shares it. While nothing limits it, it costs nothing."""

import math
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import monotonic
from weakref import WeakKeyDictionary, WeakSet

from praval._concurrency import Expired
from praval.errors import ProviderTimeoutError, RateLimitError
from praval.models import Limits, Usage
from praval.models.usage import UNREPORTED
from praval.policies.quota.gate import Gate, WaitingLine
from praval.policies.quota.headers import has_quota_headers, low_quotas
from praval.policies.quota.lease import Lease
from praval.policies.quota.pace import Pace
from praval.providers.attempt import Tally
from praval.providers.timing import Deadline

_WINDOW_SECONDS = 65.0
"""A quota that is counted by the minute may refuse everything for this long."""
_GRACE_SECONDS = 5.0
_SURELY_TAKEN_SECONDS = 2.0
"""A request that has not been refused within this time is being answered."""
_ASSUMED_OUTPUT_TOKENS = 256
_WEIGHT_OF_THE_LATEST = 0.25


@dataclass(slots=True, eq=False)
class Ticket:
    """The quota's own notes on one caller, from `Quota.enter` to `Quota.leave`. The caller only holds it."""

    sent_at: float | None = None
    number: int | None = None
    """The attempt's number in the pace."""
    lease: Lease | None = None


class Quota:
    """The configured limits, if any, and the pace that has been learned from the provider's replies."""

    def __init__(self, limits: Limits | None, owner: "Quota | None" = None) -> None:
        """`owner` is the quota whose gate keeps the limits, if this one only has a pace of its own."""
        self.limits = limits
        self._owner = owner
        self.tokens_per_minute = limits.tokens_per_minute if limits else None
        self.start_afresh()
        _quotas.add(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._pace = Pace()
        self._gate: Gate | None = None
        self.line = WaitingLine()
        self._callers: set[Ticket] = set()
        self._queued: set[Ticket] = set()
        self._taken_at = -math.inf
        self._refused_at = -math.inf
        self._first_refused_at = -math.inf
        self._usual_output: float = _ASSUMED_OUTPUT_TOKENS

    def enter(self) -> Ticket:
        """Count one more caller. Whatever happens next, it must `leave`."""
        ticket = Ticket()
        self._callers.add(ticket)
        return ticket

    def leave(self, ticket: Ticket, attempts: Tally) -> None:
        """Free the caller's slot, and settle its estimate against what its attempts used."""
        self._callers.discard(ticket)
        if ticket.lease is None or self._gate is None:
            return
        records = attempts.records()
        for record in records:
            if latest := record.usage.output_tokens:
                self._usual_output += (latest - self._usual_output) * _WEIGHT_OF_THE_LATEST
        used_tokens = sum(record.charged.total_tokens for record in records)
        self._gate.release(ticket.lease, used_tokens, was_sent=bool(attempts))

    def likely_output(self, output_limit: int | None) -> int:
        """The tokens to reserve for an answer."""
        return int(min(output_limit or math.inf, self._usual_output))

    def admit_at_once(self, ticket: Ticket) -> bool:
        """Let the attempt go without a trip to the gate, if there is nothing to wait for."""
        if self.limits is not None or self._queued:
            return False
        pace = self._pace
        now = monotonic()
        if pace.rate is not None or pace.paused_until > now:
            with self._lock:
                if pace.delay(now) > 0:
                    return False
                ticket.number = pace.send(now, 0)
        ticket.sent_at = now
        return True

    async def admit(self, ticket: Ticket, tokens: int, deadline: Deadline, longest_pause: float) -> None:
        """Wait in line. A pause that the caller cannot sit out fails at once."""
        pause = self._pace.paused_until - monotonic()
        if pause > min(longest_pause, deadline.seconds_left):
            message = f"The provider has asked for a wait, of which {pause:.1f} s remain. Nothing was sent."
            raise RateLimitError(message, retry_after=pause, retryable=False)
        gate = self.gate()
        ticket.lease = Lease(deadline.asked_at, tokens)
        alarm = deadline.loop.alarm()
        self._queued.add(ticket)
        try:
            with alarm.until(deadline.at):
                ticket.number = await gate.admit(ticket.lease, self)
        except Expired:
            message = (
                "The call reached Timeouts(total=) while it waited for the rate limit. Nothing was sent."
            )
            raise ProviderTimeoutError(message, code="queue", retryable=False) from None
        finally:
            alarm.close()
            self._queued.discard(ticket)
        ticket.sent_at = monotonic()

    def gate(self) -> Gate:
        """It is made for the first attempt that must wait."""
        with self._lock:
            if self._gate is None:
                self._gate = self._owner.gate() if self._owner else Gate(self.limits)
            return self._gate

    def pace_delay(self) -> float:
        """For the gate: the seconds until the learned pace allows another attempt."""
        with self._lock:
            return self._pace.delay(monotonic())

    def note_send(self) -> int | None:
        """For the gate: an attempt that has waited is being sent."""
        with self._lock:
            return self._pace.send(monotonic(), len(self._queued))

    def taken(self) -> None:
        """The provider has begun to answer a request."""
        self._taken_at = monotonic()

    def answered(self, headers: Mapping[str, str], usage: Usage) -> None:
        self._taken_at = monotonic()
        if has_quota_headers(headers):
            with self._lock:
                self._pace.heed(low_quotas(headers, usage), self._taken_at)

    def refused(self, ticket: Ticket, headers: Mapping[str, str], hint: float | None) -> bool:
        """Note a 429. Gives `True` if it only sets the pace, and so should not use up an attempt."""
        now = monotonic()
        sent_at = ticket.sent_at or 0.0
        ticket.sent_at = None
        with self._lock:
            has_recovered = self._taken_at > self._first_refused_at
            has_been_calm = now - self._refused_at > _WINDOW_SECONDS
            if has_recovered or has_been_calm:  # This refusal begins a new spell of trouble.
                self._first_refused_at = now
            self._refused_at = now
            self._pace.refused(ticket.number, now, hint)
            if has_quota_headers(headers):
                self._pace.heed(low_quotas(headers, UNREPORTED), now)
            is_moving = self._is_moving(now)
            if not is_moving:
                self._pace.forget()  # A pace would only draw out the attempts that each caller has left.
        is_crowded = len(self._callers) > 1 or self._taken_at > sent_at
        return is_moving and is_crowded

    def _is_moving(self, now: float) -> bool:
        """Whether there is reason to think that the provider takes some requests."""
        if now - self._taken_at < _WINDOW_SECONDS or now - self._first_refused_at < _GRACE_SECONDS:
            return True
        # An answer that does not stream is silent until it is whole, but a refusal would have come by now.
        for other in list(self._callers):
            sent_at = other.sent_at
            if sent_at is not None and _SURELY_TAKEN_SECONDS < now - sent_at < _WINDOW_SECONDS:
                self._taken_at = now
                return True
        return False


_quotas: WeakSet[Quota] = WeakSet()
_by_limits: WeakKeyDictionary[Limits, Quota] = WeakKeyDictionary()


def quota_for(limits: Limits | None, *, has_own_pace: bool = False) -> Quota:
    """Runtimes that are given the same `Limits` object get the same quota, or at least the same gate."""
    if limits is None:
        return Quota(None)
    shared = _by_limits.get(limits)
    if shared is None:
        # The quota gets a copy, since a reference to its own key would keep it in the table for good.
        shared = _by_limits.setdefault(limits, Quota(replace(limits)))
    return Quota(limits, shared) if has_own_pace else shared


def _after_fork() -> None:
    for quota in _quotas:
        quota.start_afresh()  # Its queue and its slots belong to the parent's threads.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
