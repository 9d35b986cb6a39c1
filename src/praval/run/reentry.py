"""What an inner run leaves for the next entry into its tool, and how that entry goes on from it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from praval import errors
from praval._json import dumps, loads
from praval.errors import InvalidRequestError, PravalError
from praval.models import ModelMessage
from praval.run import stored_step
from praval.run.assignment import Assignment
from praval.run.open_run import OpenRun
from praval.run.opening import open_with
from praval.run.planning import resumption
from praval.run.state import RunState

_NO_PROMPT = [ModelMessage(role="user", content="(The prompt of a finished inner run is not kept.)")]


class EarlierFailure(Exception):
    """The tool has already dealt with this run's `error`, as by trying again, and must do the same now."""

    def __init__(self, name: str) -> None:
        self.error = error_named(name, f"This run failed with {name} on an earlier entry into its tool.")


def error_named(name: str, message: str) -> PravalError:
    """A log keeps only the name of an error's class."""
    kind = getattr(errors, name, None)
    if not (isinstance(kind, type) and issubclass(kind, PravalError)):
        kind = PravalError
    error: PravalError = kind(message)
    return error


def require_same_run(fresh: OpenRun, metadata: Mapping[str, Any] | None, state: RunState) -> None:
    """`metadata` and `state` are those of the earlier run with this id. Raises `EarlierFailure` too."""
    accepts_changes = fresh.outer is not None and fresh.outer.nest.accepted_changes.get(
        "accept_changed_tools"
    )
    if not accepts_changes and _as_json(fresh.assignment.request.metadata) != _as_json(metadata):
        raise InvalidRequestError(
            f"The inner run {fresh.id} had other metadata on an earlier entry into its tool, so this may be "
            "another run. Begin the same runs in the same order on every entry, or resume with "
            "accept_changed_tools=True."
        )
    if state.failure is not None:
        raise EarlierFailure(state.failure)


def _as_json(metadata: Mapping[str, Any] | None) -> Any:
    return loads(dumps(metadata or {}, lambda value: type(value).__name__))


async def from_memory(fresh: OpenRun, earlier: OpenRun) -> OpenRun:
    """The earlier entry's log and history, with this entry's code, since its closures are the live ones."""
    journal = earlier.journal
    journal.reopen()
    try:
        require_same_run(fresh, earlier.assignment.request.metadata, journal.state)
    except EarlierFailure as failure:
        raise failure.error from None
    request = fresh.assignment.request.model_copy(update={"messages": earlier.assignment.request.messages})
    assignment = dataclasses.replace(fresh.assignment, request=request)
    run = open_with(
        fresh.id,
        fresh.settings,
        assignment,
        fresh.hooks,
        journal,
        origin=earlier.origin,
        keys=earlier.executor.toolbox.keys if earlier.executor else None,
        trace=fresh.trace,
        outer=fresh.outer,
        stream=fresh.turns.stream,
        reserve_id=fresh.turns.reserve_id,
    )
    if run.nest is not None and earlier.nest is not None:
        run.nest.unfinished = earlier.nest.unfinished
    run.set_step(await stored_step.restored(run, journal.state, assignment.tools, accept_changed_tools=False))
    if journal.state.phase != "finished":
        idempotent = [name for name, tool in run.step.tools.items() if tool.idempotent]
        journal.note_all(resumption(journal.state, idempotent))
    return run


def log_alone(finished: OpenRun) -> OpenRun:
    """A tool may begin thousands of runs, so it keeps of each only what gives the answer again."""
    own = finished.assignment
    is_an_agents = finished.origin.agent is not None  # Its history is made from the prompt.
    messages = own.request.messages if is_an_agents else _NO_PROMPT
    request = own.request.model_copy(update={"messages": messages, "tools": [], "deps": None})
    return open_with(
        finished.id,
        finished.settings,
        Assignment(request, {}, own.runs_calls, own.output),
        finished.hooks,
        finished.journal,
        origin=finished.origin,
        keys=None,
        trace=None,
        outer=finished.outer,
        stream=False,
        reserve_id=None,
    )
