"""Render an answer's Markdown on a terminal while it streams.

A line is rendered once, when it ends, and a table when its last row has come. Until then its text is on the
screen as a draft. So the time is linear, and nothing that has scrolled away is ever drawn again.
"""

import re
import sys

from rich.cells import cell_len, chop_cells
from rich.console import Console, RenderableType
from rich.control import Control
from rich.segment import ControlType
from rich.syntax import Syntax
from rich.text import Text

from praval.cli import markdown_lines
from praval.cli.terminal import AnswerWriter, printable, write

_FENCE = re.compile(r" *(?P<marks>`{3,}(?=[^`]*$)|~{3,})(?P<label>.*)")
_CODE_INDENT = "    "
_TAB_WIDTH = 4
_SPARE_COLUMNS = 4
"""For the echo of Ctrl-C, and for emoji that a terminal draws wider than we reckon."""
_ERASE_ROW = (ControlType.ERASE_IN_LINE, 2)
_ROW_UP = (ControlType.CURSOR_UP, 1)


class MarkdownWriter(AnswerWriter):
    """Nothing else may write to the terminal between `write` and `end_line`."""

    def __init__(self) -> None:
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        self._console = Console(force_terminal=True, markup=False, emoji=False, highlight=False)
        self._draft = _Draft(self._console)
        self._open_line: list[str] = []
        self._table_lines: list[str] = []
        self._code: _CodeBlock | None = None
        self._is_in_a_list = False

    def write(self, text: str) -> None:
        *ends_of_lines, rest = text.split("\n")
        for end in ends_of_lines:
            self._open_line.append(end)
            self._take_line(undrafted=end)
        if rest:
            self._open_line.append(rest)
            self._draft.add(rest)

    def end_line(self) -> None:
        if self._open_line:
            self._take_line(undrafted="")
        self._end_table()

    def _take_line(self, undrafted: str) -> None:
        line = printable("".join(self._open_line).removesuffix("\r")).expandtabs(_TAB_WIDTH)
        self._open_line.clear()
        if self._code is None and line.lstrip().startswith("|"):
            self._table_lines.append(line)
            self._draft.add(undrafted)
            self._draft.end_row()
        else:
            self._end_table()
            self._print(self._rendered(line))

    def _end_table(self) -> None:
        lines = self._table_lines
        if lines:
            self._table_lines = []
            self._print(markdown_lines.table(lines, self._console))

    def _print(self, rendered: RenderableType) -> None:
        with self._console:  # One write, so that the screen does not flicker.
            self._draft.erase()
            self._console.print(rendered, soft_wrap=isinstance(rendered, Text))

    def _rendered(self, line: str) -> Text:
        if self._code is not None:
            if not self._code.ends_at(line):
                return self._code.highlighted(line)
            self._code = None
            return Text("───", "dim")
        if len(line) > markdown_lines.LONGEST_STYLED_LINE:
            return Text(line)
        if fence := _FENCE.fullmatch(line):
            self._code = _CodeBlock(fence["marks"], fence["label"])
            return Text(f"─── {fence['label']}".rstrip(), "dim")
        if line.startswith(_CODE_INDENT) and not self._is_in_a_list:
            return Text(line)
        if line and not line.startswith(" "):
            self._is_in_a_list = False
        if markdown_lines.is_list_item(line):
            self._is_in_a_list = True
        return markdown_lines.prose(line, self._console)


class _CodeBlock:
    """The lines between two fences."""

    def __init__(self, marks: str, label: str) -> None:
        self._marks = marks
        language = label.strip().partition(" ")[0]
        lexer = Syntax("", language or "text").lexer  # Given a name, rich would look it up for each line.
        self._syntax = Syntax("", lexer or "text", theme="ansi_dark")

    def ends_at(self, line: str) -> bool:
        marks = line.strip()
        return marks.startswith(self._marks) and len(set(marks)) == 1

    def highlighted(self, line: str) -> Text:
        text = Text(line)
        if len(line) <= markdown_lines.LONGEST_STYLED_LINE:
            # Only the styles are taken, since a lexer may drop or add characters.
            text.copy_styles(self._syntax.highlight(line))
        return text


class _Draft:
    """Text that will be erased. It breaks its own rows, so that it knows how many there are."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._full_rows = 0
        self._column = 0

    def add(self, text: str) -> None:
        width = max(self._console.width - _SPARE_COLUMNS, 2)
        for piece in chop_cells(printable(text).replace("\t", " "), width):
            if self._column + cell_len(piece) > width:
                self.end_row()
            write(piece)
            self._column += cell_len(piece)

    def end_row(self) -> None:
        if self._full_rows + 2 >= self._console.height:
            self.erase()  # A row that has left the screen could not be erased any more.
            return
        write("\n")
        self._full_rows += 1
        self._column = 0

    def erase(self) -> None:
        if self._column or self._full_rows:
            rows_above = [_ROW_UP, _ERASE_ROW] * self._full_rows
            self._console.control(Control(ControlType.CARRIAGE_RETURN, _ERASE_ROW, *rows_above))
        self._full_rows = 0
        self._column = 0
