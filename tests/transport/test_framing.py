"""Our framing of server-sent events agrees with httpx-sse, wherever the bytes are cut."""

import itertools
import json

import httpx
import pytest
from httpx_sse import EventSource
from hypothesis import given, settings
from hypothesis import strategies as st

from praval.transport.framing import ServerSentEvents
from tests.support.server import Response, framed
from tests.support.speakers import chat_chunk, chat_end

# Among them are the characters at which `str.splitlines` would cut, though the standard does not.
texts = st.text('a :é😀"\\{}\n\r\x0b\x85\u2028\ufeff', max_size=6) | st.just("data: [DONE]")
payloads = st.dictionaries(texts, texts | st.integers() | st.lists(st.dictionaries(texts, texts), max_size=2))
other_lines = st.sampled_from([":", ": data: {}", "id: 7", "id", "retry: 10", "event: a.b", "event:message"])
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


@st.composite
def events(draw):
    written = json.dumps(draw(payloads), ensure_ascii=False, indent=draw(st.sampled_from([None, 0, 2])))
    lines = [draw(st.sampled_from(["data:", "data: "])) + line for line in written.split("\n")]
    lines.insert(draw(st.integers(0, len(lines))), draw(other_lines))
    end = draw(line_ends)
    return end.join([*lines, "", ""])


keep_alives = st.sampled_from([": ping\n\n", ":\r\n", "event: ping\ndata: {}\n\n", "id: 1\r\r"])


def oracle(body):
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    return [
        event.json() for event in EventSource(response).iter_sse() if event.data and event.event != "ping"
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(events() | keep_alives, max_size=4), st.lists(st.integers(1, 40), min_size=1, max_size=5))
def test_same_events_as_httpx_sse(parts, sizes):
    body = "".join(parts).encode()
    framing = ServerSentEvents()
    ours = []
    rest = body
    for size in itertools.cycle(sizes):
        if not rest:
            break
        ours += framing.feed(rest[:size])
        rest = rest[size:]
    assert ours == oracle(body)
    assert list(framing.flush()) == []


@pytest.mark.anyio
@pytest.mark.parametrize("size", [1, 330, 70_000])
async def test_events_that_arrive_together_move_together_and_none_waits(server, connect, size):
    """The server then stalls, so an event that was held back for the next would never come."""
    burst = [chat_chunk("x" * size), *[chat_chunk("y")] * 50]
    body = b"".join(framed(chunk) for chunk in burst)
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    server.queue(Response([head + body, 30, chat_end()], raw=True))
    async with connect().astream("Hi") as stream:
        batches = 0
        while stream.partial.content != "x" * size + "y" * 50:
            await stream.next_batch()
            batches += 1
    assert batches < 10
