"""Work on each part of a conversation once, and not again in every round.

A history is cut into sections, each of which can be checked, fitted and written without the others. Whatever
walks a history is a plain function of a list of messages, and is run through `Transcript.map`. A section
remembers what each function gave for as long as its messages live and are not edited. So a new round, another
system text or a trimmed start costs only the sections that it touches.

What is remembered lies outside the messages, and is found by their identity. A copy of a message therefore
starts afresh, and nothing reaches a dump or a pickle. There is no lock: each table is changed by single dict
operations, and the worst that a race between threads can do is to have a section worked on twice.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from operator import is_
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from praval.models import ModelMessage, ToolSpec
from praval.profiles.snapshot import Snapshot, snapshot_of

Messages = list[ModelMessage]
Item = TypeVar("Item")
Result = TypeVar("Result")
P = ParamSpec("P")

_FULL_SECTION = 32
"""The messages at which a section is long enough. Short ones are joined, so that a round has few to visit."""
_MOST_DESTINATIONS = 4
"""How many results of one function a section remembers, each for other arguments."""


class _Memory:
    """What has been made of one section. It must not hold the section's messages, or they would never go."""

    __slots__ = ("ids", "results", "snapshot", "watchers")

    def __init__(self, ids: list[int], snapshot: Snapshot, watchers: list["weakref.ref[Any]"]) -> None:
        self.ids = ids
        self.snapshot = snapshot
        self.watchers = watchers
        self.results: _Results = {}


_Results = dict[object, tuple[tuple[object, Any], ...]]
"""For each function, its latest arguments and what it gave for them."""

_MEMORIES: dict[tuple[int, ...], _Memory] = {}
"""By the ids of a section's first two messages. Conversations that branch off from one share the first."""
_MET: dict[int, "weakref.ref[ModelMessage]"] = {}
"""One message of each history that has been sent, by which to know that history when it comes again."""


class Section(Generic[Item]):
    """Some messages in a row, or a request's tools, with what has been made of them."""

    __slots__ = ("_results", "_snapshot", "items")

    def __init__(self, items: list[Item], memory: _Memory | None = None) -> None:
        self.items = items
        self._results = memory.results if memory else {}
        self._snapshot = memory.snapshot if memory else None

    def once(
        self, function: Callable[Concatenate[list[Item], P], Result], *args: P.args, **kwargs: P.kwargs
    ) -> Result:
        """`function(self.items, *args)`, computed only the first time.

        The result is shared, so nobody may change it. It may depend on nothing but the arguments, and may not
        hold any of the messages.
        """
        known = self._results.get(function, ())
        arguments = (args, kwargs)
        for earlier_arguments, earlier_result in known:
            if earlier_arguments == arguments:
                return earlier_result  # type: ignore[no-any-return]
        result = function(self.items, *args, **kwargs)
        # A message may have been edited while its request was in flight.
        if self._snapshot is None or self._snapshot.still_holds():
            self._results[function] = ((arguments, result), *known)[:_MOST_DESTINATIONS]
        return result


class Rewrite(Generic[P]):
    """Marks a function that gives a section's messages with some changed, for `Transcript.rewritten`."""

    def __init__(self, function: Callable[Concatenate[Messages, P], Messages]) -> None:
        self.function = function

    def __call__(self, messages: Messages, /, *args: P.args, **kwargs: P.kwargs) -> Messages | None:
        """The result in a form that can be remembered: `None` for no change, and otherwise only copies."""
        changed = self.function(messages, *args, **kwargs)
        if len(changed) == len(messages) and all(map(is_, changed, messages)):
            return None
        originals = set(map(id, messages))
        return [message.model_copy() if id(message) in originals else message for message in changed]


_NO_TOOLS: Section[ToolSpec] = Section([])


class Transcript:
    """What one request shows the model: its tools, and its messages in sections.

    Most requests are sent once, and would only pay for being remembered. So a history is one section, which
    is forgotten with the request, until it comes a second time and `is_remembered`.
    """

    __slots__ = ("is_remembered", "messages", "sections", "tools")

    def __init__(self, messages: Messages, tools: Section[ToolSpec], *, is_remembered: bool) -> None:
        self.messages = messages
        self.tools = tools
        self.is_remembered = is_remembered
        self.sections = _sections_of(messages) if is_remembered and messages else [Section(messages)]

    def offer(self, tools: Section[ToolSpec]) -> None:
        self.tools = tools

    def map(
        self, function: Callable[Concatenate[Messages, P], Result], *args: P.args, **kwargs: P.kwargs
    ) -> list[Result]:
        """`Section.once` for each section in turn."""
        return [section.once(function, *args, **kwargs) for section in self.sections]

    def rewritten(self, rewrite: Rewrite[P], *args: P.args, **kwargs: P.kwargs) -> "Transcript":
        """With each section rewritten. The new messages are the same objects in every round."""
        if not self.is_remembered:
            return self.with_messages(rewrite.function(self.messages, *args, **kwargs))
        return self.with_sections(self.map(rewrite, *args, **kwargs))

    def with_sections(self, replacements: Sequence[Messages | None]) -> "Transcript":
        """With other messages in place of each section for which `replacements` has some."""
        if replacements.count(None) == len(replacements):
            return self
        messages: Messages = []
        for section, replacement in zip(self.sections, replacements, strict=True):
            messages += section.items if replacement is None else replacement
        return self.with_messages(messages)

    def with_messages(self, messages: Messages) -> "Transcript":
        return Transcript(messages, self.tools, is_remembered=self.is_remembered)

    @property
    def call_ids(self) -> frozenset[str]:
        return frozenset().union(*self.map(_call_ids))


