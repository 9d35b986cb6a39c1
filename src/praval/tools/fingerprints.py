"""Digests that are equal, in any process, for calls that mean the same.

The one pass that makes a call's digest also refuses its numbers that are not finite. NaN passes every test
such as `amount > 100`, and with it an approval predicate.
"""

import hashlib
import json
import math
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import RootModel
from pydantic_core import PydanticUndefined

from praval.tools.leaves import SCALARS, is_leaf, leaf_form
from praval.tools.structure import ABSENT, Arguments, Part, contents_of, members_of, parts_of

# A float is not among them, since 5.0 must have the form of 5.
_THEIR_OWN_FORM = SCALARS - {float}
_text = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class _NotPlain(Exception):
    """The value holds something other than leaves and builtin containers."""


def fingerprint(name: str, arguments: Arguments) -> str:
    """Of what the call means. Raises `ValueError` if validation made a number that is not finite."""
    return _digest("meant", name, _form(arguments, arguments.written))


def literal_fingerprint(name: str, written: dict[str, Any]) -> str:
    """Of what the model wrote. It finds a repeated call even if a validator gives a new value each time."""
    return _digest("written", name, _plain_form(written))


def _digest(*forms: Any) -> str:
    return hashlib.sha256(_text(forms).encode()).hexdigest()[:32]


def _form(value: Any, written: Any) -> Any:
    """JSON that is the same for equal values."""
    if type(value) in _THEIR_OWN_FORM or _is_flat_copy(value, written):
        return value
    if is_leaf(value):
        if not isinstance(written, float):  # The first release paused calls with a bare Infinity.
            _check_number(value)
        return leaf_form(value)
    parts = parts_of(value, written)
    if parts is None:
        return _opaque_form(value, written)
    if members_of(value) is not None:
        written_fields = {} if isinstance(value, RootModel) else written
        return [type(value).__name__, *_fields_form(parts, written_fields)]
    if isinstance(value, dict):
        given = [part for part in parts if part.written is not ABSENT]
        return {str(_form(part.slot, part.key)): _form(part.value, part.written) for part in given}
    forms = [_form(part.value, part.written) for part in parts]
    return sorted(forms, key=_text) if isinstance(value, set | frozenset) else forms


def _is_flat_copy(value: Any, written: Any) -> bool:
    """A short cut for the rows that large arguments are made of."""
    if type(value) is dict:
        return _THEIR_OWN_FORM.issuperset(map(type, value.values())) and value == written
    return type(value) is list and _THEIR_OWN_FORM.issuperset(map(type, value)) and value == written


def _fields_form(parts: list[Part], written: dict[str, Any]) -> list[Any]:
    """The fields that were written and differ from their defaults, and what was written beside them."""
    placed = {part.key for part in parts}
    beside = {key: _plain_form(written[key]) for key in written.keys() - placed}
    fields = {}
    for part in parts:
        member = part.member
        if part.written is not ABSENT:
            form = _form(part.value, part.written)
            if not _is_default(part, form):
                fields[part.slot] = form
        elif part.value is member.default or member.has_factory:
            continue
        elif beside:  # It may have come from there, by an alias or a validator.
            _check_numbers_in(part.value)
        elif not (member.required or member.hidden):  # A validator may have moved it here from another item.
            _check_numbers_in(part.value, allow_infinity=True)
    return [fields, beside]


def _is_default(part: Part, form: Any) -> bool:
    """Whether the model only wrote out the field's default, which means the same as leaving it out."""
    if part.member.default is PydanticUndefined:
        return False
    try:
        default = _plain_form(part.member.default)
    except _NotPlain:
        return False
    if form == default:
        return _text(form) == _text(default)  # In Python, True == 1.
    # What was written counts too, since a validator may fill in a field that holds its default.
    return type(part.written) is type(default) and bool(part.written == default)


def _opaque_form(value: Any, written: Any) -> Any:
    """A value whose parts cannot be paired with what was written is known by what was written."""
    holds_json = isinstance(written, str) and written.lstrip().startswith(("{", "["))
    if holds_json or isinstance(written, dict | list):
        _check_numbers_in(value)
    is_set_from_array = isinstance(value, set | frozenset) and isinstance(written, list)
    if not is_set_from_array:
        return _plain_form(written)
    try:
        return _plain_form(value)
    except _NotPlain:
        return sorted({_text(_plain_form(item)) for item in written})


def _plain_form(value: Any) -> Any:
    """The form of leaves in builtin containers. Raises `_NotPlain` for anything else."""
    if is_leaf(value):
        return leaf_form(value)
    if isinstance(value, dict):
        return {str(_plain_form(key)): _plain_form(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_form(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain_form, value), key=_text)
    raise _NotPlain


def _check_number(value: Any, *, allow_infinity: bool = False) -> None:
    """Raises `ValueError` if the value is a number that is not finite."""
    if isinstance(value, Decimal) and not value.is_finite():
        value = math.nan if value.is_nan() else math.inf
    if not isinstance(value, float) or isinstance(value, Enum):
        return
    if math.isnan(value) or (math.isinf(value) and not allow_infinity):
        raise ValueError("A number is not finite.")


def _check_numbers_in(value: Any, *, allow_infinity: bool = False) -> None:
    """For a value that was made from the model's JSON, but whose parts cannot be paired with it."""
    waiting = [value]
    seen = set()
    while waiting:
        value = waiting.pop()
        _check_number(value, allow_infinity=allow_infinity)
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        members = members_of(value) or {}
        contents = contents_of(value) or {}
        for slot, held in contents.items():
            member = members.get(slot)
            is_authors_default = member is not None and (held is member.default or member.has_factory)
            if not is_authors_default:
                waiting.append(held)
