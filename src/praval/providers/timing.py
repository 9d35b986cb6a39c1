"""How long a request may take: one deadline for all its attempts, and a timer for each."""

import math
from contextlib import AbstractContextManager
from time import monotonic

from praval._concurrency import HangUp, current_loop
from praval.errors import ProviderTimeoutError
from praval.models import Retry, Timeouts

_CLOCK_TICK = 0.002
"""A timer may ring this much too early."""


class Deadline:
    """The time that one model has for a request, with its retries and its waits in line. It starts now.

    `has_fallback` says that another model can be asked, so that a long wait for this one is not worth it.
    """

    __slots__ = ("asked_at", "at", "has_fallback", "loop", "may_repeat", "timeouts")

    def __init__(self, timeouts: Timeouts, *, has_fallback: bool = False, at: float | None = None) -> None:
        self.loop = current_loop()
        self.timeouts = timeouts
        self.has_fallback = has_fallback
        self.at = self.loop.now() + (timeouts.total or math.inf) if at is None else at
        self.asked_at = monotonic()
        """The request's place in a quota's line. Loops share that line, so this is not the loop's clock."""
        self.may_repeat = False
        """Set by a policy that sends the request again after a dead connection."""

    @property
    def seconds_left(self) -> float:
        return self.at - self.loop.now()

    def longest_wait(self, retry: Retry) -> float:
        """The longest pause that a provider may ask for without failing the request."""
        return retry.max_delay if self.has_fallback else retry.max_wait

    def for_a_newcomer(self) -> "Deadline":
        """The same deadline, for a request that joins the line only now."""
        deadline = Deadline(self.timeouts, has_fallback=self.has_fallback, at=self.at)
        deadline.may_repeat = self.may_repeat
        return deadline


class Timer:
    """The timeouts of one attempt. They time only its own waits, and never the caller's pace."""

    __slots__ = (
        "_alarm",
        "_deadline",
        "_first_event_by",
        "_heard",
        "_idle",
        "_now",
        "loop",
        "may_repeat",
        "timeouts",
    )

    def __init__(self, deadline: Deadline) -> None:
        self.loop = deadline.loop
        self.timeouts = deadline.timeouts
        self.may_repeat = deadline.may_repeat
        self._now = deadline.loop.now
        self._deadline = deadline.at
        self._alarm = deadline.loop.alarm()
        # It is twice as long until output begins, since a model may reason in silence.
        self._idle = 2 * (self.timeouts.idle or math.inf)
        self.restart()

    @property
    def is_overdue(self) -> bool:
        return self._now() >= self._deadline

    def restart(self) -> None:
        """Begin the wait for the first event anew, after work that was not the model's."""
        self._heard = False
        self._first_event_by = min(self._deadline, self._now() + (self.timeouts.first_event or math.inf))

    def heard_bytes(self) -> None:
        """Something has come, if only a ping. From now on a silence is timed."""
        self._heard = True

    def saw_event(self) -> None:
        self._heard = True
        self._first_event_by = self._deadline

    def saw_output(self) -> None:
        self.shorten_silence(self.timeouts.idle or math.inf)

    def shorten_silence(self, seconds: float) -> None:
        self._idle = min(self._idle, seconds)

    def limit(self) -> float:
        """When a wait that begins now must end."""
        if self._heard:
            return min(self._first_event_by, self._now() + self._idle)
        return self._first_event_by

    def waiting(self, hang_up: HangUp | None = None) -> AbstractContextManager[None]:
        """Put this around one wait. It raises `Expired` if a timeout is reached."""
        return self._alarm.until(self.limit(), hang_up)

    def waiting_briefly(self, seconds: float, *, at_least: float) -> AbstractContextManager[None]:
        """For a wait that can be given up. It gets `at_least` seconds even after the deadline."""
        allowed = min(seconds, self._idle, self._deadline - self._now())
        return self._alarm.until(self._now() + max(allowed, at_least))

    def timed_out(self, who: str) -> ProviderTimeoutError:
        """The error for a wait that has just expired, naming the timeout to raise."""
        now = self._now() + _CLOCK_TICK
        if now >= self._deadline:
            name = "total"
            what = f"did not finish within {self.timeouts.total:g} s"
        elif now >= self._first_event_by:
            name = "first_event"
            what = f"did not begin to answer within {self.timeouts.first_event:g} s"
        else:
            name = "idle"
            what = f"went silent for {self._idle:g} s"
        message = f"{who} {what}. To wait longer, raise Timeouts({name}=)."
        return ProviderTimeoutError(message, code=name, retryable=name != "total")

    def close(self) -> None:
        self._alarm.close()
