"""`--verbose`: each attempt's request and reply on standard error, as the runtime has redacted them."""

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from praval.cli.terminal import note, visible
from praval.models import AttemptRecord
from praval.models.captured import ReceivedReply, SentRequest
from praval.providers.capture import wire_log
from praval.runtime.stream import EventStream
from praval.runtime.sync_stream import SyncEventStream

Stream = EventStream | SyncEventStream

_ENCODED_BYTES = re.compile(r"[A-Za-z0-9+/=_-]{200,}")
_START_SHOWN = 32


class WireLog(logging.Handler):
    """Shows each request of one answer as it is sent, and its reply when that has ended.

    Without `capture_wire`, there is nothing to show. A sync stream sends from a thread of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stream: Stream | None = None
        self._ended: list[SentRequest] = []
        self._showing = threading.RLock()

    @contextmanager
    def watching(self, stream: Stream) -> Iterator[None]:
        self._stream = stream
        earlier_level = wire_log.level
        wire_log.setLevel(logging.DEBUG)
        wire_log.addHandler(self)
        try:
            yield
        finally:
            wire_log.removeHandler(self)
            wire_log.setLevel(earlier_level)
            self._show_replies(stream.partial.attempts)

    def emit(self, record: logging.LogRecord) -> None:
        sent: SentRequest = vars(record)["sent"]
        with self._showing:
            self.show_ended()
            _show_message(">", f"{sent.method} {sent.url}", sent)

    def show_ended(self) -> None:
        """For use during a run, when an attempt that is still open has the outcome `cancelled`."""
        assert self._stream is not None
        self._show_replies([one for one in self._stream.partial.attempts if one.outcome != "cancelled"])

    def _show_replies(self, attempts: list[AttemptRecord]) -> None:
        with self._showing:
            for attempt in attempts:
                sent = attempt.sent
                if sent is None or any(sent is earlier for earlier in self._ended):
                    continue
                self._ended.append(sent)
                if attempt.received is not None:
                    _show_message("<", f"HTTP {attempt.received.status}", attempt.received)
                outcome = attempt.error or attempt.outcome
                note(f"* Attempt {len(self._ended)}: {outcome} after {attempt.seconds:.2f} s")


def _show_message(mark: str, first_line: str, message: SentRequest | ReceivedReply) -> None:
    """Every line begins with the `mark`, so that nothing in a body can pose as a line of ours."""
    headers = [f"{name}: {value}" for name, value in message.headers.items()]
    body = _ENCODED_BYTES.sub(_shortened, message.text).replace("\r\n", "\n").rstrip("\n")
    text = "\n".join([first_line, *headers, "", body])
    sys.stderr.write("".join(f"{mark} {line}\n" for line in visible(text).split("\n")))
    if message.truncated:
        note(f"* That body has {message.size:,} bytes, and its middle is left out.")


def _shortened(encoded: re.Match[str]) -> str:
    return f"{encoded[0][:_START_SHOWN]}...[{len(encoded[0]) - _START_SHOWN:,} more characters]"
