"""A caller's own `httpx.AsyncClient` or `httpx2.AsyncClient`, used through its public methods only.

A cancel at the wrong instant costs the pool of httpcore 1.0 a slot for good, until every request waits for
one that never comes. There are three such instants:

1. A request waits for the pool, and is given a new connection just as it is cancelled.
2. Its connection has been made, and it has not yet begun to send.
3. Its response is being closed, and asyncio's own `Task.cancel` goes through httpcore's shield.

So a request is sent, and its response closed, in a child task, where a cancel can be held back until the
instant has passed. That takes some passes of the loop, and never a wait for the network.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import anyio

from praval._concurrency import task_group
from praval.errors import ConfigurationError
from praval.transport.body import Body
from praval.transport.chunks import ChunkExchange, ErrorTable
from praval.transport.compression import decompressed
from praval.transport.exchange import Exchange, HttpRequest

_LIBRARIES = ("httpx", "httpx2")
_CALM_PASSES = 20
"""More passes of the loop than lie between a request's failure and the next one getting its slot."""


class CallersClient:
    """Proxies, TLS and pooling are the caller's, and so is closing the client."""

    closed = False

    def __init__(self, client: Any) -> None:
        self._client = client
        self._library = _library_of(client)
        self._errors = _errors_of(self._library)
        self._turnover = _Turnover()

    async def send(self, request: HttpRequest) -> Exchange:
        sending = _Sending(self._client, self._build(request), self._turnover)
        try:
            response = await sending.response()
        except self._errors.any_failure as error:
            failure = self._errors.failure_to_send(error, reused=sending.reused_a_connection)
        except BaseException:
            if sending.arrived is not None:  # It came together with the cancel.
                await self._close(sending.arrived, was_read=False)
            raise
        else:
            return self._exchange_of(response)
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
        if body is not None:
            outgoing.stream = _body_stream_class(self._library)(body)
        return outgoing

    def _exchange_of(self, response: Any) -> Exchange:
        # A mock transport or an event hook may have read the body, which the response then holds decoded.
        is_decoded = response.is_stream_consumed
        exchange = ChunkExchange(
            response.status_code,
            response.headers,
            # Not `aiter_raw`, which would close the response in this task.
            response.aiter_bytes() if is_decoded else aiter(response.stream),
            errors=self._errors,
            has_more=lambda: False,  # The client does not say.
            close=partial(self._close, response),
        )
        is_encoded = "content-encoding" in response.headers and not is_decoded
        return decompressed(exchange) if is_encoded else exchange

    async def _close(self, response: Any, was_read: bool) -> None:
        async def close() -> None:
            with anyio.CancelScope(shield=True), suppress(*self._errors.any_failure):
                await response.aclose()

        if not was_read:
            self._turnover.note()
        with anyio.CancelScope(shield=True):
            async with task_group() as group:
                group.start_soon(close)

    async def distrust_pool(self, request: HttpRequest) -> None:
        """The client has no way to empty its pool, so each dead connection is found by a request."""

    async def aclose(self) -> None:
        pass


class _Turnover:
    """Notes when our requests drop their connections, which is when the pool hands out new ones."""

    def __init__(self) -> None:
        self._drops = 0

    def note(self) -> None:
        self._drops += 1

    async def pass_calmly(self) -> bool:
        """Let the loop make one pass. Gives whether nothing was dropped in it."""
        drops = self._drops
        await anyio.lowlevel.checkpoint()
        return drops == self._drops


class _Sending:
    """One request up to its response's headers. httpcore's trace says when it is safe to cancel."""

    def __init__(self, client: Any, outgoing: Any, turnover: _Turnover) -> None:
        self._client = client
        self._outgoing = outgoing
        self._turnover = turnover
        self._guard = anyio.CancelScope(shield=True)
        self._ended = anyio.Event()
        self._has_connected = False
        self._has_sent = False
        self.arrived: Any = None
        outgoing.extensions["trace"] = self._on_step

    @property
    def reused_a_connection(self) -> bool:
        return self._has_sent and not self._has_connected

    async def response(self) -> Any:
        async with task_group() as group:
            group.start_soon(self._send)
            try:
                await self._ended.wait()
            except anyio.get_cancelled_exc_class():
                group.cancel_scope.cancel()
                await self._lift_guard()
                raise
        if self.arrived is None:
            # asyncio cancelled the child alone, or the transport awaited something that was cancelled.
            raise ConnectionAbortedError
        return self.arrived

    async def _send(self) -> None:
        try:
            with self._guard:
                self.arrived = await self._client.send(self._outgoing, stream=True, follow_redirects=False)
        finally:
            self._ended.set()

    async def _lift_guard(self) -> None:
        """Requests are often cancelled together, and then each one's slot goes to the next in the queue.

        While that goes on, this one stays in the queue. If it gets a slot, its first step lifts the guard.
        """
        calm_passes = 0
        try:
            with anyio.CancelScope(shield=True):
                while self._guard.shield and not self._ended.is_set() and calm_passes < _CALM_PASSES:
                    was_calm = await self._turnover.pass_calmly()
                    calm_passes = calm_passes + 1 if was_calm else 0
        finally:
            self._guard.shield = False

    async def _on_step(self, step: str, details: object) -> None:
        """`step` is such as "connection.start_tls.complete" or "http11.send_request_headers.started"."""
        is_connecting = not step.startswith("http")
        self._guard.shield = is_connecting and step.endswith(".complete")
        if step.endswith(".failed"):
            self._turnover.note()
        if is_connecting:
            self._has_connected = True
        else:
            self._has_sent = True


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
