"""What the gate of one process and a quota on Redis have in common."""

from dataclasses import dataclass

HEADROOM = 0.98
"""Requests that leave evenly do not arrive evenly, so the pace stays just under the quota."""
BURST_SECONDS = 0.015
"""A bucket of a whole minute would admit two minutes' worth in the first. This only absorbs late timers."""
CREDIT_SECONDS = 1.0
"""Tokens that were charged and not used may be spent at once, up to this many seconds' worth."""


@dataclass(frozen=True, slots=True, eq=False)
class Lease:
    """One attempt's share of a quota, from when it joins the line until it is released."""

    asked_at: float
    """Its place in line, on the clock of `time.monotonic`."""
    tokens: int
    """What it is charged until its real usage is known."""
