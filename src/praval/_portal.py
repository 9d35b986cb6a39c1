"""The one bridge between loops: a task group to which any thread, and any other loop, can send work.

A `Portal` is that group. A `Visit` is one function that runs there, and a `Stay` is an `async with` block
that is held open there. Sync calls, sync streams, shared services and a Reef all go through these.

Ctrl-C can stop the calling thread between any two bytecodes, so that thread never takes a lock that the loop
or a later call needs. This rules out `concurrent.futures.Future`, `threading.Event` and anyio's
`BlockingPortal`. The caller only posts callbacks to the loop, and waits on a `Latch`.
"""

import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

import anyio
import sniffio

from praval._concurrency import current_loop
from praval._task_group import TaskGroup, task_group
from praval.errors import ConfigurationError

T = TypeVar("T")

log = logging.getLogger("praval")

CLOSING_SECONDS = 1.0
"""How long a thread waits for work that it has cancelled. A tool that blocks the loop cannot be stopped."""

_SIGNAL_CHECK_SECONDS = 0.25

_NO_VALUE: Any = object()


def wait_for_item(queue: SimpleQueue[T]) -> T:
    """A Ctrl-C that lands just as a wait begins does not end it, so Python is let back in now and then."""
    while True:
        try:
            return queue.get(timeout=_SIGNAL_CHECK_SECONDS)
        except Empty:
            continue


class Latch:
    """A flag that is set once, from any thread. Threads and tasks of any loop can wait for it."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: list[Callable[[], object]] = []

    def set(self) -> None:
        self.is_set = True
        callbacks = self._callbacks
        self._callbacks = []
        for callback in callbacks:
            callback()

    def when_set(self, callback: Callable[[], object]) -> None:
        """Call `callback` once the flag is set. In a race with `set` it is called twice, but never missed."""
        self._callbacks.append(callback)
        if self.is_set:
            callback()

    def block(self, seconds: float | None = None) -> None:
        """Hold up this thread until the flag is set, or for at most `seconds`."""
        wake_ups: SimpleQueue[None] = SimpleQueue()
        self.when_set(partial(wake_ups.put, None))
        if seconds is None:
            wait_for_item(wake_ups)
            return
        with suppress(Empty):
            wake_ups.get(timeout=seconds)

    async def wait(self) -> None:
        """Hold up this task until the flag is set."""
        if not self.is_set:
            event = anyio.Event()
            self.when_set(partial(current_loop().call_soon, event.set))
            await event.wait()


class Portal:
    """The way into one loop's task group. `open_portal` makes one. Its methods are safe from any thread."""

    def __init__(self, group: TaskGroup, closed_error: Callable[[], Exception]) -> None:
        self.loop = current_loop()
        self.thread = threading.current_thread()
        self.is_open = True
        self.closed_error = closed_error
        """Makes the error for a caller whose work was cut short or never ran."""
        self._group = group
        self._visits: set[Visit[Any]] = set()

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Block until `function` has run there, with the caller's context variables. Ctrl-C cancels it."""
        self.refuse_own_thread()
        visit = Visit(self, function, copy_context())
        try:
            visit.start()
            visit.ended.block()
        except BaseException:
            visit.cancel_and_block()
            raise
        return visit.result()

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await `function` there, from any asyncio or trio loop. A cancel reaches it, but does not wait."""
        if not self.is_open:
            raise self.closed_error()
        if current_loop().key is self.loop.key:
            return await function()
        visit = Visit(self, function, Context())
        try:
            visit.start()
            await visit.ended.wait()
        except BaseException:
            visit.cancel()
            raise
        return visit.result()

    def start_soon(self, function: Callable[[], Awaitable[object]]) -> None:
        """Run a chore there that nobody waits for. If it fails, that is logged."""
        Visit(self, partial(_logging_failure, function), Context()).start()

    def call_soon(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`, after all that was sent before. Gives `False` if it cannot."""
        return not self.loop.is_inherited and self.loop.call_soon(function)

    def refuse_own_thread(self) -> None:
        """Raise if blocking this thread would stop the loop that it waits for."""
        if threading.current_thread() is self.thread:
            raise ConfigurationError(
                "A sync call was made from async code that a sync call is running, and would wait for "
                "itself. Await the async form there, such as `ainvoke`."
            )

    def admit(self, visit: "Visit[Any]", context: Context) -> None:
        """Give a visit its task. Whatever happens to the loop, the visit will end."""
        # In this order, either `end_visits` finds the visit, or this finds the portal closed.
        self._visits.add(visit)
        is_posted = self.is_open and self.call_soon(partial(context.run, self._start_task, visit))
        if not is_posted:
            visit.end()

    def _start_task(self, visit: "Visit[Any]") -> None:
        if self.is_open:
            # The caller's context may say that the other library is running.
            sniffio.current_async_library_cvar.set(self.loop.library)
            self._group.start_soon(visit.run)

    def forget(self, visit: "Visit[Any]") -> None:
        self._visits.discard(visit)

    def close(self) -> None:
        """Take no more work, and cancel what there is. Only on the portal's own loop."""
        self.is_open = False
        self._group.cancel_scope.cancel()

    def end_visits(self) -> None:
        """Release those who still wait. asyncio never runs a task that is cancelled before its first step."""
        for visit in list(self._visits):
            visit.end()


