"""Embeddings, as OpenAI and the hosts of Chat Completions serve them."""

import base64
import struct
from typing import Any

from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.openai_chat.billing import chat_bill
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.turn import Turn

_BYTES_PER_FLOAT = 4


def embedding_job(order: EmbeddingOrder, dialect: ChatDialect, *, knows_base64: bool) -> Job:
    """Base64 is a quarter of the size of a list of numbers, but only some hosts know it."""
    payload = {
        "model": order.model,
        "input": order.texts,
        **order.dimensions_as(dialect.dimensions_field),
        "encoding_format": "base64" if knows_base64 else "float",
    }

    def read(data: Any, turn: Turn) -> Vectors:
        turn.bill = chat_bill(data.get("usage"))
        rows = sorted(data["data"], key=lambda row: row.get("index", 0))
        vectors = [_floats(row["embedding"]) for row in rows]
        return order.accept(vectors, count(data.get("usage"), "prompt_tokens", "total_tokens"), turn)

    return Job(Outgoing("/embeddings", payload), read)


def _floats(embedding: Any) -> list[float]:
    """Takes either encoding, since a gateway may ignore the one that was asked for."""
    if not isinstance(embedding, str):
        return list(embedding)
    packed = base64.b64decode(embedding)
    return list(struct.unpack_from(f"<{len(packed) // _BYTES_PER_FLOAT}f", packed))
