"""One request's part of one account, and how to tell that the request has stalled."""

from collections.abc import Sequence
from time import monotonic
from typing import Literal

from praval._concurrency import Loop
from praval.models import AttemptRecord
from praval.policies.budget.amounts import Charge
from praval.policies.budget.forecast import Estimate
from praval.providers.prepared import Prepared

UNREAD_SECONDS = 1.0
BLOCKED_LOOP_SECONDS = 5.0
IDLE_SECONDS = 5.0

Pace = Literal["held", "slow", "stalled"]
"""A request is `slow` if it has stalled before but still makes progress, and `stalled` if it makes none."""


class Pulse:
    """Whether a request is still on its way to an end.

    A stream goes only as fast as its reader, and the reader may be making another call, or be gone. A loop
    may be blocked in a sync call. Whoever waited for such a request might be waiting for themselves.
    """

    __slots__ = ("_answered_at", "_asked_at", "_has_stalled", "_loop", "paused_at")

    def __init__(self, loop: Loop) -> None:
        self.paused_at: float | None = None
        """Since when the request has been waiting for something other than its provider."""
        self._loop = loop
        self._asked_at = 0.0
        self._answered_at = 0.0
        self._has_stalled = False

    def has_stalled(self) -> bool:
        """Ask now and then, from any thread. It stays true, or a reader would wait anew at each event."""
        now = monotonic()
        paused_at = self.paused_at
        if paused_at is not None and now - paused_at > UNREAD_SECONDS:
            self._has_stalled = True
        elif self._asked_at > self._answered_at:
            self._has_stalled |= now - self._asked_at > BLOCKED_LOOP_SECONDS
        elif now - self._asked_at > UNREAD_SECONDS:
            self._asked_at = now
            self._loop.call_soon(self._answer)
        return self._has_stalled

    def pace(self) -> Pace:
        """Ask as for `has_stalled`."""
        if not self.has_stalled():
            return "held"
        idle_since = self.paused_at
        if idle_since is None and self._asked_at > self._answered_at:
            idle_since = self._asked_at
        is_idle = idle_since is not None and monotonic() - idle_since > IDLE_SECONDS
        return "stalled" if is_idle else "slow"

    def _answer(self) -> None:
        self._answered_at = monotonic()


class Hold:
    """It is made before the account is asked, and is settled whether or not the account ever granted it."""

    __slots__ = ("charged_inside", "enclosing", "estimate", "is_settled", "prepared", "pulse", "uncounted")

    def __init__(self, prepared: Prepared, pulse: Pulse) -> None:
        self.prepared = prepared
        self.pulse = pulse
        self.estimate: Estimate | None = None
        """An account makes it only if it needs it."""
        self.is_settled = False
        self.enclosing: Hold | None = None
        """That of the attempt whose adapter makes this request. If there is one, this never waits."""
        self.uncounted: Charge | None = None
        """What that attempt has used so far."""
        self.charged_inside: Sequence[AttemptRecord] = ()
        """The attempts of the holds that this one encloses. A wrapper reports them again as its own."""

    def not_yet_charged(self, records: list[AttemptRecord]) -> list[AttemptRecord]:
        if not self.charged_inside:
            return records
        return [record for record in records if record not in self.charged_inside]