def _call_ids(messages: Messages) -> list[str]:
    return [call.id for message in messages for call in message.tool_calls]


def transcript_of(messages: Messages) -> Transcript:
    """Call it once for a request, since it notes that this history has been met."""
    landmarks = _landmarks_in(messages)
    was_met = False
    if landmarks:
        was_met = not _MET.keys().isdisjoint(map(id, landmarks))
        latest = landmarks[0]
        _MET[id(latest)] = weakref.ref(latest, partial(_MET.pop, id(latest)))
    return Transcript(messages, _NO_TOOLS, is_remembered=was_met)


def _landmarks_in(messages: Messages) -> Messages:
    """The message before each of the last two answers, the latest first.

    What follows the last answer may have been added for this request alone. The answers themselves would
    mislead, since a caller may keep them among dicts, which become new messages in every request.
    """
    landmarks = []
    for position in range(len(messages) - 1, 0, -1):
        if messages[position].role == "assistant":
            landmarks.append(messages[position - 1])
            if len(landmarks) == 2:
                break
    return landmarks


def _next_cut(messages: Messages, start: int) -> int:
    """The first place after `start` at which a section may end."""
    position = start + 1
    while not _may_cut(messages, position):
        position += 1
    return position


def _may_cut(messages: Messages, position: int) -> bool:
    """Nothing in any protocol reaches across the place where the model begins to answer.

    The opening system text stands alone too, since many conversations share it and a hook may change it.
    """
    if position == len(messages):
        return True
    role = messages[position].role
    role_before = messages[position - 1].role
    if role_before == "system":
        return role != "system" and all(message.role == "system" for message in islice(messages, position))
    return role == "assistant" and role_before != "assistant"


def _sections_of(messages: Messages) -> list[Section[ModelMessage]]:
    """The sections that are remembered and still true, with new ones for the messages between them."""
    ids = list(map(id, messages))
    sections: list[Section[ModelMessage]] = []
    new_from = 0  # The messages from here to `start` are in no section yet.
    start = 0
    while start < len(messages):
        memory = _MEMORIES.get(tuple(ids[start : start + 2])) or _MEMORIES.get((ids[start],))
        if memory is not None and _is_true_of(memory, messages, ids, start):
            if new_from < start:
                sections.append(_remember(messages[new_from:start]))
            new_from = start + len(memory.ids)
            sections.append(Section(messages[start:new_from], memory))
            start = new_from
            continue
        start = _next_cut(messages, start)
        is_opening = messages[new_from].role != "assistant"
        if is_opening or start - new_from >= _FULL_SECTION or start == len(messages):
            sections.append(_remember(messages[new_from:start]))
            new_from = start
    return _with_short_ones_joined(sections)


def _is_true_of(memory: _Memory, messages: Messages, ids: list[int], start: int) -> bool:
    end = start + len(memory.ids)
    return ids[start:end] == memory.ids and _may_cut(messages, end) and memory.snapshot.still_holds()


def _with_short_ones_joined(sections: list[Section[ModelMessage]]) -> list[Section[ModelMessage]]:
    """Each round adds a short section. Once they fill a long one, they are worked on once more, as that."""
    last = len(sections) - 1  # It is left alone, since it may yet change.
    first = last
    count = 0
    while first > 0 and _is_short_round(sections[first - 1].items):
        first -= 1
        count += len(sections[first].items)
    if count < _FULL_SECTION:
        return sections
    joined: Messages = []
    for section in sections[first:last]:
        _MEMORIES.pop(_key_of(section.items), None)
        joined += section.items
    return [*sections[:first], _remember(joined), sections[last]]


def _is_short_round(messages: Messages) -> bool:
    return len(messages) < _FULL_SECTION and messages[0].role == "assistant"


def _key_of(messages: Messages) -> tuple[int, ...]:
    return tuple(map(id, messages[:2]))


def _remember(messages: Messages) -> Section[ModelMessage]:
    snapshot = snapshot_of(messages)
    if snapshot is None:
        return Section(messages)
    key = _key_of(messages)
    # The memory goes with the first of its messages to go, before another object can be given that id.
    # A callback is passed its reference, which `pop` takes as the default for a key that has gone already.
    forget = partial(_MEMORIES.pop, key)
    watchers = [weakref.ref(message, forget) for message in messages]
    memory = _Memory(list(map(id, messages)), snapshot, watchers)
    _MEMORIES[key] = memory
    return Section(messages, memory)
