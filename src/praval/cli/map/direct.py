"""Send the rows one by one, several at a time."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import click

from praval import ModelRequest, ModelRuntime
from praval.cli.map.recorder import RowRecorder
from praval.cli.map.rows import RowQuestion
from praval.cli.map.settings import MapSettings
from praval.cli.terminal import note
from praval.errors import (
    AuthenticationError,
    BudgetExceededError,
    CacheError,
    ConfigurationError,
    PravalError,
    ProviderError,
    QuotaExceededError,
)
from praval.models import MapResult, ModelResponse

_NO_ROW_CAN_SUCCEED = (AuthenticationError, BudgetExceededError, CacheError, ConfigurationError)
_REDRAW_SECONDS = 0.2
_BAR_WIDTH = 16
"""With its figures the line stays under 70 columns. One that wraps is not drawn over, but added again."""
_MOST_DOUBTFUL_ROWS = 10


class DirectSender:
    """Sends the questions that have no row yet, and decides what each failure means.

    A failure that is the question's own becomes its row. One that any would meet, such as a wrong key,
    stops the command and writes no row, so that the next run sends the question again.
    """

    def __init__(self, runtime: ModelRuntime, settings: MapSettings, recorder: RowRecorder) -> None:
        self._runtime = runtime
        self._settings = settings
        self._recorder = recorder
        self._results = recorder.results
        self._in_flight: dict[int, RowQuestion] = {}
        """By the index that `amap` gives to each request."""
        self._stopped_by: PravalError | None = None
        self._doubtful: list[tuple[RowQuestion, PravalError]] = []
        """Those that got a 403 or a 404 before any had succeeded. The fault may be theirs, or everyone's."""
        self._unaffordable: PravalError | None = None
        """The latest error that said that the account has no credit."""
        self._unaffordable_since_success = 0

    async def run(self, questions: Iterable[RowQuestion], concurrency: int) -> None:
        """Raises the error that left questions without a row, if there is one."""
        cost_before = self._results.new_cost
        try:
            await self._send(self._requests(questions), concurrency)
        finally:
            if (cost := self._runtime.cost) is not None:
                cost_of_rows = self._results.new_cost - cost_before
                self._results.add_cost(cost - cost_of_rows)
        if self._stopped_by is not None:
            raise self._stopped_by
        if self._doubtful:
            _, first_error = self._doubtful[0]
            raise first_error
        if self._unaffordable is not None:
            raise self._unaffordable

    async def _send(self, requests: Iterator[ModelRequest], concurrency: int) -> None:
        with _progress_bar(self._recorder) as redraw:
            async with self._runtime.amap(requests, concurrency=concurrency, ordered=False) as answers:
                async for answer in answers:
                    self._record(self._in_flight.pop(answer.index), answer)
                    redraw()

    def _requests(self, questions: Iterable[RowQuestion]) -> Iterator[ModelRequest]:
        """Read as `amap` asks for more, so that the input is never all in memory."""
        index = 0
        for question in questions:
            if self._stopped_by is not None:
                return
            if self._results.has(question.number):
                continue
            request = self._settings.request_for(question)
            if isinstance(request, PravalError):
                self._recorder.fail(question, request)
                continue
            self._in_flight[index] = question
            index += 1
            yield request

    def _record(self, question: RowQuestion, answer: MapResult) -> None:
        error = answer.error
        if answer.response is not None:
            self._succeed(question, answer.response)
        elif isinstance(error, ProviderError) and _is_doubtful(error):
            self._doubt(question, error)
        elif isinstance(error, QuotaExceededError):
            self._put_off(question, error)
        elif error is not None and _stops_all(error, answer.request):
            self._stop(question, error)
        elif error is not None:
            self._recorder.fail(question, error)

    def _succeed(self, question: RowQuestion, response: ModelResponse) -> None:
        self._recorder.succeed(question, response)
        self._unaffordable_since_success = 0
        # The key and the model work, so the questions that were in doubt are themselves at fault.
        for doubtful, its_error in self._doubtful:
            self._recorder.fail(doubtful, its_error)
        self._doubtful.clear()

    def _doubt(self, question: RowQuestion, error: PravalError) -> None:
        some_row_has_succeeded = self._results.done > self._results.failed
        if some_row_has_succeeded:
            self._recorder.fail(question, error)
            return
        self._doubtful.append((question, error))
        if len(self._doubtful) >= _MOST_DOUBTFUL_ROWS:
            self._stop(question, error)

    def _put_off(self, question: RowQuestion, error: PravalError) -> None:
        """The row is left for the next run. The credit may be too little for it alone, so others go on."""
        self._unaffordable = error
        self._unaffordable_since_success += 1
        if self._unaffordable_since_success >= _MOST_DOUBTFUL_ROWS:
            self._stop(question, error)

    def _stop(self, question: RowQuestion, error: PravalError) -> None:
        """The row is left for the next run, and those in flight finish."""
        if self._stopped_by is None:
            note(f"Stopping at {question.place.lower()}.")
        self._stopped_by = error


def _is_doubtful(error: ProviderError) -> bool:
    """A 403 may be for one row's content or for the key, and a 404 for one row's file or for the model."""
    if isinstance(error, AuthenticationError):
        return error.status == HTTPStatus.FORBIDDEN
    return error.status == HTTPStatus.NOT_FOUND


def _stops_all(error: PravalError, request: ModelRequest) -> bool:
    """Whether every other row would fail in the same way."""
    if isinstance(error, ConfigurationError) and "price" in (request.capabilities or {}):
        return False  # The row has taken away the price that the budget needs.
    cannot_connect = isinstance(error, ProviderError) and error.code == "connect"
    return cannot_connect or isinstance(error, _NO_ROW_CAN_SUCCEED)


@contextmanager
def _progress_bar(recorder: RowRecorder) -> Iterator[Callable[[], None]]:
    """Show a bar if standard error is a terminal. Gives the function to call after each row."""
    results = recorder.results
    is_shown = sys.stderr.isatty()
    bar: Any = click.progressbar(
        length=results.total,
        show_pos=True,
        show_eta=results.done == 0,  # It would take the rows of earlier runs for this one's speed.
        width=_BAR_WIDTH,
        item_show_func=lambda _: recorder.cost_so_far(),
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

    redraw()  # A run that goes on begins at the rows that are done.
    with bar:
        yield redraw
        bar.update(results.done - drawn_rows)
