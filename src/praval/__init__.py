"""An async-first runtime that calls any language model through one contract."""

from praval.errors import ToolError
from praval.models import ContentPart, ModelMessage, ModelRequest, ModelResponse, Retry, Timeouts, ToolSpec
from praval.profiles import Profile
from praval.providers.registry import register_provider
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.run import Run
from praval.runtime.stream import EventStream
from praval.tools import Tool, ToolContext, ToolPolicy, tool

__all__ = [
    "ContentPart",
    "EventStream",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "ModelRuntime",
    "Profile",
    "Retry",
    "Run",
    "Timeouts",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolPolicy",
    "ToolSpec",
    "register_provider",
    "tool",
]
