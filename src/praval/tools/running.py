"""Run one call under its timeout: on the event loop, or in one of a bounded number of threads."""

import inspect
import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any

import anyio

from praval._concurrency import current_loop, in_thread, is_own_failure
from praval.tools.iterators import IteratorReader, OutOfTime
from praval.tools.results import Outcome, OutcomeUnknown, TimedOut
from praval.tools.tool import Tool

MAX_THREADS = 128


class Execution:
    """One run of a tool's function. Its outcome is kept the moment there is one, so no cancel can lose it."""

    def __init__(self, tool: Tool[Any], timeout: float | None) -> None:
        self.tool = tool
        self.outcomes: list[Outcome] = []
        """Only the first counts. A thread that has timed out may add its own later."""
        self.thread_is_busy = False
        self._timeout = timeout
        self._deadline = math.inf
        self._loop = current_loop()
        self._scope = self._loop.new_scope()
        self._unfinished: Any = None
        """What the function returned, if that has yet to be awaited."""

    async def run(self, function: Callable[[], Any], leave_thread: Callable[[], None]) -> None:
        """`leave_thread` is called when a sync function has returned, since what follows needs no thread."""
        with self._scope:
            try:
                if self.tool.is_async:
                    self._start_clock()
                    self._set_timer()
                    self._unfinished = function()
                else:
                    await in_thread(self._run_in_thread, function)
                    leave_thread()
                if self._unfinished is not None:
                    await self._finish_on_loop(self._unfinished)
            except OutOfTime:
                pass
            except BaseException as error:
                if not is_own_failure(error):
                    raise
                self.outcomes.append(Outcome.failed(error))
            finally:
                self._drop_unfinished()
        if not self.outcomes:
            self.outcomes.append(Outcome.failed(self._timeout_error()))

    def _run_in_thread(self, function: Callable[[], Any]) -> None:
        self.thread_is_busy = True
        if self._timeout is not None:  # Only now, so that the wait for a thread does not count.
            self._start_clock()
            self._loop.call_soon(self._set_timer)
        try:
            value = function()
            if _needs_loop(value):  # As from an async function behind a plain decorator.
                self._unfinished = value
                if self.outcomes:  # It has timed out meanwhile.
                    self._drop_unfinished()
            else:
                self.outcomes.append(Outcome.returned(value, self._deadline))
        except OutOfTime:
            pass
        except BaseException as error:  # No signal or cancel reaches this thread, so it is the tool's own.
            self.outcomes.append(Outcome.failed(error))
        finally:
            self.thread_is_busy = False

    async def _finish_on_loop(self, value: Any) -> None:
        while inspect.isawaitable(value):
            value = await value
        if _needs_loop(value):
            value = await IteratorReader(self._deadline).read_async(value)
        self.outcomes.append(Outcome.returned(value, self._deadline))

    def _drop_unfinished(self) -> None:
        if inspect.iscoroutine(self._unfinished):
            self._unfinished.close()

    def _start_clock(self) -> None:
        self._deadline = time.monotonic() + float(self._timeout or math.inf)

    def _set_timer(self) -> None:
        if self._timeout is not None:
            self._scope.deadline = self._loop.now() + self._deadline - time.monotonic()

    def _timeout_error(self) -> Exception:
        late = f"The tool timed out after {self._timeout:g} s"
        was_cancelled = self.tool.stoppable if self.tool.is_async else self._unfinished is not None
        if was_cancelled:
            return TimedOut(f"{late} and was cancelled. It may have done part of its work.")
        return OutcomeUnknown(f"{late} and may still be running: outcome unknown.")


def _needs_loop(value: Any) -> bool:
    return inspect.isawaitable(value) or (
        isinstance(value, AsyncIterable) and not isinstance(value, Iterable)
    )


class Threads:
    """The threads of one run. Each run has its own, so a tool that starts a run never waits for itself."""

    def __init__(self) -> None:
        self._overdue: list[Execution] = []

    @cached_property
    def _free(self) -> anyio.Semaphore:
        return anyio.Semaphore(MAX_THREADS, fast_acquire=True)

    def place_for(self, execution: Execution) -> AbstractAsyncContextManager[Callable[[], None]]:
        """Wait for a free thread if the tool needs one. Gives a function that frees it early."""
        if execution.tool.is_async:
            return nullcontext(lambda: None)
        return self._thread_for(execution)

    @asynccontextmanager
    async def _thread_for(self, execution: Execution) -> AsyncIterator[Callable[[], None]]:
        await self._free.acquire()
        with ExitStack() as place:
            place.callback(self._free.release)
            try:
                yield place.close
            finally:
                has_timed_out = bool(execution.outcomes and execution.outcomes[0].error)
                if execution.thread_is_busy and has_timed_out:
                    self._overdue.append(execution)

    def obstacle_to(self, tool: Tool[Any]) -> str | None:
        """Why a tool may not start while threads that timed out are still running."""
        self._overdue = [execution for execution in self._overdue if execution.thread_is_busy]
        for execution in self._overdue:
            if tool.alone or execution.tool.alone:
                return f"{execution.tool.name} timed out and is still running, and they may not overlap."
        if not tool.is_async and len(self._overdue) >= MAX_THREADS:
            return f"{len(self._overdue)} calls have timed out and are still running."
        return None
