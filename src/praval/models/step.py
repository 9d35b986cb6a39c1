"""One step of a run, as hooks see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from types import GenericAlias
from typing import Any, Generic, Unpack

from praval.errors import InvalidRequestError
from praval.models.costs import AttemptRecord, total
from praval.models.lender import Lender
from praval.models.request import ModelRequest, RequestChanges
from praval.models.tool_context import Deps
from praval.models.usage import Usage

_SAME_IN_EVERY_STEP = ("hooks", "run_id", "deps")


class RunningTotals:
    """The sums of a run's attempts. Each attempt is added once, however many steps ask."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._in_usage = 0
        self._cost: Decimal | None = Decimal()
        self._in_cost = 0

    def usage_of(self, attempts: Sequence[AttemptRecord]) -> Usage:
        if len(attempts) < self._in_usage:  # A step that was kept is read after later ones.
            return RunningTotals().usage_of(attempts)
        self._usage = Usage.sum([self._usage, *(attempt.usage for attempt in attempts[self._in_usage :])])
        self._in_usage = len(attempts)
        return self._usage

    def cost_of(self, attempts: Sequence[AttemptRecord]) -> Decimal | None:
        if len(attempts) < self._in_cost:
            return RunningTotals().cost_of(attempts)
        self._cost = total([self._cost, *(attempt.cost for attempt in attempts[self._in_cost :])])
        self._in_cost = len(attempts)
        return self._cost


class StepChanges(RequestChanges, total=False):
    """The keywords of `Step.replace`."""

    model: Lender | None


@dataclass(frozen=True, slots=True)
class Step(Generic[Deps]):
    """One request of a run to the model. `Step[Warehouse]` tells a type checker what `deps` is.

    Example:
        ```python
        def before_step(self, step: Step) -> Step | None:
            if step.number > 3:
                return step.replace(tools=[search], model=cheap_runtime)
        ```
    """

    number: int
    """It counts from 1, and goes on across a pause. A turn that is asked for again is a new step."""
    request: ModelRequest = field(repr=False)
    """What will be sent, with the whole conversation as the model is shown it. The run's tools stand in it
    as `ToolSpec`s, which still mean those tools if you give them to `replace`."""
    model: Lender | None = None
    """The runtime whose model is asked, if an earlier hook has chosen one."""
    attempts: Sequence[AttemptRecord] = field(default=(), repr=False)
    """Every request that the run has sent so far."""
    _totals: RunningTotals = field(default_factory=RunningTotals, repr=False, compare=False)

    def __class_getitem__(cls, deps: Any) -> GenericAlias:
        return GenericAlias(cls, deps)  # As for `ToolContext`.

    @property
    def usage(self) -> Usage:
        """The tokens that the run has used so far."""
        return self._totals.usage_of(self.attempts)

    @property
    def cost(self) -> Decimal | None:
        """The US dollars that the run has used so far, or `None` if a price is unknown."""
        return self._totals.cost_of(self.attempts)

    @property
    def deps(self) -> Deps:
        """The request's `deps`."""
        deps: Deps = self.request.deps
        return deps

    def replace(self, /, **changes: Unpack[StepChanges]) -> "Step[Deps]":
        """Make a copy for `before_step` to return. It changes this step only, and never the history.

        Args:
            **changes: `messages`, or any of `RequestOptions` but `hooks`, `run_id` and `deps`. `model`
                is a `ModelRuntime`, which lends its model and fallbacks, and never its tenant, budget or
                store.

        Returns:
            The changed step.

        Raises:
            InvalidRequestError: A field is unknown, has a wrong value, or cannot differ between steps.

        Example:
            ```python
            reading_only = step.replace(tools=[spec for spec in step.request.tools if spec.name != "write"])
            ```
        """
        fields: dict[str, Any] = dict(changes)
        for name in _SAME_IN_EVERY_STEP:
            if name in fields:
                raise InvalidRequestError(f"A step cannot change `{name}`. Set it for the whole run.")
        model = fields.pop("model", self.model)
        if model is not None and not hasattr(model, "assembly"):
            raise InvalidRequestError(
                f"A step's model is a ModelRuntime, not {type(model).__name__}. Make one with "
                "runtime.with_options(model=...)."
            )
        request = self.request.replace(**fields) if fields else self.request
        return Step(self.number, request, model, self.attempts, self._totals)
