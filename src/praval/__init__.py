"""An async-first runtime that calls any language model through one contract."""

from typing import TYPE_CHECKING

from praval.cache import Cache
from praval.errors import ToolError
from praval.models import (
    Breaker,
    Budget,
    CodeExecution,
    Compaction,
    ContentPart,
    FileSearch,
    Hooks,
    ImageGeneration,
    Limits,
    MapJob,
    MapResult,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    Price,
    Reask,
    RequestOptions,
    Retry,
    Step,
    Stop,
    Telemetry,
    Timeouts,
    ToolResult,
    ToolSpec,
    WebFetch,
    WebSearch,
)
from praval.profiles import Profile
from praval.providers.clouds.options import AWS, Entra, GoogleCloud
from praval.providers.registry import register_provider
from praval.runtime.mapping import MapResults
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.run import Run
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream
from praval.tools import Tool, ToolContext, ToolPolicy, tool
from praval.transport.clients import HttpClient

if TYPE_CHECKING:
    from praval.agent import Agent
    from praval.reef import Reef, Spore
    from praval.workers import Worker
else:

    def __getattr__(name):
        """A program that never uses agents, Reef or workers does not pay for importing them."""
        if name == "Agent":
            from praval.agent import Agent

            return Agent
        if name in ("Reef", "Spore"):
            from praval import reef

            return getattr(reef, name)
        if name == "Worker":
            from praval.workers import Worker

            return Worker
        raise AttributeError(f"module 'praval' has no attribute {name!r}")


__all__ = [
    "AWS",
    "Agent",
    "Breaker",
    "Budget",
    "Cache",
    "CodeExecution",
    "Compaction",
    "ContentPart",
    "Entra",
    "EventStream",
    "FileSearch",
    "GoogleCloud",
    "Hooks",
    "HttpClient",
    "ImageGeneration",
    "Limits",
    "MapJob",
    "MapResult",
    "MapResults",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "ModelRuntime",
    "Price",
    "Profile",
    "Reask",
    "Reef",
    "RequestOptions",
    "Retry",
    "Run",
    "Spore",
    "Step",
    "Stop",
    "SyncEventStream",
    "Telemetry",
    "Timeouts",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolPolicy",
    "ToolResult",
    "ToolSpec",
    "WebFetch",
    "WebSearch",
    "Worker",
    "register_provider",
    "tool",
]
