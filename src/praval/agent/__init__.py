"""A conversation around a runtime."""

from praval.agent.agent import Agent

__all__ = [
    "Agent",
]
