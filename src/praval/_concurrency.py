"""The few event-loop operations that anyio lacks, or makes too costly to use once per token."""

import asyncio
import contextvars
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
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


class Loop(ABC):
    """The running asyncio loop or trio run."""

    __slots__ = ("_pid", "key", "now")
    is_asyncio: bool

    def __init__(self, key: object, now: Callable[[], float]) -> None:
        self.key, self.now, self._pid = key, now, os.getpid()

    @abstractmethod
    def alarm(self) -> Alarm: ...

    @abstractmethod
    def call_soon(self, function: Callable[[], object]) -> bool:
        """Safe from any thread. Gives `False` if the loop has ended."""

    @abstractmethod
    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Start a task outside any task group, with the caller's context. It must not raise."""

    def close_soon(self, generator: AsyncGenerator[Any, None]) -> None:
        """Close a generator on this loop. Safe from any thread and from `__del__`."""
        # In a forked child it stays kept for good, since its sockets are the parent's.
        if self._pid == os.getpid() and not self.call_soon(partial(self.spawn, partial(_close, generator))):
            kept.discard(generator)


def current_loop() -> Loop:
    loop = asyncio._get_running_loop()
    # Trio in guest mode runs on an asyncio loop, but outside any asyncio task.
    if loop is not None and asyncio.current_task(loop) is not None:
        return _AsyncioLoop(loop)
    return _TrioLoop()


def running_loop_key() -> object:
    """The `key` of the loop that this thread runs, if any."""
    trio = sys.modules.get("trio")
    return (
        trio.lowlevel.current_trio_token()
        if trio and trio.lowlevel.in_trio_run()
        else asyncio._get_running_loop()
    )


def is_own_failure(error: BaseException) -> bool:
    """A user's function failed, called `sys.exit`, or awaited something cancelled. The task may go on."""
    if isinstance(error, Exception | SystemExit):
        return True
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and not task.cancelling()


kept: set[object] = set()
"""What the cycle collector must leave alone: closing tasks, and started generators that their owner will
close. In a cycle, the loop's own finalizer would close such a generator a second time."""


class _AsyncioLoop(Loop):
    __slots__ = ("_loop",)
    is_asyncio = True

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop, loop.time)
        self._loop = loop

    def alarm(self) -> Alarm:
        return _AsyncioAlarm(self._loop)

    def call_soon(self, function: Callable[[], object]) -> bool:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)
            return True
        return False

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        task = self._loop.create_task(function())
        kept.add(task)
        task.add_done_callback(kept.discard)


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


class _TrioLoop(Loop):
    __slots__ = ("_token", "_trio")
    is_asyncio = False

    def __init__(self) -> None:
        import trio

        self._trio, self._token = trio, trio.lowlevel.current_trio_token()
        super().__init__(self._token, trio.current_time)

    def alarm(self) -> Alarm:
        return _TrioAlarm(self._trio.CancelScope)

    def call_soon(self, function: Callable[[], object]) -> bool:
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(function)
            return True
        return False

    def spawn(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with suppress(RuntimeError):  # The run is ending, and will close the generators that are left.
            self._trio.lowlevel.spawn_system_task(function, context=contextvars.copy_context())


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
    kept.discard(generator)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run without anyio's cap of 40 threads. On a cancel the thread is left to finish, as it must be."""
    import anyio.to_thread

    limiter = anyio.CapacityLimiter(1)
    # In a tuple, since trio refuses a function that returns a coroutine.
    return (
        await anyio.to_thread.run_sync(lambda: (function(*args),), abandon_on_cancel=True, limiter=limiter)
    )[0]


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

    error: BaseException | None = None
    try:
        async with anyio.create_task_group() as group:
            try:
                yield group
            except (Exception, GeneratorExit) as raised:  # The block's own error, which may be a group.
                error = raised
                group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        error = error or first_error(errors)
    if error is not None:
        raise error
