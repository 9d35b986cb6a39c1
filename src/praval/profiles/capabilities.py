"""What a model can do, and the rows of data that say so."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import CacheSetting, ModelRequest, Price, ReasoningLevel
from praval.models._validation import describe, suggest
from praval.models.hosted_tools import HostedToolName

SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")
PARAMETERS = (*SAMPLING, "stop", "max_output_tokens", "reasoning", "prompt_cache")
FEATURES = (
    *PARAMETERS,
    "tools",
    "forced_tool",
    "response_schema",
    "explicit_reasoning",
    "reasoning_budget",
    "hosted_tools",
    "logprobs",
    "cite_documents",
)
"""The words of `unsupported_combinations`. `reasoning` holds when the model will reason, asked or not."""

DowngradeMode = Literal["error", "drop", "emulate"]
Task = Literal["chat", "embeddings", "transcription", "speech"]
ToolChoiceKind = Literal["auto", "none", "required", "named"]
HistoryRule = Literal["alternating_roles", "single_calls", "short_call_ids", "bound_thinking"]
JobOption = Literal["dimensions", "purpose", "prompt", "translate", "instructions"]
SpeechFormat = Literal["wav", "mp3", "opus", "aac", "flac"]

SELECTORS = ("provider", "model", "endpoint", "local_preset", "source")
"""The fields of a profile that say which models it is for and who says so, and are no capabilities."""


def _as_several(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_as_several)]


class Capabilities(BaseModel):
    """What one model can do. Every request is checked against this before anything is sent.

    The defaults are the most careful ones: text, and nothing else. A field that holds several names also
    takes one name alone. To change a few fields, pass them as `capabilities=` to a runtime or a request, or
    register a `Profile`. `runtime.explain()` says where each value came from.

    Example:
        ```python
        runtime = ModelRuntime("ollama:qwen3", capabilities={"tools": True})
        assert runtime.capabilities.tools
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    tasks: OneOrMore[Task] = ("chat",)
    """What the model is for."""
    native_streaming: bool = False
    """It can send an answer while it writes it."""
    context_window: int | None = Field(default=None, gt=0)
    """The most tokens that it holds, or `None` if that is unknown. The provider counts the prompt."""
    output_limit: int | None = Field(default=None, gt=0)
    """The most tokens that it writes in one turn."""
    prefill: bool = True
    """A conversation may end with an assistant's message, which the model then continues."""
    system_messages: Literal["anywhere", "first"] = "anywhere"
    """With `first`, all system messages are gathered at the start."""
    history_rules: OneOrMore[HistoryRule] = ()
    """What it demands of a conversation. A history is fitted to these, and never refused for them."""

    tools: bool = False
    """It can call tools."""
    tool_choices: OneOrMore[ToolChoiceKind] = get_args(ToolChoiceKind)
    """The values of `tool_choice` that it takes. `named` stands for the name of a tool."""
    hosted_tools: OneOrMore[HostedToolName] = ()
    """The tools that its provider can run for it, such as `web_search`."""
    document_citations: bool = False
    """It can cite attached documents, as `cite_documents` asks."""
    logprobs: bool = False
    """It can give the probabilities of its tokens."""

    structured_output: bool = False
    """It can be held to a `response_schema`."""
    schema_dialect: Literal["plain", "openai", "anthropic", "gemini", "cohere", "grammar"] = "plain"
    """How a `response_schema` is rewritten for it. A `plain` one is sent as it is."""
    schema_in_prompt: bool = False
    """The schema is also written into the prompt, since the server does not show it to the model."""
    schema_blocks_tools: bool = False
    """The server cannot write a call while it enforces a schema."""
    schema_limits: dict[Literal["optional", "union"], int] = Field(default_factory=dict)
    """The most optional properties and the most unions that a schema may have."""

    reasoning: bool = False
    """It takes the `reasoning` setting."""
    reasons_by_default: bool = False
    """It reasons unless it is told not to."""
    reasoning_levels: OneOrMore[ReasoningLevel] = ("off", "low", "medium", "high")
    """The levels of `reasoning` that it takes."""
    reasoning_budget: tuple[int, int] | tuple[()] = ()
    """The least and the greatest budget in tokens. It is empty for a model that takes only levels."""
    levels_as_budgets: bool = False
    """It takes only budgets, so a level is sent as one."""
    reasoning_off_word: str | None = None
    """What Anthropic calls `reasoning="off"` on this model, if that is not `disabled`."""
    think_tags: Literal["off", "both", "closing"] = "off"
    """Which `<think>` tags it writes around its reasoning. With `closing`, its template wrote the first."""

    image_input: bool = False
    """It takes images."""
    file_input: bool = False
    """It takes documents, such as a PDF."""
    audio_input: bool = False
    """It takes audio in a message."""
    media_types: OneOrMore[str] = ("*",)
    """The MIME types that it takes, in which `*` stands for anything."""
    media_by_url: OneOrMore[Literal["image", "file", "audio"]] = ("image",)
    """The kinds of media that the provider fetches from a URL. Praval itself never does."""
    buckets: OneOrMore[Literal["gs", "s3"]] = ()
    """The cloud storage that the provider reads media from, by the scheme of its URLs."""
    max_media_bytes: int | None = Field(default=None, gt=0)
    """The size of the largest part that it takes."""

    prompt_cache: OneOrMore[CacheSetting] = ("short",)
    """The lifetimes that a request's `prompt_cache` may ask for."""
    refused_parameters: OneOrMore[str] = ()
    """The settings of a request that the provider answers with an error."""
    ignored_parameters: OneOrMore[str] = ()
    """The settings that the provider takes and then ignores. They are refused too, so that you know."""
    parameter_ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """The least and the greatest value of a setting. For `stop` and `tools` they bound the number."""
    unsupported_combinations: OneOrMore[str] = ()
    """What it cannot do at once, such as `"reasoning + temperature | top_p"`. The last word gives way."""
    default_parameters: dict[str, Any] = Field(default_factory=dict)
    """The settings for requests that leave them out."""
    downgrade: OneOrMore[DowngradeMode] = ("error",)
    """What happens to a request that does not fit: it is refused, loses a setting, or is emulated."""

    price: Price | None = None
    """What its tokens cost, in place of the listed price."""

    batch: bool = False
    """Its provider has a batch API, which `map(batch=True)` uses."""
    batch_max_requests: int = Field(default=50_000, gt=0)
    """The most requests that go into one batch. A larger job is split."""
    batch_max_bytes: int = Field(default=200_000_000, gt=0)
    """The most bytes that go into one batch, as its provider counts them."""

    embedding_batch: int = Field(default=64, gt=0)
    """The most texts that one request embeds."""
    embedding_batch_bytes: int | None = Field(default=None, gt=0)
    """The most bytes of text that one request embeds."""
    transcription_model: str | None = None
    """The model that `transcribe` uses on a runtime for chat."""
    speech_model: str | None = None
    """The model that `speak` uses on a runtime for chat."""
    speech_by_chat: bool = False
    """Its speech comes as the audio of a chat reply."""
    speech_formats: OneOrMore[SpeechFormat] = get_args(SpeechFormat)
    """The formats that it can speak in."""
    default_voice: str | None = None
    """The voice for requests that name none."""
    refused_options: OneOrMore[JobOption] = ()
    """The options of `embed`, `transcribe` and `speak` that it does not take."""
    options_in_text: OneOrMore[JobOption] = ()
    """The options that it takes as words in front of the text."""

    @field_validator("refused_parameters", "ignored_parameters", "default_parameters")
    @classmethod
    def _check_parameter_names(cls, names: Any) -> Any:
        _require_known(names, PARAMETERS)
        return names

    @field_validator("parameter_ranges")
    @classmethod
    def _check_bounded_names(cls, names: Any) -> Any:
        _require_known(names, (*PARAMETERS, "tools"))
        return names

    @field_validator("default_parameters")
    @classmethod
    def _check_default_values(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        # A request knows what is valid for each setting, so one is made to find out.
        try:
            request = ModelRequest(messages="-", **defaults)
        except InvalidRequestError as error:
            raise ValueError("; ".join(error.problems)) from None
        return {name: getattr(request, name) for name in defaults}

    @field_validator("unsupported_combinations")
    @classmethod
    def _check_feature_names(cls, combinations: tuple[str, ...]) -> tuple[str, ...]:
        for combination in combinations:
            words = re.split(r"\s*[+|]\s*", combination.strip())
            _require_known(words, FEATURES)
        return combinations


def _require_known(names: Any, known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{name!r} is unknown. {suggest(name, known)}")


class Profile(Capabilities):
    """Capabilities for the models that match. It sets only the ones that it is given.

    Each selector takes one name or several, and matches everything when left out. A name may hold `*`, and
    that of a model also matches its dated snapshots.

    Args:
        provider: The name before the colon, such as `ollama`.
        model: The name after the colon, such as `qwen3*`.
        endpoint: The protocol that is spoken, such as `chat` or `responses`.
        local_preset: The kind of local server, such as `vllm`.
        source: A note on where these facts came from, which `explain` shows.
        **fields: Any fields of `Capabilities`.

    Raises:
        ConfigurationError: A name is unknown, or a value is not valid.

    Example:
        ```python
        qwen = Profile(provider="ollama", model="qwen3*", tools=True, context_window=32_768)
        assert ModelRuntime("ollama:qwen3:8b", profiles=[qwen]).capabilities.context_window == 32_768
        ```
    """

    model_config = ConfigDict(defer_build=True)

    provider: OneOrMore[str] = ()
    model: OneOrMore[str] = ()
    endpoint: OneOrMore[str] = ()
    local_preset: OneOrMore[str] = ()
    source: str = "code"

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ConfigurationError(" ".join(describe(error, Profile.model_fields))) from None

    def as_row(self) -> dict[str, Any]:
        """The fields that were given, in the form of a row of the built-in tables."""
        return {name: getattr(self, name) for name in self.model_fields_set | {"source"}}


def checked_override(values: Mapping[str, Any] | Capabilities) -> dict[str, Any]:
    """The validated values of a `capabilities=` argument. Raises `ValueError` with the findings."""
    try:
        given = values if isinstance(values, Capabilities) else Capabilities.model_validate(values)
    except ValidationError as error:
        raise ValueError("capabilities: " + " ".join(describe(error, Capabilities.model_fields))) from None
    return {name: getattr(given, name) for name in given.model_fields_set if name not in SELECTORS}
