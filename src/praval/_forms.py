"""Derive the sync form of a method from the async one, or the reverse, so that nothing is written twice."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from praval._concurrency import in_thread

P = ParamSpec("P")
T = TypeVar("T")


def sync_form(function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    @wraps(function)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        from praval._background import SYNC_CALLS  # Async programs never pay for this import.

        return SYNC_CALLS.call(partial(function, *args, **kwargs))

    return _renamed(blocking, function.__name__.removeprefix("a"))


def async_form(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(function)
    async def threaded(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(partial(function, *args, **kwargs))

    return _renamed(threaded, f"a{function.__name__}")


def _renamed(function: Callable[P, T], name: str) -> Callable[P, T]:
    function.__name__ = name
    function.__qualname__ = f"{function.__qualname__.rpartition('.')[0]}.{name}"
    return function
