"""Derive a sync method from an async one, so that nothing is written twice."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def sync_form(function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    @wraps(function)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        from praval.runtime import portal  # Async programs never pay for this import.

        return portal.call(partial(function, *args, **kwargs))

    blocking.__name__ = function.__name__.removeprefix("a")
    blocking.__qualname__ = f"{function.__qualname__.rpartition('.')[0]}.{blocking.__name__}"
    return blocking
