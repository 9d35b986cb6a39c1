"""Work on each part of a conversation once, and not again in every round.

Whatever walks a history is a plain function of a list of messages, and is run through `Dialogue.map`, on
one section at a time. A section remembers what each function gave. So a new round, another system text or a
trimmed start costs only the sections that it touches.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from operator import is_
from typing import Generic, TypeVar, TypeVarTuple

from praval.models import HostedTool, ModelMessage, ToolSpec
from praval.profiles.sections import Messages, Section, sections_of

Result = TypeVar("Result")
Args = TypeVarTuple("Args")

_NO_TOOLS: Section[ToolSpec] = Section([])
_MET: dict[int, weakref.ref[ModelMessage]] = {}
"""A landmark of each history that has been sent, by which to know that history when it comes again."""


class Rewrite(Generic[*Args]):
    """Marks a function that gives a section's messages with some changed, for `Dialogue.rewritten`."""

    def __init__(self, function: Callable[[Messages, *Args], Messages]) -> None:
        self.function = function

    def __call__(self, messages: Messages, /, *args: *Args) -> Messages | None:
        """The result in a form that can be remembered: `None` for no change, and otherwise only copies."""
        changed = self.function(messages, *args)
        if len(changed) == len(messages) and all(map(is_, changed, messages)):
            return None
        originals = set(map(id, messages))
        return [message.model_copy() if id(message) in originals else message for message in changed]


class Dialogue:
    """What one request shows the model: its tools, and its messages in sections.

    Most requests are sent once, and would only pay for being remembered. So a history is one section, which
    is forgotten with the request, until it comes a second time and `is_remembered`.
    """

    def __init__(self, messages: Messages, *, is_remembered: bool) -> None:
        self.messages = messages
        self.tools = _NO_TOOLS
        self.hosted_tools: Sequence[HostedTool] = ()
        self.is_remembered = is_remembered
        self.sections = sections_of(messages) if is_remembered and messages else [Section(messages)]
        self._call_ids: frozenset[str] | None = None

    def offer(self, tools: Section[ToolSpec], hosted_tools: Sequence[HostedTool]) -> None:
        """Set the tools, once they have been checked and put in the model's dialect."""
        self.tools = tools
        self.hosted_tools = hosted_tools

    def map(self, function: Callable[[Messages, *Args], Result], *args: *Args) -> list[Result]:
        """`Section.once` for each section in turn."""
        return [section.once(function, *args) for section in self.sections]

    def rewritten(self, rewrite: Rewrite[*Args], *args: *Args) -> "Dialogue":
        """With each section rewritten. The new messages are the same objects in every round."""
        if not self.is_remembered:
            return self.with_messages(rewrite.function(self.messages, *args))
        return self.with_sections(self.map(rewrite, *args))

    def with_sections(self, replacements: Sequence[Messages | None]) -> "Dialogue":
        """With other messages in place of each section for which `replacements` has some."""
        if replacements.count(None) == len(replacements):
            return self
        messages: Messages = []
        for section, replacement in zip(self.sections, replacements, strict=True):
            messages += section.items if replacement is None else replacement
        return self.with_messages(messages)

    def with_messages(self, messages: Messages) -> "Dialogue":
        dialogue = Dialogue(messages, is_remembered=self.is_remembered)
        dialogue.offer(self.tools, self.hosted_tools)
        return dialogue

    @property
    def call_ids(self) -> frozenset[str]:
        if self._call_ids is None:
            self._call_ids = frozenset().union(*self.map(_call_ids_in))
        return self._call_ids


def _call_ids_in(messages: Messages) -> list[str]:
    return [call.id for message in messages for call in message.tool_calls]


def dialogue_of(messages: Messages) -> Dialogue:
    """Call it once for a request, since it notes that this history has been met."""
    landmarks = _landmarks_in(messages)
    was_met = False
    if landmarks:
        was_met = any(id(before) in _MET and id(answer) in _MET for before, answer in landmarks)
        for message in landmarks[0]:
            _MET[id(message)] = weakref.ref(message, partial(_MET.pop, id(message)))
    return Dialogue(messages, is_remembered=was_met)


def _landmarks_in(messages: Messages) -> list[tuple[ModelMessage, ModelMessage]]:
    """The last two answers, the latest first, each with the message before it.

    What follows the last answer may have been added for this request alone. And one message would mislead: a
    caller may keep our answers among dicts, which become new messages in every request.
    """
    landmarks = []
    for position in range(len(messages) - 1, 0, -1):
        if messages[position].role == "assistant":
            landmarks.append((messages[position - 1], messages[position]))
            if len(landmarks) == 2:
                break
    return landmarks
