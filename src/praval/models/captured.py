"""What went over the wire in one attempt, as `Telemetry(capture_wire=True)` keeps it."""

from dataclasses import dataclass, field

MAX_CAPTURED_BYTES = 256 * 2**10
"""Of a longer body, only the start and the end are kept."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Captured:
    """What a request and a reply have in common."""

    headers: dict[str, str]
    """Their names are in lower case."""
    body: bytes = field(repr=False)
    size: int
    """The bytes of the whole body, before any were redacted or left out."""

    @property
    def text(self) -> str:
        """The body as UTF-8 text."""
        return self.body.decode(errors="replace")

    @property
    def truncated(self) -> bool:
        """Whether the body had more than 256 KiB, so that its middle is left out."""
        return self.size > MAX_CAPTURED_BYTES


@dataclass(frozen=True, slots=True, kw_only=True)
class SentRequest(_Captured):
    """The HTTP request of an attempt, with credentials redacted. It is `AttemptRecord.sent`."""

    method: str
    url: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ReceivedReply(_Captured):
    """The HTTP reply, as far as it was read, with credentials redacted. It is `AttemptRecord.received`."""

    status: int
