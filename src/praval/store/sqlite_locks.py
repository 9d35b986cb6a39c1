"""Owners' locks for SQLite: a locked file for each, in a folder beside the database."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from praval.store.sqlite_connection import BUSY_SECONDS, unusable

if TYPE_CHECKING:
    from filelock import BaseFileLock


class LockFiles:
    """The `OwnerLocks` of a SQLite file."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._folder = database.with_name(f"{database.name}-locks")
        self._held: BaseFileLock | None = None
        self._taking = threading.Lock()

    def take(self, owner: int) -> None:
        path = self._path_of(owner)
        with self._taking:
            try:
                if self._held is not None and path.exists():
                    return
                self._folder.mkdir(0o700, exist_ok=True)
                for other in self._folder.iterdir():
                    _remove_if_free(other)
                lock = _lock_at(path)
                lock.acquire(timeout=BUSY_SECONDS)
            except OSError as error:
                raise unusable(self._database, error) from None
            self._held = lock

    def dead(self, owners: Iterable[int]) -> set[int]:
        try:
            return {owner for owner in owners if _remove_if_free(self._path_of(owner))}
        except OSError as error:
            raise unusable(self._database, error) from None

    def close(self) -> None:
        with self._taking:
            if self._held is not None:
                _remove(self._held)
                self._held = None

    def _path_of(self, owner: int) -> Path:
        return self._folder / owner.to_bytes(8, signed=True).hex()


def _lock_at(path: Path) -> "BaseFileLock":
    from filelock import FileLock  # It is slow to import, and a process that only pauses runs needs none.

    return FileLock(path, mode=0o600, thread_local=False)


def _remove_if_free(path: Path) -> bool:
    """Whether nobody holds the lock. Its file is then a dead owner's, and is removed."""
    if not path.is_file():
        return True
    lock = _lock_at(path)
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    _remove(lock)
    return True


def _remove(lock: "BaseFileLock") -> None:
    # While it is still held, or the file could be one that its owner has locked in between.
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    lock.release()
