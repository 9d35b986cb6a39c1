"""Follow, steer, list, export and delete the runs and conversations of a store, from any process."""

from praval.durable.following import Following, SyncFollowing
from praval.durable.reports import (
    ConversationExport,
    ConversationInfo,
    RunExport,
    RunInfo,
    RunStatus,
    TimelineEntry,
)
from praval.durable.run_store import RunStore

__all__ = [
    "ConversationExport",
    "ConversationInfo",
    "Following",
    "RunExport",
    "RunInfo",
    "RunStatus",
    "RunStore",
    "SyncFollowing",
    "TimelineEntry",
]
