"""The binary event stream: read as botocore reads it, and never passed off as whole when it is not."""

import json
import random
import struct

import pytest
from botocore.eventstream import EventStreamBuffer

from praval import errors
from praval.transport.event_stream import AwsFrames
from tests.bedrock.models import CLAUDE
from tests.support import converse
from tests.support.converse import delta, ending, exception, frame, prelude, start, streamed, text_header
from tests.support.interfaces import SYNC
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say

BEGUN = delta(0, text="Lake ")
REST = [delta(0, text="Orta"), *ending()]
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def any_frame(dice):
    """Among its headers are some of every other type."""
    headers = [text_header(":message-type", "event"), text_header(":event-type", dice.choice(["a", "bé"]))]
    for number in range(dice.randrange(4)):
        kind = dice.choice([*_SIZES, 6])
        size = _SIZES.get(kind, dice.randrange(300))
        length = struct.pack(">H", size) if kind == 6 else b""
        headers.append(b"\x02x%d%c%b%b" % (number, kind, length, dice.randbytes(size)))
    dice.shuffle(headers)
    payload = json.dumps({"text": "é🏔" * dice.choice([0, 1, 500])}, ensure_ascii=False)
    return frame(b"".join(headers), payload.encode())


def in_pieces(body, dice):
    position = 0
    while position < len(body):
        size = dice.choice([1, 3, 12, 100, 5000])
        yield body[position : position + size]
        position += size


def test_frames_are_read_as_botocore_reads_them_wherever_the_bytes_are_cut():
    for seed in range(200):
        dice = random.Random(seed)
        body = b"".join(any_frame(dice) for _ in range(dice.randrange(1, 8)))
        theirs = EventStreamBuffer()
        theirs.add_data(body)
        expected = [json.loads(each.payload) | {"type": each.headers[":event-type"]} for each in theirs]
        ours = AwsFrames()
        assert [event for piece in in_pieces(body, dice) for event in ours.feed(piece)] == expected


def test_no_flipped_bit_goes_unnoticed():
    for bit in range(len(BEGUN) * 8):
        damaged = bytearray(BEGUN)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(errors.InvalidResponseError, match="checksum"):
            list(AwsFrames().feed(BEGUN + damaged))


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        (REST[0].replace(b"Orta", b"Como"), "does not match its checksum"),
        (b"\0\0\1" + REST[0][3:], "length does not match"),
        (prelude(25 * 2**20, 10), "24 MiB"),
        (prelude(2**20, 2**19), "128 KiB"),
        (prelude(0, 0), "outside the limits"),
        (frame(b"\x01a\x63", b"{}"), "no known type"),
        (frame(b"\x01a\x07\x00\x09b", b"{}"), "cut short"),
    ],
    ids=["payload", "length", "huge", "huge headers", "no length", "header type", "header length"],
)
def test_a_damaged_frame_is_an_error_at_once(server, once, via, damaged, words):
    server.queue(streamed(BEGUN, damaged, end="hang"))
    result = via.stream(once())
    assert type(result.error) is errors.InvalidResponseError and words in str(result.error)
    assert result.text == result.error.partial.content == "Lake "
    assert wait_until(lambda: not server.open)


@pytest.mark.parametrize("payload", [b"[1]", b"not JSON", b'{"delta": 4}'])
def test_a_sound_frame_with_nonsense_in_it_is_an_error(server, once, payload):
    headers = {":message-type": "event", ":event-type": "contentBlockDelta"}
    server.queue(streamed(BEGUN, frame(headers, payload), *REST))
    error = SYNC.stream(once()).error
    assert type(error) is errors.InvalidResponseError and error.partial.content == "Lake "


@pytest.mark.parametrize("end", ["clean", "drop"])
@pytest.mark.parametrize("kept", [0, 5, 40])
def test_a_cut_stream_is_an_error(server, once, via, kept, end):
    server.queue(streamed(BEGUN + REST[0][:kept], end=end))
    error = via.stream(once()).error
    assert type(error) is errors.IncompleteStreamError and error.partial.content == "Lake "


def test_a_call_of_a_cut_stream_never_runs(server, once):
    ran = []

    def drain() -> None:
        ran.append(True)

    call = start(0, toolUse={"toolUseId": "c1", "name": "drain"})
    server.queue(streamed(call, delta(0, toolUse={"input": "{}"}), converse.stop(0)))
    assert type(SYNC.stream(once(), tools=[drain]).error) is errors.IncompleteStreamError
    assert ran == []


def test_an_answer_whose_usage_is_lost_stands_with_an_unknown_cost(server, once):
    server.queue(streamed(BEGUN, ending()[0], end="drop"))
    response = SYNC.stream(once()).response
    assert (response.content, response.usage.complete) == ("Lake ", False)


def test_usage_may_come_before_the_stop(server, once):
    server.queue(streamed(BEGUN, *reversed(ending(outputs=7)), end="hang"))
    assert SYNC.stream(once()).response.usage.output_tokens == 7


@pytest.mark.parametrize(
    ("name", "message", "kind"),
    [
        ("throttlingException", "Too many tokens, please wait before trying again.", errors.RateLimitError),
        ("modelStreamErrorException", "The model broke.", errors.ProviderUnavailableError),
        ("internalServerException", "It broke.", errors.ProviderUnavailableError),
        ("serviceUnavailableException", "Later.", errors.ProviderUnavailableError),
        ("modelTimeoutException", "Too slow.", errors.ProviderTimeoutError),
        ("validationException", "No.", errors.RequestRejectedError),
        ("validationException", "Input is too long for requested model.", errors.ContextWindowError),
        ("unheardOfException", "News.", errors.ProviderError),
    ],
)
def test_an_exception_frame_is_a_typed_error(server, once, name, message, kind):
    reply = streamed(BEGUN, exception(name, message=message))
    reply.headers = {**reply.headers, "x-amzn-requestid": "r-1"}
    server.queue(reply)
    error = SYNC.stream(once()).error
    assert (type(error), error.code, error.request_id) == (kind, name, "r-1")
    assert message in str(error) and error.partial.content == "Lake "


def test_an_error_frame_has_its_message_in_a_header(server, once, via):
    headers = {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "Sorry."}
    server.queue(streamed(BEGUN, frame(headers, b"")))
    error = via.stream(once()).error
    assert type(error) is errors.ProviderUnavailableError and "Sorry." in str(error)
    assert error.partial.content == "Lake "


@pytest.mark.parametrize("failure", [exception("throttlingException", message="Wait."), BEGUN[:-1] + b"?"])
def test_a_failure_before_any_text_is_tried_again(server, connect, via, failure):
    server.queue(streamed(failure), say("Orta"))
    assert via.stream(connect(CLAUDE)).text == "Orta"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Response([b"<html>Sign in</html>"]), "did not answer with JSON"),
        (as_json(converse.whole({"text": "Orta"})), "instead of a stream"),
        (as_json({"message": "No route."}), "No route."),
    ],
)
def test_a_proxy_that_sends_no_frames_is_reported(server, once, reply, words):
    server.queue(reply)
    assert words in str(SYNC.stream(once()).error)
