"""The map jobs of a store: finding, claiming, cancelling, deleting and pruning them."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from praval.errors import NotFoundError, RunBusyError, StoreError
from praval.store import spending
from praval.store.claims import Owner
from praval.store.database import Database
from praval.store.map_claims import JobClaim, take_job
from praval.store.map_rows import (
    IS_OUT,
    OF_A_JOB,
    JobInput,
    JobRow,
    SubmissionRow,
    count_results,
    jobs_where,
    places_of,
    submissions_of,
)
from praval.store.map_tables import has_map_tables, need_map_tables
from praval.store.pruning import delete_runs
from praval.store.tenants import Condition
from praval.store.view import View, given

_CLAIM_GRACE_SECONDS = 0.5  # Long enough to outwait a loop that has just been left.
_CLAIM_POLL_SECONDS = 0.02


class JobSummary(NamedTuple):
    job: JobRow
    answered: int
    failed: int
    submissions: list[SubmissionRow]


class MapJobs:
    """Those of one tenant. A method that is given a name raises `NotFoundError` if no job has it."""

    def __init__(self, view: View) -> None:
        self._view = view

    def summary(self, name: str) -> JobSummary:
        with self._named(name) as (owner, job):
            if job.status == "pruned":
                raise pruned(name)
            return _summary_of(owner.database, job)

    def summaries(self) -> list[JobSummary]:
        with self._opened() as owner:
            if owner is None:
                return []
            condition = "tenant = ? AND name IS NOT NULL AND status != 'pruned'"
            jobs = jobs_where(owner.database, condition, self._view.tenant)
            return [_summary_of(owner.database, job) for job in jobs]

    def add(self, name: str, input: JobInput) -> None:
        """It does nothing if the name is taken."""
        now = time.time()
        with self._view.created() as owner:
            need_map_tables(owner.database)
            owner.database.change(
                f"""INSERT INTO praval_map_jobs
                (tenant, name, status, created, updated, {", ".join(JobInput._fields)})
                VALUES (?, ?, 'open', ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
                self._view.tenant,
                name,
                now,
                now,
                *input,
            )

    def claim(self, name: str) -> JobClaim:
        """Raises `RunBusyError`."""
        deadline = time.monotonic() + _CLAIM_GRACE_SECONDS
        while True:
            with self._named(name) as (owner, job):
                if claim := _take_if_free(owner, job):
                    return claim
            if time.monotonic() >= deadline:
                raise RunBusyError(
                    f"The job {name} is going on in another call. Try again once that has ended or died."
                )
            time.sleep(_CLAIM_POLL_SECONDS)

    def cancel(self, name: str) -> None:
        with self._named(name) as (owner, job):
            owner.database.change(
                "UPDATE praval_map_jobs SET status = 'cancelled' WHERE number = ? AND status = 'open'",
                job.number,
            )

    def has_anything_to_lose(self, claim: JobClaim) -> bool:
        """Whether it has an answer, a batch, or a run whose tools may have had their effect."""
        database = claim.database
        summary = _summary_of(database, claim.job)
        runs = _runs_of(claim.job)
        has_runs = bool(database.rows(f"SELECT 1 FROM praval_runs WHERE {runs.sql} LIMIT 1", *runs.values))
        has_batches = any(submission.state != "dropped" for submission in summary.submissions)
        return summary.answered > 0 or has_batches or has_runs

    def delete(self, claim: JobClaim) -> None:
        """With the runs of its rows. A batch that may be out is charged what was reserved for it."""
        owner = self._view.owner()
        database = owner.database
        for submission in submissions_of(database, claim.job.number):
            if submission.state == "planned":
                spending.withdraw(database, submission.id)
            else:
                spending.settle_as_reserved(database, submission.id)
        # Without a name it is gone for everybody. The next delete ends what a crash leaves undone.
        database.change("UPDATE praval_map_jobs SET name = NULL WHERE number = ?", claim.job.number)
        for job in jobs_where(database, "name IS NULL AND tenant = ?", self._view.tenant):
            if not delete_runs(owner, job.tenant, _runs_of(job)):
                raise StoreError("The job is deleted, but the run of one of its rows is going on elsewhere.")
            _empty(database, job)
            database.change("DELETE FROM praval_map_jobs WHERE number = ?", job.number)
        database.forget_deleted()

    def prune(self, before: float) -> int:
        """Empty the jobs that were over by then. Their names stay taken, so that none is paid for again."""
        view = self._view
        visible = Condition("TRUE") if view.all_tenants else Condition("tenant = ?", (view.tenant,))
        condition = f"""{visible.sql} AND name IS NOT NULL AND updated < ? AND NOT EXISTS (
            SELECT 1 FROM praval_map_submissions WHERE job = number AND {IS_OUT})"""
        with self._opened() as owner:
            if owner is None:
                return 0
            old = jobs_where(owner.database, condition, *visible.values, before)
            return len([job for job in old if _prune_if_over(owner, job)])

    @contextmanager
    def _opened(self, name: str | None = None) -> Iterator[Owner | None]:
        with self._view.opened(*given(name)) as owner:
            yield owner if owner is not None and has_map_tables(owner.database) else None

    @contextmanager
    def _named(self, name: str) -> Iterator[tuple[Owner, JobRow]]:
        with self._opened(name) as owner:
            condition = "name = ? AND tenant = ?"
            found = jobs_where(owner.database, condition, name, self._view.tenant) if owner else []
            if owner is None or not found:
                raise NotFoundError(
                    f"The store has no job {name!r}. Check the name, the tenant, and `store=` or "
                    "PRAVAL_STORE."
                )
            yield owner, found[0]


def pruned(name: str) -> NotFoundError:
    return NotFoundError(
        f"The results of the job {name} have been pruned. To pay for them again, use another name, or call "
        "delete_map_job first."
    )


def _summary_of(database: Database, job: JobRow) -> JobSummary:
    return JobSummary(job, *count_results(database, job.number), submissions_of(database, job.number))


def _take_if_free(owner: Owner, job: JobRow) -> JobClaim | None:
    return None if owner.busy_among([job]) else take_job(owner, job)


def _runs_of(job: JobRow) -> Condition:
    prefix = job.run_prefix
    return Condition(f"praval_runs.tenant = ? AND substr(id, 1, {len(prefix):d}) = ?", (job.tenant, prefix))


def _prune_if_over(owner: Owner, job: JobRow) -> bool:
    stored = sum(count_results(owner.database, job.number))
    if job.status == "pruned":
        is_due = stored > 0  # An earlier pruning died half-way.
    else:
        is_due = job.status == "cancelled" or stored == job.input.row_count
    claim = _take_if_free(owner, job) if is_due else None
    if claim is None:
        return False
    with closing(claim):
        claim.set_status("pruned")
        _empty(owner.database, job)
    return True


def _empty(database: Database, job: JobRow) -> None:
    database.change("DELETE FROM praval_map_submissions WHERE job = ?", job.number)
    database.change(f"DELETE FROM praval_map_results WHERE {OF_A_JOB}", *places_of(job.number))
