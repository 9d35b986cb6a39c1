"""The rows of the tables of map jobs, and the queries that need no claim."""

from typing import Literal, NamedTuple

from praval.models.map_job import SubmissionState
from praval.store.database import Database, place_of

JobStatus = Literal["open", "cancelled", "pruned"]

OF_A_JOB = "place >= ? AND place < ?"
"""Picks results, with the values that `places_of` gives."""

IS_OUT = "state IN ('planned', 'sending', 'running')"
"""Picks the submissions that are not over."""


class JobInput(NamedTuple):
    """What a job was begun with. Every later call must bring the same."""

    model: str
    address: str
    """A digest."""
    is_batch: int
    row_count: int
    digest: str


class JobRow(NamedTuple):
    """A row of `praval_map_jobs`, as it was when it was read."""

    number: int
    """One that is deleted and begun again under the same name has another."""
    tenant: str
    name: str
    status: JobStatus
    created: float
    updated: float
    owner: int | None
    fence: int
    input: JobInput

    @property
    def run_prefix(self) -> str:
        """What the ids of its rows' durable runs begin with."""
        return f"map_job_{self.number}_row_"


class SubmissionRow(NamedTuple):
    """Our account of one batch, which is written before the provider hears of it."""

    id: int
    """It is also the key of its reservation, and is in the label by which the provider's batch is found."""
    state: SubmissionState
    created: float
    row_count: int
    reserved: str
    """What is set aside for it in a budget, as JSON."""
    finished: int = 0
    sent: float = 0
    """When the call that creates the batch began."""
    staged: str | None = None
    """What finds its batch and its upload at the provider, as JSON."""
    batch_id: str | None = None
    cost: str | None = None


class StoredResult(NamedTuple):
    position: int
    text: str
    is_error: bool
    is_unsent: bool
    """Praval itself refused the row. That is free, and a later call may have what the row lacked."""


def places_of(job: int) -> tuple[int, int]:
    return place_of(job, 0), place_of(job + 1, 0)


def jobs_where(database: Database, condition: str, *values: str | float) -> list[JobRow]:
    """Newest first."""
    own = JobRow._fields[:-1]
    columns = ", ".join([*own, *JobInput._fields])
    query = f"SELECT {columns} FROM praval_map_jobs WHERE {condition} ORDER BY number DESC"
    rows = database.rows(query, *values)
    return [JobRow._make([*row[: len(own)], JobInput._make(row[len(own) :])]) for row in rows]


def submissions_of(database: Database, job: int) -> list[SubmissionRow]:
    """Oldest first."""
    columns = ", ".join(SubmissionRow._fields)
    query = f"SELECT {columns} FROM praval_map_submissions WHERE job = ? ORDER BY created, id"
    return [SubmissionRow._make(row) for row in database.rows(query, job)]


def count_results(database: Database, job: int) -> tuple[int, int]:
    """How many rows have a response, and how many an error."""
    query = f"SELECT count(*), coalesce(sum(is_error), 0) FROM praval_map_results WHERE {OF_A_JOB}"
    [(stored, failed)] = database.rows(query, *places_of(job))
    return stored - failed, failed
