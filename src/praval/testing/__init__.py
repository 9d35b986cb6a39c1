"""Test your code with `ScriptedProvider` or `recording`, and an adapter with `praval.testing.contract`."""

import sys

from praval.testing.recordings import recording
from praval.testing.scripted import Reply, ScriptedProvider

if "pytest" in sys.modules:
    # Otherwise a failed check of the suite would show no values.
    sys.modules["pytest"].register_assert_rewrite("praval.testing.contract")

__all__ = [
    "Reply",
    "ScriptedProvider",
    "recording",
]
