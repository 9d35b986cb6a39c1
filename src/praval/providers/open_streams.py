"""Close the streams of ours that a user's adapter has opened and left.

Most people write `async for event in super().astream(request): yield event`. Closing that generator does
not close the one that it reads, whose connection would stay open until the garbage collector found it.
"""

from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, AsyncExitStack
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_OPENED: ContextVar[list[AsyncGenerator[Any, None]] | None] = ContextVar("praval_streams", default=None)


class bound(Generic[T]):
    """Set a context variable for one step of a user's code. It must never stay set across a yield.

    A wrapper's stream enters three of these for each token, and a class costs a third of a generator.
    """

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        try:  # noqa: SIM105
            self._variable.reset(self._token)
        except ValueError:
            pass  # A task that is destroyed in mid-step unwinds in another context.


def closed_with_its_reader(stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """If a user's adapter is opening `stream`, have it closed when that adapter's attempt ends."""
    opened = _OPENED.get()
    if opened is not None:
        opened.append(stream)
    return stream


class OpenStreams:
    """Those of one attempt of a user's adapter."""

    def __init__(self) -> None:
        self._opened: list[AsyncGenerator[Any, None]] = []

    def noting(self) -> AbstractContextManager[None]:
        """Put this around each step of the adapter's code."""
        return bound(_OPENED, self._opened)

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for stream in self._opened:
                # One that is running belongs to a task of the user's own.
                if not getattr(stream, "ag_running", False):
                    stack.push_async_callback(stream.aclose)
