"""A caller's own `httpx.AsyncClient` or `httpx2.AsyncClient`, used through its public methods only."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any, Self

import anyio

from praval._concurrency import is_own_failure
from praval.errors import ConfigurationError
from praval.transport.body import Body
from praval.transport.chunks import ChunkExchange, ErrorTable
from praval.transport.compression import decompressed
from praval.transport.exchange import Exchange, HttpRequest
from praval.transport.pool_guard import PoolGuard, new_guard

_LIBRARIES = ("httpx", "httpx2")
_HEADERS_OF_A_NEW_CLIENT = {"accept", "accept-encoding", "connection", "user-agent"}


class CallersClient:
    """Proxies, TLS and pooling are the caller's, and so is closing the client."""

    closed = False

    def __init__(self, client: Any) -> None:
        self._client = client
        self._library = _library_of(client)
        self._errors = _errors_of(self._library)
        self._given_cookies = self._library.Cookies(client.cookies)
        self.sends_cookies_of_replies = True
        """The client keeps each cookie that a reply sets, and would send one key's session with another."""

    @property
    def has_a_login(self) -> bool:
        """Whether the client adds something to every request, wherever that goes."""
        client = self._client
        has_own_headers = set(client.headers) - _HEADERS_OF_A_NEW_CLIENT
        has_cookies_for_any_host = any(not cookie.domain for cookie in client.cookies.jar)
        return bool(client.auth or client.params or has_own_headers or has_cookies_for_any_host)

    async def send(self, request: HttpRequest) -> Exchange:
        guard = new_guard(self._client)
        outgoing = self._build(request)
        outgoing.extensions["trace"] = guard.on_step
        response: Any = None

        async def send() -> None:
            nonlocal response
            response = await self._client.send(outgoing, stream=True, follow_redirects=False)

        try:
            await guard.send(send)
        except self._errors.any_failure as error:
            failure = self._errors.failure_to_send(error, reused=guard.reused_a_connection)
        except BaseException as error:
            if response is not None:  # It came together with the cancel.
                await self._close(response, guard, was_read=False)
            is_stray_cancel = isinstance(error, asyncio.CancelledError) and is_own_failure(error)
            if not is_stray_cancel:
                raise
            # Nobody cancelled this task. The client's transport awaited something that was cancelled.
            failure = self._errors.failure_to_send(ConnectionAbortedError(), reused=False)
        else:
            return self._exchange_of(response, guard)
        raise failure  # Out here, so that httpx's error, which holds the headers, is not its context.

    def _build(self, request: HttpRequest) -> Any:
        body = request.body
        content: Body | bytes | None = body
        if body is not None and body.whole is not None:
            content = body.whole  # Hooks, mock transports and auth flows can then read `request.content`.
        outgoing = self._client.build_request(
            request.method,
            request.url,
            headers=request.headers,
            content=content,
            timeout=self._library.Timeout(None, connect=request.connect_timeout),
        )
        if not self.sends_cookies_of_replies:
            self._keep_to_given_cookies(outgoing, request)
        if body is not None:
            outgoing.stream = _body_stream_class(self._library)(body)
        return outgoing

    def _keep_to_given_cookies(self, outgoing: Any, request: HttpRequest) -> None:
        if "cookie" in request.headers or "cookie" in self._client.headers:
            return  # The jar adds nothing to such a header.
        outgoing.headers.pop("cookie", None)
        if self._given_cookies:
            self._given_cookies.set_cookie_header(outgoing)

    def _exchange_of(self, response: Any, guard: PoolGuard) -> Exchange:
        # A mock transport or an event hook may have read the body, which the response then holds decoded.
        is_decoded = response.is_stream_consumed
        # Not `aiter_raw`, which would close the response outside our shield.
        chunks = response.aiter_bytes() if is_decoded else aiter(response.stream)
        exchange = ChunkExchange(
            response.status_code,
            response.headers,
            _GuardedChunks(chunks, guard),
            errors=self._errors,
            has_more=lambda: False,  # The client does not say.
            close=partial(self._close, response, guard),
        )
        is_encoded = "content-encoding" in response.headers and not is_decoded
        return decompressed(exchange) if is_encoded else exchange

    async def _close(self, response: Any, guard: PoolGuard, was_read: bool) -> None:
        with anyio.CancelScope(shield=True), suppress(*self._errors.any_failure):
            await guard.run(response.aclose())

    async def distrust_pool(self, request: HttpRequest) -> None:
        """The client has no way to empty its pool, so each dead connection is found by a request."""

    async def aclose(self) -> None:
        pass


class _GuardedChunks:
    """A response's chunks, each read under its request's guard."""

    def __init__(self, chunks: AsyncIterator[bytes], guard: PoolGuard) -> None:
        self._chunks = chunks
        self._guard = guard

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[bytes]:
        return self._guard.run(anext(self._chunks))


def _library_of(client: object) -> ModuleType:
    for name in _LIBRARIES:
        library = sys.modules.get(name)  # Whoever has made a client has imported its library.
        if library is not None and isinstance(client, library.AsyncClient):
            return library
    raise ConfigurationError(
        "http_client must be an httpx.AsyncClient or an httpx2.AsyncClient, also for sync calls, "
        f"not {type(client)}."
    )


def _errors_of(library: ModuleType) -> ErrorTable:
    return ErrorTable(
        any_failure=(library.HTTPError, library.StreamError, OSError),
        connecting=(library.ConnectError, library.ConnectTimeout),
        timeouts=(library.TimeoutException,),
    )


@cache
def _body_stream_class(library: Any) -> type:
    """The library's own stream is an async generator, which a cancel in mid-upload would orphan."""

    class BodyStream(library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, body: Body) -> None:
            self._body = body

        def __aiter__(self) -> AsyncIterator[bytes]:
            return aiter(self._body)

    return BodyStream
