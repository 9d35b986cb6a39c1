"""The methods of `ModelRuntime` that look at a map job, or end it."""

from dataclasses import replace
from functools import partial

from praval._forms import sync_form
from praval.bulk.reports import report_of
from praval.models import MapJob
from praval.run.nesting import durable_store
from praval.run.open_run import RunSettings
from praval.runtime.assembly import Assembly
from praval.runtime.errands import batch_api_of
from praval.runtime.runs import Runs


class MapJobMethods:
    """Each sees only the jobs of the runtime's tenant."""

    assembly: Assembly
    runs: Runs

    async def amap_job(self, name: str) -> MapJob:
        """Read how far a job has got. It asks the store, and not the provider.

        Args:
            name: What was given to `map` as `job`.

        Returns:
            Its counts, and its batches with their ids and states.

        Raises:
            NotFoundError: The store has no such job.

        Example:
            ```python
            job = await runtime.amap_job("reviews")
            print(job.answered, "of", job.rows)
            ```
        """
        store = self._job_settings().store
        return report_of(await store.call(store.open().map_jobs.summary, name))

    map_job = sync_form(amap_job)

    async def alist_map_jobs(self) -> list[MapJob]:
        """List the jobs in the store.

        Returns:
            Each as `map_job` gives it, newest first.

        Raises:
            StoreError: The store cannot be read.

        Example:
            ```python
            for job in await runtime.alist_map_jobs():
                print(job.name, job.answered, job.failed)
            ```
        """
        store = self._job_settings().store
        return [report_of(summary) for summary in await store.call(store.open().map_jobs.summaries)]

    list_map_jobs = sync_form(alist_map_jobs)

    async def acancel_map_job(self, name: str) -> MapJob:
        """Have a job send nothing more, and cancel its batches at the provider. Any process may call this.

        The job's `map`, running now or called again, still gives the rows that were finished, and
        `JobCancelledError` for the others. With `retry_errors=True` it sends those.

        Args:
            name: What was given to `map` as `job`.

        Returns:
            The job. A cancelled batch is `running` until `map` has collected what it finished.

        Raises:
            NotFoundError: The store has no such job.
            InvalidRequestError: The job has batches, and this runtime has another model or address.
            UnsettledBatchError: A batch may be the job's or somebody else's, so it was left running.
            ProviderError: The provider could not be told. Call this again.

        Example:
            ```python
            await runtime.acancel_map_job("reviews")
            ```
        """
        from praval.bulk import operating

        await operating.cancel(self._job_settings(), name, partial(batch_api_of, self.assembly.setup))
        return await self.amap_job(name)

    cancel_map_job = sync_form(acancel_map_job)

    async def asettle_map_job(self, name: str, batch_id: str | None) -> MapJob:
        """Say what became of a submission after `UnsettledBatchError`. Then call the job's `map` again.

        Args:
            name: What was given to `map` as `job`.
            batch_id: The provider's id for the batch. `None` declares that no batch was made, so that its
                rows are submitted again. If that is wrong, they are paid for twice. With no submission
                in doubt, `None` gives up each batch that the provider has removed before it was collected.

        Returns:
            The job.

        Raises:
            NotFoundError: The store has no such job.
            InvalidRequestError: No submission is in doubt, or that batch is not the one.
            RunBusyError: A call of `map` is working on the job.

        Example:
            ```python
            await runtime.asettle_map_job("reviews", "batch_68a1")
            ```
        """
        from praval.bulk import operating

        batch_api = partial(batch_api_of, self.assembly.setup)
        await operating.settle(self._job_settings(), name, batch_id, batch_api)
        return await self.amap_job(name)

    settle_map_job = sync_form(asettle_map_job)

    async def adelete_map_job(self, name: str, *, force: bool = False) -> None:
        """Delete a job with its results and the runs of its rows. Its name is then free.

        Args:
            name: What was given to `map` as `job`.
            force: Delete it even if a batch is not collected. That batch is not cancelled, its answers are
                lost, and a tenant's budget is charged what was reserved for it.

        Raises:
            NotFoundError: The store has no such job.
            InvalidRequestError: A batch is not collected.
            RunBusyError: A call of `map` is working on the job.

        Example:
            ```python
            await runtime.adelete_map_job("reviews")
            ```
        """
        from praval.bulk import operating

        await operating.delete(self._job_settings(), name, force=force)

    delete_map_job = sync_form(adelete_map_job)

    def _job_settings(self) -> RunSettings:
        """Inside a tool, a job has the tenant of that tool's run, as a durable run does."""
        return replace(self.runs.settings, store=durable_store(self.assembly.store))
