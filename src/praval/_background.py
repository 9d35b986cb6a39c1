"""Everything that runs outside a block of the caller's. No other module starts a bare task or a thread.

- The two background loops, `SYNC_CALLS` and `SHARED_SERVICES`. Each starts on first use and ends with the
  process. Every task on them is in the task group of their `Portal`.
- The clean-up of what was dropped without being closed, which has no block left to run in: `Droppable` for
  async generators, and `close_in_thread` for sync ones.
- The work behind `async for` over an `amap` that was not entered with `async with`. Its requests must go on
  while the loop's body runs, and a plain loop gives them no block. The iterator owns that one task instead,
  and cancels it when it is closed or dropped.
- The upkeep of a store or of a cloud's credentials, which blocks and which all runs share: `start_upkeep`.
- The task that closes the surplus connections of a pool on trio, which has no timers. The pool cancels it.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from praval._concurrency import Loop, current_loop
from praval._portal import CLOSING_SECONDS, Latch, Portal, open_portal
from praval.errors import ConfigurationError

T = TypeVar("T")

_pinned: set[object] = set()
"""What the garbage collector must leave alone."""


class Background:
    """An asyncio loop on a daemon thread."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._portal: Portal | None = None
        self._election = threading.Lock()
        """Taken only by the new threads, which no Ctrl-C reaches."""
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    @property
    def running(self) -> Portal | None:
        """The loop's portal, if the loop has been started and has not ended."""
        portal = self._portal
        return portal if portal is not None and portal.is_open else None

    @property
    def reachable(self) -> bool:
        """The loop is running, and this thread may wait for it."""
        portal = self.running
        return portal is not None and portal.thread is not threading.current_thread()

    def portal(self) -> Portal:
        """Start the loop if need be: on first use, or after a tool has cancelled every task on it."""
        if self.running is None:
            started = Latch()
            _start_thread(partial(self._run, started), self._name)
            started.block()
        if self._portal is None:
            raise ConfigurationError("Cannot start an event loop in a thread. Its traceback says why.")
        return self._portal

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        """Block until `function` has run there. Ctrl-C cancels it."""
        return self.portal().call(function)

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await `function` there, from any asyncio or trio loop. A cancel reaches it."""
        return await self.portal().run(function)

    def _run(self, started: Latch) -> None:
        try:
            with suppress(asyncio.CancelledError):
                anyio.run(self._serve, started)
        finally:
            started.set()

    async def _serve(self, started: Latch) -> None:
        async with open_portal(_stopped) as portal:
            # Callers hold no lock while they start a thread, so several may. The first one serves them all.
            with self._election:
                if self.running is not None:
                    return
                self._portal = portal
            started.set()
            await anyio.sleep_forever()

    def _forget(self) -> None:
        if self._portal is not None:
            keep_for_the_parent(self._portal)
        self._portal = None
        self._election = threading.Lock()

    def _stop(self) -> None:
        portal = self.running
        if portal is not None:
            portal.call_soon(portal.close)
            portal.thread.join(CLOSING_SECONDS)


def _stopped() -> Exception:
    return ConfigurationError("The call was cancelled, or Python is exiting.")


SHARED_SERVICES = Background("praval-services")
"""For libraries that speak only asyncio. It runs no user code, so nothing can block it."""
SYNC_CALLS = Background("praval")
"""Runs the async form of each sync call."""


def keep_for_the_parent(inherited: object) -> None:
    """In a forked child, never collect this. Closing it would unregister the parent's sockets."""
    _pinned.add(inherited)


def start_without_block(
    loop: Loop,
    function: Callable[[], Coroutine[Any, Any, None]],
    on_end: Callable[[], object] = lambda: None,
) -> None:
    """Start a task on the running loop, outside any task group. `function` must not raise.

    `on_end` is called however the task ends, also if asyncio cancels it before its first step.
    """
    if loop.library == "asyncio":
        task = asyncio.create_task(function())
        _pinned.add(task)  # The loop holds its tasks weakly.
        task.add_done_callback(_pinned.discard)
        task.add_done_callback(lambda _: on_end())
        return

    import trio  # It is an extra.

    async def run() -> None:
        try:
            await function()
        finally:
            on_end()

    try:
        trio.lowlevel.spawn_system_task(run, context=copy_context())
    except RuntimeError:  # The run is ending, and will close the generators that are left.
        on_end()


class Droppable(Generic[T]):
    """An async generator that is closed on its own loop even if its owner is simply dropped.

    Until it ends it is safe from the cycle collector. Otherwise, where the owner is part of a cycle, the
    loop's own finalizer would close the generator a second time.
    """

    __slots__ = ("generator", "loop")

    def __init__(self, generator: AsyncGenerator[T, None]) -> None:
        self.generator = generator
        self.loop = current_loop()
        _pinned.add(generator)

    def release(self) -> None:
        """The generator has ended, or its loop has."""
        _pinned.discard(self.generator)

    async def aclose(self) -> None:
        """Close it now, on its own loop."""
        self.release()
        await self.generator.aclose()

    def close_soon(self, slow_part: Callable[[], Awaitable[None]] | None = None) -> None:
        """Safe from any thread and from `__del__`.

        An asyncio loop that is ending complains of a generator that it finds in the middle of closing. So
        `slow_part` may do first, from outside, whatever the generator's `finally` would have to wait for.
        """
        if self.loop.is_inherited:
            return  # It stays pinned, since its sockets are the parent's.
        # If that task never runs, the loop is shutting down, and closes the generator if it is still pinned.
        if not self.loop.call_soon(partial(start_without_block, self.loop, partial(self._close, slow_part))):
            self.release()

    async def _close(self, slow_part: Callable[[], Awaitable[None]] | None) -> None:
        # Nobody is left to tell, and an error in a trio system task would end the whole program.
        with suppress(Exception):
            if slow_part is not None:
                await slow_part()
            await self.aclose()


def close_in_thread(close: Callable[[], object]) -> None:
    """Close a sync iterator that was left in the middle of a step. That may block for any time."""
    with suppress(RuntimeError):  # No thread starts while the interpreter exits.
        _start_thread(close, "praval-close")


def start_upkeep(function: Callable[[], object], name: str) -> threading.Thread:
    """Start a thread that looks after a store, until that is closed, or that fetches credentials once."""
    return _start_thread(function, name)


def _start_thread(function: Callable[[], object], name: str) -> threading.Thread:
    thread = threading.Thread(target=function, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        # A Ctrl-C inside `start` can come out as a complaint about one of its locks.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise
    return thread
