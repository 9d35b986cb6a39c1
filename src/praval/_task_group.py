"""The task group that every block of ours uses: anyio's, with plain errors and nothing left unawaited."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from inspect import CORO_CREATED, getcoroutinestate
from typing import TYPE_CHECKING, Any, TypeVarTuple

import anyio

if TYPE_CHECKING:
    import anyio.abc

Arguments = TypeVarTuple("Arguments")

Work = Coroutine[Any, Any, object]


class TaskGroup:
    """What `task_group` gives.

    A program on asyncio often ends by cancelling every task. anyio then drops the coroutine of a task that
    had not taken its first step, and Python warns that it was never awaited. This group closes those.
    It has no `start`, since anyio's would wait for such a task for ever.
    """

    __slots__ = ("_group", "_latest")

    def __init__(self, group: "anyio.abc.TaskGroup") -> None:
        self._group = group
        self._latest: deque[Work] = deque()
        """Every coroutine since the oldest that may not have begun."""

    @property
    def cancel_scope(self) -> anyio.CancelScope:
        return self._group.cancel_scope

    def start_soon(self, function: Callable[[*Arguments], Work], *arguments: *Arguments) -> None:
        while self._latest and _has_begun(self._latest[0]):
            del self._latest[0]
        work = function(*arguments)
        self._latest.append(work)
        self._group.create_task(work)

    def close_what_never_began(self) -> None:
        for work in self._latest:
            if not _has_begun(work):
                work.close()
        self._latest.clear()


def _has_begun(work: Work) -> bool:
    return getcoroutinestate(work) != CORO_CREATED


def first_error(error: BaseException) -> BaseException:
    """The first error inside any nesting of exception groups. A real failure comes before a cancel."""
    while isinstance(error, BaseExceptionGroup):
        failures = [member for member in error.exceptions if isinstance(member, Exception)]
        error = failures[0] if failures else error.exceptions[0]
    return error


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """A task group that raises the first failure itself, never an exception group."""
    error: BaseException | None = None
    inner = anyio.create_task_group()
    group = TaskGroup(inner)
    try:
        async with inner:
            try:
                yield group
            except (Exception, GeneratorExit) as raised:  # The block's own error, which may be a group.
                error = raised
                group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        if error is None:
            error = first_error(errors)
    finally:
        group.close_what_never_began()
    if error is not None:
        raise error
