"""Read an iterator that a tool has returned, to its end or to a limit."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import Any

import anyio

from praval.errors import ToolError

MAX_ITEMS = 1_000_000
MAX_CHARACTERS = 100_000_000
_ITEMS_PER_CHECKPOINT = 1000


class OutOfTime(Exception):
    """The call's timeout passed while its result was being read."""


class IteratorReader:
    """The limits hold for all that one reader reads. `deadline` is on the clock of `time.monotonic`."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._items = 0
        self._characters = 0
        self._already_read: dict[int, tuple[Any, list[Any]]] = {}
        self.failure: Exception | None = None
        """What an iterator raised, or the limit that it met."""

    def read(self, iterable: Iterable[Any]) -> list[Any]:
        """Asked again, it gives the same items."""
        if id(iterable) in self._already_read:
            return self._already_read[id(iterable)][1]
        items: list[Any] = []
        self._already_read[id(iterable)] = (iterable, items)  # Held, so that no other object gets its id.
        try:
            for item in iterable:
                self._count(item)
                items.append(item)
        except Exception as error:
            self.failure = error
            if isinstance(iterable, Generator):
                iterable.close()
            raise
        return items

    async def read_async(self, iterable: AsyncIterable[Any]) -> list[Any]:
        """Read an async iterable under the same limits, and close it if it is a generator."""
        items = []
        try:
            async for item in iterable:
                self._count(item)
                items.append(item)
                if len(items) % _ITEMS_PER_CHECKPOINT == 0:  # It may never wait, and so never be cancelled.
                    await anyio.lowlevel.checkpoint()
        finally:
            if isinstance(iterable, AsyncGenerator):
                await iterable.aclose()
        return items

    def _count(self, item: Any) -> None:
        """Raises once a limit or the deadline has been passed."""
        self._items += 1
        if isinstance(item, str | bytes):
            self._characters += len(item)
        if self._items > MAX_ITEMS or self._characters > MAX_CHARACTERS:
            raise ToolError(
                f"An iterator in the tool's result gave more than {MAX_ITEMS:,} items or "
                f"{MAX_CHARACTERS:,} characters, and may be endless."
            )
        if time.monotonic() > self._deadline:
            raise OutOfTime
