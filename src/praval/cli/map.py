"""`praval map`."""

import asyncio
import math
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from praval import Budget, Limits, ModelRequest, ModelRuntime, WebSearch
from praval.cli.jsonl import Line, read_lines
from praval.cli.options import model_options, runtime_from, search_option, web_search_on
from praval.cli.results import Results
from praval.cli.terminal import note
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    ConfigurationError,
    PravalError,
    ProviderError,
    QuotaExceededError,
)
from praval.models import MapResult, ModelResponse
from praval.policies.budget import NO_KNOWN_PRICE
from praval.runtime.mapping import as_row_error
from praval.wire import extras

_NO_ROW_CAN_SUCCEED = (AuthenticationError, BudgetExceededError, ConfigurationError)
_ANSWER_FIELDS = {"content", "parsed", "refusal", "tool_calls", "finish_reason", "provider", "model", "usage"}
_REDRAW_SECONDS = 0.2
_MOST_DOUBTFUL_ROWS = 10

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("map")
@click.argument("source", metavar="IN.jsonl", type=_FILE)
@click.option("-o", "--output", required=True, metavar="OUT.jsonl", type=_FILE)
@model_options
@search_option
@click.option("-c", "--concurrency", type=click.IntRange(1), default=16, show_default=True)
@click.option("--rpm", type=click.IntRange(1), help="Requests per minute.")
@click.option("--tpm", type=click.IntRange(1), help="Tokens per minute.")
@click.option("--max-cost", type=float, metavar="DOLLARS", help="Stop once all runs have spent this.")
@click.option("--retry-errors", is_flag=True, help="Run the rows that failed earlier again.")
def command(
    source: Path,
    output: Path,
    search: bool,
    concurrency: int,
    rpm: int | None,
    tpm: int | None,
    max_cost: float | None,
    retry_errors: bool,
    **model: Any,
) -> None:
    """Answer each line of IN.jsonl. Run the same command again to go on where it stopped.

    A line is a JSON string, or an object with `prompt` or `messages`, any request fields, and an `id`.
    """
    limits = Limits(rpm, tpm) if rpm or tpm else None
    with Results(source, output, retry_errors=retry_errors) as results:
        runtime = runtime_from(**model, limits=limits, budget=_budget_left(max_cost, results))
        web_search = web_search_on(runtime) if search else None
        results.begin()
        mapper = _Mapper(runtime, results, web_search)
        try:
            asyncio.run(_until_terminated(mapper.run(source, concurrency)))
        except asyncio.CancelledError:
            raise click.exceptions.Exit(128 + signal.SIGTERM) from None
        except ConfigurationError as error:
            if NO_KNOWN_PRICE in str(error):
                note("For --max-cost, give the model a `price` in a profile of the --config file.")
            raise
        except BudgetExceededError:
            if runtime.cost is None:
                raise  # It is not used up but unknown, which the error itself explains.
            raise click.ClickException(f"--max-cost {max_cost:g} is used up. Raise it to go on.") from None
        finally:
            results.end(runtime.cost)
            progress = f"{results.done:,} of {results.total:,} rows are done"
            note(f"{progress}, {results.failed:,} failed; {mapper.spent()}.")
    if results.failed:
        raise click.ClickException(f"See `error` in {output}. To try those rows again, add --retry-errors.")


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


def _budget_left(max_cost: float | None, results: Results) -> Budget | None:
    """`--max-cost` is for all the runs on one output together."""
    if max_cost is None:
        return None
    if max_cost < 0 or math.isnan(max_cost):
        raise click.UsageError("--max-cost must be zero or more.")
    if results.unpriced:
        note(f"{results.unpriced:,} earlier rows have no known price, so --max-cost cannot count them.")
    left = Decimal(str(max_cost)) - results.earlier_cost
    return Budget(cost=max(left, Decimal()), scope="runtime")


@contextmanager
def _progress_bar(results: Results, spent: Callable[[], str]) -> Iterator[Callable[[], None]]:
    """Show a bar if standard error is a terminal. Gives the function to call after each row."""
    is_shown = sys.stderr.isatty()
    bar: Any = click.progressbar(
        length=results.total,
        show_pos=True,
        item_show_func=lambda _: spent(),
        file=sys.stderr,
        hidden=not is_shown,
    )
    drawn_rows = 0
    drawn_at = 0.0

    def redraw() -> None:
        nonlocal drawn_rows, drawn_at
        # Rows can finish far faster than a terminal can draw.
        if is_shown and time.monotonic() - drawn_at > _REDRAW_SECONDS:
            bar.update(results.done - drawn_rows)
            drawn_rows = results.done
            drawn_at = time.monotonic()

    with bar:
        yield redraw
        bar.update(results.done - drawn_rows)


