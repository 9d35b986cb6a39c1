"""The keywords that set a request's fields, as a type checker sees them.

They say what may be given. `ModelRequest` says what that becomes, and a test holds the two to the same names.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Literal

from pydantic import BaseModel
from typing_extensions import TypedDict, TypeForm

from praval.models.any_hooks import AnyHooks
from praval.models.compaction import Compaction
from praval.models.response import Parsed

ReasoningLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How hard a model should think before it answers."""

CacheSetting = Literal["short", "long"]
"""How long the provider should keep a prompt in its cache."""


class BaseOptions(TypedDict, total=False):
    """Those that a call and an `Agent` take in the same form."""

    # Not a narrower type, since mypy takes a list of two different functions for a list of objects.
    tools: Iterable[object]
    """Functions and `@tool`s, which the runtime runs; `ToolSpec`s or dicts, whose calls you answer; and
    hosted tools such as `WebSearch()`, which the provider runs."""
    tool_choice: str | Mapping[str, Any] | None
    """`"auto"`, `"none"`, `"required"`, or the name of the one tool to call."""
    max_tool_rounds: int
    """How many rounds of calls one run may have. The default is 20."""
    deps: Any
    """Any object, for tools to read as `ToolContext.deps`. It is neither sent nor stored."""
    hooks: Iterable[AnyHooks]
    """Objects of your `Hooks` classes, which take part after those of the runtime and the agent."""
    compaction: Compaction | None
    """How to shorten a history that outgrows the context window, in place of the runtime's way."""
    max_reasks: int
    """How many answers of a run may be sent back, for `response_schema` or by `Reask`. The default is 1."""
    reasoning: ReasoningLevel | Literal["none"] | int | None
    """A level, a budget in tokens, `True` for the model's usual effort, or `False` for none."""
    prompt_cache: CacheSetting | Literal["auto"] | bool | None
    """Ask the provider to cache the prompt. `True` means `"short"`, and `False` never asks. `"auto"` asks
    each model that has to be asked, and is the default for an agent and for a run whose tools we run."""
    temperature: float | None
    """Higher values make the answer more random."""
    top_p: float | None
    """Choose among the likeliest tokens that make up this share of the probability."""
    top_k: int | None
    """Choose among this many of the likeliest tokens."""
    presence_penalty: float | None
    """Discourage each token that has appeared already."""
    frequency_penalty: float | None
    """Discourage each token by how often it has appeared."""
    seed: int | None
    """Ask for the same answer to the same request."""
    stop: str | Sequence[str] | None
    """Texts that end the answer."""
    max_output_tokens: int | None
    """The most tokens that one turn may have."""
    logprobs: bool | None
    """Give each token of the answer with its probability, in `response.logprobs`."""
    top_logprobs: int | None
    """Also give this many of the likeliest tokens at each place, up to 20. It implies `logprobs`."""
    cite_documents: bool | None
    """Have the answer cite the attached documents, in `response.citations`."""
    capabilities: Mapping[str, Any] | BaseModel | None
    """What the model can do, in place of what its profile says: a dict or a `Capabilities`."""
    provider_options: Mapping[str, Mapping[str, Any]] | None
    """Extra fields for the payload, by provider, as in `{"openai": {"service_tier": "flex"}}`."""
    metadata: Mapping[str, Any] | None
    """For you, your tools and your adapters. It is not sent to the provider."""


class SharedOptions(BaseOptions, total=False):
    """Those that many runs may have alike, whatever the type of their answers."""

    cache: bool | None
    """`False` neither reads nor writes the runtime's `Cache`. `True` uses it even for media that is given by
    URL, whose content may change."""


class AnySchemaOptions(SharedOptions, total=False):
    """With a `response_schema` of any kind, or none."""

    response_schema: TypeForm[Any] | Mapping[str, Any] | None
    """A type or a JSON Schema that the answer must fit. The validated answer is `response.parsed`."""


class TypedSchemaOptions(SharedOptions, Generic[Parsed]):
    """With a `response_schema` that is a type.

    A method has one overload for these and one for any schema. A single signature will not do, since
    mypy reads `A | B` and `Literal[...]` as types only where nothing but a `TypeForm` is expected.
    """

    response_schema: TypeForm[Parsed]
    """The type that the answer must have. The validated answer is `response.parsed`."""


class _NewRunOptions(TypedDict, total=False):
    """The keywords of a call that begins a run."""

    run_id: str | None
    """Your own name for the run. It is then stored from its first step, and the same call again goes on from
    its log, or gives its answer."""


class CommonOptions(SharedOptions, _NewRunOptions):
    """Every option but `response_schema`, for settings that you pass beside a schema of each call's own.

    Example:
        ```python
        brief: CommonOptions = {"max_output_tokens": 2000}
        runtime.invoke("Describe Paris.", response_schema=City, **brief)
        ```
    """


class RequestOptions(AnySchemaOptions, _NewRunOptions):
    """The keywords of `invoke`, `stream` and the rest: every field of a `ModelRequest` but `messages`.

    Use it to have your own dicts and wrappers checked too.

    Example:
        ```python
        def ask(question: str, **options: Unpack[RequestOptions]) -> str:
            return runtime.generate_text(question, **options)
        ```
    """


class TypedOptions(TypedSchemaOptions[Parsed], _NewRunOptions):
    """The options of a request whose `response_schema` is a type."""


class _ResumeFlags(TypedDict, total=False):
    """The keywords that every form of `resume` has."""

    accept_changed_tools: bool
    """Go on even if `tools` are not the ones that the run had."""
    accept_changed_hooks: bool
    """Go on even if a hook that the run had is missing."""
    accept_changed_model: bool
    """Go on even if this runtime lacks the model and the address that the run had."""


class CommonResumeOptions(SharedOptions, _ResumeFlags):
    """`CommonOptions` for going on with a run."""


class ResumeOptions(AnySchemaOptions, _ResumeFlags):
    """The keywords of `resume`: `RequestOptions` but `run_id`, and those that begin with `accept_changed`."""


class TypedResumeOptions(TypedSchemaOptions[Parsed], _ResumeFlags):
    """`TypedOptions` for going on with a run."""
