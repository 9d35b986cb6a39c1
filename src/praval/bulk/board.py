"""Where each row of a job with `batch=True` stands, in a byte for each."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import islice, takewhile

from praval.bulk.call import JobCall, share_the_loop
from praval.bulk.funds import Funds
from praval.bulk.stored_results import RowOutcome, cancelled, outcome_in, stored_form
from praval.models import AttemptRecord, MapResult
from praval.run.uncancellable import to_the_end
from praval.store.map_claims import ROWS_AT_ONCE, JobClaim
from praval.store.map_rows import StoredResult

Deliver = Callable[[MapResult], Awaitable[None]]


class RowMark(IntEnum):
    UNSENT = 0
    WAITING = 1
    """It is in a batch, or is the twin of another row."""
    STORED = 2
    HANDED_OUT = 3


class Board:
    """Making one blocks. Results are handed out from the store, so they are the same in every call."""

    def __init__(self, call: JobCall, claim: JobClaim, funds: Funds) -> None:
        self._call = call
        self._claim = claim
        self._funds = funds
        self._marks = bytearray(len(call.rows))
        self._unsaved: list[StoredResult] = []
        self._uncounted: list[AttemptRecord] = []
        self._next_in_order = 0
        for position in claim.stored_positions():
            self._marks[position] = RowMark.STORED

    def has_result(self, position: int) -> bool:
        return self._marks[position] >= RowMark.STORED

    def mark(self, positions: Iterable[int], mark: RowMark) -> None:
        """A row that has its result stays as it is."""
        for position in positions:
            if not self.has_result(position):
                self._marks[position] = mark

    def marked(self, mark: RowMark) -> Iterator[int]:
        position = -1
        while (position := self._marks.find(mark, position + 1)) >= 0:
            yield position

    def has_any(self, mark: RowMark) -> bool:
        return mark in self._marks

    async def keep(self, position: int, outcome: RowOutcome, records: Sequence[AttemptRecord] = ()) -> None:
        """It is written in order, at the latest by `save`. Only then do its `records` count."""
        if self.has_result(position):
            return
        self._unsaved.append(stored_form(position, outcome))
        self._uncounted += records
        if len(self._unsaved) >= ROWS_AT_ONCE:
            await self.save()

    async def save(self) -> None:
        if self._unsaved:
            await to_the_end(self._write)

    async def hand_out_stored(self, deliver: Deliver, *, ordered: bool) -> None:
        if ordered:
            ready: Iterator[int] = takewhile(self.has_result, range(self._next_in_order, len(self._marks)))
        else:
            ready = self.marked(RowMark.STORED)
        await self._hand_out(ready, deliver)

    async def hand_out_the_rest(self, deliver: Deliver) -> None:
        """Only a cancel leaves rows without a result."""
        rest = (position for position, mark in enumerate(self._marks) if mark != RowMark.HANDED_OUT)
        await self._hand_out(rest, deliver)

    async def _hand_out(self, positions: Iterator[int], deliver: Deliver) -> None:
        call = self._call
        while page := list(islice(positions, ROWS_AT_ONCE)):
            texts = await call.settings.store.call(self._claim.read_results, page)
            for position in page:
                await share_the_loop(position)
                text = texts.get(position)
                outcome = cancelled(call.options.name) if text is None else outcome_in(text, call, position)
                self._marks[position] = RowMark.HANDED_OUT
                self._next_in_order = position + 1
                await deliver(call.result(position, outcome))

    def _write(self) -> None:
        self._claim.add_results(self._unsaved)
        self._funds.count(self._uncounted)
        self.mark([result.position for result in self._unsaved], RowMark.STORED)
        self._unsaved = []
        self._uncounted = []
