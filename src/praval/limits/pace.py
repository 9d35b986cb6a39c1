"""Learn how fast a provider takes requests, from its 429s, wait hints and headers. There is no I/O here.

The rate rises a little with each request that had to queue, and falls with each one that is refused. It
settles where about one in nine is refused, which is the sign that the whole quota is in use, whether the
provider counts by bucket or by window.
"""

import math
import re
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

_FIRST_RATE, _LEAST_RATE, _MOST_RATE = 20.0, 1.0, 100_000.0
_RISE, _FALL = 1.02, 0.85
_FIRST_RISE, _FASTEST_RISE_PER_SECOND = 0.3, 14.0  # Until the first refusal, the rate doubles every 50 ms.
_TIMER_SLACK = 0.01
_STREAK = 3
_LONGEST_GUESSED_PAUSE = 10.0
_CALM_SECONDS = 65.0
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_HEADERS = [
    (kind, *(pattern.format(field, kind) for field in ("remaining", "limit", "reset")))
    for kind in ("requests", "tokens")
    for pattern in ("x-ratelimit-{0}-{1}", "anthropic-ratelimit-{1}-{0}")
]


@dataclass(slots=True, eq=False)
class Send:
    at: float
    refused: bool = False


class Pace:
    def __init__(self) -> None:
        self.rate: float | None = None
        """Requests a second, or `None` while nothing has called for a pace."""
        self.paused_until = -math.inf
        self._next_at = self._troubled_at = self._careful_until = -math.inf
        self._ceiling = self._taken = math.inf
        self._probing = False
        self._sends: deque[Send] = deque(maxlen=1000)

    def delay(self, now: float) -> float:
        if self.rate is not None and now - self._troubled_at > _CALM_SECONDS:
            self.forget()
        return (self.paused_until if self.rate is None else max(self.paused_until, self._next_at)) - now

    def forget(self) -> None:
        self.rate, self._ceiling, self._taken = None, math.inf, math.inf
        self._sends.clear()

    def send(self, now: float, queued: int) -> Send | None:
        """`queued` counts this request and those behind it, or is zero if it did not wait."""
        if self.rate is None:
            return None
        if queued:
            rise = 1 + min(_FIRST_RISE, _FASTEST_RISE_PER_SECOND / self.rate) if self._probing else _RISE
            self.rate = min(self.rate * rise, _MOST_RATE)
        self.rate = rate = min(self.rate, self._ceiling)
        if queued < self._taken * (self._careful_until - now):
            rate = min(
                rate, self._taken * 0.97
            )  # A refusal now would make the last requests wait out a hint.
        self._next_at = max(self._next_at, now - _TIMER_SLACK) + 1 / rate
        self._sends.append(send := Send(now))
        return send

    def refused(self, send: Send | None, now: float, hint: float | None) -> None:
        self._troubled_at, pause = now, hint or 0.0
        if self.rate is None:
            self._begin()
        elif pause >= 1 and pause.is_integer():
            pause -= (
                1  # Whole seconds are rounded up. The refused request waits them out; the others need not.
            )
        if send is not None and send in self._sends:
            send.refused = True
            pause = max(pause, self._slow_down(send, now))
            self._careful_until = now + 2 * (hint or 0.0)
        self.paused_until = max(self.paused_until, now + pause)

    def _begin(self) -> None:
        self.rate, self._probing = _FIRST_RATE, True

    def _slow_down(self, send: Send, now: float) -> float:
        """Gives a pause that grows for as long as every request is refused."""
        assert self.rate is not None
        sends = list(self._sends)
        earlier = sends[: sends.index(send) + 1]
        taken = sum(not one.refused for one in earlier) / max(now - earlier[0].at, 0.1)
        self._taken = max(taken, _LEAST_RATE)
        self.rate, self._probing = max(self.rate * _FALL, self._taken), False
        streak = next((n for n, one in enumerate(reversed(earlier)) if not one.refused), len(earlier))
        return min((now - earlier[-streak].at) / 4, _LONGEST_GUESSED_PAUSE) if streak >= _STREAK else 0.0

    def read(self, headers: Mapping[str, str], tokens: int, now: float) -> None:
        """Once little of a quota is left, keep to the rate at which its headers say that it refills."""
        ceiling = math.inf
        for kind, *names in _HEADERS:
            if names[0] in headers:
                try:
                    left, limit, reset = (
                        float(headers[names[0]]),
                        float(headers[names[1]]),
                        _seconds(headers[names[2]]),
                    )
                except (KeyError, ValueError):
                    continue
                cost = 1 if kind == "requests" else max(tokens, 1)
                if reset > 0 and limit > left and left < max(2 * cost, limit * 0.02):
                    ceiling = min(ceiling, max((limit - left) / reset / cost * 0.99, 1 / _CALM_SECONDS))
        self._ceiling = ceiling
        if ceiling < math.inf:
            self._troubled_at = now
            if self.rate is None:
                self._begin()
                self._next_at = now + 1 / ceiling


def has_quota_headers(headers: Mapping[str, str]) -> bool:
    return "x-ratelimit-reset-requests" in headers or "anthropic-ratelimit-requests-reset" in headers


def _seconds(reset: str) -> float:
    """OpenAI writes `1m30s` or `12ms`, and Anthropic a time."""
    if "T" in reset:
        return datetime.fromisoformat(reset).timestamp() - time.time()
    pieces = re.findall(r"([\d.]+)(ms|s|m|h)", reset)
    return sum(float(number) * _UNITS[unit] for number, unit in pieces) if pieces else float(reset)
