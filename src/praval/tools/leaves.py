"""Plain leaves: the values that hold no others, cannot change, and can be written as JSON."""

import decimal
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from praval._json import mend, spelled

SCALARS = frozenset({str, int, float, bool, type(None)})
_OTHERS = (str, int, float, bytes, Decimal, date, time, timedelta, UUID, PurePath)
_NO_ROUNDING = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, traps=[])


def is_leaf(value: Any) -> bool:
    """An enum's member is one only if its value is a scalar."""
    if type(value) in SCALARS:
        return True
    if isinstance(value, Enum):
        return type(value.value) in SCALARS
    return isinstance(value, _OTHERS)


def leaf_as_json(leaf: Any) -> Any:
    """The leaf as a value of strict JSON."""
    if isinstance(leaf, bytes):
        return leaf.decode("latin-1")  # One character for each byte, so that any bytes can be put back.
    if isinstance(leaf, PurePath):
        leaf = str(leaf)
    elif type(leaf) not in SCALARS:
        leaf = to_jsonable_python(leaf)
    return spelled(mend(leaf))


def leaf_form(leaf: Any) -> Any:
    """JSON that is the same for equal leaves, such as 5 and 5.0, or one moment in two time zones."""
    if isinstance(leaf, float) and leaf.is_integer():
        return int(leaf)
    if type(leaf) in SCALARS:
        return leaf
    if isinstance(leaf, Decimal):
        return str(leaf.normalize(_NO_ROUNDING))
    if isinstance(leaf, datetime) and leaf.utcoffset() is not None:
        with suppress(OverflowError):
            leaf = leaf.astimezone(UTC)
    return leaf_as_json(leaf)
