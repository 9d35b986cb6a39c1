"""What running tools report, on its way from any thread to the run's stream."""

from collections import deque
from collections.abc import Callable
from typing import Any

from praval.models import ToolProgressEvent
from praval.models.interventions import CallRecord

MAX_UNREAD = 10_000
"""Of one call's reports. A tool cannot be made to wait for a slow reader, so the oldest then give way."""


class ProgressReports:
    """Those of one run. Only `report` may be called from another thread."""

    def __init__(self) -> None:
        self.on_report: Callable[[], object] | None = None
        """Set by a reader that waits. The next report calls it, from the tool's thread."""
        self._unread: dict[str, deque[ToolProgressEvent]] = {}
        """By our id, for each call that is running."""
        self._have_news: dict[str, None] = {}
        """The ids to look at, in order, so that a reader need not go through every call of a large round."""

    def open(self, call: CallRecord) -> None:
        self._unread[call.id] = deque(maxlen=MAX_UNREAD)

    def report(self, call: CallRecord, value: Any) -> None:
        unread = self._unread.get(call.id)
        if unread is None:
            return  # The call has timed out, and its thread goes on.
        unread.append(ToolProgressEvent(call.tool_call, value))
        self._have_news[call.id] = None
        on_report = self.on_report
        if on_report is not None:
            self.on_report = None
            on_report()

    @property
    def has_news(self) -> bool:
        return bool(self._have_news)

    def take(self) -> list[ToolProgressEvent]:
        events = []
        for call_id in list(self._have_news):
            del self._have_news[call_id]
            events += _drained(self._unread.get(call_id))
        return events

    def close(self, call: CallRecord) -> list[ToolProgressEvent]:
        """The call is over. Gives its last reports."""
        return _drained(self._unread.pop(call.id, None))


def _drained(unread: deque[ToolProgressEvent] | None) -> list[ToolProgressEvent]:
    if not unread:
        return []
    return [unread.popleft() for _ in range(len(unread))]