class _Mapper:
    """Sends the lines that have no row yet, and decides what each failure means.

    A failure that is the line's own becomes its row. One that any line would meet, such as a wrong key,
    stops the command and writes no row, so that the next run sends the line again.
    """

    def __init__(self, runtime: ModelRuntime, results: Results, web_search: WebSearch | None) -> None:
        self._runtime = runtime
        self._web_search = web_search
        self._results = results
        self._lines_in_flight: dict[int, Line] = {}
        """By the index that `amap` gives to each request."""
        self._stopped_by: PravalError | None = None
        self._doubtful: list[tuple[Line, PravalError]] = []
        """Lines that got a 403 before any had succeeded. Either they are forbidden, or the key is."""
        self._unaffordable: PravalError | None = None
        """The latest error that said that the account has no credit."""
        self._unaffordable_since_success = 0

    def spent(self) -> str:
        """What has been used so far, in words."""
        cost = self._runtime.cost
        tokens = self._runtime.usage.total_tokens
        if cost is None:
            return f"{tokens:,} tokens, price unknown"
        text = f"{tokens:,} tokens, ${cost:.4f}"
        if earlier_cost := self._results.earlier_cost:
            text += f", ${cost + earlier_cost:.4f} with earlier runs"
        return text

    async def run(self, source: Path, concurrency: int) -> None:
        """Raises the error that left lines without a row, if there is one."""
        requests = self._requests(source)
        with _progress_bar(self._results, self.spent) as redraw:
            async with (
                self._runtime,
                self._runtime.amap(requests, concurrency=concurrency, ordered=False) as answers,
            ):
                async for answer in answers:
                    self._record(self._lines_in_flight.pop(answer.index), answer)
                    redraw()
        if self._stopped_by is not None:
            raise self._stopped_by
        if self._doubtful:
            _, first_error = self._doubtful[0]
            raise first_error
        if self._unaffordable is not None:
            raise self._unaffordable

    def _requests(self, source: Path) -> Iterator[ModelRequest]:
        """Read as `amap` asks for more, so that the input is never all in memory."""
        index = 0
        for line in read_lines(source):
            if self._stopped_by is not None:
                return
            if self._results.has(line):
                continue
            try:
                request = line.request()
            except Exception as error:
                self._fail(line, as_row_error(error))
                continue
            if self._web_search is not None:
                request = request.model_copy(update={"tools": [*request.tools, self._web_search]})
            self._lines_in_flight[index] = line
            index += 1
            yield request

    def _record(self, line: Line, answer: MapResult) -> None:
        error = answer.error
        if answer.response is not None:
            self._succeed(line, answer.response)
        elif isinstance(error, AuthenticationError) and error.status == 403:
            self._forbid(line, error)
        elif isinstance(error, QuotaExceededError):
            self._put_off(line, error)
        elif error is not None and _stops_all(error, answer.request):
            self._stop(line, error)
        elif error is not None:
            self._fail(line, error)

    def _succeed(self, line: Line, response: ModelResponse) -> None:
        try:
            # Media is inside the row, so that no kill can leave one without the other.
            given = {name for name in extras.NAMES if getattr(response, name)}
            fields = response.model_dump(mode="json", include=_ANSWER_FIELDS | given)
            self._results.add(line, fields, response.cost)
        except ValueError as problem:
            error = PravalError(f"The answer cannot be written as JSON ({problem}).")
            error.partial = response
            self._fail(line, error)
        self._unaffordable_since_success = 0
        # The key works, so the lines that were in doubt are themselves forbidden.
        for forbidden_line, its_error in self._doubtful:
            self._fail(forbidden_line, its_error)
        self._doubtful.clear()

    def _forbid(self, line: Line, error: PravalError) -> None:
        """A 403 may be moderation's answer to one line, or may mean that the key is not allowed at all."""
        key_is_good = self._results.done > self._results.failed
        if key_is_good:
            self._fail(line, error)
            return
        self._doubtful.append((line, error))
        if len(self._doubtful) >= _MOST_DOUBTFUL_ROWS:
            self._stop(line, error)

    def _put_off(self, line: Line, error: PravalError) -> None:
        """The row is left for the next run. The credit may be too little for it alone, so others go on."""
        self._unaffordable = error
        self._unaffordable_since_success += 1
        if self._unaffordable_since_success >= _MOST_DOUBTFUL_ROWS:
            self._stop(line, error)

    def _stop(self, line: Line, error: PravalError) -> None:
        """The row is left for the next run, and those in flight finish."""
        if self._stopped_by is None:
            note(f"Stopping at line {line.number}.")
        self._stopped_by = error

    def _fail(self, line: Line, error: PravalError) -> None:
        """The error becomes the line's row."""
        note(f"Line {line.number}: {error}")
        cost = Decimal() if error.partial is None else error.partial.cost
        self._results.add(line, {"error": {"type": type(error).__name__, "message": str(error)}}, cost)


def _stops_all(error: PravalError, request: ModelRequest) -> bool:
    """Whether every other line would fail in the same way."""
    if isinstance(error, ConfigurationError) and "price" in (request.capabilities or {}):
        return False  # The line has taken away the price that the budget needs.
    cannot_connect = isinstance(error, ProviderError) and error.code == "connect"
    return cannot_connect or isinstance(error, _NO_ROW_CAN_SUCCEED)
