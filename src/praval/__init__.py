"""An async-first runtime that calls any language model through one contract."""

from praval.models import ContentPart, ModelMessage, ModelRequest, ModelResponse, Retry, Timeouts, ToolSpec
from praval.profiles import Profile
from praval.providers.registry import register_provider
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.stream import EventStream

__all__ = [
    "ContentPart",
    "EventStream",
    "ModelMessage",
    "ModelRequest",
    "ModelResponse",
    "ModelRuntime",
    "Profile",
    "Retry",
    "Timeouts",
    "ToolSpec",
    "register_provider",
]
