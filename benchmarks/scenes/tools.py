"""A model that calls the tool `double` for some rounds, checks the results, and then answers."""

import json
import time

from .. import http1, wire
from ..frames import Frames, framed, refusal
from .plain import Plain


def calling(numbers: range) -> Frames:
    calls = [
        {"id": f"call_{n}", "type": "function", "function": {"name": "double", "arguments": f'{{"n":{n}}}'}}
        for n in numbers
    ]
    return framed(wire.openai_chat([], calls))


class Tools(Plain):
    """`linger` is how long the stream goes on after the calls. The tally has each round's duration."""

    def __init__(self, rounds: int = 1, calls: int = 1, linger: float = 0) -> None:
        super().__init__()
        self.calls = calls
        self.linger = linger
        self.replies = [calling(range(i * calls, (i + 1) * calls)) for i in range(rounds)]
        self.tally["rounds"] = []
        self.replied_at = 0.0

    def handle(self, transport, path, body) -> None:
        arrived = time.monotonic()
        request = json.loads(body)
        results = [(m["tool_call_id"], m["content"]) for m in request["messages"] if m["role"] == "tool"]
        done = sum(message["role"] == "assistant" for message in request["messages"])
        if results != [(f"call_{n}", str(2 * n)) for n in range(done * self.calls)]:
            transport.write(refusal(f"wrong tool results: {results}"))
            return
        if done:
            self.tally["rounds"].append(arrived - self.replied_at)
        if done == len(self.replies):
            super().handle(transport, path, body)
            return
        reply = self.replies[done]
        self.replied_at = time.monotonic()
        if not self.linger:
            transport.write(reply.complete(request.get("stream")))
            return
        transport.write(reply.opening + reply.all_deltas)
        words = wire.openai_chat([" so"] * 10).deltas
        for i, word in enumerate(words):
            self.later(self.linger * i / len(words), transport, http1.chunk(word))
        self.later(self.linger, transport, reply.closing)
