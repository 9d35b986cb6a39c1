"""Open the input as text, or say why it is none."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import click

from praval.models.content import MAX_PART_BYTES

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PACKED_SIGNATURES = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
"""Those of gzip and zstd."""
_BYTES_AROUND_A_FLAW = 20


@dataclass(frozen=True, slots=True)
class TextFile:
    """A file that can be read many times over."""

    path: Path
    encoding: str

    def __str__(self) -> str:
        return str(self.path)

    def require_text(self) -> None:
        if not self.path.exists() and str(self) != "-":
            raise click.ClickException(f"{self} must be a file, but there is none of that name.")
        if not self.path.is_file():
            raise click.ClickException(
                f"{self} must be a file, since it is read more than once. Save what you pipe to a file first."
            )
        with self.path.open("rb") as file:
            start = file.read(4)
        if start in _WORKBOOK_SIGNATURES or self.path.suffix.lower() in WORKBOOK_SUFFIXES:
            raise click.ClickException(
                f"{self} is a workbook or an archive, which cannot be read. In Excel, choose File, Save As, "
                'and the type "CSV UTF-8".'
            )
        if start.startswith(_PACKED_SIGNATURES) or self.path.suffix.lower() == ".parquet":
            raise click.ClickException(f"{self} is compressed. Unpack it, or export it as CSV or JSONL.")

    @contextmanager
    def open(self, *, newline: str | None = None, errors: str = "strict") -> Iterator[TextIO]:
        is_utf_8 = codecs.lookup(self.encoding).name == "utf-8"
        encoding = "utf-8-sig" if is_utf_8 else self.encoding
        try:
            with self.path.open(encoding=encoding, newline=newline, errors=errors) as file:
                yield file
        except UnicodeError as error:
            raise self.wrong_encoding(str(error)) from None

    def lines(self, *, newline: str | None = None) -> Generator[str, None, None]:
        """Each line with its ending."""
        with self.open(newline=newline) as file:
            number = 0
            while line := self._line_after(number, file):
                number += 1
                if "\0" in line:
                    raise self.wrong_encoding(f"line {number} has a NUL character")
                if len(line) == MAX_PART_BYTES:
                    raise self.flaw(number, f"is over {MAX_PART_BYTES >> 20} MiB. Shorten it.")
                yield line

    def _line_after(self, number: int, file: TextIO) -> str:
        try:
            return file.readline(MAX_PART_BYTES)
        except UnicodeDecodeError as error:
            # Many lines are decoded at a time, and `error.object` begins within the one that was asked for.
            line = number + len(error.object[: error.start + 1].splitlines())
            start = max(error.start - _BYTES_AROUND_A_FLAW, 0)
            around = repr(error.object[start : error.end + _BYTES_AROUND_A_FLAW]).removeprefix("b")
            raise self.wrong_encoding(f"line {line} has the bytes {around}") from None

    def flaw(self, line: int, predicate: str) -> click.ClickException:
        return click.ClickException(f"Line {line} of {self} {predicate}")

    def changed(self) -> click.ClickException:
        return click.ClickException(
            f"{self} has changed while it was in use. Restore it, and run the same command again."
        )

    def wrong_encoding(self, evidence: str) -> click.ClickException:
        return click.ClickException(
            f"{self} is not {self.encoding.upper()} text: {evidence}. Save the file as UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        )
