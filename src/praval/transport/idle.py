"""Which idle connections are kept, and which of them may carry another request.

A server or a gateway may drop a connection while it rests:

- With a FIN or a RST. The socket is then readable, and is not used.
- Silently. TCP's keep-alive probes stop a gateway from forgetting it, and in time find it dead. A request
  that goes out before then is never acknowledged, which `AckWatch` notices.
- While the machine sleeps, so that no probes are sent. The wall clock then gains on the monotonic one.
- Just as the request leaves. Nothing can rule that out, so a request that may not be repeated takes a new
  connection rather than one that has rested for long.
"""

import re
import selectors
import socket
import struct
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

Connection = TypeVar("Connection", bound=Hashable)

MAX_REST_SECONDS = 300.0
MAX_REST_BEHIND_A_PROXY_SECONDS = 90.0
"""No probe travels beyond a proxy, which also acknowledges a request that it can no longer deliver."""
MAX_REST_WITHOUT_RETRIES_SECONDS = 2.0
SPARE_CONNECTIONS = 16
"""So many are kept even though nothing has needed them since the last sweep."""
SWEEP_SECONDS = 15.0
ACKNOWLEDGED_WITHIN_SECONDS = 1.5

_BRIEF_REST_SECONDS = 0.1
"""Calls that follow each other so closely pay for no checks."""
_MARGIN_SECONDS = 1.0
_HINT = re.compile(r"\btimeout\s*=\s*(\d{1,9})", re.IGNORECASE)
_TCP_INFO = struct.Struct("2xB117xQ")
"""Linux's `tcpi_retransmits` and `tcpi_bytes_acked`."""
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
"""The default one opens a file, which a busy process may have none left for."""


def longest_rest_after(headers: Mapping[str, str], proxy: str | None) -> float:
    """For how long the connection of a reply may be used again."""
    if headers.get("server") == "llama.cpp" and "content-length" not in headers:
        return 0  # It promises to keep the connection, then closes it just after each stream.
    longest = MAX_REST_BEHIND_A_PROXY_SECONDS if proxy else MAX_REST_SECONDS
    if "keep-alive" in headers and (hint := _HINT.search(headers["keep-alive"])):
        return min(int(hint[1]) - _MARGIN_SECONDS, longest)
    return longest


class Rest:
    """The wait of one connection for its next request. It starts now."""

    __slots__ = ("_longest", "_since_by_wall", "since")

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self._since_by_wall = time.time()
        self.since = time.monotonic()

    @property
    def is_brief(self) -> bool:
        """The connection can be used with no check and no watch."""
        return 0 <= time.time() - self._since_by_wall < _BRIEF_REST_SECONDS < self._longest

    @property
    def is_too_long(self) -> bool:
        awake = time.monotonic() - self.since
        asleep = time.time() - self._since_by_wall - awake
        return awake >= self._longest or asleep > _MARGIN_SECONDS

    def allows_request(self, sock: Any, *, may_repeat: bool) -> bool:
        if self.is_too_long:
            return False
        if not may_repeat and time.monotonic() - self.since > MAX_REST_WITHOUT_RETRIES_SECONDS:
            return False
        # The loop may not have run since the server hung up, as when a program waits in `input()`.
        with _Selector() as selector:
            selector.register(sock, selectors.EVENT_READ)
            return not selector.select(timeout=0)


class _Delivery(NamedTuple):
    retransmissions: int
    acknowledged: int
    """The bytes of the connection's whole life."""


def _delivery_on(sock: Any) -> _Delivery | None:
    """Gives `None` if the system cannot tell, or if the socket has been closed."""
    if sys.platform != "linux":
        return None
    try:
        facts = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return _Delivery(*_TCP_INFO.unpack(facts))
    except (OSError, struct.error):
        return None


class AckWatch:
    """Calls `hang_up` if a request on a rested connection goes unheard. TCP would try for 15 minutes."""

    def __init__(self, sock: Any, hang_up: Callable[[], object]) -> None:
        self._socket = sock
        self._hang_up = hang_up
        self._before = _delivery_on(sock)

    def is_over(self) -> bool:
        """Ask every `ACKNOWLEDGED_WITHIN_SECONDS` until it is, or the reply begins. Only Linux can tell."""
        now = _delivery_on(self._socket)
        if now is None or self._before is None or now.acknowledged > self._before.acknowledged:
            return True
        if not now.retransmissions:
            return False  # It has only just left.
        with suppress(OSError):  # It has been closed.
            # Or the kernel would go on sending the request after we have given it up.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self._hang_up()
        return True


class _IdleEntry(NamedTuple, Generic[Connection]):
    """Where an idle connection is filed."""

    server: Hashable
    connection: Connection
    rest: Rest


class IdleConnections(Generic[Connection]):
    """The idle connections of one client. Whoever is given one of them uses it or closes it."""

    def __init__(self) -> None:
        self._rests: dict[Hashable, dict[Connection, Rest]] = {}
        self.count = 0
        self._fewest = 0
        """The lowest `count` since the last sweep, which is how many connections nothing has needed."""

    def add(self, server: Hashable, connection: Connection, longest: float) -> None:
        self._rests.setdefault(server, {})[connection] = Rest(longest)
        self.count += 1

    def take(self, server: Hashable, connection: Connection) -> Rest | None:
        """Gives `None` if the connection was not idle."""
        rests = self._rests.get(server)
        rest = rests.pop(connection, None) if rests else None
        if rest is not None:
            self._count_one_less()
        return rest

    def take_latest(self, server: Hashable) -> tuple[Connection, Rest] | None:
        rests = self._rests.get(server)
        if not rests:
            return None
        self._count_one_less()
        return rests.popitem()

    def take_all(self, server: Hashable | None = None) -> list[Connection]:
        """Those to `server`, or else to any."""
        return self._take([entry for entry in self._entries() if server is None or entry.server == server])

    def sweep(self) -> list[Connection]:
        """Take those that are too old, and those beyond the spares that nothing has needed."""
        entries = sorted(self._entries(), key=lambda entry: entry.rest.since)
        surplus = max(0, self._fewest - SPARE_CONNECTIONS)
        too_old = [entry for entry in entries[surplus:] if entry.rest.is_too_long]
        taken = self._take(entries[:surplus] + too_old)
        self._fewest = self.count
        return taken

    def _count_one_less(self) -> None:
        self.count -= 1
        if self.count < self._fewest:
            self._fewest = self.count

    def _entries(self) -> list[_IdleEntry[Connection]]:
        return [
            _IdleEntry(server, connection, rest)
            for server, rests in self._rests.items()
            for connection, rest in rests.items()
        ]

    def _take(self, entries: list[_IdleEntry[Connection]]) -> list[Connection]:
        for entry in entries:
            self.take(entry.server, entry.connection)
        self._rests = {server: rests for server, rests in self._rests.items() if rests}
        return [entry.connection for entry in entries]
