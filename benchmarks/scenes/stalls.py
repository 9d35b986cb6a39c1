"""A model that is usually prompt, and now and then stalls before its first token."""

import random

from .plain import Plain

USUAL_WAIT = 0.05
STALL = 2.0
STALLED_SHARE = 0.05


class Stalls(Plain):
    def __init__(self) -> None:
        super().__init__()
        self.random = random.Random(1)

    def serve(self, transport, number, reply, stream) -> None:
        wait = STALL if self.random.random() < STALLED_SHARE else USUAL_WAIT
        transport.write(reply.opening)
        self.later(wait, transport, reply.all_deltas + reply.closing)
