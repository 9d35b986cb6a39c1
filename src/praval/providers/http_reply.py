"""One HTTP reply, read under an attempt's timeouts. Every failure here is one of our errors."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from praval._concurrency import Expired
from praval.errors import (
    IncompleteStreamError,
    InvalidResponseError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
)
from praval.providers.capture import WireCapture
from praval.providers.credentials import Credentials
from praval.providers.faults import RUNTIME_CLOSED, STALE_CONNECTION
from praval.providers.timing import Timer
from praval.transport.download import Download
from praval.transport.exchange import Client, Exchange, HttpRequest, TransportError, UnreadableReply
from praval.transport.framing import MAX_EVENT_BYTES, MAX_STREAM_BYTES
from praval.wire.stray_events import ErrorBody

_MOMENT = 0.05
_ERROR_BODY_SECONDS = 5.0
_SMALL_READ_BYTES = 2**20
_AT_ONCE_SECONDS = 2.0
"""A connection that died in the pool fails within a round trip. One that fails later was probably served."""

StartCapture = Callable[[HttpRequest, Iterable[str]], WireCapture]
"""Is given a request that is about to be sent, and the names of the headers that authorise it."""


class HttpReply:
    """The status, the headers and the body of a reply. `where` is its URL as errors may show it."""

    __slots__ = (
        "_capture",
        "_client",
        "_ended",
        "_exchange",
        "_overdue",
        "_size",
        "_timer",
        "headers",
        "status",
        "where",
    )

    def __init__(
        self, client: Client, exchange: Exchange, timer: Timer, where: str, capture: WireCapture | None
    ) -> None:
        self.status = exchange.status
        self.headers = exchange.headers
        self.where = where
        self._client = client
        self._exchange = exchange
        self._timer = timer
        self._size = 0
        self._ended = False
        self._overdue = False
        self._capture = capture
        if capture is not None:
            capture.reply_began(self.status, self.headers)

    @classmethod
    async def open(
        cls,
        client: Client,
        credentials: Credentials,
        request: HttpRequest,
        timer: Timer,
        start_capture: StartCapture | None,
    ) -> "HttpReply":
        """Authorise the request, send it, and wait for the headers of its reply."""
        where = request.url.partition("?")[0]  # The query may hold a key.
        request.may_repeat = timer.may_repeat
        try:
            with timer.waiting():
                authorisation = await credentials.headers_for(request)
                request.headers.update(authorisation)
                capture = start_capture(request, authorisation) if start_capture else None
                began = timer.loop.now()
                return cls(client, await client.send(request), timer, where, capture)
        except Expired:
            failure: ProviderError = timer.timed_out(where)
        except UnreadableReply as error:
            raise InvalidResponseError(f"{where} sent {error}") from None
        except TransportError as error:
            if client.closed:
                raise _closed() from None
            if error.reused and timer.loop.now() - began < _AT_ONCE_SECONDS:
                message = f"A connection to {where} that had been kept open was dead ({error})."
                failure = ProviderUnavailableError(message, code=STALE_CONNECTION)
            else:
                failure = _unreached(error, where, via_proxy=bool(request.proxy))
        await client.distrust_pool(request)
        raise failure

    async def read(self) -> bytes:
        """The next bytes, or none at the end of the body."""
        timer = self._timer
        exchange = self._exchange
        try:
            if exchange.is_complete:
                chunk = await exchange.read()  # There is no wait to time.
            elif timer.is_overdue:
                return await self._read_overdue()
            else:
                with timer.waiting(exchange.hang_up):
                    chunk = await exchange.read()
                timer.heard_bytes()
        except Expired:
            raise timer.timed_out(self.where) from None
        except UnreadableReply as error:
            raise InvalidResponseError(f"{self.where} sent {error}") from None
        except TransportError as error:
            if self._client.closed:
                raise _closed() from None
            raise IncompleteStreamError(f"The reply from {self.where} broke off ({error}).") from None
        if self._capture is not None:
            self._capture.add(chunk)
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            raise self.too_large("a stream", MAX_STREAM_BYTES)
        return chunk

    async def read_all(self, first: bytes = b"") -> tuple[bytes, ProviderError | None]:
        """The body and, if it did not end properly, why not."""
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > MAX_EVENT_BYTES:
            raise self.too_large("a reply", MAX_EVENT_BYTES)
        chunks = [first] if first else []
        try:
            while chunk := await self.read():
                self._timer.saw_event()
                chunks.append(chunk)
                if self._size > MAX_EVENT_BYTES:
                    raise self.too_large("a reply", MAX_EVENT_BYTES)
        except (IncompleteStreamError, ProviderTimeoutError) as error:
            return b"".join(chunks), error
        return b"".join(chunks), None

    async def save(self, download: Download) -> None:
        """Write the whole body to disk, or raise."""
        download.begin()
        while chunk := await self.read():
            self._timer.saw_event()
            download.add(chunk)
            self._size = 0  # The limit on a stream is there to protect memory.

    async def require_success(self) -> None:
        if self.status >= 300:
            # The status already says what happened, so a slow or endless body is not waited for.
            raise ErrorBody(await self._read_briefly(_ERROR_BODY_SECONDS))

    async def drain(self) -> None:
        """Give the body a moment to end after the last event, so that the connection can be used again."""
        if not self._exchange.is_complete:
            await self._read_briefly(_MOMENT)

    async def aclose(self) -> None:
        await self._exchange.aclose()

    def too_large(self, what: str, limit: int) -> ProviderError:
        return InvalidResponseError(f"{self.where} sent {what} of more than {limit >> 20} MiB, the limit.")

    async def _read_overdue(self) -> bytes:
        """A slow caller may have let the deadline pass, so hand over what has arrived before raising."""
        arrived = b"" if self._overdue else await self._read_briefly(_MOMENT)
        self._overdue = True
        if arrived or self._ended:
            return arrived
        raise self._timer.timed_out(self.where)

    async def _read_briefly(self, seconds: float) -> bytes:
        """Whatever comes within that time. A failure only ends the reading."""
        arrived = bytearray()
        briefly = self._timer.waiting_briefly(seconds, at_least=_MOMENT)
        with suppress(Expired, TransportError, UnreadableReply), briefly:
            while not self._ended and len(arrived) < _SMALL_READ_BYTES:
                chunk = await self._exchange.read()
                arrived += chunk
                if self._capture is not None:
                    self._capture.add(chunk)
                self._ended = not chunk
        return bytes(arrived)


def _closed() -> ProviderError:
    return IncompleteStreamError(
        "The runtime was closed during this call.", code=RUNTIME_CLOSED, retryable=False
    )


def _unreached(error: TransportError, where: str, *, via_proxy: bool) -> ProviderError:
    """The error for a request that got no reply."""
    if error.timed_out:
        message = f"Connecting to {where} timed out. Check the address, or raise Timeouts(connect=)."
        return ProviderTimeoutError(message, code="connect")
    if error.untrusted:
        message = f"Cannot trust {where} ({error}). For a private authority, set SSL_CERT_FILE."
        return ProviderUnavailableError(message, code="connect", retryable=False)
    if error.connecting:
        check = "the proxy" if via_proxy else "that the server is running"
        message = f"Cannot connect to {where} ({error}). Check the address and {check}."
        return ProviderUnavailableError(message, code="connect")
    return ProviderUnavailableError(f"{where} closed the connection or did not speak HTTP ({error}).")
