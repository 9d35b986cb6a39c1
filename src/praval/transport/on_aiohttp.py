"""The default client on asyncio."""

import asyncio
import math
import socket
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from praval._concurrency import HangUp
from praval.errors import InvalidRequestError
from praval.transport.compression import decompressed
from praval.transport.exchange import (
    IDLE_CONNECTION_SECONDS,
    KEEP_ALIVE,
    MAX_HEADER_BYTES,
    MAX_HEADER_LINES,
    Exchange,
    HttpRequest,
    TransportError,
    UnreadableReply,
    closes_unannounced,
    tls_context,
)

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_HEADER_COMPLAINTS = ("Got more than", "Too many headers")
_STARTS_PER_LOOP_PASS = 256
_READ_BYTES = 2**16


class _Grant(NamedTuple):
    """What `_Connector` knows of the connection that a request got, and aiohttp does not pass on."""

    identity: object
    transport: asyncio.Transport | None
    was_reused: bool


_NO_GRANT = _Grant(identity=None, transport=None, was_reused=False)
_grant: ContextVar[_Grant] = ContextVar("praval_grant")


class AiohttpClient:
    """One session, with no cap on its connections."""

    closed = False

    def __init__(self) -> None:
        self._connector = _Connector(
            limit=0, keepalive_timeout=IDLE_CONNECTION_SECONDS, socket_factory=_new_socket
        )
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADER_LINES + 2,  # It counts the status line and the blank one.
        )
        # A loop that is closed by hand never lets us close the session; its sockets go with the loop.
        weakref.finalize(self, self._session.detach)
        self._reading: set[aiohttp.ClientResponse] = set()
        self._starts = asyncio.Semaphore(_STARTS_PER_LOOP_PASS)
        self._started = 0
        self._closing = asyncio.Lock()

    async def send(self, request: HttpRequest) -> Exchange:
        # Or thousands of tasks would all take each step before any took the next, and no request would leave.
        await self._starts.acquire()
        self._started += 1
        if self._started == _STARTS_PER_LOOP_PASS:
            asyncio.get_running_loop().call_soon(self._allow_more_starts)
        response, grant = await self._request(request)

        # After an early refusal the server may have stopped reading, and a plain close would wait for it.
        was_streamed = request.body is not None and request.body.whole is None
        may_be_uploading = was_streamed and response.status >= 300
        if may_be_uploading or closes_unannounced(response.headers):
            self._connector.distrust(grant.identity)
        exchange = _AiohttpExchange(response, self._reading, grant.transport if may_be_uploading else None)
        return decompressed(exchange) if "content-encoding" in response.headers else exchange

    def _allow_more_starts(self) -> None:
        self._started = 0
        for _ in range(_STARTS_PER_LOOP_PASS):
            self._starts.release()

    async def _request(self, request: HttpRequest) -> tuple[aiohttp.ClientResponse, _Grant]:
        url = _parsed(request.url)
        is_secure = url.scheme == "https" or (request.proxy or "").startswith("https")
        data: object = None
        if request.body is not None:
            data = request.body.whole or aiter(request.body)
        token = _grant.set(_NO_GRANT)
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=data,
                allow_redirects=False,
                proxy=request.proxy,
                ssl=tls_context() if is_secure else True,
                timeout=_timeout(request.connect_timeout),
            )
            return response, _grant.get()
        except _FAILURES as error:
            failure = _failure_to_send(error, _grant.get())
        finally:
            _grant.reset(token)
        raise failure  # Out here, so that aiohttp's error, which holds the headers, is not its context.

    async def distrust_pool(self, request: HttpRequest) -> None:
        self._connector.distrust_all(_parsed(request.url))

    async def aclose(self) -> None:
        self.closed = True
        for response in list(self._reading):
            response.close()  # Closing only the connector would leave its readers waiting.
        async with self._closing:  # A second call waits for the first, or the loop could end under it.
            await self._connector.close()


