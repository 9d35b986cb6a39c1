"""Replies as the bytes that go on the socket, and what a server must read from a request to choose one."""

import functools
import re
from typing import NamedTuple

from . import http1, wire
from .workload import answer

QUESTION = re.compile(rb"Answer (\S+) question #(\d+)\.")
STREAMING = re.compile(rb'"stream": ?true')


class Frames(NamedTuple):
    whole: bytes
    opening: bytes
    deltas: list[bytes]
    all_deltas: bytes
    closing: bytes

    def complete(self, stream: bool) -> bytes:
        return self.opening + self.all_deltas + self.closing if stream else self.whole


@functools.cache
def frames(protocol: str, variant: int, tokens: int) -> Frames:
    spoken = wire.PROTOCOLS[protocol]
    return framed(spoken.reply(answer(variant, tokens)), spoken.stream_type)


def framed(reply: wire.Reply, stream_type: bytes = wire.EVENT_STREAM) -> Frames:
    deltas = [http1.chunk(event) for event in reply.deltas]
    head = http1.STREAM_HEAD.replace(wire.EVENT_STREAM, stream_type)
    return Frames(
        http1.json_response(wire.dumps(reply.whole)),
        head + b"".join(map(http1.chunk, reply.opening)),
        deltas,
        b"".join(deltas),
        b"".join(map(http1.chunk, reply.closing)) + http1.STREAM_END,
    )


def wants_stream(path: str, body: bytes) -> bool:
    return ":streamGenerateContent" in path or path.endswith("-stream") or bool(STREAMING.search(body))


def refusal(message: str, status: bytes = b"400 Bad Request", kind: str = "invalid_request_error") -> bytes:
    return http1.json_response(wire.dumps({"error": {"type": kind, "message": message}}), status)
