"""One model as a runtime reaches it, and the order of the policies around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from praval.models import Budget, ModelRequest, Retry, Telemetry
from praval.policies.breaker import BreakerPolicy, Circuit
from praval.policies.budget import Account, BudgetPolicy
from praval.policies.budget.in_memory import MemoryAccount
from praval.policies.budget.policy import Corridor
from praval.policies.budget.stored import Book
from praval.policies.hedge import HedgePolicy
from praval.policies.ledger import RuntimeLedger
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

    def limited(self, adapter: BaseAdapter) -> BaseAdapter:
        return LimitsPolicy(adapter, self.quota, self.retry)  # With no limits, it still learns a pace.

    def review(self, request: ModelRequest, *, stream: bool) -> Review:
        return self.adapter.review(request, TurnOptions(stream))

    @property
    def destination(self) -> str:
        """Who gets the requests, without credentials. It may still hold a secret, so it is never shown."""
        return self.adapter.info.destination

    @property
    def runs_users_code(self) -> bool:
        return isinstance(self.adapter, WrapperBridge) or self.adapter.info.endpoint is None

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
        budgets: tuple[Budget, ...],
        hedge_after: float | None,
        telemetry: Telemetry,
        parent: "Setup | None" = None,
        book_of: Callable[[str], Book] | None = None,
    ) -> None:
        """`parent` is that of the runtime which this one was derived from."""
        self.book_of = book_of
        """Finds a tenant's spending in the runtime's own store. Without it, the run's store is used."""
        self.routes = routes
        self.budgets = budgets
        """At most one of each scope, the widest first."""
        self.hedge_after = hedge_after
        self.telemetry = telemetry
        self.ledger: RuntimeLedger = RuntimeLedger(parent.ledger if parent else None)
        """Every attempt of the runtime. Whoever reads from the top of a stack adds those that it has seen."""
        self.account: Account | None = None
        """That of a budget whose scope is the runtime."""
        inherited = parent.account if parent else None
        for budget in budgets:
            if inherited is not None and inherited.budget is budget:
                self.account = inherited
            elif budget.scope == "runtime":
                self.account = MemoryAccount(budget)
        self._usual_accounts = () if self.account is None else (self.account,)
        self._corridors: dict[Route, Corridor] = {}
        self._usual_stacks: Mapping[Route, BaseAdapter] | None = None

    def stacks(self, accounts: Sequence[Account], trace: RunTrace | None) -> Mapping[Route, BaseAdapter]:
        """For one run, each route's adapter in its policies. The run may be another runtime's."""
        if trace is not None or accounts != self._usual_accounts:
            return self._new_stacks(accounts, trace)
        if self._usual_stacks is None:  # Nothing in them is the run's own.
            self._usual_stacks = self._new_stacks(accounts, None)
        return self._usual_stacks

    def stack_for_jobs(
        self, route: Route, accounts: Sequence[Account], trace: RunTrace | None
    ) -> BaseAdapter:
        """A job is silent until it is whole, so a hedge that suits a first token would pay for most twice."""
        return self._stack(route, accounts, trace, hedge_after=None)

    def _new_stacks(self, accounts: Sequence[Account], trace: RunTrace | None) -> dict[Route, BaseAdapter]:
        return {route: self._stack(route, accounts, trace, self.hedge_after) for route in self.routes}

    def _stack(
        self, route: Route, accounts: Sequence[Account], trace: RunTrace | None, hedge_after: float | None
    ) -> BaseAdapter:
        """The policies that are configured, from the inside out. Fallback goes around all the stacks."""
        adapter: BaseAdapter
        if accounts:
            adapter = BudgetPolicy(self._corridor(route, accounts, trace), accounts)
        else:
            adapter = route.limited(self._below_the_limits(route, accounts, trace))
        if hedge_after is not None:
            adapter = HedgePolicy(adapter, hedge_after)
        if route.retry.attempts > 1 or route.adapter.info.has_key_function:
            adapter = RetryPolicy(adapter, route.retry)
        return adapter

    def _corridor(self, route: Route, accounts: Sequence[Account], trace: RunTrace | None) -> Corridor:
        corridor = self._corridors.get(route) if trace is None else None
        if corridor is None:
            adapter = self._below_the_limits(route, accounts, trace)
            corridor = Corridor(adapter, route.limited, runs_users_code=route.runs_users_code)
            # A wrapper's continuations know the run's accounts, and each job has a route of its own.
            if trace is None and not isinstance(route.adapter, WrapperBridge) and route in self.routes:
                self._corridors[route] = corridor
        return corridor

    def _below_the_limits(
        self, route: Route, accounts: Sequence[Account], trace: RunTrace | None
    ) -> BaseAdapter:
        adapter = route.adapter
        if isinstance(adapter, WrapperBridge):
            adapter = adapter.going_on_through(partial(self._stack_below_a_wrapper, route, accounts))
        if trace is not None:
            adapter = TracingPolicy(adapter, trace)
        if len(self.routes) > 1:
            adapter = BreakerPolicy(adapter, route.circuit)
        return adapter

    def _stack_below_a_wrapper(
        self, route: Route, accounts: Sequence[Account], adapter: BaseAdapter, uncounted: Tally
    ) -> BaseAdapter:
        """For a continuation. It has no limits, since it would wait for the slot that its own turn holds."""
        if accounts:
            adapter = BudgetPolicy(adapter, accounts, uncounted)
        return RetryPolicy(adapter, route.retry)
