"""Give a row of a batch job its result. With a `Cache`, that may come from there, or serve other rows too.

A row that is identical to an earlier one is its twin, and is not submitted. Twins are found anew in each
call, and are stored before the row that they follow, so a kill never leaves one to be paid for.
"""

import copy
from array import array
from collections import defaultdict
from typing import NamedTuple

from praval.bulk.board import Board, RowMark
from praval.bulk.call import JobCall, ValidRow, share_the_loop
from praval.bulk.judging import flaw_for_a_cache, judged
from praval.bulk.stored_results import RowOutcome, attempts_of
from praval.cache.lookup import Lookup
from praval.errors import PravalError
from praval.models import ModelResponse, Usage
from praval.providers.batches import BatchApi
from praval.providers.prepared import Prepared


class PreparedRow(NamedTuple):
    position: int
    valid: ValidRow
    prepared: Prepared


class Answering:
    """Every result of a batch job reaches the board through this."""

    def __init__(self, call: JobCall, api: BatchApi, board: Board, lookup: Lookup | None) -> None:
        self._call = call
        self._api = api
        self._board = board
        self._lookup = lookup
        self._first_with: dict[bytes, int] = {}
        """By the digest of a request, the row that is submitted for all that have it."""
        self._twins: dict[int, array[int]] = defaultdict(lambda: array("Q"))

    def prepare(self, position: int) -> PreparedRow:
        row = self._call.row(position)
        return PreparedRow(position, row, self._api.prepare(row.assignment.request))

    async def note_rows_in_batches(self) -> None:
        """Those that an earlier call has submitted, so that their twins wait for them."""
        if self._lookup is None:
            return
        for position in self._board.marked(RowMark.WAITING):
            await share_the_loop(position)
            if key := await self._lookup.key_for(self.prepare(position).prepared):
                self._first_with[key.request] = position

    async def spares(self, row: PreparedRow) -> bool:
        """Whether the row needs no request, since the cache or another row answers it."""
        key = await self._lookup.key_for(row.prepared) if self._lookup else None
        if self._lookup is None or key is None:
            return False
        first = self._first_with.get(key.request, row.position)
        if first != row.position and not self._board.has_result(first):
            self._twins[first].append(row.position)
            self._board.mark([row.position], RowMark.WAITING)
            return True
        turn = await self._call.settings.store.call(self._lookup.find, key, row.prepared)
        if turn is not None:
            outcome = judged(turn, row.valid, row.prepared)
            if self._flaw_in(turn, outcome, row) is None:
                self._first_with.pop(key.request, None)
                await self._answer_twins(row.position, turn)
                await self._board.keep(row.position, outcome)
                return True
        self._first_with[key.request] = row.position
        return False

    async def answer(self, row: PreparedRow, turn: ModelResponse) -> None:
        outcome = judged(turn, row.valid, row.prepared)
        if self._lookup and (key := await self._lookup.key_for(row.prepared)):
            if flaw := self._flaw_in(turn, outcome, row):
                self._lookup.cache.note_unkept(f"the answer {flaw}")
            else:
                await self._call.settings.store.call(self._lookup.keep, key, row.prepared, turn)
        if row.position in self._twins:
            unpaid = {"attempts": [], "usage": Usage(), "cached": True, "original_usage": turn.usage}
            await self._answer_twins(row.position, turn.model_copy(update=unpaid))
        await self._board.keep(row.position, outcome, turn.attempts)

    async def fail(self, position: int, error: PravalError) -> None:
        for twin in self._twins.pop(position, ()):
            unpaid = copy.copy(error)
            unpaid.partial = None
            await self._board.keep(twin, unpaid)
        await self._board.keep(position, error, attempts_of(error))

    def _flaw_in(self, turn: ModelResponse, outcome: RowOutcome, row: PreparedRow) -> str | None:
        assert self._lookup is not None
        return self._lookup.flaw_in(turn, lambda _: flaw_for_a_cache(outcome, row.valid))

    async def _answer_twins(self, position: int, turn: ModelResponse) -> None:
        # Each is judged by itself, since two types with different validators may have the same schema.
        for twin in map(self.prepare, self._twins.pop(position, ())):
            await self._board.keep(twin.position, judged(turn, twin.valid, twin.prepared))
