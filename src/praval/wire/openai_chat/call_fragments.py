"""Join the fragments in which Chat Completions streams tool calls."""

from typing import Any

from praval._json import loads
from praval.wire.pieces import OpenCall
from praval.wire.turn import Turn

_ALWAYS_PARSED_FRAGMENTS = 200


class CallAssembler:
    """Decides which call a fragment belongs to. Servers omit, repeat and reuse both `index` and `id`."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._by_index: dict[Any, OpenCall] = {}
        self._by_id: dict[Any, OpenCall] = {}
        self._wire_ids: dict[OpenCall, Any] = {}
        self._depths: dict[OpenCall, tuple[int, int]] = {}
        self._announced: OpenCall | None = None

    def add(self, index: Any, id: Any, name: str, arguments: str) -> OpenCall:
        call = self._by_index.get(index)
        if id in self._by_id and (index is None or (call and not name)):
            call = self._by_id[id]
        elif call is None and index is None and self._turn.calls:
            call = self._turn.calls[-1]

        if call is None or self._starts_another(call, id, name, arguments):
            wire_id = id or (self._wire_ids[call] if call else None)
            call = self._turn.open_call(wire_id, name or (call.name if call else ""))
            self._wire_ids[call] = wire_id
            self._announced = None
            if id:
                self._by_id[id] = call
        elif name == call.name:
            self._announced = call
        else:
            call.name += name
        self._by_index[index] = call
        if call.name:
            self._turn.add_arguments(call, arguments)
        elif arguments:
            call.parts.append(arguments)
        return call

    def _starts_another(self, call: OpenCall, id: Any, name: str, arguments: str) -> bool:
        if name and call.name:
            if id and self._wire_ids[call] not in (None, "", id):
                return True
            if name != call.name:
                return bool(id) or any(call.parts)
        named_again = bool(name and call.name) or self._announced is call
        return named_again and arguments.lstrip().startswith("{") and self._is_whole(call)

    def _is_whole(self, call: OpenCall) -> bool:
        counted, depth = self._depths.get(call, (0, 0))
        depth += sum(piece.count("{") - piece.count("}") for piece in call.parts[counted:])
        self._depths[call] = len(call.parts), depth
        # Braces in strings can fool the count, so it only spares long arguments a parse for each fragment.
        if depth > 0 and len(call.parts) > _ALWAYS_PARSED_FRAGMENTS:
            return False
        try:
            loads(str(call))
        except ValueError:
            return False
        return True
