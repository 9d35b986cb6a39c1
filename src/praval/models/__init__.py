"""The public contracts: requests, messages, responses, events and settings."""

from praval.models.adapters import Adapter, AsyncAdapter, SyncAdapter, TextAdapter
from praval.models.content import ContentPart, MediaSource
from praval.models.events import (
    ApprovalRequiredEvent,
    DeltaEvent,
    DowngradeEvent,
    FinalEvent,
    ModelEvent,
    PartialEvent,
    ReasoningDeltaEvent,
    RetryEvent,
    StartEvent,
    ToolCallDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    UsageEvent,
)
from praval.models.interventions import Decision, Intervention
from praval.models.messages import ModelMessage, ProviderState, ToolCall
from praval.models.request import CacheSetting, ModelRequest, ReasoningLevel, ToolSpec
from praval.models.response import (
    Downgrade,
    Embeddings,
    FinishReason,
    ModelResponse,
    Speech,
    Transcript,
    Usage,
)
from praval.models.settings import Retry, Timeouts

__all__ = [
    "Adapter",
    "ApprovalRequiredEvent",
    "AsyncAdapter",
    "CacheSetting",
    "ContentPart",
    "Decision",
    "DeltaEvent",
    "Downgrade",
    "DowngradeEvent",
    "Embeddings",
    "FinalEvent",
    "FinishReason",
    "Intervention",
    "MediaSource",
    "ModelEvent",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "PartialEvent",
    "ProviderState",
    "ReasoningDeltaEvent",
    "ReasoningLevel",
    "Retry",
    "RetryEvent",
    "Speech",
    "StartEvent",
    "SyncAdapter",
    "TextAdapter",
    "Timeouts",
    "ToolCall",
    "ToolCallDeltaEvent",
    "ToolCallEvent",
    "ToolResultEvent",
    "ToolSpec",
    "Transcript",
    "Usage",
    "UsageEvent",
]
