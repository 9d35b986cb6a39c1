"""Cut AWS's binary event stream, `application/vnd.amazon.eventstream`, into JSON events.

A frame is a prelude, headers, a payload and a checksum. The prelude has the frame's length, the headers'
length and a checksum of its own, so a damaged length is found before anything waits for that many bytes.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from praval._json import loads
from praval.errors import InvalidResponseError
from praval.transport.framing import Framing, extend

MAX_HEADER_BYTES = 128 * 2**10
MAX_PAYLOAD_BYTES = 24 * 2**20

_PRELUDE = struct.Struct(">III")
_CHECKSUM = struct.Struct(">I")
_LENGTHS_BYTES = 8
_OVERHEAD = _PRELUDE.size + _CHECKSUM.size
_GREATEST_FIRST_BYTE = (MAX_HEADER_BYTES + MAX_PAYLOAD_BYTES + _OVERHEAD) >> 24

# By the number of a header's type: true, false, four sizes of integer, a timestamp and a UUID.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
_BYTES = 6
_STRING = 7


class _Heading(NamedTuple):
    """What a frame's headers say that it is."""

    name: str
    is_failure: bool = False
    message: str | None = None


class AwsFrames(Framing):
    """An event comes as its payload with its name in `type`, and a failure as `{"error": ...}`."""

    __slots__ = ("_awaited", "_held", "_started")

    def __init__(self) -> None:
        super().__init__()
        self._held = bytearray()
        """The start of a frame whose end has not arrived."""
        self._awaited = 0
        """How many bytes must be held before it is worth looking at them again."""
        self._started = False

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The events that `chunk` completes. Raises `InvalidResponseError` at a damaged frame."""
        if not self._started:
            if self.foreign or chunk[0] > _GREATEST_FIRST_BYTE:
                extend(self.foreign, chunk, 0)  # It is text, since no frame is that long.
                return
            self._started = True
        held = self._held
        if held:
            held += chunk
            if len(held) < self._awaited:
                return
            chunk = bytes(held)
            held.clear()

        # This loop runs for every token.
        start = 0
        awaited = _PRELUDE.size
        while len(chunk) - start >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(chunk, start)
            if crc32(chunk[start : start + _LENGTHS_BYTES]) != checksum:
                raise _damaged("a frame whose length does not match its checksum")
            payload_length = length - headers_length - _OVERHEAD
            if headers_length > MAX_HEADER_BYTES or not 0 <= payload_length <= MAX_PAYLOAD_BYTES:
                raise _damaged("a frame outside the limits, which are 128 KiB of headers and 24 MiB of data")
            if len(chunk) - start < length:
                awaited = length
                break
            payload_end = start + length - _CHECKSUM.size
            payload_start = payload_end - payload_length
            if crc32(chunk[start:payload_end]) != _CHECKSUM.unpack_from(chunk, payload_end)[0]:
                raise _damaged("a frame that does not match its checksum")
            heading = _heading_of(chunk[start + _PRELUDE.size : payload_start])
            payload = chunk[payload_start:payload_end]
            start += length
            if heading.is_failure:
                yield _failure(heading, payload)
                continue
            event = loads(payload) if payload else {}
            event["type"] = heading.name
            yield event
        self._awaited = awaited
        held += chunk[start:]

    def flush(self) -> Iterator[Any]:
        """A frame that was cut short cannot be checked, so it gives nothing."""
        return iter(())


@lru_cache(maxsize=16)
def _heading_of(written: bytes) -> _Heading:
    """Nearly all the frames of a stream have the same headers, which are therefore read once."""
    headers = _text_headers(written)
    match headers.get(":message-type"):
        case "exception":
            return _Heading(headers.get(":exception-type", "exception"), is_failure=True)
        case "error":
            return _Heading(headers.get(":error-code", "error"), True, headers.get(":error-message"))
        case _:
            return _Heading(headers.get(":event-type", "unnamed"))


def _text_headers(written: bytes) -> dict[str, str]:
    """Each is a name with its length before it, a type, and a value. Those of other types are skipped."""
    headers = {}
    start = 0
    while start < len(written):
        name_end = start + 1 + written[start]
        kind = written[name_end] if name_end < len(written) else None
        value_start = name_end + 1
        if kind in (_BYTES, _STRING):
            size = int.from_bytes(written[value_start : value_start + 2])
            value_start += 2
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise _damaged("a frame with a header of no known type")
        end = value_start + size
        if end > len(written):
            raise _damaged("a frame with a header that is cut short")
        if kind == _STRING:
            name = written[start + 1 : name_end].decode(errors="replace")
            headers[name] = written[value_start:end].decode(errors="replace")
        start = end
    return headers


def _failure(heading: _Heading, payload: bytes) -> dict[str, Any]:
    """An exception has its fields in the payload, and an error has its message in a header."""
    try:
        fields = loads(payload)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        fields = {"message": heading.message or payload.decode(errors="replace") or heading.name}
    return {"error": fields | {"type": heading.name}}


def _damaged(what: str) -> InvalidResponseError:
    return InvalidResponseError(
        f"The stream held {what}. What came before it is in `partial`. Try again; if it recurs, check "
        "whether a proxy alters binary replies.",
        code="damaged_frame",
        retryable=True,
    )
