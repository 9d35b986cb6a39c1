"""The table of what a run is saying just now, and that is not in its log yet.

Nothing depends on a piece: a reader that misses one gets the text when its turn is in the log. So pieces are
written without waiting for the disk.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from praval.store.database import Database

T = TypeVar("T")

_ROWS_AT_ONCE = 200


class PieceRow(NamedTuple):
    run: int
    fence: int
    """That of the claim which wrote it. Readers see only the pieces of the run's present claim."""
    position: int
    text: str


class OldPieces(NamedTuple):
    """Those of one claim before a position."""

    run: int
    fence: int
    before: int


def add_pieces(database: Database, rows: Sequence[PieceRow]) -> None:
    for batch in _batches(rows):
        places = ", ".join(["(?, ?, ?, ?)"] * len(batch))
        values = [value for row in batch for value in row]
        # Only for claims that still hold, or nobody would delete them.
        statement = f"""INSERT INTO praval_pieces SELECT given.* FROM (VALUES {places}) AS given
            JOIN praval_runs ON number = column1 AND fence = column2 AND status = 'open' """
        database.change_in_passing(statement, *values)


def delete_old_pieces(database: Database, old: Sequence[OldPieces]) -> None:
    for batch in _batches(old):
        conditions = " OR ".join(["(run = ? AND fence = ? AND position < ?)"] * len(batch))
        values = [value for pieces in batch for value in pieces]
        database.change_in_passing(f"DELETE FROM praval_pieces WHERE {conditions}", *values)


def delete_pieces_of(database: Database, run: int, fence: int) -> None:
    database.change_in_passing("DELETE FROM praval_pieces WHERE run = ? AND fence = ?", run, fence)


def read_pieces(database: Database, run: int, fence: int, after: int, last: int) -> list[tuple[int, str]]:
    """The position and the text of each."""
    query = """SELECT position, text FROM praval_pieces
        WHERE run = ? AND fence = ? AND position > ? AND position <= ? ORDER BY position"""
    return [(position, text) for position, text in database.rows(query, run, fence, after, last)]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _ROWS_AT_ONCE):
        yield items[start : start + _ROWS_AT_ONCE]
