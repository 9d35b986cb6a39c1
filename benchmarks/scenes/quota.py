"""A model behind a quota of requests, which says more or less about it when it refuses."""

import math
import time

from ..frames import refusal
from ..http1 import with_headers
from .plain import Plain

PER_SECOND = 200
LATENCY = 0.05  # of an answer; a refusal comes at once
REFUSAL = refusal("Rate limit reached for requests.", b"429 Too Many Requests", "rate_limit_exceeded")


class Bucket:
    """Refills evenly, and holds one second's worth."""

    def __init__(self) -> None:
        self.left = float(PER_SECOND)
        self.at = time.monotonic()

    def refill(self, now: float) -> None:
        self.left = min(PER_SECOND, self.left + (now - self.at) * PER_SECOND)
        self.at = now

    def wait_for(self, requests: int) -> float:
        return (requests - self.left) / PER_SECOND


class Window:
    """Refills all at once, each second from the first request."""

    def __init__(self) -> None:
        self.left = 0
        self.at = 0.0
        self.ends = 0.0

    def refill(self, now: float) -> None:
        self.at = now
        self.ends = self.ends or now
        if now >= self.ends:
            self.left = PER_SECOND
            self.ends = self.ends + math.floor(now - self.ends) + 1

    def wait_for(self, requests: int) -> float:
        return self.ends - self.at


class Quota(Plain):
    def __init__(self, counter: str, hints: str) -> None:
        super().__init__()
        self.counter = {"bucket": Bucket, "window": Window}[counter]()
        self.hints = hints

    def serve(self, transport, number, reply, stream) -> None:
        self.counter.refill(time.monotonic())
        if self.counter.left >= 1:
            self.counter.left -= 1
            self.later(LATENCY, transport, with_headers(reply.complete(stream), self.state()))
        else:
            self.tally["refused"] += 1
            transport.write(with_headers(REFUSAL, self.state() | self.hint()))

    def state(self) -> dict:
        if self.hints != "headers":
            return {}
        return {
            "x-ratelimit-limit-requests": PER_SECOND,
            "x-ratelimit-remaining-requests": int(self.counter.left),
            "x-ratelimit-reset-requests": f"{math.ceil(self.counter.wait_for(PER_SECOND) * 1000)}ms",
        }

    def hint(self) -> dict:
        wait = self.counter.wait_for(1)
        return {
            "headers": {"retry-after-ms": math.ceil(wait * 1000)},
            "Retry-After": {"Retry-After": math.ceil(wait)},
            "no hint": {},
        }[self.hints]
