"""Learn how fast a provider takes requests, from its 429s, wait hints and headers. There is no I/O here.

The rate rises a little with each request that had to queue, and falls with each one that is refused. It
settles where about one in five is refused, which shows that the whole quota is in use, whether the provider
counts by bucket or by window. Several refusals in a row mean a closed window or a far too high rate: then
there is a pause, and a quick climb from a low rate back to what the provider has lately taken.
"""

import math
from collections import deque
from collections.abc import Sequence

from praval.policies.quota.headers import LowQuota

_FIRST_RATE, _LEAST_RATE, _MOST_RATE = 20.0, 1.0, 100_000.0
# A rise is bounded for each request and for each second, since refusals take time to come back.
_RISE, _RISE_PER_SECOND, _RISES_PER_FALL = 0.02, 1.0, 4
_CLIMB, _CLIMB_PER_SECOND = 0.3, 14.0
_ABOVE_AVERAGE, _FEW = 1.5, 2
_TIMER_SLACK = 0.01
_LONGEST_GUESSED_PAUSE = 5.0
_CALM_SECONDS = 65.0


class Pace:
    """`send` numbers each request, and `refused` takes that number back."""

    def __init__(self) -> None:
        self.rate: float | None = None
        """Requests a second, or `None` while nothing has called for a pace."""
        self.paused_until = -math.inf
        self._next_at = self._troubled_at = self._careful_until = -math.inf
        self._ceiling = self._climb_to = self._aim_before_streak = math.inf
        self._sent = self._heeded_from = 0
        self._refusals: deque[int] = deque(maxlen=64)
        self._taken, self._counting_since = 0, 0.0
        self._recent, self._recent_at = 0.0, 0.0
        """About the number taken in the last second."""

    def delay(self, now: float) -> float:
        if self.rate is not None and now - self._troubled_at > _CALM_SECONDS:
            self.forget()
        return (self.paused_until if self.rate is None else max(self.paused_until, self._next_at)) - now

    def forget(self) -> None:
        self.rate, self._ceiling = None, math.inf

    def send(self, now: float, queued: int) -> int | None:
        """`queued` counts this request and those behind it, or is zero if it did not wait."""
        if self.rate is None:
            return None
        # A refusal near the end of the queue would make the last requests wait out a hint.
        careful = queued < self._recent * (self._careful_until - now) and self.rate >= self._climb_to
        if queued and not careful:
            climbing = self.rate < self._climb_to
            self.rate *= 1 + (min(_CLIMB, _CLIMB_PER_SECOND / self.rate) if climbing else _rise(self.rate))
        self.rate = rate = min(self.rate, self._ceiling, _MOST_RATE)
        if careful:
            rate = min(rate, max(self._recent * 0.97, rate / 2))
        self._next_at = max(self._next_at, now - _TIMER_SLACK) + 1 / rate
        self._recent, self._recent_at = self._recent * math.exp(self._recent_at - now) + 1, now
        self._taken += 1
        self._sent += 1
        if now < self.paused_until:  # It was already on its way, so its refusal will say nothing new.
            self._heeded_from = self._sent
        return self._sent

    def refused(self, number: int | None, now: float, hint: float | None) -> None:
        self._troubled_at, pause = now, hint or 0.0
        if self.rate is None:
            self._begin(now)
        elif pause >= 1 and pause.is_integer():
            pause -= 1  # Whole seconds are rounded up. The refused request waits them out; others need not.
        if number is not None:
            self._taken -= 1
            self._recent = max(self._recent - 1, 0)
            self._careful_until = now + 2 * min(hint or 0.0, 1.0)
            if number > self._heeded_from:
                pause = max(pause, self._slow_down(number, now))
        self.paused_until = max(self.paused_until, now + pause)

    def _begin(self, now: float) -> None:
        self.rate, self._climb_to = _FIRST_RATE, math.inf
        self._taken, self._counting_since, self._heeded_from = 0, now, self._sent

    def _slow_down(self, number: int, now: float) -> float:
        """Gives a pause, which grows for as long as every request is refused."""
        assert self.rate is not None
        self._refusals.append(number)
        if number - 1 not in self._refusals:
            self._aim_before_streak = self._climb_to
        if number - 1 not in self._refusals or number - 2 not in self._refusals:
            fall = 1 - _RISES_PER_FALL * _rise(self.rate)
            self._climb_to = (self._climb_to if self.rate < self._climb_to < math.inf else self.rate) * fall
            self.rate = max(self.rate * fall, _LEAST_RATE)
            return 0.0
        self._climb_to = self._aim_before_streak  # A closed window says nothing about the rate.
        known = self._climb_to < math.inf
        in_flight, elapsed = self._sent - number, now - self._counting_since
        self._careful_until = -math.inf
        if (taken := self._taken - in_flight) > _FEW:
            # A window is open for only part of the time, so aim above the average.
            lately = taken / max(elapsed, _TIMER_SLACK)
            self._climb_to = max(lately * _ABOVE_AVERAGE, min(self._climb_to, self.rate) / 2 if known else 0)
            self._aim_before_streak = self._climb_to
            self._taken, self._counting_since, elapsed = in_flight, now, 0.0
        self.rate, self._heeded_from = max(min(_FIRST_RATE, self._climb_to), _LEAST_RATE), self._sent
        return min(elapsed / 5, _LONGEST_GUESSED_PAUSE)

    def heed(self, low: Sequence[LowQuota], now: float) -> None:
        """Once little of a quota is left, keep to the rate at which its headers say that it refills."""
        if not low:
            self._ceiling = math.inf
            return
        self._ceiling = max(min(quota.rate for quota in low) * 0.99, 1 / _CALM_SECONDS)
        self._troubled_at = now
        if self.rate is None:
            self._begin(now)
            if any(quota.is_spent for quota in low):
                self._next_at = now + 1 / self._ceiling


def _rise(rate: float) -> float:
    return min(_RISE, _RISE_PER_SECOND / rate)
