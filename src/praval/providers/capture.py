"""Keep what one attempt sends and receives, redacted and within a limit, for `capture_wire`."""

import logging
from collections.abc import Iterable, Mapping

from praval._secrets import REDACTED, Secrets
from praval.models.captured import MAX_CAPTURED_BYTES, ReceivedReply, SentRequest
from praval.providers.address import with_query_redacted
from praval.transport.exchange import HttpRequest

wire_log = logging.getLogger("praval.wire")
"""It is told of each request as that leaves, which is long before its attempt has a record."""

_HALF = MAX_CAPTURED_BYTES // 2
_SECRET_IN_A_REPLY = ("set-cookie",)


class WireCapture:
    """One request and its reply. `received` may be called from any thread, while the reply is being read."""

    def __init__(self, request: HttpRequest, credentials: Iterable[str], secrets: Secrets) -> None:
        """`credentials` names the headers whose values are left out whole."""
        self._secrets = secrets
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._reply = _Excerpt()
        body = _Excerpt()
        for piece in request.body.slices() if request.body else ():
            body.add(piece)
        self.sent = SentRequest(
            method=request.method,
            url=secrets.redact(with_query_redacted(request.url)),
            headers=self._redacted(request.headers, credentials),
            body=body.redacted(secrets),
            size=body.size,
        )
        wire_log.debug("Sending %s %s", self.sent.method, self.sent.url, extra={"sent": self.sent})

    def reply_began(self, status: int, headers: Mapping[str, str]) -> None:
        self._headers = self._redacted(headers, _SECRET_IN_A_REPLY)
        self._status = status

    def add(self, chunk: bytes) -> None:
        self._reply.add(chunk)

    def received(self) -> ReceivedReply | None:
        if self._status is None:
            return None
        body = self._reply.redacted(self._secrets)
        return ReceivedReply(status=self._status, headers=self._headers, body=body, size=self._reply.size)

    def _redacted(self, headers: Mapping[str, str], left_out: Iterable[str]) -> dict[str, str]:
        shown: dict[str, str] = {}
        for written, value in headers.items():
            name = written.lower()
            text = self._secrets.redact(value)
            shown[name] = f"{shown[name]}, {text}" if name in shown else text
        return shown | {name: REDACTED for name in left_out if name in shown}


class _Excerpt:
    """The start and the end of a body. In a long history or stream, the end is what is new."""

    def __init__(self) -> None:
        self.size = 0
        self._kept = bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._kept += chunk
        # Not at every chunk, which would move half of the limit for each token.
        if len(self._kept) > 2 * MAX_CAPTURED_BYTES:
            del self._kept[_HALF:-_HALF]

    def redacted(self, secrets: Secrets) -> bytes:
        kept = bytes(self._kept)
        if self.size <= MAX_CAPTURED_BYTES:
            return _redacted_bytes(kept, secrets)
        start = _redacted_bytes(kept[:_HALF], secrets)
        end = _redacted_bytes(kept[-_HALF:], secrets)
        # A key that the cut went through is no longer recognised, so that much more goes on each side.
        gap = b"\n[left out]\n"
        margin = secrets.longest + len(gap)
        return start[:-margin] + gap + end[margin:]


def _redacted_bytes(data: bytes, secrets: Secrets) -> bytes:
    """Bytes that are not text, such as audio, come back as they were."""
    return secrets.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
