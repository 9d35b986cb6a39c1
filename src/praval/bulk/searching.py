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
SURELY_OVER_SECONDS = 3600
"""From the start of a submission: time to send 256 MB, for the provider to read it, and for its list."""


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
            if error.retryable:
                raise
            raise unsettled(bench.claim.job.name, submission, f"The search for it failed: {error}") from error
        # Without labels, only its results show whose a batch is. So one that may be ours is waited for.
        for batch in candidates:
            if bench.api.has_labels or batch.has_ended:
                await bench.submissions.move(submission, "find", batch_id=batch.id)
                return
        if candidates:
            return
        self._empty_looks[submission.id] += 1
        if self._empty_looks[submission.id] >= _LOOKS:
            self._require_no_doubt(submission)
            await bench.drop(submission, "rule_out")

    def _require_no_doubt(self, submission: SubmissionRow) -> None:
        """The list lacks the batch. That is proof only in the right account, and once enough time is over."""
        surely_over = submission.sent + SURELY_OVER_SECONDS
        if not self._bench.api.is_in_the_account_of(staged_of(submission)):
            finding = (
                "It is not listed, but this call's key may be of another account than the one it went to."
            )
        elif time.time() < surely_over:
            finding = (
                f"It is not listed so far. If it still is not at {_in_utc(surely_over)}, it was not made."
            )
        else:
            return
        raise unsettled(self._bench.claim.job.name, submission, finding)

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
    return UnsettledBatchError(
        f"The job {job} submitted a batch of {submission.row_count:,} rows at {_in_utc(submission.sent)}, "
        f"and got no answer that says whether it was made. {finding} Nothing was submitted again. Run the "
        "job again later, with the same key. Or look in the provider's console, and call "
        f"settle_map_job({job!r}, batch_id), with None if there is no batch."
    )


def _in_utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))
