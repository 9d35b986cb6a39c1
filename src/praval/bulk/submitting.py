"""Gather unsent rows into a batch, and submit it once."""

import time

import anyio

from praval._json import dumps
from praval.bulk.board import RowMark
from praval.bulk.call import share_the_loop
from praval.bulk.opening import entries_path
from praval.bulk.submissions import entry_id, label_of, staged_of, staged_text
from praval.bulk.workbench import Workbench
from praval.errors import InvalidRequestError, PravalError, ProviderError
from praval.policies.budget.amounts import Charge
from praval.providers.batches import SubmissionInDoubt
from praval.providers.batches_entries import BatchFile
from praval.store.database import new_token
from praval.store.map_rows import SubmissionRow
from praval.wire.batches import BatchStatus


async def submit_next(bench: Workbench) -> None:
    """As many rows as a batch takes. If the reply is lost, the submission is left as `sending`."""
    submission_id = new_token()
    with bench.api.new_file(entries_path(bench.claim.job)) as file:
        positions, most = await _fill(file, bench, submission_id)
        await bench.board.save()
        if not positions:
            return
        submission = SubmissionRow(
            submission_id, "planned", time.time(), len(positions), dumps(most).decode()
        )
        submission = await _stage(file, bench, submission, positions)
        if await bench.is_cancelled():
            await bench.drop(submission, "abandon")
            return
        bench.board.mark(positions, RowMark.WAITING)
        submission = await bench.submissions.move(submission, "send", sent=time.time())
        try:
            status = await _create(file, bench, submission)
        except SubmissionInDoubt:
            return
        except PravalError:
            await bench.drop(submission, "rule_out")
            raise
        await bench.submissions.move(submission, "find", batch_id=status.id)


async def _fill(file: BatchFile, bench: Workbench, submission_id: int) -> tuple[list[int], Charge]:
    """Gives the rows that are in the file, and what must be reserved for them."""
    positions = []
    most = Charge()
    for position in bench.board.marked(RowMark.UNSENT):
        await share_the_loop(position)
        try:
            row = bench.answering.prepare(position)
            entry = bench.api.entry(entry_id(submission_id, position), row.prepared)
        except InvalidRequestError as error:
            await bench.answering.fail(position, error)
            continue
        if await bench.answering.spares(row):
            continue
        if not file.has_room_for(entry):
            break
        file.add(entry)
        positions.append(position)
        most = most.plus(bench.funds.most_for(row.prepared))
    return positions, most


async def _stage(
    file: BatchFile, bench: Workbench, submission: SubmissionRow, positions: list[int]
) -> SubmissionRow:
    """Write down the intent, reserve, and upload. None of it costs anything, so a failure undoes it all."""
    submissions = bench.submissions
    try:
        await submissions.plan(submission, positions)
        await bench.funds.require_room(submission)
        staged = await bench.api.stage(file, label_of(submission.id))
    except BaseException:
        if submission.id in submissions.out:
            await submissions.move(submission, "abandon")
        raise
    return submission._replace(staged=staged_text(staged))


async def _create(file: BatchFile, bench: Workbench, submission: SubmissionRow) -> BatchStatus:
    """Only an outright refusal, such as a 429, is tried again."""
    retry = bench.call.settings.setup.routes[0].retry
    for earlier in range(retry.attempts - 1):
        try:
            return await bench.api.submit(file, staged_of(submission))
        except ProviderError as error:
            delay = error.retry_after or min(retry.initial_delay * 2**earlier, retry.max_delay)
            if not error.retryable or delay > retry.max_wait:
                raise
        await anyio.sleep(delay)
    return await bench.api.submit(file, staged_of(submission))
