"""Derive the sync form of a method from the async one, or the reverse, so that nothing is written twice."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from praval._background import SYNC_CALLS
from praval._concurrency import in_thread

P = ParamSpec("P")
T = TypeVar("T")


def sync_form(function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """`invoke` from `ainvoke`: the same signature and docstring, run on the background loop."""

    @wraps(function)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return SYNC_CALLS.call(partial(function, *args, **kwargs))

    async_name = function.__name__
    name = async_name.removeprefix("a")
    note = f"This is the sync form of `{async_name}`. It blocks until the end, and Ctrl-C cancels it."
    # So that an example such as `await runtime.ainvoke(...)` reads `runtime.invoke(...)`.
    lines = _docstring(function).split("\n")
    text = "\n".join(_without_await(line, async_name, name) for line in lines)
    return _described(blocking, name, f"{text}\n\n{note}")


def async_form(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """`apending` from `pending`: the same signature and docstring, run in a worker thread."""

    @wraps(function)
    async def threaded(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(partial(function, *args, **kwargs))

    note = f"This is the async form of `{function.__name__}`. It runs in a worker thread."
    return _described(threaded, f"a{function.__name__}", f"{_docstring(function)}\n\n{note}")


def _docstring(function: Callable[..., Any]) -> str:
    return inspect.cleandoc(function.__doc__ or "")


def _without_await(line: str, async_name: str, name: str) -> str:
    if f".{async_name}(" not in line:
        return line
    return line.replace("await ", "", 1).replace(f".{async_name}(", f".{name}(")


def _described(function: Callable[P, T], name: str, docstring: str) -> Callable[P, T]:
    owner = function.__qualname__.rpartition(".")[0]
    function.__name__ = name
    function.__qualname__ = f"{owner}.{name}"
    function.__doc__ = docstring.strip()
    return function
