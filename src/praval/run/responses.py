"""What a caller is shown of a run's state."""

from collections.abc import Iterable
from typing import Any

from praval.models import ModelEvent, ModelMessage, ModelResponse, ToolCall, ToolResultEvent, Usage
from praval.models.interventions import CallRecord, CallState
from praval.run.records import CallDropped, CallFinished
from praval.run.state import RUN_STOPPED, RunState
from praval.wire.extras import Extras, without_offsets

_NOT_STARTED = "Interrupted before it started. It did not run."
_OUTCOME_UNKNOWN = "Interrupted, outcome unknown. It may or may not have taken effect."
_HALF_DONE = "Interrupted while it waited for a person. It may have done part of its work."
_STAND_INS: dict[CallState, str] = {
    "pending": "Interrupted while it waited for approval. It did not run.",
    "ready": _NOT_STARTED,
    "external": _NOT_STARTED,
    "started": _OUTCOME_UNKNOWN,
    "paused": _HALF_DONE,
    "unknown": _OUTCOME_UNKNOWN,
}


def response_of(state: RunState, run_id: str, turn: ModelResponse, **fields: Any) -> ModelResponse:
    """The run's last `turn`, with the messages, attempts, downgrades, sources and media of all its turns."""
    attempts = state.attempts
    usage = attempts[0].usage if len(attempts) == 1 else Usage.sum(attempt.usage for attempt in attempts)
    totals: dict[str, Any] = {
        "run_id": run_id,
        "messages": list(state.messages),
        "usage": usage,
        "attempts": list(attempts),
        "downgrades": list(state.downgrades),
    }
    if turn.cached:
        totals["cached"] = all(attempt.outcome != "ok" for attempt in attempts)
    totals |= fields
    if (state.sent or state.unanswered or state.refused) and turn.finish_reason != "paused":
        _set_undelivered_apart(state, totals)
    if len(state.messages) > len(turn.messages):
        totals |= _extras_of_all_turns(state, turn)
    return turn.model_copy(update=totals)


def _extras_of_all_turns(state: RunState, last: ModelResponse) -> dict[str, Any]:
    """The fields of the `last` turn that earlier turns add to."""
    own = last.messages[-1] if last.messages else None
    earlier = Extras()
    for position, turn in enumerate(state.messages):
        if type(turn.content) is str or turn.role != "assistant" or turn is own:
            continue
        earlier.hosted_calls += turn.hosted_calls  # They were made, whatever became of their turn.
        if position not in state.refused_turns:
            earlier.citations += map(without_offsets, turn.citations)
            earlier.media += turn.media
            earlier.unknown_content += turn.unknown_content
    return {name: items + getattr(last, name) for name, items in earlier.fields().items() if items}


def _set_undelivered_apart(state: RunState, fields: dict[str, Any]) -> None:
    answered = len(state.messages) - state.unanswered
    fields["undelivered"] = [*state.refused, *state.messages[answered:], *state.sent]
    if state.unanswered:
        fields["messages"] = list(state.messages[:answered])


def paused_response(state: RunState, run_id: str) -> ModelResponse:
    assert state.answer is not None
    return response_of(
        state,
        run_id,
        state.answer.model_copy(update={"finish_reason": "paused"}),
        messages=history_so_far(state, runs_calls=True),
        tool_calls=[call.tool_call for call in state.calls_in("external")],
    )


def stopped_response(state: RunState, run_id: str, provider: str, model: str) -> ModelResponse:
    turn = state.answer or ModelResponse(provider=provider, model=model)
    return response_of(
        state, run_id, turn, finish_reason="stopped", stop_reason=state.stop_reason, tool_calls=[]
    )


def dropping(state: RunState) -> list[CallFinished | CallDropped]:
    """The records that give a result to each call which a stopped run leaves undone."""
    dropped: list[CallFinished | CallDropped] = []
    for call in state.calls.values():
        if call.state == "done":
            continue
        has_begun = call.state in ("paused", "unknown")
        result = call.answer(_STAND_INS[call.state] if has_begun else RUN_STOPPED, is_error=True)
        dropped.append(
            CallFinished(call.id, result) if call.state == "ready" else CallDropped(call.id, result)
        )
    return dropped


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


def is_an_exchange(response: ModelResponse) -> bool:
    """A message that a hook kept from the model must not reach it later, as part of an agent's history."""
    if response.finish_reason == "stopped":
        return any(message.role == "assistant" for message in response.messages)
    return response.finish_reason != "paused"


def results_among(calls: Iterable[CallRecord]) -> list[ModelEvent]:
    events: list[ModelEvent] = []
    for call in calls:
        if call.result is not None:
            events.append(ToolResultEvent(call.tool_call, call.result.content, call.result.is_error))
    return events
