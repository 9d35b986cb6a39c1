"""A run's response from its log alone, for those who read a run and have none of its code."""

from typing import Any

from praval.errors import PravalError
from praval.models import ModelResponse
from praval.run import answers, records, responses
from praval.run.reentry import error_named
from praval.run.state import RunState, advance
from praval.run.stored_request import StoredRequest
from praval.run.writable import sendable_output


def model_of(state: RunState) -> tuple[str, str]:
    """The provider and the model that the run goes to."""
    provider, _, model = (state.destination.model if state.destination else "").partition(":")
    return provider, model


def response_in(state: RunState, run_id: str, request: StoredRequest) -> ModelResponse:
    """As the run's caller gets it, or as its `partial`. `parsed` is plain JSON values."""
    state = state._replace(sent=state.sent + state.posted)
    if state.phase != "finished":
        return _so_far(state, run_id)
    if state.stop_reason is not None:
        return responses.stopped_response(state, run_id, *model_of(state))
    assert state.answer is not None
    return responses.response_of(state, run_id, state.answer, parsed=_parsed(state, request))


def error_in(state: RunState, run_id: str) -> PravalError | None:
    if state.failure is None:
        return None
    error = error_named(
        state.failure,
        f"The run {run_id} has failed with {state.failure}. The log of the process that ran it has the "
        "details. To go on with it, use `retry` if it is a worker's, and `resume` otherwise.",
    )
    error.partial = _so_far(state._replace(sent=state.sent + state.posted), run_id)
    return error


def _so_far(state: RunState, run_id: str) -> ModelResponse:
    if state.withholds_answer:
        state = advance(state._replace(failure=None), records.AnswerDropped())
    provider, model = model_of(state)
    turn = state.answer or ModelResponse(provider=provider, model=model)
    messages = responses.history_so_far(state, runs_calls=True)
    return responses.response_of(
        state, run_id, turn, messages=messages, finish_reason="incomplete", tool_calls=[]
    )


def _parsed(state: RunState, request: StoredRequest) -> Any:
    answer = state.answer
    schema = state.step_changes.get("response_schema", request.response_schema)
    if schema is None or answer is None or answer.tool_calls or answer.finish_reason != "stop":
        return None
    parsed = answers.parse(answer, sendable_output(schema))
    # The run's own type has accepted it, perhaps by a conversion that its schema does not tell of.
    return answers.unchecked(answer) if isinstance(parsed, answers.Misfit) else parsed
