"""The default client on trio: httpcore's connections, with httpx for URLs and headers."""

import time
from collections import defaultdict, deque
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import anyio
import httpcore
import httpx

from praval.transport.chunks import ChunkExchange, ErrorTable
from praval.transport.compression import decompressed
from praval.transport.exchange import (
    IDLE_CONNECTION_SECONDS,
    KEEP_ALIVE,
    Exchange,
    HttpRequest,
    closes_unannounced,
    tls_context,
)
from praval.transport.trio_sockets import TrioBackend

_ERRORS = ErrorTable(
    any_failure=(
        httpcore.TimeoutException,
        httpcore.NetworkError,
        httpcore.ProtocolError,
        httpcore.ProxyError,
        OSError,
    ),
    connecting=(httpcore.ConnectError, httpcore.ConnectTimeout),
    timeouts=(httpcore.TimeoutException,),
)

_Connection = httpcore.AsyncConnectionPool
"""A pool of at most one, which is how httpcore offers a connection that may lead through a proxy."""


class _Destination(NamedTuple):
    """Requests can share a connection if all of this is the same for them."""

    proxy: str | None
    scheme: str
    host_and_port: bytes


class _Idle(NamedTuple):
    """A connection that waits for its next request."""

    connection: _Connection
    since: float


class HttpxClient:
    """A free list of connections, since one shared httpcore pool does quadratic work under fan-out."""

    def __init__(self) -> None:
        self._idle: dict[_Destination, deque[_Idle]] = defaultdict(deque)
        """The longest idle come first."""
        self._busy: set[_Connection] = set()
        self._swept_at = time.monotonic()
        self.closed = False

    async def send(self, request: HttpRequest) -> Exchange:
        destination = _destination_of(request)
        if time.monotonic() - self._swept_at > IDLE_CONNECTION_SECONDS:
            await self._sweep()
        idle = self._idle[destination]
        await _close_expired(idle)
        reused = bool(idle)
        connection = idle.pop().connection if reused else _new_connection(destination)
        self._busy.add(connection)
        try:
            response = await _send_on(connection, request, reused)
        except BaseException:
            await self._drop(connection)
            raise

        headers = httpx.Headers(response.headers)
        body: Any = response.stream
        exchange = ChunkExchange(
            response.status,
            headers,
            aiter(body),
            errors=_ERRORS,
            has_more=response.extensions["network_stream"].has_more,
            close=partial(self._finish, response, headers, connection, destination),
        )
        return decompressed(exchange) if "content-encoding" in headers else exchange

    async def _sweep(self) -> None:
        """A destination that is never asked again would keep its connections for good."""
        self._swept_at = time.monotonic()
        for destination, idle in list(self._idle.items()):
            await _close_expired(idle)
            if not self._idle[destination]:
                del self._idle[destination]

    async def _finish(
        self,
        response: httpcore.Response,
        headers: httpx.Headers,
        connection: _Connection,
        destination: _Destination,
        was_read: bool,
    ) -> None:
        await _close(response)
        if was_read and not self.closed and not closes_unannounced(headers):
            self._busy.discard(connection)
            self._idle[destination].append(_Idle(connection, time.monotonic()))
        else:
            await self._drop(connection)

    async def _drop(self, connection: _Connection) -> None:
        self._busy.discard(connection)
        await _close(connection)

    async def distrust_pool(self, request: HttpRequest) -> None:
        await _close_all(self._idle[_destination_of(request)])

    async def aclose(self) -> None:
        self.closed = True
        while self._busy:
            await _close(self._busy.pop())
        for idle in list(self._idle.values()):
            await _close_all(idle)


def _destination_of(request: HttpRequest) -> _Destination:
    url = _parsed(request.url)
    return _Destination(request.proxy, url.scheme, url.netloc)


def _new_connection(destination: _Destination) -> _Connection:
    proxy = None
    if destination.proxy:
        parsed = httpx.Proxy(destination.proxy)  # It takes the login out of the URL.
        context = tls_context() if destination.proxy.startswith("https") else None
        proxy = httpcore.Proxy(str(parsed.url), auth=parsed.raw_auth, ssl_context=context)
    return httpcore.AsyncConnectionPool(
        ssl_context=tls_context() if destination.scheme == "https" else None,
        proxy=proxy,
        max_connections=1,
        keepalive_expiry=IDLE_CONNECTION_SECONDS,
        network_backend=TrioBackend(),
        socket_options=KEEP_ALIVE,
    )


async def _send_on(connection: _Connection, request: HttpRequest, reused: bool) -> httpcore.Response:
    url = _parsed(request.url)
    outgoing = httpcore.Request(
        request.method,
        httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
        headers=list({"host": url.netloc.decode(), **request.headers}.items()),
        content=request.body,
        extensions={"timeout": {"connect": request.connect_timeout}},
    )
    try:
        return await connection.handle_async_request(outgoing)
    except _ERRORS.any_failure as error:
        failure = _ERRORS.failure_to_send(error, reused=reused)
    raise failure  # Out here, so that httpcore's error, which may quote a header, is not its context.


async def _close_expired(idle: deque[_Idle]) -> None:
    while idle and time.monotonic() - idle[0].since > IDLE_CONNECTION_SECONDS:
        await _close(idle.popleft().connection)


async def _close_all(idle: deque[_Idle]) -> None:
    while idle:
        await _close(idle.pop().connection)


async def _close(resource: _Connection | httpcore.Response) -> None:
    with anyio.CancelScope(shield=True), suppress(*_ERRORS.any_failure):
        await resource.aclose()


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)
