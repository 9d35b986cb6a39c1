"""A scripted HTTP server on a real loopback socket, which can misbehave in every way that matters."""

import json
import select
import socket
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """`chunks` holds bytes to send and seconds to wait. `end` is clean, drop, reset or hang."""

    chunks: object = ()
    status: int = 200
    headers: dict = field(default_factory=dict)
    end: str = "clean"
    wait: float = 0
    raw: bool = False
    """Send the chunks as they are, with no HTTP around them."""


def as_json(value, status=200, **headers):
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response([json.dumps(value).encode()], status, {"content-type": "application/json", **names})


def sse(value, name=None):
    data = value if isinstance(value, str) else json.dumps(value)
    return (f"event: {name}\n" if name else "").encode() + f"data: {data}\n\n".encode()


def framed(data):
    """As one chunk of HTTP."""
    return b"%x\r\n%s\r\n" % (len(data), data)


def wait_until(condition, seconds=1.0):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


class Server:
    """Answers with each queued step in turn, then with `default`. A step may be a function of the request."""

    def __init__(self, tls=None):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._tls = tls
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.steps = deque()
        self.default = as_json({"error": {"message": "nothing is scripted"}}, 404)
        self.routes = {}
        self.requests = []
        self.connections = 0
        self.open = set()
        self.answering = set()
        self.sent = 0
        threading.Thread(target=self._accept, name="test-server", daemon=True).start()

    def queue(self, *steps):
        self.steps.extend(steps)
        return self

    @property
    def sent_json(self):
        return self.requests[-1].json

    def close(self):
        for sock in [self._listener, *list(self.open)]:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        wait_until(lambda: not self.open)

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                self.connections += 1
                self.open.add(sock)
                threading.Thread(target=self._serve, args=(sock,), name="test-server", daemon=True).start()

    def _serve(self, plain):
        sock = plain
        try:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                sock = self._tls.wrap_socket(plain.dup(), server_side=True)
            with sock.makefile("rb") as reader:
                while request := self._read(reader):
                    self.answering.add(sock)
                    if not self._answer(sock, request):
                        break
                    self.answering.discard(sock)
        except OSError:
            pass
        finally:
            sock.close()
            plain.close()
            self.answering.discard(sock)
            self.open.discard(plain)

    def _read(self, reader):
        if len(first := reader.readline().decode().split()) != 3:
            return None
        headers = {}
        while line := reader.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        size = int(headers.get("content-length", 0))
        body = reader.read(size)
        return Request(first[0], first[1], headers, body, time.monotonic()) if len(body) == size else None

    def _answer(self, sock, request):
        if (step := self.routes.get(request.path.partition("?")[0])) is None:
            self.requests.append(request)
            step = self.steps.popleft() if self.steps else self.default
        response = step(request) if callable(step) else step
        _pause(sock, response.wait)
        if not response.raw:
            headers = {
                "content-type": "text/event-stream",
                "transfer-encoding": "chunked",
                **response.headers,
            }
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            sock.sendall(f"HTTP/1.1 {response.status} Status\r\n{lines}\r\n".encode())
        for chunk in response.chunks:
            if not isinstance(chunk, bytes):
                _pause(sock, chunk)
            elif chunk:
                sock.sendall(chunk if response.raw else framed(chunk))
                self.sent += len(chunk)
        if response.end == "hang":
            _pause(sock, 60)
        elif response.end == "reset":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif response.end == "clean" and not response.raw:
            sock.sendall(b"0\r\n\r\n")
            return True
        return False


def _pause(sock, seconds):
    """Wait, but notice at once if the client hangs up."""
    if seconds:
        poller = select.poll()
        poller.register(sock, select.POLLIN)
        if poller.poll(seconds * 1000):
            raise ConnectionError
