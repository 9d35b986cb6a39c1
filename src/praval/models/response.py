"""What a model gave back."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeVar

from praval.errors import PravalError
from praval.models._pickles import with_newer_fields
from praval.models.content import ContentPart
from praval.models.costs import AttemptRecord, total
from praval.models.messages import ModelMessage, ToolCall
from praval.models.outputs import Citation, HostedCall, Logprob, UnknownContent
from praval.models.usage import UNREPORTED, Usage

FinishReason = Literal[
    "stop", "tool_calls", "length", "refusal", "content_filter", "paused", "stopped", "other", "incomplete"
]
"""Why a turn ended. `other` is a reason that Praval does not know. Only a `partial` is `incomplete`."""

Parsed = TypeVar("Parsed", default=Any, covariant=True)
"""The type of a structured answer. Write `ModelResponse[Parsed]` with this very variable: for any other,
and for `Any`, pydantic builds a subclass, which slows the import."""


class Downgrade(BaseModel):
    """A `setting` that the model cannot take, and that `downgrade=` let us drop or emulate."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    setting: str
    action: Literal["drop", "emulate"]
    reason: str
    """Why the model cannot take it."""


class ModelResponse(BaseModel, Generic[Parsed]):
    """The last turn of a run, with the usage and the `messages` of all its turns.

    A run with `response_schema=City` gives a `ModelResponse[City]`, whose `parsed` is a `City`. The brackets
    are for type checkers: the object is a plain `ModelResponse`, and that name alone means any response.

    Example:
        ```python
        response = runtime.invoke("Describe Paris.", response_schema=City)
        print(response.parsed.name, response.usage.total_tokens, response.cost)
        history += response.messages
        ```
    """

    model_config = ConfigDict(extra="forbid")

    content: str = ""
    """The text of the answer."""
    reasoning: str = ""
    """The model's reasoning, as far as the provider shows it."""
    refusal: str | None = None
    """The model's words, if it declined."""
    parsed: Parsed = None  # type: ignore[assignment]
    """The answer as `response_schema` validated it. Whatever its type says, it is `None` until there is an
    answer: in a `partial`, and when `finish_reason` is `paused`, `stopped` or `tool_calls`."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    """The calls that wait for a result."""
    citations: list[Citation] = Field(default_factory=list)
    """The sources of all the run's turns. Only those of the last have offsets, which are in `content`."""
    media: list[ContentPart] = Field(default_factory=list)
    """The images and other media that the model made, in all the run's turns."""
    hosted_calls: list[HostedCall] = Field(default_factory=list)
    """What the provider did in all the run's turns, such as searches."""
    logprobs: list[Logprob] = Field(default_factory=list, repr=False)
    """One for each token of `content`, if they were asked for."""
    unknown_content: list[UnknownContent] = Field(default_factory=list)
    """What the run's replies held that Praval has no class for."""
    usage: Usage = UNREPORTED
    """The tokens of all the run's attempts."""
    finish_reason: FinishReason = "stop"
    """Why the last turn ended. Only `stop` means a whole answer."""
    raw_finish_reason: str | None = None
    """The provider's own word for `finish_reason`."""
    provider: str = ""
    """The provider that answered."""
    model: str = ""
    """The model that answered, which may be a fallback."""
    id: str | None = None
    """The provider's id for the last turn."""
    run_id: str = ""
    """The run's id, as `resume` takes it."""
    messages: list[ModelMessage] = Field(default_factory=list)
    """The turns and results that the run added. Append them to your history to go on."""
    downgrades: list[Downgrade] = Field(default_factory=list)
    """What was changed or left out, so that the request fitted the model."""
    attempts: list[AttemptRecord] = Field(default_factory=list, repr=False)
    """Every request that was sent, also those that failed or were cancelled."""
    cached: bool = False
    """Whether every turn came from the runtime's `Cache`. Such a turn has no attempt, usage or cost."""
    original_usage: Usage | None = None
    """What the last turn used when it was first asked for, if it came from the cache."""
    stop_reason: str | None = None
    """What a hook or a tool gave to `Stop`, if `finish_reason` is `stopped`."""
    undelivered: list[ModelMessage] = Field(default_factory=list)
    """The messages from `send` that the run ended without answering. They are not in `messages`."""

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(with_newer_fields(self, state))

    @property
    def cost(self) -> Decimal | None:
        """US dollars for every attempt of the run, or `None` if a price is unknown."""
        return total(attempt.cost for attempt in self.attempts)


@dataclass(frozen=True, slots=True)
class MapResult(Generic[Parsed]):
    """What `map` gives for one request: either its `response` or its `error`, and the other is `None`."""

    index: int
    """The request's position in the input, from 0."""
    request: Any
    """The request as it was given."""
    response: ModelResponse[Parsed] | None
    error: PravalError | None


class _JobResult(BaseModel):
    """What the results of embeddings, transcription and speech share."""

    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    usage: Usage = UNREPORTED
    """The tokens of all the attempts."""
    provider: str = ""
    model: str = ""
    attempts: list[AttemptRecord] = Field(default_factory=list, repr=False)
    """Every request that was sent, also those that failed."""

    @property
    def cost(self) -> Decimal | None:
        """US dollars for every attempt, or `None` if a price is unknown."""
        return total(attempt.cost for attempt in self.attempts)


class Embeddings(_JobResult):
    """What `embed` gives: one of `vectors` for each input, in input order."""

    vectors: list[list[float]] = Field(repr=False)


class Transcript(_JobResult):
    """What `transcribe` gives: the `text` that was spoken."""

    text: str


class Speech(_JobResult):
    """What `speak` gives: the `data` of an audio file of the type `mime_type`."""

    data: bytes = Field(repr=False)
    mime_type: str
