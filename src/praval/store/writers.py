"""The threads that make the writes of a process's claims.

A durable run waits for up to three writes in each round. anyio's way into a thread takes more passes of the
loop, which come to a tenth of such a run's CPU. A `ThreadPoolExecutor` refuses work once the main thread has
ended, though other threads may still have runs.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

from praval._background import start_upkeep
from praval._portal import Latch

MOST_THREADS = 16
"""On SQLite, the writes of all that wait share a commit."""


@dataclass(slots=True)
class _Writing:
    function: Callable[[], None]
    ended: Latch = field(default_factory=Latch)
    error: BaseException | None = None


class Writers:
    """A thread starts only when all the others are busy."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[_Writing | None] = SimpleQueue()
        self._threads = 0
        self._unfinished = 0
        self._counting = threading.Lock()

    async def run(self, function: Callable[[], None]) -> None:
        """On a cancel the thread is left to finish."""
        writing = _Writing(function)
        with self._counting:
            if self._threads <= self._unfinished and self._threads < MOST_THREADS:
                start_upkeep(self._serve, "praval-write")
                self._threads += 1
            self._unfinished += 1
        self._queue.put(writing)
        await writing.ended.wait()
        if writing.error is not None:
            raise writing.error

    def close(self) -> None:
        """The threads end once they have done what they were given."""
        for _ in range(self._threads):
            self._queue.put(None)

    def _serve(self) -> None:
        # No name here holds a write, which would keep its run in memory while the thread waits.
        while self._write(self._queue.get()):
            pass

    def _write(self, writing: _Writing | None) -> bool:
        if writing is None:
            return False
        try:
            writing.function()
        except BaseException as error:
            writing.error = error
        with self._counting:
            self._unfinished -= 1
        writing.ended.set()
        return True
