"""`--verbose`: each attempt's request and reply on standard error, as the runtime has redacted them."""

import re
import sys

from praval.cli.terminal import note, visible
from praval.models import AttemptRecord
from praval.models.captured import ReceivedReply, SentRequest

_ENCODED_BYTES = re.compile(r"[A-Za-z0-9+/=_-]{200,}")
_START_SHOWN = 32


class WireLog:
    """Shows each attempt of one answer once. Without `capture_wire`, there is nothing to show."""

    def __init__(self) -> None:
        self._shown: list[SentRequest] = []

    def show_ended(self, attempts: list[AttemptRecord]) -> None:
        """For use during a run, when an attempt that is still open has the outcome `cancelled`."""
        self.show([attempt for attempt in attempts if attempt.outcome != "cancelled"])

    def show(self, attempts: list[AttemptRecord]) -> None:
        for attempt in attempts:
            sent = attempt.sent
            if sent is None or any(sent is earlier for earlier in self._shown):
                continue
            self._shown.append(sent)
            _show_message(">", f"{sent.method} {sent.url}", sent)
            if attempt.received is not None:
                _show_message("<", f"HTTP {attempt.received.status}", attempt.received)
            outcome = attempt.error or attempt.outcome
            note(f"* Attempt {len(self._shown)}: {outcome} after {attempt.seconds:.2f} s")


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
