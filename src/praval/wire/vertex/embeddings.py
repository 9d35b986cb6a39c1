"""Embeddings on Vertex, where Gemini's models and the older ones each have a method of their own."""

from typing import Any

from praval._json import Json
from praval.errors import ConfigurationError, ContextWindowError
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.gemini.embeddings import task_type_as
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn


def embedding_job(order: EmbeddingOrder) -> Job:
    settings = {"autoTruncate": False, **order.dimensions_as("outputDimensionality")}
    if "gemini" in order.model:
        return _by_embed_content(order, settings)
    return _by_prediction(order, settings)


def _by_embed_content(order: EmbeddingOrder, settings: Json) -> Job:
    """One text at a time, since the reply to a batch does not say whether a text was cut."""
    if len(order.texts) > 1:
        raise ConfigurationError(f"On Vertex, {order.model} needs embedding_batch=1. Remove that override.")

    def read(data: Any, turn: Turn) -> Vectors:
        tokens = count(data.get("usageMetadata"), "promptTokenCount")
        vectors = order.accept([data["embedding"]["values"]], tokens, turn)
        _require_uncut(order, [data])
        return vectors

    config = settings | task_type_as("taskType", order)
    payload = {"content": {"parts": [{"text": order.texts[0]}]}, "embedContentConfig": config}
    return Job(Outgoing(f"/{model_path(order.model)}:embedContent", payload), read)


def _by_prediction(order: EmbeddingOrder, settings: Json) -> Job:
    def read(data: Any, turn: Turn) -> Vectors:
        rows = [prediction["embeddings"] for prediction in data["predictions"]]
        statistics = [row.get("statistics") or {} for row in rows]
        tokens = sum(int(one.get("token_count") or 0) for one in statistics)  # It may come as a float.
        vectors = order.accept([row["values"] for row in rows], tokens, turn)
        _require_uncut(order, statistics)
        return vectors

    instances = [{"content": text, **task_type_as("task_type", order)} for text in order.texts]
    payload = {"instances": instances, "parameters": settings}
    return Job(Outgoing(f"/{model_path(order.model)}:predict", payload), read)


def _require_uncut(order: EmbeddingOrder, reports: list[Json]) -> None:
    if any(report.get("truncated") for report in reports):
        raise ContextWindowError(f"{order.model} has read only the start of an input. Split the longest.")
