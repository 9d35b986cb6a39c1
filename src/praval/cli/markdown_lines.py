"""How one line of Markdown, or one table, looks on a terminal.

rich's own `Markdown` drops HTML, cuts wide tables and turns entities into control codes. Here, whatever is
not understood stays as it was written. All text has been through `printable`.
"""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from praval.cli.terminal import visible

LONGEST_STYLED_LINE = 5000
"""A longer one is shown as it is, since parsers and lexers can take more than linear time."""

# Without the rules for HTML and entities, those are plain text.
_PARSER = MarkdownIt("zero").enable(["backticks", "emphasis", "escape", "link", "strikethrough"])
_PARSER.disable("text_join")  # It would hide which characters were escaped.

_STYLES = {"em": "italic", "strong": "bold", "s": "strike", "a": "underline"}
_MARKS = "*_`|~#"
_END_OF_AN_OPERAND = re.compile(r"[A-Za-z0-9)\]/]")
_MARGIN = re.compile(r"(?P<quotes> *(?:> )*(?:>$)?)(?P<indent> *)(?P<marker>(?:[-*+]|\d{1,9}[.)]) +)?")
_HEADING = re.compile(r"(#{1,6}) +(.+)")
_RULE = re.compile(r" {0,3}(-{3,}|\*{3,}|_{3,}) *")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_ALIGNMENT = re.compile(r":?-+:?")
_WIDEST_UNBROKEN_WORD = 20
_COLUMN_GAP = 3


class _Opening(NamedTuple):
    """Where emphasis or a link began."""

    token: Token
    start: int
    is_literal: bool


def inline(source: str) -> Text:
    """The text with its emphasis, code and links styled. A link's address follows it, and is no hyperlink."""
    if len(source) > LONGEST_STYLED_LINE:
        return Text(source)
    [parsed] = _PARSER.parseInline(source)
    text = Text()
    opened: list[_Opening] = []
    for token in parsed.children or []:
        if token.nesting == 1:
            opened.append(_open(token, text))
        elif token.nesting == -1:
            _close(opened.pop(), text)
        elif token.type == "code_inline":
            text.append(token.content, "cyan")
        elif token.type == "text_special" and token.content not in _MARKS:
            text.append(token.markup)  # The backslash belongs to a path or a formula.
        else:
            text.append(token.content)
    return text


def _open(token: Token, text: Text) -> _Opening:
    """Marks that are likely to be code stay, as in `__init__`, `2*3*4` and `calls[0](x)`."""
    is_literal = token.markup == "__" or _END_OF_AN_OPERAND.match(text.plain[-1:]) is not None
    if is_literal:
        text.append("[" if token.tag == "a" else token.markup)
    return _Opening(token, len(text), is_literal)


def _close(opening: _Opening, text: Text) -> None:
    token = opening.token
    target = visible(" ".join(map(str, token.attrs.values())))  # A link's address, and any title.
    if opening.is_literal:
        text.append(f"]({target})" if token.tag == "a" else token.markup)
        return
    text.stylize(_STYLES[token.tag], opening.start)
    if token.tag == "a":
        text.append(f" ({target})", "dim")


def is_list_item(line: str) -> bool:
    return _margin_of(line)["marker"] is not None


def _margin_of(line: str) -> re.Match[str]:
    margin = _MARGIN.match(line)
    assert margin is not None  # Each of its parts is optional.
    return margin


def prose(line: str, console: Console) -> Text:
    """A line outside code and tables, wrapped so that its later rows keep its margin."""
    if _RULE.fullmatch(line):
        return Text("─" * console.width, "dim")
    margin = _margin_of(line)
    start = margin["quotes"].replace(">", "│") + margin["indent"]
    marker = re.sub(r"[-*]", "•", margin["marker"] or "")  # A plus stays, since it may be a diff's.
    body = _body(line[margin.end() :])
    room = console.width - len(start + marker)
    if _widest_word(body) >= room:
        return Text(start + marker) + body  # The terminal wraps it, so that a long address can be copied.
    rows = body.wrap(console, room)
    return Text(start + marker) + Text(f"\n{start}{' ' * len(marker)}").join(rows)


def _body(source: str) -> Text:
    heading = _HEADING.fullmatch(source)
    if heading is None:
        return inline(source)
    text = inline(heading[2])
    text.stylize("bold underline" if len(heading[1]) <= 2 else "bold")
    return text


def _widest_word(text: Text) -> int:
    return max(map(cell_len, text.plain.split()), default=0)


def table(lines: list[str], console: Console) -> RenderableType:
    """Lines that begin with a bar. They stay lines unless they make a regular table."""
    rows = [_cells_of(line) for line in lines]
    is_regular = len(rows) > 2 and all(len(row) == len(rows[0]) for row in rows)
    if not is_regular or not all(_ALIGNMENT.fullmatch(cell) for cell in rows[1]):
        return Text("\n".join(lines))
    headings = [inline(cell) for cell in rows[0]]
    body = [[inline(cell) for cell in row] for row in rows[2:]]
    if _least_width([headings, *body]) > console.width:
        return _as_records(headings, body)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, alignment in zip(headings, rows[1], strict=True):
        drawn.add_column(heading, justify=_justified(alignment), overflow="fold")
    for row in body:
        drawn.add_row(*row)
    return drawn


def _cells_of(line: str) -> list[str]:
    inside = line.strip().removeprefix("|").removesuffix("|")
    return [cell.strip() for cell in _CELL_BORDER.split(inside)]


def _least_width(rows: list[list[Text]]) -> int:
    width = 0
    for column in zip(*rows, strict=True):
        widest = max(map(_widest_word, column))
        width += min(widest, _WIDEST_UNBROKEN_WORD) + _COLUMN_GAP
    return width


def _justified(alignment: str) -> JustifyMethod:
    if not alignment.endswith(":"):
        return "left"
    return "center" if alignment.startswith(":") else "right"


def _as_records(headings: list[Text], body: list[list[Text]]) -> Text:
    """For a table that is too wide: each row is a paragraph, with a line for each cell."""
    records = []
    for row in body:
        cells = zip(headings, row, strict=True)
        lines = [Text.assemble((heading.plain, "bold"), ": ", cell) for heading, cell in cells]
        records.append(Text("\n").join(lines))
    return Text("\n\n").join(records)
