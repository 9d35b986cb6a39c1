"""The public contracts: requests, messages, responses, events and settings."""

from praval.models.adapters import Adapter, AsyncAdapter, SyncAdapter, TextAdapter
from praval.models.captured import ReceivedReply, SentRequest
from praval.models.compaction import Compaction
from praval.models.content import ContentPart, MediaSource
from praval.models.costs import AttemptRecord, Price
from praval.models.event_reader import event_from_json
from praval.models.events import (
    ApprovalRequiredEvent,
    CompactionEvent,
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
    ToolProgressEvent,
    ToolResultEvent,
    UsageEvent,
)
from praval.models.hooks import Hooks, Reask, Stop, ToolResult
from praval.models.interventions import Decision, Intervention
from praval.models.messages import ModelMessage, ProviderState, ToolCall
from praval.models.options import CacheSetting, CommonOptions, ReasoningLevel, RequestOptions, ResumeOptions
from praval.models.request import ModelRequest, ToolSpec
from praval.models.response import (
    Downgrade,
    Embeddings,
    FinishReason,
    MapResult,
    ModelResponse,
    Speech,
    Transcript,
)
from praval.models.settings import Breaker, Budget, Limits, Retry, Telemetry, Timeouts
from praval.models.spending import Spending
from praval.models.step import Step
from praval.models.usage import Usage

__all__ = [
    "Adapter",
    "ApprovalRequiredEvent",
    "AsyncAdapter",
    "AttemptRecord",
    "Breaker",
    "Budget",
    "CacheSetting",
    "CommonOptions",
    "Compaction",
    "CompactionEvent",
    "ContentPart",
    "Decision",
    "DeltaEvent",
    "Downgrade",
    "DowngradeEvent",
    "Embeddings",
    "FinalEvent",
    "FinishReason",
    "Hooks",
    "Intervention",
    "Limits",
    "MapResult",
    "MediaSource",
    "ModelEvent",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "PartialEvent",
    "Price",
    "ProviderState",
    "Reask",
    "ReasoningDeltaEvent",
    "ReasoningLevel",
    "ReceivedReply",
    "RequestOptions",
    "ResumeOptions",
    "Retry",
    "RetryEvent",
    "SentRequest",
    "Speech",
    "Spending",
    "StartEvent",
    "Step",
    "Stop",
    "SyncAdapter",
    "Telemetry",
    "TextAdapter",
    "Timeouts",
    "ToolCall",
    "ToolCallDeltaEvent",
    "ToolCallEvent",
    "ToolProgressEvent",
    "ToolResult",
    "ToolResultEvent",
    "ToolSpec",
    "Transcript",
    "Usage",
    "UsageEvent",
    "event_from_json",
]
