"""Cut a reply's bytes into JSON events: server-sent events, or one JSON value to a line."""

from collections.abc import Iterator
from typing import Any

from praval._json import loads
from praval.transport.documents import DONE, holds_error, values_in

MAX_EVENT_BYTES = 128 * 2**20
"""The most that one event, or a reply that does not stream, may hold."""
MAX_STREAM_BYTES = 512 * 2**20

FIELDS = (b"data:", b"event:", b"id:", b"retry:")

_BOM = b"\xef\xbb\xbf"
_END_MARKERS = (b"[done]", b"done")
_KEEP_ALIVES = (b"", b"null", b"ping", b"keep-alive", b"keepalive", b"heartbeat")


class TooLarge(Exception):
    """One event has passed `MAX_EVENT_BYTES`."""


class Framing:
    """Cuts the bytes of one stream into events, wherever its chunks happen to end."""

    __slots__ = ("foreign",)

    def __init__(self) -> None:
        self.foreign = bytearray()
        """The text that was no event: often the whole of a reply that did not stream."""

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The events that `chunk`, which is not empty, completes."""
        raise NotImplementedError

    def flush(self) -> Iterator[Any]:
        """The events that only the end of the body completes."""
        raise NotImplementedError


class Lines(Framing):
    """One JSON value to a line.

    Only CR, LF and CRLF end a line. Bytes stay bytes until then, so a character may be cut anywhere.
    """

    __slots__ = ("_after_cr", "_held", "_started")

    def __init__(self) -> None:
        super().__init__()
        self._held = bytearray()
        """The start of a line whose end has not arrived."""
        self._after_cr = False
        self._started = False

    def _lines(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without their ends."""
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_line_ends(chunk)
        lines = chunk.split(b"\n")
        rest = lines.pop()
        held = self._held
        if held:
            continuation = lines[0] if lines else rest
            if len(held) + len(continuation) > MAX_EVENT_BYTES:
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

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        ends_in_cr = chunk.endswith(b"\r")
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")  # It is the second half of a line end that has been counted.
        self._after_cr = ends_in_cr
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The events that `chunk` completes. Raises `ValueError` at one that is not JSON."""
        for line in self._lines(chunk):
            if line.startswith(b"{"):
                yield from values_in(line)
            else:
                yield from _unusual_event(line, b"")

    def flush(self) -> Iterator[Any]:
        """At the end of the body: a last event that has no line end, unless it is itself cut short."""
        try:
            yield from self.feed(b"\n\n\n")
        except ValueError:
            return


class ServerSentEvents(Lines):
    """Pings are left out, and an error event comes as `{"error": ...}` however the server wrote it."""

    __slots__ = ("_data", "_examined", "_more", "_name")

    def __init__(self) -> None:
        super().__init__()
        self._data: bytes | None = None
        """The first data line of the event that is being read."""
        self._more = bytearray()
        """Its further data lines, which are rare."""
        self._name = b""
        self._examined = 0
        """How much of `foreign` has been searched for an error."""

    def feed(self, chunk: bytes) -> Iterator[Any]:
        # This loop runs for every token, so it works on local variables.
        data = self._data
        name = self._name
        for line in self._lines(chunk):
            if data is None and line[:5] == b"data:":  # Nearly every line. A slice is the quickest test.
                data = line[5:]
                continue
            if line and not line.startswith(FIELDS):
                line = self._field_in(line)
            if not line:  # A blank line ends the event.
                if data is not None:
                    is_object = data[:2] == b" {" or data[:1] == b"{"
                    is_special = name and name in (b"error", b"ping")
                    if is_object and not is_special and not self._more:
                        yield loads(data)
                    else:
                        yield from self._event(data, name)
                data = None
                name = b""
                if self.foreign:
                    yield from self._foreign_error()
            elif line.startswith(b"data:"):
                if data is None:
                    data = line[5:]
                elif not self._more and _stands_alone(data):  # The blank line between them was left out.
                    yield from self._event(data, name)
                    data = line[5:]
                    name = b""
                else:
                    extend(self._more, b"\n" + line[5:], len(data))
            elif line.startswith(b"event:"):
                if name and data is not None:  # Here too.
                    yield from self._event(data, name)
                    data = None
                name = line[6:].strip()
        self._data = data
        self._name = name

    def _field_in(self, line: bytes) -> bytes:
        """A gateway's keep-alive spaces end up before the next field. Gives a comment for any other text."""
        field = line.lstrip(b" \t\0" + _BOM)
        if not field or field.startswith((*FIELDS, b":")):
            return field
        if field.rstrip() == b"[DONE]":
            return b"data:" + field
        extend(self.foreign, line + b"\n", 0)
        return b":"

    def _event(self, data: bytes, name: bytes) -> Iterator[Any]:
        data += self._more
        self._more.clear()
        if name == b"error":
            yield from _error_event(data)
        elif name != b"ping":
            yield from _unusual_event(data, name)

    def _foreign_error(self) -> Iterator[Any]:
        """Servers that fail part-way sometimes write bare JSON, or `error: {...}`, into the stream."""
        text = bytes(self.foreign[self._examined :])
        self._examined = len(self.foreign)
        if text.startswith(b"error:"):
            yield from _error_event(text[6:])
        elif b'"error"' in text:
            try:
                value = loads(text)
            except ValueError:
                return
            if isinstance(value, list) and value:
                value = value[0]  # Gemini's errors come in a list.
            if holds_error(value):
                yield value


def _stands_alone(data: bytes) -> bool:
    """The data is a whole event, and not the first line of one."""
    try:
        list(_unusual_event(data, b""))
    except ValueError:
        return False
    return True


def extend(buffer: bytearray, line: bytes, besides: int) -> None:
    """Append within the limit. `besides` is how much of the same event is held elsewhere."""
    if besides + len(buffer) + len(line) > MAX_EVENT_BYTES:
        raise TooLarge
    buffer += line


def _error_event(data: bytes) -> Iterator[Any]:
    try:
        value = loads(data)
    except ValueError:
        value = data.decode(errors="replace").strip()
    if holds_error(value):
        yield value
    elif holds_error({"error": value}):
        yield {"error": value}
    else:
        yield {"error": "no details"}


def _unusual_event(data: bytes, name: bytes) -> Iterator[Any]:
    """An end marker, a keep-alive, JSON that is oddly placed, or the text of a named event."""
    # A gateway that wraps each line of another's stream writes the field's name twice.
    data = data.strip().removeprefix(b"data:").lstrip()
    word = data[:20].strip(b"\"'").lower()
    if word in _END_MARKERS:
        yield DONE
    elif word.strip(b"[]") in _KEEP_ALIVES or data.startswith(b":"):
        return
    elif data.startswith(b"{") or name in (b"", b"message"):
        yield loads(data)
    elif name.lower() not in _KEEP_ALIVES:
        yield {"event": name.decode(errors="replace"), "data": data.decode(errors="replace")}
