"""The public contracts: requests, messages, responses, events and settings."""

from praval.models.adapters import Adapter, AsyncAdapter, SyncAdapter, TextAdapter
from praval.models.captured import ReceivedReply, SentRequest
from praval.models.compaction import Compaction
from praval.models.content import ContentPart, MediaSource
from praval.models.costs import AttemptRecord, Price
from praval.models.event_reader import event_from_json
from praval.models.events import (
    ApprovalRequiredEvent,
    CitationEvent,
    CompactionEvent,
    DeltaEvent,
    DowngradeEvent,
    FinalEvent,
    HostedCallEvent,
    MediaEvent,
    ModelEvent,
    PartialEvent,
    ReasoningDeltaEvent,
    RetryEvent,
    StartEvent,
    ToolCallDeltaEvent,
    ToolCallEvent,
    ToolProgressEvent,
    ToolResultEvent,
    UnknownContentEvent,
    UsageEvent,
)
from praval.models.hooks import Hooks, Reask, Stop, ToolResult
from praval.models.hosted_tools import (
    CodeExecution,
    FileSearch,
    HostedTool,
    ImageGeneration,
    WebFetch,
    WebSearch,
)
from praval.models.interventions import Decision, Intervention
from praval.models.map_job import MapJob, ProviderBatch
from praval.models.messages import ModelMessage, ProviderState, ToolCall
from praval.models.options import CacheSetting, CommonOptions, ReasoningLevel, RequestOptions, ResumeOptions
from praval.models.outputs import Citation, HostedCall, Logprob, UnknownContent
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
from praval.models.token_count import TokenCount
from praval.models.usage import Usage

__all__ = [
    "Adapter",
    "ApprovalRequiredEvent",
    "AsyncAdapter",
    "AttemptRecord",
    "Breaker",
    "Budget",
    "CacheSetting",
    "Citation",
    "CitationEvent",
    "CodeExecution",
    "CommonOptions",
    "Compaction",
    "CompactionEvent",
    "ContentPart",
    "Decision",
    "DeltaEvent",
    "Downgrade",
    "DowngradeEvent",
    "Embeddings",
    "FileSearch",
    "FinalEvent",
    "FinishReason",
    "Hooks",
    "HostedCall",
    "HostedCallEvent",
    "HostedTool",
    "ImageGeneration",
    "Intervention",
    "Limits",
    "Logprob",
    "MapJob",
    "MapResult",
    "MediaEvent",
    "MediaSource",
    "ModelEvent",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "PartialEvent",
    "Price",
    "ProviderBatch",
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
    "TokenCount",
    "ToolCall",
    "ToolCallDeltaEvent",
    "ToolCallEvent",
    "ToolProgressEvent",
    "ToolResult",
    "ToolResultEvent",
    "ToolSpec",
    "Transcript",
    "UnknownContent",
    "UnknownContentEvent",
    "Usage",
    "UsageEvent",
    "WebFetch",
    "WebSearch",
    "event_from_json",
]
