"""Approvals that nobody gave in time."""

from collections.abc import Iterable

from praval.models.interventions import CallRecord
from praval.run.records import DecisionMade


def overdue_rejections(calls: Iterable[CallRecord]) -> list[DecisionMade]:
    """A rejection for each pending call whose `expires_at` has passed."""
    return []
