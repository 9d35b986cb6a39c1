"""Move what a docstring says about each parameter into the schema, and leave every other line as it is.

Parsers of docstrings give back only the sections that they know, so a model would not see the others.
"""

import re
import textwrap
from collections.abc import Collection
from typing import NamedTuple

# `re` compiles these on first use, so a program without tools does not pay for them.
_HEADING = r"(?i)\s*((keyword|other) )?(args|arguments|params|parameters)\s*:?\s*"
_UNDERLINE = r"\s*[-=]{3,}\s*"
_GOOGLE_ENTRY = r"\s*([-*] )?`?(?P<names>\w+)`?\s*(\((?P<type>.*?)\))?\s*(:| -+ )(?P<text>.*)"
_NUMPY_ENTRY = r"\s*(?P<names>\w+(, *\w+)*)\s*(:(?P<type>.*))?(?P<text>)"
# Sphinx and Epydoc have these two.
_FIELD_ENTRY = (
    r"\s*[:@](param|parameter|arg|argument|key|keyword) ((?P<type>[^:]*) )?(?P<names>\w+) ?:(?P<text>.*)"
)
_FIELD_TYPE = r"\s*[:@]type (?P<names>\w+) ?:(?P<type>.*)(?P<text>)"
_TYPE_WORDS = {
    *("str", "string", "int", "integer", "float", "bool", "boolean", "list", "dict", "tuple", "set"),
    *("none", "any", "optional", "or", "of"),
}
"""The schema says as much as these do."""


class Docstring(NamedTuple):
    """A docstring in two parts: what it says about each parameter, and all the rest."""

    description: str
    notes: dict[str, str]
    """By the name of the parameter."""


def read_docstring(text: str, parameters: Collection[str]) -> Docstring:
    """Understands the Google, NumPy, Sphinx and Epydoc styles, also mixed in one docstring."""
    return _DocstringReader(text, parameters).read()


class _DocstringReader:
    """Goes through the lines once. Each ends up in the note of a parameter, or in the description."""

    def __init__(self, text: str, parameters: Collection[str]) -> None:
        self._lines = text.splitlines()
        self._parameters = parameters
        self._notes: dict[str, str] = {}
        self._description: list[str] = []

    def read(self) -> Docstring:
        lines = self._lines
        position = 0
        while position < len(lines):
            end = _end_of_block(lines, position)
            if self._take_note(lines[position:end], (_FIELD_ENTRY, _FIELD_TYPE)):
                position = end
            elif re.fullmatch(_HEADING, lines[position]):
                position = self._read_section(position)
            else:
                self._description.append(lines[position])
                position += 1
        # What was taken out has left runs of blank lines behind.
        description = re.sub(r"\n{3,}", "\n\n", "\n".join(self._description))
        return Docstring(description.strip(), self._notes)

    def _read_section(self, start: int) -> int:
        """Take the entries under a heading, keep its other lines, and give the position after it."""
        lines = self._lines
        is_numpy = _is_underlined(lines, start)
        patterns = (_NUMPY_ENTRY,) if is_numpy else (_GOOGLE_ENTRY,)
        position = start + 2 if is_numpy else start + 1
        heading = lines[start:position]
        indent_of_entries = next((_indent(line) for line in lines[position:] if line.strip()), 0)
        # Where entries are not indented, only the first line that is no entry shows that they have ended.
        ends_at_other_text = not is_numpy and indent_of_entries <= _indent(lines[start])

        others: list[str] = []
        while position < len(lines):
            line = lines[position]
            if not line.strip():
                others.append(line)
                position += 1
                continue
            if _indent(line) < indent_of_entries or _is_underlined(lines, position):
                break
            end = _end_of_block(lines, position)
            if not self._take_note(lines[position:end], patterns):
                if ends_at_other_text:
                    break
                others += lines[position:end]
            position = end

        if any(line.strip() for line in others):  # A heading with nothing left under it goes too.
            self._description += heading
        self._description += others
        return position

    def _take_note(self, block: list[str], patterns: tuple[str, ...]) -> bool:
        """Whether the block is an entry for some of the parameters. If so, it has joined their notes."""
        entry = _first_match(patterns, block[0])
        if entry is None:
            return False
        names = re.split(", *", entry["names"])
        if not all(name in self._parameters for name in names):
            return False
        note = _note_in(entry, block[1:])
        for name in names:
            self._notes[name] = f"{self._notes.get(name, '')} {note}".strip()
        return True


def _note_in(entry: re.Match[str], further_lines: list[str]) -> str:
    first_line = entry["text"].strip()
    rest = textwrap.dedent("\n".join(further_lines))
    note = f"{first_line}\n{rest}".strip()
    # The schema has the type already, but not the choices, ranges or units that authors write there.
    stated_type = (entry["type"] or "").strip()
    words = re.findall(r"[^\s,|\[\]]+", stated_type.lower())
    if _TYPE_WORDS.issuperset(words):
        return note
    return f"{note} ({stated_type})".strip()


def _first_match(patterns: tuple[str, ...], line: str) -> re.Match[str] | None:
    for pattern in patterns:
        if found := re.fullmatch(pattern, line):
            return found
    return None


def _end_of_block(lines: list[str], start: int) -> int:
    """The position after a line and the lines that are indented under it."""
    end = start + 1
    if not lines[start].strip():
        return end
    for position in range(end, len(lines)):
        if lines[position].strip():
            if _indent(lines[position]) <= _indent(lines[start]):
                break
            end = position + 1
    return end


def _is_underlined(lines: list[str], position: int) -> bool:
    return position + 1 < len(lines) and bool(re.fullmatch(_UNDERLINE, lines[position + 1]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
