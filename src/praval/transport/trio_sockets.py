"""The sockets under httpcore on trio. They do two things that its own do not.

They hear a server that refuses a request while its body is still being sent. httpcore reads nothing until it
has written everything. By then the server has reset the connection, after which TLS cannot be read, or it has
stopped reading, and the write never ends.

They also tell whether more of a body can be had without waiting, so that events that arrived together can
move together. httpcore hands over one HTTP chunk at a time, and does not say what it has yet to parse.
"""

import math
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import httpcore
import trio

from praval._task_group import first_error
from praval.transport.exchange import KEEP_ALIVE

_UNWATCHED_BYTES = 2**16
"""A request this small fits the socket's buffer, so that writing it cannot fail or wait."""
_READ_BYTES = 2**16
_ONE_EVENT_BYTES = 400
_HELD_BACK_BYTES = 64
"""So many bytes of a body are surely more than the framing between two chunks."""
_REST_OF_A_REFUSAL_SECONDS = 0.1
_REFUSAL = re.compile(rb"(?:HTTP/1\.\d 1.*?\r\n\r\n)*+HTTP/1\.\d [345]", re.DOTALL)
"""Interim replies, such as `100 Continue`, may come before it."""
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)


class TrioBackend(httpcore.AsyncNetworkBackend):
    """Opens a `TrioStream` for each connection."""

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        with trio.move_on_after(timeout or math.inf):
            try:
                stream = await trio.open_tcp_stream(host, port)
                for option in KEEP_ALIVE:  # httpcore passes no options on for a proxy.
                    stream.setsockopt(*option)
            except OSError as error:
                raise httpcore.ConnectError(error) from error
            return TrioStream(stream, stream.socket)
        raise httpcore.ConnectTimeout


class TrioStream(httpcore.AsyncNetworkStream):
    """Reads and writes ignore httpcore's `timeout`, which is never set: the attempt has its own timers."""

    def __init__(self, stream: trio.abc.Stream, socket: trio.socket.SocketType) -> None:
        self._stream = stream
        self.socket = socket
        self._written = 0
        """The size of the request so far."""
        self._heard = b""
        """What has been received, and not yet been given to httpcore."""
        self._write_failed = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._written = 0
        size = max_bytes
        if not self._heard:
            try:
                self._heard = bytes(await self._stream.receive_some(max_bytes))
            except _BROKEN as error:
                raise httpcore.ReadError(error) from error
            # httpcore asks for the end only once it has parsed all before it, which `has_more` then shows.
            # A read of one event is not worth dividing.
            if len(self._heard) > _ONE_EVENT_BYTES:
                size = len(self._heard) - _HELD_BACK_BYTES
        data = self._heard[:size]
        self._heard = self._heard[size:]
        return data

    @property
    def tls(self) -> "trio.SSLStream[Any] | None":
        return self._stream if isinstance(self._stream, trio.SSLStream) else None

    def has_more(self) -> bool:
        """httpcore can give the next piece of the body without waiting for the network."""
        return len(self._heard) >= _HELD_BACK_BYTES

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        self._written += len(buffer)
        if self._written <= _UNWATCHED_BYTES:
            await self._send(buffer)
        elif not self._refused:
            await self._send_and_listen(buffer)
        if self._write_failed or self._refused:
            raise httpcore.WriteError  # At this, httpcore goes on to read the reply.

    @property
    def _refused(self) -> bool:
        return _REFUSAL.match(self._heard) is not None

    async def _send(self, buffer: bytes) -> None:
        try:
            await self._stream.send_all(buffer)
        except _BROKEN:
            self._write_failed = True

    async def _send_and_listen(self, buffer: bytes) -> None:
        try:
            async with trio.open_nursery() as both:
                # The write is the child, so that listening has begun before a failed write can break TLS.
                both.start_soon(self._send_then_stop, buffer, both.cancel_scope)
                await self._listen(both.cancel_scope)
        except BaseExceptionGroup as errors:
            raise first_error(errors) from None  # A caller expects a bare `Cancelled`.

    async def _send_then_stop(self, buffer: bytes, both: trio.CancelScope) -> None:
        await self._send(buffer)
        # After a failure the listener still gets what had arrived, and then the same failure.
        if not self._write_failed:
            both.cancel()

    async def _listen(self, both: trio.CancelScope) -> None:
        with suppress(*_BROKEN):
            while len(self._heard) < _READ_BYTES:
                data = await self._stream.receive_some(_READ_BYTES)
                if not data:
                    return
                self._heard += data
                if self._refused:
                    both.deadline = min(both.deadline, trio.current_time() + _REST_OF_A_REFUSAL_SECONDS)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        secure = trio.SSLStream(
            self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True
        )
        try:
            with trio.fail_after(timeout or math.inf):
                await secure.do_handshake()
        except BaseException as error:
            await trio.aclose_forcefully(self._stream)
            if isinstance(error, trio.TooSlowError):
                raise httpcore.ConnectTimeout from error
            if isinstance(error, trio.BrokenResourceError):
                raise httpcore.ConnectError(error) from error
            raise
        return TrioStream(secure, self.socket)

    def get_extra_info(self, info: str) -> Any:
        """httpcore asks whether an idle connection is readable, which means that the server has closed it."""
        if info != "is_readable":
            return None
        return bool(self._heard) or self.socket.is_readable()
