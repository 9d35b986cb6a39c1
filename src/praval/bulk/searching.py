"""Find out whether the provider made the batch of a submission whose reply never came."""

import time
from collections import Counter
from functools import partial

from praval.bulk.submissions import label_of, position_in, staged_of
from praval.bulk.workbench import Workbench
from praval.errors import ProviderError, UnsettledBatchError
from praval.providers.batches import BatchApi
from praval.store.map_rows import SubmissionRow
from praval.wire.batches import BatchStatus

_LOOKS = 7
"""A request that was cut off may still be at work, so one empty look proves nothing."""
LEAST_PATIENCE_SECONDS = 30.0
"""However short the polls are, no rows are submitted again sooner than this after their first submission."""
_SURELY_OVER_SECONDS = 3600


class Search:
    """Call `look` once for each poll."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._empty_looks: Counter[int] = Counter()
        self._others: set[str] = set()
        """Batches that were like ours, and have turned out not to be."""

    async def look(self, submission: SubmissionRow) -> None:
        bench = self._bench
        try:
            candidates = await self._candidates(submission)
        except ProviderError as error:
            raise unsettled(bench.claim.job.name, submission, f"The search for it failed: {error}") from error
        # Without labels, only its results show whose a batch is. So one that may be ours is waited for.
        for batch in candidates:
            if bench.api.has_labels or batch.has_ended:
                await bench.submissions.move(submission, "find", batch_id=batch.id)
                return
        if candidates:
            return
        self._empty_looks[submission.id] += 1
        age = time.time() - submission.sent
        if age < _SURELY_OVER_SECONDS and self._empty_looks[submission.id] < _LOOKS:
            return
        if submission.id not in bench.inherited:
            raise unsettled(bench.claim.job.name, submission, "The provider does not list it so far.")
        if age >= LEAST_PATIENCE_SECONDS:
            await bench.drop(submission, "rule_out")

    async def _candidates(self, submission: SubmissionRow) -> list[BatchStatus]:
        api = self._bench.api
        candidates = []
        for listed in await api.find(staged_of(submission)):
            if listed.id in self._others or listed.id in self._bench.submissions.batch_ids:
                continue
            batch = listed if api.has_labels else await api.status(listed.id)  # A list may lag behind.
            if await may_be_that_of(submission, batch, api):
                candidates.append(batch)
            else:
                self._others.add(batch.id)
        return candidates


async def may_be_that_of(submission: SubmissionRow, batch: BatchStatus, api: BatchApi) -> bool:
    if api.has_labels:
        return batch.label == label_of(submission.id)
    if batch.total != submission.row_count:
        return False
    return not batch.has_ended or await api.holds(batch, partial(_is_an_entry_of, submission))


def _is_an_entry_of(submission: SubmissionRow, entry: str) -> bool:
    return position_in(submission.id, entry) is not None


def unsettled(job: str, submission: SubmissionRow, finding: str) -> UnsettledBatchError:
    sent = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(submission.sent))
    return UnsettledBatchError(
        f"The job {job} submitted a batch of {submission.row_count:,} rows at {sent} UTC, and got no answer "
        f"that says whether it was made. {finding} Nothing was submitted again. Run the job again later: it "
        "will collect the batch, or submit its rows if the provider still lists none. Or look in the "
        f"provider's console, and call settle_map_job({job!r}, batch_id), with None if there is no batch."
    )
