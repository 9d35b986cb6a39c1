"""Hold a call to the plain values that were judged.

Validating the same arguments again may give other values: a default factory makes a new id, or a validator
reads the clock. So the leaves are written down as JSON, which the reviewer sees and a resume restores.

Throughout, `value` is what validation gave, `written` is the JSON that the model wrote for it, and `taken` is
its snapshot.
"""

from collections import defaultdict, deque
from contextlib import suppress
from datetime import datetime
from typing import Any

from praval._json import dumps
from praval._type_adapters import adapter_for
from praval.tools.fingerprints import literal_fingerprint
from praval.tools.leaves import is_leaf, leaf_as_json
from praval.tools.structure import ABSENT, Part, members_of, parts_of, with_parts

NOT_SHOWN = "<not shown>"


class ValuesChanged(Exception):
    """A value differs from its snapshot, and cannot be made from it."""


def snapshot(value: Any, written: Any) -> Any:
    """The value's leaves as JSON, in its own shape. What is opaque or hidden is not shown."""
    if is_leaf(value):
        return leaf_as_json(value)
    parts = parts_of(value, written)
    if parts is None:
        return NOT_SHOWN
    if _is_object(value):
        return {_label(part): snapshot(part.value, part.written) for part in parts if _is_shown(part)}
    return [snapshot(part.value, part.written) for part in parts]


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) or members_of(value) is not None


def _is_shown(part: Part) -> bool:
    if part.member.hidden:
        return False
    # With no default, a part that was not written came from somewhere else, such as a lookup.
    return part.written is not ABSENT or (not part.member.required and is_leaf(part.value))


def _label(part: Part) -> str:
    return str(leaf_as_json(part.slot))


def _is_in(taken: Any, part: Part) -> bool:
    """Whether the snapshot of an object has this part of it."""
    return isinstance(taken, dict) and _is_shown(part) and _label(part) in taken


def restored(value: Any, written: Any, taken: Any) -> Any:
    """The value, with each leaf that differs from the snapshot `taken` put back. Raises `ValuesChanged`."""
    if is_leaf(value):
        return value if leaf_as_json(value) == taken else _leaf_like(value, taken)
    parts = parts_of(value, written)
    if parts is None:
        if taken == NOT_SHOWN:
            return value
        raise ValuesChanged
    if _is_object(value) and isinstance(taken, dict):
        pairs = [(part, taken[_label(part)]) for part in parts if _is_in(taken, part)]
        has_lost_a_key = members_of(value) is None and len(pairs) < len(taken)
        if has_lost_a_key:
            raise ValuesChanged
    elif isinstance(taken, list) and len(taken) == len(parts):
        pairs = list(zip(parts, taken, strict=True))
    else:
        raise ValuesChanged
    return with_parts(
        value, {part.slot: restored(part.value, part.written, taken_part) for part, taken_part in pairs}
    )


def _leaf_like(leaf: Any, taken: Any) -> Any:
    """A value of the leaf's type whose snapshot is exactly `taken`. Raises `ValuesChanged`."""
    if taken is None:
        return None
    with suppress(Exception):  # Anything that a user's type raises.
        if isinstance(leaf, bytes):
            made = taken.encode("latin-1")
        else:
            kind: Any = type(leaf)
            made = adapter_for(kind).validate_json(dumps(taken))
        if isinstance(leaf, datetime) and leaf.tzinfo is not None:
            zoned = made.astimezone(leaf.tzinfo)  # JSON has only the zone's offset.
            made = zoned if leaf_as_json(zoned) == taken else made
        if taken != NOT_SHOWN and leaf_as_json(made) == taken:
            return made
    raise ValuesChanged


def with_earlier_defaults(value: Any, written: Any, earlier: Any, taken: Any) -> Any:
    """For an edit, keep what default factories made. `taken` is the snapshot of the call `earlier`."""
    parts = parts_of(value, written) or []
    if _is_object(value):
        return with_parts(value, _fields_with_earlier_defaults(parts, written, earlier, taken))
    return with_parts(value, _items_with_earlier_defaults(parts, earlier, taken))


def _fields_with_earlier_defaults(
    parts: list[Part], written: Any, earlier: Any, taken: Any
) -> dict[Any, Any]:
    """The fields that the edit left out get back what their factories made for the `earlier` call."""
    fields = {}
    for part in parts:
        if not _is_in(taken, part):
            continue
        taken_part = taken[_label(part)]
        member = part.member
        if part.written is written:  # The root of a `RootModel`.
            fields[part.slot] = with_earlier_defaults(part.value, written, earlier, taken_part)
        elif not isinstance(earlier, dict):
            continue
        elif part.written is not ABSENT:
            fields[part.slot] = with_earlier_defaults(
                part.value, part.written, earlier.get(part.key), taken_part
            )
        elif member.has_factory:
            # A default that is made from other fields must follow the edit. A written value was no default.
            must_be_made_again = member.factory_takes_data or member.key_in(earlier)
            if not must_be_made_again:
                fields[part.slot] = restored(part.value, ABSENT, taken_part)
    return fields


def _items_with_earlier_defaults(parts: list[Part], earlier: Any, taken: Any) -> dict[Any, Any]:
    """Items may have moved, so they are known by their content. One that was changed is a new item."""
    if not (isinstance(earlier, list) and isinstance(taken, list) and len(earlier) == len(taken)):
        return {}
    unclaimed: defaultdict[str, deque[Any]] = defaultdict(deque)
    for item, taken_part in zip(earlier, taken, strict=True):
        unclaimed[literal_fingerprint("", item)].append(taken_part)
    items = {}
    for part in parts:
        if is_leaf(part.value):
            continue
        same = unclaimed[literal_fingerprint("", part.written)]
        if same:
            items[part.slot] = with_earlier_defaults(part.value, part.written, part.written, same.popleft())
    return items
