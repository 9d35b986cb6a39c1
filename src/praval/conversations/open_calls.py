"""Calls that the caller has yet to answer.

A turn that ends with calls to a `ToolSpec` is *waiting*. While it is the last in a history, those calls have
no result. Once another turn follows, each has a stand-in, since no provider takes a call without a result.
When the real results come, the waiting turn moves to the end, where the model can go on from them.
"""

from collections.abc import Collection
from typing import NamedTuple

from praval.models import ContentPart, ModelMessage, ToolCall

Messages = list[ModelMessage]

# Saved histories hold this text, and it is how a stand-in is told from a result. It must not be reworded.
_NO_RESULT_YET = "No result yet. The application has this call, and may still answer it. Do not repeat it."


class WaitingTurn(NamedTuple):
    """Where a waiting turn lies in a history."""

    start: int
    end: int
    calls: list[ToolCall]
    """Those that have no real result."""


def unsigned(messages: Messages) -> Messages:
    """Some providers sign a turn together with all before it, and refuse the signature once that changes."""
    return [_without_state(message) for message in messages]


def _without_state(message: ModelMessage) -> ModelMessage:
    return message.model_copy(update={"provider_state": None}) if message.provider_state else message


def stand_ins(history: Messages) -> Messages:
    """What must follow `history` before another turn can."""
    answered = set()
    for message in reversed(history):
        if message.role != "tool":
            return [_stand_in(call, message) for call in message.tool_calls if call.id not in answered]
        answered.add(message.tool_call_id)
    return []


def _stand_in(call: ToolCall, asking: ModelMessage) -> ModelMessage:
    result = ModelMessage(role="tool", tool_call_id=call.id, content=_NO_RESULT_YET)
    return result.model_copy(update={"run_id": asking.run_id})


def is_stand_in(message: ModelMessage) -> bool:
    return message.role == "tool" and message.content == _NO_RESULT_YET


def waiting_turn(history: Messages, call_ids: Collection[str | None]) -> WaitingTurn | None:
    """The latest turn that waits for the result of one of these calls."""
    answered: set[str | None] = set()
    end = len(history)
    for position in reversed(range(len(history))):
        message = history[position]
        if message.role == "tool":
            if not is_stand_in(message):
                answered.add(message.tool_call_id)
            continue
        calls = [call for call in message.tool_calls if call.id not in answered]
        if any(call.id in call_ids for call in calls):
            return WaitingTurn(_start_of_turn(history, position), end, calls)
        answered.clear()
        end = position
    return None


def is_answered(history: Messages, call_id: str | None) -> bool:
    """Whether the history has a real result for this call, and not only a stand-in."""
    is_known = any(message.tool_call_id == call_id for message in history)
    return is_known and waiting_turn(history, [call_id]) is None


def _start_of_turn(history: Messages, position: int) -> int:
    run_id = history[position].run_id
    while position > 0 and history[position].role != "user":
        position -= 1
    # One turn may hold several user messages.
    while position > 0:
        earlier = history[position - 1]
        same_run = run_id is not None and earlier.run_id == run_id
        if earlier.role != "user" and not same_run:
            break
        position -= 1
    return position


def messages_of(history: Messages, turn: WaitingTurn) -> Messages:
    """Without its stand-ins, and without its `run_id`, since from here on it belongs to another run."""
    return [
        message.model_copy(update={"run_id": None}) if message.run_id else message
        for message in history[turn.start : turn.end]
        if not is_stand_in(message)
    ]


def without(history: Messages, turn: WaitingTurn) -> Messages:
    """What followed the turn was signed together with it, and so loses its signatures."""
    return history[: turn.start] + unsigned(history[turn.end :])


def with_results(history: Messages, said: Messages) -> tuple[Messages, Messages]:
    """Put the waiting turns that the start of `said` answers in front of their results.

    Gives the rest of the history, and `said` with those turns. Results that answer no call stay as they are.
    """
    continued: Messages = []
    while said and said[0].role == "tool":
        turn = waiting_turn(history, [said[0].tool_call_id])
        if turn is None:
            break
        messages = messages_of(history, turn)
        has_moved = bool(continued) or turn.end < len(history)
        continued += unsigned(messages) if has_moved else messages
        results, said = _split_results(said, {call.id for call in turn.calls})
        continued += results
        history = without(history, turn)
    return history, continued + said


def _split_results(said: Messages, call_ids: Collection[str]) -> tuple[Messages, Messages]:
    """The leading results that answer these calls, and all the other messages."""
    results: Messages = []
    others: Messages = []
    for position, message in enumerate(said):
        if message.role != "tool":
            return results, others + said[position:]
        if message.tool_call_id in call_ids:
            results.append(message)
        else:
            others.append(message)
    return results, others


def mended(saved: Messages) -> Messages:
    """A saved history may have calls and results that lie apart. Make it one that the next turn accepts."""
    history: Messages = []
    open_ids: set[str | None] = set()
    for message in saved:
        if message.role == "tool" and message.tool_call_id in open_ids:
            open_ids.remove(message.tool_call_id)
            history.append(message)
            continue
        if open_ids:
            history += stand_ins(history)
        if message.role != "tool":
            history.append(message)
            open_ids = {call.id for call in message.tool_calls}
        elif turn := waiting_turn(history, [message.tool_call_id]):
            history = [*without(history, turn), *unsigned(messages_of(history, turn)), message]
            open_ids = {call.id for call in turn.calls if call.id != message.tool_call_id}
        else:
            history.append(_as_news(message))
            open_ids = set()
    return history


def _as_news(result: ModelMessage) -> ModelMessage:
    """A result whose call is gone can be shown to a model only as a user's message."""
    text = f"The result of the earlier call {result.tool_call_id}:\n{result.text}"
    return ModelMessage(role="user", content=[ContentPart.from_text(text), *result.media])
