"""A reply that is too large for memory, held in a temporary file until all of it has arrived."""

import os
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO, Self, TypeVar

from praval._concurrency import in_thread
from praval.errors import ConfigurationError
from praval.transport.framing import MAX_EVENT_BYTES, TooLarge

T = TypeVar("T")

_READ_AT_ONCE = 2**19


class Download:
    """Its file has no name, so not even a killed process leaves it behind."""

    def __init__(self) -> None:
        self._file = unnamed_file()
        self.begin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        on_disk(self._file.close)

    @property
    def lines(self) -> int:
        """How many it holds."""
        return self._line_ends + 1 if self._unended_bytes else self._line_ends

    def begin(self) -> None:
        """Forget what an earlier attempt wrote."""
        self.rewind()
        on_disk(self._file.truncate)
        self.first_byte = b""
        self._line_ends = 0
        self._unended_bytes = 0

    def add(self, chunk: bytes) -> None:
        """Raises `TooLarge` for a line that could not be read back."""
        self.first_byte = self.first_byte or chunk[:1]
        self._line_ends += chunk.count(b"\n")
        _, line_end, rest = chunk.rpartition(b"\n")
        self._unended_bytes = len(rest) if line_end else self._unended_bytes + len(rest)
        if self._unended_bytes > MAX_EVENT_BYTES:
            raise TooLarge
        # Not in a thread, where a write that a timeout had abandoned could land in the next attempt.
        on_disk(self._file.write, chunk)

    def unended_line(self) -> bytes:
        """All that follows the last line end."""
        on_disk(self._file.seek, -self._unended_bytes, os.SEEK_END)
        return on_disk(self._file.read)

    def rewind(self) -> None:
        on_disk(self._file.seek, 0)

    async def next_lines(self) -> list[bytes]:
        """About half a MiB of them, with their ends, or none at the end of the file."""
        return await in_thread(on_disk, self._file.readlines, _READ_AT_ONCE)


def unnamed_file() -> BinaryIO:
    return on_disk(lambda: tempfile.TemporaryFile())


def on_disk(action: Callable[..., T], *args: Any) -> T:
    """Do something with a temporary file, and say what to do if the disk refuses."""
    try:
        return action(*args)
    except OSError as error:
        raise ConfigurationError(
            f"Cannot use a temporary file: {error.strerror}. Make room, or set TMPDIR."
        ) from None
