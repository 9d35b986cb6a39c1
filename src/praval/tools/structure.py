"""Pair the parts of a validated value with what the model wrote for them.

A value has parts only where what was written has its shape: an object for a model, a dataclass or a dict,
and an array for a sequence or a set. Any other value that is not a leaf is opaque. It may be a live object
that a validator has looked up, so it is never shown, stored, copied or replaced.
"""

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

from praval.tools.leaves import is_leaf
from praval.tools.members import Member, members_of_class

ABSENT: Any = object()
"""In place of what the model wrote, for a part that it left out."""
_UNDECLARED = Member()


class Items:
    """Stands in for the iterator that pydantic makes of an array, so that it can be read more than once."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.rewind()

    def rewind(self) -> None:
        self._left = iter(self.items)

    def __iter__(self) -> "Items":
        return self

    def __next__(self) -> Any:
        return next(self._left)


class Arguments(dict[str, Any]):
    """The validated value of each parameter of a call."""

    def __init__(self, values: dict[str, Any], members: dict[str, Member], written: dict[str, Any]) -> None:
        super().__init__(values)
        self.members = members
        self.written = written


class Part(NamedTuple):
    """One field, entry or item of a value, with what the model wrote for it."""

    slot: Any
    """Its field's name, its key or its position."""
    value: Any
    written: Any
    key: str | None = None
    """Where the model wrote it, in an object."""
    member: Member = _UNDECLARED


def members_of(value: Any) -> Mapping[str, Member] | None:
    """`None` unless the value has declared fields."""
    kind: Any = type(value)
    return value.members if kind is Arguments else members_of_class(kind)


def contents_of(value: Any) -> Mapping[Any, Any] | None:
    """All that a value holds, by slot. A set has its members in an order that is the same in any process."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=repr)))
    if isinstance(value, Items):
        return dict(enumerate(value.items))
    if (members := members_of(value)) is None:
        return None
    if isinstance(value, BaseModel):
        declared = {name: held for name, held in vars(value).items() if name in members}
        return declared | (value.model_extra or {})
    return {name: getattr(value, name) for name in members if hasattr(value, name)}


def parts_of(value: Any, written: Any) -> list[Part] | None:
    """`None` for a leaf, and for an opaque value."""
    members = members_of(value)
    if members is not None and isinstance(value, RootModel) and written is not ABSENT:
        return [Part("root", value.root, written, member=members["root"])]
    is_object = members is not None or isinstance(value, dict)
    shape = dict if is_object else list
    if not isinstance(written, shape):
        return None
    contents = contents_of(value)
    if contents is None:
        return None
    if isinstance(written, list):
        return _items(value, contents, written)
    if members is None:
        return _entries(contents, written)
    return _fields(contents, members, written)


def _fields(
    contents: Mapping[str, Any], members: Mapping[str, Member], written: dict[str, Any]
) -> list[Part]:
    """Pair each field with what the object has under any of its names."""
    parts = []
    for name, held in contents.items():
        member = members.get(name) or Member(keys=(name,))
        key = member.key_in(written)
        source = ABSENT if key is None else written[key]
        parts.append(Part(name, held, source, key, member))
    return parts


def _items(value: Any, contents: Mapping[int, Any], written: list[Any]) -> list[Part] | None:
    """Pair the items with those of the array by position. `None` if validation may have moved them."""
    in_order = not isinstance(value, set | frozenset)
    is_named_tuple = hasattr(value, "_fields")  # Its defaults may make it longer than the array.
    if in_order and (len(contents) == len(written) or is_named_tuple):
        return [
            Part(position, contents[position], source)
            for position, source in zip(contents, written, strict=False)
        ]
    if all(map(is_leaf, contents.values())):  # A leaf needs no source of its own.
        return [Part(position, item, written) for position, item in contents.items()]
    return None


def _entries(contents: Mapping[Any, Any], written: dict[str, Any]) -> list[Part] | None:
    """Pair the entries with those of the object. `None` if it is unclear which came from which."""
    if not all(map(is_leaf, contents)):
        return None
    if written.keys() <= contents.keys():
        return [Part(key, held, written.get(key, ABSENT), key) for key, held in contents.items()]
    if len(contents) == len(written) and not any(type(key) is str for key in contents):
        # Validation has converted the keys, and kept their order.
        return [
            Part(slot, contents[slot], written[key], key) for slot, key in zip(contents, written, strict=True)
        ]
    return None


def with_parts(value: Any, parts: Mapping[Any, Any]) -> Any:
    """A copy with these parts in place of its own, made without validation. With none to change, itself."""
    own = contents_of(value) or {}
    changes = {slot: part for slot, part in parts.items() if part is not own[slot]}
    if not changes:
        return value
    if isinstance(value, tuple | set | frozenset | Items):
        items = list({**own, **changes}.values())
        if hasattr(value, "_make"):  # A named tuple's constructor takes its items one by one.
            return value._make(items)
        return type(value)(items)
    changed = copy.copy(value)
    for slot, part in changes.items():
        if isinstance(changed, dict | list | deque):
            changed[slot] = part
        elif isinstance(changed, BaseModel) and changed.model_extra and slot in changed.model_extra:
            changed.model_extra[slot] = part
        else:
            object.__setattr__(changed, slot, part)  # It may be frozen.
    return changed
