"""The default client on trio, and the wrapper for a caller's own `httpx.AsyncClient`."""

import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sized
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, cast

import anyio
import httpx

from praval.transport.body import Body
from praval.transport.exchange import (
    IDLE_CONNECTION_SECONDS,
    KEEP_ALIVE,
    Exchange,
    HttpRequest,
    TransportError,
    closes_unannounced,
    tls_context,
)

_FAILURES = (httpx.HTTPError, httpx.StreamError, OSError)
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=IDLE_CONNECTION_SECONDS)
_OURS = "praval"
_MOST_BUFFERED_CHUNKS = 20_000
_H11_BUFFER = attrgetter("stream._httpcore_stream._stream._connection._h11_state._receive_buffer")
_SURELY_A_CHUNK_BYTES = 64


class HttpxClient:
    """A free list of one-connection transports, since one shared httpx pool is quadratic under fan-out."""

    def __init__(self) -> None:
        self._idle: dict[str | None, deque[tuple[float, httpx.AsyncHTTPTransport]]] = {}
        self._busy: set[httpx.AsyncHTTPTransport] = set()
        self.closed = False

    async def send(self, request: HttpRequest) -> Exchange:
        url, body, idle = _parsed(request.url), request.body, self._idle.setdefault(request.proxy, deque())
        outgoing = httpx.Request(
            request.method,
            url,
            headers={"host": url.netloc.decode(), **request.headers},
            stream=httpx.ByteStream(b"") if body is None else _BodyStream(body),
            extensions={"timeout": {"connect": request.connect_timeout}},
        )
        while idle and time.monotonic() - idle[0][0] > IDLE_CONNECTION_SECONDS:
            await _close(idle.popleft()[1])
        transport = idle.pop()[1] if idle else _new_transport(url, request.proxy)
        self._busy.add(transport)
        try:
            response = await _mapped(transport.handle_async_request(outgoing))
        except BaseException:
            await self._release(transport, request.proxy, False)
            raise
        return _Exchange(response, partial(self._release, transport, request.proxy))

    async def _release(self, transport: httpx.AsyncHTTPTransport, proxy: str | None, reusable: bool) -> None:
        self._busy.discard(transport)
        if reusable and not self.closed:
            self._idle[proxy].append((time.monotonic(), transport))
        else:
            await _close(transport)

    async def aclose(self) -> None:
        self.closed = True
        while self._busy:
            await _close(self._busy.pop())
        for idle in list(self._idle.values()):
            while idle:
                await _close(idle.pop()[1])


class CallersClient:
    """Proxies, TLS and pooling are the caller's, and so is closing the client."""

    closed = False

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client

    async def send(self, request: HttpRequest) -> Exchange:
        outgoing = self._client.build_request(
            request.method,
            request.url,
            headers=request.headers,
            content=request.body and (request.body.whole or request.body),
            timeout=httpx.Timeout(None, connect=request.connect_timeout),
        )
        if request.body is not None:
            outgoing.stream = _BodyStream(request.body)  # httpx's own would be orphaned by a cancel.
        outgoing.extensions[_OURS] = mark = object()
        release = partial(self._release, outgoing.url, mark)
        try:
            response = await _mapped(self._client.send(outgoing, stream=True, follow_redirects=False))
        except BaseException:
            await release(False)
            raise
        return _Exchange(response, release)

    async def _release(self, url: httpx.URL, mark: object, reusable: bool) -> None:
        """A cancel at the wrong instant costs httpcore 1.0's pool a slot for good. Take those back."""
        if reusable:
            return
        with suppress(AttributeError):  # Another kind of transport, which has no such pool.
            pool = cast(Any, self._client._transport_for_url(url))._pool
            pool._requests[:] = [r for r in pool._requests if r.request.extensions.get(_OURS) is not mark]
            in_use = {id(waiting.connection) for waiting in pool._requests}
            lost = [c for c in pool._connections if id(c) not in in_use and not c.is_idle()]
            pool._connections[:] = [c for c in pool._connections if c not in lost]
            await pool._close_connections(lost + pool._assign_requests_to_connections())

    async def aclose(self) -> None:
        pass


class _Exchange:
    __slots__ = ("_chunks", "_ended", "_failure", "_release", "_response", "_unparsed", "headers", "status")

    def __init__(
        self, response: httpx.Response, release: Callable[[bool], Awaitable[None]] | None = None
    ) -> None:
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._release = release
        self._chunks = response.aiter_bytes()
        self._ended = False
        self._failure: TransportError | None = None
        self._unparsed: Sized = b""
        if "content-encoding" not in self.headers:
            with suppress(AttributeError):  # A caller's client may have any transport.
                self._unparsed = _H11_BUFFER(response)

    async def read(self) -> bytes:
        """httpx gives one event at a time. Those that came together are joined, to pass each layer once."""
        arrived = []
        if self._failure is None:
            try:
                async for chunk in self._chunks:
                    arrived.append(chunk)
                    if len(self._unparsed) < _SURELY_A_CHUNK_BYTES:
                        break
                else:
                    self._ended = True
            except _FAILURES as error:
                self._failure = TransportError(error)
        if self._failure is not None and not arrived:
            raise self._failure
        return b"".join(arrived)

    async def aclose(self) -> None:
        try:
            if not self._ended:
                await _close(self._response)
                await self._unwind()
        finally:
            if self._release is not None:
                await self._release(self._ended and not closes_unannounced(self.headers))

    async def _unwind(self) -> None:
        """End httpx's nested generators from the inside; closing the outer one would orphan the others."""
        with anyio.CancelScope() as scope, suppress(Exception):
            scope.cancel()
            for _ in range(_MOST_BUFFERED_CHUNKS):
                await anext(self._chunks)


class _BodyStream(httpx.AsyncByteStream):
    def __init__(self, body: Body) -> None:
        self._body = body

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)


def _new_transport(url: httpx.URL, proxy: str | None) -> httpx.AsyncHTTPTransport:
    via = None
    if proxy:
        via = httpx.Proxy(proxy, ssl_context=tls_context() if proxy.startswith("https") else None)
    return httpx.AsyncHTTPTransport(
        verify=tls_context() if url.scheme == "https" else _plain_http_context(),
        proxy=via,
        limits=_ONE_CONNECTION,
        socket_options=KEEP_ALIVE,
    )


@lru_cache(maxsize=1)
def _plain_http_context() -> Any:
    """httpx wants a context even for plain HTTP. This one trusts nobody and costs nothing to load."""
    import ssl

    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def _mapped(sending: Awaitable[httpx.Response]) -> httpx.Response:
    try:
        return await sending
    except _FAILURES as error:
        timed_out = isinstance(error, httpx.TimeoutException)
        connecting = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        failure = TransportError(error, connecting=connecting, timed_out=timed_out)
    raise failure


async def _close(resource: httpx.AsyncHTTPTransport | httpx.Response) -> None:
    with anyio.CancelScope(shield=True), suppress(*_FAILURES):
        await resource.aclose()


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)
