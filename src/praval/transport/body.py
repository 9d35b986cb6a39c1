"""Request bodies. Media is encoded slice by slice as it is sent, so it is never held twice."""

import base64
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from praval._json import dumps

_SLICE = 3 * 2**16  # A multiple of 3, so that the base64 of slices can be joined.
_SMALL = 2**19


@dataclass(frozen=True, slots=True, repr=False)
class Upload:
    filename: str
    mime_type: str
    data: bytes


class Base64:
    """Stands in a payload for the string `prefix + base64(data)`."""

    __slots__ = ("data", "prefix")

    def __init__(self, data: bytes, prefix: str = "") -> None:
        self.data = data
        self.prefix = prefix

    def __len__(self) -> int:
        return (len(self.data) + 2) // 3 * 4


class Body:
    """Can be sent any number of times. `whole` is set where one write is cheaper than several."""

    __slots__ = ("_pieces", "content_type", "size", "whole")

    def __init__(self, pieces: list[bytes | Base64], content_type: str) -> None:
        self._pieces = pieces
        self.content_type = content_type
        self.size = sum(map(len, pieces))
        self.whole = b"".join(self._slices(_SMALL // 3 * 3)) if self.size <= _SMALL else None

    @classmethod
    def json(cls, payload: Any) -> Self:
        media: dict[int, Base64] = {}
        mark = ""

        def set_aside(value: Any) -> str:
            nonlocal mark
            if not isinstance(value, Base64):
                raise TypeError(f"{type(value).__name__} cannot be written as JSON")
            mark = mark or os.urandom(16).hex()
            media[id(value)] = value
            return f"{value.prefix}{mark}{id(value)}{mark}"

        written = dumps(payload, set_aside)
        pieces = written.split(mark.encode()) if media else [written]
        return cls([media[int(p)] if i % 2 else p for i, p in enumerate(pieces)], "application/json")

    @classmethod
    def form(cls, fields: Mapping[str, Any]) -> Self:
        """Multipart form data. Field names and file names are ours, never a user's."""
        boundary = os.urandom(16).hex()
        pieces: list[bytes | Base64] = []
        for name, given in fields.items():
            label = f"{name}[]" if isinstance(given, list) else name
            for value in given if isinstance(given, list) else [given]:
                head = f"--{boundary}\r\nContent-Disposition: form-data; name={dumps(label).decode()}"
                if isinstance(value, Upload):
                    head += f'; filename="{value.filename}"\r\nContent-Type: {value.mime_type}'
                    data = value.data
                else:
                    data = value.encode(errors="replace") if isinstance(value, str) else dumps(value)
                pieces += [f"{head}\r\n\r\n".encode(), data, b"\r\n"]
        return cls([*pieces, f"--{boundary}--\r\n".encode()], f"multipart/form-data; boundary={boundary}")

    def __aiter__(self) -> "_Slices":
        return _Slices(self._slices(_SLICE))

    def _slices(self, size: int) -> Iterator[bytes]:
        for piece in self._pieces:
            data = piece.data if isinstance(piece, Base64) else piece
            for start in range(0, len(data), size):
                part = data[start : start + size]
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
