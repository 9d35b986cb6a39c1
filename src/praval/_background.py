"""Event loops on threads of their own, started on first use: one for sync calls, one for shared services."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from praval._concurrency import current_loop
from praval.errors import ConfigurationError

T = TypeVar("T")

_CLOSING_SECONDS = 1.0


class _Running(NamedTuple):
    portal: BlockingPortal
    loop: asyncio.AbstractEventLoop
    thread: threading.Thread


async def _serve(started: Future[_Running]) -> None:
    async with BlockingPortal() as portal:
        started.set_result(_Running(portal, asyncio.get_running_loop(), threading.current_thread()))
        await portal.sleep_until_stopped()


class Background:
    def __init__(self, name: str) -> None:
        self._name = name
        self._starting = threading.Lock()
        self._inherited: list[_Running | None] = []
        self.running: _Running | None = None
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    @property
    def reachable(self) -> bool:
        """The loop has been started, and this thread may wait for it."""
        return self.running is not None and self.running.thread is not threading.current_thread()

    def start(self) -> _Running:
        if self.running is None:
            with self._starting:
                if self.running is None:
                    started: Future[_Running] = Future()
                    threading.Thread(
                        target=anyio.run, args=(_serve, started), name=self._name, daemon=True
                    ).start()
                    self.running = started.result()
        return self.running

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Block until `function` has run there. Ctrl-C cancels it."""
        task: Task[T] = Task(self)
        try:
            task.start(function)
            outcome: Outcome[T] = task.take()
        except BaseException:
            task.cancel(wait=True)
            raise
        return outcome.unwrap()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        # Without the caller's context variables, which may say that the running library is trio.
        return Context().run(asyncio.run_coroutine_threadsafe, work, self.start().loop)

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` there, from any asyncio or trio loop. A cancel reaches it."""
        future, loop, done = self.submit(work), current_loop(), anyio.Event()
        future.add_done_callback(lambda _: loop.call_soon(done.set))
        try:
            await done.wait()
        except BaseException:
            future.cancel()
            raise
        return future.result()

    def _forget(self) -> None:
        # The parent's loop is kept alive but never touched: closing it would unregister the parent's sockets.
        self._inherited.append(self.running)
        self.running, self._starting = None, threading.Lock()

    def _stop(self) -> None:
        running, self.running = self.running, None
        if running is not None:
            stopping = running.portal.stop(cancel_remaining=True)
            running.loop.call_soon_threadsafe(running.loop.create_task, stopping)
            running.thread.join(_CLOSING_SECONDS)


SERVICES = Background("praval-services")
"""For libraries that speak only asyncio. It runs no user code, so nothing can block it."""
SYNC_CALLS = Background("praval")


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
    """Async work on a background loop, with the caller's context variables. Its `Outcome` ends `queue`."""

    def __init__(self, background: Background) -> None:
        self._background, self._home = background, background.start()
        if not background.reachable:
            raise ConfigurationError(
                "A sync call was made from async code that a sync call is running, and would wait for "
                "itself. Await the async form there, such as `ainvoke`."
            )
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False
        self._working = threading.Lock()

    @property
    def _inherited(self) -> bool:
        return self._home is not self._background.running

    def start(self, function: Callable[[], Awaitable[T]]) -> None:
        self._home.portal.start_task_soon(self._run, function)

    async def _run(self, function: Callable[[], Awaitable[T]]) -> None:
        outcome: Outcome[T] = Outcome(
            error=ConfigurationError("The call was cancelled, or Python is exiting.")
        )
        try:
            with self._working, anyio.CancelScope() as self._scope:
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
        if self._inherited:
            raise ConfigurationError("This stream belongs to the parent of a forked process. Start another.")
        return self.queue.get()

    def call_soon(self, function: Callable[[], object]) -> None:
        if not self._inherited:
            with suppress(RuntimeError):
                self._home.loop.call_soon_threadsafe(function)

    def cancel(self, *, wait: bool) -> None:
        self._cancelled = True
        if self._scope is not None:
            self.call_soon(self._scope.cancel)
            waitable = wait and not self._inherited and self._background.reachable
            if waitable and self._working.acquire(timeout=_CLOSING_SECONDS):
                self._working.release()
