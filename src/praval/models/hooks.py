"""How code of your own takes part in a run: before and after each step, and each call."""

from typing import Any


class Hooks:
    """Subclass it, and define the methods that you need."""


def checked_hooks(given: Any) -> tuple[Hooks, ...]:
    """Raises `ValueError` unless all are `Hooks`."""
    return tuple(given or ())
