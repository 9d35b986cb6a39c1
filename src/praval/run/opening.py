"""The parts of a run that is ready to be driven, and how a new run gets them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from praval.models import Compaction, Hooks, Intervention, ModelRequest
from praval.models.lender import Lender
from praval.policies.budget import Account
from praval.policies.route import Setup
from praval.policies.tracing import RunTrace, trace_for
from praval.run import destinations, writable
from praval.run.accounts import accounts_for
from praval.run.agent_link import AgentLink, Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.caching import with_default_caching
from praval.run.compaction.view import shown
from praval.run.journal import Journal
from praval.run.model_turns import ModelTurns
from praval.run.moves import WAITS_FOR_A_PERSON
from praval.run.records import DestinationChanged, HistoryCompacted, SpanChanged
from praval.store.location import StoreLocation
from praval.tools import ToolPolicy
from praval.tools.executor import Executor
from praval.tools.hook_set import NO_HOOKS, HookSet
from praval.tools.key_source import KeySource, key_source
from praval.tools.keys import RunKeys
from praval.tools.toolbox import Toolbox

NO_AGENT = Origin()


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What a runtime gives to each of its runs."""

    setup: Setup
    tool_policy: ToolPolicy
    store: StoreLocation
    hooks: tuple[Hooks, ...]
    compaction: Compaction | None

    def hooks_with(self, others: Sequence[Hooks]) -> HookSet:
        """The runtime's come first, and a request cannot shed them."""
        return HookSet([*self.hooks, *others]) if self.hooks or others else NO_HOOKS


@dataclass(slots=True)
class OpenRun:
    """A new run and a resumed one differ only in the records that their journals start with."""

    id: str
    settings: RunSettings
    origin: Origin
    assignment: Assignment
    step: Assignment
    """That of the latest step. It is the run's own, unless hooks have changed the step."""
    hooks: HookSet
    journal: Journal
    turns: ModelTurns
    executor: Executor | None
    """Unset if the run has no calls of its own to run."""
    trace: RunTrace | None
    accounts: tuple[Account, ...]

    def set_step(self, step: Assignment) -> None:
        self.step = step
        if self.executor is not None:
            self.executor.toolbox.offer = step.offer()

    def interventions(self) -> list[Intervention]:
        """The calls that wait for a person."""
        tenant = self.settings.store.tenant
        metadata = self.assignment.request.metadata or {}
        waiting = self.journal.state.calls_in(*WAITS_FOR_A_PERSON)
        return [Intervention(**dict(call), tenant=tenant, metadata=metadata) for call in waiting]

    def note_whereabouts(self) -> None:
        """Write down where a later process must send the run, and which span it follows."""
        state = self.journal.state
        destination = destinations.destination_of(self.id, self.turns.own.route, self.turns.own.routes)
        if destination != state.destination:
            self.journal.note(DestinationChanged(destination))
        span = self.trace.reference() if self.trace else None
        if span is not None and span != state.span:
            self.journal.note(SpanChanged(span))

    def side_turns(self, lender: Lender | None) -> ModelTurns:
        """For requests beside the run's own turns, which count against its budgets and join its trace."""
        turns = ModelTurns(
            self.settings.setup,
            self.accounts,
            stream=False,
            prefer_stream=False,
            trace=self.trace,
            reserve_id=None,
            routes=self.turns.own.routes,
            current=self.turns.own.route,
        )
        turns.borrow(lender)
        return turns


def open_new(
    settings: RunSettings, request: ModelRequest, link: AgentLink | None, *, stream: bool
) -> OpenRun:
    """Validate and encode the request, or raise. There is no I/O."""
    run_id = f"run_{os.urandom(12).hex()}"
    hooks = settings.hooks_with(request.hooks)
    assignment = assignment_for(request, settings.tool_policy)
    if assignment.runs_calls or link is not None:
        assignment.request = with_default_caching(assignment.request)
    accounts = accounts_for(settings.setup, settings.store, (), ())
    trace = trace_for(settings.setup.telemetry)
    executor = None
    if assignment.runs_calls or hooks.before_step:  # Any step may bring tools.
        keys = RunKeys(key_source.get() or KeySource(run_id))
        executor = executor_for(run_id, assignment, settings, hooks, keys, trace, stream=stream)
        if executor.toolbox.may_pause:
            writable.require_storable(request)
    turns = ModelTurns(
        settings.setup,
        accounts,
        stream=stream,
        prefer_stream=executor is not None and executor.toolbox.starts_calls_early,
        trace=trace,
        reserve_id=link.reserve_id if link else None,
    )
    journal = Journal()
    if link and link.abridgement and (request.compaction or settings.compaction):
        journal.note(HistoryCompacted(link.abridgement))
    turns.check(shown(assignment.request, journal.state.abridgement))
    origin = link.origin if link else NO_AGENT
    return OpenRun(
        run_id, settings, origin, assignment, assignment, hooks, journal, turns, executor, trace, accounts
    )


def executor_for(
    run_id: str,
    assignment: Assignment,
    settings: RunSettings,
    hooks: HookSet,
    keys: RunKeys,
    trace: RunTrace | None,
    *,
    stream: bool,
) -> Executor:
    toolbox = Toolbox(run_id, assignment.offer(), settings.tool_policy, hooks, keys)
    return Executor(toolbox, trace.tool if trace else None, reports_progress=stream)
