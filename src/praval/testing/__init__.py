"""Test your own code with `ScriptedProvider`, and your own adapter with `praval.testing.contract`."""

from praval.testing.scripted import Reply, ScriptedProvider

__all__ = [
    "Reply",
    "ScriptedProvider",
]
