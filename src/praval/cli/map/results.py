"""The answers as JSONL, which is also the record of what has been done and paid for."""

import math
import os
import stat
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import click

from praval._json import Json, dumps, loads_whole
from praval.cli.map.places import OutputFiles
from praval.cli.map.rows import RowQuestion
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.terminal import note
from praval.conversations.files import replace_file

_ROW_START = b'{"line":'
_ROUNDING = Decimal("0.000001")
"""The runtime prices its attempts in bulk, so its total may differ from the rows' sum by less than this."""
_NOT_DONE = -1
_RETRIED = -2


class Results:
    """One row for each row of the input that is done.

    Each row goes out in one write as it finishes, so a kill can cut only the last, which the next run drops.
    Making this reads what earlier runs wrote, and refuses what does not fit. Only `writing` changes a file.
    """

    def __init__(
        self, source: MapInput, files: OutputFiles, settings: MapSettings, *, retry_errors: bool, mix: bool
    ) -> None:
        self._source = source
        self._files = files
        self._path = files.answers
        self._settings = settings
        self._retry_errors = retry_errors
        self._mix = mix

        self.total = source.total
        self.done = 0
        """The rows so far, from all runs and with the failed ones."""
        self.failed = 0
        self.earlier_cost = Decimal()
        """What the earlier runs are known to have spent."""
        self.new_cost = Decimal()
        self.unpriced = 0
        """The answers whose cost is unknown."""

        self._offsets = array("q", [_NOT_DONE]) * (source.last_number + 1)
        """Where in the file each row begins, by its number."""
        self._whole_bytes = 0
        """The size of the file without a row that was cut."""
        self._lacks_newline = False
        self._other_models: set[str] = set()

        self._cost_file = Path(f"{self._path.resolve()}.spent")
        """Holds the dollars that no row accounts for: those of rows that were stopped or tried again."""
        self._cost_without_row = Decimal()
        self._cost_of_retried_rows = Decimal()

        if self._path.exists():
            self._read_earlier()
        self.is_new = self._whole_bytes == 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Open the file for new rows, without a row that was cut and those that are to be tried again."""
        if not self._path.exists() and self._read_cost_file() is not None:
            self._cost_file.unlink()  # It belonged to an output that has been deleted.
        if self._retry_errors and self._whole_bytes:
            self._note_cost_without_row(self._cost_of_retried_rows)
            self._drop_errors()
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as self._file:
            self._file.truncate(self._whole_bytes)
            if self._lacks_newline:
                self._append(b"\n")
            yield

    @property
    def cost_of_all_runs(self) -> Decimal:
        return self.earlier_cost + self.new_cost

    def has(self, number: int) -> bool:
        """Whether the row with this number is done."""
        return self._offsets[number] not in (_NOT_DONE, _RETRIED)

    def is_retried(self, number: int) -> bool:
        """Whether this run has dropped the row's error, and has yet to write it anew."""
        return self._offsets[number] == _RETRIED

    def add(self, question: RowQuestion, fields: Json, cost: Decimal | None) -> None:
        """Write the row for a question. `fields` are those of its answer, or its `error`."""
        row = {"line": question.number, "id": question.id, **question.passed_on, **fields}
        row["cost"] = None if cost is None else float(cost)
        row["input_digest"] = question.digest
        row["settings"] = self._settings.marks
        start = self._whole_bytes
        self._append(dumps(row) + b"\n")
        self._count(row, start)
        self.new_cost += cost or 0

    def add_cost(self, cost: Decimal) -> None:
        """Write down what this run has paid for requests that left no row."""
        if cost >= _ROUNDING:
            self.new_cost += cost
            self._note_cost_without_row(cost)

    def sync(self) -> None:
        """Make the rows so far outlast a power cut."""
        os.fsync(self._file.fileno())

    def in_order(self) -> Iterator[tuple[RowQuestion, Json | None]]:
        """Each question of the input, with its row if it is done."""
        with self._path.open("rb") as file:
            for question in self._source.questions():
                if self.has(question.number):
                    file.seek(self._offsets[question.number])
                    yield question, loads_whole(file.readline())
                else:
                    yield question, None

    def _append(self, text: bytes) -> None:
        self._file.write(text)
        self._file.flush()
        self._whole_bytes += len(text)

    def _count(self, row: Json, offset: int) -> None:
        if not self.has(row["line"]):
            self.done += 1
        self._offsets[row["line"]] = offset
        if "error" in row:
            self.failed += 1
        elif _dollars(row.get("cost")) is None:
            self.unpriced += 1

    def _rows(self) -> Iterator[tuple[bytes, Json | None]]:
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
            if row is not None:
                self._take_earlier(row)
            self._whole_bytes += len(text)
            self._lacks_newline = not text.endswith(b"\n")
        if self._other_models:
            models = ", ".join(sorted(self._other_models))
            note(f"Earlier rows are from {models}. Those that are left go to {self._settings.model}.")

    def _take_earlier(self, row: Json) -> None:
        cost = _dollars(row.get("cost")) or Decimal()
        self.earlier_cost += cost
        if "error" in row and self._retry_errors:
            self._cost_of_retried_rows += cost
            if self._source.digest_at(row["line"]) is not None and not self.has(row["line"]):
                self._offsets[row["line"]] = _RETRIED
            return
        if "error" not in row:
            self._require_same_settings(row)
        self._require_same_input(row)
        self._count(row, self._whole_bytes)

    def _require_same_settings(self, row: Json) -> None:
        model = self._settings.model
        marks = row.get("settings")
        if not isinstance(marks, dict):
            # The first release kept none. A reply may name the model otherwise than the request did.
            marks = {"model": model}
            answered_by = f"{row.get('provider')}:{row.get('model')}"
            if "model" in row and not answered_by.startswith(model):
                self._other_models.add(answered_by)
        elif self._source.is_plain_jsonl and marks.get("model") != model:
            # Each of these rows names its model, so nothing is mixed unseen.
            self._other_models.add(str(marks.get("model")))
            marks = marks | {"model": model}
        if marks != self._settings.marks and not self._mix:
            changes = self._settings.changes_since(marks)
            raise click.ClickException(
                f"{self._files.output} has answers that were asked with another {changes}. Restore that, or "
                f"{self._files.way_out}. To keep them and ask the other rows in the new way, add --mix."
            )

    def _require_same_input(self, row: Json) -> None:
        source = self._source
        files = self._files
        digest = source.digest_at(row["line"])
        if digest is None:
            raise click.ClickException(
                f"{files.output} answers lines that {source.file} lacks. Restore them, or {files.way_out}."
            )
        if digest != row["input_digest"]:
            raise click.ClickException(
                f"{source.name_of(row['line'])} of {source.file} is not the one that {files.output} answers. "
                f"Rows must keep their order, with new ones at the end. Restore it, or {files.way_out}. A "
                "line that failed may be corrected, with --retry-errors."
            )

    def _drop_errors(self) -> None:
        replace_file(self._path.resolve(), self._answers_alone(), mode=self._permissions())
        self._lacks_newline = False

    def _answers_alone(self) -> Iterator[bytes]:
        """The lines of a file without the failed rows. The offsets become those in that file."""
        self._whole_bytes = 0
        for text, row in self._rows():
            if row and "error" not in row:
                line = text.rstrip() + b"\n"
                self._offsets[row["line"]] = self._whole_bytes
                self._whole_bytes += len(line)
                yield line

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


def _parse_row(text: bytes) -> Json | None:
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
