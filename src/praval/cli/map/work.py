"""One run of `praval map`, from the files as earlier runs left them to the files as this one leaves them."""

import asyncio
import signal
from collections.abc import Awaitable
from dataclasses import dataclass
from decimal import ROUND_UP, Decimal

import click

from praval import Budget, ModelRuntime
from praval.cli.map.batch_jobs import BatchJobs
from praval.cli.map.batches import BatchSender
from praval.cli.map.direct import DirectSender
from praval.cli.map.estimate import DryRun
from praval.cli.map.places import OutputFiles
from praval.cli.map.recorder import RowRecorder
from praval.cli.map.results import Results
from praval.cli.map.settings import MapSettings
from praval.cli.map.source import MapInput
from praval.cli.map.table_output import OutputTable
from praval.cli.terminal import note
from praval.errors import BudgetExceededError, ConfigurationError
from praval.policies.budget import NO_KNOWN_PRICE

_SMALLEST_RAISE = Decimal("0.0001")


@dataclass(frozen=True, slots=True, kw_only=True)
class RunChoices:
    """The options that say how the rows are sent and written, and not what is asked."""

    concurrency: int
    max_cost: float | None
    retry_errors: bool
    mix: bool
    batch: bool
    cancel: bool
    settle: str | None
    poll_interval: float | None
    decimal_comma: bool

    def money_left(self, spent: Decimal) -> Decimal | None:
        if self.max_cost is None:
            return None
        return max(Decimal(str(self.max_cost)) - spent, Decimal())


class MapRun:
    """Making it reads the output and refuses one that does not fit. It changes nothing."""

    def __init__(
        self,
        runtime: ModelRuntime,
        source: MapInput,
        files: OutputFiles,
        settings: MapSettings,
        choices: RunChoices,
    ) -> None:
        self._runtime = runtime
        self._source = source
        self._files = files
        self._settings = settings
        self._choices = choices
        self._table: OutputTable | None = None
        if files.is_table:
            self._table = OutputTable(source, files, settings, decimal_comma=choices.decimal_comma)
            self._table.require_ours()
        self._results = Results(source, files, settings, retry_errors=choices.retry_errors, mix=choices.mix)
        self._recorder = RowRecorder(self._results, is_plain_jsonl=source.is_plain_jsonl)
        self._jobs = BatchJobs(runtime, files)
        self._was_stopped = False

    def estimate(self) -> None:
        """For the rows that no run has answered or submitted."""
        results = self._results
        submitted: set[int] = set()
        for job in self._jobs.notes.jobs:
            will_be_collected = not job.is_collected or (results.is_new and job.has_answers)
            if job.was_submitted and will_be_collected and job.marks == self._settings.marks:
                submitted.update(job.numbers())
        left = (
            question
            for question in self._source.questions()
            if not results.has(question.number) and question.number not in submitted
        )
        if any(job.was_submitted for job in self._jobs.notes.open_jobs()):
            note("A batch job is open. This estimate leaves out any rows that it has yet to submit.")
        money_left = self._choices.money_left(results.cost_of_all_runs)
        dry_run = DryRun(self._runtime, self._settings, money_left, batch=self._choices.batch)
        dry_run.report(left, results.total)

    def run(self) -> None:
        """Raises unless every row has its answer."""
        results = self._results
        self._take_up_jobs()
        if results.is_new and self._files.output.suffix.lower() == ".json":
            note(f"{self._files.output} gets one JSON object to a line, and is no array.")
        if self._choices.max_cost is not None and results.unpriced:
            note(f"{results.unpriced:,} earlier rows have no known price, so --max-cost cannot count them.")
        with results.writing():
            try:
                self._answer_in_a_loop()
            finally:
                self._finish()
        is_whole = results.done == results.total
        if not is_whole:
            note("The other rows were cancelled. To send them, run the command again, without --cancel.")
        if results.failed:
            raise click.ClickException(
                f"See `error` in {self._files.output}. To try those rows again, correct any that are empty "
                "or invalid, and add --retry-errors."
            )
        if not is_whole and not self._choices.cancel:
            raise click.exceptions.Exit(1)

    def _take_up_jobs(self) -> None:
        jobs = self._jobs
        if self._results.is_new:
            jobs.reopen(self._settings)
        jobs.take_up(self._source, self._settings, batch=self._choices.batch)

    def _answer_in_a_loop(self) -> None:
        try:
            with self._jobs.explained():
                asyncio.run(_until_terminated(self._answer()))
        except KeyboardInterrupt:
            self._was_stopped = True
            raise
        except asyncio.CancelledError:
            self._was_stopped = True
            raise click.exceptions.Exit(128 + signal.SIGTERM) from None
        except ConfigurationError as error:
            if NO_KNOWN_PRICE in str(error):
                note("For --max-cost, give the model a `price` in a profile of the --config file.")
            raise
        except BudgetExceededError as error:
            if error.batch_cost is not None:
                raise click.ClickException(self._shortfall(error.batch_cost)) from None
            if self._runtime.cost is None:
                raise  # It is not used up but unknown, which the error itself explains.
            message = f"--max-cost {self._choices.max_cost:g} is used up. Raise it to go on."
            raise click.ClickException(message) from None

    def _shortfall(self, needed: Decimal) -> str:
        enough = (self._results.cost_of_all_runs + needed).quantize(_SMALLEST_RAISE, ROUND_UP)
        # A job that has begun keeps its token limit.
        first = "--cancel the job and then " if self._jobs.notes.open_jobs()[0].was_submitted else ""
        return (
            f"--max-cost {self._choices.max_cost:g} does not cover the most that the next batch could cost, "
            f"with every answer at its longest. Raise it to at least {enough.normalize():f}. To need less, "
            f"{first}set a low --max-output-tokens."
        )

    async def _answer(self) -> None:
        choices = self._choices
        batches = BatchSender(self._jobs, self._source, self._settings, self._recorder)
        async with self._runtime:
            # With or without --batch, since these rows are paid for.
            for job in self._jobs.notes.open_jobs():
                await batches.collect(self._within_budget(), job, choices.poll_interval)
            if choices.cancel or batches.met_a_cancel:
                return
            if not choices.batch:
                sender = DirectSender(self._within_budget(), self._settings, self._recorder)
                await sender.run(self._source.questions(), choices.concurrency)
            elif new_job := batches.new_job(self._runtime):
                await batches.collect(self._within_budget(), new_job, choices.poll_interval)

    def _within_budget(self) -> ModelRuntime:
        """A runtime that counts its own cost. `--max-cost` is for all the runs on one output together."""
        left = self._choices.money_left(self._results.cost_of_all_runs)
        budget = None if left is None else Budget(cost=left, scope="runtime")
        return self._runtime.with_options(budget=budget)

    def _finish(self) -> None:
        """However the run ends, say how far it came, and bring the table up to date."""
        results = self._results
        progress = f"{results.done:,} of {results.total:,} rows are done"
        note(f"{progress}, {results.failed:,} failed; {self._recorder.spent()}.")
        if self._jobs.has_a_batch_out():
            note(
                "The batch job is left with the provider. Run the same command again to collect it, or add "
                "--cancel to cancel it."
            )
        elif self._was_stopped:
            note("Run the same command again to go on.")
        has_news = results.done > 0 or results.total == 0
        if self._table is not None and has_news:
            self._table.write(results)


async def _until_terminated(work: Awaitable[None]) -> None:
    """SIGTERM cancels the work, as Ctrl-C does, so that what it has cost can be written down."""
    loop = asyncio.get_running_loop()
    task = asyncio.current_task()
    assert task is not None
    earlier_handler = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
    try:
        await work
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
