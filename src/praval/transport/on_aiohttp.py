"""The default client on asyncio."""

import asyncio
import math
import ssl
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from praval._concurrency import HangUp
from praval.errors import InvalidRequestError
from praval.transport.aiohttp_pool import ASKING, Connector, PoolRequest, fail_at_a_malformed_chunk
from praval.transport.compression import decompressed
from praval.transport.exchange import (
    MAX_HEADER_BYTES,
    MAX_HEADER_LINES,
    Exchange,
    HttpRequest,
    TransportError,
    UnreadableReply,
)
from praval.transport.idle import longest_rest_after
from praval.transport.tls import keep_session_of, pause_resuming, tls_context

_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)
_HEADER_COMPLAINTS = ("Got more than", "Too many headers")
_STARTS_PER_LOOP_PASS = 256
_BUFFERED_BYTES = 2**16
"""While less than this is buffered, aiohttp runs its parser again for each HTTP chunk that is read."""


class _Starts:
    """Lets so many requests start in one pass of the loop.

    Or thousands of tasks would all take each step before any took the next, and no request would leave.
    asyncio's semaphore does quadratic work when that many wait.
    """

    def __init__(self) -> None:
        self._left = _STARTS_PER_LOOP_PASS
        self._waiting: deque[asyncio.Future[None]] = deque()

    def take_one(self) -> bool:
        if not self._left:
            return False
        self._left -= 1
        if not self._left:
            asyncio.get_running_loop().call_soon(self._begin_pass)
        return True

    async def wait_for_one(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        await turn

    def _begin_pass(self) -> None:
        self._left = _STARTS_PER_LOOP_PASS
        while self._waiting and self.take_one():
            turn = self._waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)


class AiohttpClient:
    """One session, with no cap on its connections."""

    closed = False

    def __init__(self) -> None:
        self._connector = Connector()
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=_BUFFERED_BYTES,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADER_LINES + 2,  # It counts the status line and the blank one.
        )
        # A loop that is closed by hand never lets us close the session; its sockets go with the loop.
        weakref.finalize(self, self._session.detach)
        self._reading: set[aiohttp.ClientResponse] = set()
        self._starts = _Starts()
        self._closing = asyncio.Lock()
        self._tls: ssl.SSLContext | None = None
        """Looked up once, and again after a failure, since reading the environment is slow."""

    async def send(self, request: HttpRequest) -> Exchange:
        if not self._starts.take_one():
            await self._starts.wait_for_one()
        asking = PoolRequest(request.may_repeat)
        response = await self._request(request, asking)
        keep_session_of(asking.new_tls)
        fail_at_a_malformed_chunk(response.content, asking.protocol)

        headers = response.headers
        longest_rest = longest_rest_after(headers, request.proxy)
        was_streamed = request.body is not None and request.body.whole is None
        may_be_uploading = was_streamed and response.status >= 300
        if may_be_uploading:
            longest_rest = 0  # After an early refusal the server may have stopped reading.
        let_rest = partial(self._connector.let_rest, asking, longest_rest)
        exchange = _AiohttpExchange(response, self._reading, asking.transport, let_rest, may_be_uploading)
        return decompressed(exchange) if "content-encoding" in headers else exchange

    async def _request(self, request: HttpRequest, asking: PoolRequest) -> aiohttp.ClientResponse:
        url = _parsed(request.url)
        is_secure = url.scheme == "https" or (request.proxy or "").startswith("https")
        if is_secure and self._tls is None:
            self._tls = tls_context()
        data: object = None
        if request.body is not None:
            data = request.body.whole or aiter(request.body)
        token = ASKING.set(asking)
        try:
            return await self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=data,
                allow_redirects=False,
                proxy=request.proxy,
                ssl=self._tls if self._tls and is_secure else True,
                timeout=_timeout(request.connect_timeout),
            )
        except _FAILURES as error:
            failure = _failure_to_send(error, asking)
        finally:
            asking.stop_watching()
            ASKING.reset(token)
        raise failure  # Out here, so that aiohttp's error, which holds the headers, is not its context.

    async def distrust_pool(self, request: HttpRequest) -> None:
        self._connector.close_idle(_parsed(request.url))
        pause_resuming(request)
        self._tls = None

    async def aclose(self) -> None:
        self.closed = True
        for response in list(self._reading):
            response.close()  # Closing only the connector would leave its readers waiting.
        async with self._closing:  # A second call waits for the first, or the loop could end under it.
            await self._connector.close()


class _AiohttpExchange:
    """It is in `reading` until it is closed."""

    __slots__ = (
        "_content",
        "_failure",
        "_may_be_uploading",
        "_reading",
        "_response",
        "_transport",
        "hang_up",
        "headers",
        "is_complete",
        "status",
    )

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        reading: set[aiohttp.ClientResponse],
        transport: asyncio.Transport,
        on_complete: Callable[[], None],
        may_be_uploading: bool,
    ) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.is_complete = False
        self.hang_up: HangUp | None = response.close
        self._response = response
        self._content = response.content
        self._failure: TransportError | None = None
        self._transport = transport
        self._may_be_uploading = may_be_uploading
        self._reading = reading
        reading.add(response)
        response.content.on_eof(self._note_complete)
        response.content.on_eof(on_complete)

    def _note_complete(self) -> None:
        self.is_complete = True

    async def read(self) -> bytes:
        if self._failure is None:
            try:
                return await self._content.readany()
            except (*_FAILURES, RuntimeError) as error:  # RuntimeError is its "Connection closed."
                # aiohttp raises one object for every reply that we close. Its traceback would keep them all.
                self._failure = TransportError(error.with_traceback(None))
            # aiohttp raises before it hands over what it has buffered, so lift the error to get at that.
            self._content.set_exception(None)  # type: ignore[arg-type]
        if arrived := self._content.read_nowait():
            return arrived
        raise self._failure

    async def aclose(self) -> None:
        if self._response.connection is not None:  # Otherwise the body has ended, and it is back in the pool.
            self._response.close()
        if self._may_be_uploading or self._transport.is_closing():
            # A plain close waits to send the rest, or for the end of TLS, and the loop may end before that.
            self._transport.abort()
        self._reading.discard(self._response)


def _failure_to_send(error: Exception, asking: PoolRequest) -> Exception:
    if isinstance(error.__cause__, InvalidRequestError):
        return InvalidRequestError(error.__cause__.problems)  # The body's file could not be read.
    complaint = error.message if isinstance(error, aiohttp.ClientResponseError) else ""
    if any(words in complaint for words in _HEADER_COMPLAINTS):
        return UnreadableReply.for_its_headers()
    timed_out = isinstance(error, aiohttp.ConnectionTimeoutError)
    connecting = timed_out or isinstance(error, aiohttp.ClientConnectorError)
    may_have_been_dead = asking.was_reused and not isinstance(error, aiohttp.ClientResponseError)
    return TransportError(error, connecting=connecting, timed_out=timed_out, reused=may_have_been_dead)


@lru_cache(maxsize=256)
def _parsed(url: str) -> URL:
    return URL(url, encoded=True)


@lru_cache(maxsize=64)
def _timeout(connect: float | None) -> aiohttp.ClientTimeout:
    # aiohttp rounds longer timeouts up to whole seconds unless the threshold is out of reach.
    return aiohttp.ClientTimeout(total=None, connect=connect, ceil_threshold=math.inf)
