"""One model as a runtime reaches it, and the order of the policies around it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from praval.models import AttemptRecord, Budget, ModelRequest, Retry, Telemetry
from praval.policies.breaker import BreakerPolicy, Circuit
from praval.policies.budget import BudgetPolicy, ContinuationBudget, ledger_of_a_run
from praval.policies.hedge import HedgePolicy
from praval.policies.ledger import Ledger
from praval.policies.limits import LimitsPolicy
from praval.policies.quota.quota import Quota
from praval.policies.retry import RetryPolicy
from praval.policies.tracing import RunTrace, TracingPolicy
from praval.profiles import Explanation, Target
from praval.profiles.validation import Review
from praval.providers.adapter import BaseAdapter
from praval.providers.address import Address
from praval.providers.attempt import Tally
from praval.providers.prepared import TurnOptions
from praval.providers.wrapper_bridge import WrapperBridge


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """A model's adapter, with the settings and the state of its policies, which outlive each run."""

    adapter: BaseAdapter
    retry: Retry
    quota: Quota
    circuit: Circuit

    @property
    def profile(self) -> Explanation:
        return self.adapter.info.profile

    @property
    def target(self) -> Target:
        return self.adapter.info.profile.target

    def review(self, request: ModelRequest, *, stream: bool) -> Review:
        return self.adapter.review(request, TurnOptions(stream))

    @property
    def destination(self) -> str:
        """Who gets the requests, without credentials. It may still hold a secret, so it is never shown."""
        return self.adapter.info.destination

    @property
    def local_address(self) -> Address | None:
        """That of a model server on this machine that is sent no credentials."""
        endpoint = self.adapter.info.endpoint
        return endpoint.address if endpoint and endpoint.is_local_and_anonymous else None


class Setup:
    """The model's side of a runtime, which builds each stack. `routes` has the model, then its fallbacks."""

    def __init__(
        self,
        routes: tuple[Route, ...],
        budget: Budget | None,
        hedge_after: float | None,
        telemetry: Telemetry,
    ) -> None:
        self.routes = routes
        self.budget = budget
        self.hedge_after = hedge_after
        self.telemetry = telemetry
        self.ledger = Ledger()
        """Every attempt of the runtime. Whoever reads from the top of a stack adds those that it has seen."""
        self._shared_spending = Ledger()
        self._shared_stacks = self._new_stacks(self._shared_spending, None)

    def stacks(self, spent: Sequence[AttemptRecord], trace: RunTrace | None) -> Mapping[Route, BaseAdapter]:
        """For one run, each route's adapter in its policies. `spent` holds the run's earlier attempts."""
        spending = self._spending(spent)
        if trace is None and spending is self._shared_spending:
            return self._shared_stacks  # Nothing in them is the run's own.
        return self._new_stacks(spending, trace)

    def stack_for_jobs(self, route: Route, trace: RunTrace | None) -> BaseAdapter:
        """A job is silent until it is whole, so a hedge that suits a first token would pay for most twice."""
        return self._stack(route, self._spending(()), trace, hedge_after=None)

    def _spending(self, spent: Sequence[AttemptRecord]) -> Ledger:
        """What the budget is held against."""
        if self.budget is not None and self.budget.scope == "run":
            return ledger_of_a_run(spent)
        return self._shared_spending

    def _new_stacks(self, spending: Ledger, trace: RunTrace | None) -> dict[Route, BaseAdapter]:
        return {route: self._stack(route, spending, trace, self.hedge_after) for route in self.routes}

    def _stack(
        self, route: Route, spending: Ledger, trace: RunTrace | None, hedge_after: float | None
    ) -> BaseAdapter:
        """The policies that are configured, from the inside out. Fallback goes around all the stacks."""
        adapter = route.adapter
        if isinstance(adapter, WrapperBridge):
            adapter = adapter.going_on_through(partial(self._stack_below_a_wrapper, route, spending))
        if trace is not None:
            adapter = TracingPolicy(adapter, trace)
        if len(self.routes) > 1:
            adapter = BreakerPolicy(adapter, route.circuit)
        if self.budget is not None:
            adapter = BudgetPolicy(adapter, self.budget, spending)
        adapter = LimitsPolicy(adapter, route.quota, route.retry)  # With no limits, it still learns a pace.
        if hedge_after is not None:
            adapter = HedgePolicy(adapter, hedge_after)
        if route.retry.attempts > 1:
            adapter = RetryPolicy(adapter, route.retry)
        return adapter

    def _stack_below_a_wrapper(
        self, route: Route, spending: Ledger, adapter: BaseAdapter, uncounted: Tally
    ) -> BaseAdapter:
        """For a continuation. It has no limits, since it would wait for the slot that its own turn holds."""
        if self.budget is not None:
            adapter = ContinuationBudget(adapter, self.budget, spending, uncounted)
        return RetryPolicy(adapter, route.retry)
