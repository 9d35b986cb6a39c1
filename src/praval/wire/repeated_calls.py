"""Gateways send a call twice under one id, or send `{}` before its real arguments. Either is one call."""

import json
import re
from collections.abc import Sequence
from typing import Any

from praval.wire.pieces import OpenCall

_EMPTY_OBJECT = re.compile(r"\s*\{\s*\}\s*")
_MOST_PARTS_OF_A_PLACEHOLDER = 3


def is_empty_object(written: str) -> bool:
    return _EMPTY_OBJECT.fullmatch(written) is not None


def replaces_placeholder(call: OpenCall, piece: str) -> bool:
    """Whether `piece` begins the real arguments of a call that has only `{}` so far."""
    # Without this bound, long arguments would be joined again for each of their pieces.
    is_short = len(call.parts) <= _MOST_PARTS_OF_A_PLACEHOLDER
    return is_short and piece.lstrip().startswith("{") and is_empty_object(str(call))


class RepeatedCalls:
    """Finds the calls of one turn that only repeat another, which would otherwise run a tool twice."""

    def __init__(self) -> None:
        self.suspects: set[OpenCall] = set()
        """Calls whose id was used before. The caller and eager tools see none until the turn ends."""
        self.items: dict[OpenCall, dict[str, Any]] = {}
        """The provider's own record of each call, which leaves the turn with it."""
        self._by_wire_id: dict[str, list[OpenCall]] = {}

    def note(self, call: OpenCall, wire_id: str) -> None:
        """Remember a new call under the id that the server gave it."""
        with_this_id = self._by_wire_id.setdefault(wire_id, [])
        if with_this_id:
            self.suspects.add(call)
        with_this_id.append(call)

    def forget(self, call: OpenCall) -> None:
        self.suspects.discard(call)
        for with_this_id in self._by_wire_id.values():
            if call in with_this_id:
                with_this_id.remove(call)

    def find(self) -> set[OpenCall]:
        """The calls to drop, once all their arguments have arrived."""
        repeats: set[OpenCall] = set()
        for calls in self._by_wire_id.values():
            if len(calls) > 1:
                repeats.update(_repeats_among(calls))
        return repeats


def _repeats_among(calls: Sequence[OpenCall]) -> set[OpenCall]:
    """`calls` share an id. Some servers give one id to calls that differ, and those are no repeats."""
    by_tool: dict[str, dict[str, OpenCall]] = {}
    for call in calls:
        by_arguments = by_tool.setdefault(call.name, {})
        by_arguments.setdefault(_comparable_arguments(call), call)

    repeats = set(calls)
    for by_arguments in by_tool.values():
        distinct = list(by_arguments.values())
        if len(distinct) > 1 and "{}" in by_arguments:
            # The caller has seen the first id in events, so the real call takes over a placeholder's.
            first_id = distinct[0].id
            distinct.remove(by_arguments["{}"])
            distinct[0].id = first_id
        repeats.difference_update(distinct)
    return repeats


def _comparable_arguments(call: OpenCall) -> str:
    """The same text for the same arguments, whatever their order and spacing."""
    closed = call.closed()
    return closed.malformed_arguments or json.dumps(closed.arguments, sort_keys=True)
