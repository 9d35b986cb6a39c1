"""What a caller asks of a model, in terms that mean the same on every provider."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Unpack

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    StrictBool,
    StrictInt,
    ValidationError,
    field_validator,
)

from praval.errors import InvalidRequestError
from praval.models._foreign_messages import HistoryReader
from praval.models._foreign_tools import choice_in, functions_in
from praval.models._pickles import with_newer_fields
from praval.models._validation import describe
from praval.models.any_hooks import AnyHooks, checked_hooks
from praval.models.compaction import Compaction
from praval.models.hosted_tools import HostedTool
from praval.models.messages import ModelMessage, read_history
from praval.models.names import checked_name
from praval.models.options import CacheSetting, ReasoningLevel, RequestOptions


@dataclasses.dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool that you run yourself. A run ends with the model's calls to it in `response.tool_calls`.

    Args:
        name: What the model calls it.
        description: What the model is told about it.
        parameters: The JSON Schema of its arguments. The default takes none.

    Example:
        ```python
        weigh = ToolSpec("weigh", "Weigh what is on the scale.")
        calls = runtime.invoke("How heavy is it?", tools=[weigh]).tool_calls
        ```
    """

    name: str
    description: str = ""
    parameters: dict[str, Any] = dataclasses.field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )


ToolLike = ToolSpec | HostedTool | Callable[..., Any] | Mapping[str, Any]
"""Anything that may stand in `tools`."""

Messages = str | Iterable[ModelMessage | Mapping[str, Any] | BaseModel]
"""What the user says, or a history in our shape or in another client's."""


class RequestChanges(RequestOptions, total=False):
    """The keywords of `ModelRequest.replace`."""

    messages: Messages


