"""The right to send a map job's rows, and the writes that need it. `claims.py` explains owners and fences.

Each write is one statement that names the fence, and is safe to make twice.
"""

import time
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from praval._json import dumps, loads
from praval.errors import RunBusyError
from praval.models.map_job import SubmissionState
from praval.store.claims import Owner
from praval.store.database import Database, new_token, place_of
from praval.store.map_rows import OF_A_JOB, JobRow, JobStatus, StoredResult, SubmissionRow, places_of

ROWS_AT_ONCE = 250
_PLACES_AT_ONCE = 10_000

_IS_OURS = "EXISTS (SELECT 1 FROM praval_map_jobs WHERE number = ? AND fence = ?)"


class JobRelease(NamedTuple):
    """The `Release` of a map job."""

    number: int
    fence: int

    def write(self, database: Database) -> None:
        database.change(
            "UPDATE praval_map_jobs SET owner = NULL, fence = ?, updated = ? WHERE number = ? AND fence = ?",
            new_token(),
            time.time(),
            *self,
            retry=False,
        )


def take_job(owner: Owner, job: JobRow) -> "JobClaim | None":
    """Claim the job, unless somebody else has since it was read."""
    claim = JobClaim(owner, job, owner.begin_claim())
    is_ours = False
    try:
        # The new fence matches as well, in case the statement runs twice.
        changed = owner.database.change(
            """UPDATE praval_map_jobs SET owner = ?, fence = ?
            WHERE number = ? AND fence IN (?, ?) AND name IS NOT NULL""",
            owner.id,
            claim.fence,
            job.number,
            claim.fence,
            job.fence,
        )
        is_ours = changed > 0
    finally:
        if not is_ours:
            claim.close()
    return claim if is_ours else None


class JobClaim:
    """Every method blocks. One that writes raises `RunBusyError` if the job has been taken over."""

    def __init__(self, owner: Owner, job: JobRow, fence: int) -> None:
        self.job = job
        self.fence = fence
        self.database = owner.database
        self._owner = owner
        self._key = JobRelease(job.number, fence)
        self._on_drop = weakref.finalize(self, owner.release_later, self._key)
        self._on_drop.atexit = False

    def close(self) -> None:
        if self._owner.is_this_process and self._on_drop.detach():
            self._owner.release(self._key)

    def status(self) -> JobStatus:
        """Anybody may cancel the job at any time."""
        query = "SELECT status FROM praval_map_jobs WHERE number = ? AND fence = ?"
        found = self.database.rows(query, *self._key)
        if not found:
            raise self._taken_over()
        status: JobStatus = found[0][0]
        return status

    def set_status(self, status: JobStatus) -> None:
        statement = "UPDATE praval_map_jobs SET status = ? WHERE number = ? AND fence = ?"
        if not self.database.change(statement, status, *self._key):
            raise self._taken_over()

    def forget_errors(self) -> None:
        self._forget_results("is_error = 1")

    def forget_unsent(self) -> None:
        self._forget_results("is_unsent = 1")

    def _forget_results(self, condition: str) -> None:
        self.database.change(
            f"DELETE FROM praval_map_results WHERE {OF_A_JOB} AND {condition} AND {_IS_OURS}",
            *places_of(self.job.number),
            *self._key,
        )

    def stored_positions(self) -> Iterator[int]:
        """Those of the rows that have a result."""
        first = place_of(self.job.number, 0)
        query = f"SELECT place FROM praval_map_results WHERE {OF_A_JOB}"
        for start in range(first, first + self.job.input.row_count, _PLACES_AT_ONCE):
            for (place,) in self.database.rows(query, start, start + _PLACES_AT_ONCE):
                yield place - first

    def read_results(self, positions: Sequence[int]) -> dict[int, str]:
        """The texts of those rows that have a result. Ask for at most `ROWS_AT_ONCE`."""
        first = place_of(self.job.number, 0)
        places = ", ".join(f"{first + position:d}" for position in positions)
        query = f"SELECT place, CAST(text AS TEXT) FROM praval_map_results WHERE place IN ({places})"
        return {place - first: text for place, text in self.database.rows(query)}

    def add_results(self, results: Sequence[StoredResult]) -> JobStatus:
        """A row keeps the first result that it gets."""
        for start in range(0, len(results), ROWS_AT_ONCE):
            some = results[start : start + ROWS_AT_ONCE]
            values: list[object] = []
            for result in some:
                place = place_of(self.job.number, result.position)
                values += [place, int(result.is_error), int(result.is_unsent), result.text]
            given = ", ".join(["(?, ?, ?, ?)"] * len(some))
            self.database.change(
                f"""INSERT INTO praval_map_results (place, is_error, is_unsent, text)
                SELECT * FROM (VALUES {given}) AS given WHERE {_IS_OURS} ON CONFLICT DO NOTHING""",
                *values,
                *self._key,
            )
        return self.status()

    def add_submission(self, submission: SubmissionRow, positions: Sequence[int]) -> None:
        columns = [*SubmissionRow._fields, "job", "positions"]
        self.database.change(
            f"""INSERT INTO praval_map_submissions ({", ".join(columns)})
            SELECT {", ".join("?" * len(columns))} WHERE {_IS_OURS} ON CONFLICT DO NOTHING""",
            *submission,
            self.job.number,
            dumps(list(positions)).decode(),
            *self._key,
        )
        self.status()

    def replace_submission(self, submission: SubmissionRow, was: SubmissionState) -> None:
        changes = ", ".join(f"{name} = ?" for name in SubmissionRow._fields)
        changed = self.database.change(
            f"UPDATE praval_map_submissions SET {changes} WHERE id = ? AND state IN (?, ?) AND {_IS_OURS}",
            *submission,
            submission.id,
            was,
            submission.state,
            *self._key,
        )
        if not changed:
            raise self._taken_over()

    def positions_in(self, submission: SubmissionRow) -> list[int]:
        query = "SELECT positions FROM praval_map_submissions WHERE id = ?"
        found = self.database.rows(query, submission.id)
        if not found:
            raise self._taken_over()
        positions: list[int] = loads(found[0][0])
        return positions

    def _taken_over(self) -> RunBusyError:
        return RunBusyError(
            f"Another caller has taken over the job {self.job.name}, so this one has stopped."
        )
