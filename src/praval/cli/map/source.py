"""The input as questions, whatever its format. All of it is checked before any is asked."""

from array import array
from collections.abc import Iterator
from typing import Any

import click

from praval._json import dumps
from praval.cli.map.formats import InputFormat
from praval.cli.map.headers import TableOptions
from praval.cli.map.json_rows import read_array, rows_of_array, rows_of_jsonl
from praval.cli.map.request_lines import requests_of_array, requests_of_jsonl
from praval.cli.map.rows import TEXT_COLUMN, InputRow, RowQuestion, is_from_an_output, short_digest
from praval.cli.map.tables import InputTable
from praval.cli.map.template import ColumnError, Template, listing
from praval.cli.map.text_files import TextFile
from praval.errors import InvalidRequestError

_DELIMITER_OF_FORMAT = {"csv": ",", "tsv": "\t"}
_COLUMN_WITHOUT_A_PROMPT = {"csv": "prompt", "tsv": "prompt", "lines": TEXT_COLUMN}
_NO_ROW = 0


class MapInput:
    """It is read anew for each pass, and keeps only eight bytes for each row.

    Making one reads the whole file, and raises `ClickException` for the first flaw.
    """

    def __init__(
        self, file: TextFile, form: InputFormat, prompt: str | None, options: TableOptions, *, to_table: bool
    ) -> None:
        self.file = file
        self._form = form
        self._to_table = to_table
        if prompt is None and form in _COLUMN_WITHOUT_A_PROMPT:
            prompt = "{" + _COLUMN_WITHOUT_A_PROMPT[form] + "}"
        self.template = None if prompt is None else Template(prompt)
        """Without one, each row is a whole request."""
        self._items: list[Any] = read_array(file) if form == "json" else []
        self.table: InputTable | None = None
        if self.template is not None and form in _DELIMITER_OF_FORMAT:
            self.table = InputTable(file, self.template.names, options, _DELIMITER_OF_FORMAT[form])
        elif options != TableOptions():
            raise click.UsageError(
                f"--delimiter, --header-line and --no-quotes are for tables, but {file} is read as {form}. "
                "Add --format csv."
            )

        self.total = 0
        self.headings = dict(self.table.headings) if self.table else {}
        """The name of each column, by its key in a row's cells. It is complete if the output is a table."""
        self._digests = array("Q", [_NO_ROW])
        """By the row's number."""
        self._survey()

    @property
    def is_plain_jsonl(self) -> bool:
        """Whether whole requests go to a JSONL output, which must work as in the first release."""
        return self.template is None and not self._to_table

    @property
    def last_number(self) -> int:
        return len(self._digests) - 1

    def digest_at(self, number: int) -> str | None:
        """That of the row with this number, if there is one."""
        if not 0 < number <= self.last_number or self._digests[number] == _NO_ROW:
            return None
        return f"{self._digests[number]:016x}"

    def name_of(self, number: int) -> str:
        """Where a person finds the row. It may take a pass over the file."""
        return next(question.place for question in self._read() if question.number == number)

    def questions(self) -> Iterator[RowQuestion]:
        """Those that were checked. A batch may take a day, in which the file can be edited."""
        count = 0
        for question in self._read():
            if question.digest != self.digest_at(question.number):
                break
            count += 1
            yield question
        if count != self.total:
            raise self.file.changed()

    def _survey(self) -> None:
        first_flaw = None
        has_a_good_row = False
        for question in self._read():
            self.total += 1
            # An empty row is not a question, yet it takes a number.
            while len(self._digests) < question.number:
                self._digests.append(_NO_ROW)
            self._digests.append(int(question.digest, 16))
            if self._to_table and self.table is None:
                self.headings.update({key: key for key in question.cells})
            if question.problem is None:
                has_a_good_row = True
            elif first_flaw is None:
                first_flaw = question
        if first_flaw is not None and not has_a_good_row:
            keys = f" Its columns are {listing(first_flaw.cells)}." if first_flaw.cells else ""
            raise click.ClickException(
                f"No row of {self.file} can be sent. {first_flaw.place}: {first_flaw.problem}{keys} The file "
                f"was read as {self._form}, which --format changes."
            )

    def _read(self) -> Iterator[RowQuestion]:
        template = self.template
        if template is not None:
            return (self._filled(row, template) for row in self._rows())
        if self._form == "json":
            return requests_of_array(self._items)
        return requests_of_jsonl(self.file)

    def _rows(self) -> Iterator[InputRow]:
        if self.table is not None:
            return self.table.rows()
        if self._form == "json":
            return rows_of_array(self.file, self._items)
        if self._form == "jsonl":
            return rows_of_jsonl(self.file)
        return _rows_of_lines(self.file)

    def _filled(self, row: InputRow, template: Template) -> RowQuestion:
        texts = self._texts_in(row, template)
        # A table is written anew from the input, so its other cells may change without a new answer.
        passed_on = {} if self._to_table else {"place": row.place, "input": row.cells}
        answered = texts if self._to_table else row.cells
        digest = short_digest(dumps(answered).decode())
        question = RowQuestion(row.number, row.place, digest, row.cells, passed_on=passed_on)
        question.id = row.cells.get("id")
        if any(text.strip() for text in texts):
            question.fields = {"messages": template.fill(texts)}
        else:
            names = listing(dict.fromkeys(template.names))
            question.problem = InvalidRequestError(f"The row has nothing in {names}, so it was not sent.")
        return question

    def _texts_in(self, row: InputRow, template: Template) -> list[str]:
        try:
            return template.texts_in(row.cells)
        except ColumnError as error:
            if is_from_an_output(row.cells) and "error" in row.cells:
                return [""] * len(template.names)  # It failed there, so it has no answer to ask about.
            cure = "If this row has no value for it, give it null."
            if self._form == "lines":
                cure = "If the file is a table or JSON, say so with --format."
            raise click.ClickException(f"{row.place} of {self.file} {error} {cure}") from None


def _rows_of_lines(file: TextFile) -> Iterator[InputRow]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            yield InputRow(number, f"Line {number}", {TEXT_COLUMN: line.strip()})
