"""Tell whether messages have been edited in place.

A message is frozen, but the lists and dicts in it are not. Comparing those with a copy would not do, since
`1 == True == 1.0` and dicts are equal in any order, while their JSON differs. So a snapshot notes which
objects each container holds, and in what order.
"""

from collections.abc import Collection, Sequence
from itertools import chain
from operator import is_
from typing import Any

from praval.models import ContentPart, ModelMessage, ProviderState, ToolCall

_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes})


class Snapshot:
    """What some lists and dicts held at one moment."""

    __slots__ = ("_containers", "_contents", "_empty", "_sizes")

    def __init__(self, containers: list[Collection[Any]]) -> None:
        self._empty = [container for container in containers if not container]
        """Most messages have no container but an empty list of calls, and that is quicker to check."""
        self._containers = [container for container in containers if container]
        self._sizes = list(map(len, self._containers))
        self._contents = list(chain.from_iterable(self._containers))

    def still_holds(self) -> bool:
        # This runs for the whole history in each round, so the loops are left to C.
        if any(self._empty) or list(map(len, self._containers)) != self._sizes:
            return False
        return all(map(is_, chain.from_iterable(self._containers), self._contents))


def snapshot_of(messages: Sequence[ModelMessage]) -> Snapshot | None:
    """Gives `None` if the messages hold something that could change unseen, such as a user's own object."""
    waiting: list[Any] = []
    for message in messages:
        if type(message) is not ModelMessage and not message.model_config.get("frozen"):
            return None
        waiting += (message.content, message.tool_calls, message.provider_state)

    containers: list[Collection[Any]] = []
    visited: set[int] = set()  # A list may hold itself.
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind in _IMMUTABLE or id(value) in visited:
            continue
        visited.add(id(value))
        if kind is list or kind is tuple:
            containers.append(value)
            waiting += value
        elif kind is dict:
            containers += (value, value.values())  # The view follows the dict as it changes.
            waiting += value.values()
        elif kind is ContentPart:
            if call := value.hosted_call:
                waiting += (call.arguments, call.result)
        elif kind is ToolCall:
            waiting.append(value.arguments)
        elif kind is ProviderState:
            waiting.append(value.items)
        else:
            return None
    return Snapshot(containers)
