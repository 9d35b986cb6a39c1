"""Iterate async batches from sync code: one task, the pump, fills a queue and stops when it is far ahead."""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

from praval._background import SYNC_CALLS
from praval._portal import Latch, Visit, wait_for_item
from praval.errors import ConfigurationError, PravalError

T = TypeVar("T")

_BATCHES_AHEAD = 8
_ITEMS_AHEAD = 512


class Feed(Generic[T]):
    """The pump's end of the queue.

    Waiting for the reader after each batch would cost two switches between threads. Instead the feed now and
    then queues a marker, which the reader sets as it passes, and waits for the marker before that one.
    """

    def __init__(self, queue: SimpleQueue[list[T] | Latch]) -> None:
        self._queue = queue
        self._marker: Latch | None = None
        self._batches_since_marker = 0
        self._items_since_marker = 0

    async def put(self, batch: list[T]) -> None:
        """Hand over a batch, and wait if the reader is far behind."""
        self._queue.put(batch)
        self._batches_since_marker += 1
        self._items_since_marker += len(batch)
        if self._batches_since_marker >= _BATCHES_AHEAD or self._items_since_marker >= _ITEMS_AHEAD:
            earlier = self._marker
            self._add_marker()
            if earlier is not None:
                await earlier.wait()

    async def until_read(self) -> None:
        """Wait until the reader has had every item, and asks for another."""
        await self._add_marker().wait()

    def _add_marker(self) -> Latch:
        self._marker = Latch()
        self._batches_since_marker = 0
        self._items_since_marker = 0
        self._queue.put(self._marker)
        return self._marker


class Pumped(Generic[T]):
    """The reader's end. The pump stops on `close()`, on Ctrl-C, or when the last reference is dropped.

    For the last of these to happen, `pump` must hold no reference to this object.
    """

    # A default, for a `__del__` after a Ctrl-C inside `__init__`.
    _visit: Visit[None] | None = None

    def __init__(self, pump: Callable[[Feed[T]], Awaitable[None]]) -> None:
        self._pump = pump
        self._queue: SimpleQueue[list[T] | Latch] = SimpleQueue()
        """Batches, markers, and last of all the latch that says that the pump has ended."""
        self._ready: Iterator[T] = iter(())
        """What is left of the latest batch."""
        self._next_batch: list[T] | None = None
        self._pump_has_ended = False
        self._is_closed = False
        self._was_interrupted = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            while True:
                for item in self._ready:
                    return item
                self._ready = iter(self._take_batch())
        except BaseException as error:
            if not isinstance(error, Exception):
                self._was_interrupted = True
            self.close()
            raise

    def start(self) -> Visit[None]:
        """Start the pump, unless that has been done. The first read does this too."""
        if self._visit is None:
            portal = SYNC_CALLS.portal()
            portal.refuse_own_thread()
            self._visit = Visit(portal, partial(self._pump, Feed(self._queue)), copy_context())
            self._visit.ended.when_set(partial(self._queue.put, self._visit.ended))
            self._visit.start()
        return self._visit

    def has_more(self) -> bool:
        """A batch, or the end, can be taken without waiting."""
        visit = self.start()
        while not self._has_news() and not self._queue.empty():
            self._read_queue(visit)
        return self._has_news()

    def close(self) -> None:
        """Stop the pump. Safe from any thread, and more than once."""
        self._is_closed = True
        self._ready = iter(())
        if self._visit is not None:
            self._visit.cancel_and_block()

    def _take_batch(self) -> list[T]:
        if self._was_interrupted:  # Ending quietly would let a cut answer pass for a whole one.
            raise PravalError("Ctrl-C ended this stream. Start another, or use `partial`.")
        if self._is_closed:
            raise StopIteration
        visit = self.start()
        while not self._has_news():
            self._read_queue(visit)
        batch = self._next_batch
        self._next_batch = None
        if self._is_closed:  # By another thread, while this one waited.
            raise StopIteration
        if batch is None:
            visit.result()
            raise StopIteration
        return batch

    def _has_news(self) -> bool:
        return self._next_batch is not None or self._pump_has_ended

    def _read_queue(self, visit: Visit[None]) -> None:
        if visit.portal.loop.is_inherited:
            raise ConfigurationError("This stream belongs to the parent of a forked process. Start another.")
        entry = wait_for_item(self._queue)
        if isinstance(entry, list):
            self._next_batch = entry
        elif entry is visit.ended:
            self._pump_has_ended = True
        else:
            entry.set()

    def __del__(self) -> None:
        if self._visit is not None:
            self._visit.cancel()
