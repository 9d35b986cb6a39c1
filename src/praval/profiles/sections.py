"""Cut a history into sections, each of which remembers what has been made of it.

What is remembered lies outside the messages, and is found by their identity. So a copy of a message starts
afresh, and nothing reaches a dump or a pickle. It counts only while a snapshot shows the messages unedited,
and it goes when any of them goes.

There is no lock. Tables change by single dict operations, and the worst that a race between threads can do is
to have a section worked on twice.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar, TypeVarTuple

from praval.models import ModelMessage
from praval.profiles.snapshot import Snapshot, snapshot_of

Messages = list[ModelMessage]
Item = TypeVar("Item")
Result = TypeVar("Result")
Args = TypeVarTuple("Args")

_FULL_SECTION = 32
"""The messages at which a section is long enough. Short ones are joined, so that a round has few to visit."""
_MOST_DESTINATIONS = 4
"""How many results of one function a section remembers, each for other arguments."""

_Results = dict[object, list[tuple[object, Any]]]
"""For each function, its latest arguments and what it gave for them."""


@dataclass(slots=True, eq=False)
class _Memory:
    """What outlives a request. It must not hold the section's messages, or they would never go."""

    ids: list[int]
    snapshot: Snapshot
    watchers: list[weakref.ref[ModelMessage]]
    """One for each message. A weak reference calls back only if it is itself alive."""
    results: _Results = field(default_factory=dict)


_MEMORIES: dict[tuple[int, ...], _Memory] = {}
"""By the ids of a section's first two messages. Conversations that branch off from one share the first."""


class Section(Generic[Item]):
    """Some messages in a row, or a request's tools, with what has been made of them."""

    __slots__ = ("_results", "_snapshot", "items")

    def __init__(self, items: list[Item], memory: _Memory | None = None) -> None:
        self.items = items
        self._results = {} if memory is None else memory.results
        self._snapshot = None if memory is None else memory.snapshot

    def once(self, function: Callable[[list[Item], *Args], Result], *args: *Args) -> Result:
        """`function(self.items, *args)`, computed only the first time.

        The result is shared, so nobody may change it. It may depend on nothing but the arguments, and may not
        hold any of the messages. A lambda or a closure would be a new function each time, and never be found.
        """
        known = self._results.get(function, ())
        for earlier_args, earlier_result in known:
            if earlier_args == args:
                return earlier_result  # type: ignore[no-any-return]
        result = function(self.items, *args)
        # A message may have been edited while its request was in flight.
        if self._snapshot is None or self._snapshot.still_holds():
            self._results[function] = [(args, result), *known][:_MOST_DESTINATIONS]
        return result


def sections_of(messages: Messages) -> list[Section[ModelMessage]]:
    """The sections that are remembered and still true, with new ones for the messages between them."""
    ids = list(map(id, messages))
    sections: list[Section[ModelMessage]] = []
    start = 0  # Of the messages that are in no section yet.
    position = 0
    while position < len(messages):
        memory = _memory_at(position, messages, ids)
        if memory is None:
            position = _next_cut(messages, position)
            # What comes before the first answer stands alone, as it is what hooks and compaction replace.
            is_opening = messages[start].role != "assistant"
            if is_opening or position - start >= _FULL_SECTION or position == len(messages):
                sections.append(_new_section(messages[start:position]))
                start = position
        else:
            if start < position:
                sections.append(_new_section(messages[start:position]))
            start = position + len(memory.ids)
            sections.append(Section(messages[position:start], memory))
            position = start
    return _with_short_ones_joined(sections)


def _memory_at(start: int, messages: Messages, ids: list[int]) -> _Memory | None:
    memory = _MEMORIES.get(tuple(ids[start : start + 2])) or _MEMORIES.get((ids[start],))
    if memory is None:
        return None
    end = start + len(memory.ids)
    is_true = ids[start:end] == memory.ids and _may_cut(messages, end) and memory.snapshot.still_holds()
    return memory if is_true else None


def _new_section(messages: Messages) -> Section[ModelMessage]:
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


def _key_of(messages: Messages) -> tuple[int, ...]:
    return tuple(map(id, messages[:2]))


def _next_cut(messages: Messages, start: int) -> int:
    position = start + 1
    while not _may_cut(messages, position):
        position += 1
    return position


def _may_cut(messages: Messages, position: int) -> bool:
    """A section may end where the model begins to answer, and after the opening system text.

    Nothing in any protocol reaches across those places: a call stays with its results, one speaker's turns
    in a row stay together, and a later system message stays with the turns on both sides of it.
    """
    if position == len(messages):
        return True
    role = messages[position].role
    role_before = messages[position - 1].role
    if role_before == "system":
        return role != "system" and all(message.role == "system" for message in islice(messages, position))
    return role == "assistant" and role_before != "assistant"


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
    return [*sections[:first], _new_section(joined), sections[last]]


def _is_short_round(messages: Messages) -> bool:
    return len(messages) < _FULL_SECTION and messages[0].role == "assistant"
