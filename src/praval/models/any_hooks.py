"""`Hooks`, as a request can name them. Their methods take a `Step`, which holds a request itself."""

from collections.abc import Iterable
from typing import Any

from praval.errors import InvalidRequestError


class AnyHooks:
    """The base of `Hooks`, which is the class to subclass."""

    holds_output: bool = False
    """Set it, and no part of a turn reaches an event or a `partial` until `after_step` has accepted it."""


def checked_hooks(given: Any) -> tuple[AnyHooks, ...]:
    """Raises `InvalidRequestError` unless all are `Hooks`."""
    if given is None:
        return ()
    hooks = tuple(given) if isinstance(given, Iterable) else (given,)
    for one in hooks:
        if isinstance(one, type) and issubclass(one, AnyHooks):
            raise InvalidRequestError(f"hooks takes objects, not classes. Write hooks=[{one.__name__}()].")
        if not isinstance(one, AnyHooks):
            raise InvalidRequestError(
                f"hooks takes objects of a subclass of Hooks, not {type(one).__name__}. Write one."
            )
    return hooks
