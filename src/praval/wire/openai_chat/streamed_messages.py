"""Streams whose chunks have a `message`, beside the `delta` or in its place.

One such message repeats what the deltas said, or is the whole answer. Several of them could each be the
next piece, or each be all of it so far. Nothing tells which, so those are refused.
"""

from praval._json import Json
from praval.errors import InvalidResponseError
from praval.wire.openai_chat.call_fragments import function_in
from praval.wire.openai_chat.reasoning import REASONING_FIELDS
from praval.wire.pieces import OpenCall
from praval.wire.turn import Turn

OUTPUT_FIELDS = ("content", "refusal", "tool_calls", "function_call", *REASONING_FIELDS)


def unclear_messages(turn: Turn) -> InvalidResponseError:
    return InvalidResponseError(
        f"{turn.provider} streamed `message` in place of `delta`, in parts that can be joined in "
        "more than one way. Call ainvoke, or use a server that streams deltas."
    )


def without_repeats(output: Json, turn: Turn) -> Json:
    """The fields of a message's `output` that the turn lacks. Raises if the others contradict the turn."""
    repeated = []
    if "content" in output and turn.text.parts:
        if not _repeats_text(output["content"], turn):
            raise unclear_messages(turn)
        repeated.append("content")
    if turn.calls:
        if "tool_calls" in output and not _repeats_calls(output["tool_calls"], turn):
            raise unclear_messages(turn)
        repeated += ["tool_calls", "function_call"]
    if turn.refusal:
        repeated.append("refusal")
    if turn.reasoning.parts:
        repeated += REASONING_FIELDS
    return {name: value for name, value in output.items() if name not in repeated}


def _repeats_text(content: object, turn: Turn) -> bool:
    text = str(turn.text)
    if turn.think_tags is not None and turn.think_tags.seen:
        return str(content).endswith(text)  # The message still has the reasoning in front.
    return content == text


def _repeats_calls(entries: list[Json], turn: Turn) -> bool:
    if len(entries) != len(turn.calls):
        return False
    for entry, call in zip(entries, turn.calls, strict=True):
        name, arguments = function_in(entry)
        repeat = OpenCall(call.id, name)
        repeat.parts.append(arguments)
        # They are compared once parsed, since the server may space the JSON differently.
        if repeat.closed() != call.closed():
            return False
    return True
