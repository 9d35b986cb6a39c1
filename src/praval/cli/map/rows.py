"""One row of the input: first as it is in the file, and then as a question to the model."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from praval._json import Json, dumps
from praval.errors import PravalError

TEXT_COLUMN = "text"
"""The one column of a row that is only a string."""


class InputRow(NamedTuple):
    """The cells of a row by their columns, and where a person finds it, such as "Line 7"."""

    number: int
    place: str
    cells: Json


@dataclass(slots=True)
class RowQuestion:
    """A row, with what is to be asked for it."""

    number: int
    """Its line in a file of lines. In a table or an array, its position among the rows, from 1."""
    place: str
    digest: str
    """The output keeps this, so that a later run can tell whether the row has changed."""
    cells: Json = field(default_factory=dict)
    id: Any = None
    """The user's own `id`. It is set even if the rest of the row is bad."""
    fields: Json = field(default_factory=dict)
    """Those of its request that the row itself gives."""
    problem: PravalError | None = None
    """Why it cannot be asked."""
    passed_on: Json = field(default_factory=dict)
    """What its row in a JSONL output repeats of it."""


def short_digest(text: str) -> str:
    """Outputs of every release hold these, so it must not change."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def is_from_an_output(cells: Json) -> bool:
    """Whether the row is a line that `praval map` wrote, and so holds a model's text."""
    return "input_digest" in cells


def cell_text(value: Any) -> str:
    """A value as a prompt or a table shows it."""
    if value is None:
        return ""
    return value if isinstance(value, str) else dumps(value).decode()
