"""What a user is shown of a job."""

from datetime import UTC, datetime
from decimal import Decimal

from praval.models import MapJob, ProviderBatch
from praval.store.map_jobs import JobSummary
from praval.store.map_rows import SubmissionRow


def report_of(summary: JobSummary) -> MapJob:
    job = summary.job
    made = [submission for submission in summary.submissions if submission.state != "dropped"]
    return MapJob(
        name=job.name,
        model=job.input.model,
        batch=bool(job.input.is_batch),
        rows=job.input.row_count,
        answered=summary.answered,
        failed=summary.failed,
        batches=tuple(map(_batch_of, made)),
        cancelled=job.status == "cancelled",
        created_at=datetime.fromtimestamp(job.created, UTC),
        updated_at=datetime.fromtimestamp(job.updated, UTC),
    )


def _batch_of(submission: SubmissionRow) -> ProviderBatch:
    return ProviderBatch(
        id=submission.batch_id,
        state=submission.state,
        rows=submission.row_count,
        finished=submission.finished,
        submitted_at=datetime.fromtimestamp(submission.created, UTC),
        cost=None if submission.cost is None else Decimal(submission.cost),
    )
