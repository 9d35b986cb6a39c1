"""What a caller is shown of a run's state."""

from typing import Any

from praval.models import Intervention, ModelMessage, ModelResponse, ToolCall, Usage
from praval.models.interventions import CallState
from praval.run.moves import WAITS_FOR_A_PERSON
from praval.run.state import RunState

_NOT_STARTED = "Interrupted before it started. It did not run."
_OUTCOME_UNKNOWN = "Interrupted, outcome unknown. It may or may not have taken effect."
_STAND_INS: dict[CallState, str] = {
    "pending": "Interrupted while it waited for approval. It did not run.",
    "ready": _NOT_STARTED,
    "external": _NOT_STARTED,
    "started": _OUTCOME_UNKNOWN,
    "unknown": _OUTCOME_UNKNOWN,
}


def response_of(state: RunState, run_id: str, turn: ModelResponse, **fields: Any) -> ModelResponse:
    """The run's last `turn`, with the messages, attempts and downgrades of all its turns."""
    attempts = state.attempts
    usage = attempts[0].usage if len(attempts) == 1 else Usage.sum(attempt.usage for attempt in attempts)
    totals = {
        "run_id": run_id,
        "messages": list(state.messages),
        "usage": usage,
        "attempts": list(attempts),
        "downgrades": list(state.downgrades),
    }
    return turn.model_copy(update=totals | fields)


def paused_response(state: RunState, run_id: str) -> ModelResponse:
    assert state.answer is not None
    return response_of(
        state,
        run_id,
        state.answer,
        finish_reason="paused",
        messages=history_so_far(state, runs_calls=True),
        tool_calls=[call.tool_call for call in state.calls_in("external")],
    )


def interventions_of(state: RunState) -> list[Intervention]:
    return [Intervention(**dict(call)) for call in state.calls_in(*WAITS_FOR_A_PERSON)]


def history_so_far(state: RunState, *, runs_calls: bool) -> list[ModelMessage]:
    """The run's messages with one result for each of our calls, since no provider takes a call without."""
    messages = list(state.messages)
    if state.phase == "calling":
        for call in state.calls.values():
            messages.append(call.result or _stand_in(call.tool_call, call.state))
    elif state.phase == "answered" and runs_calls:
        assert state.answer is not None
        messages += [_stand_in(tool_call, "ready") for tool_call in state.answer.tool_calls]
    return messages


def _stand_in(tool_call: ToolCall, state: CallState) -> ModelMessage:
    return ModelMessage(role="tool", tool_call_id=tool_call.id, content=_STAND_INS[state], is_error=True)
