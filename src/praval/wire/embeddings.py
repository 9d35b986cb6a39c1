"""What every protocol's `embeddings.py` is given, and how it checks the vectors that come back.

No protocol may let its provider cut an input short: the vector would silently stand for part of a text.
"""

from typing import Literal, NamedTuple

from praval._json import Json
from praval.errors import InvalidResponseError
from praval.models import Usage
from praval.wire.turn import Turn

Vectors = list[list[float]]

PURPOSE_PREFIXES = {"query": "task: search result | query: ", "document": "title: none | text: "}
"""What starts each text, for a model whose profile has `purpose` in `options_in_text`. It is Google's."""


class EmbeddingOrder(NamedTuple):
    """The texts that one request embeds."""

    model: str
    texts: list[str]
    dimensions: int | None
    purpose: Literal["document", "query"] | None
    """It is `None` where the texts already say it."""

    def dimensions_as(self, field: str) -> Json:
        """The payload's entry for `dimensions`, under the protocol's name, if the caller chose any."""
        return {field: self.dimensions} if self.dimensions else {}

    def accept(self, vectors: Vectors, input_tokens: int, turn: Turn) -> Vectors:
        """Note the usage, and give the vectors back if they are what was ordered."""
        # The usage comes first, since a reply is billed even if it is of no use.
        turn.usage = Usage(input_tokens=input_tokens, complete=input_tokens > 0)
        if len(vectors) != len(self.texts):
            raise ValueError(f"{len(vectors)} vectors came back for {len(self.texts)} inputs")
        size = len(vectors[0])
        for vector in vectors:
            if not isinstance(vector[0], int | float) or len(vector) != size:
                raise ValueError("the vectors are not lists of numbers of one length")
        if self.dimensions not in (None, size):
            raise InvalidResponseError(f"{self.model} ignores `dimensions`, and gave {size}.")
        return vectors
