"""The timeouts of an attempt that goes through a user's wrapper."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from praval._concurrency import HangUp
from praval.providers.adapter import ENCLOSURE, Enclosure
from praval.providers.open_streams import bound
from praval.providers.timing import Deadline, Timer


class WrapperTimer(Timer):
    """Times the wrapper's own work. A wrapped adapter of ours times its waits, since only it hears pings."""

    def __init__(self, deadline: Deadline, enclosure: Enclosure) -> None:
        super().__init__(deadline)
        self._enclosure = enclosure
        self._inner_waits = 0
        self._is_waiting = False
        self._last_step_ended_at = self._now()

    @property
    def is_overdue(self) -> bool:
        return self._last_step_ended_at >= self._deadline

    @contextmanager
    def waiting(self, hang_up: HangUp | None = None) -> Iterator[None]:
        """Put this around each step of the wrapper's code."""
        # A wrapper gives one event a step, so a slow caller would use up the time for a reply that has come.
        callers_time = self._now() - self._last_step_ended_at
        self._deadline += callers_time
        self._first_event_by += callers_time
        self._is_waiting = True
        try:
            with self._alarm.until(self._own_limit()), bound(ENCLOSURE, self._enclosure):
                yield
        finally:
            self._is_waiting = False
            self._last_step_ended_at = self._now()

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Put this around each wait for the wrapped adapter."""
        self._inner_waits += 1
        self._move_alarm()
        try:
            yield
        finally:
            self._inner_waits -= 1
            if not self._heard:
                self.restart()
            self._move_alarm()

    def extend_to(self, deadline: Deadline) -> None:
        """Each continuation of a turn has its own time."""
        self._deadline = deadline.at
        if self._heard:
            self._first_event_by = deadline.at

    def _own_limit(self) -> float:
        return math.inf if self._inner_waits else self.limit()

    def _move_alarm(self) -> None:
        if self._is_waiting:  # A task of the wrapper's own may go on between two of its steps.
            self._alarm.move_to(self._own_limit())
