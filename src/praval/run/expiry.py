"""Approvals that nobody gave in time.

There is no timer. Whoever next resumes the run or looks the call up writes the rejection. It is a decision
like any other, so the store lets either it or a reviewer's succeed, and never both.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

from praval.models import Decision
from praval.models.interventions import CallRecord
from praval.run.records import DecisionMade

TIMEOUT_REVIEWER = "approval_timeout"
_REASON = "Nobody approved this call in time."
_TOLD = "Nobody approved this call in time, so it did not run."


def is_overdue(call: CallRecord) -> bool:
    return call.state == "pending" and call.expires_at is not None and call.expires_at <= datetime.now(UTC)


def overdue_rejections(calls: Iterable[CallRecord]) -> list[DecisionMade]:
    """A rejection for each pending call whose `expires_at` has passed."""
    return [rejection_of(call) for call in calls if is_overdue(call)]


def rejection_of(call: CallRecord) -> DecisionMade:
    """It is dated at the deadline, so it is the same whoever writes it, and whenever."""
    assert call.expires_at is not None
    decision = Decision(action="reject", reviewer=TIMEOUT_REVIEWER, at=call.expires_at, reason=_REASON)
    return DecisionMade(call.id, decision, call.answer(_TOLD, is_error=True))


def has_timed_out(call: CallRecord) -> bool:
    """Whether the call's last decision is that rejection."""
    return bool(call.decisions and call.expires_at) and call.decisions[-1] == rejection_of(call).decision
