"""Store the results of a batch that has ended, and settle its reservation.

After a kill all of it is done again. A row keeps its first result, and the bill is for the whole batch, so
nothing counts twice.
"""

from contextlib import aclosing
from functools import partial

from praval.bulk.board import RowMark
from praval.bulk.call import share_the_loop
from praval.bulk.funds import BatchBill
from praval.bulk.stored_results import attempts_of
from praval.bulk.submissions import position_in
from praval.bulk.workbench import Workbench
from praval.errors import PravalError, ProviderError, QuotaExceededError
from praval.providers.batches_results import CANCELLED
from praval.run.uncancellable import to_the_end
from praval.store.map_rows import SubmissionRow
from praval.wire.batches import BatchStatus


class Collection:
    """One pass over the results of one batch."""

    def __init__(self, bench: Workbench, submission: SubmissionRow, status: BatchStatus) -> None:
        self._bench = bench
        self._submission = submission
        self._status = status
        self._bill = BatchBill()
        self._was_cancelled = False
        self.found_no_room = False
        """The provider's queue was too full for the batch, so its rows go again after the earlier batches."""

    async def run(self) -> None:
        bench = self._bench
        submission = self._submission
        unanswered = set(await bench.positions_in(submission))
        async with aclosing(bench.api.results(self._status)) as parts:
            async for results in parts:
                for result in results:
                    position = position_in(submission.id, result.id)
                    if position is not None and position in unanswered:
                        unanswered.remove(position)
                        await self._take(position, result.raw)
        if unanswered:
            await self._do_without(sorted(unanswered))
        await bench.board.save()

        # A cancel in the provider's console must not be undone by submitting the rows again.
        is_retried = bench.call.options.retry_errors and submission.id in bench.inherited
        if self._was_cancelled and not is_retried:
            await to_the_end(partial(bench.claim.set_status, "cancelled"))
        await to_the_end(partial(bench.funds.settle, submission, self._bill))
        await bench.submissions.delete_upload(submission)
        cost = self._bill.cost
        await bench.submissions.move(submission, "collect", cost=None if cost is None else str(cost))

    async def _take(self, position: int, raw: bytes) -> None:
        bench = self._bench
        await share_the_loop(position)
        # If this runtime cannot prepare the row, that is raised, and the answer stays at the provider.
        row = bench.answering.prepare(position)
        try:
            turn = bench.api.decode(row.prepared, raw, self._submission.sent)
        except PravalError as error:
            await self._fail(position, error)
        else:
            self._bill.add(turn.attempts)
            await bench.answering.answer(row, turn)

    async def _do_without(self, positions: list[int]) -> None:
        error = self._bench.api.missing(self._status)
        was_queued_behind = self._submission.id in self._bench.submissions.queued_behind
        if isinstance(error, QuotaExceededError) and was_queued_behind:
            self.found_no_room = True
            self._bench.board.mark(positions, RowMark.UNSENT)
            return
        for position in positions:
            await self._fail(position, error)

    async def _fail(self, position: int, error: PravalError) -> None:
        if isinstance(error, ProviderError) and error.code == CANCELLED:
            self._was_cancelled = True
            self._bench.board.mark([position], RowMark.UNSENT)
        else:
            self._bill.add(attempts_of(error))
            await self._bench.answering.fail(position, error)
