"""Embeddings from Ollama's own /api/embed. Unlike its /v1, this can refuse a text that is too long."""

from typing import Any

from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.turn import Turn


def embedding_job(order: EmbeddingOrder) -> Job:
    payload = {
        "model": order.model,
        "input": order.texts,
        **order.dimensions_as("dimensions"),
        "truncate": False,
    }

    def read(data: Any, turn: Turn) -> Vectors:
        return order.accept(data["embeddings"], count(data, "prompt_eval_count"), turn)

    return Job(Outgoing("/embed", payload), read)
