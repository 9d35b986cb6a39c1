"""`map` with a `job=`: it reads all the input, claims the job, and passes on what `bulk/` gives."""

from collections.abc import Callable, Generator, Iterable
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from praval._pump import Feed, Pumped
from praval.bulk.board import Deliver
from praval.bulk.call import JobCall, share_the_loop
from praval.bulk.in_batches import InBatches
from praval.bulk.opening import claimed
from praval.bulk.options import JobOptions
from praval.bulk.row_by_row import RowByRow
from praval.bulk.spool import Spool
from praval.bulk.workbench import Workbench
from praval.cache.lookup import Lookup
from praval.errors import InvalidRequestError
from praval.models import MapResult, ModelRequest
from praval.run.open_run import RunSettings
from praval.runtime.errands import batch_api_of
from praval.runtime.local_tools import remember_types_of
from praval.runtime.mapping import Dispatcher, Invoke, MapResults, Requests, Shape, each, map_results
from praval.store.map_claims import JobClaim


@dataclass(frozen=True, slots=True)
class JobMap:
    """One call. Making it refuses what no row could make right, and does no I/O."""

    settings: RunSettings
    request_for: Callable[[Any], ModelRequest]
    invoke: Invoke
    job: JobOptions
    shape: Shape

    def __post_init__(self) -> None:
        if not self.job.batch:
            return
        if len(self.settings.setup.routes) > 1:
            raise InvalidRequestError(
                "A batch goes to one model, so the runtime's fallbacks would not be asked. Use "
                "with_options(fallbacks=[]), or leave out batch=True."
            )
        if self.settings.hooks:
            raise InvalidRequestError(
                "A batch would not call the runtime's hooks. Use a runtime without, or leave out batch=True."
            )
        batch_api_of(self.settings.setup)

    def results(self, requests: Requests) -> MapResults:
        return MapResults(partial(_JobDispatcher, self, requests), self._note)

    def blocking(self, requests: Iterable[Any]) -> Generator[MapResult, None, None]:
        """The iterable is read in the caller's thread, since it may block, or belong to that thread."""
        with closing(Spool(requests)) as rows:
            for request in requests:
                if isinstance(request, ModelRequest):
                    remember_types_of(request.tools)
                rows.add(request)

            async def pump(feed: Feed[MapResult]) -> None:
                await self.run(rows, lambda result: feed.put([result]), is_sync=True)

            try:
                with closing(Pumped(pump)) as results:
                    yield from results
            except KeyboardInterrupt as interrupt:
                interrupt.add_note(self._note)
                raise

    async def run(self, rows: Spool, deliver: Deliver, *, is_sync: bool) -> None:
        call = JobCall(self.job, rows, self.settings, self.request_for, is_sync)
        async with claimed(call) as claim:
            if self.job.batch:
                await self._in_batches(call, claim, deliver)
            else:
                await self._row_by_row(call, claim, deliver)

    @property
    def _note(self) -> str:
        """For whoever interrupts the call."""
        name = self.job.name
        if not self.job.batch:
            return f"The job {name} keeps its results. Make the same call again to go on."
        return (
            f"Any batch that the job {name} has submitted goes on at the provider. Make the same call again "
            f"to collect it, or stop it with runtime.cancel_map_job({name!r})."
        )

    async def _in_batches(self, call: JobCall, claim: JobClaim, deliver: Deliver) -> None:
        setup = self.settings.setup
        store = self.settings.store
        cache = self.settings.cache
        lookup = None if cache is None else Lookup(cache, store.tenant, setup.routes[0].adapter)
        bench = await store.call(Workbench, call, claim, batch_api_of(setup), lookup)
        try:
            await InBatches(bench).run(deliver, ordered=self.shape.ordered)
        except Exception as error:
            if bench.submissions.in_state("running"):
                error.add_note(self._note)
            raise

    async def _row_by_row(self, call: JobCall, claim: JobClaim, deliver: Deliver) -> None:
        job = RowByRow(call, claim, self.invoke)
        try:
            async with aclosing(job.rows()) as rows, map_results(job.answer, rows, self.shape) as results:
                async for result in results:
                    await deliver(replace(result, request=call.rows[result.index]))
        finally:
            await job.save()


class _JobDispatcher(Dispatcher):
    def __init__(self, job: JobMap, requests: Requests) -> None:
        super().__init__(job.shape)
        self._job = job
        self._requests = requests

    async def _work(self) -> None:
        with closing(Spool(self._requests)) as rows:
            async with aclosing(each(self._requests)) as requests:
                async for request in requests:
                    rows.add(request)
                    await share_the_loop(len(rows))
            await self._job.run(rows, self._deliver, is_sync=False)
        self._is_whole = True

    async def _deliver(self, result: MapResult) -> None:
        await self._window.acquire()
        self._give(result, self._finished)
