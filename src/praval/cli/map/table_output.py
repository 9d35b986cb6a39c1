"""Write the input's rows with their answers as CSV or TSV, for a spreadsheet."""

import csv
import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

import click

from praval._json import Json, whole_characters
from praval.cli.map.formulas import harmless
from praval.cli.map.places import OutputFiles
from praval.cli.map.results import Results
from praval.cli.map.rows import cell_text, is_from_an_output
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.map.template import folded
from praval.cli.terminal import note
from praval.conversations.files import replace_file
from praval.run.structured import output_for
from praval.schemas.nodes import with_root_inlined

_NOT_ANSWERED = "Not answered yet. Run the same command again."
_OTHER_SCHEMA = "This answer was asked with another --schema:"
_ADDS_FIELDS = ("allOf", "anyOf", "oneOf", "then", "else", "patternProperties", "additionalProperties")
"""The keywords of a schema by which an answer can have more than its `properties`."""


class OutputTable:
    """It is made anew from the input and the results at the end of each run, so it holds no state."""

    def __init__(
        self, source: MapInput, files: OutputFiles, settings: MapSettings, *, decimal_comma: bool
    ) -> None:
        self._source = source
        self._files = files
        self._path = files.output.resolve()
        self._digests_file = files.folder / "written"
        """Has the digests of the last tables that we wrote, which alone may be written over."""
        self._schema_mark = settings.marks.get("schema")
        self._fields = _fields_of(settings.schema)
        self._decimal_comma = decimal_comma
        self._has_decimal_points = False
        self._delimiter = ","
        if files.output.suffix.lower() == ".tsv":
            self._delimiter = "\t"
        elif source.table is not None and source.table.header.delimiter == ";":
            self._delimiter = ";"

    def require_ours(self) -> list[str]:
        """Refuse a file that holds somebody's work. Gives the digest of the file that is there, if any."""
        if not self._path.exists() or self._path.stat().st_size == 0:
            return []
        output = self._files.output
        if not self._digests_file.exists():
            raise click.ClickException(f"{output} is not a table from `praval map`. Choose another output.")
        digest = _digest_of_file(self._path)
        if digest not in self._digests_file.read_text("ascii", "replace").split():
            raise click.ClickException(
                f"{output} has been edited since `praval map` wrote it. Rename or delete it, and run the "
                "same command again. The answers are kept, and are not paid for again."
            )
        return [digest]

    def write(self, results: Results) -> None:
        """All or nothing."""
        fresh = self._files.folder / "table.tmp"
        self._write_to(fresh, results)
        present = self.require_ours()
        if self._path.exists():
            shutil.copymode(self._path, fresh)
        # Both digests, since a kill may leave either file.
        replace_file(self._digests_file, ["\n".join([*present, _digest_of_file(fresh)]).encode()])
        try:
            fresh.replace(self._path)
        except PermissionError:
            raise click.ClickException(
                f"{self._files.output} cannot be replaced. If it is open in Excel, close it and run the same "
                "command again. The answers are kept."
            ) from None
        if self._has_decimal_points and self._delimiter == ";":
            note("Fractions are written as 0.5. If your Excel expects 0,5, run again with --decimal-comma.")

    def _write_to(self, path: Path, results: Results) -> None:
        headings = self._source.headings
        added = _apart_from(list(headings.values()), [*(self._fields or ["answer"]), "error"])
        # Excel takes a file without the byte-order mark for its own legacy encoding.
        with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter=self._delimiter)
            writer.writerow([*headings.values(), *added])
            for question, row in results.in_order():
                given = [cell_text(question.cells.get(key)) for key in headings]
                if self._source.table is None and is_from_an_output(question.cells):
                    given = [harmless(text, self._delimiter) for text in given]
                writer.writerow([*given, *map(self._cell, self._values_in(row))])
            file.flush()
            os.fsync(file.fileno())

    def _values_in(self, row: Json | None) -> list[Any]:
        """Those of the columns that we add."""
        if row is None:
            row = {"error": {"message": _NOT_ANSWERED}}
        error = row.get("error", {}).get("message")
        content = row.get("content")
        parsed = row.get("parsed")
        is_of_our_schema = row.get("settings", {}).get("schema") == self._schema_mark
        if not self._fields:
            return [parsed if self._schema_mark and is_of_our_schema else content, error]
        if error is None and not is_of_our_schema:
            error = f"{_OTHER_SCHEMA} {content}"  # After --mix, it may have no column.
        members = parsed if isinstance(parsed, dict) else {}
        return [*(members.get(name) for name in self._fields), error]

    def _cell(self, value: Any) -> str:
        """What a model or a server wrote, in a form that no spreadsheet runs."""
        text = whole_characters(cell_text(value))
        if isinstance(value, float) and self._decimal_comma:
            return text.replace(".", ",")
        if isinstance(value, float):
            self._has_decimal_points = True
        return harmless(text, self._delimiter)


def _fields_of(schema: Json | None) -> list[str]:
    """There are none if the answer is not an object whose fields are all named in `properties`."""
    if schema is None:
        return []
    output = output_for(schema)
    root = with_root_inlined(output.original)
    # Many generators write `"additionalProperties": true` for an object that is meant to have no others.
    if output.wrapped or any(isinstance(root.get(keyword), dict | list) for keyword in _ADDS_FIELDS):
        return []
    return list(root.get("properties", ()))


def _apart_from(headings: list[str], names: list[str]) -> list[str]:
    """The `names`, with a prefix on each that is taken."""
    taken = {folded(heading) for heading in headings}
    wanted = {folded(name) for name in names}
    apart = []
    for name in names:
        free = name
        while folded(free) in taken or (free != name and folded(free) in wanted):
            free = f"map_{free}"
        taken.add(folded(free))
        apart.append(free)
    return apart


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
