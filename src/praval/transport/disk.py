"""A file that is read piece by piece as it is sent, in a thread.

Each read opens the file anew. So a cancel leaves nothing to close, and a file that changes is noticed.
"""

import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from praval._concurrency import in_thread
from praval.errors import InvalidRequestError


@dataclass(frozen=True, slots=True)
class Extent:
    """The bytes from `start` to `end` of a file, as it was when `version` was taken."""

    path: Path
    version: tuple[int, ...]
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def part(self, offset: int, most: int) -> "Extent":
        """At most so many bytes, from this `offset` in the file."""
        return replace(self, start=offset, end=min(offset + most, self.end))

    def cut(self, size: int) -> list["Extent"]:
        return [self.part(offset, size) for offset in range(self.start, self.end, size)]

    async def read(self) -> bytes:
        """Raises `InvalidRequestError` if the file is gone, or is no longer as it was."""
        return await in_thread(self._read)

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                file.seek(self.start)
                data = file.read(len(self))
                version = _version_in(os.fstat(file.fileno()))
        except OSError as error:
            raise _unreadable(self.path, error.strerror) from None
        if version != self.version or len(data) != len(self):
            raise InvalidRequestError(
                f"{str(self.path)!r} changed while it was being sent. Upload it once it is complete."
            )
        return data


async def whole_file(path: str | os.PathLike[str]) -> Extent:
    """Raises `InvalidRequestError` unless it is a regular file with something in it."""
    location = Path(path).absolute()  # The working directory may change before the last read.
    try:
        facts = await in_thread(location.stat)
    except OSError as error:
        raise _unreadable(location, error.strerror) from None
    except ValueError as error:  # As for a name with a null byte.
        raise _unreadable(location, str(error)) from None
    if not stat.S_ISREG(facts.st_mode):
        raise _unreadable(location, "it is not a regular file")
    if facts.st_size == 0:
        raise _unreadable(location, "it is empty")
    return Extent(location, _version_in(facts), 0, facts.st_size)


def _version_in(facts: os.stat_result) -> tuple[int, ...]:
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


def _unreadable(path: Path, reason: str | None) -> InvalidRequestError:
    return InvalidRequestError(f"Cannot read {str(path)!r}: {reason}. Check the path.")
