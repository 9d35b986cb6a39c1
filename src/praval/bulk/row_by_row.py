"""A job without `batch=True`. Each row is an ordinary call, whose result is stored, then handed out."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import NamedTuple

import anyio

from praval.bulk.call import JobCall
from praval.bulk.stored_results import RowOutcome, cancelled, is_the_rows_own, outcome_in, stored_form
from praval.errors import PravalError, StoreError
from praval.models import ModelRequest, ModelResponse
from praval.run.nesting import current_outer_call
from praval.run.uncancellable import to_the_end
from praval.store.map_claims import ROWS_AT_ONCE, JobClaim
from praval.store.map_rows import StoredResult


class DueRow(NamedTuple):
    position: int
    stored: str | None
    """Its result, if it has one."""


class RowByRow:
    """Give each of `rows()` to `answer`, any number at a time, and always call `save` at the end."""

    def __init__(
        self, call: JobCall, claim: JobClaim, invoke: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> None:
        self._call = call
        self._claim = claim
        self._invoke = invoke
        self._unsaved: list[StoredResult] = []
        self._saving = anyio.Lock(fast_acquire=True)
        self._is_cancelled = claim.job.status == "cancelled" and not call.options.retry_errors
        self._failure: StoreError | None = None

    async def rows(self) -> AsyncGenerator[DueRow, None]:
        count = len(self._call.rows)
        for start in range(0, count, ROWS_AT_ONCE):
            positions = range(start, min(start + ROWS_AT_ONCE, count))
            stored = await self._call.settings.store.call(self._claim.read_results, positions)
            for position in positions:
                if self._failure is not None:
                    raise self._failure  # Nothing more is paid for while it could not be kept.
                yield DueRow(position, stored.get(position))

    async def answer(self, row: DueRow) -> ModelResponse:
        if row.stored is not None:
            outcome = outcome_in(row.stored, self._call, row.position)
        elif self._is_cancelled:
            outcome = cancelled(self._claim.job.name)
        else:
            outcome = await self._send(row.position)
            if isinstance(outcome, PravalError) and (outer := current_outer_call()):
                outer.require_running()  # The end of the tool that called `map` is no fault of the row.
            if isinstance(outcome, ModelResponse) or is_the_rows_own(outcome):
                await self._keep(stored_form(row.position, outcome))
        if isinstance(outcome, PravalError):
            raise outcome
        return outcome

    async def save(self) -> None:
        """The results that come during one write share the next."""
        if self._unsaved:
            await to_the_end(self._write)

    async def _send(self, position: int) -> RowOutcome:
        try:
            row = self._call.row(position)
            request = row.request
            if request.run_id is None and self._call.may_run_tools(row):
                # As a durable run, it goes on from its log after a kill, so no tool runs twice.
                request = request.model_copy(update={"run_id": f"{self._claim.job.run_prefix}{position}"})
            return await self._invoke(request)
        except PravalError as error:
            return error

    async def _keep(self, result: StoredResult) -> None:
        self._unsaved.append(result)
        async with self._saving:
            if self._failure is None and any(result is unsaved for unsaved in self._unsaved):
                try:
                    await self.save()
                except StoreError as error:
                    self._failure = error  # The answer is paid for, so it is still handed out.

    def _write(self) -> None:
        count = len(self._unsaved)  # The loop may append meanwhile.
        status = self._claim.add_results(self._unsaved[:count])
        del self._unsaved[:count]
        self._is_cancelled = status == "cancelled"