@asynccontextmanager
async def open_portal(closed_error: Callable[[], Exception]) -> AsyncIterator[Portal]:
    """The block that owns a portal's tasks. Leaving it cancels them."""
    portal = None
    try:
        async with task_group() as group:
            portal = Portal(group, closed_error)
            try:
                yield portal
            finally:
                portal.close()
    finally:
        if portal is not None:
            portal.end_visits()


class Visit(Generic[T]):
    """One function that runs in a portal's task group, for a caller elsewhere."""

    def __init__(self, portal: Portal, function: Callable[[], Awaitable[T]], context: Context) -> None:
        self.portal = portal
        self.ended = Latch()
        self._function = function
        self._context = context
        self._scope: anyio.CancelScope | None = None
        self._is_cancelled = False
        self._value: T = _NO_VALUE
        self._error: BaseException | None = None

    def start(self) -> None:
        self.portal.admit(self, self._context)

    def cancel(self) -> None:
        """Safe from any thread and from `__del__`, and however far `start` has come."""
        self._is_cancelled = True
        if not self.ended.is_set:
            self.portal.call_soon(self._cancel_on_loop)

    def cancel_and_block(self) -> None:
        """Cancel, and give the work a moment to close its connections and to record what it did."""
        self.cancel()
        can_wait = threading.current_thread() is not self.portal.thread and not self.portal.loop.is_inherited
        if can_wait and not self.ended.is_set:
            self.ended.block(CLOSING_SECONDS)

    def result(self) -> T:
        """What the function returned or raised. Ask once, after `ended` is set."""
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # Or the error and this frame would keep each other alive.
        if self._value is _NO_VALUE:
            raise self.portal.closed_error()
        return self._value

    async def run(self) -> None:
        """The task. What the function raises is for its caller, and must not end the other visits."""
        try:
            with anyio.CancelScope() as self._scope:
                if not self._is_cancelled:
                    self._value = await self._function()
        except anyio.get_cancelled_exc_class():
            pass  # The task ends here in any case. A caller who still waits gets `closed_error`.
        except BaseException as error:
            # Signals reach only the main thread. There, a Ctrl-C is for the program and not for one caller.
            if isinstance(error, KeyboardInterrupt) and self.portal.thread is threading.main_thread():
                raise
            self._error = error
        finally:
            self.end()

    def end(self) -> None:
        self.portal.forget(self)
        self.ended.set()

    def _cancel_on_loop(self) -> None:
        if self._scope is None:
            self.end()  # It has not begun, and now never will.
        else:
            self._scope.cancel()


class Stay(Generic[T]):
    """An `async with` block that one task holds open in a portal, entered and left from elsewhere.

    Use `enter` and `leave` from a thread, or `aenter` and `aleave` from a loop.
    """

    def __init__(self, portal: Portal, block: AbstractAsyncContextManager[T], context: Context) -> None:
        self._block = block
        self._value: T = _NO_VALUE
        self._entered = Latch()
        self._may_leave = Latch()
        self._visit = Visit(portal, self._hold, context)
        self._visit.ended.when_set(self._entered.set)  # Or a failure to enter would be waited for forever.

    async def _hold(self) -> None:
        async with self._block as self._value:
            self._entered.set()
            await self._may_leave.wait()

    def enter(self) -> T:
        self._visit.portal.refuse_own_thread()
        try:
            self._visit.start()
            self._entered.block()
            return self._entered_value()
        except BaseException:
            self._visit.cancel_and_block()
            raise

    async def aenter(self) -> T:
        try:
            self._visit.start()
            await self._entered.wait()
            return self._entered_value()
        except BaseException:
            self._visit.cancel()
            raise

    def _entered_value(self) -> T:
        if self._visit.ended.is_set:
            self._visit.result()  # This raises, since nobody has left the block yet.
        return self._value

    def leave(self) -> None:
        """End the block as if its body had finished, and wait for that. Ctrl-C cancels it."""
        if self._visit.portal.loop.is_inherited:
            return  # The block is the parent's to close.
        try:
            self._may_leave.set()
            self._visit.ended.block()
        except BaseException:
            self._visit.cancel_and_block()
            raise
        self._visit.result()

    async def aleave(self) -> None:
        """The same from a loop. The block closes properly even if the caller's scope is cancelled."""
        if self._visit.portal.loop.is_inherited:
            return
        self._may_leave.set()
        with anyio.CancelScope(shield=True):
            await self._visit.ended.wait()
        self._visit.result()

    def cancel(self) -> None:
        """End the block with a cancel, from a thread."""
        self._visit.cancel_and_block()


async def _logging_failure(function: Callable[[], Awaitable[object]]) -> None:
    try:
        await function()
    except Exception:
        log.exception("A background chore failed.")
