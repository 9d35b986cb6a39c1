"""Embedding requests for each protocol. Every one forbids the provider to cut an input short."""

import base64
import struct
from dataclasses import dataclass
from typing import Any, Literal

from praval.errors import ContextWindowError, InvalidResponseError
from praval.models import Usage
from praval.providers.services import Service
from praval.wire.billing import chat_bill
from praval.wire.codec import Job, Outgoing, count
from praval.wire.gemini.request import model_path
from praval.wire.turn import Turn

Vectors = list[list[float]]

PURPOSE_PREFIXES = {"query": "task: search result | query: ", "document": "title: none | text: "}
"""Google's wording, for its models that have no `taskType`."""


@dataclass(frozen=True, slots=True)
class EmbeddingBatch:
    model: str
    texts: list[str]
    dimensions: int | None
    purpose: Literal["document", "query"] | None
    """Unset where the texts already say it."""

    def job(self, service: Service) -> Job:
        model = self.model
        texts = self.texts
        endpoint = service.endpoint
        if endpoint == "generate_content":
            shared = {"model": model_path(model), **self._sized("outputDimensionality")}
            if self.purpose:
                shared["taskType"] = f"RETRIEVAL_{self.purpose.upper()}"
            requests = [{**shared, "content": {"parts": [{"text": text}]}} for text in texts]
            return Job(
                Outgoing(f"/{model_path(model)}:batchEmbedContents", {"requests": requests}), self._gemini
            )
        if endpoint == "cohere_chat":
            payload = {"model": model, "texts": texts, "input_type": f"search_{self.purpose}"}
            payload |= {"embedding_types": ["float"], "truncate": "NONE", **self._sized("output_dimension")}
            return Job(Outgoing("/embed", payload), self._cohere)
        common = {"model": model, "input": texts, **self._sized(service.dialect.dimensions_field)}
        if endpoint == "ollama_chat":
            return Job(Outgoing("/embed", {**common, "truncate": False}), self._ollama)
        # Base64 is a quarter of the size, but only some hosts know it.
        encoding = {"encoding_format": "base64" if service.table == "openai" else "float"}
        return Job(Outgoing("/embeddings", common | encoding), self._openai)

    def _sized(self, name: str) -> dict[str, Any]:
        return {name: self.dimensions} if self.dimensions else {}

    def _openai(self, data: Any, turn: Turn) -> Vectors:
        turn.bill = chat_bill(data.get("usage"))
        rows = sorted(data["data"], key=lambda row: row.get("index", 0))
        tokens = count(data.get("usage"), "prompt_tokens", "total_tokens")
        return self._checked([_floats(row["embedding"]) for row in rows], tokens, turn)

    def _gemini(self, data: Any, turn: Turn) -> Vectors:
        tokens = count(data.get("usageMetadata"), "promptTokenCount")
        return self._checked([row["values"] for row in data["embeddings"]], tokens, turn)

    def _cohere(self, data: Any, turn: Turn) -> Vectors:
        tokens = count((data.get("meta") or {}).get("billed_units"), "input_tokens")
        return self._checked(data["embeddings"]["float"], tokens, turn)

    def _ollama(self, data: Any, turn: Turn) -> Vectors:
        return self._checked(data["embeddings"], count(data, "prompt_eval_count"), turn)

    def _checked(self, vectors: Vectors, tokens: int, turn: Turn) -> Vectors:
        turn.usage = Usage(input_tokens=tokens, complete=bool(tokens))
        if len(vectors) != len(self.texts):
            raise ValueError(f"{len(vectors)} vectors came back for {len(self.texts)} inputs")
        for vector in vectors:
            if not isinstance(vector[0], int | float) or len(vector) != len(vectors[0]):
                raise ValueError("the vectors are not lists of numbers of one length")
        if self.dimensions not in (None, len(vectors[0])):
            raise InvalidResponseError(f"{self.model} ignores `dimensions`, and gave {len(vectors[0])}.")
        return vectors


def _floats(embedding: Any) -> list[float]:
    if not isinstance(embedding, str):
        return list(embedding)
    packed = base64.b64decode(embedding)
    return list(struct.unpack_from(f"<{len(packed) // 4}f", packed))


def gemini_length_check(model: str, text: str, position: int, window: int) -> Job:
    """The Gemini API has no switch against truncation, so a text that might be too long is counted first."""

    def verify(data: Any, turn: Turn) -> None:
        turn.usage = Usage()
        if (tokens := data["totalTokens"]) > window:
            raise ContextWindowError(
                f"Input {position} has {tokens} tokens and {model} reads {window}. Split it."
            )

    return Job(
        Outgoing(f"/{model_path(model)}:countTokens", {"contents": [{"parts": [{"text": text}]}]}), verify
    )
