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


async def submit_next(bench: Workbench) -> None:
    """As many rows as a batch takes. If the reply is lost, the submission is left as `sending`."""
    submission_id = new_token()
    with bench.api.new_file(entries_path(bench.claim.job)) as file:
        positions, most = await _fill(file, bench, submission_id)
        await bench.board.save()
        if not positions:
            return
        await bench.funds.require_room(most)
        submission = SubmissionRow(
            submission_id, "planned", time.time(), len(positions), dumps(most).decode()
        )
        try:
            submission = await _stage(file, bench, submission, positions)
            await _create(file, bench, submission)
        finally:
            await bench.drop_planned()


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
    """Write down the intent, reserve, and upload. None of it costs anything."""
    await bench.submissions.plan(submission, positions)
    bench.board.mark(positions, RowMark.WAITING)
    await bench.funds.confirm_room(submission)
    staged = await bench.api.stage(file, label_of(submission.id))
    return await bench.submissions.move(submission, "stage", staged=staged_text(staged))


async def _create(file: BatchFile, bench: Workbench, submission: SubmissionRow) -> None:
    """Only an outright refusal, such as a 429, is tried again. During that wait nothing is in doubt."""
    submissions = bench.submissions
    backoff = bench.api.backoff()
    while not await bench.is_cancelled():
        submission = await submissions.move(submission, "send", sent=time.time())
        try:
            status = await bench.api.submit(file, staged_of(submission))
        except SubmissionInDoubt:
            return
        except PravalError as error:
            submission = await submissions.move(submission, "refuse")
            delay = backoff(error) if isinstance(error, ProviderError) else None
            if delay is None:
                raise
            await anyio.sleep(delay)
        else:
            await submissions.move(submission, "find", batch_id=status.id)
            return
