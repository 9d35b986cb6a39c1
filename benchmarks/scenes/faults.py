"""A model that fails in every way. The seed, the question and the attempt decide how."""

import random
import socket
import struct
from collections import Counter

from .. import http1, wire
from ..frames import framed, refusal
from .plain import Plain

FAULTS = ("429", "5xx", "reset", "cut", "stall", "garbage")
SHARE_OF_EACH = 0.2 / (len(FAULTS) + 1)  # the caller adds the last kind, by cancelling
AUDIT = b"How many stalled connections are still open?"


class Faults(Plain):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.attempts: Counter[int] = Counter()
        self.stalled = []

    def handle(self, transport, path, body) -> None:
        if AUDIT in body:
            count = sum(not stalled.is_closing() for stalled in self.stalled)
            transport.write(framed(wire.openai_chat([str(count)])).whole)
        else:
            super().handle(transport, path, body)

    def serve(self, transport, number, reply, stream) -> None:
        self.attempts[number] += 1
        dice = random.Random(f"{self.seed} {number} {self.attempts[number]}")
        good = reply.complete(stream)
        if dice.random() >= SHARE_OF_EACH * len(FAULTS):
            half = len(good) // 2  # in two parts, so that a cancel can fall between them
            transport.write(good[:half])
            self.later(0.005, transport, good[half:])
            return
        self.tally[fault := dice.choice(FAULTS)] += 1
        some_bytes = good[: dice.choice([0, dice.randrange(len(good)), dice.randrange(len(good))])]
        at = dice.randrange(len(reply.deltas))
        some_events = reply.opening + b"".join(reply.deltas[:at])
        match fault:
            case "429":
                error = refusal("Slow down.", b"429 Too Many Requests", "rate_limit_error")
                transport.write(http1.with_headers(error, dice.choice([{}, {"retry-after-ms": 2}])))
            case "5xx":
                status = b"%d Trouble" % dice.choice([500, 502, 503, 504, 529])
                transport.write(refusal("Try again.", status, "server_error"))
            case "reset":
                transport.write(some_bytes)
                self.loop.call_later(0.005, reset, transport)
            case "cut" if stream and dice.random() < 0.5:  # HTTP ends properly, and the answer does not
                transport.write(some_events + http1.STREAM_END)
            case "cut":
                transport.write(some_bytes)
                transport.close()
            case "stall":
                transport.write(some_events if stream and dice.random() < 0.5 else some_bytes[:100])
                self.stalled.append(transport)
            case "garbage" if stream and dice.random() < 0.5:  # one token is damaged, and the rest follow
                rest = b"".join(reply.deltas[at + 1 :]) + reply.closing
                transport.write(some_events + http1.chunk(b'data: {"text": "\xff\n\n') + rest)
            case "garbage":
                bodies = (b"<html>Welcome</html>", b"{}", b"[1]", dice.randbytes(50))
                transport.write(dice.choice([b"not HTTP\r\n\r\n", *map(http1.json_response, bodies)]))


def reset(transport) -> None:
    if not transport.is_closing():
        linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        transport.abort()
