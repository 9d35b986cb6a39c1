"""`--batch`: send the rows as a map job, and collect the jobs that earlier runs have left."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import click

from praval import ModelRequest, ModelRuntime
from praval._json import dumps
from praval.cli.map.batch_notes import JobNote, JobNotes, digest_of_rows, numbers_in, ranges_of
from praval.cli.map.places import OutputFiles
from praval.cli.map.recorder import RowRecorder
from praval.cli.map.rows import Question, short_digest
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.terminal import note
from praval.errors import JobCancelledError, NotFoundError, PravalError, UnsettledBatchError
from praval.models import MapJob

HOW_TO_GO_ON = (
    "The batch job goes on at the provider. Run the same command again to collect it, or add --cancel to "
    "cancel it."
)


class BatchJobs:
    """The jobs of one output, and what a user can do to them without the input."""

    def __init__(self, runtime: ModelRuntime, files: OutputFiles) -> None:
        self._runtime = runtime
        self._output = files.output
        self._path = files.folder / "batches.json"
        self.notes = JobNotes.read(self._path)

    def save(self) -> None:
        self.notes.write(self._path)

    def is_at_the_provider(self) -> bool:
        return any(job.was_submitted for job in self.notes.open_jobs())

    def cancel(self) -> None:
        for job in self._require_open("cancel"):
            with suppress(NotFoundError):
                self._runtime.cancel_map_job(job.name)
        note("The batch job is cancelled. What it has finished is billed, and is collected once it stops.")

    def settle(self, batch_id: str) -> None:
        newest, *_ = self._require_open("settle")
        self._runtime.settle_map_job(newest.name, None if batch_id.lower() == "none" else batch_id)

    def forget(self) -> None:
        """A batch that is still running is cancelled first, since nobody could collect it."""
        count = len(self.notes.jobs)
        for job in self.notes.jobs:
            with suppress(NotFoundError):
                if not job.is_collected:
                    self._runtime.cancel_map_job(job.name)
                self._runtime.delete_map_job(job.name, force=True)
        self._path.unlink(missing_ok=True)
        note(f"Batch jobs of {self._output} that were deleted from the store: {count}.")

    def drop_unsent(self) -> None:
        """A job that was refused or stopped before its first batch binds nobody to its rows or options."""
        for job in self.notes.open_jobs():
            try:
                batches = self._runtime.map_job(job.name).batches
            except NotFoundError:
                batches = None
            if batches is None and job.was_submitted:
                raise click.ClickException(
                    f"The batch job of {self._output} is not in this store, so its rows would be paid for "
                    "again. Give the --store that it was made with, or give it up with --forget."
                )
            if any(batch.state != "planned" for batch in batches or ()):
                job.was_submitted = True
                continue
            if batches is not None:
                self._runtime.delete_map_job(job.name, force=True)
            self.notes.jobs.remove(job)
            self.save()

    def reopen(self, settings: MapSettings) -> None:
        """The answers have been lost, so those that are in the store are to be collected again."""
        for job in self.notes.jobs:
            if job.is_collected and job.marks == settings.marks:
                job.is_collected = False
        if self.notes.jobs:
            self.save()

    def require_fit(self, source: MapInput, settings: MapSettings) -> None:
        """A job can be collected only with the requests that made it."""
        for job in self.notes.open_jobs():
            cure = "to collect it, or give the job up with --forget."
            if changes := " and ".join(settings.changes_since(job.marks)):
                raise click.ClickException(
                    f"The batch job of {self._output} was made with another {changes}. Restore that {cure}"
                )
            if digest_of_rows(source, job.numbers()) != job.input_digest:
                raise click.ClickException(
                    f"The batch job of {self._output} was made of other rows. Restore {source.file} {cure}"
                )

    def _require_open(self, verb: str) -> list[JobNote]:
        jobs = self.notes.open_jobs()
        if not jobs:
            raise click.ClickException(f"{self._output} has no batch job to {verb}. Leave out --{verb}.")
        return jobs


class BatchSender:
    """Each row is noted as a job's before that job exists, so no kill can lead to a second submission."""

    def __init__(
        self, jobs: BatchJobs, source: MapInput, settings: MapSettings, recorder: RowRecorder
    ) -> None:
        self._jobs = jobs
        self._source = source
        self._settings = settings
        self._recorder = recorder
        self._results = recorder.results
        self._last_progress = ""

    def new_job(self, destination: str) -> JobNote | None:
        """One for the rows that are left, if there are any."""
        ranges = ranges_of(self._numbers_to_send())
        if not ranges:
            return None
        settings = self._settings
        digest = digest_of_rows(self._source, numbers_in(ranges))
        # The name follows from the work, so that the job is found even if all our files are lost.
        earlier_jobs = [job for job in self._jobs.notes.jobs if job.marks == settings.marks]
        identity = [digest, settings.marks, settings.max_output_tokens, destination, len(earlier_jobs)]
        job = JobNote(
            name=f"praval-map-{short_digest(dumps(identity).decode())}",
            ranges=ranges,
            input_digest=digest,
            marks=settings.marks,
            max_output_tokens=settings.max_output_tokens,
        )
        self._jobs.notes.jobs.append(job)
        self._jobs.save()
        return job

    async def collect(self, runtime: ModelRuntime, job: JobNote, poll_interval: float | None) -> None:
        """Submit what the job has yet to submit, wait for it, and write the rows that the output lacks."""
        on_progress = partial(self._show_progress, job)
        answers = runtime.amap(
            self._requests(job),
            job=job.name,
            batch=True,
            poll_interval=poll_interval,
            on_progress=on_progress,
        )
        questions = self._questions(job)
        try:
            async with answers:
                async for answer in answers:
                    question = next(questions)
                    if self._results.has(question.number) or isinstance(answer.error, JobCancelledError):
                        continue
                    if answer.response is not None:
                        self._recorder.succeed(question, answer.response)
                    elif answer.error is not None:
                        self._recorder.fail(question, answer.error)
        except UnsettledBatchError:
            raise _unsettled(await runtime.amap_job(job.name)) from None
        self._results.sync()
        job.is_collected = True
        self._jobs.save()

    def _numbers_to_send(self) -> Iterator[int]:
        """A row that is no valid request gets its error here."""
        for question in self._source.questions():
            if self._results.has(question.number):
                continue
            request = self._settings.request_for(question)
            if isinstance(request, PravalError):
                self._recorder.fail(question, request)
            else:
                yield question.number

    def _questions(self, job: JobNote) -> Iterator[Question]:
        numbers = job.numbers()
        wanted = next(numbers)
        for question in self._source.questions():
            if question.number == wanted:
                yield question
                wanted = next(numbers, 0)

    def _requests(self, job: JobNote) -> Iterator[ModelRequest]:
        settings = replace(self._settings, max_output_tokens=job.max_output_tokens)
        for question in self._questions(job):
            yield settings.request(question.fields)

    def _show_progress(self, job: JobNote, state: MapJob) -> None:
        sent = [batch for batch in state.batches if batch.state != "planned"]
        if sent and not job.was_submitted:
            job.was_submitted = True
            self._jobs.save()
        running = [batch.id for batch in sent if batch.state == "running" and batch.id]
        if not running:
            return
        if not self._last_progress:
            note("Waiting for the provider, which may take up to a day. Ctrl-C leaves the job running.")
        finished = sum(batch.finished for batch in sent)
        submitted = sum(batch.rows for batch in sent)
        progress = f"{finished:,} of {submitted:,} submitted rows are finished. Running: {', '.join(running)}"
        if progress != self._last_progress:
            self._last_progress = progress
            note(progress)


def _unsettled(state: MapJob) -> click.ClickException:
    batch = next(batch for batch in state.batches if batch.state == "sending")
    return click.ClickException(
        f"A batch of {batch.rows:,} rows was sent at {batch.submitted_at:%Y-%m-%d %H:%M} UTC, and there "
        "is no telling whether the provider made it. Look for it in the provider's console. Then run "
        "the same command once with --settle BATCH_ID, or with --settle none if there is no such batch."
    )