class ModelRequest(BaseModel):
    """What to ask of a model. It cannot be changed, and `replace` makes a copy that differs.

    A setting left at `None` is not sent, so the provider's own default applies.

    Args:
        messages: A user's message as a string, or a history of `ModelMessage`s, dicts or an SDK's objects.
        **options: Any other field. `RequestOptions` describes each.

    Raises:
        InvalidRequestError: A field is unknown or has a wrong value. Its `problems` list them all.

    Example:
        ```python
        request = ModelRequest(messages="Name a river.", max_output_tokens=100)
        response = runtime.invoke(request)
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    messages: list[ModelMessage] = Field(min_length=1)
    tools: list[Any] = Field(default_factory=list)
    tool_choice: str | None = None
    """`"auto"`, `"none"`, `"required"`, or the name of the one tool to call."""
    response_schema: Any = None
    reasoning: ReasoningLevel | StrictBool | Annotated[StrictInt, Field(gt=0)] | None = None
    """A level, a budget in tokens, or `True` for the model's usual effort."""
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=0)
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: list[str] | None = None
    max_output_tokens: int | None = Field(default=None, gt=0)
    logprobs: Literal[True] | None = None
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    cite_documents: Literal[True] | None = None
    prompt_cache: CacheSetting | Literal["auto", False] | None = None
    cache: StrictBool | None = None
    max_tool_rounds: int = Field(default=20, ge=0)
    max_reasks: int = Field(default=1, ge=0)
    capabilities: dict[str, Any] | None = None
    provider_options: dict[str, dict[str, Any]] | None = Field(default=None, repr=False)
    """They may hold a key, such as that of a hosted MCP server."""
    metadata: dict[str, Any] | None = None
    """For the caller, tools and adapters. It is not sent to the provider."""
    deps: Any = Field(default=None, repr=False)
    """Any object, for tools to read as `ToolContext.deps`. It is neither sent nor stored."""
    hooks: tuple[InstanceOf[AnyHooks], ...] = ()
    compaction: InstanceOf[Compaction] | None = None
    run_id: str | None = None
    """Your own name for the run, which makes it durable."""

    if TYPE_CHECKING:

        def __init__(self, *, messages: Messages, **options: Unpack[RequestOptions]) -> None:
            # Without a docstring here, an editor shows pydantic's.
            """Make a request from a user's message or a history, and any of `RequestOptions`.

            Raises:
                InvalidRequestError: A field is unknown or has a wrong value.
            """

    else:

        def __init__(self, /, **fields):
            messages = fields.get("messages")
            if isinstance(messages, str):
                fields["messages"] = [{"role": "user", "content": messages}]
            elif type(messages) is not list and isinstance(messages, Iterator):
                fields["messages"] = list(messages)  # It may have to be read twice.
            if "tools" in fields and isinstance(fields["tools"], Iterator):
                fields["tools"] = list(fields["tools"])

            # Plain messages are checked without entering Python. Other shapes cost a second pass.
            try:
                super().__init__(**fields)
                return
            except ValidationError:
                pass

            fields, unreadable = _read_foreign_shapes(fields)
            try:
                super().__init__(**fields)
            except ValidationError as error:
                problems = describe(error, ModelRequest.model_fields)
                if unreadable:  # The reader's words about the messages are clearer than pydantic's.
                    others = [problem for problem in problems if not problem.startswith("messages")]
                    problems = unreadable + others
                raise InvalidRequestError(problems) from None
            if unreadable:
                raise InvalidRequestError(unreadable)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(with_newer_fields(self, state))

    def replace(self, /, **changes: Unpack[RequestChanges]) -> "ModelRequest":
        """Make a copy with some fields changed.

        Args:
            **changes: `messages`, or any of `RequestOptions`.

        Returns:
            The new request, validated as a whole.

        Raises:
            InvalidRequestError: A field is unknown or has a wrong value.

        Example:
            ```python
            shorter = request.replace(max_output_tokens=20)
            ```
        """
        fields = {name: getattr(self, name) for name in self.model_fields_set}
        fields.update(changes)
        return ModelRequest(**fields)

    @field_validator("tools", mode="before")
    @classmethod
    def _specs_from_dicts(cls, tools: Any) -> Any:
        if isinstance(tools, HostedTool):
            raise ValueError(f"give a list, as in [{type(tools).__name__}()]")
        if not isinstance(tools, Iterable) or isinstance(tools, str | Mapping):
            return tools or []
        return [tool for given in tools for tool in _as_tools(given)]

    @field_validator("hooks", mode="before")
    @classmethod
    def _only_hooks(cls, hooks: Any) -> Any:
        return checked_hooks(hooks)

    @field_validator("run_id", mode="before")
    @classmethod
    def _only_a_name(cls, run_id: Any) -> Any:
        return None if run_id is None else checked_name("It", run_id)

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _name_from_dict(cls, choice: Any) -> Any:
        return choice_in(choice) if isinstance(choice, Mapping) else choice

    @field_validator("reasoning", mode="before")
    @classmethod
    def _one_name_for_off(cls, reasoning: Any) -> Any:
        return "off" if reasoning is False or reasoning == "none" else reasoning

    @field_validator("stop", mode="before")
    @classmethod
    def _stop_as_list(cls, stop: Any) -> Any:
        if isinstance(stop, str):
            return [stop]
        return stop or None

    @field_validator("logprobs", "cite_documents", mode="before")
    @classmethod
    def _off_is_unset(cls, switch: Any) -> Any:
        return None if switch is False else switch

    @field_validator("logprobs", mode="before")
    @classmethod
    def _no_count(cls, logprobs: Any) -> Any:
        if type(logprobs) is int:
            raise ValueError("give True, or the number of alternatives as top_logprobs")
        return logprobs

    @field_validator("prompt_cache", mode="before")
    @classmethod
    def _cache_from_bool(cls, cache: Any) -> Any:
        if cache is True:
            return "short"
        return False if cache is False else cache or None

    @field_validator("cache", mode="before")
    @classmethod
    def _only_a_switch(cls, cache: Any) -> Any:
        if not isinstance(cache, bool | None):
            raise ValueError("give True or False. A Cache goes on the runtime, as in with_options(cache=...)")
        return cache

    @field_validator("capabilities", mode="before")
    @classmethod
    def _capabilities_as_dict(cls, given: Any) -> Any:
        """A `Capabilities` overrides only what was set on it, as it does on a runtime."""
        return given.model_dump(exclude_unset=True) if isinstance(given, BaseModel) else given


def _read_foreign_shapes(fields: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The fields with their messages as `ModelMessage`s, and the problems of those that cannot be read."""
    messages = fields.get("messages")
    if isinstance(messages, Mapping | BaseModel):
        messages = [messages]
    if not isinstance(messages, Iterable) or isinstance(messages, bytes):
        return fields, []
    reader = HistoryReader()
    try:
        read = fields | {"messages": read_history(messages, reader)}
    except InvalidRequestError as error:
        return fields, error.problems
    if isinstance(fields.get("tools"), list | tuple):
        read["tools"] = [dict(tool) if isinstance(tool, Mapping) else tool for tool in fields["tools"]]
        for tool in read["tools"]:
            if isinstance(tool, dict):
                reader.take_cache_mark(tool)
    if reader.cache and fields.get("prompt_cache") is None:
        read["prompt_cache"] = reader.cache
    return read, []


def options_for(request: ModelRequest, provider: str) -> dict[str, Any]:
    """The `provider_options` that are for this provider."""
    return (request.provider_options or {}).get(provider) or {}


def _as_tools(tool: Any) -> list[Any]:
    """One dict may declare several functions, as Gemini's do."""
    if isinstance(tool, type) and issubclass(tool, HostedTool):
        raise ValueError(f"{tool.__name__} is a class. Pass {tool.__name__}(), with the brackets")
    if isinstance(tool, ToolSpec | HostedTool) or callable(tool):
        return [tool]
    return [ToolSpec(**function) for function in functions_in(tool)]
