"""The submissions of a claimed job that are not over, and the names by which a provider knows them."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

from praval._json import dumps, loads
from praval.bulk.funds import Funds
from praval.bulk.moves import SUBMISSION_MOVES, SubmissionMove, state_after
from praval.errors import PravalError
from praval.models.map_job import SubmissionState
from praval.providers.batches import BatchApi, StagedBatch
from praval.run.uncancellable import to_the_end
from praval.store.map_claims import JobClaim
from praval.store.map_rows import SubmissionRow, submissions_of


def label_of(submission_id: int) -> str:
    return f"praval-{submission_id:x}"


def entry_id(submission_id: int, position: int) -> str:
    """With the submission's random id, any result shows whose batch it is in."""
    return f"{submission_id:x}-{position}"


def position_in(submission_id: int, entry: str) -> int | None:
    """Gives `None` for the id of an entry that is not the submission's."""
    ours = re.fullmatch(f"{submission_id:x}-([0-9]{{1,10}})", entry)
    return None if ours is None else int(ours[1])


def staged_text(staged: StagedBatch) -> str:
    return dumps(staged._asdict()).decode()


def staged_of(submission: SubmissionRow) -> StagedBatch:
    assert submission.staged is not None
    return StagedBatch(**loads(submission.staged))


class Submissions:
    """Making one blocks. No cancel cuts a write short, so `out` always agrees with the store."""

    def __init__(self, claim: JobClaim, funds: Funds, api: BatchApi) -> None:
        self._claim = claim
        self._funds = funds
        self._api = api
        self.out: dict[int, SubmissionRow] = {}
        self.batch_ids: set[str | None] = set()
        """Those of all the job's batches."""
        self.queued_behind: set[int] = set()
        """The ids of those that were made while an earlier one was out."""
        for submission in submissions_of(claim.database, claim.job.number):
            self._note(submission)
            if submission.id in self.out:
                funds.remember(submission)
            else:
                funds.forget(submission)  # Another process may have collected it.

    def in_state(self, state: SubmissionState) -> list[SubmissionRow]:
        return [submission for submission in self.out.values() if submission.state == state]

    async def plan(self, submission: SubmissionRow, positions: list[int]) -> None:
        """The reservation comes second, so that none is ever without a submission that will end it."""

        def write() -> None:
            self._claim.add_submission(submission, positions)
            self._note(submission)
            self._funds.set_aside(submission)

        await to_the_end(write)

    async def move(self, submission: SubmissionRow, move: SubmissionMove, **changes: Any) -> SubmissionRow:
        return await to_the_end(partial(self._move, submission, move, changes))

    async def delete_upload(self, submission: SubmissionRow) -> None:
        if submission.staged is not None:
            with suppress(PravalError):  # A file that stays costs nothing, and must not hold up the job.
                await self._api.delete_upload(staged_of(submission))

    def _move(
        self, submission: SubmissionRow, move: SubmissionMove, changes: dict[str, Any]
    ) -> SubmissionRow:
        moved = submission._replace(state=state_after(submission.state, move), **changes)
        if moved.state == "dropped":
            self._funds.withdraw(submission)
        elif move == "give_up":
            self._funds.settle_as_reserved(submission)
        self._claim.replace_submission(moved, was=submission.state)
        self._note(moved)
        return moved

    def _note(self, submission: SubmissionRow) -> None:
        self.batch_ids.add(submission.batch_id)
        if SUBMISSION_MOVES[submission.state]:
            if self.out and submission.id not in self.out:
                self.queued_behind.add(submission.id)
            self.out[submission.id] = submission
        else:
            self.out.pop(submission.id, None)
