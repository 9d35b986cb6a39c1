"""Keeps a cancel from costing the pool of a caller's client one of its slots.

httpcore loses a slot for good, until every request waits for one that never comes, if a request is cancelled:

1. while it waits in the pool's queue, just as it is given a new connection;
2. after its connection has been made, and before it has begun to send;
3. while its response is being closed. httpcore shields that, but asyncio's `Task.cancel` ignores shields.

So a cancel is held back until the instant has passed. That takes some passes of the loop, and never a wait
for the network. httpcore's `trace` extension tells of instants 2 and 3. Nothing tells of the first, and
asyncio and trio each have their own way around it.
"""

import asyncio
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import anyio

from praval._concurrency import current_loop
from praval._task_group import task_group

T = TypeVar("T")

_CALM_PASSES = 20
"""More passes of trio's loop than lie between a request's end and the next one getting its slot."""
_PASSES_TO_LEAVE = 2
"""A cancelled task runs in trio's next pass, at any place in it."""


class PoolGuard(ABC):
    """Guards one request, from the pool's queue to the closing of its response."""

    def __init__(self) -> None:
        self._scope = anyio.CancelScope()
        self._has_connected = False
        self._has_sent = False
        self._is_fragile = False
        """This is instant 2 or 3."""

    @property
    def reused_a_connection(self) -> bool:
        return self._has_sent and not self._has_connected

    @property
    def _has_left_queue(self) -> bool:
        return self._has_sent or self._has_connected

    async def on_step(self, step: str, details: object) -> None:
        """The request's `trace`. `step` is such as "connection.start_tls.complete"."""
        if step.startswith("http"):  # "http11" or "http2"
            self._has_sent = True
            self._is_fragile = step.endswith(".response_closed.started")
        else:
            self._has_connected = True
            self._is_fragile = step.endswith(".complete")
        self._scope.shield = self._is_fragile

    @abstractmethod
    async def send(self, send: Callable[[], Awaitable[None]]) -> None:
        """Run `send`, which takes the request as far as its response's headers."""

    @abstractmethod
    async def run(self, work: Awaitable[T]) -> T:
        """Await a read of the response, or its closing. A read that fails closes the response too."""


def new_guard(client: object) -> PoolGuard:
    """A guard for one request of `client`, on the running loop."""
    if current_loop().library == "asyncio":
        return _AsyncioGuard()
    return _TrioGuard(_TURNOVERS.setdefault(client, _Turnover()))


class _AsyncioGuard(PoolGuard):
    """Stands between the task and httpx's coroutine, and resumes that coroutine itself.

    A task's cancel arrives where the task is suspended, which is then here, so we choose when httpx sees it.
    A child task would not do, since whoever cancels all tasks cancels that one too.
    """

    _held: asyncio.CancelledError | None = None

    async def send(self, send: Callable[[], Awaitable[None]]) -> None:
        with self._scope:
            await self.run(send())

    async def run(self, work: Awaitable[T]) -> T:
        coroutine = _as_coroutine(work)
        error: BaseException | None = None
        try:
            while True:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
                error = await self._wait_for(awaited, coroutine)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            error = None  # Its traceback holds this frame, which would make a cycle.
            cancel = self._take_held()
            if cancel is not None:
                raise cancel

    async def _wait_for(
        self, awaited: asyncio.Future[Any] | None, coroutine: Coroutine[Any, Any, Any]
    ) -> BaseException | None:
        """Wait for a future, or for one pass if it is `None`. Gives what to raise in the coroutine."""
        if self._is_fragile:
            await self._wait_through_cancels(awaited)
            return None

        cancel = self._take_held()
        if cancel is not None:
            if awaited is not None:
                awaited.cancel()
            return cancel

        if awaited is not None and not self._has_left_queue and _waits_for_event(coroutine):
            return await self._wait_in_queue(awaited)

        try:
            await _suspend_on(awaited)
        except BaseException as error:
            return error
        return None

    async def _wait_through_cancels(self, awaited: asyncio.Future[Any] | None) -> None:
        while True:
            try:
                if awaited is None:
                    await asyncio.sleep(0)
                else:
                    await asyncio.wait([awaited])  # Unlike `await`, this passes no cancel on to it.
            except asyncio.CancelledError as cancel:
                self._held = cancel
            if awaited is None or awaited.done():
                return

    async def _wait_in_queue(self, slot: asyncio.Future[Any]) -> asyncio.CancelledError | None:
        """A cancelled request either has its slot, or leaves the queue before any other task can run."""
        try:
            await asyncio.wait([slot])
        except asyncio.CancelledError as cancel:
            if slot.cancel():
                return cancel
            self._held = cancel  # By its next wait, httpcore is ready to give the slot back.
        return None

    def _take_held(self) -> asyncio.CancelledError | None:
        cancel = self._held
        if cancel is None:
            return None
        self._held = None
        # A timeout in one of the client's hooks takes its cancel back when its block ends.
        task = asyncio.current_task()
        return cancel if task is not None and task.cancelling() else None


