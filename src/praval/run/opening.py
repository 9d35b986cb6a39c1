"""The parts of a run that is ready to be driven, and how a new run gets them."""

import os
from dataclasses import dataclass

from praval.models import ModelRequest
from praval.policies.route import Setup
from praval.policies.tracing import RunTrace, trace_for
from praval.run import writable
from praval.run.agent_link import AgentLink, Origin
from praval.run.assignment import Assignment, assignment_for
from praval.run.journal import Journal
from praval.run.model_turns import ModelTurns
from praval.store.location import StoreLocation
from praval.tools import ToolPolicy
from praval.tools.context import KeySource, key_source
from praval.tools.executor import Executor
from praval.tools.keys import RunKeys
from praval.tools.toolbox import Toolbox

NO_AGENT = Origin()


@dataclass(frozen=True, slots=True)
class RunSettings:
    """What a runtime gives to each of its runs: the model's side, the rules for tools, and the store."""

    setup: Setup
    tool_policy: ToolPolicy
    store: StoreLocation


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


def open_new(
    settings: RunSettings, request: ModelRequest, link: AgentLink | None, *, stream: bool
) -> OpenRun:
    """Validate and encode the request, or raise. There is no I/O."""
    run_id = f"run_{os.urandom(12).hex()}"
    assignment = assignment_for(request, settings.tool_policy)
    trace = trace_for(settings.setup.telemetry)
    executor = None
    if assignment.runs_calls:
        keys = RunKeys(key_source.get() or KeySource(run_id))
        executor = executor_for(run_id, assignment, settings, keys, trace)
        if executor.toolbox.may_pause:
            writable.require_storable(request)
    turns = ModelTurns(
        settings.setup,
        stream=stream,
        prefer_stream=executor is not None and executor.toolbox.has_eager_tools,
        trace=trace,
        reserve_id=link.reserve_id if link else None,
    )
    turns.check(assignment.request_after((), has_called=False))
    origin = link.origin if link else NO_AGENT
    return OpenRun(run_id, settings, origin, assignment, Journal(), turns, executor, trace)


def executor_for(
    run_id: str, assignment: Assignment, settings: RunSettings, keys: RunKeys, trace: RunTrace | None
) -> Executor:
    toolbox = Toolbox(run_id, assignment.tools, assignment.request.tools, settings.tool_policy, keys)
    return Executor(toolbox, assignment.request, trace.tool if trace else None)
