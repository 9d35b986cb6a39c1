"""The one background loop on which sync calls run."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from praval.errors import ConfigurationError

T = TypeVar("T")

_CLOSING_SECONDS = 1.0


class _Background:
    def __init__(self) -> None:
        started: Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]] = Future()
        self.thread = threading.Thread(target=anyio.run, args=(_serve, started), name="praval", daemon=True)
        self.thread.start()
        self.portal, self.loop = started.result()

    def stop(self) -> None:
        stopping = self.portal.stop(cancel_remaining=True)
        self.loop.call_soon_threadsafe(self.loop.create_task, stopping)
        self.thread.join(_CLOSING_SECONDS)


async def _serve(started: Future[tuple[BlockingPortal, asyncio.AbstractEventLoop]]) -> None:
    async with BlockingPortal() as portal:
        started.set_result((portal, asyncio.get_running_loop()))
        await portal.sleep_until_stopped()


_background: _Background | None = None
_starting = threading.Lock()
_inherited: list[_Background | None] = []


def _current() -> _Background:
    global _background
    if _background is None:
        with _starting:
            _background = _background or _Background()
    if _background.thread is threading.current_thread():
        raise ConfigurationError(
            "A sync call was made from async code that a sync call is running, and would wait for itself. "
            "Await the async form there, such as `ainvoke`."
        )
    return _background


def _after_fork() -> None:
    # The parent's loop is kept alive but never touched: closing it would unregister the parent's sockets.
    global _background, _starting
    _inherited.append(_background)
    _background, _starting = None, threading.Lock()


def _at_exit() -> None:
    global _background
    background, _background = _background, None
    if background is not None:
        background.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)


def is_reachable() -> bool:
    """The loop has been started, and this thread may wait for it."""
    return _background is not None and _background.thread is not threading.current_thread()


class Outcome(Generic[T]):
    def __init__(self, value: T | None = None, error: BaseException | None = None) -> None:
        self._value, self._error = value, error

    def unwrap(self) -> T:
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # Or this frame and the error would keep each other alive.
        return self._value  # type: ignore[return-value]


class Task(Generic[T]):
    """Async work on the background loop, with the caller's context variables. Its `Outcome` ends `queue`."""

    def __init__(self) -> None:
        self._background = _current()
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False
        self._running = threading.Lock()

    def start(self, function: Callable[[], Awaitable[T]]) -> None:
        self._background.portal.start_task_soon(self._run, function)

    async def _run(self, function: Callable[[], Awaitable[T]]) -> None:
        outcome: Outcome[T] = Outcome(
            error=ConfigurationError("The call was cancelled, or Python is exiting.")
        )
        try:
            with self._running, anyio.CancelScope() as self._scope:
                if not self._cancelled:
                    outcome = Outcome(await function())
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # Even SystemExit belongs to the caller; here it would end the loop.
            outcome = Outcome(error=error)
        finally:
            self.queue.put(outcome)
            del outcome

    def take(self) -> Any:
        if self._background is not _background:
            raise ConfigurationError("This stream belongs to the parent of a forked process. Start another.")
        return self.queue.get()

    def call_soon(self, function: Callable[[], object]) -> None:
        if self._background is _background:
            with suppress(RuntimeError):
                self._background.loop.call_soon_threadsafe(function)

    def cancel(self, *, wait: bool) -> None:
        self._cancelled = True
        if self._scope is not None:
            self.call_soon(self._scope.cancel)
            waitable = wait and self._background is _background and is_reachable()
            if waitable and self._running.acquire(timeout=_CLOSING_SECONDS):
                self._running.release()


def call(function: Callable[[], Awaitable[T]]) -> T:
    """Block until `function` has run. Ctrl-C cancels it."""
    task: Task[T] = Task()
    try:
        task.start(function)
        outcome: Outcome[T] = task.take()
    except BaseException:
        task.cancel(wait=True)
        raise
    return outcome.unwrap()
