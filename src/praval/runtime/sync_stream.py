"""Iterate async batches from sync code: one pump task feeds a queue, and stops when it is far ahead."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from praval._background import SYNC_CALLS, Outcome, Task
from praval.models import ModelEvent, ModelResponse
from praval.run.driver import Driver
from praval.runtime.stream import EventStream

T = TypeVar("T")

_BATCHES_AHEAD = 8
_ITEMS_AHEAD = 512


class Feed(Generic[T]):
    """The pump's end. Now and then it queues a marker, and waits until the reader has passed the last one."""

    def __init__(self, queue: SimpleQueue[Any]) -> None:
        self._queue = queue
        self._marker: asyncio.Event | None = None
        self._batches = self._items = 0

    async def put(self, batch: list[T], *, until_read: bool = False) -> None:
        self._queue.put(batch)
        self._batches += 1
        self._items += len(batch)
        if until_read or self._batches >= _BATCHES_AHEAD or self._items >= _ITEMS_AHEAD:
            earlier, self._marker = self._marker, asyncio.Event()
            self._batches = self._items = 0
            self._queue.put(self._marker)
            if awaited := self._marker if until_read else earlier:
                await awaited.wait()


class SyncIterator(Generic[T]):
    """The work stops on leaving `with`, on `close()`, on Ctrl-C, or when the last reference is dropped."""

    def __init__(self, pump: Callable[[Feed[T]], Awaitable[None]]) -> None:
        self._pump: Callable[[Feed[T]], Awaitable[None]] | None = pump
        self._task: Task[None] | None = None
        self._ready: Iterator[T] = iter(())
        self._taken: Any = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while True:
            for item in self._ready:
                return item
            self._ready = iter(self._next_batch())

    def start(self) -> None:
        if self._pump is not None:
            pump, self._pump, self._task = self._pump, None, Task(SYNC_CALLS)
            self._task.start(partial(pump, Feed(self._task.queue)))

    def has_more(self) -> bool:
        """A batch, or the end, can be taken without waiting."""
        task = self._task
        while task is not None and self._taken is None and not task.queue.empty():
            self._take(task)
        return self._taken is not None

    def _take(self, task: Task[None]) -> None:
        if isinstance(taken := task.take(), asyncio.Event):
            task.call_soon(taken.set)
        else:
            self._taken = taken

    def _next_batch(self) -> list[T]:
        try:
            self.start()
            if (task := self._task) is None:
                raise StopIteration
            while self._taken is None:
                self._take(task)
            taken, self._taken = self._taken, None
        except BaseException:
            self.close()
            raise
        if self._task is None:  # Another thread closed it.
            raise StopIteration
        if isinstance(taken, Outcome):
            self._task = None
            taken.unwrap()
            raise StopIteration
        batch: list[T] = taken
        return batch

    def close(self) -> None:
        task, self._task, self._pump, self._ready = self._task, None, None, iter(())
        if task is not None:
            task.cancel(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._task is not None:
            self._task.cancel(wait=False)


class SyncEventStream(SyncIterator[ModelEvent]):
    def __init__(self, run: Driver) -> None:
        super().__init__(partial(_pump_events, run))
        self._run = run

    @property
    def partial(self) -> ModelResponse:
        """The run so far, which may be a little ahead of the events that were read."""
        return self._run.partial

    def __del__(self) -> None:
        super().__del__()
        self._run.report_end()  # Now, since the next turn may begin before the cancel has arrived.


async def _pump_events(run: Driver, feed: Feed[ModelEvent]) -> None:
    async with EventStream(run) as stream:
        while (events := await stream.next_batch()) is not None:
            # A reader that stops at a call must find that it has not run, as with an async loop.
            await feed.put(events, until_read=bool(events) and events[0].type == "tool_call")
