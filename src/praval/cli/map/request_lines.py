"""Read JSON whose values are whole requests. A bad one fails alone."""

import json
from collections.abc import Generator, Iterator
from decimal import Decimal
from typing import Any, TextIO

from praval._json import dumps, loads
from praval.cli.map.rows import TEXT_COLUMN, RowQuestion, short_digest
from praval.cli.map.text_files import TextFile
from praval.errors import InvalidRequestError
from praval.models.content import MAX_PART_BYTES

_SHAPE_OF_A_LINE = (
    "A line must be a string, or an object with `prompt` or `messages`. For other objects, add --prompt."
)


def requests_of_jsonl(file: TextFile) -> Generator[RowQuestion, None, None]:
    """Blank lines are skipped, but count in the numbering."""
    # Bytes that are not text are let through here, so that they fail their own line and no other.
    with file.open(errors="surrogateescape") as lines:
        number = 0
        while text := lines.readline(MAX_PART_BYTES):
            number += 1
            # In UTF-16 and UTF-32, the first character of any JSON holds a zero byte.
            if number == 1 and "\0" in text[:4]:
                raise file.wrong_encoding("it begins with a NUL character")
            if len(text) == MAX_PART_BYTES and not text.endswith("\n"):
                _skip_rest_of_line(lines)
                too_long = InvalidRequestError(f"This line is over {MAX_PART_BYTES >> 20} MiB. Shorten it.")
                yield RowQuestion(number, f"Line {number}", short_digest(text.strip()), problem=too_long)
            elif text.strip():
                yield _question(number, f"Line {number}", text.strip())


def requests_of_array(items: list[Any]) -> Iterator[RowQuestion]:
    for number, item in enumerate(items, 1):
        yield _question(number, f"Item {number}", dumps(item).decode())


def _question(number: int, place: str, text: str) -> RowQuestion:
    question = RowQuestion(number, place, short_digest(text))
    try:
        _read_into(question, text)
    except InvalidRequestError as error:
        question.problem = error
    return question


def _read_into(question: RowQuestion, text: str) -> None:
    value = _parse(text)
    if isinstance(value, str):
        question.cells = {TEXT_COLUMN: value}
        question.fields = {"messages": value}
        return
    if not isinstance(value, dict):
        raise InvalidRequestError(_SHAPE_OF_A_LINE)
    question.cells = value
    fields = dict(value)
    question.id = _checked_id(fields.pop("id", None), text)
    if "prompt" in fields and "messages" not in fields:
        fields["messages"] = fields.pop("prompt")
    if "prompt" in fields or "messages" not in fields:
        raise InvalidRequestError(_SHAPE_OF_A_LINE)
    question.fields = fields


def _parse(text: str) -> Any:
    try:
        return loads(text.encode())
    except UnicodeError:
        raise InvalidRequestError(
            "This is not UTF-8 text. Save the file as UTF-8, or give its --encoding."
        ) from None
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise InvalidRequestError(f"This is not JSON ({cause}). Write one JSON value to a line.") from None


def _checked_id(id: Any, text: str) -> Any:
    """An id that came back rounded or mended would join the answer to another input, or to none."""
    is_plain_text = isinstance(id, str) and id.isascii()
    if id is None or isinstance(id, int) or is_plain_text:
        return id
    try:
        given = json.loads(text.encode(), parse_float=Decimal)["id"]
        written_back = json.loads(dumps(id), parse_float=Decimal)
        is_exact = written_back == given
    except (ValueError, ArithmeticError, RecursionError):
        is_exact = False
    if not is_exact:
        raise InvalidRequestError(
            "This `id` cannot be written back unchanged. Use a whole number, or a string of valid text."
        )
    return id


def _skip_rest_of_line(file: TextIO) -> None:
    while rest := file.readline(MAX_PART_BYTES):
        if rest.endswith("\n"):
            return
