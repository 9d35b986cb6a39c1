"""From the values that a hook has changed back to JSON, which can be validated, shown and stored.

What the hook left alone keeps the JSON that the model wrote. Otherwise a validator that converts a value, as
from dollars to cents, would be run on its own result.
"""

import copy
from typing import Any

from pydantic import RootModel, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from praval.tools.leaves import SCALARS, is_leaf
from praval.tools.structure import (
    ABSENT,
    Arguments,
    Items,
    Part,
    contents_of,
    members_of,
    parts_of,
    with_parts,
)


def copy_of(value: Any, written: Any) -> Any:
    """For a hook to change in place. Leaves and opaque values are shared."""
    if isinstance(value, Arguments) and SCALARS.issuperset(map(type, value.values())):
        return dict(value)  # Most calls are such, and need no walk.
    parts = None if is_leaf(value) else parts_of(value, written)
    if parts is None:
        return value
    copies = {part.slot: copy_of(part.value, part.written) for part in parts}
    if isinstance(value, Items):
        return Items(list(copies.values()))
    copied = with_parts(value, copies)
    return copy.copy(value) if copied is value else copied


def is_same(new: Any, old: Any) -> bool:
    if new is old:
        return True
    if is_leaf(old):
        return type(new) is type(old) and bool(new == old)
    is_comparable = type(new) is type(old) or (isinstance(new, dict) and isinstance(old, dict))
    new_contents = contents_of(new) if is_comparable else None
    old_contents = contents_of(old)
    if new_contents is None or old_contents is None or new_contents.keys() != old_contents.keys():
        return False
    return all(is_same(new_contents[slot], held) for slot, held in old_contents.items())


def rewritten(new: Any, old: Any, written: Any) -> Any:
    """The JSON for `new`, where `old` was made from `written`. Raises `ValueError` if there is none."""
    if is_same(new, old):
        return written
    if isinstance(new, SecretStr | SecretBytes):
        new = new.get_secret_value()  # Pydantic would write asterisks.
    if isinstance(new, Items):
        new = new.items
    parts = None if isinstance(old, RootModel) else parts_of(old, written)
    earlier = {part.slot: part for part in parts or ()}
    if isinstance(new, dict) or (earlier and members_of(new) is not None and type(new) is type(old)):
        return _rewritten_object(new, earlier)
    if isinstance(new, list | tuple):
        return _rewritten_items(new, earlier if isinstance(old, list | tuple) else {})
    return to_jsonable_python(new, by_alias=True)


def _rewritten_object(new: Any, earlier: dict[Any, Part]) -> dict[str, Any]:
    fields = {}
    for slot, held in (contents_of(new) or {}).items():
        part = earlier.get(slot) or Part(slot, ABSENT, ABSENT)
        written = rewritten(held, part.value, part.written)
        if written is not ABSENT:  # A default that is unchanged stays a default.
            key = part.key or next(iter(part.member.keys), None) or to_jsonable_python(slot)
            fields[str(key)] = written
    return fields


def _rewritten_items(new: list[Any] | tuple[Any, ...], earlier: dict[Any, Part]) -> list[Any]:
    # Items may have moved. A leaf is then known by its identity, since the hook's copy shares it.
    leaves = {id(part.value): part for part in earlier.values() if is_leaf(part.value)}
    items = []
    for position, item in enumerate(new):
        part = leaves.get(id(item)) or earlier.get(position) or Part(position, ABSENT, ABSENT)
        has_own_source = not is_leaf(part.value) or not isinstance(part.written, list)
        items.append(rewritten(item, part.value if has_own_source else ABSENT, part.written))
    return items
