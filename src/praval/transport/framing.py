"""Cut a reply's bytes into JSON events: server-sent events, or one JSON value to a line."""

from collections.abc import Iterator
from typing import Any

from praval._json import loads

MAX_EVENT_BYTES = 128 * 2**20
"""The most that one event, or a reply that does not stream, may hold."""
MAX_STREAM_BYTES = 512 * 2**20

DONE = object()
"""The `[DONE]` marker."""

_BOM = b"\xef\xbb\xbf"
_OTHER_FIELDS = (b":", b"id:", b"retry:")


class TooLarge(Exception):
    pass


class Lines:
    """Only CR, LF and CRLF end a line. Bytes stay bytes, so a character may be cut anywhere."""

    __slots__ = ("_after_cr", "_held", "_started", "foreign")

    def __init__(self) -> None:
        self._held = bytearray()
        self._after_cr = self._started = False
        self.foreign = b""
        """The latest text that was no event: often the whole of a reply that did not stream."""

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            follows_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
            chunk = chunk.removeprefix(b"\n") if follows_cr else chunk
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        held = self._held
        if held:
            if len(held) + len(lines[0] if lines else rest) > MAX_EVENT_BYTES:
                raise TooLarge
            if lines:
                lines[0] = b"".join((held, lines[0]))
                held.clear()
        if rest:
            held += rest
        if not self._started and lines:
            self._started = True
            lines[0] = lines[0].removeprefix(_BOM)
        return lines

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The events that `chunk` completes. Raises `ValueError` at one that is not JSON."""
        for line in self._lines(chunk):
            if line.strip():
                yield loads(line)

    def flush(self) -> Iterator[Any]:
        """At the end of the body: a last event that has no line end, unless it is itself cut short."""
        try:
            yield from self.feed(b"\n\n\n")
        except ValueError:
            return


class ServerSentEvents(Lines):
    """Pings are left out, and an error event comes as `{"error": ...}` however the server wrote it."""

    __slots__ = ("_data", "_more", "_name", "_stray")

    def __init__(self) -> None:
        super().__init__()
        self._data: bytes | None = None
        self._more = bytearray()
        self._stray = bytearray()
        self._name = b""

    def feed(self, chunk: bytes) -> Iterator[Any]:
        data, name = self._data, self._name
        for line in self._lines(chunk):
            if not line:
                if data is not None:
                    if self._more:
                        data, self._more = data + self._more, bytearray()
                    if name in (b"error", b"ping"):
                        yield from _error_event(data) if name == b"error" else ()
                    elif data.startswith((b" {", b"{")):
                        yield loads(data)
                    else:
                        yield from _unusual_event(data.strip(), name)
                data, name = None, b""
                if self._stray:
                    yield from self._foreign_event()
            elif line.startswith(b"data:"):
                if data is None:
                    data = line[5:]
                else:
                    _extend(self._more, b"\n" + line[5:], len(data))
            elif line.startswith(b"event:"):
                name = line[6:].strip()
            elif not line.startswith(_OTHER_FIELDS):
                _extend(self._stray, line + b"\n", 0)
        self._data, self._name = data, name

    def _foreign_event(self) -> Iterator[Any]:
        """Servers that fail part-way sometimes write bare JSON, or `error: {...}`, into the stream."""
        text = self.foreign = bytes(self._stray)
        self._stray.clear()
        if text.startswith(b"error:"):
            yield from _error_event(text[6:])
            return
        try:
            value = loads(text)
        except ValueError:
            return
        value = value[0] if isinstance(value, list) and value else value
        if isinstance(value, dict) and value.get("error"):
            yield value


def _extend(buffer: bytearray, line: bytes, besides: int) -> None:
    if besides + len(buffer) + len(line) > MAX_EVENT_BYTES:
        raise TooLarge
    buffer += line


def _error_event(data: bytes) -> Iterator[Any]:
    try:
        value = loads(data)
    except ValueError:
        value = data.decode(errors="replace").strip()
    yield value if isinstance(value, dict) and value.get("error") else {"error": value or "no details"}


def _unusual_event(data: bytes, name: bytes) -> Iterator[Any]:
    if data == b"[DONE]":
        yield DONE
    elif data.startswith(b"{") or (data and name in (b"", b"message")):
        yield loads(data)
