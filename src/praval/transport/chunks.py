"""A reply whose body is an async iterator of chunks, as httpcore, httpx and httpx2 give it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import anyio

from praval._concurrency import HangUp
from praval.transport.exchange import TransportError, UnreadableReply

_MOST_BUFFERED_CHUNKS = 20_000

Errors = tuple[type[Exception], ...]


class ErrorTable(NamedTuple):
    """The exception classes of one library, by what they mean to us."""

    any_failure: Errors
    connecting: Errors
    timeouts: Errors

    def failure_to_send(self, error: Exception, *, reused: bool) -> Exception:
        if "Receive buffer too long" in str(error):  # It has no class of its own.
            return UnreadableReply.for_its_headers()
        connecting = isinstance(error, self.connecting)
        timed_out = isinstance(error, self.timeouts)
        return TransportError(error, connecting=connecting, timed_out=timed_out, reused=reused)


class ChunkExchange:
    """An `Exchange` over `chunks`.

    `has_more` says whether the next chunk can be had without waiting. `close` frees the connection, and is
    told whether the body was read to its end.
    """

    __slots__ = (
        "_chunks",
        "_close",
        "_ended",
        "_errors",
        "_failure",
        "_has_more",
        "hang_up",
        "headers",
        "is_complete",
        "status",
    )

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        chunks: AsyncIterator[bytes],
        *,
        errors: ErrorTable,
        has_more: Callable[[], bool],
        close: Callable[[bool], Awaitable[None]],
    ) -> None:
        self.status = status
        self.headers = headers
        self.is_complete = False
        self.hang_up: HangUp | None = None
        self._chunks = chunks
        self._errors = errors
        self._has_more = has_more
        self._close = close
        self._ended = False
        self._failure: TransportError | None = None

    async def read(self) -> bytes:
        """A chunk is usually one event. Those that came together are joined, to pass each layer once."""
        arrived = b""
        if self._failure is None:
            pieces = []
            try:
                async for chunk in self._chunks:
                    pieces.append(chunk)
                    if chunk and not self._has_more():  # No bytes at all would mean the end.
                        break
                else:
                    self._ended = True
            except self._errors.any_failure as error:
                self._failure = TransportError(error)
            arrived = b"".join(pieces)
        if self._failure is not None and not arrived:
            raise self._failure
        return arrived

    async def aclose(self) -> None:
        try:
            await self._close(self._ended)
        finally:  # Closing may end in a cancel that was held back.
            if not self._ended:
                await self._unwind()

    async def _unwind(self) -> None:
        """End the nested generators from the inside. Closing the outer one would orphan the others."""
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            for _ in range(_MOST_BUFFERED_CHUNKS):
                await anext(self._chunks)
