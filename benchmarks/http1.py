"""Just enough HTTP/1.1 for the server. A framework would take the CPU that the client under test needs."""

import asyncio
from collections.abc import Callable

STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\nTransfer-Encoding: chunked\r\n"
    b"Cache-Control: no-cache\r\nX-Request-Id: req_bench\r\n\r\n"
)
STREAM_END = b"0\r\n\r\n"


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def json_response(body: bytes, status: bytes = b"200 OK") -> bytes:
    head = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n" % (status, len(body))
    return head + b"X-Request-Id: req_bench\r\n\r\n" + body


def with_headers(response: bytes, headers: dict[str, object]) -> bytes:
    lines = "".join(f"\r\n{name}: {value}" for name, value in headers.items())
    return response.replace(b"\r\n", lines.encode() + b"\r\n", 1)


def unchunk(data: bytes) -> bytes:
    parts = []
    at = 0
    while True:
        start = data.index(b"\r\n", at) + 2
        if not (size := int(data[at:start], 16)):
            return b"".join(parts)
        parts.append(data[start : start + size])
        at = start + size + 2


class Connection(asyncio.Protocol):
    """Calls `handle(transport, path, body)` for each request on a kept-alive connection."""

    def __init__(self, handle: Callable[[asyncio.Transport, str, bytes], None]) -> None:
        self.handle = handle
        self.buffer = bytearray()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        start = self.buffer.find(b"\r\n\r\n") + 4
        if start < 4:
            return
        head = self.buffer[:start].lower()
        if b"transfer-encoding: chunked" in head:
            if not self.buffer.endswith(b"\r\n" + STREAM_END):
                return
            body = unchunk(bytes(self.buffer[start:]))
        else:
            length = head.partition(b"content-length:")[2].partition(b"\r\n")[0]
            if len(self.buffer) < start + int(length or 0):
                return
            body = bytes(self.buffer[start:])
        path = self.buffer[:start].split(b" ", 2)[1].decode()
        self.buffer.clear()  # no client pipelines its requests
        self.handle(self.transport, path, body)
