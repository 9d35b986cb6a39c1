"""What a model gave back."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeVar

from praval.errors import PravalError
from praval.models.costs import AttemptRecord, total
from praval.models.messages import ModelMessage, ToolCall
from praval.models.usage import UNREPORTED, Usage

FinishReason = Literal[
    "stop", "tool_calls", "length", "refusal", "content_filter", "paused", "other", "incomplete"
]
"""`other` is a reason that Praval does not know. `incomplete` appears only in a partial response."""

Parsed = TypeVar("Parsed", default=Any, covariant=True)
"""The type of a structured answer. Write `ModelResponse[Parsed]` with this very variable: for any other,
and for `Any`, pydantic builds a subclass, which slows the import."""


class Downgrade(BaseModel):
    """Something that the downgrade policy let the runtime change."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    setting: str
    action: Literal["drop", "emulate"]
    reason: str


class ModelResponse(BaseModel, Generic[Parsed]):
    """The last turn of a run, with the usage and the `messages` of all its turns."""

    model_config = ConfigDict(extra="forbid")

    content: str = ""
    reasoning: str = ""
    refusal: str | None = None
    parsed: Parsed = None  # type: ignore[assignment]
    tool_calls: list[ToolCall] = Field(default_factory=list)
    usage: Usage = UNREPORTED
    finish_reason: FinishReason = "stop"
    raw_finish_reason: str | None = None
    provider: str = ""
    model: str = ""
    id: str | None = None
    run_id: str = ""
    messages: list[ModelMessage] = Field(default_factory=list)
    downgrades: list[Downgrade] = Field(default_factory=list)
    attempts: list[AttemptRecord] = Field(default_factory=list, repr=False)

    @property
    def cost(self) -> Decimal | None:
        """US dollars for every attempt of the run, or `None` if a price is unknown."""
        return total(attempt.cost for attempt in self.attempts)


@dataclass(frozen=True, slots=True)
class MapResult(Generic[Parsed]):
    """Of the request at position `index`: either its `response` or its `error`."""

    index: int
    request: Any
    response: ModelResponse[Parsed] | None
    error: PravalError | None


class _Result(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    usage: Usage = UNREPORTED
    provider: str = ""
    model: str = ""
    attempts: list[AttemptRecord] = Field(default_factory=list, repr=False)

    @property
    def cost(self) -> Decimal | None:
        return total(attempt.cost for attempt in self.attempts)


class Embeddings(_Result):
    """One vector for each input, in input order."""

    vectors: list[list[float]] = Field(repr=False)


class Transcript(_Result):
    text: str


class Speech(_Result):
    data: bytes = Field(repr=False)
    mime_type: str