async def _as_coroutine(work: Awaitable[T]) -> T:
    return await work


@types.coroutine
def _suspend_on(awaited: object) -> Generator[object, None, None]:
    """Hand the task what a coroutine has yielded, as if we had not been in between."""
    yield awaited


def _waits_for_event(coroutine: object) -> bool:
    """The pool's queue is a wait for an `asyncio.Event`, whose future belongs to that one wait.

    Any other future must reach the task. A hook may share it, and no second task could await it otherwise.
    """
    while isinstance(coroutine, types.CoroutineType):
        if coroutine.cr_code is asyncio.Event.wait.__code__:
            return True
        coroutine = coroutine.cr_await
    return False


class _Turnover:
    """Follows our requests as they give up their slots, which is when the pool hands out new connections."""

    def __init__(self) -> None:
        self._endings = 0

    async def announce_ending(self) -> None:
        """Call this before a slot is given up. Whoever has just lost its shield leaves the queue first."""
        self._endings += 1
        for _ in range(_PASSES_TO_LEAVE):
            await anyio.lowlevel.cancel_shielded_checkpoint()

    async def until_calm(self, is_queued: Callable[[], bool]) -> None:
        """Wait until none of our requests has ended for a while, or the request is no longer in the queue.

        Requests are often cancelled together, and then each one's slot goes to the next in the queue.
        """
        calm_passes = 0
        while is_queued() and calm_passes < _CALM_PASSES:
            endings = self._endings
            await anyio.lowlevel.cancel_shielded_checkpoint()
            calm_passes = calm_passes + 1 if endings == self._endings else 0


_TURNOVERS: WeakKeyDictionary[object, _Turnover] = WeakKeyDictionary()
"""One for each client, however many runtimes share it."""


class _TrioGuard(PoolGuard):
    """Shields hold on trio. The request waits in the queue under one, in a child task, so we can lift it."""

    def __init__(self, turnover: _Turnover) -> None:
        super().__init__()
        self._turnover = turnover
        self._ended = anyio.Event()
        self._scope.shield = True

    async def on_step(self, step: str, details: object) -> None:
        await super().on_step(step, details)
        if step.endswith((".failed", ".response_closed.started")):
            await self._turnover.announce_ending()

    async def send(self, send: Callable[[], Awaitable[None]]) -> None:
        async def send_shielded() -> None:
            try:
                with self._scope:
                    await send()
            finally:
                self._ended.set()

        async with task_group() as group:
            group.start_soon(send_shielded)
            try:
                await self._ended.wait()
            finally:
                # If the request gets a slot meanwhile, its first step lifts the shield.
                await self._turnover.until_calm(self._is_queued)
                self._scope.shield = self._is_fragile

    async def run(self, work: Awaitable[T]) -> T:
        return await work

    def _is_queued(self) -> bool:
        return not self._has_left_queue and not self._ended.is_set()
