"""Check the shape of a conversation, and note what in it may need fitting to a model."""

import re
from dataclasses import dataclass
from typing import Literal

from praval._json import flaw_in, may_be_flawed
from praval.models import ContentPart, ModelMessage
from praval.models.content import OUTPUT_TYPES
from praval.profiles.dialogue import Dialogue
from praval.profiles.sections import Messages

TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_MAX_HISTORY_DEPTH = 240
"""Of a call's arguments: all that the first release took from a model, and less than pydantic can write."""

Trait = Literal[
    "blanks",  # An answer or a system text says nothing.
    "late_system",  # A system message is not the first message.
    "names",  # A message names its speaker.
    "odd_names",  # A call has a name that no tool could have.
    "odd_numbers",  # A call's arguments may hold infinity or NaN.
    "outputs",  # A turn has media, sources or the like beside its text.
    "state",  # A turn has its provider's own record.
    "tool_media",
    "user_media",
]


@dataclass(slots=True)
class History:
    """What is wrong with some messages, and what they have besides plain turns of text."""

    problems: list[str]
    traits: set[Trait]
    call_count: int


def history_of(dialogue: Dialogue) -> History:
    if not dialogue.is_remembered:
        return _read(dialogue.messages)
    traits: set[Trait] = set()
    call_count = 0
    for part in dialogue.map(_read):
        if part.problems:
            return _read(dialogue.messages)  # A problem must name its place in the whole history.
        traits |= part.traits
        call_count += part.call_count
    return History([], traits, call_count)


def _read(messages: Messages) -> History:
    return _Reader().read(messages)


class _Reader:
    """One pass over some messages, which skips plain text turns quickly."""

    def __init__(self) -> None:
        self._problems: list[str] = []
        self._traits: set[Trait] = set()
        self._call_count = 0
        self._call_names: set[str] = set()
        self._waiting: dict[str, int] = {}
        """The calls that have no result yet, each with the index of its message."""

    def read(self, messages: Messages) -> History:
        waiting = self._waiting
        for index, message in enumerate(messages):
            role = message.role
            content = message.content
            if role == "tool":
                self._note_result(index, message)
            elif waiting:
                self._note_unanswered()
            if role == "system" and index > 0:
                self._traits.add("late_system")
            if message.tool_calls:
                self._note_calls(index, message)
            if message.name:
                self._traits.add("names")
            if message.provider_state:
                self._traits.add("state")
            if type(content) is not str:
                self._note_parts(index, message)
            elif not content or content.isspace():
                self._note_blank(index, message)
        if self._call_count > 0:
            self._note_unanswered()
            self._check_calls(messages)
        return History(self._problems, self._traits, self._call_count)

    def _note_result(self, index: int, message: ModelMessage) -> None:
        if message.tool_call_id in self._waiting:
            del self._waiting[message.tool_call_id]
            return
        self._problems.append(
            f"messages[{index}] is a tool result, but its tool_call_id {message.tool_call_id!r} "
            "answers no open call of the assistant turn before it; correct or remove it."
        )

    def _note_calls(self, index: int, message: ModelMessage) -> None:
        if message.role != "assistant":
            self._problems.append(f"messages[{index}] has tool_calls; only an assistant message may.")
        for call in message.tool_calls:
            if call.id in self._waiting:
                self._problems.append(f"messages[{index}] has two calls with the id {call.id!r}; rename one.")
            self._waiting[call.id] = index
            self._call_count += 1
            self._call_names.add(call.name)

    def _note_unanswered(self) -> None:
        for call_id, index in self._waiting.items():
            self._problems.append(
                f"Call {call_id!r} in messages[{index}] has no result; follow it with a message "
                f"of role 'tool' and tool_call_id={call_id!r}."
            )
        self._waiting.clear()

    def _check_calls(self, messages: Messages) -> None:
        if not all(map(TOOL_NAME.fullmatch, self._call_names)):
            self._traits.add("odd_names")
        if not may_be_flawed([call.arguments for message in messages for call in message.tool_calls]):
            return
        self._traits.add("odd_numbers")
        for index, message in enumerate(messages):
            for call in message.tool_calls:
                if flaw := flaw_in(call.arguments, _MAX_HISTORY_DEPTH, allow_inf_nan=True):
                    self._problems.append(
                        f"messages[{index}]: the arguments of the call to {call.name!r} hold {flaw}. "
                        "Change them."
                    )

    def _note_blank(self, index: int, message: ModelMessage) -> None:
        if message.role == "user":
            self._problems.append(f"messages[{index}] is empty; give it content or remove it.")
        elif message.role != "tool" and not message.tool_calls:
            self._traits.add("blanks")

    def _note_parts(self, index: int, message: ModelMessage) -> None:
        if _says_nothing(message):
            self._note_blank(index, message)
        for position, part in enumerate(message.content):
            if not isinstance(part, ContentPart) or part.type == "text":
                continue
            where = f"messages[{index}].content[{position}]"
            if message.role == "assistant":
                self._traits.add("outputs")
            elif part.type in OUTPUT_TYPES:
                self._problems.append(f"{where} is {part.type}, which only an assistant has; remove it.")
            elif message.role == "user":
                self._traits.add("user_media")
            elif message.role == "tool":
                self._traits.add("tool_media")
            else:
                self._problems.append(f"{where} is {part.type}; move it to a user or tool message.")


def is_blank(message: ModelMessage) -> bool:
    """An answer or a system text that says nothing. An empty tool result is still an answer to its call."""
    return message.role in ("assistant", "system") and not message.tool_calls and _says_nothing(message)


def _says_nothing(message: ModelMessage) -> bool:
    return not (message.text.strip() or message.media or message.hosted_calls)


def parts_of(message: ModelMessage) -> list[ContentPart]:
    """The content as parts, without blank text, which several providers refuse."""
    content = message.content
    parts = [ContentPart.from_text(content)] if isinstance(content, str) else content
    return [part for part in parts if part.text is None or part.text.strip()]
