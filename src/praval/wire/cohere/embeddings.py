"""Cohere's embeddings."""

from typing import Any

from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.turn import Turn


def embedding_job(order: EmbeddingOrder) -> Job:
    payload = {
        "model": order.model,
        "texts": order.texts,
        "input_type": f"search_{order.purpose}",
        "embedding_types": ["float"],
        "truncate": "NONE",
        **order.dimensions_as("output_dimension"),
    }

    def read(data: Any, turn: Turn) -> Vectors:
        meta = data.get("meta") or {}
        tokens = count(meta.get("billed_units"), "input_tokens")
        return order.accept(data["embeddings"]["float"], tokens, turn)

    return Job(Outgoing("/embed", payload), read)
