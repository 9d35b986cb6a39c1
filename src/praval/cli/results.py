"""The output of `praval map`, which is also the record of what has been done and paid for."""

import math
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

import click

from praval._json import dumps, loads_whole
from praval.cli.jsonl import Line, read_lines
from praval.conversations.files import locked, replace_file

_ROW_START = b'{"line":'
_ROUNDING = Decimal("0.000001")
"""The runtime prices its attempts in bulk, so its total may differ from the rows' sum by less than this."""

Row = dict[str, Any]


class Results:
    """The output file, with one row for each line of the input that is done.

    Each row goes out in one write as it finishes, so a kill can cut only the last, which the next run drops.
    Entering locks the output and reads what earlier runs wrote. Nothing is changed until `begin`.
    """

    def __init__(self, source: Path, path: Path, *, retry_errors: bool) -> None:
        self._source = source
        self._path = path
        self._retry_errors = retry_errors

        self.total = 0
        """The lines of the input."""
        self.done = 0
        """The rows so far, from all runs and with the failed ones."""
        self.failed = 0
        self.earlier_cost = Decimal()
        """What the earlier runs are known to have spent."""
        self.unpriced = 0
        """The earlier answers whose cost is unknown."""

        self._earlier_digests: dict[int, str] = {}
        """The input's digest for each line that needs no request, by the line's number."""
        self._whole_bytes = 0
        """The size of the output without a row that was cut."""
        self._lacks_newline = False

        self._cost_file = Path(f"{path.resolve()}.spent")
        """Holds the dollars that no row accounts for: those of rows that were stopped or tried again."""
        self._cost_without_row = Decimal()
        self._cost_of_retried_rows = Decimal()
        self._cost_of_new_rows = Decimal()

    def __enter__(self) -> Self:
        source = self._source
        path = self._path
        if not _are_two_files(source, path):
            raise click.ClickException(f"{source} must be a file, and {path} another.")
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(Path(f"{path.resolve()}.lock"), patience=0))
            except TimeoutError:
                raise click.ClickException(f"Another `praval map` is writing {path}.") from None
            if path.exists():
                self._read_earlier()
            self._match_input()
            self._stack = stack.pop_all()  # All went well, so the lock is held until `__exit__`.
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def begin(self) -> None:
        """Open the output for new rows, without a row that was cut and those that are to be tried again."""
        if not self._path.exists() and self._read_cost_file() is not None:
            self._cost_file.unlink()  # It belonged to an output that has been deleted.
        if self._retry_errors and self._whole_bytes:
            self._note_cost_without_row(self._cost_of_retried_rows)
            self._drop_errors()
        self._file = self._stack.enter_context(self._path.open("ab"))
        self._file.truncate(self._whole_bytes)
        if self._lacks_newline:
            self._file.write(b"\n")

    def end(self, cost_of_run: Decimal | None) -> None:
        """Write down what this run has paid for requests that left no row."""
        if cost_of_run is not None:
            self._note_cost_without_row(cost_of_run - self._cost_of_new_rows)

    def has(self, line: Line) -> bool:
        """Whether an earlier run has done this line."""
        return line.number in self._earlier_digests

    def add(self, line: Line, fields: Row, cost: Decimal | None) -> None:
        """Write the row for a line. `fields` are those of its answer, or its `error`."""
        dollars = None if cost is None else float(cost)
        row = {"line": line.number, "id": line.id, **fields, "cost": dollars, "input_digest": line.digest}
        self._file.write(dumps(row) + b"\n")
        self._file.flush()
        self._cost_of_new_rows += cost or 0
        self.done += 1
        if "error" in fields:
            self.failed += 1

    def _rows(self) -> Iterator[tuple[bytes, Row | None]]:
        """Each whole line, with its row unless it is blank."""
        with self._path.open("rb") as file:
            for number, text in enumerate(file, 1):
                row = _parse_row(text)
                # A file of zeros alone is somebody else's, and must not be cut back to nothing.
                file_is_ours = number > 1 or text.startswith(b"{")
                if row is None and file_is_ours and _is_torn(text):
                    return
                if row is None and text.strip():
                    raise click.ClickException(
                        f"Line {number} of {self._path} is not from `praval map`. Choose another output."
                    )
                yield text, row

    def _read_earlier(self) -> None:
        self._cost_without_row = self._read_cost_file() or Decimal()
        self.earlier_cost = self._cost_without_row
        for text, row in self._rows():
            self._whole_bytes += len(text)
            self._lacks_newline = not text.endswith(b"\n")
            if row is not None:
                self._count_earlier(row)
        self.done = len(self._earlier_digests)

    def _count_earlier(self, row: Row) -> None:
        cost = _dollars(row.get("cost"))
        self.earlier_cost += cost or 0
        if "error" in row and self._retry_errors:
            self._cost_of_retried_rows += cost or 0
            return
        self._earlier_digests[row["line"]] = row["input_digest"]
        if "error" in row:
            self.failed += 1
        elif cost is None:
            self.unpriced += 1

    def _match_input(self) -> None:
        """Count the input's lines, and refuse to go on if one that has a row has changed or gone."""
        matched = 0
        for line in read_lines(self._source):
            self.total += 1
            if self._earlier_digests.get(line.number) == line.digest:
                matched += 1
            elif line.number in self._earlier_digests:
                raise click.ClickException(
                    f"Line {line.number} of {self._source} is not the one that {self._path} answers. Restore "
                    "it or choose another output. A line that failed may be corrected, with --retry-errors."
                )
        if matched != len(self._earlier_digests):
            raise click.ClickException(
                f"{self._path} answers lines that {self._source} lacks. Choose another."
            )

    def _drop_errors(self) -> None:
        answers = (text.rstrip() + b"\n" for text, row in self._rows() if row and "error" not in row)
        replace_file(self._path.resolve(), answers, mode=self._permissions())
        self._whole_bytes = self._path.stat().st_size
        self._lacks_newline = False

    def _read_cost_file(self) -> Decimal | None:
        if not self._cost_file.exists():
            return None
        try:
            cost = _dollars(loads_whole(self._cost_file.read_bytes())["cost"])
        except (ValueError, TypeError, KeyError):
            cost = None
        if cost is None:
            raise click.ClickException(f"{self._cost_file} is not from `praval map`. Choose another output.")
        return cost

    def _note_cost_without_row(self, cost: Decimal) -> None:
        if cost >= _ROUNDING:
            self._cost_without_row += cost
            written = dumps({"format": 1, "cost": float(self._cost_without_row)})
            replace_file(self._cost_file, [written], mode=self._permissions())

    def _permissions(self) -> int:
        return stat.S_IMODE(self._path.stat().st_mode)


def _are_two_files(source: Path, output: Path) -> bool:
    """Each is read more than once, which a pipe does not allow. The output need not exist yet."""
    if not source.is_file():
        return False
    if not output.exists():
        return True
    return output.is_file() and not output.samefile(source)


def _parse_row(text: bytes) -> Row | None:
    """The row in a line of the output, or `None` if the line is no row of ours."""
    try:
        row = loads_whole(text)
    except ValueError:
        return None
    is_ours = isinstance(row, dict) and type(row.get("line")) is int and row.get("input_digest")
    return row if is_ours else None


def _is_torn(text: bytes) -> bool:
    """Whether this is the beginning of a row whose writing was cut short."""
    if text.endswith(b"\n"):
        return False
    written = text.rstrip(b"\0")  # After a power cut, what was not yet on the disk may read as zeros.
    return written.startswith(_ROW_START) or _ROW_START.startswith(written)


def _dollars(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return Decimal(str(value)) if 0 <= value < math.inf else None
