"""A job with `batch=True`: submit what is unsent, poll, collect, and hand out, until nothing is left."""

import logging
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus

import anyio

from praval.bulk.board import Deliver, RowMark
from praval.bulk.collecting import Collection
from praval.bulk.reports import report_of
from praval.bulk.searching import Search
from praval.bulk.submitting import submit_next
from praval.bulk.workbench import Workbench
from praval.errors import BudgetExceededError, PravalError, ProviderError
from praval.run.uncancellable import to_the_end
from praval.store.map_rows import SubmissionRow

log = logging.getLogger("praval")

_FIRST_WAIT_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 60.0
_WAIT_GROWTH = 1.5
_MOST_FAILED_POLLS = 10


class InBatches:
    """The loop of one call. All that must outlast the call is in the store."""

    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._submissions = bench.submissions
        self._search = Search(bench)
        self._waits = _waits(bench.call.options.poll_interval)
        self._failed_polls = 0
        self._is_held_back = False
        """Nothing is submitted until a batch has ended, which may make room in a budget or in a queue."""
        self._refusal: PravalError | None = None
        """Why the last batch could not be submitted."""

    async def run(self, deliver: Deliver, *, ordered: bool) -> None:
        bench = self._bench
        await bench.drop_planned()
        await bench.answering.note_rows_in_batches()
        while True:
            while await self._may_submit():
                await self._submit()
            await self._poll()
            await self._report()
            await bench.board.hand_out_stored(deliver, ordered=ordered)
            if self._submissions.out:
                await anyio.sleep(next(self._waits))
                continue
            if self._refusal is not None:
                raise self._refusal
            self._is_held_back = False
            if not await self._may_submit():
                break
        await bench.board.hand_out_the_rest(deliver)

    async def _may_submit(self) -> bool:
        # With two submissions in doubt, a person could not tell which batch is whose.
        if self._is_held_back or self._submissions.in_state("sending"):
            return False
        return self._bench.board.has_any(RowMark.UNSENT) and not await self._bench.is_cancelled()

    async def _submit(self) -> None:
        try:
            await submit_next(self._bench)
        except (BudgetExceededError, ProviderError) as error:
            await self._bench.board.save()
            self._refusal = error
            self._is_held_back = True
            if self._submissions.out:
                # A budget's own advice would come too early, since an earlier batch may yet make room.
                reason = error if isinstance(error, ProviderError) else "The budget has no room for it yet."
                log.warning("The next batch is put off until an earlier one has ended. %s", reason)
        else:
            self._waits = _waits(self._bench.call.options.poll_interval)
            await self._report()

    async def _poll(self) -> None:
        """A wait of hours should outlast a short outage."""
        try:
            for submission in self._submissions.in_state("sending"):
                await self._search.look(submission)
            for submission in self._submissions.in_state("running"):
                await self._look_after(submission)
        except ProviderError as error:
            self._failed_polls += 1
            if error.status == HTTPStatus.NOT_FOUND:
                error.add_note(
                    "Check that the key is of the account that submitted the batch. If the provider has "
                    f"removed it, settle_map_job({self._bench.claim.job.name!r}, None) gives it up, and its "
                    "rows are then paid for again."
                )
            if not error.retryable or self._failed_polls >= _MOST_FAILED_POLLS:
                raise
            await self._bench.board.save()
            log.warning("A batch could not be read, and will be asked for again. %s", error)
        else:
            self._failed_polls = 0

    async def _look_after(self, submission: SubmissionRow) -> None:
        api = self._bench.api
        assert submission.batch_id is not None
        status = await api.status(submission.batch_id)
        # Whoever cancelled the job may have come too early to see this batch.
        if status.state == "running" and await self._bench.is_cancelled():
            status = await api.cancel(submission.batch_id)
        finished = status.succeeded + status.failed
        if finished != submission.finished:
            submission = await self._submissions.move(submission, "poll", finished=finished)
        if status.has_ended:
            collection = Collection(self._bench, submission, status)
            await collection.run()
            self._is_held_back = collection.found_no_room
            self._refusal = None

    async def _report(self) -> None:
        call = self._bench.call
        if call.options.on_progress is None:
            return
        store = call.settings.store
        job = report_of(await store.call(store.open().map_jobs.summary, call.options.name))
        if call.is_sync:
            # It may block, or make a sync call, and our loop serves all the sync calls of the process.
            await to_the_end(partial(call.options.on_progress, job))
        else:
            call.options.on_progress(job)


def _waits(interval: float | None) -> Iterator[float]:
    wait = _FIRST_WAIT_SECONDS
    while True:
        yield wait if interval is None else interval
        wait = min(wait * _WAIT_GROWTH, _LONGEST_WAIT_SECONDS)
