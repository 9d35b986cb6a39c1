"""Judge a finished turn, and tell which failures another resume could not mend."""

from typing import Any, NamedTuple

from praval._fences import closing_json, json_in
from praval._json import MAX_ARGUMENT_DEPTH, loads
from praval.errors import (
    BudgetExceededError,
    ContextWindowError,
    IncompleteAnswerError,
    InvalidRequestError,
    InvalidResponseError,
    PravalError,
    ReaskLimitError,
    RequestRejectedError,
    StructuredOutputError,
    ToolChoiceError,
    ToolRoundLimitError,
)
from praval.models import ModelMessage, ModelResponse
from praval.run.assignment import Assignment
from praval.run.state import RunState
from praval.run.structured import Output
from praval.wire.openai_chat.refused_output import check_handed_over

MAX_WASTED_TURNS = 3
"""One unusable answer may be chance. This many in a row are taken to come from the conversation."""

_CAUSED_BY_THE_RUN = (
    ToolRoundLimitError,
    StructuredOutputError,
    ReaskLimitError,
    ToolChoiceError,
    ContextWindowError,
    RequestRejectedError,
    InvalidRequestError,
)


class Misfit(NamedTuple):
    """Why an answer does not fit the response schema, in words that the model can act on."""

    problem: str

    def correction(self) -> ModelMessage:
        text = f"That answer does not fit the schema: {self.problem}\nReply with the corrected JSON alone."
        return ModelMessage(role="user", content=text)

    def error(self) -> StructuredOutputError:
        return StructuredOutputError(f"The answer does not fit response_schema: {self.problem}")


def parse(answer: ModelResponse, output: Output) -> Any:
    """The answer's value, or a `Misfit`. An answer that was cut raises, since it would be cut again."""
    if answer.finish_reason != "stop":
        message = f"The answer ended with {answer.finish_reason!r}, so it is not whole."
        if answer.finish_reason == "length":
            message += " Raise max_output_tokens."
        raise StructuredOutputError(message)
    try:
        return output.parse(_answer_proper(answer))
    except ValueError as error:
        return Misfit(str(error))


def unchecked(answer: ModelResponse) -> Any:
    """The JSON value that the model wrote."""
    return loads(json_in(_answer_proper(answer)))


def _answer_proper(answer: ModelResponse) -> str:
    """A model may say what it is about to do before a hosted call, whatever the schema."""
    return closing_json(answer.content) if answer.hosted_calls else answer.content


def require_choice(choice: str | None, answer: ModelResponse) -> None:
    if choice in (None, "auto"):
        return
    called = [call.name for call in answer.tool_calls]
    if choice == "none":
        obeyed = not called
    elif choice == "required":
        obeyed = bool(called or answer.hosted_calls)
    else:
        obeyed = set(called) == {choice}
    if obeyed or answer.finish_reason in ("refusal", "content_filter"):
        return
    did = f"called {', '.join(called)}" if called else f"made no call ({answer.finish_reason})"
    raise ToolChoiceError(
        f"tool_choice was {choice!r}, but {answer.provider}:{answer.model} {did}. "
        "Use a model and server that enforce it."
    )


def require_usable_calls(answer: ModelResponse, assignment: Assignment) -> None:
    """Refuse a faulty call that would go back to the caller, where no round could tell the model of it."""
    if not assignment.runs_calls:
        for call in answer.tool_calls:
            if call.malformed_arguments is not None:
                raise InvalidResponseError(
                    f"The arguments of a call to {call.name!r} are not a JSON object, or hold a number that "
                    f"is not finite or more than {MAX_ARGUMENT_DEPTH} levels of nesting."
                )
    check_handed_over(answer, assignment.specs, assignment.tools)


def whole_text(response: ModelResponse, *, was_cut_by_own_limit: bool) -> str:
    """The response's text. Raises where a bare string would hide that it is not a whole answer."""
    reason = response.finish_reason
    if reason == "stop" or (reason == "length" and was_cut_by_own_limit):
        _require_words(response)
        return response.content
    message = (
        f"{response.provider}:{response.model} gave no whole answer: it ended with {reason!r} "
        f"({response.stop_reason or response.refusal or response.raw_finish_reason})."
    )
    if reason == "length":
        message += " Shorten the prompt, or set max_output_tokens to accept a cut answer."
    elif reason == "stopped":
        message += " Use `invoke`, or an agent's `generate`, to get a stopped run as a response."
    elif response.tool_calls:
        message += " Use `invoke`, or an agent's `generate`, and answer the response's `tool_calls`."
    error = IncompleteAnswerError(message)
    error.partial = response
    raise error


def _require_words(response: ModelResponse) -> None:
    if response.content.strip():
        return
    if response.media:
        field = "media"
    elif response.unknown_content:
        field = "unknown_content"
    elif response.messages and response.messages[-1].hosted_calls:
        field = "hosted_calls"  # Such as a run of code that drew a chart.
    else:
        return
    error = IncompleteAnswerError(
        f"{response.provider}:{response.model} answered with {field.replace('_', ' ')} and no text. It is in "
        f"this error's `partial.{field}`. Use `invoke`, or an agent's `generate`, to get it as a response."
    )
    error.partial = response
    raise error


def would_recur(error: PravalError, state: RunState, *, has_fallen_back: bool) -> bool:
    """Whether the cause lies in the run and its settings, and not in an outage, a key or the store."""
    if isinstance(error, BudgetExceededError):
        return error.scope == "run"
    if state.wasted_turns >= MAX_WASTED_TURNS:
        return True
    # The next resume begins with the run's own model again, which may be back by then.
    return isinstance(error, _CAUSED_BY_THE_RUN) and not has_fallen_back
