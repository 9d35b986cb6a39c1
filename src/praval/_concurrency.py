"""The few event-loop operations that anyio lacks, or makes too costly to use once per token."""

import asyncio
import contextvars
import math
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

T = TypeVar("T")


class Expired(Exception):
    """A wait under an `Alarm` reached its deadline, or was interrupted."""


class Alarm(Protocol):
    """Bounds one wait at a time: `with alarm.until(deadline): await ...` raises `Expired`."""

    def until(self, deadline: float) -> Self: ...
    def __enter__(self) -> None: ...
    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None: ...
    def interrupt(self) -> None:
        """End the current wait now."""

    def close(self) -> None: ...


class Loop(Protocol):
    """The running asyncio loop or trio run."""

    key: object
    is_asyncio: bool

    def now(self) -> float: ...
    def alarm(self) -> Alarm: ...
    def close_soon(self, generator: AsyncGenerator[Any, None]) -> None:
        """Close a generator on this loop. Safe from any thread and from `__del__`."""


def current_loop() -> Loop:
    loop = asyncio._get_running_loop()
    # Trio in guest mode runs on an asyncio loop, but outside any asyncio task.
    if loop is not None and asyncio.current_task(loop) is not None:
        return _AsyncioLoop(loop)
    return _TrioLoop()


# Holds what must not be collected: closing tasks (asyncio keeps only weak references to them),
# and generators whose loop is ending or belongs to the parent of this forked process.
_kept: set[object] = set()


class _AsyncioLoop:
    __slots__ = ("_loop", "_pid", "key")
    is_asyncio = True

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.key: object = loop
        self._loop = loop
        self._pid = os.getpid()

    def now(self) -> float:
        return self._loop.time()

    def alarm(self) -> Alarm:
        return _AsyncioAlarm(self._loop)

    def close_soon(self, generator: AsyncGenerator[Any, None]) -> None:
        if self._pid != os.getpid():
            _kept.add(generator)
            return
        with suppress(RuntimeError):  # The loop has ended, and closed its generators as it did.
            self._loop.call_soon_threadsafe(self._start_closing, generator)

    def _start_closing(self, generator: AsyncGenerator[Any, None]) -> None:
        task = self._loop.create_task(_close(generator))
        _kept.add(task)
        task.add_done_callback(_kept.discard)


class _AsyncioAlarm:
    """One timer, re-armed only when it rings too early, instead of a new timer for each wait."""

    __slots__ = ("_cancels", "_deadline", "_loop", "_rang", "_rings_at", "_task", "_timer")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None
        self._timer: asyncio.Handle | None = None
        self._deadline = self._rings_at = math.inf
        self._cancels = 0
        self._rang = False

    def until(self, deadline: float) -> Self:
        self._deadline = deadline
        if deadline < self._rings_at:
            self.close()
            self._rings_at = deadline
            self._timer = self._loop.call_at(deadline, self._ring)
        return self

    def __enter__(self) -> None:
        task = self._task = asyncio.current_task(self._loop)
        assert task is not None
        self._cancels = task.cancelling()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        task, self._task = self._task, None
        if self._rang and task is not None:
            self._rang = False
            if task.uncancel() <= self._cancels and kind is asyncio.CancelledError:
                raise Expired from None

    def _ring(self) -> None:
        # After a blocked loop, data and timer arrive in the same pass. Let the reader wake first.
        self._timer = self._loop.call_soon(self._check)

    def _check(self) -> None:
        due, self._rings_at = self._rings_at, math.inf
        if self._task is None:
            return
        if self._deadline <= due:
            self.interrupt()
        else:
            self.until(self._deadline)

    def interrupt(self) -> None:
        if self._task is not None and not self._rang:
            self._rang = True
            self._task.cancel()

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer, self._rings_at = None, math.inf


class _TrioLoop:
    __slots__ = ("_pid", "_token", "_trio", "key")
    is_asyncio = False

    def __init__(self) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self.key: object = self._token
        self._pid = os.getpid()

    def now(self) -> float:
        return self._trio.current_time()

    def alarm(self) -> Alarm:
        return _TrioAlarm(self._trio.CancelScope)

    def close_soon(self, generator: AsyncGenerator[Any, None]) -> None:
        if self._pid != os.getpid():
            _kept.add(generator)
            return
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(self._start_closing, generator)

    def _start_closing(self, generator: AsyncGenerator[Any, None]) -> None:
        try:
            self._trio.lowlevel.spawn_system_task(_close, generator, context=contextvars.Context())
        except RuntimeError:  # The run is ending, and will close the generators that are still alive.
            _kept.add(generator)


class _TrioAlarm:
    __slots__ = ("_new_scope", "_scope")

    def __init__(self, new_scope: Any) -> None:
        self._new_scope = new_scope
        self._scope: Any = None

    def until(self, deadline: float) -> Self:
        self._scope = self._new_scope(deadline=deadline)
        return self

    def __enter__(self) -> None:
        self._scope.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._scope.__exit__(kind, error, trace) and kind is not None:
            raise Expired from None

    def interrupt(self) -> None:
        if self._scope is not None:
            self._scope.cancel()

    def close(self) -> None:
        pass


async def _close(generator: AsyncGenerator[Any, None]) -> None:
    # Nobody is left to tell, and an error in a trio system task would end the whole program.
    with suppress(Exception):
        await generator.aclose()


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run without anyio's cap of 40 threads. On a cancel the thread is left to finish, as it must be."""
    import anyio.to_thread

    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(function, *args, abandon_on_cancel=True, limiter=limiter)


def first_error(group: BaseException) -> BaseException:
    while isinstance(group, BaseExceptionGroup):
        group = next(
            (error for error in group.exceptions if isinstance(error, Exception)), group.exceptions[0]
        )
    return group


@asynccontextmanager
async def task_group() -> AsyncIterator["TaskGroup"]:
    """A task group that raises the first failure itself, never an exception group."""
    import anyio

    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        error = first_error(errors)
    else:
        return
    raise error