class _AiohttpExchange:
    """It is in `reading` until it is closed. `upload` is a connection to abort at that point."""

    __slots__ = (
        "_content",
        "_failure",
        "_reading",
        "_response",
        "_upload",
        "hang_up",
        "headers",
        "is_complete",
        "status",
    )

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        reading: set[aiohttp.ClientResponse],
        upload: asyncio.Transport | None,
    ) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.is_complete = False
        self.hang_up: HangUp | None = response.close
        self._response = response
        self._content = response.content
        self._failure: TransportError | None = None
        self._upload = upload
        self._reading = reading
        reading.add(response)
        response.content.on_eof(self._note_complete)

    def _note_complete(self) -> None:
        self.is_complete = True

    async def read(self) -> bytes:
        if self._failure is None:
            try:
                return await self._content.readany()
            except (*_FAILURES, RuntimeError) as error:  # RuntimeError is its "Connection closed."
                self._failure = TransportError(error)
            # aiohttp raises before it hands over what it has buffered, so lift the error to get at that.
            self._content.set_exception(None)  # type: ignore[arg-type]
        if arrived := self._content.read_nowait():
            return arrived
        raise self._failure

    async def aclose(self) -> None:
        if self._upload is not None:
            self._upload.abort()
        if self._response.connection is not None:  # Otherwise the body has ended, and it is back in the pool.
            self._response.close()
        self._reading.discard(self._response)


class _Connector(aiohttp.TCPConnector):
    """aiohttp cannot take a connection out of its pool, so those we distrust are closed as they come up."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # A connection is known by its asyncio protocol, which is what lasts from one request to the next.
        self._is_trusted: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
        self._servers: weakref.WeakKeyDictionary[Any, tuple[str | None, int | None]] = (
            weakref.WeakKeyDictionary()
        )

    def distrust(self, identity: object) -> None:
        if identity in self._is_trusted:
            self._is_trusted[identity] = False

    def distrust_all(self, url: URL) -> None:
        """Those to the server of `url`. Its failure says nothing about another."""
        failed = (url.host, url.port)
        for identity, server in self._servers.items():
            if server == failed:
                self._is_trusted[identity] = False

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> Connection:
        while True:
            connection = await super().connect(req, *args, **options)
            identity = connection.protocol
            was_reused = identity in self._is_trusted
            if self._is_trusted.setdefault(identity, True):
                break
            connection.close()
        if not was_reused:
            self._servers[identity] = (req.url.host, req.url.port)
        _grant.set(_Grant(identity, connection.transport, was_reused))
        return connection

    def __del__(self, *unused: object) -> None:
        """Say nothing when the loop ended without closing us."""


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


def _failure_to_send(error: Exception, grant: _Grant) -> Exception:
    if isinstance(error.__cause__, InvalidRequestError):
        return InvalidRequestError(error.__cause__.problems)  # The body's file could not be read.
    complaint = error.message if isinstance(error, aiohttp.ClientResponseError) else ""
    if any(words in complaint for words in _HEADER_COMPLAINTS):
        return UnreadableReply.for_its_headers()
    timed_out = isinstance(error, aiohttp.ConnectionTimeoutError)
    connecting = timed_out or isinstance(error, aiohttp.ClientConnectorError)
    return TransportError(error, connecting=connecting, timed_out=timed_out, reused=grant.was_reused)


def _new_socket(address: Any) -> socket.socket:
    family, kind, protocol, _, _ = address
    sock = _Socket(family, kind, protocol)
    for option in KEEP_ALIVE:
        sock.setsockopt(*option)
    return sock


@lru_cache(maxsize=256)
def _parsed(url: str) -> URL:
    return URL(url, encoded=True)


@lru_cache(maxsize=64)
def _timeout(connect: float | None) -> aiohttp.ClientTimeout:
    # aiohttp rounds longer timeouts up to whole seconds unless the threshold is out of reach.
    return aiohttp.ClientTimeout(total=None, connect=connect, ceil_threshold=math.inf)
