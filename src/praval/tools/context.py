"""Pickles that 0.8.0 wrote look for `ToolContext` here."""

from praval.models.tool_context import ToolContext

__all__ = ["ToolContext"]
