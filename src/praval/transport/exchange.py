"""The seam between the runtime and an HTTP library: one request, and its reply as it arrives."""

import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from praval._concurrency import HangUp
from praval._task_group import first_error
from praval.transport.body import Body

MAX_HEADER_BYTES = 100 * 2**10
"""For the headers of a reply. It is httpcore's limit, which cannot be set."""
MAX_HEADER_LINES = 2000

# NAT gateways forget quiet connections, and a reasoning model can be quiet for minutes.
_KEEP_ALIVE_TIMING = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,  # The same setting, as macOS names it.
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
}
KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
KEEP_ALIVE += [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _KEEP_ALIVE_TIMING.items()
    if hasattr(socket, name)
]


class SecretHeaders(dict[str, str]):
    """Stays out of tracebacks that print local variables."""

    def __repr__(self) -> str:
        return f"<headers: {', '.join(self)}>"


@dataclass(slots=True, repr=False)
class HttpRequest:
    """One request, ready for any HTTP library. It has no repr, since its URL may hold a key."""

    method: str
    url: str
    headers: SecretHeaders
    body: Body | None
    proxy: str | None
    connect_timeout: float | None
    may_repeat: bool = False
    """It would be sent again if its connection proved dead, so it can risk one that has rested for long."""


class TransportError(Exception):
    """Holds only a description: the HTTP libraries' own errors can carry the request's headers."""

    def __init__(
        self, error: BaseException, *, connecting: bool = False, timed_out: bool = False, reused: bool = False
    ) -> None:
        root = _root_cause(error)
        super().__init__(_describe(root) or type(error).__name__)
        self.connecting = connecting
        self.timed_out = timed_out
        self.untrusted = isinstance(root, ssl.SSLCertVerificationError)
        self.reused = reused and not connecting
        """The request went out on a connection from the pool, which may have died while it waited there."""


def _root_cause(error: BaseException) -> OSError | None:
    """The innermost error of the operating system or of TLS."""
    root = None
    cause: BaseException | None = error
    while cause is not None:
        cause = first_error(cause)  # One connection may have been tried at several addresses.
        if isinstance(cause, OSError):
            root = cause
        cause = cause.__cause__ or cause.__context__
    return root


def _describe(root: OSError | None) -> str | None:
    if isinstance(root, ssl.SSLError):
        return f"TLS failed: {getattr(root, 'verify_message', None) or root.reason or root}"
    if root is None or not root.errno:
        return None
    # The resolver's errors have negative numbers, which `strerror` does not know.
    return os.strerror(root.errno) if root.errno > 0 else str(root.strerror)


class UnreadableReply(Exception):
    """Its text says what the server sent. Asking again would get the same."""

    @classmethod
    def for_its_headers(cls) -> "UnreadableReply":
        return cls(
            f"headers of more than {MAX_HEADER_BYTES >> 10} KiB or {MAX_HEADER_LINES:,} lines, the limit."
        )


class Exchange(Protocol):
    """A request whose reply has begun to arrive."""

    status: int
    headers: Mapping[str, str]
    is_complete: bool
    """The whole body has arrived, so no read will wait, and the connection can be used again."""
    hang_up: HangUp | None
    """Set if a read runs nobody else's code, and a timeout may therefore end it without a cancel."""

    async def read(self) -> bytes:
        """The next bytes of the body, or none at its end. What has arrived comes before any error."""

    async def aclose(self) -> None:
        """Keep the connection if the body was read to its end, and drop it otherwise."""


class Client(Protocol):
    """An HTTP library on one loop. It raises only `TransportError` and `UnreadableReply`."""

    closed: bool

    async def send(self, request: HttpRequest) -> Exchange:
        """The body of the exchange has its content encodings undone."""

    async def distrust_pool(self, request: HttpRequest) -> None:
        """`request` got no reply. What killed its connection has probably killed the idle ones too."""

    async def aclose(self) -> None:
        """Close every connection, also those in use. It may be called more than once."""
