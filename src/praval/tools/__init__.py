"""Functions that a model may call, and the rules under which they run."""

from praval.models.tool_context import ToolContext
from praval.tools.policy import ToolPolicy
from praval.tools.tool import Tool, tool

__all__ = [
    "Tool",
    "ToolContext",
    "ToolPolicy",
    "tool",
]
