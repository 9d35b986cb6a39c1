"""One call of `map` with a `job=`: its rows, and what it needs of its runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio

from praval.bulk.options import JobOptions
from praval.bulk.spool import Spool
from praval.errors import PravalError
from praval.models import MapResult, ModelRequest, ModelResponse
from praval.run.assignment import Assignment, assignment_for
from praval.run.open_run import RunSettings

_ROWS_BETWEEN_CHECKPOINTS = 100


class ValidRow(NamedTuple):
    """A row with the options of the call."""

    request: ModelRequest
    assignment: Assignment


@dataclass(frozen=True, slots=True)
class JobCall:
    """`request_for` makes a request of a row as it was given, with the options of the call."""

    options: JobOptions
    rows: Spool
    settings: RunSettings
    request_for: Callable[[Any], ModelRequest]
    is_sync: bool

    def row(self, position: int) -> ValidRow:
        """Raises the row's own error if it is no request."""
        request = self.request_for(self.rows[position])
        return ValidRow(request, assignment_for(request, self.settings.tool_policy))

    def may_run_tools(self, row: ValidRow) -> bool:
        """A hook may bring tools that the request lacks."""
        return bool(row.assignment.tools or row.request.hooks or self.settings.hooks)

    def result(self, position: int, outcome: ModelResponse | PravalError) -> MapResult:
        if isinstance(outcome, PravalError):
            return MapResult(position, self.rows[position], None, outcome.with_traceback(None))
        return MapResult(position, self.rows[position], outcome, None)


async def share_the_loop(position: int) -> None:
    """For a pass over many rows that waits for nothing."""
    if position % _ROWS_BETWEEN_CHECKPOINTS == 0:
        await anyio.lowlevel.checkpoint()
