"""What a model gave back."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from praval.models.messages import ModelMessage, ToolCall

FinishReason = Literal[
    "stop", "tool_calls", "length", "refusal", "content_filter", "paused", "other", "incomplete"
]
"""`other` is a reason that Praval does not know. `incomplete` appears only in a partial response."""


class Usage(BaseModel):
    """Input includes cache reads and writes, and output includes reasoning, on every provider."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    billed_input_tokens: int | None = None
    """Set where the provider bills another number than it processed, as Cohere does."""
    billed_output_tokens: int | None = None
    complete: bool = True
    """False if some attempt did not report its usage, so that these figures are a lower bound."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def billed(self) -> tuple[int, int]:
        """The input and output tokens that are paid for."""
        inputs, outputs = self.billed_input_tokens, self.billed_output_tokens
        return (
            self.input_tokens if inputs is None else inputs,
            self.output_tokens if outputs is None else outputs,
        )

    def __add__(self, other: "Usage") -> "Usage":
        differs = self.billed_input_tokens is not None or other.billed_input_tokens is not None
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            billed_input_tokens=self.billed[0] + other.billed[0] if differs else None,
            billed_output_tokens=self.billed[1] + other.billed[1] if differs else None,
            complete=self.complete and other.complete,
        )


UNREPORTED = Usage(complete=False)


class Downgrade(BaseModel):
    """Something that the downgrade policy let the runtime change."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    setting: str
    action: Literal["drop", "emulate"]
    reason: str


class ModelResponse(BaseModel):
    """The last turn of a run, with the usage and the `messages` of all its turns."""

    model_config = ConfigDict(extra="forbid")

    content: str = ""
    reasoning: str = ""
    refusal: str | None = None
    parsed: Any = None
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


class _Result(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    usage: Usage = UNREPORTED
    provider: str = ""
    model: str = ""


class Embeddings(_Result):
    """One vector for each input, in input order."""

    vectors: list[list[float]] = Field(repr=False)


class Transcript(_Result):
    text: str


class Speech(_Result):
    data: bytes = Field(repr=False)
    mime_type: str
