"""The map jobs of one output, and what a user can do to them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

import click

from praval import ModelRuntime
from praval.cli.cures import in_shell_terms
from praval.cli.map.batch_notes import JobNote, JobNotes, digest_of_rows
from praval.cli.map.places import OutputFiles
from praval.cli.map.rows import short_digest
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.terminal import note
from praval.errors import NotFoundError, PravalError, ProviderError
from praval.models import MapJob, ProviderBatch

_AT_THE_PROVIDER = ("sending", "running")


class BatchJobs:
    """The notes beside the output say which jobs are its own, and the store says how they stand."""

    def __init__(self, runtime: ModelRuntime, files: OutputFiles) -> None:
        self._runtime = runtime
        self._output = files.output
        self._path = files.folder / "batches.json"
        self.notes = JobNotes.read(self._path)
        self.store = _mark_of(runtime.assembly.store.address.text)

    def save(self) -> None:
        self.notes.write(self._path)

    def has_a_batch_out(self) -> bool:
        for job in self.notes.open_jobs():
            with suppress(PravalError):  # It must not hide why the run has ended.
                if any(batch.state in _AT_THE_PROVIDER for batch in self._runtime.map_job(job.name).batches):
                    return True
        return False

    def cancel(self, settings: MapSettings) -> None:
        """What the job has finished is collected next, which takes the options that made it."""
        jobs = self._require_open("cancel")
        for job in jobs:
            if changes := settings.changes_since(job.marks):
                raise click.ClickException(
                    f"The batch job of {self._output} was made with another {changes}, so nothing was "
                    "cancelled. Add --cancel to the command that made it, or give it up with --forget."
                )
        for job in jobs:
            if self.state_of(job) is not None:
                with self.explained():
                    self._runtime.cancel_map_job(job.name)
        note("The batch job is cancelled. What it has finished is billed, and is collected once it stops.")

    def settle(self, batch_id: str) -> None:
        newest, *_ = self._require_open("settle")
        self.state_of(newest)  # It says so if this is the wrong store.
        self._runtime.settle_map_job(newest.name, None if batch_id.lower() == "none" else batch_id)

    def forget(self, model: str) -> None:
        """A batch that is still running is cancelled first, since nobody could collect it."""
        for job in self.notes.open_jobs():
            if job.was_submitted and job.marks["model"] != model:
                raise click.ClickException(
                    f"The batch job of {self._output} must be cancelled first. Add -m {job.marks['model']}."
                )
        deleted = 0
        for job in self.notes.jobs:
            if not job.is_collected:
                with self.explained(), suppress(NotFoundError):
                    self._runtime.cancel_map_job(job.name)
            with suppress(NotFoundError):
                self._runtime.delete_map_job(job.name, force=True)
                deleted += 1
        self._path.unlink(missing_ok=True)
        note(f"{self._output} has no batch jobs now. Jobs that were deleted from the store: {deleted}.")

    def take_up(self, source: MapInput, settings: MapSettings, *, batch: bool) -> None:
        """Leave open the jobs that this run is to collect, and refuse to pass by one that is paid for."""
        for job in self.notes.open_jobs():
            state = self.state_of(job)
            misfit = self._misfit(job, source, settings)
            if state is not None and sent_batches(state):
                if misfit is not None:
                    raise click.ClickException(f"{misfit} to collect it, or give the job up with --forget.")
            elif job.was_submitted:
                raise self._lost()
            else:
                # A job that was refused or stopped before its first batch binds nobody.
                is_the_same = misfit is None and job.max_output_tokens == settings.max_output_tokens
                if state is None or state.cancelled or not (batch and is_the_same):
                    self._drop(job)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """The library's cures for these errors are calls, and ours are options."""
        try:
            yield
        except NotFoundError:
            raise self._lost() from None
        except ProviderError as error:
            if error.status != HTTPStatus.NOT_FOUND or not self.has_a_batch_out():
                raise
            raise click.ClickException(
                f"{in_shell_terms(str(error))} Check that the key is of the account that submitted the "
                "batch. If the provider has removed it, add --settle none once. Its rows are then paid for "
                "again when they are sent."
            ) from None

    def reopen(self, settings: MapSettings) -> None:
        """The answers have been lost, so those that are in the store are to be collected again."""
        for job in self.notes.jobs:
            if job.has_answers and job.marks == settings.marks:
                job.is_collected = False
        if self.notes.jobs:
            self.save()

    def state_of(self, job: JobNote) -> MapJob | None:
        """It is `None` for a job that never reached the store."""
        try:
            return self._runtime.map_job(job.name)
        except NotFoundError:
            if job.was_submitted or job.store != self.store:
                raise self._lost() from None
            return None

    def _misfit(self, job: JobNote, source: MapInput, settings: MapSettings) -> str | None:
        """A job can be collected only with the requests that made it."""
        if changes := settings.changes_since(job.marks):
            return f"The batch job of {self._output} was made with another {changes}. Restore that"
        if digest_of_rows(source, job.numbers()) != job.input_digest:
            return f"The batch job of {self._output} was made of other rows. Restore {source.file}"
        return None

    def _drop(self, job: JobNote) -> None:
        with suppress(NotFoundError):
            self._runtime.delete_map_job(job.name, force=True)
        self.notes.jobs.remove(job)
        self.save()

    def _lost(self) -> click.ClickException:
        return click.ClickException(
            f"The batch job of {self._output} is not in this store, or has been pruned, so its rows could be "
            "paid for again. Give the --store that it was made with, or give it up with --forget."
        )

    def _require_open(self, verb: str) -> list[JobNote]:
        jobs = self.notes.open_jobs()
        if not jobs:
            raise click.ClickException(f"{self._output} has no batch job to {verb}. Leave out --{verb}.")
        return jobs


def _mark_of(address: str) -> str:
    """Even a digest must not tell of a password, which a URL has before its host or in its query."""
    if "://" in address:
        address = address.partition("?")[0].rpartition("@")[2]
    return short_digest(address)


def sent_batches(state: MapJob) -> list[ProviderBatch]:
    return [batch for batch in state.batches if batch.state != "planned"]
