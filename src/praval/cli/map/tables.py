"""Read CSV and TSV, and refuse a row that could be read in more than one way."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice

import click

from praval.cli.map.headers import TableOptions, find_header
from praval.cli.map.rows import InputRow
from praval.cli.map.template import folded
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
        self._names = self.header.names[: self._width()]
        self.headings: dict[str, str] = {}
        """The name of each column in the file, by its key in a row's cells."""
        for number, name in enumerate(self._names, 1):
            is_taken = name in self.headings
            if is_taken and folded(name) in map(folded, wanted):
                count = self._names.count(name)
                raise file.flaw(self.header.line, f"has {count} columns named {shown(name)}. Rename them.")
            # Each needs a key, though pandas's index has no name, and a join in SQL repeats names.
            key = name
            while not key or key in self.headings:
                key = f"{key} (column {number})".lstrip()
            self.headings[key] = name

    def rows(self) -> Iterator[InputRow]:
        """Without the empty ones."""
        number = 0
        for line, cells in islice(self._lines_and_cells(), 1, None):
            if any(cell.strip() for cell in cells):
                self._require_shape(line, cells)
                number += 1
                yield InputRow(number, f"Line {line}", dict(zip(self.headings, cells, strict=False)))

    def _width(self) -> int:
        """Excel adds columns that were once formatted. Those at the end that hold nothing are left out."""
        names = self.header.names
        if names[-1]:
            return len(names)
        return max(_filled_width(cells[: len(names)]) for _, cells in self._lines_and_cells())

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
        if _filled_width(cells) > width:
            raise self._file.changed()
        if self._repeats_the_header(cells):
            raise self._file.flaw(line, "repeats the header, as when files are joined. Delete it.")
        if self._may_be_several_rows(cells):
            raise self._file.flaw(
                line,
                "has a cell in quotes that takes in what may be other rows. If quotes are ordinary text in "
                "this file, add --no-quotes. If not, add --delimiter tab.",
            )

    def _repeats_the_header(self, cells: list[str]) -> bool:
        # The second file may have a byte-order mark, after which quotes are read as text.
        if len(cells) == 1 and not cells[0].startswith("\ufeff"):
            return False  # One word may well be data.
        pairs = zip(cells, self._names, strict=False)
        return all(cell.strip('\ufeff" ') == name for cell, name in pairs)

    def _may_be_several_rows(self, cells: list[str]) -> bool:
        """Databases write TSV without quoting, so two stray quotes would join all the rows between them."""
        if self.header.delimiter != "\t" or self._options.delimiter is not None or len(cells) == 1:
            return False
        lines = "\t".join(cells).split("\n")
        return len(lines) > 1 and all(line.count("\t") == len(cells) - 1 for line in lines)

    def _ragged(self, line: int, count: int) -> click.ClickException:
        header = self.header
        cure = f"Put a cell that holds a {shown(header.delimiter)} or a line break in double quotes."
        if count < len(header.names):
            cure = f"Fill the row up with empty cells, or delete it. {cure}"
        elif len(header.names) == 1:
            other = "," if header.delimiter == ";" else ";"
            cure += f" If the file has one column, give a delimiter that it lacks: --delimiter '{other}'."
        cells = "1 cell" if count == 1 else f"{count} cells"
        return self._file.flaw(
            line, f"has {cells}, but the header on line {header.line} has {len(header.names)}. {cure}"
        )


def _filled_width(cells: list[str]) -> int:
    """The number of cells without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
