"""Which format the input has."""

import re
from contextlib import closing
from itertools import islice
from typing import Literal

import click

from praval.cli.map.json_rows import NOT_AN_ARRAY, rows_of_jsonl
from praval.cli.map.request_lines import requests_of_jsonl
from praval.cli.map.rows import TEXT_COLUMN
from praval.cli.map.template import folded
from praval.cli.map.text_files import TextFile

InputFormat = Literal["csv", "tsv", "json", "jsonl", "lines"]

_FORMAT_OF_SUFFIX: dict[str, InputFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".txt": "lines",
}
_ENOUGH_OF_A_LINE = 4096


def format_of(file: TextFile, *, has_prompt: bool) -> InputFormat:
    """By the file's name. The first release read JSONL under any name, and such files still work."""
    named = _FORMAT_OF_SUFFIX.get(file.path.suffix.lower(), "jsonl")
    start, second = _first_two_lines(file)
    is_one_value = start.startswith(("{", '"')) and start != "{"
    if named == "json" and is_one_value:
        if has_prompt:
            _require_rows(file)
        return "jsonl"
    if named == "lines" and is_one_value and not has_prompt and _holds_requests(file):
        return "jsonl"
    if named == "lines" and start.startswith(('{"', '[{"')):
        raise click.ClickException(
            f"{file} may be JSON. If it is, add --format jsonl, or --format json for an array. If each line "
            "is one text, add --format lines."
        )
    if named == "lines" and _may_be_a_table(start, second):
        raise click.ClickException(
            f"{file} may be a table. If it is, add --format tsv or --format csv. If each line is one text, "
            "add --format lines."
        )
    if named == "jsonl" and (start in ("[", "{") or start.startswith(("[{", '["'))):
        raise click.ClickException(
            f"{file} does not have one row to a line. If it is a JSON array, add --format json."
        )
    return named


def _first_two_lines(file: TextFile) -> list[str]:
    """The starts of the first two that are not blank. One that is missing is empty."""
    found: list[str] = []
    with file.open(errors="replace") as lines:
        while len(found) < 2 and (line := lines.readline(_ENOUGH_OF_A_LINE)):
            if line.strip():
                found.append(line.strip())
    return [*found, "", ""][:2]


def _require_rows(file: TextFile) -> None:
    """By default pandas writes one object of columns, and `{text}` would take a whole column as one cell."""
    first, *others = islice(rows_of_jsonl(file), 2)
    if not others and all(isinstance(cell, dict | list) for cell in first.cells.values()):
        raise click.ClickException(f"{file} {NOT_AN_ARRAY} If it is one row, add --format jsonl.")


def _may_be_a_table(first: str, second: str) -> bool:
    """Excel names its tab-separated files .txt, and `{text}` would take each of their lines whole."""
    if "\t" in first and "\t" in second:
        return True
    return any(folded(cell.strip('"')) == TEXT_COLUMN for cell in re.split("[\t,;]", first))


def _holds_requests(file: TextFile) -> bool:
    """A line of prose may be in quotes, but not every line, and none is an object with a `prompt`."""
    are_all_requests = True
    with closing(requests_of_jsonl(file)) as questions:
        for question in questions:
            if question.problem is not None:
                are_all_requests = False
            elif "prompt" in question.cells or "messages" in question.cells:
                return True
    return are_all_requests
