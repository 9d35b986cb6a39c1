"""Embeddings on Bedrock, where each maker has a form of its own."""

from typing import Any

from praval._json import Json
from praval.errors import CapabilityError
from praval.profiles.aws_names import aws_name
from praval.wire.bedrock.request import path_of
from praval.wire.codec import Job, Outgoing
from praval.wire.decoder import count
from praval.wire.embeddings import EmbeddingOrder, Vectors
from praval.wire.turn import Turn

_TOKENS_HEADER = "x-amzn-bedrock-input-token-count"


def embedding_job(order: EmbeddingOrder) -> Job:
    def read(data: Any, turn: Turn) -> Vectors:
        tokens = count(data, "inputTextTokenCount") or count(dict(turn.headers), _TOKENS_HEADER)
        return order.accept(_vectors_in(data), tokens, turn)

    return Job(Outgoing(path_of(order.model, "invoke"), _payload(order)), read)


def _payload(order: EmbeddingOrder) -> Json:
    base_id = aws_name(order.model).base_id
    if base_id.startswith("cohere."):
        return {
            "texts": order.texts,
            "input_type": f"search_{order.purpose}",
            "truncate": "NONE",
            **order.dimensions_as("output_dimension"),
        }
    if len(order.texts) > 1:
        raise CapabilityError(f"{order.model} embeds one text in a request; set `embedding_batch` to 1.")
    if base_id.startswith("amazon.titan"):
        return {"inputText": order.texts[0], **order.dimensions_as("dimensions")}
    if base_id.startswith("amazon.nova"):
        parameters = {
            "embeddingPurpose": "GENERIC_RETRIEVAL" if order.purpose == "query" else "GENERIC_INDEX",
            "text": {"value": order.texts[0], "truncationMode": "NONE"},
            **order.dimensions_as("embeddingDimension"),
        }
        return {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": parameters}
    raise CapabilityError(
        f"Praval embeds with Titan, Nova and Cohere on Bedrock, and {order.model!r} names none of them. "
        "For an ARN, put the model's id before it, as in 'amazon.titan-embed-text-v2:0@arn:...'."
    )


def _vectors_in(data: Json) -> Vectors:
    if "embedding" in data:  # Titan
        return [data["embedding"]]
    embeddings = data["embeddings"]
    if isinstance(embeddings, dict):  # Cohere's fourth version
        embeddings = embeddings["float"]
    return [each["embedding"] if isinstance(each, dict) else each for each in embeddings]
