"""Reads a run while it goes on, without its claim, and waits for it to change."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from praval._background import start_upkeep
from praval._portal import Latch
from praval.errors import NotFoundError, StoreError
from praval.store.database import SEPARATOR, Database, place_of
from praval.store.pieces import read_pieces
from praval.store.tables import IS_KEPT, OWN_PLACES, in_batches

_LOOK_SECONDS = 0.025


class Mark(NamedTuple):
    """How far a run had come at one moment."""

    fence: int
    is_claimed: bool
    place: int
    """That of the last write to its log."""
    position: int
    """That of its last piece."""


class LoggedWrite(NamedTuple):
    at: float
    records: list[str]


class News(NamedTuple):
    """What has been added to a run, up to `mark`."""

    mark: Mark
    writes: list[LoggedWrite]
    pieces: list[tuple[int, str]]


def _marks_of(database: Database, runs: Iterable[int]) -> dict[int, Mark]:
    marks = {}
    for numbers in in_batches(runs):
        query = f"""SELECT number, fence, owner,
            (SELECT max(place) FROM praval_log WHERE {OWN_PLACES}),
            (SELECT max(position) FROM praval_pieces
                WHERE run = number AND praval_pieces.fence = praval_runs.fence)
            FROM praval_runs WHERE number IN ({numbers}) AND {IS_KEPT}"""
        for number, fence, owner, place, position in database.rows(query):
            marks[number] = Mark(fence, owner is not None, place or 0, position or 0)
    return marks


@dataclass(eq=False, slots=True)
class _Vigil:
    """One reader's wait for a run to move from a mark."""

    run: int
    mark: Mark
    ended: Latch = field(default_factory=Latch)
    new_mark: Mark | None = None


class Lookout:
    """One thread asks about the runs of all the readers that wait, so an idle reader costs little."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._vigils: set[_Vigil] = set()
        self._thread: threading.Thread | None = None
        self._may_end = threading.Event()
        self._lock = threading.Lock()

    async def next_mark(self, run: int, mark: Mark) -> Mark | None:
        """Gives `None` if the run is gone or the store has failed, which the reader's own look then tells."""
        vigil = _Vigil(run, mark)
        with self._lock:
            self._vigils.add(vigil)
            if self._thread is None:
                self._thread = start_upkeep(self._watch, "praval-lookout")
        try:
            await vigil.ended.wait()
        finally:
            self._vigils.discard(vigil)
        return vigil.new_mark

    def end_if_unused(self) -> None:
        """Then a program that has read a run to its end finds the database closed. It blocks."""
        with self._lock:
            thread = None if self._vigils else self._thread
        if thread is not None:
            self._may_end.set()
            thread.join(_LOOK_SECONDS)  # Another reader may have come meanwhile.

    def _watch(self) -> None:
        with self._database:
            while vigils := self._after_a_while():
                try:
                    marks = _marks_of(self._database, {vigil.run for vigil in vigils})
                except StoreError:
                    marks = {}
                for vigil in vigils:
                    if marks.get(vigil.run) != vigil.mark:
                        vigil.new_mark = marks.get(vigil.run)
                        self._vigils.discard(vigil)
                        vigil.ended.set()

    def _after_a_while(self) -> list[_Vigil]:
        self._may_end.wait(_LOOK_SECONDS)
        self._may_end.clear()
        with self._lock:
            vigils = list(self._vigils)
            if not vigils:
                self._thread = None
        return vigils


class Tail:
    """One reader's place in one run."""

    def __init__(self, database: Database, lookout: Lookout, run: int, run_id: str) -> None:
        self._database = database
        self._lookout = lookout
        self._run = run
        self._run_id = run_id
        self._read_to = Mark(0, False, 0, 0)
        self._newer: Mark | None = None

    def read(self) -> News:
        """All that is new since the last read. It blocks. Raises `NotFoundError` once the run is deleted."""
        before = self._read_to
        with self._database:
            mark = self._newer or _marks_of(self._database, [self._run]).get(self._run)
            self._newer = None
            if mark is None:
                raise NotFoundError(f"The run {self._run_id} has been deleted.")
            position = before.position if mark.fence == before.fence else 0
            pieces = []
            if mark.position > position:
                pieces = read_pieces(self._database, self._run, mark.fence, position, mark.position)
            writes = self._writes_up_to(mark.place) if mark.place > before.place else []
        self._read_to = mark
        return News(mark, writes, pieces)

    def _writes_up_to(self, place: int) -> list[LoggedWrite]:
        after = max(self._read_to.place, place_of(self._run, 0))
        query = (
            "SELECT at, CAST(records AS TEXT) FROM praval_log WHERE place > ? AND place <= ? ORDER BY place"
        )
        rows = self._database.rows(query, after, place)
        if not rows:
            raise NotFoundError(f"The run {self._run_id} has been deleted.")
        return [LoggedWrite(at, records.split(SEPARATOR)) for at, records in rows]

    async def until_news(self) -> None:
        self._newer = await self._lookout.next_mark(self._run, self._read_to)

    def close(self) -> None:
        self._lookout.end_if_unused()
