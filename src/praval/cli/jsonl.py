"""The input of `praval map`: one request to a line."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import click

from praval._json import dumps, loads
from praval.errors import InvalidRequestError
from praval.models import ModelRequest
from praval.models.content import MAX_PART_BYTES

_SHAPE_OF_A_LINE = "A line must be a string, or an object with `prompt` or `messages`."


@dataclass(slots=True)
class Line:
    """One line of the input. It is parsed only when its request is wanted."""

    number: int
    text: str
    is_cut: bool = False
    """It is too long, and `text` is only its start."""
    id: Any = None
    """The user's own `id`, once `request` has read it. It is set even if the rest of the line is bad."""

    @property
    def digest(self) -> str:
        """The output keeps this, so that a later run can tell whether the line has changed."""
        return hashlib.sha256(self.text.encode(errors="surrogateescape")).hexdigest()[:16]

    def request(self) -> ModelRequest:
        """Raises `InvalidRequestError` if the line is not a valid request."""
        fields = self._parse()
        if isinstance(fields, str):
            fields = {"prompt": fields}
        if not isinstance(fields, dict):
            raise InvalidRequestError(_SHAPE_OF_A_LINE)
        self.id = self._checked_id(fields.pop("id", None))
        if "prompt" in fields and "messages" not in fields:
            fields["messages"] = fields.pop("prompt")
        if "prompt" in fields or "messages" not in fields:
            raise InvalidRequestError(_SHAPE_OF_A_LINE)
        return ModelRequest(**fields)

    def _parse(self) -> Any:
        if self.is_cut:
            raise InvalidRequestError(f"This line is over {MAX_PART_BYTES >> 20} MiB. Shorten it.")
        try:
            return loads(self.text.encode())
        except UnicodeError:
            raise InvalidRequestError("This is not UTF-8 text. Save the file as UTF-8.") from None
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise InvalidRequestError(
                f"This is not JSON ({cause}). Write one JSON value to a line."
            ) from None

    def _checked_id(self, id: Any) -> Any:
        """An id that came back rounded or mended would join the answer to another input, or to none."""
        is_plain_text = isinstance(id, str) and id.isascii()
        if id is None or isinstance(id, int) or is_plain_text:
            return id
        try:
            given = json.loads(self.text.encode(), parse_float=Decimal)["id"]
            written_back = json.loads(dumps(id), parse_float=Decimal)
            is_exact = written_back == given
        except (ValueError, ArithmeticError, RecursionError):
            is_exact = False
        if not is_exact:
            raise InvalidRequestError(
                "This `id` cannot be written back unchanged. Use a whole number, or a string of valid text."
            )
        return id


def read_lines(path: Path) -> Iterator[Line]:
    """Blank lines are skipped, but count in the numbering."""
    # Bytes that are not UTF-8 are let through here, so that they fail their own line and no other.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        number = 0
        while text := file.readline(MAX_PART_BYTES):
            number += 1
            if number == 1 and _is_wide_text(text):
                raise click.ClickException(f"{path} is not UTF-8 text. Save the file as UTF-8.")
            is_cut = len(text) == MAX_PART_BYTES and not text.endswith("\n")
            if is_cut:
                _skip_rest_of_line(file)
            if text.strip() or is_cut:
                yield Line(number, text.strip(), is_cut)


def _skip_rest_of_line(file: TextIO) -> None:
    while rest := file.readline(MAX_PART_BYTES):
        if rest.endswith("\n"):
            return


def _is_wide_text(first_line: str) -> bool:
    """In UTF-16 and UTF-32, the first character of any JSON holds a zero byte."""
    return "\0" in first_line[:4]
