"""A model that answers each question at once, in the protocol that it was asked in."""

import asyncio
import re
from collections import Counter

from ..frames import QUESTION, Frames, frames, wants_stream
from ..wire import PROTOCOLS
from ..workload import TOKENS, VARIANTS


def protocol_of(path: str) -> str:
    return next(name for name, protocol in PROTOCOLS.items() if re.match(protocol.path, path))


class Plain:
    def __init__(self, tokens: int = TOKENS) -> None:
        self.tokens = tokens
        self.tally: Counter[str] = Counter()
        self.loop = asyncio.get_running_loop()

    def handle(self, transport: asyncio.Transport, path: str, body: bytes) -> None:
        self.tally["requests"] += 1
        number = int(QUESTION.search(body)[2])
        reply = frames(protocol_of(path), number % VARIANTS, self.tokens)
        self.serve(transport, number, reply, wants_stream(path, body))

    def serve(self, transport: asyncio.Transport, number: int, reply: Frames, stream: bool) -> None:
        transport.write(reply.complete(stream))

    def later(self, delay: float, transport: asyncio.Transport, data: bytes) -> None:
        self.loop.call_later(delay, lambda: transport.is_closing() or transport.write(data))
