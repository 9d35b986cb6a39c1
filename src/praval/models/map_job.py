"""What is known of a `map` that has a `job=`."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

SubmissionState = Literal["planned", "sending", "running", "collected", "dropped"]
"""A `planned` batch is being uploaded. One that is `sending` may or may not exist at the provider. A
`running` one does, and its results have yet to be `collected`. A `dropped` one was never made."""


@dataclass(frozen=True, slots=True)
class ProviderBatch:
    """Some rows of a map job, submitted together to a provider's batch API."""

    id: str | None
    """The provider's id for it, once that is known."""
    state: SubmissionState
    rows: int
    finished: int
    """How many of its rows the provider had finished when it was last asked."""
    submitted_at: datetime
    cost: Decimal | None
    """US dollars. It is `None` until the batch is collected, and if a price is unknown."""


@dataclass(frozen=True, slots=True)
class MapJob:
    """A `map` with `job=`, as the store has it at one moment.

    Example:
        ```python
        job = runtime.map_job("reviews")
        print(job.answered, job.failed, job.rows, [batch.id for batch in job.batches])
        ```
    """

    name: str
    model: str
    """As `"provider:model"`."""
    batch: bool
    """Whether it uses the provider's batch API."""
    rows: int
    answered: int
    """How many rows have a stored response."""
    failed: int
    """How many rows have a stored error."""
    batches: tuple[ProviderBatch, ...]
    """Oldest first, without those that were never made."""
    cancelled: bool
    """If so, it sends nothing more until a call has `retry_errors=True`."""
    created_at: datetime
    updated_at: datetime
