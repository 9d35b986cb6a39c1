"""Payloads are written as JSON and read back even in one process, so that they behave as across machines."""

import re
from typing import Any

from praval._json import dumps, flaw_in, loads
from praval.errors import ReefError

MAX_PAYLOAD_BYTES = 16 * 2**20

_NOT_FINITE = re.compile(rb'"(NaN|-?Infinity)"')


def write_payload(payload: Any) -> bytes:
    try:
        written = dumps(payload)
    except ValueError as error:
        raise _not_json(error) from None
    # Such numbers have just become strings. Looking for those first spares most payloads the walk.
    if _NOT_FINITE.search(written) and (flaw := flaw_in(payload)):
        raise ReefError(f"A payload must be something that JSON can hold, and this holds {flaw}.")
    if len(written) > MAX_PAYLOAD_BYTES:
        raise ReefError(
            f"A payload may hold at most {MAX_PAYLOAD_BYTES >> 20} MiB. Send a reference instead."
        )
    return written


def read_payload(written: bytes) -> Any:
    try:
        return loads(written)
    except ValueError as error:
        raise _not_json(error) from None


def _not_json(error: ValueError) -> ReefError:
    return ReefError(f"A payload must be something that JSON can hold ({error}).")
