"""From the body of a reply to a decoder, in whichever form the server has chosen to send it."""

import re
from collections.abc import Iterable
from typing import Any

from praval.errors import IncompleteStreamError, InvalidResponseError, ProviderError
from praval.models import Downgrade
from praval.providers.http_reply import HttpReply
from praval.providers.timing import Timer
from praval.transport.documents import DONE, CutShort, holds_error, values_in, without_padding
from praval.transport.framing import FIELDS, Framing, Lines, ServerSentEvents
from praval.wire.decoder import Decoder
from praval.wire.stray_events import ErrorBody, unless_error

_TELLING_BYTES = len(b"event:")
_LONGEST_COMMENT = 2**16


async def open_body(
    reply: HttpReply, timer: Timer, asked: type[Framing] | None
) -> tuple[bytes, Framing | None]:
    """Gives the first bytes and their framing, which is `None` for a body that must be read whole.

    `asked` is the framing of the stream that was asked for, if any. Content types are too often wrong to use.
    """
    start = await reply.read()
    if asked is not None and asked is not Lines:
        # Plain lines look like any other JSON. Any other framing copes by itself with what is not its own.
        return start, asked()
    if asked is None and start.startswith(b"{"):
        timer.saw_event()
        return start, None
    # Read on until there is enough to tell events from JSON.
    more = start
    while more:
        if asked is None:
            timer.saw_event()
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


def feed(events: Iterable[Any], decoder: Decoder, timer: Timer) -> bool:
    """Decode events until they run out, or until the stream's last one, which gives `True`."""
    for event in events:
        if event is DONE:
            decoder.saw_end_marker()
            break
        if "error" in event and holds_error(event):
            raise ErrorBody(event)
        if not decoder.started and event.get("type") != "ping":
            decoder.started = True
            timer.saw_event()
        decoder.event(event)
        if decoder.ended:
            break
    if decoder.turn.finish is not None:
        timer.shorten_silence(decoder.linger)
    return decoder.ended


def decode_rest(
    framing: Framing, decoder: Decoder, reply: HttpReply, timer: Timer, broke_off: ProviderError | None
) -> None:
    """Deal with what a stream held besides events, and with an end that came too early."""
    if framing.foreign and decoder.started:
        decoder.turn.note_unrecognised(framing.foreign.decode(errors="replace"))
    elif framing.foreign:
        decode_unstreamed(bytes(framing.foreign), decoder, reply, timer, broke_off)
    # After the finish, only the usage would be missing.
    if broke_off and decoder.turn.finish is None:
        raise broke_off


def decode_unstreamed(
    body: bytes, decoder: Decoder, reply: HttpReply, timer: Timer, broke_off: ProviderError | None
) -> None:
    """Decode a body that came whole. Where the caller asked for a stream, that is a downgrade."""
    turn = decoder.turn
    checked = decoder.checked
    _decode_values(json_values(body, reply, broke_off), decoder, timer)
    if broke_off and turn.raw_finish is None:
        raise broke_off  # What looks like a whole answer with no reason may be the first piece of one.
    if not checked.promised_stream or turn.finish is None:
        return
    if "emulate" not in checked.capabilities.downgrade:
        turn.take_events()  # They would pass for the stream that did not come.
        raise InvalidResponseError(
            f"{reply.where} sent a whole answer, now in `partial`, instead of a stream. Call ainvoke, or "
            "set downgrade='emulate'."
        )
    turn.note_downgrade(Downgrade(setting="stream", action="emulate", reason="It did not stream."))


def _decode_values(values: list[Any], decoder: Decoder, timer: Timer) -> None:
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
        feed(events, decoder, timer)


def json_values(body: bytes, reply: HttpReply, broke_off: ProviderError | None = None) -> list[Any]:
    """JSON shows its own end, so a whole value stands even if the connection then `broke_off`."""
    try:
        values = values_in(body)
    except CutShort:
        values = []
    except ValueError as error:
        kind = reply.headers.get("content-type", "no content type")
        message = f"{reply.where} did not answer with JSON ({kind}; {error}). Check base_url."
        raise broke_off or InvalidResponseError(message, status=reply.status) from None
    holds_no_answer = len(values) == values.count(DONE)
    if holds_no_answer:
        raise broke_off or IncompleteStreamError(f"The reply from {reply.where} was cut short.")
    return values
