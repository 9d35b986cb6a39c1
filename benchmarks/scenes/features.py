"""Models for the features that take or give something other than plain text."""

import base64
import functools
import json
from array import array

from .. import http1, wire
from ..frames import QUESTION, framed, refusal
from ..workload import TOKEN_WIDTH, VARIANTS, png
from .plain import Plain

DIMENSIONS = 1536


def catalogue(size: int) -> dict:
    return {"items": [{"name": f"item {n}", "count": n} for n in range(size)]}


def vector(number: int) -> list[float]:
    return [(number % VARIANTS + i) / 4096 for i in range(DIMENSIONS)]  # exact in 32 bits


class Structured(Plain):
    def __init__(self, size: int) -> None:
        super().__init__()
        text = json.dumps(catalogue(size))
        tokens = [text[at : at + TOKEN_WIDTH] for at in range(0, len(text), TOKEN_WIDTH)]
        self.reply = framed(wire.openai_chat(tokens))

    def serve(self, transport, number, reply, stream) -> None:
        transport.write(self.reply.complete(stream))


class Seeing(Plain):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.image = base64.b64encode(png(size))

    def handle(self, transport, path, body) -> None:
        if self.image in body:
            super().handle(transport, path, body)
        else:
            transport.write(refusal("the image is missing or damaged"))


@functools.cache
def embedding(variant: int, encoding: str | None) -> str | list[float]:
    floats = vector(variant)
    return base64.b64encode(array("f", floats)).decode() if encoding == "base64" else floats


class Embedder(Plain):
    def handle(self, transport, path, body) -> None:
        encoding = json.loads(body).get("encoding_format")
        data = [
            {"object": "embedding", "index": i, "embedding": embedding(int(number) % VARIANTS, encoding)}
            for i, (_, number) in enumerate(QUESTION.findall(body))
        ]
        usage = {"prompt_tokens": wire.PROMPT_TOKENS, "total_tokens": wire.PROMPT_TOKENS}
        reply = {"object": "list", "data": data, "model": wire.MODEL, "usage": usage}
        transport.write(http1.json_response(wire.dumps(reply)))
