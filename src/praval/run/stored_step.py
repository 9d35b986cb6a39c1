"""What a log keeps of a step that hooks have changed, so that a resume need not ask them again.

The step's request has been answered, so only what its answer and its calls are held to still matters.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from praval.errors import InvalidRequestError
from praval.models import ModelResponse, Stop
from praval.run.assignment import Assignment
from praval.run.open_run import OpenRun
from praval.run.state import RunState
from praval.run.step_hooks import StepHooks, answered_step
from praval.run.stored_tools import change_in, spec_in, stored_tool
from praval.tools import Tool

_PLAIN_FIELDS = ("metadata", "max_tool_rounds", "max_reasks")


def changes_of(run: OpenRun, answer: ModelResponse) -> dict[str, Any]:
    own = run.assignment
    step = run.step
    changes = {}
    for name in _PLAIN_FIELDS:
        if getattr(step.request, name) != getattr(own.request, name):
            changes[name] = getattr(step.request, name)
    if step.output is not own.output:
        changes["response_schema"] = step.output.original if step.output else None
    if step.tools is not own.tools and answer.tool_calls:
        called = {call.name for call in answer.tool_calls}
        changes["tools"] = [
            stored_tool(spec, step.tools.get(spec.name))
            | {"is_the_runs": _is_same_code(step.tools.get(spec.name), own.tools.get(spec.name))}
            for spec in step.specs
            if spec.name in called
        ]
    return changes


def _is_same_code(one: Tool[Any] | None, other: Tool[Any] | None) -> bool:
    """A step may have another tool of the same name, such as one that only pretends."""
    return one is not None and other is not None and one.function == other.function


async def restored(
    run: OpenRun, state: RunState, given: Mapping[str, Tool[Any]], *, accept_changed_tools: bool
) -> Assignment:
    """The assignment of the run's latest step. `given` has all the tools that came with the resume."""
    changes = state.step_changes
    if not changes or state.answer is None:
        return run.assignment
    fields = {name: changes[name] for name in _PLAIN_FIELDS if name in changes}
    step = dataclasses.replace(run.assignment, request=run.assignment.request.model_copy(update=fields))
    if "response_schema" in changes:
        step.set_output(changes["response_schema"])
    if "tools" in changes and state.phase != "finished":
        step.request = step.request.model_copy(update={"tools": list(map(spec_in, changes["tools"]))})
        step.tools = await _tools_of_the_step(run, state, given, accept_changed_tools)
    return step


async def _tools_of_the_step(
    run: OpenRun, state: RunState, given: Mapping[str, Tool[Any]], accept_changed_tools: bool
) -> dict[str, Tool[Any]]:
    own = run.assignment.tools
    waiting = {call.tool_call.name for call in state.calls.values() if call.state != "done"}
    tools = {}
    from_hooks = None
    for stored in state.step_changes["tools"]:
        name = stored["name"]
        if stored["external"] or (state.calls and name not in waiting):
            continue
        tool = own.get(name) if stored["is_the_runs"] else None
        if tool is None and name not in own:
            tool = given.get(name)
        if tool is None:
            from_hooks = from_hooks or await _offered_by_hooks(run, state)
            tool = from_hooks.get(name)
        if not stored["is_the_runs"] and _is_same_code(tool, own.get(name)):
            tool = None
        change = change_in(tool, stored)
        if change is not None and not accept_changed_tools:
            raise InvalidRequestError(
                f"The tool {name!r}, which a hook gave to step {state.steps}, {change}. Resume with it in "
                "`tools`, or with accept_changed_tools=True. The run is unharmed."
            )
        if tool is not None:
            tools[name] = tool
    return tools


async def _offered_by_hooks(run: OpenRun, state: RunState) -> dict[str, Tool[Any]]:
    """Code cannot be stored, so for a tool that only a hook knows, that hook is asked once more."""
    hooks = StepHooks(run.hooks)
    try:
        step = await hooks.before(answered_step(hooks, run.assignment, state))
    except Stop:
        return {}
    return run.assignment.for_step(step.request, run.settings.tool_policy).tools
