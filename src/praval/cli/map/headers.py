"""Find a table's header and its delimiter, by the columns that the prompt names."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import click

from praval.cli.map.template import folded, lack_of
from praval.cli.map.text_files import TextFile
from praval.cli.terminal import shown

_USUAL_DELIMITERS = (",", ";", "\t", "|")
_NO_DELIMITER = "\0"
"""No text that we read has this, so each row is one cell."""
_LINES_SEARCHED = 50
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class TableOptions:
    """What the user has said about the table."""

    delimiter: str | None = None
    header_line: int | None = None
    no_quotes: bool = False

    def dialect(self, delimiter: str) -> dict[str, Any]:
        """The keywords of `csv.reader`."""
        return {"delimiter": delimiter, "quoting": csv.QUOTE_NONE if self.no_quotes else csv.QUOTE_MINIMAL}


class Header(NamedTuple):
    """A row that is, or may be, the header."""

    line: int
    delimiter: str
    names: list[str]
    has_padding: bool
    """Whether a space follows each delimiter."""
    follows_a_gap: bool
    """Whether the row above it is empty."""
    above: tuple["Header", ...]
    """The rows above it that are not empty."""

    @property
    def filled(self) -> list[str]:
        return [name for name in self.names if name]

    @property
    def is_a_comment(self) -> bool:
        return self.names[0].startswith("# ")

    def lacking(self, wanted: Sequence[str]) -> list[str]:
        present = {folded(name) for name in self.names}
        return [name for name in wanted if folded(name) not in present]


def find_header(file: TextFile, wanted: Sequence[str], options: TableOptions, usual: str) -> Header:
    """The first row that has all the `wanted` columns. `usual` is the delimiter that the format implies."""
    with closing(file.lines(newline="")) as all_lines:
        lines = list(islice(all_lines, (options.header_line or 0) + _LINES_SEARCHED))
    delimiters = list(dict.fromkeys([usual, *_USUAL_DELIMITERS]))
    if lines and (hint := _SEP_LINE.fullmatch(lines[0].rstrip("\r\n"))):
        delimiters = [hint[1]]
        lines[0] = "\n"
    if options.delimiter is not None:
        delimiters = [options.delimiter]

    rows = [row for delimiter in delimiters for row in _filled_rows(lines, delimiter, options)]
    candidates = [row for row in rows if options.header_line in (None, row.line)]
    if not candidates:
        where = "" if options.header_line is None else f" on line {options.header_line}"
        raise click.ClickException(f"{file} is empty{where}. It needs a header that names its columns.")
    matches = [row for row in candidates if not row.lacking(wanted)]
    if not matches:
        raise _no_header(file, candidates, wanted)
    header = _best_of(file, matches)
    below = [row for row in rows if row.line > header.line]
    if not _is_set_apart(header, below) and not all(_is_a_title(row, header) for row in header.above):
        raise click.ClickException(
            f"The first row of {file} with the column {shown(wanted[0])} is on line {header.line}, below "
            f"what may be data. If it is the header, add --header-line {header.line}. If not, correct "
            f"--prompt: line {header.above[0].line} {lack_of(wanted[0], header.above[0].filled)}"
        )
    if len(header.names) == 1 and len(delimiters) > 1:
        return header._replace(delimiter=_delimiter_of(below))
    return header


def _filled_rows(lines: list[str], delimiter: str, options: TableOptions) -> Iterator[Header]:
    first = options.header_line or 1
    reader = csv.reader(lines[first - 1 :], skipinitialspace=True, **options.dialect(delimiter))
    above: tuple[Header, ...] = ()
    line = first
    follows_a_gap = False
    # With the wrong delimiter anything may happen. With the right one, reading the rows names the flaw.
    with suppress(csv.Error):
        for cells in reader:
            text = lines[line - 1]
            has_padding = delimiter in text and text.count(delimiter) == text.count(f"{delimiter} ")
            row = Header(line, delimiter, [cell.strip() for cell in cells], has_padding, follows_a_gap, above)
            follows_a_gap = not row.filled
            if row.filled:
                yield row
                above = (*above, row)
            line = first + reader.line_num


def _best_of(file: TextFile, matches: list[Header]) -> Header:
    first_line = min(row.line for row in matches)
    readings = [row for row in matches if row.line == first_line]
    divided = [row for row in readings if len(row.names) > 1]
    if len(divided) > 1:
        delimiters = " or by ".join(shown(row.delimiter) for row in divided)
        raise file.flaw(first_line, f"may be divided by {delimiters}. Say which, with --delimiter.")
    first = divided[0] if divided else readings[0]

    # A title may be the very name of a column, and a comment may list the columns.
    if len(first.filled) > 1 and not first.is_a_comment:
        return first
    rivals = [row for row in matches if row.line > first_line and len(row.filled) > 1]
    if not rivals:
        return first
    rival = min(rivals, key=lambda row: (row.is_a_comment, row.line))
    is_next = all(row.is_a_comment for row in rival.above if row.line > first_line)
    if is_next and not rival.has_padding:  # With spaces after its commas, it may be a sentence.
        return rival
    raise click.ClickException(
        f"The header of {file} may be on line {first_line} or on line {rival.line}. Say which, with "
        "--header-line."
    )


def _is_set_apart(header: Header, below: list[Header]) -> bool:
    """Whether an empty row divides it from what is above, in a file that has none after every row."""
    next_row = next((row for row in below if row.delimiter == header.delimiter), None)
    has_one_gap = header.follows_a_gap and next_row is not None and not next_row.follows_a_gap
    return has_one_gap and len(header.filled) > 1


def _is_a_title(row: Header, header: Header) -> bool:
    """A cell of the data may hold a column's name too, so only what is plainly no data is passed over."""
    if row.is_a_comment:
        return True
    if header.names[0] and not row.names[0]:
        return False  # It may be a header whose first column has no name, as pandas writes one.
    if len(header.filled) > 1:
        return len(row.filled) < len(header.filled)
    return header.follows_a_gap and len(header.above) == 1


def _delimiter_of(rows: list[Header]) -> str:
    """For the rows below a header of one column. Commas in them are text, unless they divide most alike."""
    for delimiter in _USUAL_DELIMITERS:
        read = [row for row in rows if row.delimiter == delimiter]
        widths = Counter(len(row.names) for row in read if len(row.names) > 1 and not row.has_padding)
        if max(widths.values(), default=0) > len(read) / 2:
            return delimiter
    return _NO_DELIMITER


def _no_header(file: TextFile, rows: list[Header], wanted: Sequence[str]) -> click.ClickException:
    """Lists the columns of the row that is most like the header that was meant."""

    def likeness(row: Header) -> tuple[int, bool, int, int]:
        names = [folded(name) for name in row.filled]
        near = [name for name in wanted if difflib.get_close_matches(folded(name), names, cutoff=0.75)]
        return len(near), len(names) > 1, -row.line, len(names)

    row = max(rows, key=likeness)
    return click.ClickException(
        f"{file} {lack_of(row.lacking(wanted)[0], row.filled)} If line {row.line} is not its header, see "
        "--header-line, --delimiter and --format."
    )
