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
_TYPE_WORDS = frozenset(
    "str string int integer float bool boolean list dict tuple set none any optional or of".split()  # noqa: SIM905
)
"""The schema says as much as these do."""


class Docstring(NamedTuple):
    """A docstring in two parts: what it says about each parameter, and all the rest."""

    description: str
    notes: dict[str, str]
    """By the name of the parameter."""


def read_docstring(text: str, parameters: Collection[str]) -> Docstring:
    """Understands the Google, NumPy, Sphinx and Epydoc styles, also mixed in one docstring."""
    lines = text.splitlines()
    notes: dict[str, str] = {}
    kept: list[str] = []
    position = 0
    while position < len(lines):
        line = lines[position]
        end = _end_of_block(lines, position)
        if _take_note(lines[position:end], (_FIELD_ENTRY, _FIELD_TYPE), parameters, notes):
            position = end
        elif re.fullmatch(_HEADING, line):
            position = _read_section(lines, position, parameters, notes, kept)
        else:
            kept.append(line)
            position += 1
    description = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()
    return Docstring(description, notes)


def _read_section(
    lines: list[str], start: int, parameters: Collection[str], notes: dict[str, str], kept: list[str]
) -> int:
    """Take the entries under a heading, keep its other lines, and give the position after it."""
    position = start + 1
    is_numpy = _is_underlined(lines, start)
    if is_numpy:
        position += 1
    heading = lines[start:position]
    patterns = (_NUMPY_ENTRY,) if is_numpy else (_GOOGLE_ENTRY,)
    depth = next((_indent(line) for line in lines[position:] if line.strip()), 0)
    others: list[str] = []
    while position < len(lines):
        line = lines[position]
        if not line.strip():
            others.append(line)
            position += 1
            continue
        if _indent(line) < depth or _is_underlined(lines, position):
            break
        end = _end_of_block(lines, position)
        if not _take_note(lines[position:end], patterns, parameters, notes):
            if not is_numpy and depth <= _indent(lines[start]):
                break  # The entries are not indented, so only this tells that they have ended.
            others += lines[position:end]
        position = end
    if any(line.strip() for line in others):  # A heading with nothing left under it goes too.
        kept += heading
    kept += others
    return position


def _take_note(
    block: list[str],
    patterns: tuple[str, ...],
    parameters: Collection[str],
    notes: dict[str, str],
) -> bool:
    """Whether the block is an entry for some of the parameters, in which case it has joined their notes."""
    entry = _first_match(patterns, block[0])
    if entry is None:
        return False
    names = re.split(", *", entry["names"])
    if not all(name in parameters for name in names):
        return False
    first_line = entry["text"].strip()
    other_lines = textwrap.dedent("\n".join(block[1:]))
    note = f"{first_line}\n{other_lines}".strip()
    # The schema has the type already, but not the choices, ranges or units that authors write there.
    stated_type = (entry["type"] or "").strip()
    if not _TYPE_WORDS.issuperset(re.findall(r"[^\s,|\[\]]+", stated_type.lower())):
        note = f"{note} ({stated_type})".strip()
    for name in names:
        notes[name] = f"{notes.get(name, '')} {note}".strip()
    return True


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
