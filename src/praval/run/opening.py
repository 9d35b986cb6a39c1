"""The parts of a run that is ready to be driven, and how a new run gets them."""

import os
from dataclasses import dataclass

from praval.models import Compaction, Hooks, ModelRequest
from praval.models.lender import Lender
from praval.policies.budget import Account
from praval.policies.route import Setup
from praval.policies.tracing import RunTrace, trace_for
from praval.run import writable
from praval.run.accounts import accounts_for
from praval.run.agent_link import AgentLink, Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.caching import with_default_caching
from praval.run.compaction.view import shown
from praval.run.journal import Journal
from praval.run.model_turns import ModelTurns
from praval.run.records import HistoryCompacted
from praval.store.location import StoreLocation
from praval.tools import ToolPolicy
from praval.tools.executor import Executor
from praval.tools.key_source import KeySource, key_source
from praval.tools.keys import RunKeys
from praval.tools.toolbox import Toolbox

NO_AGENT = Origin()


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What a runtime gives to each of its runs: the model's side, the rules for tools, and the store."""

    setup: Setup
    tool_policy: ToolPolicy
    store: StoreLocation
    hooks: tuple[Hooks, ...]
    compaction: Compaction | None


@dataclass(slots=True)
class OpenRun:
    """A new run and a resumed one differ only in the records that their journals start with."""

    id: str
    settings: RunSettings
    origin: Origin
    assignment: Assignment
    journal: Journal
    turns: ModelTurns
    executor: Executor | None
    """Unset if the run has no calls of its own to run."""
    trace: RunTrace | None
    accounts: tuple[Account, ...]

    def side_turns(self, lender: Lender | None) -> ModelTurns:
        """For requests beside the run's own turns, which count against its budgets and join its trace."""
        setup = lender.assembly.setup if lender else self.settings.setup
        return ModelTurns(
            setup, self.accounts, stream=False, prefer_stream=False, trace=self.trace, reserve_id=None
        )


def open_new(
    settings: RunSettings, request: ModelRequest, link: AgentLink | None, *, stream: bool
) -> OpenRun:
    """Validate and encode the request, or raise. There is no I/O."""
    run_id = f"run_{os.urandom(12).hex()}"
    assignment = assignment_for(request, settings.tool_policy)
    if assignment.runs_calls or link is not None:
        assignment.request = with_default_caching(assignment.request)
    accounts = accounts_for(settings.setup, settings.store, (), ())
    trace = trace_for(settings.setup.telemetry)
    executor = None
    if assignment.runs_calls:
        keys = RunKeys(key_source.get() or KeySource(run_id))
        executor = executor_for(run_id, assignment, settings, keys, trace)
        if executor.toolbox.may_pause:
            writable.require_storable(request)
    turns = ModelTurns(
        settings.setup,
        accounts,
        stream=stream,
        prefer_stream=executor is not None and executor.toolbox.has_eager_tools,
        trace=trace,
        reserve_id=link.reserve_id if link else None,
    )
    journal = Journal()
    if link and link.abridgement:
        journal.note(HistoryCompacted(link.abridgement))
    turns.check(shown(assignment.request, journal.state.abridgement))
    origin = link.origin if link else NO_AGENT
    return OpenRun(run_id, settings, origin, assignment, journal, turns, executor, trace, accounts)


def executor_for(
    run_id: str, assignment: Assignment, settings: RunSettings, keys: RunKeys, trace: RunTrace | None
) -> Executor:
    toolbox = Toolbox(run_id, assignment.tools, assignment.request.tools, settings.tool_policy, keys)
    return Executor(toolbox, assignment.request, trace.tool if trace else None)
