"""`Cache`: which file keeps the answers, for how long, and whether anything may be sent."""

import logging
import os
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from praval.errors import ConfigurationError

if TYPE_CHECKING:
    from praval.cache.file import CacheFile

log = logging.getLogger("praval")

SMALLEST_FILE = 100_000


class Cache:
    """A file of answers. A runtime that has it answers an identical request from there, at no cost.

    Runtimes, threads and processes may share one. It opens nothing until it is used.

    Args:
        path: A SQLite file on a local disk. It is made if it is missing, and only its owner can read it.
        max_age: How long an answer is used before it is deleted. `None` sets no limit.
        max_bytes: How large the file may grow before the oldest answers are deleted. `None` sets no limit.
        only: Never send a request, and never change the file. An answer is used whatever its age and
            whoever's key paid for it, and a request that has none raises `CacheMissError`.

    Raises:
        ConfigurationError: An argument has a wrong type or is out of range.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", cache=Cache("answers.sqlite3"))
        runtime.invoke("Name a river.")
        print(runtime.invoke("Name a river.").cached)
        ```
    """

    is_recording = False
    """Whether it makes a recording for tests. It is no part of the public API."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        max_age: timedelta | None = timedelta(days=30),
        max_bytes: int | None = 2**30,
        only: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or path in ("", ":memory:") or "://" in os.fspath(path):
            raise ConfigurationError("Cache takes the path of a file, as in Cache('answers.sqlite3').")
        if max_age is not None and not (isinstance(max_age, timedelta) and max_age > timedelta()):
            raise ConfigurationError(
                f"Cache(max_age={max_age!r}) must be a timedelta above zero, such as timedelta(days=7)."
            )
        if max_bytes is not None and not (isinstance(max_bytes, int) and max_bytes >= SMALLEST_FILE):
            raise ConfigurationError(
                f"Cache(max_bytes={max_bytes!r}) must be a whole number, {SMALLEST_FILE:,} or more."
            )
        if not isinstance(only, bool):
            raise ConfigurationError(f"Cache(only={only!r}) must be True or False.")
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        """Where the file is. A later change of directory does not move it."""
        self.max_age = max_age
        self.max_bytes = max_bytes
        self.only = only

    def __repr__(self) -> str:
        only = ", only=True" if self.only else ""
        return f"Cache({str(self.path)!r}{only})"

    def clear(self) -> None:
        """Delete every answer, of every tenant. Other processes may go on using the file.

        Raises:
            CacheError: The file cannot be written, or this cache has `only=True`.

        Example:
            ```python
            cache.clear()
            ```
        """
        self.file.clear()

    def close(self) -> None:
        """Close the file, so that it can be copied or deleted. It is opened again if it is used again.

        Closing a runtime does this too, and so does leaving `with` or Python.

        Example:
            ```python
            cache.close()
            ```
        """
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def file(self) -> "CacheFile":
        """It is for Praval's own modules, and is no part of the public API."""
        from praval.cache.file import CacheFile  # It imports sqlite3, which most programs never need.

        return CacheFile(self.path, self.max_age, self.max_bytes, self.only, self.is_recording)

    def note_unkept(self, reason: str) -> None:
        """It is told why a turn is not kept. Nor is this a part of the public API."""
        log.debug("A turn is not cached, since %s.", reason)
