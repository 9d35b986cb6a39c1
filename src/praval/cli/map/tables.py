"""Read CSV and TSV, and refuse a row that could be read in more than one way."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import click

from praval.cli.map.headers import TableOptions, find_header
from praval.cli.map.rows import InputRow
from praval.cli.map.text_files import TextFile
from praval.cli.terminal import shown

MAX_CELL_CHARACTERS = 16_000_000


class InputTable:
    """A file with a header that has the `wanted` columns."""

    def __init__(self, file: TextFile, wanted: Sequence[str], options: TableOptions, usual: str) -> None:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        self._file = file
        self._options = options
        self.header = find_header(file, wanted, options, usual)
        self._names = list(self.header.names)
        while not self._names[-1]:
            self._names.pop()  # Excel adds columns that were once formatted, and are empty.
        # A column without a name, such as pandas's index, still needs a key.
        keys = [name or f"(column {number})" for number, name in enumerate(self._names, 1)]
        for key, count in Counter(keys).items():
            if count > 1:
                raise file.flaw(self.header.line, f"has {count} columns named {shown(key)}. Rename them.")
        self.headings = dict(zip(keys, self._names, strict=True))
        """The name of each column in the file, by its key in a row's cells."""

    def rows(self) -> Iterator[InputRow]:
        """Without the empty ones."""
        number = 0
        for line, cells in islice(self._lines_and_cells(), 1, None):
            if any(cell.strip() for cell in cells):
                self._require_shape(line, cells)
                number += 1
                yield InputRow(number, f"Line {line}", dict(zip(self.headings, cells, strict=False)))

    def _lines_and_cells(self) -> Iterator[tuple[int, list[str]]]:
        """The header and all that follows it, each with the line where it begins."""
        header = self.header
        lines = islice(self._file.lines(newline=""), header.line - 1, None)
        dialect = self._options.dialect(header.delimiter)
        reader = csv.reader(lines, strict=True, skipinitialspace=header.has_padding, **dialect)
        line = header.line
        try:
            for cells in reader:
                yield line, cells
                line = header.line + reader.line_num
        except csv.Error as error:
            raise self._unreadable(line, error) from None

    def _unreadable(self, line: int, error: csv.Error) -> click.ClickException:
        if "field limit" in str(error):
            return self._file.flaw(
                line,
                f"has a cell of over {MAX_CELL_CHARACTERS:,} characters, or a quote that is never closed.",
            )
        return self._file.flaw(
            line,
            "has a cell that opens with a quote and does not close with one. Close it, and double each "
            "quote inside it. If quotes are ordinary text in this file, add --no-quotes.",
        )

    def _require_shape(self, line: int, cells: list[str]) -> None:
        width = len(self._names)
        if not width <= len(cells) <= len(self.header.names):
            raise self._ragged(line, len(cells))
        for number, cell in enumerate(cells[width:], width + 1):
            if cell.strip():
                raise self._file.flaw(
                    line, f"has text in column {number}, which has no name. Name it in the header."
                )
        if width > 1 and cells[:width] == self._names:
            raise self._file.flaw(line, "repeats the header, as when files are joined. Delete it.")

    def _ragged(self, line: int, count: int) -> click.ClickException:
        header = self.header
        cure = f"Put a cell that holds a {shown(header.delimiter)} or a line break in double quotes."
        if count < len(header.names):
            cure = f"Fill the row up with empty cells, or delete it. {cure}"
        elif len(header.names) == 1:
            cure += " If the file has another delimiter, give that, as in --delimiter ';'."
        cells = "1 cell" if count == 1 else f"{count} cells"
        return self._file.flaw(
            line, f"has {cells}, but the header on line {header.line} has {len(header.names)}. {cure}"
        )
