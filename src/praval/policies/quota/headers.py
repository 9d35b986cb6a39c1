"""What a reply's headers say about a quota, in each provider's spelling."""

import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from praval.models import Usage

_LOW_SHARE = 0.02
_LONGEST_WINDOW = 130.0
"""A quota by the hour or the day is not paced: callers would stall while it lasts, and again when a 429 would
have told them that it is spent."""
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}

Counted = Literal["requests", "tokens", "input", "output"]


class _Spelling(NamedTuple):
    """The names of the headers that describe one quota."""

    counted: Counted
    pattern: str
    """`{}` stands for `limit`, `remaining` or `reset`."""
    window: float | None = None
    """The seconds that the limit is for, where the reply has no `reset`."""


_SPELLINGS = (
    # OpenAI, Azure, xAI and Groq. Groq's requests are for a day, which their `reset` shows.
    _Spelling("requests", "x-ratelimit-{}-requests", 60),
    _Spelling("tokens", "x-ratelimit-{}-tokens", 60),
    # Anthropic
    _Spelling("requests", "anthropic-ratelimit-requests-{}"),
    _Spelling("tokens", "anthropic-ratelimit-tokens-{}"),
    _Spelling("input", "anthropic-ratelimit-input-tokens-{}"),
    _Spelling("output", "anthropic-ratelimit-output-tokens-{}"),
    # Mistral and Cerebras
    _Spelling("requests", "x-ratelimit-{}-req-minute", 60),
    _Spelling("requests", "x-ratelimit-{}-requests-minute", 60),
    _Spelling("tokens", "x-ratelimit-{}-tokens-minute", 60),
    # Together. Many gateways use the first for other windows, so it counts only with its `reset`.
    _Spelling("requests", "x-ratelimit-{}"),
    _Spelling("tokens", "x-tokenlimit-{}", 1),
)
_BY_REMAINING = {spelling.pattern.format("remaining"): spelling for spelling in _SPELLINGS}


class LowQuota(NamedTuple):
    """A quota of which little is left."""

    rate: float
    """The requests a second that its refill allows."""
    is_spent: bool
    """Not even one more request fits now."""


def has_quota_headers(headers: Mapping[str, str]) -> bool:
    return not headers.keys().isdisjoint(_BY_REMAINING)


def low_quotas(headers: Mapping[str, str], usage: Usage) -> list[LowQuota]:
    """Those of which little is left, if the next requests use as much as this one."""
    costs: dict[Counted, int] = {
        "requests": 1,
        "tokens": usage.total_tokens,
        "input": usage.input_tokens - usage.cache_read_tokens,
        "output": usage.output_tokens,
    }
    low = []
    for name, spelling in _BY_REMAINING.items():
        if name not in headers:
            continue
        cost = max(costs[spelling.counted], 1)
        try:
            left = float(headers[name])
            limit = float(headers[spelling.pattern.format("limit")])
            is_low = left < min(limit, max(2 * cost, limit * _LOW_SHARE))
            refill = _refill_rate(headers, spelling, limit, left) if is_low else None
        except (KeyError, ValueError, OverflowError):
            continue  # Headers that cannot be read set no pace, and a 429 still will.
        if refill is not None and 0 < refill < math.inf:
            low.append(LowQuota(refill / cost, is_spent=left < cost))
    return low


def _refill_rate(headers: Mapping[str, str], spelling: _Spelling, limit: float, left: float) -> float | None:
    # Azure's `reset` has no unit, and is in milliseconds beside a period, so the period is the surer guide.
    period = headers.get(spelling.pattern.format("renewalperiod"))
    reset = headers.get(spelling.pattern.format("reset"))
    if period is not None:
        amount = limit
        seconds = float(period)
    elif reset is not None:
        amount = limit - left
        seconds = _seconds(reset)
    else:
        amount = limit
        seconds = spelling.window or 0
    return amount / seconds if 0 < seconds <= _LONGEST_WINDOW else None


def _seconds(reset: str) -> float:
    """OpenAI writes `1m30s` or `12ms`, Anthropic a time, and others a number of seconds."""
    if "T" in reset:
        return datetime.fromisoformat(reset).timestamp() - time.time()
    pieces = re.findall(r"([\d.]+)(ms|s|m|h)", reset[:64])
    if not pieces:
        return float(reset)
    return sum(float(number) * _UNITS[unit] for number, unit in pieces)
