"""Files that several processes may want at once: a saved history, and the output of `praval map`."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(lock_file: Path, *, patience: float) -> Iterator[None]:
    """Raises `TimeoutError` if another holds the lock for `patience` seconds. A kill frees it."""
    from filelock import FileLock

    lock_file.parent.stat()  # FileLock would create a folder whose name is mistyped.
    with FileLock(lock_file, timeout=patience):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove a file that is open.
                lock_file.unlink()


def replace_file(target: Path, pieces: Iterable[bytes], *, mode: int = 0o600) -> None:
    """Write all or nothing."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        fresh = Path(folder, "fresh")
        with fresh.open("wb") as file:
            fresh.chmod(mode)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        fresh.replace(target)
