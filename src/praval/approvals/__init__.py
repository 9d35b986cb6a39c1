"""Paused runs, and the decisions that people make about them."""

from praval.approvals.review import Approvals

__all__ = [
    "Approvals",
]
