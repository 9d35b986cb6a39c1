"""Request bodies, held in pieces, so that neither large media nor a long history is copied whole."""

import base64
import os
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from praval._json import dumps, loads
from praval.transport.disk import Extent

_SLICE = 3 * 2**16  # A multiple of 3, so that the base64 of slices can be joined.
_SMALL_BODY = 2**18
"""Up to this size a body is joined and sent in one write. Larger copies make the allocator map new pages."""
_SMALL_MEDIA = 2**19
"""Up to this size, media that is sent again is held as base64. Larger media is never held twice."""
_READ_AT_ONCE = 2**20
"""Of a file. Each read is a trip to a thread, so it is larger than a slice."""
_ESCAPES_IN_A_HEADER = {code: f"%{code:02X}" for code in (*range(32), 127, ord('"'), ord("\\"))}


@dataclass(frozen=True, slots=True, repr=False)
class Upload:
    """A file in a form."""

    filename: str
    mime_type: str
    data: bytes | Extent


class Base64:
    """Stands in a payload for the string `prefix + base64(data)`, which is made as it is sent."""

    __slots__ = ("data", "prefix")

    def __init__(self, data: bytes, prefix: str = "") -> None:
        self.data = data
        self.prefix = prefix

    def __len__(self) -> int:
        """Of the base64 alone."""
        return (len(self.data) + 2) // 3 * 4


Piece = bytes | Base64


class Written:
    """Stands in a payload's list for items that are JSON already. It must stand for one item at least."""

    __slots__ = ("pieces",)

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces

    @classmethod
    def of(cls, items: list[Any]) -> Self:
        if not items:
            return cls([])
        pieces = _json_pieces(items, without_brackets=True)
        return cls([_encoded(piece) if len(piece) <= _SMALL_MEDIA else piece for piece in pieces])

    @classmethod
    def joined(cls, parts: Iterable["Written"]) -> Self:
        pieces: list[Piece] = []
        for part in parts:
            if pieces and part.pieces:
                pieces.append(b",")
            pieces += part.pieces
        return cls(pieces)


def items_in(items: list[Any]) -> list[Any]:
    """A payload's list as the server will read it, with what is `Written` in it parsed."""
    parsed: list[Any] = loads(b"".join(map(_encoded, _json_pieces(items))))
    return parsed


def _encoded(piece: Piece) -> bytes:
    return base64.b64encode(piece.data) if isinstance(piece, Base64) else piece


def _json_pieces(payload: Any, *, without_brackets: bool = False) -> list[Piece]:
    """The JSON of a payload that may hold `Base64` and `Written`.

    The serializer cannot be handed raw bytes. So it writes a string in the place of each, a random mark and a
    number, and the text is then cut at the marks.
    """
    stand_ins: list[Base64 | Written] = []
    mark = ""

    def set_aside(value: Any) -> str:
        nonlocal mark
        if not isinstance(value, Base64 | Written):
            raise TypeError(f"{type(value).__name__} cannot be written as JSON")
        mark = mark or os.urandom(16).hex()
        stand_ins.append(value)
        return f"{mark}{len(stand_ins) - 1}"

    text = dumps(payload, set_aside)
    if without_brackets:
        text = text[1:-1]
    if not stand_ins:
        return [text]
    first, *others = text.split(f'"{mark}'.encode())
    pieces: list[Piece] = [first]
    for other in others:
        number, _, rest = other.partition(b'"')
        stand_in = stand_ins[int(number)]
        if isinstance(stand_in, Written):
            pieces += stand_in.pieces
        else:
            pieces += [dumps(stand_in.prefix).removesuffix(b'"'), stand_in, b'"']
        pieces.append(rest)
    return pieces


class Body:
    """Can be sent any number of times. `whole` is set where one write is cheaper than several."""

    __slots__ = ("_pieces", "content_type", "size", "whole")

    def __init__(self, pieces: list[Piece], content_type: str) -> None:
        self._pieces = pieces
        self.content_type = content_type
        self.size = sum(map(len, pieces))
        self.whole = b"".join(map(_encoded, pieces)) if self.size <= _SMALL_BODY else None

    @classmethod
    def json(cls, payload: Any) -> Self:
        return cls(_json_pieces(payload), "application/json")

    @staticmethod
    def form(fields: Mapping[str, Any]) -> "Body":
        """Multipart form data."""
        boundary = os.urandom(16).hex()
        pieces: list[bytes | Extent] = []
        for name, value in fields.items():
            if isinstance(value, list):
                for item in value:
                    pieces += _form_field(f"{name}[]", item, boundary)
            else:
                pieces += _form_field(name, value, boundary)
        pieces.append(f"--{boundary}--\r\n".encode())
        content_type = f"multipart/form-data; boundary={boundary}"
        in_memory: list[Piece] = [piece for piece in pieces if isinstance(piece, bytes)]
        if len(in_memory) < len(pieces):
            return BodyFromDisk(pieces, content_type)
        return Body(in_memory, content_type)

    def slices(self) -> Iterator[bytes]:
        return _slices(self._pieces)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _Slices(self.slices())


class BodyFromDisk(Body):
    """Its files are read as it is sent, each time. `slices` is for a record of it, and leaves them out."""

    __slots__ = ("_sent",)

    def __init__(self, pieces: list[bytes | Extent], content_type: str) -> None:
        shown: list[Piece] = [
            piece if isinstance(piece, bytes) else b"[%d bytes of a file]" % len(piece) for piece in pieces
        ]
        super().__init__(shown, content_type)
        self._sent = pieces
        self.size = sum(map(len, pieces))
        self.whole = None

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _Reads(self._sent)


def _form_field(name: str, value: Any, boundary: str) -> list[bytes | Extent]:
    head = f"--{boundary}\r\nContent-Disposition: form-data; name={dumps(name).decode()}"
    if isinstance(value, Upload):
        filename = value.filename.translate(_ESCAPES_IN_A_HEADER)
        head += f'; filename="{filename}"\r\nContent-Type: {value.mime_type}'
        data = value.data
    elif isinstance(value, str):
        data = value.encode(errors="replace")
    else:
        data = dumps(value)
    return [f"{head}\r\n\r\n".encode(), data, b"\r\n"]


def _slices(pieces: list[Piece]) -> Iterator[bytes]:
    """What to write, in sizes that are worth a system call and need little memory."""
    waiting: list[bytes] = []
    size = 0
    for piece in pieces:
        for data in _cut(piece):
            waiting.append(data)
            size += len(data)
            if size >= _SLICE:
                yield b"".join(waiting)
                waiting = []
                size = 0
    if size:
        yield b"".join(waiting)


def _cut(piece: Piece) -> Iterator[bytes]:
    data = piece.data if isinstance(piece, Base64) else piece
    for start in range(0, len(data), _SLICE):
        part = data[start : start + _SLICE]
        yield base64.b64encode(part) if isinstance(piece, Base64) else part


class _Slices:
    """Not a generator, so that a cancelled upload leaves nothing to finalize."""

    def __init__(self, slices: Iterator[bytes]) -> None:
        self._slices = slices

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        for data in self._slices:
            return data
        raise StopAsyncIteration


class _Reads:
    """As `_Slices`, for pieces of which some are on disk."""

    def __init__(self, pieces: list[bytes | Extent]) -> None:
        self._waiting: deque[bytes | Extent] = deque()
        for piece in pieces:
            self._waiting += [piece] if isinstance(piece, bytes) else piece.cut(_READ_AT_ONCE)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._waiting:
            raise StopAsyncIteration
        piece = self._waiting.popleft()
        return piece if isinstance(piece, bytes) else await piece.read()
