"""The two files of `praval map`. The output file is also the record of what has been done."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import click
from filelock import FileLock, Timeout

from praval._json import dumps, loads
from praval.errors import InvalidRequestError
from praval.models import ModelRequest
from praval.models.content import MAX_PART_BYTES

_ROW_START = b'{"line":'


@dataclass(slots=True)
class Line:
    number: int
    text: str
    id: Any = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode(errors="surrogateescape")).hexdigest()[:16]

    def request(self) -> ModelRequest:
        try:
            row = loads(self.text.encode())
        except UnicodeError:
            raise InvalidRequestError("This is not UTF-8 text. Save the file as UTF-8.") from None
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise InvalidRequestError(
                f"This is not JSON ({cause}). Write one JSON value to a line."
            ) from None
        fields = {"prompt": row} if isinstance(row, str) else row
        if isinstance(fields, dict):
            self.id = fields.pop("id", None)
        if not isinstance(fields, dict) or ("prompt" in fields) == ("messages" in fields):
            raise InvalidRequestError("A line must be a string, or an object with `prompt` or `messages`.")
        return ModelRequest(**{"messages" if name == "prompt" else name: v for name, v in fields.items()})


def read_lines(path: Path) -> Iterator[Line]:
    """Blank lines are skipped, but count in the numbering."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        number = 0
        while text := file.readline(MAX_PART_BYTES):
            number += 1
            if len(text) == MAX_PART_BYTES:
                raise click.ClickException(f"Line {number} of {path} is over {MAX_PART_BYTES >> 20} MiB.")
            if number == 1 and "\0" in text:
                raise click.ClickException(f"{path} is not UTF-8 text. Save the file as UTF-8.")
            if text := text.strip():
                yield Line(number, text)


class Results:
    """Each row goes out in one write as it finishes, so a kill can cut only the last, which is dropped."""

    def __init__(self, source: Path, path: Path, *, retry_errors: bool) -> None:
        self._source, self._path, self._retry_errors = source, path, retry_errors
        self._earlier: dict[int, str] = {}
        self.count = self.failed = self.total = 0

    def __enter__(self) -> Self:
        source, path = self._source, self._path
        if not source.is_file() or (path.exists() and (not path.is_file() or path.samefile(source))):
            raise click.ClickException(f"{source} must be a file, and {path} another.")
        with ExitStack() as stack:
            lock = FileLock(f"{path.resolve()}.lock")
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                raise click.ClickException(f"Another `praval map` is writing {path}.") from None
            stack.callback(Path(lock.lock_file).unlink, missing_ok=True)
            whole = self._read_earlier() if path.exists() else 0
            self._match_input()
            if self._retry_errors and whole:
                whole = self._drop_errors()
            self._file = stack.enter_context(path.open("ab"))
            self._file.truncate(whole)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *outcome: object) -> None:
        self._stack.close()

    def has(self, line: Line) -> bool:
        return line.number in self._earlier

    def add(self, line: Line, fields: dict[str, Any]) -> None:
        row = {"line": line.number, "id": line.id, **fields, "input_digest": line.digest}
        self._file.write(dumps(row) + b"\n")
        self._file.flush()
        self.count += 1
        self.failed += "error" in fields

    def _rows(self) -> Iterator[tuple[bytes, dict[str, Any] | None]]:
        with self._path.open("rb") as file:
            for number, text in enumerate(file, 1):
                if not text.endswith(b"\n") and text.startswith(_ROW_START[: len(text)]):
                    return
                try:
                    row = loads(text) if text.strip() else None
                    valid = row is None or (type(row["line"]) is int and row["input_digest"])
                except (ValueError, TypeError, KeyError):
                    valid = False
                if not valid:
                    raise click.ClickException(
                        f"Line {number} of {self._path} is not from `praval map`. Choose another output."
                    )
                yield text, row

    def _read_earlier(self) -> int:
        size = 0
        for text, row in self._rows():
            size += len(text)
            if row is not None and not (self._retry_errors and "error" in row):
                self._earlier[row["line"]] = row["input_digest"]
                self.failed += "error" in row
        self.count = len(self._earlier)
        return size

    def _match_input(self) -> None:
        matched = 0
        for line in read_lines(self._source):
            self.total += 1
            if self._earlier.get(line.number) == line.digest:
                matched += 1
            elif line.number in self._earlier:
                raise click.ClickException(
                    f"Line {line.number} of {self._source} is not the one that {self._path} answers. Restore "
                    "it or choose another output. A line that failed may be corrected, with --retry-errors."
                )
        if matched != len(self._earlier):
            raise click.ClickException(
                f"{self._path} answers lines that {self._source} lacks. Choose another."
            )

    def _drop_errors(self) -> int:
        path = self._path.resolve()
        fresh = path.with_name(f"{path.name}.new")
        with fresh.open("wb") as file:
            shutil.copymode(path, fresh)
            file.writelines(text for text, row in self._rows() if row is not None and "error" not in row)
            file.flush()
            os.fsync(file.fileno())
        return fresh.replace(path).stat().st_size
