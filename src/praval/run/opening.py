"""How a run gets its parts, whether it is new or has a log."""

import dataclasses
import os
from collections.abc import Callable

from praval.models import ModelRequest, Telemetry
from praval.policies.route import Route
from praval.policies.tracing import RunTrace, trace_for
from praval.run import writable
from praval.run.accounts import accounts_for
from praval.run.agent_link import AgentLink, Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.caching import with_default_caching
from praval.run.compaction.view import shown
from praval.run.journal import Journal
from praval.run.model_turns import ModelTurns
from praval.run.nesting import Nest, OuterCall
from praval.run.open_run import OpenRun, RunSettings
from praval.run.records import HistoryCompacted
from praval.tools.executor import Executor
from praval.tools.hook_set import HookSet
from praval.tools.key_source import KeySource, key_source
from praval.tools.keys import RunKeys
from praval.tools.toolbox import Toolbox

NO_AGENT = Origin()


def open_new(
    settings: RunSettings,
    request: ModelRequest,
    link: AgentLink | None,
    *,
    stream: bool,
    run_id: str | None = None,
    outer: OuterCall | None = None,
    durable: bool = False,
    trace: RunTrace | None = None,
) -> OpenRun:
    """Validate and encode the request, or raise. There is no I/O."""
    run_id = run_id or f"run_{os.urandom(12).hex()}"
    hooks = settings.hooks_with(request.hooks)
    assignment = assignment_for(request, settings.tool_policy)
    if assignment.runs_calls or link is not None:
        assignment.request = with_default_caching(assignment.request)
    keys = None
    if assignment.runs_calls or hooks.before_step or durable:  # Any step or resume may bring tools.
        # An inner run's id is the same each time. A name that a user gave may be another tenant's too.
        shared_source = key_source.get() if outer is None else None
        scope = run_id if request.run_id is None else os.urandom(16).hex()
        keys = RunKeys(shared_source or KeySource(scope))
    journal = Journal()
    if link and link.abridgement and (request.compaction or settings.compaction):
        journal.note(HistoryCompacted(link.abridgement))
    run = open_with(
        run_id,
        settings,
        assignment,
        hooks,
        journal,
        origin=link.origin if link else NO_AGENT,
        keys=keys,
        trace=trace or trace_for(telemetry_for(settings, outer)),
        outer=outer,
        stream=stream,
        reserve_id=link.reserve_id if link else None,
        durable=durable,
    )
    if durable or (run.executor is not None and run.executor.toolbox.may_pause):
        writable.require_storable(request)
    if not (durable and _lacks_its_history(run)):
        run.turns.check(shown(assignment.request, journal.state.abridgement))
    return run


def _lacks_its_history(run: OpenRun) -> bool:
    """The results of calls make sense only after their turn, and a stored conversation is yet to be read."""
    conversation = run.origin.conversation
    if conversation is None or conversation.number != 0:
        return False
    return any(message.role == "tool" for message in run.assignment.request.messages)


def open_with(
    run_id: str,
    settings: RunSettings,
    assignment: Assignment,
    hooks: HookSet,
    journal: Journal,
    *,
    origin: Origin,
    keys: RunKeys | None,
    trace: RunTrace | None,
    outer: OuterCall | None,
    stream: bool,
    reserve_id: Callable[[str], bool] | None,
    routes: tuple[Route, ...] | None = None,
    current: Route | None = None,
    durable: bool = False,
) -> OpenRun:
    """A run that goes on from what `journal` holds. Without `keys`, it has no calls of its own to run."""
    state = journal.state
    accounts = accounts_for(
        settings.setup, settings.store, state.attempts, outer.nest.accounts if outer else ()
    )
    executor = None
    nest = None
    if keys is not None:
        around = outer.nest if outer and settings.store is outer.nest.store else None
        nest = Nest(
            outermost_id=around.outermost_id if around else run_id,
            stored_runs=around.stored_runs if around else set(),
            store=settings.store,
            accounts=accounts,
            telemetry=telemetry_for(settings, outer),
            journal=journal,
            accepted_changes=dict(outer.nest.accepted_changes) if outer else {},
            depth=outer.nest.depth + 1 if outer else 1,
            keys_may_repeat=outer.nest.keys_may_repeat if outer else keys.source.scope != run_id,
            outer=outer.nest if outer else None,
        )
        toolbox = Toolbox(run_id, assignment.offer(), settings.tool_policy, hooks, keys)
        observer = trace.tool if trace else None
        executor = Executor(toolbox, nest.enclose, observer, reports_progress=stream or durable)
    was_reasked = state.reasks > 0 and not state.unanswered and state.messages[-1].role == "user"
    turns = ModelTurns(
        settings.setup,
        accounts,
        stream=stream,
        # A durable run may have readers, however its own caller asks. They can be told of a retry.
        prefer_stream=durable or (executor is not None and executor.toolbox.starts_calls_early),
        trace=trace,
        reserve_id=reserve_id,
        cache=settings.run_cache(),
        routes=routes,
        current=current,
        spent=state.attempts,
        downgrades=state.downgrades,
        turns_taken=state.rounds + state.reasks,
        was_reasked=was_reasked,
    )
    return OpenRun(
        id=run_id,
        settings=settings,
        origin=origin,
        assignment=assignment,
        step=assignment,
        hooks=hooks,
        journal=journal,
        turns=turns,
        executor=executor,
        trace=trace,
        accounts=accounts,
        nest=nest,
        outer=outer,
        is_durable=durable,
    )


def telemetry_for(settings: RunSettings, outer: OuterCall | None) -> Telemetry:
    """An inner run that names no provider of its own joins the trace of the outer run."""
    own = settings.setup.telemetry
    if outer is None or own.tracer_provider or own.meter_provider:
        return own
    outers = outer.nest.telemetry
    return dataclasses.replace(
        own, tracer_provider=outers.tracer_provider, meter_provider=outers.meter_provider
    )
