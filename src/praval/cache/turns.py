"""Which turns may be kept, their stored form, and the events that replay one."""

from collections.abc import Callable

from praval._json import dumps_whole, loads_whole
from praval.models import FinalEvent, ModelResponse, ReasoningDeltaEvent, ToolCallDeltaEvent, Usage
from praval.providers.attempt import Batch
from praval.wire.extras import events_for, said_in

_STORED = {"messages", "usage", "finish_reason", "raw_finish_reason", "provider", "model", "id", "downgrades"}
_NO_USAGE = Usage()

Judge = Callable[[ModelResponse], str | None]
"""Says what is wrong with a whole turn, in words that can follow "the answer"."""


def reason_not_to_record(turn: ModelResponse) -> str | None:
    """Why not even a recording may hold this turn, in words that can follow "the answer"."""
    if turn.finish_reason not in ("stop", "tool_calls"):
        return f"ended with {turn.finish_reason!r}"
    if turn.hosted_calls:
        return "used a tool that the provider runs"
    return None


def flaw_of(turn: ModelResponse) -> str | None:
    """Why a cache must not keep this turn, whatever the schema and the tools."""
    if reason := reason_not_to_record(turn):
        return reason
    if any(call.malformed_arguments is not None for call in turn.tool_calls):
        return "has a call whose arguments are not a JSON object"
    if not (turn.content.strip() or turn.tool_calls or turn.media):
        return "was empty"
    return None


def written(turn: ModelResponse) -> bytes:
    """Without its attempts, which were paid for once, and without what its message repeats."""
    return dumps_whole(turn.model_dump(include=_STORED, exclude_defaults=True))


def turn_in(text: bytes) -> ModelResponse:
    """A new object each time, since its caller may edit it."""
    turn = ModelResponse.model_validate(loads_whole(text))
    replayed = {"cached": True, "usage": _NO_USAGE, "original_usage": turn.usage}
    return turn.model_copy(update=said_in(turn.messages[-1]) | replayed)


def as_first_given(turn: ModelResponse) -> ModelResponse:
    """With the usage that it had then, for whoever measures a prompt by that."""
    return turn if turn.original_usage is None else turn.model_copy(update={"usage": turn.original_usage})


def replay_of(turn: ModelResponse) -> Batch:
    """As a stream gives them, with each text in one piece. The run adds `partial` and `tool_call` events."""
    events: Batch = [ReasoningDeltaEvent(turn.reasoning)] if turn.reasoning else []
    events += events_for(turn)
    for call in turn.tool_calls:
        arguments = call.malformed_arguments or dumps_whole(call.arguments).decode()
        events.append(ToolCallDeltaEvent(call.id, call.name, arguments))
    return [*events, FinalEvent(turn)]
