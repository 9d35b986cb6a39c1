"""The shorter forms of one message. Each function gives the message itself if it has nothing to take out."""

from typing import Any

from praval._json import dumps
from praval.models import ContentPart, ModelMessage, ToolCall
from praval.profiles.media import described
from praval.profiles.shown_outputs import only_in_words
from praval.run.compaction.sizes import bytes_in, estimate_of_media, estimate_of_message, estimate_of_parts
from praval.wire.turn import BYTES_PER_TOKEN

SHORT = 200
"""In bytes. A note would save little on a result or an argument of this size."""
_NOTE_BYTES = 100


def cleared(message: ModelMessage) -> ModelMessage:
    """The form of an old message: a long result is a note, and long arguments are cut short."""
    if message.role != "tool":
        return _turn_cut(message, SHORT)
    if bytes_in(message.text) <= SHORT and not message.media:
        return message
    held = "; ".join([f"{len(message.text):,} characters", *map(described, message.media)])
    return message.model_copy(update={"content": f"[Old result cleared to save room: {held}.]"})


def cut(message: ModelMessage, size: int) -> ModelMessage:
    """With a result, or each argument of a call, cut to `size` bytes."""
    if message.role != "tool":
        return _turn_cut(message, size)
    text = cut_text(message.text, size)
    spare = size - bytes_in(text)
    shown: list[ContentPart] = []
    hidden: list[ContentPart] = []
    for part in message.media:
        weight = estimate_of_media(part) * BYTES_PER_TOKEN
        if weight <= spare:
            spare -= weight
            shown.append(part)
        else:
            hidden.append(part)
    if hidden:
        text += f"\n[Cut to fit the context window: {len(hidden)} attachments, from {described(hidden[0])}.]"
    elif text == message.text:
        return message
    return message.model_copy(update={"content": [ContentPart.from_text(text), *shown] if shown else text})


def cut_text(text: str, size: int) -> str:
    """Its start and its end, where logs and errors say most, with a note in place of the middle."""
    if bytes_in(text) <= size:
        return text
    half = max((size - _NOTE_BYTES) // 2, 1)
    start = text[:half].encode(errors="replace")[:half].decode(errors="ignore")
    end = text[-half:].encode(errors="replace")[-half:].decode(errors="ignore")
    missing = len(text) - len(start) - len(end)
    return f"{start}\n[Cut to fit the context window: {missing:,} characters are left out here.]\n{end}"


def _turn_cut(message: ModelMessage, size: int) -> ModelMessage:
    if message.role == "assistant" and estimate_of_parts(message) * BYTES_PER_TOKEN > size:
        shorter = only_in_words(message, size)
        if estimate_of_message(shorter) < estimate_of_message(message):
            message = shorter
    return with_arguments_cut(message, size)


def with_arguments_cut(message: ModelMessage, size: int) -> ModelMessage:
    calls = [_call_cut(call, size) for call in message.tool_calls]
    if all(new is old for new, old in zip(calls, message.tool_calls, strict=True)):
        return message
    return message.model_copy(update={"tool_calls": calls})


def _call_cut(call: ToolCall, size: int) -> ToolCall:
    long = {name: text for name, value in call.arguments.items() if bytes_in(text := _written(value)) > size}
    if not long:
        return call
    shorter = {name: cut_text(text, size) for name, text in long.items()}
    return call.model_copy(update={"arguments": call.arguments | shorter})


def _written(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value, repr).decode()
