"""From the body of a reply to a decoder, in whichever form the server has chosen to send it."""

import re
from collections.abc import Iterable
from typing import Any

from praval.errors import IncompleteStreamError, InvalidResponseError, ProviderError
from praval.providers.base import Waits
from praval.providers.reply import Reply
from praval.transport.documents import DONE, CutShort, holds_error, values_in, without_padding
from praval.transport.framing import FIELDS, Lines, ServerSentEvents
from praval.wire.decoder import Decoder
from praval.wire.stray_events import ErrorBody, unless_error

_TELLING_BYTES = len(b"event:")
_LONGEST_COMMENT = 2**16


async def open_body(reply: Reply, waits: Waits, asked: type[Lines] | None) -> tuple[bytes, Lines | None]:
    """Gives the first bytes and their framing, which is `None` for a body that must be read whole.

    `asked` is the framing of the stream that was asked for, if any. Content types are too often wrong to use.
    """
    start = await reply.read()
    if asked is ServerSentEvents:
        return start, ServerSentEvents()  # It passes over padding itself, and keeps what is no event.
    if asked is None and start.startswith(b"{"):
        waits.saw_event()
        return start, None
    more = start
    while more:
        if asked is None:
            waits.saw_event()
        start = without_padding(start)
        in_comment = start.startswith(b":") and len(start) < _LONGEST_COMMENT
        if len(start) >= _TELLING_BYTES and not in_comment:
            break
        more = await reply.read()
        start += more
    if start.startswith(FIELDS):
        return start, ServerSentEvents()
    if asked is not None and re.match(rb'\{ *"', start):
        return start, asked()
    return start, None


def feed(events: Iterable[Any], decoder: Decoder, waits: Waits) -> bool:
    """Decode events until they run out, or until the stream's last one, which gives `True`."""
    for event in events:
        if event is DONE:
            decoder.saw_end_marker()
            break
        if "error" in event and holds_error(event):
            raise ErrorBody(event)
        if not decoder.started and event.get("type") != "ping":
            decoder.started = True
            waits.saw_event()
        decoder.event(event)
        if decoder.ended:
            break
    if decoder.turn.finish is not None:
        waits.idle = min(waits.idle, decoder.linger)
    return decoder.ended


def decode_whole(values: list[Any], decoder: Decoder, waits: Waits) -> None:
    """A body that did not stream is one answer, or the events of a stream that a gateway has gathered."""
    if len(values) == 1 and isinstance(values[0], dict):
        decoder.whole(unless_error(values[0]))
        return
    if isinstance(values[0], list):
        values = values[0] + values[1:]
    # An empty value is one more way to keep a connection alive.
    events = [value for value in values if value not in (None, {})] or [{}]
    answers = [value for value in events if value is not DONE]
    if len(answers) == 1:
        decoder.whole(unless_error(answers[0]))
    else:
        feed(events, decoder, waits)


def json_values(body: bytes, reply: Reply, broke_off: ProviderError | None = None) -> list[Any]:
    """JSON shows its own end, so a whole value stands even if the connection then `broke_off`."""
    try:
        values = values_in(body)
    except CutShort:
        values = []
    except ValueError as error:
        kind = reply.headers.get("content-type", "no content type")
        message = f"{reply.where} did not answer with JSON ({kind}; {error}). Check base_url."
        raise broke_off or InvalidResponseError(message, status=reply.status) from None
    if len(values) == values.count(DONE):
        raise broke_off or IncompleteStreamError(f"The reply from {reply.where} was cut short.")
    return values
