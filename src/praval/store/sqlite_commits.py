"""Lets the appends of many runs share one commit, since each commit waits for the disk."""

import sqlite3
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from praval.store.sqlite_connection import SharedConnection

Work = Callable[[sqlite3.Connection], bool]


@dataclass(slots=True)
class _Queued:
    work: Work
    result: bool | None = None
    """Set once it is on disk."""
    is_wanted: bool = True


class GroupCommits:
    """Whichever thread gets the connection does the work of all that wait for it."""

    def __init__(self, writer: SharedConnection) -> None:
        self._writer = writer
        self._queue: deque[_Queued] = deque()

    def commit(self, work: Work) -> bool:
        """Do `work` in a transaction, and give its result once that is on disk."""
        own = _Queued(work)
        self._queue.append(own)
        try:
            with self._writer.turn():
                if own.result is None:  # It is still queued, or its group has failed.
                    self._commit(own)
        finally:
            own.is_wanted = False  # After a Ctrl-C, nobody must do it later.
        assert own.result is not None
        return own.result

    def _commit(self, own: _Queued) -> None:
        taken = [self._queue.popleft() for _ in range(len(self._queue))]
        group = [own, *(queued for queued in taken if queued.is_wanted and queued is not own)]
        with self._writer.transaction() as connection:
            results = [queued.work(connection) for queued in group]
        for queued, result in zip(group, results, strict=True):
            queued.result = result
