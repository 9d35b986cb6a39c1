"""Take a step through `before_step`, and its turn through `after_step`."""

import dataclasses
from collections.abc import Sequence

from praval.errors import HookError
from praval.models import AttemptRecord, ModelRequest, ModelResponse
from praval.models.hooks import Reask, Stop
from praval.models.step import RunningTotals, Step
from praval.run.assignment import Assignment
from praval.run.compaction.view import shown
from praval.run.state import RunState
from praval.tools.hook_set import HookSet
from praval.wire.extras import extras_of


class StepHooks:
    """Those of one run."""

    def __init__(self, hooks: HookSet) -> None:
        self._hooks = hooks
        self._totals = RunningTotals()

    def step(self, number: int, request: ModelRequest, attempts: Sequence[AttemptRecord]) -> Step:
        # With lists of its own, so that a hook which changes them in place changes only this step.
        own_lists = {"messages": list(request.messages), "tools": list(request.tools)}
        return Step(number, request.model_copy(update=own_lists), None, attempts, self._totals)

    async def before(self, step: Step) -> Step:
        """Raises `Stop` or `HookError`."""
        for hook in self._hooks.before_step:
            returned = await hook.ask(step)
            if returned is None:
                continue
            if not isinstance(returned, Step):
                raise hook.misuse(returned, "step.replace(...) or None")
            if returned.number != step.number:
                raise HookError(f"{hook.name} returned another step. Call replace on the one it is given.")
            step = returned
        return step

    async def after(self, step: Step, response: ModelResponse, attempts: Sequence[AttemptRecord]) -> None:
        """Raises `Reask`, `Stop` or `HookError`."""
        step = dataclasses.replace(step, attempts=attempts)
        as_given = _what_counts_in(response)
        for hook in self._hooks.after_step:
            returned = await hook.ask(step, response, may_raise=(Reask, Stop))
            if returned is not None and returned is not response:
                raise hook.misuse(returned, "only None. To refuse the turn, raise Reask or Stop")
            if _what_counts_in(response) != as_given:  # Its author would believe that the change holds.
                raise HookError(f"{hook.name} changed the response. It may only refuse it, by Reask or Stop.")


def _what_counts_in(response: ModelResponse) -> tuple[object, ...]:
    said = (response.content, response.reasoning, id(response.parsed), extras_of(response))
    return *said, *response.tool_calls, *response.messages


def answered_step(hooks: StepHooks, assignment: Assignment, state: RunState) -> Step:
    """The step of the run's latest answer, as it was before any hook. It is for a process that resumes."""
    request = assignment.request_after(state.messages[:-1], has_called=state.steps > 1)
    return hooks.step(state.steps, shown(request, state.abridgement), state.attempts)
