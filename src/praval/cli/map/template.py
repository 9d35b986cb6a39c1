"""The text of `--prompt`, in which `{name}` stands for a cell."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache

import click

from praval._json import Json
from praval.cli.map.rows import cell_text
from praval.cli.terminal import shown

_PIECE = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_MOST_COLUMNS_LISTED = 40
_LITERAL_BRACES = "For a brace of its own, write {{ or }}."


class ColumnError(Exception):
    """A name stands for no column. The message can follow the name of a file or a row."""


class Template:
    """Only names are looked up, so neither a prompt nor a cell can do what `str.format` would allow."""

    def __init__(self, text: str) -> None:
        self.names: list[str] = []
        self._literals = [""]
        """The text before each name, and after the last."""
        position = 0
        for piece in _PIECE.finditer(text):
            self._literals[-1] += text[position : piece.start()]
            position = piece.end()
            if piece[0] in ("{{", "}}"):
                self._literals[-1] += piece[0][0]
            elif piece[1] and piece[1].strip():
                self.names.append(piece[1].strip())
                self._literals.append("")
            else:
                raise click.UsageError(
                    f"The {piece[0]} at character {piece.start() + 1} of --prompt names no column. "
                    + _LITERAL_BRACES
                )
        self._literals[-1] += text[position:]
        if not self.names:
            raise click.UsageError(
                "--prompt names no column, so every row would get the same request. Put a column's name in "
                'braces, as in "Classify: {text}".'
            )

    def texts_in(self, cells: Json) -> list[str]:
        """What stands for each of its names. Raises `ColumnError`."""
        texts = [cell_text(cells[_column_for(name, cells)]) for name in self.names]
        # How a file ends its lines must not change what is asked.
        return [text.replace("\r\n", "\n").replace("\r", "\n") for text in texts]

    def fill(self, texts: list[str]) -> str:
        pieces = [self._literals[0]]
        for text, literal in zip(texts, self._literals[1:], strict=True):
            pieces += [text, literal]
        return "".join(pieces)


def _column_for(name: str, columns: Collection[str]) -> str:
    """The column of this very name, or else the one that differs only in case and spacing."""
    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(name)]
    if not alike:
        raise ColumnError(lack_of(name, columns))
    if len(alike) > 1:
        raise click.ClickException(
            f"The input has the columns {listing(alike)}. In --prompt, spell the one that you mean."
        )
    return alike[0]


def lack_of(name: str, columns: Iterable[str]) -> str:
    """Words that can follow the name of a file or a row."""
    is_json = '"' in name or "\n" in name
    cure = _LITERAL_BRACES if is_json else "Name one of those in --prompt, in braces."
    return f"has no column {shown(name)}. Its columns are {listing(columns) or 'none'}. {cure}"


def listing(columns: Iterable[str]) -> str:
    names = [shown(column) for column in columns]
    if len(names) > _MOST_COLUMNS_LISTED:
        names[_MOST_COLUMNS_LISTED:] = [f"and {len(names) - _MOST_COLUMNS_LISTED} more"]
    return ", ".join(names)


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """Equal for names that a person would take for the same."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
