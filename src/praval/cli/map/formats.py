"""Which format the input has."""

from contextlib import closing
from typing import Literal

import click

from praval.cli.map.request_lines import requests_of_jsonl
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
    start = _first_line(file)
    is_one_value = start.startswith(("{", '"')) and start != "{"
    if named == "json" and is_one_value:
        return "jsonl"
    if named == "lines" and is_one_value and not has_prompt and _holds_requests(file):
        return "jsonl"
    if named == "jsonl" and (start in ("[", "{") or start.startswith(("[{", '["'))):
        raise click.ClickException(
            f"{file} does not have one row to a line. If it is a JSON array, add --format json."
        )
    return named


def _first_line(file: TextFile) -> str:
    """The start of the first that is not blank."""
    with file.open(errors="replace") as lines:
        while line := lines.readline(_ENOUGH_OF_A_LINE):
            if line.strip():
                return line.strip()
    return ""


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
