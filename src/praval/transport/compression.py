"""Undo a reply's content encodings, a bounded piece at a time.

We ask for none, but gateways compress all the same. httpx would inflate each piece whole, and a kilobyte of
Brotli can hold a gigabyte.
"""

import sys
import zlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import anyio

from praval._concurrency import HangUp
from praval.transport.exchange import Exchange, TransportError, UnreadableReply
from praval.transport.framing import MAX_STREAM_BYTES

MAX_ENCODINGS = 3
_PIECE_BYTES = 2**18
_GZIP_MARK = 0x1F
_EITHER_HEADER = zlib.MAX_WBITS | 32
_NO_HEADER = -zlib.MAX_WBITS


class _Inflater:
    """One compressed stream. It is made once its first byte is known."""

    errors: type[Exception]
    ended = False
    rest = b""
    """What followed its end, which is another stream of the same kind."""

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """What `data` inflates to, in pieces of bounded size."""
        raise NotImplementedError


class _Zlib(_Inflater):
    """Both gzip and deflate."""

    errors = zlib.error

    def __init__(self, first: int) -> None:
        # "deflate" is sent both with zlib's header, whose low bits name the method, and without it.
        has_header = first == _GZIP_MARK or first & 0x0F == zlib.DEFLATED
        self._stream = zlib.decompressobj(_EITHER_HEADER if has_header else _NO_HEADER)

    def pieces(self, data: bytes) -> Iterator[bytes]:
        stream = self._stream
        while not stream.eof and (piece := stream.decompress(data, _PIECE_BYTES)):
            data = stream.unconsumed_tail
            yield piece
        self.ended = stream.eof
        self.rest = stream.unused_data


class _Brotli(_Inflater):
    """Only from version 1.2 can the library bound its output."""

    def __init__(self, first: int) -> None:
        brotli = _library("brotli", "br")
        self.errors = brotli.error
        self._stream = brotli.Decompressor()
        if not hasattr(self._stream, "can_accept_more_data"):
            raise UnreadableReply("a reply in the encoding br. Run: pip install 'brotli>=1.2'")

    def pieces(self, data: bytes) -> Iterator[bytes]:
        while not self.ended and (piece := self._stream.process(data, output_buffer_limit=_PIECE_BYTES)):
            data = b""
            self.ended = self._stream.is_finished()
            yield piece
        self.ended = self._stream.is_finished()


class _Zstandard(_Inflater):
    """It is in the standard library from Python 3.14."""

    def __init__(self, first: int) -> None:
        zstd = _library("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "zstd")
        self.errors = zstd.ZstdError
        self._stream = zstd.ZstdDecompressor()

    def pieces(self, data: bytes) -> Iterator[bytes]:
        stream = self._stream
        while not stream.eof and (piece := stream.decompress(data, _PIECE_BYTES)):
            data = b""
            yield piece
        self.ended = stream.eof
        self.rest = stream.unused_data


_INFLATERS: dict[str, Callable[[int], _Inflater]] = {
    "gzip": _Zlib,
    "x-gzip": _Zlib,
    "deflate": _Zlib,
    "br": _Brotli,
    "zstd": _Zstandard,
}


def decompressed(exchange: Exchange) -> Exchange:
    """Names that are no compression, such as "identity" or "utf-8", are passed over."""
    names = [name.strip() for name in exchange.headers["content-encoding"].lower().split(",")]
    encodings = [name for name in names if name in _INFLATERS]
    # The last to be applied is undone first. One layer past the limit is enough to refuse the reply.
    outermost_first = encodings[::-1][: MAX_ENCODINGS + 1]
    for depth, name in enumerate(outermost_first, 1):
        exchange = _Decompressed(exchange, name, depth)
    return exchange


class _Decompressed:
    """An `Exchange` that undoes one encoding of another."""

    def __init__(self, source: Exchange, encoding: str, depth: int) -> None:
        self.status = source.status
        self.headers = source.headers
        self.is_complete = False  # Inflating may take long.
        self.hang_up: HangUp | None = None  # Only a cancel can stop the inflating.
        self._source = source
        self._encoding = encoding
        self._depth = depth
        self._inflater: _Inflater | None = None
        self._pieces: Iterator[bytes] = iter(())
        self._size = 0
        self._is_plain = False

    async def read(self) -> bytes:
        if self._depth > MAX_ENCODINGS:
            raise UnreadableReply(f"a reply in more than {MAX_ENCODINGS} encodings, the limit.")
        while True:
            # Inflating never waits, so without this nothing could cancel it, and other calls would stall.
            await anyio.lowlevel.checkpoint()
            if piece := next(self._pieces, b""):
                self._size += len(piece)
                if self._size > MAX_STREAM_BYTES:
                    raise UnreadableReply(f"a stream of more than {MAX_STREAM_BYTES >> 20} MiB, the limit.")
                return piece
            inflater = self._inflater
            if inflater is not None and inflater.rest:
                data = inflater.rest
            else:
                data = await self._source.read()
            if not data:
                if inflater and not inflater.ended:
                    raise TransportError(EOFError())
                return b""
            is_first_piece = inflater is None
            if is_first_piece and "gzip" in self._encoding and data[0] != _GZIP_MARK:
                self._is_plain = True  # A proxy has inflated the body, and passed the header on.
            if self._is_plain:
                return data
            if inflater is None or inflater.ended:
                inflater = _INFLATERS[self._encoding](data[0])
                self._inflater = inflater
            self._pieces = self._inflate(inflater, data)

    def _inflate(self, inflater: _Inflater, data: bytes) -> Iterator[bytes]:
        try:
            yield from inflater.pieces(data)
        except inflater.errors:
            raise UnreadableReply(f"a reply that is not valid {self._encoding}, as it claims.") from None

    async def aclose(self) -> None:
        await self._source.aclose()


def _library(name: str, encoding: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UnreadableReply(f"a reply in the encoding {encoding}. Run: pip install {name}") from None
