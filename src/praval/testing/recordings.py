"""Record what a real model says once, and replay it in every later test run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from praval.cache import Cache
from praval.errors import CacheError, CacheMissError


class _Recorder(Cache):
    """It deletes nothing, and remembers what it could not keep."""

    is_recording = True

    def __init__(self, path: Path) -> None:
        super().__init__(path, max_age=None, max_bytes=None)
        self.unkept: list[str] = []

    def note_unkept(self, reason: str) -> None:
        self.unkept.append(reason)


@contextmanager
def recording(path: str | os.PathLike[str], *, record: bool | None = None) -> Iterator[Cache]:
    """Give a `Cache` that replays a file with no network and no key, or that records that file anew.

    Args:
        path: The recording. It is one file that holds the prompts and the answers, and no key.
        record: Ask the real model, and replace the file when the block ends. By default this is done if the
            environment variable `PRAVAL_RECORD` is `1`.

    Returns:
        A context manager, whose value is for `cache=` of a runtime or an agent.

    Raises:
        CacheMissError: There is no file to replay.
        CacheError: A turn could not be recorded, so its replay would fail. The earlier file stays.

    Example:
        ```python
        with recording("tests/recordings/river.sqlite3") as cache:
            runtime = ModelRuntime("openai:gpt-6.2-sol", cache=cache)
            assert "Nile" in runtime.generate_text("Name the longest river.")
        ```
    """
    if record is None:
        record = os.environ.get("PRAVAL_RECORD") == "1"
    with Cache(path, only=True) as replay:
        if record:
            with _recorded_over(replay.path) as recorder:
                yield recorder
        elif replay.path.exists():
            yield replay
        else:
            raise CacheMissError(
                f"There is no recording {replay.path}. To make it, run this once with PRAVAL_RECORD=1 and "
                "the provider's key."
            )


@contextmanager
def _recorded_over(path: Path) -> Iterator[Cache]:
    recorder = _Recorder(path.with_name(f"{path.name}.{os.urandom(4).hex()}.new"))
    try:
        with recorder:
            yield recorder
            # A fixture is not told that its test has failed, as it does without a key.
            has_answers = recorder.path.exists() and bool(recorder.file.outlines())
        if recorder.unkept:
            raise CacheError(
                f"{path} was not written. A turn cannot be recorded, since "
                f"{', and since '.join(dict.fromkeys(recorder.unkept))}. Record again, or script this test "
                "with ScriptedProvider."
            )
        if has_answers:
            recorder.path.replace(path)
    finally:
        recorder.path.unlink(missing_ok=True)
