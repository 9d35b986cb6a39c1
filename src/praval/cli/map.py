"""`praval map`."""

import asyncio
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from praval import Budget, Limits, ModelRequest, ModelRuntime
from praval.cli.jsonl import Line, Results, read_lines
from praval.cli.options import model_options, runtime_from
from praval.cli.terminal import note
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    ConfigurationError,
    PravalError,
    QuotaExceededError,
)
from praval.models import MapResult

_NO_ROW_CAN_SUCCEED = (AuthenticationError, BudgetExceededError, ConfigurationError, QuotaExceededError)
_ANSWER = ("content", "parsed", "refusal", "tool_calls", "finish_reason", "provider", "model", "usage")
_REDRAW_SECONDS = 0.2

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("map")
@click.argument("source", metavar="IN.jsonl", type=_FILE)
@click.option("-o", "--output", required=True, metavar="OUT.jsonl", type=_FILE)
@model_options
@click.option("-c", "--concurrency", type=click.IntRange(1), default=16, show_default=True)
@click.option("--rpm", type=click.IntRange(1), help="Requests per minute.")
@click.option("--tpm", type=click.IntRange(1), help="Tokens per minute.")
@click.option("--max-cost", type=float, metavar="DOLLARS", help="Stop once this much is spent.")
@click.option("--retry-errors", is_flag=True, help="Run the rows that failed earlier again.")
def command(
    source: Path,
    output: Path,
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
    budget = None if max_cost is None else Budget(cost=max_cost, scope="runtime")
    runtime = runtime_from(**model, limits=limits, budget=budget)
    with Results(source, output, retry_errors=retry_errors) as results:
        batch = _Batch(runtime, results)
        try:
            asyncio.run(batch.run(source, concurrency))
        finally:
            done = f"{results.count:,} of {results.total:,} rows are done"
            note(f"{done}, {results.failed:,} failed; {batch.spent()}.")
    if results.failed:
        raise click.ClickException(f"See `error` in {output}. To try those rows again, add --retry-errors.")


class _Batch:
    def __init__(self, runtime: ModelRuntime, results: Results) -> None:
        self._runtime, self._results = runtime, results
        self._running: dict[int, Line] = {}
        self._stopped_by: PravalError | None = None

    def spent(self, _: object = None) -> str:
        cost, tokens = self._runtime.cost, self._runtime.usage.total_tokens
        return f"{tokens:,} tokens, " + ("price unknown" if cost is None else f"${cost:.4f}")

    async def run(self, source: Path, concurrency: int) -> None:
        results, hidden = self._results, not sys.stderr.isatty()
        bar: Any = click.progressbar(
            length=results.total, show_pos=True, item_show_func=self.spent, file=sys.stderr, hidden=hidden
        )
        shown, shown_at = 0, 0.0
        with bar:
            async with (
                self._runtime,
                self._runtime.amap(self._requests(source), concurrency=concurrency, ordered=False) as answers,
            ):
                async for answer in answers:
                    self._record(self._running.pop(answer.index), answer)
                    if not hidden and time.monotonic() - shown_at > _REDRAW_SECONDS:
                        bar.update(results.count - shown)
                        shown, shown_at = results.count, time.monotonic()
            bar.update(results.count - shown)
        if self._stopped_by is not None:
            raise self._stopped_by

    def _requests(self, source: Path) -> Iterator[ModelRequest]:
        index = 0
        for line in read_lines(source):
            if self._stopped_by is not None:
                return
            if self._results.has(line):
                continue
            try:
                request = line.request()
            except PravalError as error:
                self._fail(line, error)
                continue
            self._running[index], index = line, index + 1
            yield request

    def _record(self, line: Line, answer: MapResult) -> None:
        if answer.response is not None:
            cost = answer.response.cost
            fields = answer.response.model_dump(mode="json", include=set(_ANSWER))
            self._results.add(line, fields | {"cost": None if cost is None else float(cost)})
        elif answer.error is not None and self._stops_all(answer.error):
            if self._stopped_by is None:
                note(f"Stopping at line {line.number}.")
            self._stopped_by = answer.error  # The row is left for the next run, and those in flight finish.
        elif answer.error is not None:
            self._fail(line, answer.error)

    def _stops_all(self, error: PravalError) -> bool:
        if getattr(error, "status", None) == 403 and isinstance(error, AuthenticationError):
            # If other rows got through, the key is good, and it is this row's content that is forbidden.
            return self._results.count == self._results.failed
        return isinstance(error, _NO_ROW_CAN_SUCCEED) or getattr(error, "code", None) == "connect"

    def _fail(self, line: Line, error: PravalError) -> None:
        note(f"Line {line.number}: {error}")
        self._results.add(line, {"error": {"type": type(error).__name__, "message": str(error)}})
