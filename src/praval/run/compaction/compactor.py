"""Decides when a run is compacted, and does it."""

from collections.abc import Callable

from praval.errors import ContextWindowError
from praval.models import Compaction, ModelRequest, ModelResponse
from praval.models.lender import Lender
from praval.policies.route import Route
from praval.run.journal import Journal
from praval.run.model_turns import Batches, ModelTurns


class Compactor:
    """`side_turns` gives a way to ask the run's own model, or another, under the run's budgets and trace."""

    def __init__(
        self, settings: Compaction, journal: Journal, side_turns: Callable[[Lender | None], ModelTurns]
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._side_turns = side_turns

    async def before_step(self, request: ModelRequest, route: Route) -> Batches:
        """`request` has the whole history."""
        yield []

    async def after_overflow(self, error: ContextWindowError, request: ModelRequest, route: Route) -> Batches:
        """Make the next try shorter, or raise `error`."""
        yield []
        raise error

    def after_step(
        self, answer: ModelResponse, sent: ModelRequest, route: Route, *, was_cut_by_own_limit: bool
    ) -> None:
        """Learn from an answer. Raises `ContextWindowError` if it shows that `sent` did not fit."""
