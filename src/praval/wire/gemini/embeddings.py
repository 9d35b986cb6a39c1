"""Gemini's embeddings."""

from collections.abc import Iterable, Iterator
from typing import Any

from praval._json import Json
from praval.errors import ContextWindowError
from praval.models import Usage
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn


def embedding_job(order: EmbeddingOrder) -> Job:
    model = model_path(order.model)
    settings = {"model": model, **order.dimensions_as("outputDimensionality")}
    settings |= task_type_as("taskType", order)
    requests = [{**settings, "content": {"parts": [{"text": text}]}} for text in order.texts]

    def read(data: Any, turn: Turn) -> Vectors:
        vectors = [row["values"] for row in data["embeddings"]]
        return order.accept(vectors, count(data.get("usageMetadata"), "promptTokenCount"), turn)

    return Job(Outgoing(f"/{model}:batchEmbedContents", {"requests": requests}), read)


def task_type_as(field: str, order: EmbeddingOrder) -> Json:
    """The payload's entry for the order's purpose, unless its texts say that already."""
    return {field: f"RETRIEVAL_{order.purpose.upper()}"} if order.purpose else {}


def length_checks(model: str, texts: Iterable[str], window: int) -> Iterator[Job]:
    """The Gemini API has no switch against truncation, so a text that might be too long is counted first."""
    for position, text in enumerate(texts):
        if len(text.encode(errors="replace")) > window:  # A token has at least one byte.
            yield _length_check(model, text, position, window)


def _length_check(model: str, text: str, position: int, window: int) -> Job:
    def verify(data: Any, turn: Turn) -> None:
        turn.usage = Usage()  # Counting is free.
        tokens = data["totalTokens"]
        if tokens > window:
            raise ContextWindowError(
                f"Input {position} has {tokens} tokens and {model} reads {window}. Split it."
            )

    payload = {"contents": [{"parts": [{"text": text}]}]}
    return Job(Outgoing(f"/{model_path(model)}:countTokens", payload), verify)
