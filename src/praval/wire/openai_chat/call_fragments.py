"""Join the fragments in which Chat Completions streams tool calls."""

from typing import Any

from praval._json import Json, dumps_whole, loads
from praval.wire.pieces import OpenCall
from praval.wire.turn import Turn

_ALWAYS_PARSED_FRAGMENTS = 200


def function_in(entry: Json) -> tuple[str, str]:
    """The name in an entry of `tool_calls`, and its arguments as text, though some hosts send an object."""
    function = entry.get("function") or {}
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = dumps_whole(arguments).decode()
    return function.get("name") or "", arguments


class CallAssembler:
    """Decides which call a fragment belongs to.

    OpenAI gives each call its own `index`, and sends the `id` and the name once. Other servers omit, repeat
    and reuse all three. To join two calls would break both, and to split one could run a tool twice.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._by_index: dict[Any, OpenCall] = {}
        self._by_id: dict[Any, OpenCall] = {}
        self._wire_ids: dict[OpenCall, Any] = {}
        """The id that the server gave each call, which the turn may have replaced."""
        self._open_braces: dict[OpenCall, tuple[int, int]] = {}
        """For each call, how many pieces have been counted, and how many braces they leave open."""
        self._named_again: OpenCall | None = None
        """A call whose name was repeated, which may have announced a second call to the same tool."""

    def add(self, index: Any, id: Any, name: str, arguments: str) -> OpenCall:
        """Add a fragment to its call, and give that call."""
        call = self._call_addressed(index, id, name)
        if call is None or self._starts_another(call, id, name, arguments):
            call = self._open(id, name, after=call)
        elif name == call.name:
            self._named_again = call
        else:
            call.name += name  # The name itself may come in pieces.
        self._by_index[index] = call

        if call.name:
            self._turn.add_arguments(call, arguments)
        elif arguments:
            call.parts.append(arguments)  # There can be no event for a call that has no name yet.
        return call

    def _call_addressed(self, index: Any, id: Any, name: str) -> OpenCall | None:
        """The earlier call that the fragment's index or id points at."""
        at_index = self._by_index.get(index)
        # A server that gives all its calls one index tells their later fragments apart by id.
        goes_by_id = index is None or (at_index is not None and not name)
        if id in self._by_id and goes_by_id:
            return self._by_id[id]
        if at_index is None and index is None and self._turn.calls:
            return self._turn.calls[-1]
        return at_index

    def _open(self, id: Any, name: str, *, after: OpenCall | None) -> OpenCall:
        """Start a call. It takes the id or the name that it lacks from the one that it comes `after`."""
        wire_id = id or None
        if after is not None:
            wire_id = wire_id or self._wire_ids[after]
            name = name or after.name
        call = self._turn.open_call(wire_id, name)
        self._wire_ids[call] = wire_id
        self._named_again = None
        if id:
            self._by_id[id] = call
        return call

    def _starts_another(self, call: OpenCall, id: Any, name: str, arguments: str) -> bool:
        """Whether a fragment that points at `call` is really the first of the next call."""
        if name and call.name:
            if id and self._wire_ids[call] not in (None, id):
                return True
            if name != call.name:
                # With no id, and before any arguments, it is the next piece of the name.
                return bool(id) or any(call.parts)
        elif self._named_again is not call:
            return False
        # Some servers repeat the name in every fragment, so only a second object shows a second call.
        return arguments.lstrip().startswith("{") and self._has_whole_arguments(call)

    def _has_whole_arguments(self, call: OpenCall) -> bool:
        counted, open_braces = self._open_braces.get(call, (0, 0))
        for piece in call.parts[counted:]:
            open_braces += piece.count("{") - piece.count("}")
        self._open_braces[call] = (len(call.parts), open_braces)
        # Braces in strings can fool the count, so it only spares long arguments a parse for each fragment.
        if open_braces > 0 and len(call.parts) > _ALWAYS_PARSED_FRAGMENTS:
            return False
        try:
            loads(str(call))
        except ValueError:
            return False
        return True
