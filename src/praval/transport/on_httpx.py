"""The default client on trio: httpcore's connections, with httpx for URLs and headers."""

import socket
import time
from contextlib import suppress
from contextvars import Context
from functools import lru_cache, partial
from typing import Any, NamedTuple

import anyio
import httpcore
import httpx

from praval._background import start_without_block
from praval._concurrency import current_loop
from praval._task_group import task_group
from praval.transport import idle
from praval.transport.chunks import ChunkExchange, ErrorTable
from praval.transport.compression import decompressed
from praval.transport.exchange import Exchange, HttpRequest
from praval.transport.tls import keep_session_of, pause_resuming, tls_context
from praval.transport.trio_sockets import TrioBackend, TrioStream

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


class _Kept(NamedTuple):
    """A connection that has had a reply, and its socket."""

    connection: _Connection
    socket: Any


class HttpxClient:
    """A free list of connections, since one shared httpcore pool does quadratic work under fan-out."""

    def __init__(self) -> None:
        self._idle: idle.IdleConnections[_Kept] = idle.IdleConnections()
        self._busy: set[_Connection] = set()
        self._swept_at = time.monotonic()
        self._shrinking: anyio.CancelScope | None = None
        self.closed = False

    async def send(self, request: HttpRequest) -> Exchange:
        destination = _destination_of(request)
        await self._sweep_if_due()
        kept, watch = await self._take_idle(destination, request.may_repeat)
        connection = _new_connection(destination) if kept is None else kept.connection
        self._busy.add(connection)
        try:
            if watch is None:
                response = await _send_on(connection, request, reused=kept is not None)
            else:
                response = await _send_under_watch(connection, request, watch)
        except BaseException:
            await self._drop(connection)
            raise

        stream: TrioStream = response.extensions["network_stream"]
        if kept is None or kept.socket is not stream.socket:
            keep_session_of(stream.tls)
            kept = _Kept(connection, stream.socket)
        headers = httpx.Headers(response.headers)
        body: Any = response.stream
        exchange = ChunkExchange(
            response.status,
            headers,
            aiter(body),
            errors=_ERRORS,
            has_more=stream.has_more,
            close=partial(self._finish, response, headers, kept, destination),
        )
        return decompressed(exchange) if "content-encoding" in headers else exchange

    async def _take_idle(
        self, destination: _Destination, may_repeat: bool
    ) -> tuple[_Kept | None, idle.AckWatch | None]:
        while latest := self._idle.take_latest(destination):
            kept, rest = latest
            if rest.is_brief:
                return kept, None
            if rest.allows_request(kept.socket, may_repeat=may_repeat):
                watch = idle.AckWatch(kept.socket, partial(kept.socket.shutdown, socket.SHUT_RDWR))
                return kept, watch if may_repeat else None
            await _close(kept.connection)
        return None, None

    async def _sweep_if_due(self) -> None:
        if time.monotonic() - self._swept_at >= idle.SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            await _close_all(self._idle.sweep())

    def _start_shrinking(self) -> None:
        """Trio has no timers, so a pool that has grown needs a task, in case no further request comes."""
        self._shrinking = anyio.CancelScope()
        start_without_block(current_loop(), partial(self._shrink, self._shrinking))

    async def _shrink(self, scope: anyio.CancelScope) -> None:
        with scope:
            while self._idle.count > idle.SPARE_CONNECTIONS:
                await anyio.sleep(idle.SWEEP_SECONDS)
                await self._sweep_if_due()
        self._shrinking = None

    async def _finish(
        self,
        response: httpcore.Response,
        headers: httpx.Headers,
        kept: _Kept,
        destination: _Destination,
        was_read: bool,
    ) -> None:
        await _close(response)
        longest_rest = idle.longest_rest_after(headers, destination.proxy)
        # httpcore has closed the socket if the server said that it would.
        if not was_read or self.closed or longest_rest <= 0 or kept.socket.fileno() < 0:
            await self._drop(kept.connection)
            return
        self._busy.discard(kept.connection)
        self._idle.add(destination, kept, longest_rest)
        if self._idle.count > idle.SPARE_CONNECTIONS and self._shrinking is None:
            Context().run(self._start_shrinking)  # Or its task would keep the variables of this request.

    async def _drop(self, connection: _Connection) -> None:
        self._busy.discard(connection)
        await _close(connection)

    async def distrust_pool(self, request: HttpRequest) -> None:
        pause_resuming(request)
        await _close_all(self._idle.take_all(_destination_of(request)))

    async def aclose(self) -> None:
        self.closed = True
        if self._shrinking is not None:
            self._shrinking.cancel()
        while self._busy:
            await _close(self._busy.pop())
        await _close_all(self._idle.take_all())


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
        network_backend=TrioBackend(),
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


async def _send_under_watch(
    connection: _Connection, request: HttpRequest, watch: idle.AckWatch
) -> httpcore.Response:
    async def keep_watch() -> None:
        await anyio.sleep(idle.ACKNOWLEDGED_WITHIN_SECONDS)
        while not watch.is_over():
            await anyio.sleep(idle.ACKNOWLEDGED_WITHIN_SECONDS)

    async with task_group() as group:
        group.start_soon(keep_watch)
        response = await _send_on(connection, request, reused=True)
        group.cancel_scope.cancel()
    return response


async def _close_all(connections: list[_Kept]) -> None:
    for kept in connections:
        await _close(kept.connection)


async def _close(resource: _Connection | httpcore.Response) -> None:
    with anyio.CancelScope(shield=True), suppress(*_ERRORS.any_failure):
        await resource.aclose()


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)
