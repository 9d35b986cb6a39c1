"""`--batch`: send the rows as a map job, and collect the jobs that earlier runs have left."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from praval import ModelRequest, ModelRuntime
from praval._json import dumps
from praval.cli.map.batch_jobs import BatchJobs, sent_batches
from praval.cli.map.batch_notes import JobNote, digest_of_rows, numbers_in, ranges_of
from praval.cli.map.recorder import RowRecorder
from praval.cli.map.rows import RowQuestion, short_digest
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.terminal import note
from praval.errors import InvalidRequestError, JobCancelledError, PravalError
from praval.models import MapJob, MapResult
from praval.runtime.errands import batch_api_of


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
        self.met_a_cancel = False
        """Some rows of a job were cancelled, here or elsewhere. This run must not send them again."""

    def new_job(self, runtime: ModelRuntime) -> JobNote | None:
        """One for the rows that are left, if there are any."""
        ranges = ranges_of(self._numbers_to_send(runtime))
        if not ranges:
            return None
        settings = self._settings
        digest = digest_of_rows(self._source, numbers_in(ranges))
        # The name follows from the work, so that the job is found even if all our files are lost.
        earlier_jobs = [job for job in self._jobs.notes.jobs if job.marks == settings.marks]
        destination = runtime.assembly.route.destination
        identity = [digest, settings.marks, settings.max_output_tokens, destination, len(earlier_jobs)]
        job = JobNote(
            name=f"praval-map-{short_digest(dumps(identity).decode())}",
            ranges=ranges,
            input_digest=digest,
            marks=settings.marks,
            max_output_tokens=settings.max_output_tokens,
            store=self._jobs.store,
        )
        self._jobs.state_of(job)  # A store that cannot be opened must fail before the note binds us to it.
        self._jobs.notes.jobs.append(job)
        self._jobs.save()
        return job

    async def collect(self, runtime: ModelRuntime, job: JobNote, poll_interval: float | None) -> None:
        """Submit what the job has yet to submit, wait for it, and write the rows that the output lacks."""
        note(self._opening_words(job))
        if job.max_output_tokens != self._settings.max_output_tokens:
            note("That job keeps the --max-output-tokens that it was made with. To change it, see --cancel.")
        on_progress = partial(self._show_progress, job)
        answers = runtime.amap(
            self._requests(job),
            job=job.name,
            batch=True,
            poll_interval=poll_interval,
            on_progress=on_progress,
        )
        questions = self._questions(job)
        async with answers:
            async for answer in answers:
                question = next(questions)
                self._record(question, answer)
                if answer.response is not None and self._recorder.ended_as_asked(question, answer.response):
                    job.has_answers = True
        self._results.sync()
        job.is_collected = True
        self._jobs.save()

    def _opening_words(self, job: JobNote) -> str:
        state = self._jobs.state_of(job)
        if state is None or not sent_batches(state):
            return f"Preparing a batch job. Rows: {sum(1 for _ in job.numbers()):,}."
        return (
            f"Going on with the batch job of {state.created_at:%Y-%m-%d %H:%M} UTC, whose rows are paid for "
            "only once. To give it up, see --forget."
        )

    def _record(self, question: RowQuestion, answer: MapResult) -> None:
        if self._results.has(question.number):
            return
        if isinstance(answer.error, JobCancelledError):
            self.met_a_cancel = True
        elif answer.error is not None and self._results.is_retried(question.number):
            return  # An earlier run has written this error, and counted its cost.
        elif answer.error is not None:
            self._recorder.fail(question, answer.error)
        elif answer.response is not None:
            self._recorder.succeed(question, answer.response)

    def _numbers_to_send(self, runtime: ModelRuntime) -> Iterator[int]:
        """A row that is no valid request, or that the model cannot take, gets its error here.

        A job would judge it again in each run, and could pay for it when the output has that row already.
        """
        api = batch_api_of(runtime.assembly.setup)
        for question in self._source.questions():
            if self._results.has(question.number):
                continue
            request = self._settings.request_for(question)
            if isinstance(request, PravalError):
                self._recorder.fail(question, request)
                continue
            try:
                api.prepare(runtime.runs.first_request(request, {}))
            except InvalidRequestError as error:
                self._recorder.fail(question, error)
            else:
                yield question.number

    def _questions(self, job: JobNote) -> Iterator[RowQuestion]:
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
        sent = sent_batches(state)
        if not job.was_submitted and any(batch.id for batch in sent):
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
