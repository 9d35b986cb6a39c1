"""The connections under aiohttp: which of them a request may have, and when the idle ones are closed."""

import asyncio
import socket
import ssl
from contextvars import Context, ContextVar
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from praval.transport import idle
from praval.transport.exchange import KEEP_ALIVE

_READ_BYTES = 2**16


class PoolRequest:
    """What `Connector` must know of a request, and what it learns of its connection.

    aiohttp passes on neither, so the one of the running task is in `ASKING`.
    """

    __slots__ = ("_next_look", "may_repeat", "new_tls", "protocol", "server", "transport", "was_reused")

    server: tuple[str | None, int | None]
    protocol: ResponseHandler
    """A connection is known by this, which is what lasts from one request to the next."""
    transport: asyncio.Transport

    def __init__(self, may_repeat: bool) -> None:
        self.may_repeat = may_repeat
        self.was_reused = False
        self.new_tls: ssl.SSLObject | None = None
        self._next_look: asyncio.TimerHandle | None = None

    def watch(self, watch: idle.AckWatch) -> None:
        def look() -> None:
            if not watch.is_over():
                self.watch(watch)

        self._next_look = asyncio.get_running_loop().call_later(idle.ACKNOWLEDGED_WITHIN_SECONDS, look)

    def stop_watching(self) -> None:
        if self._next_look is not None:
            self._next_look.cancel()


ASKING: ContextVar[PoolRequest] = ContextVar("praval_pool_request")


class Connector(aiohttp.TCPConnector):
    """aiohttp cannot take a connection out of its pool, but it passes over one that we have closed."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=idle.MAX_REST_SECONDS, socket_factory=_new_socket)
        self._idle: idle.IdleConnections[ResponseHandler] = idle.IdleConnections()
        self._next_sweep: asyncio.TimerHandle | None = None

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        asking = ASKING.get()
        asking.server = (req.url.host, req.url.port)
        while True:
            connection = await super().connect(req, *args, **options)
            protocol = connection.protocol
            transport = connection.transport
            if protocol is None or transport is None:
                connection.close()
                raise aiohttp.ServerDisconnectedError
            rest = self._idle.take(asking.server, protocol)
            if rest is None or rest.is_brief:
                break
            sock = transport.get_extra_info("socket")
            if sock is not None and rest.allows_request(sock, may_repeat=asking.may_repeat):
                if asking.may_repeat:
                    asking.watch(idle.AckWatch(sock, transport.abort))
                break
            transport.abort()
            connection.close()
        asking.protocol = protocol
        asking.transport = transport
        asking.was_reused = rest is not None
        if rest is None:
            asking.new_tls = transport.get_extra_info("ssl_object")
            _expect_to_close(protocol)
        return connection

    def let_rest(self, asking: PoolRequest, longest: float) -> None:
        """The reply has ended, so aiohttp has put its connection in the pool, unless it has closed it."""
        if self.closed or asking.transport.is_closing():
            return
        self._idle.add(asking.server, asking.protocol, longest)
        if self._next_sweep is None:
            self._sweep_later()

    def close_idle(self, url: URL) -> None:
        """Those to the server of `url`. Its failure says nothing about another."""
        _abort(self._idle.take_all((url.host, url.port)))

    async def close(self, **options: Any) -> None:
        if self._next_sweep is not None:
            self._next_sweep.cancel()
        for protocol in self._idle.take_all():
            # Stray bytes after a reply make aiohttp close it twice, and it then fails at that transport.
            if protocol.transport is not None and protocol.transport.is_closing():
                protocol.abort()
        await super().close(**options)

    def _sweep_later(self) -> None:
        # With an empty context, or it would keep the variables of whoever came first.
        loop = asyncio.get_running_loop()
        self._next_sweep = loop.call_later(idle.SWEEP_SECONDS, self._sweep, context=Context())

    def _sweep(self) -> None:
        _abort(self._idle.sweep())
        self._next_sweep = None
        if self._idle.count:
            self._sweep_later()

    def __del__(self, *unused: object) -> None:
        """Say nothing when the loop ended without closing us."""


def _expect_to_close(protocol: ResponseHandler) -> None:
    """`closed` exists once it has been asked for, and asyncio logs an error in it that nobody has read."""
    if protocol.closed is not None:
        protocol.closed.add_done_callback(_read_outcome, context=Context())


def _read_outcome(closed: asyncio.Future[None]) -> None:
    if not closed.cancelled():
        closed.exception()


def fail_at_a_malformed_chunk(body: aiohttp.StreamReader, protocol: ResponseHandler) -> None:
    """aiohttp closes the connection at one, but leaves the reader of `body` waiting."""
    closed = protocol.closed
    if closed is None or body.is_eof():
        return

    def pass_on(_: object) -> None:
        error = protocol.exception()
        if isinstance(error, HttpProcessingError):
            body.set_exception(error)

    def stop_watching() -> None:
        closed.remove_done_callback(pass_on)

    closed.add_done_callback(pass_on)
    body.on_eof(stop_watching)


def _abort(protocols: list[ResponseHandler]) -> None:
    """A polite close of TLS would wait for a server that may be gone."""
    for protocol in protocols:
        if protocol.transport is not None:
            protocol.transport.abort()


class _Socket(socket.socket):
    """A socket that reads in modest pieces, and does not fail to write.

    A server may refuse an upload and hang up. At a failed write asyncio would close the socket with the
    refusal unread, so writes pretend to succeed, and reading meets the refusal and then the end.
    """

    __slots__ = ()

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        # asyncio asks for 256 KiB each time, which glibc may map and unmap for every token.
        if size > _READ_BYTES:
            size = _READ_BYTES
        return socket.socket.recv(self, size, flags)  # It runs for each token, and `super()` is slower.

    def send(self, data: Any, flags: int = 0, /) -> int:
        try:
            return super().send(data, flags)
        except ConnectionError:
            return len(data)

    if hasattr(socket.socket, "sendmsg"):  # asyncio prefers it where there is one.

        def sendmsg(self, buffers: Any, *rest: Any) -> int:
            pieces = list(buffers)
            try:
                return super().sendmsg(pieces, *rest)
            except ConnectionError:
                return sum(map(len, pieces))


def _new_socket(address: Any) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = _Socket(family, kind, protocol)
    for option in KEEP_ALIVE:
        sock.setsockopt(*option)
    return sock
