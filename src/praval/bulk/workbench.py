"""The parts with which one call advances a job with `batch=True`."""

from praval.bulk.answering import Answering
from praval.bulk.board import Board, RowMark
from praval.bulk.call import JobCall
from praval.bulk.funds import Funds
from praval.bulk.moves import SubmissionMove
from praval.bulk.submissions import Submissions
from praval.cache.lookup import Lookup
from praval.providers.batches import BatchApi
from praval.store.map_claims import JobClaim
from praval.store.map_rows import SubmissionRow


class Workbench:
    """Making one blocks, since it reads how far the job has got."""

    def __init__(self, call: JobCall, claim: JobClaim, api: BatchApi, lookup: Lookup | None) -> None:
        self.call = call
        self.claim = claim
        self.api = api
        self.funds = Funds(call.settings, claim.database)
        self.board = Board(call, claim, self.funds)
        self.submissions = Submissions(claim, self.funds, api)
        self.answering = Answering(call, api, self.board, lookup)
        self.inherited = frozenset(self.submissions.out)
        """The ids of the submissions that earlier calls have left."""
        for submission in self.submissions.out.values():
            self.board.mark(claim.positions_in(submission), RowMark.WAITING)

    async def is_cancelled(self) -> bool:
        return await self.call.settings.store.call(self.claim.status) == "cancelled"

    async def positions_in(self, submission: SubmissionRow) -> list[int]:
        return await self.call.settings.store.call(self.claim.positions_in, submission)

    async def drop_planned(self) -> None:
        for submission in self.submissions.in_state("planned"):
            await self.drop(submission, "abandon")

    async def drop(self, submission: SubmissionRow, move: SubmissionMove) -> None:
        """The provider has no batch for it, so its rows can be submitted again."""
        await self.submissions.move(submission, move)
        self.board.mark(await self.positions_in(submission), RowMark.UNSENT)
        await self.submissions.delete_upload(submission)
