"""One model as a runtime reaches it, and the order of the policies around it."""

from collections.abc import Sequence
from dataclasses import dataclass

from praval.models import AttemptRecord, Budget, ModelRequest, Retry, Telemetry
from praval.policies.breaker import BreakerPolicy, Circuit
from praval.policies.budget import BudgetPolicy, ledger_of_a_run
from praval.policies.hedge import HedgePolicy
from praval.policies.ledger import Ledger, LedgerPolicy
from praval.policies.limits import LimitsPolicy
from praval.policies.quota.quota import Quota
from praval.policies.retry import RetryPolicy
from praval.policies.tracing import RunTrace, TracingPolicy
from praval.profiles import Explanation, Target
from praval.profiles.validation import Review
from praval.providers.adapter import BaseAdapter
from praval.providers.address import Address
from praval.providers.prepared import TurnOptions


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


@dataclass(frozen=True, slots=True)
class Setup:
    """What a runtime gives to each of its runs."""

    routes: tuple[Route, ...]
    """The model, then its fallbacks."""
    ledger: Ledger
    budget: Budget | None
    hedge_after: float | None
    telemetry: Telemetry

    def stacks(
        self, routes: Sequence[Route], spent: Sequence[AttemptRecord], trace: RunTrace | None
    ) -> dict[Route, BaseAdapter]:
        """For one run, each route's adapter in its policies. `spent` holds the run's earlier attempts."""
        budget_ledger = self.ledger
        if self.budget is not None and self.budget.scope == "run":
            budget_ledger = ledger_of_a_run(spent)
        return {route: self._stack(route, budget_ledger, trace) for route in routes}

    def _stack(self, route: Route, budget_ledger: Ledger, trace: RunTrace | None) -> BaseAdapter:
        """The policies that are configured, from the inside out. Fallback goes around all the stacks."""
        adapter = route.adapter
        if trace is not None:
            adapter = TracingPolicy(adapter, trace)
        if len(self.routes) > 1:
            adapter = BreakerPolicy(adapter, route.circuit)
        budget_keeps_our_ledger = self.budget is not None and budget_ledger is self.ledger
        if not budget_keeps_our_ledger:
            adapter = LedgerPolicy(adapter, self.ledger)
        if self.budget is not None:
            adapter = BudgetPolicy(adapter, self.budget, budget_ledger)
        adapter = LimitsPolicy(adapter, route.quota, route.retry)
        if self.hedge_after is not None:
            adapter = HedgePolicy(adapter, self.hedge_after)
        if route.retry.attempts > 1:
            adapter = RetryPolicy(adapter, route.retry)
        return adapter
