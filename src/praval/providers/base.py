"""What the runtime asks of a provider, whether that is an HTTP API or a user's adapter."""

import math
from collections.abc import AsyncGenerator, Callable
from typing import Protocol

from praval._concurrency import Alarm, Loop
from praval._secrets import Secrets
from praval.errors import ProviderTimeoutError
from praval.models import Timeouts
from praval.profiles import Target
from praval.profiles.resolution import Row
from praval.wire.checked import CheckedRequest
from praval.wire.turn import Turn

# The codes of two errors of our own that the runtime treats apart.
RUNTIME_CLOSED = "runtime_closed"
STALE_CONNECTION = "stale_connection"

FAULT_OF_THE_TEST = "This comes from the script of a ScriptedProvider."
"""A note on an exception that must reach the test as it is, past any code that handles our errors."""


def is_fault_of_a_test(error: BaseException) -> bool:
    return isinstance(error, AssertionError) or FAULT_OF_THE_TEST in getattr(error, "__notes__", ())


class Waits:
    """The timeouts of one attempt. They time only our own waits, never the caller's pace."""

    __slots__ = ("_first_event_by", "alarm", "deadline", "heard", "idle", "loop", "timeouts")

    def __init__(self, loop: Loop, timeouts: Timeouts, deadline: float) -> None:
        self.loop = loop
        self.timeouts = timeouts
        self.deadline = deadline
        self.alarm = loop.alarm()
        self.idle = 2 * (timeouts.idle or math.inf)  # Until output begins: a model may reason in silence.
        self.heard = False
        self.restart()

    def restart(self) -> None:
        self.heard = False
        self._first_event_by = min(self.deadline, self.loop.now() + (self.timeouts.first_event or math.inf))

    def saw_event(self) -> None:
        self.heard = True
        self._first_event_by = self.deadline

    def saw_output(self) -> None:
        self.idle = min(self.idle, self.timeouts.idle or math.inf)

    def next(self) -> Alarm:
        if self.heard:
            return self.alarm.until(min(self._first_event_by, self.loop.now() + self.idle))
        return self.alarm.until(self._first_event_by)

    def timed_out(self, who: str) -> ProviderTimeoutError:
        now = self.loop.now() + 0.002  # A timer may ring a clock tick early.
        if now >= self.deadline:
            name, what = "total", "did not finish within"
        elif now >= self._first_event_by:
            name, what = "first_event", "did not begin to answer within"
        else:
            name, what = "idle", "went silent for"
        seconds = self.idle if name == "idle" else getattr(self.timeouts, name)
        message = f"{who} {what} {seconds:g} s. To wait longer, raise Timeouts({name}=)."
        return ProviderTimeoutError(message, code=name, retryable=name != "total")


Attempt = Callable[[Turn, Waits], AsyncGenerator[None, None]]
"""One try. It fills the turn, yields whenever the turn has new events, and never yields inside a scope."""


class Provider(Protocol):
    target: Target
    declared: Row | None
    has_stream_path: bool
    state_tag: str
    """Signatures are replayed only to a provider with the same tag."""
    secrets: Secrets
    destination: str
    """Who gets the requests, without credentials. It may still hold a secret, so it is never shown."""

    def prepare(self, call: CheckedRequest) -> Attempt:
        """Encode the call once for all its attempts, without any I/O."""
