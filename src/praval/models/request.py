"""What a caller asks of a model, in terms that mean the same on every provider."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError, field_validator

from praval.errors import InvalidRequestError
from praval.models._validation import describe
from praval.models.messages import ModelMessage

ReasoningLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
CacheSetting = Literal["short", "long"]


@dataclasses.dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool that the caller runs. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = dataclasses.field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )


ToolLike = ToolSpec | Callable[..., Any] | Mapping[str, Any]


class ModelRequest(BaseModel):
    """A setting left at `None` is not sent, so the provider's own default applies."""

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
    prompt_cache: CacheSetting | None = None
    max_tool_rounds: int = Field(default=20, ge=0)
    max_reasks: int = Field(default=1, ge=0)
    capabilities: dict[str, Any] | None = None
    provider_options: dict[str, dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    """For the caller, tools and adapters. It is not sent to the provider."""
    deps: Any = Field(default=None, repr=False)
    """Any object, for tools to read as `ToolContext.deps`. It is neither sent nor stored."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            messages: str | Sequence[ModelMessage | Mapping[str, Any]],
            tools: Sequence[ToolLike] = (),
            tool_choice: str | None = None,
            response_schema: Any = None,
            reasoning: ReasoningLevel | int | None = None,
            temperature: float | None = None,
            top_p: float | None = None,
            top_k: int | None = None,
            presence_penalty: float | None = None,
            frequency_penalty: float | None = None,
            seed: int | None = None,
            stop: str | Sequence[str] | None = None,
            max_output_tokens: int | None = None,
            prompt_cache: CacheSetting | bool | None = None,
            max_tool_rounds: int = 20,
            max_reasks: int = 1,
            capabilities: Mapping[str, Any] | None = None,
            provider_options: Mapping[str, Mapping[str, Any]] | None = None,
            metadata: Mapping[str, Any] | None = None,
            deps: Any = None,
        ) -> None: ...

    else:

        def __init__(self, /, **fields):
            if isinstance(fields.get("messages"), str):
                fields["messages"] = [{"role": "user", "content": fields["messages"]}]
            try:
                super().__init__(**fields)
            except ValidationError as error:
                if (tidied := _without_empty_extras(fields.get("messages"))) is None:
                    raise InvalidRequestError(describe(error, ModelRequest.model_fields)) from None
                self.__init__(**fields | {"messages": tidied})

    def replace(self, /, **changes: Any) -> "ModelRequest":
        """A validated copy with some fields changed."""
        return ModelRequest(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    @field_validator("tools", mode="before")
    @classmethod
    def _specs_from_dicts(cls, tools: Any) -> Any:
        return [_as_tool(tool) for tool in tools] if isinstance(tools, list | tuple) else tools or []

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _name_from_dict(cls, choice: Any) -> Any:
        match choice:
            case {"function": {"name": name}} | {"name": name}:
                return name
        return choice

    @field_validator("reasoning", mode="before")
    @classmethod
    def _one_name_for_off(cls, reasoning: Any) -> Any:
        return "off" if reasoning is False or reasoning == "none" else reasoning

    @field_validator("stop", mode="before")
    @classmethod
    def _stop_as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop or None

    @field_validator("prompt_cache", mode="before")
    @classmethod
    def _cache_from_bool(cls, cache: Any) -> Any:
        return "short" if cache is True else cache or None


def _without_empty_extras(messages: Any) -> list[Any] | None:
    """OpenAI's SDK writes these into its messages even when they hold nothing. `None` if there are none."""
    extras = ("refusal", "annotations", "audio", "function_call")
    if not isinstance(messages, list):
        return None
    tidied = [
        {k: v for k, v in m.items() if v or k not in extras} if isinstance(m, dict) else m for m in messages
    ]
    return None if tidied == messages else tidied


def _as_tool(tool: Any) -> Any:
    if isinstance(tool, ToolSpec) or callable(tool):
        return tool
    fields = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if isinstance(fields, Mapping) and isinstance(fields.get("name"), str):
        if unknown := {key for key in fields if fields[key]} - {"name", "description", "parameters", "type"}:
            raise ValueError(f"a tool has the keys {sorted(unknown)}, which would not be sent; remove them")
        return ToolSpec(
            **{key: fields[key] for key in ("name", "description", "parameters") if key in fields}
        )
    raise ValueError(f"a tool is a function, a @tool or a ToolSpec, not {type(tool).__name__}")
