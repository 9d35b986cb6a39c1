"""Which rows of an output have gone into which map job. The jobs themselves are in the store."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import click
from pydantic import BaseModel, ValidationError

from praval._json import Json
from praval.cli.map.source import MapInput
from praval.conversations.files import replace_file


class JobNote(BaseModel):
    """All that is needed to make the same `map` call again, whatever the output holds by then."""

    name: str
    ranges: list[tuple[int, int]]
    """The first and the last number of each run of rows."""
    input_digest: str
    marks: Json
    max_output_tokens: int | None
    store: str
    """A digest of where the job is kept. Another store cannot tell whether it was submitted."""
    was_submitted: bool = False
    """The provider has made a batch for it, so a store that knows of none is the wrong one."""
    has_answers: bool = False
    """Some are no errors, so an output that is empty has been lost, and not cleared by --retry-errors."""
    is_collected: bool = False
    """The output has all that the job gave."""

    def numbers(self) -> Iterator[int]:
        return numbers_in(self.ranges)


class JobNotes(BaseModel):
    """The content of the file, oldest first."""

    format: Literal[1] = 1
    jobs: list[JobNote] = []

    @classmethod
    def read(cls, path: Path) -> "JobNotes":
        if not path.exists():
            return cls()
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise click.ClickException(f"{path} is not from `praval map`. Choose another output.") from None

    def write(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        replace_file(path, [self.model_dump_json().encode()])

    def open_jobs(self) -> list[JobNote]:
        """Newest first, since a later job has the rows that failed in an earlier one."""
        return [job for job in reversed(self.jobs) if not job.is_collected]


def ranges_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """`numbers` must rise."""
    ranges: list[tuple[int, int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1] = (ranges[-1][0], number)
        else:
            ranges.append((number, number))
    return ranges


def numbers_in(ranges: list[tuple[int, int]]) -> Iterator[int]:
    for first, last in ranges:
        yield from range(first, last + 1)


def digest_of_rows(source: MapInput, numbers: Iterable[int]) -> str:
    digest = hashlib.sha256()
    for number in numbers:
        digest.update(f"{source.digest_at(number)} ".encode())
    return digest.hexdigest()
