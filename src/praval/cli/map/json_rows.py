"""Read JSON whose values are rows of cells: an array, or one value to a line."""

import json
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NoReturn

import click

from praval._json import Json, flaw_in, mend
from praval.cli.map.rows import TEXT_COLUMN, InputRow
from praval.cli.map.text_files import TextFile
from praval.cli.terminal import shown

MAX_ARRAY_BYTES = 64 * 2**20
NOT_AN_ARRAY = 'is JSON, but not an array. Put its rows alone in [ and ]. In pandas, use orient="records".'
_MAX_DEPTH = 100


def read_array(file: TextFile) -> list[Any]:
    """The items. They are all in memory, since none of our libraries parses JSON piece by piece."""
    if file.path.stat().st_size > MAX_ARRAY_BYTES:
        raise click.ClickException(
            f"{file} is over {MAX_ARRAY_BYTES >> 20} MiB, which is the limit for a JSON array. Convert it to "
            "JSONL, which has none: jq -c '.[]' in.json > in.jsonl"
        )
    text = "".join(file.lines())
    if not text.strip():
        raise click.ClickException(f"{file} is empty. It needs a JSON array.")
    try:
        items = _parse(text)
    except json.JSONDecodeError as error:
        raise file.flaw(
            error.lineno,
            f"is not JSON ({error.msg}, at character {error.colno}). Correct it, or see --format.",
        ) from None
    except ValueError as error:
        raise click.ClickException(f"{file} holds {error}. Correct it.") from None
    if not isinstance(items, list):
        raise click.ClickException(f"{file} {NOT_AN_ARRAY}")
    return items


def rows_of_array(file: TextFile, items: list[Any]) -> Iterator[InputRow]:
    for number, item in enumerate(items, 1):
        yield _row(file, number, f"Item {number}", item)


def rows_of_jsonl(file: TextFile) -> Iterator[InputRow]:
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            value = _parse(line)
        except json.JSONDecodeError as error:
            raise file.flaw(
                number, f"is not JSON ({error.msg}). Write one JSON value to a line, or see --format."
            ) from None
        except ValueError as error:
            raise file.flaw(number, f"holds {error}. Correct it.") from None
        yield _row(file, number, f"Line {number}", value)


def _row(file: TextFile, number: int, place: str, value: Any) -> InputRow:
    if isinstance(value, str):
        return InputRow(number, place, {TEXT_COLUMN: value})
    if isinstance(value, dict):
        return InputRow(number, place, value)
    raise click.ClickException(
        f"{place} of {file} is neither an object nor a string. Make it one, or see --format."
    )


def _parse(text: str) -> Any:
    """Stricter than `json.loads` alone, since the values pass through to the output."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"more than {_MAX_DEPTH} levels of nesting") from None
    if flaw := flaw_in(value, _MAX_DEPTH):
        raise ValueError(flaw)
    return mend(value)


def _object(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object that has the key {shown(key)} twice")
    return members


def _number(text: str) -> float | str:
    """One that a float would round stays text."""
    try:
        is_exact = Decimal(repr(float(text))) == Decimal(text)
    except ArithmeticError:
        is_exact = False
    return float(text) if is_exact else text


def _refuse(name: str) -> NoReturn:
    raise ValueError(f"{name}, for which JSON has null")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_number, parse_constant=_refuse)
