"""An async-first runtime that calls any language model through one contract."""

from praval.errors import ToolError
from praval.models import (
    Breaker,
    Budget,
    ContentPart,
    Limits,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    Price,
    Retry,
    Telemetry,
    Timeouts,
    ToolSpec,
)
from praval.profiles import Profile
from praval.providers.registry import register_provider
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.run import Run
from praval.runtime.stream import EventStream
from praval.tools import Tool, ToolContext, ToolPolicy, tool

__all__ = [
    "Breaker",
    "Budget",
    "ContentPart",
    "EventStream",
    "Limits",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "ModelRuntime",
    "Price",
    "Profile",
    "Retry",
    "Run",
    "Telemetry",
    "Timeouts",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolPolicy",
    "ToolSpec",
    "register_provider",
    "tool",
]
