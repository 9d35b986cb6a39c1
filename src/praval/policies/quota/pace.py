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

# Rates are in requests a second.
_FIRST_RATE = 20.0
_LEAST_RATE = 1.0
_MOST_RATE = 100_000.0
# A rise is bounded for each request and for each second, since refusals take time to come back.
_RISE = 0.02
_RISE_PER_SECOND = 1.0
_RISES_PER_FALL = 4
# A climb is a steep rise, back to a rate that the provider is thought to take.
_CLIMB = 0.3
_CLIMB_PER_SECOND = 14.0
_ABOVE_AVERAGE = 1.5
_TOO_FEW_TO_AVERAGE = 2
# Shares of a rate that is known to be taken, which leave a margin for uneven arrival.
_JUST_UNDER_RECENT = 0.97
_JUST_UNDER_REFILL = 0.99
_TIMER_SLACK = 0.01
_LONGEST_GUESSED_PAUSE = 5.0
_CALM_SECONDS = 65.0
"""After this long without trouble, there is no pace any more."""


class Pace:
    """`send` numbers each request, and `refused` takes that number back."""

    def __init__(self) -> None:
        self.rate: float | None = None
        """Requests a second, or `None` while nothing has called for a pace."""
        self.paused_until = -math.inf
        self._next_at = -math.inf
        self._troubled_at = -math.inf
        self._careful_until = -math.inf
        self._ceiling = math.inf
        """The rate that the provider's headers allow."""
        self._climb_to = math.inf
        self._aim_before_streak = math.inf
        """What `_climb_to` was before the latest refusals in a row."""
        self._sent = 0
        self._heeded_from = 0
        """Requests up to this number left before the last slowing, so their refusals say nothing new."""
        self._refusals: deque[int] = deque(maxlen=64)
        self._taken = 0
        self._counting_since = 0.0
        self._recent = 0.0
        """About the number taken in the second before `_recent_at`."""
        self._recent_at = 0.0

    def delay(self, now: float) -> float:
        """The seconds until the next request may go. Zero or less means at once."""
        if self.rate is not None and now - self._troubled_at > _CALM_SECONDS:
            self.forget()
        if self.rate is None:
            return self.paused_until - now
        return max(self.paused_until, self._next_at) - now

    def forget(self) -> None:
        self.rate = None
        self._ceiling = math.inf

    def send(self, now: float, queued: int) -> int | None:
        """`queued` counts this request and those behind it, or is zero if it did not wait."""
        if self.rate is None:
            return None
        # A refusal near the end of the queue would make the last requests wait out a hint.
        is_climbing = self.rate < self._climb_to
        is_near_the_end = queued < self._recent * (self._careful_until - now)
        is_careful = is_near_the_end and not is_climbing
        if queued and not is_careful:
            step = _climb(self.rate) if is_climbing else _rise(self.rate)
            self.rate *= 1 + step
        self.rate = min(self.rate, self._ceiling, _MOST_RATE)
        rate = self.rate
        if is_careful:
            rate = min(rate, max(self._recent * _JUST_UNDER_RECENT, rate / 2))
        self._next_at = max(self._next_at, now - _TIMER_SLACK) + 1 / rate
        # Each earlier request counts for less as it ages, which makes this a rate with no list to keep.
        self._recent = self._recent * math.exp(self._recent_at - now) + 1
        self._recent_at = now
        self._taken += 1
        self._sent += 1
        if now < self.paused_until:  # It was already on its way, so its refusal will say nothing new.
            self._heeded_from = self._sent
        return self._sent

    def refused(self, number: int | None, now: float, hint: float | None) -> None:
        """Note a 429. `number` is what `send` gave, and `hint` is the wait that the provider asks for."""
        self._troubled_at = now
        pause = hint or 0.0
        if self.rate is None:
            self._begin(now)
        elif pause >= 1 and pause % 1 == 0:
            pause -= 1  # Whole seconds are rounded up. The refused request waits them out; others need not.
        if number is not None:
            self._taken -= 1
            self._recent = max(self._recent - 1, 0)
            self._careful_until = now + 2 * min(hint or 0.0, 1.0)
            if number > self._heeded_from:
                pause = max(pause, self._slow_down(number, now))
        self.paused_until = max(self.paused_until, now + pause)

    def heed(self, low: Sequence[LowQuota], now: float) -> None:
        """Once little of a quota is left, keep to the rate at which its headers say that it refills."""
        if not low:
            self._ceiling = math.inf
            return
        slowest = min(quota.rate for quota in low)
        self._ceiling = max(slowest * _JUST_UNDER_REFILL, 1 / _CALM_SECONDS)
        self._troubled_at = now
        if self.rate is None:
            self._begin(now)
            if any(quota.is_spent for quota in low):
                self._next_at = now + 1 / self._ceiling

    def _begin(self, now: float) -> None:
        self.rate = _FIRST_RATE
        self._climb_to = math.inf
        self._taken = 0
        self._counting_since = now
        self._heeded_from = self._sent

    def _slow_down(self, number: int, now: float) -> float:
        """Gives the seconds for which nothing should be sent."""
        self._refusals.append(number)
        is_second_in_a_row = number - 1 in self._refusals
        if not is_second_in_a_row:
            self._aim_before_streak = self._climb_to
        if is_second_in_a_row and number - 2 in self._refusals:
            return self._start_again(number, now)
        self._fall()
        return 0.0

    def _fall(self) -> None:
        """One refusal undoes several rises."""
        assert self.rate is not None
        factor = 1 - _RISES_PER_FALL * _rise(self.rate)
        is_climbing_to_a_known_rate = self.rate < self._climb_to < math.inf
        aim = self._climb_to if is_climbing_to_a_known_rate else self.rate
        self._climb_to = aim * factor
        self.rate = max(self.rate * factor, _LEAST_RATE)

    def _start_again(self, number: int, now: float) -> float:
        """Go back to a low rate. Gives a pause, which grows for as long as every request is refused."""
        assert self.rate is not None
        self._climb_to = self._aim_before_streak  # A closed window says nothing about the rate.
        self._careful_until = -math.inf
        in_flight = self._sent - number
        taken = self._taken - in_flight
        elapsed = now - self._counting_since
        if taken > _TOO_FEW_TO_AVERAGE:
            # A window is open for only part of the time, so aim above the average.
            aim = taken / max(elapsed, _TIMER_SLACK) * _ABOVE_AVERAGE
            if self._climb_to < math.inf:
                aim = max(aim, min(self._climb_to, self.rate) / 2)
            self._climb_to = aim
            self._aim_before_streak = aim
            self._taken = in_flight
            self._counting_since = now
            elapsed = 0.0
        self.rate = max(min(_FIRST_RATE, self._climb_to), _LEAST_RATE)
        self._heeded_from = self._sent
        return min(elapsed / 5, _LONGEST_GUESSED_PAUSE)


def _rise(rate: float) -> float:
    return min(_RISE, _RISE_PER_SECOND / rate)


def _climb(rate: float) -> float:
    return min(_CLIMB, _CLIMB_PER_SECOND / rate)
