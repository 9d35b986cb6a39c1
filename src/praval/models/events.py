"""The events of a stream: one `start`, then any of the others, then one `final` or an error.

These are plain slotted classes because one is made for every token.
"""

from dataclasses import dataclass, field
from types import GenericAlias
from typing import Any, Generic, Literal

from praval.models.content import ContentPart
from praval.models.interventions import Intervention
from praval.models.messages import ToolCall
from praval.models.response import ModelResponse, Parsed
from praval.models.usage import Usage


@dataclass(slots=True)
class StartEvent:
    run_id: str
    provider: str
    model: str
    type: Literal["start"] = field(default="start", init=False)


@dataclass(slots=True)
class DeltaEvent:
    delta: str
    type: Literal["delta"] = field(default="delta", init=False)


@dataclass(slots=True)
class ReasoningDeltaEvent:
    delta: str
    type: Literal["reasoning_delta"] = field(default="reasoning_delta", init=False)


@dataclass(slots=True)
class ToolCallDeltaEvent:
    """A piece of a call's JSON arguments, for display. The turn may still fail."""

    id: str
    name: str
    delta: str
    type: Literal["tool_call_delta"] = field(default="tool_call_delta", init=False)


@dataclass(slots=True)
class ToolCallEvent:
    """A whole call, sent only once its turn has finished normally."""

    tool_call: ToolCall
    type: Literal["tool_call"] = field(default="tool_call", init=False)


@dataclass(slots=True)
class ToolResultEvent:
    """`content` is what the model is told. `value` is what the tool returned, and `error` what it raised."""

    tool_call: ToolCall
    content: str | list[ContentPart]
    is_error: bool
    value: Any = None
    error: BaseException | None = None
    type: Literal["tool_result"] = field(default="tool_result", init=False)


@dataclass(slots=True)
class ApprovalRequiredEvent:
    """The run is in the store. A `final` whose reason is `paused` follows."""

    run_id: str
    interventions: list[Intervention]
    type: Literal["approval_required"] = field(default="approval_required", init=False)


@dataclass(slots=True)
class PartialEvent:
    """The structured answer so far, as JSON values that have not been validated."""

    partial: Any
    type: Literal["partial"] = field(default="partial", init=False)


@dataclass(slots=True)
class UsageEvent:
    """The usage of one finished model call, and who answered it."""

    usage: Usage
    provider: str = ""
    model: str = ""
    type: Literal["usage"] = field(default="usage", init=False)


@dataclass(slots=True)
class RetryEvent:
    """Attempt number `attempt` goes to `provider` and `model` in `delay` seconds, because of `error`.

    Only after a `reask`, which follows an invalid structured answer, does earlier text become void.
    """

    kind: Literal["retry", "fallback", "hedge", "reask"]
    attempt: int
    delay: float
    error: str
    provider: str
    model: str
    type: Literal["retry"] = field(default="retry", init=False)


@dataclass(slots=True)
class DowngradeEvent:
    setting: str
    action: Literal["drop", "emulate"]
    reason: str
    type: Literal["downgrade"] = field(default="downgrade", init=False)


class _CheckableAlias(GenericAlias):
    """`isinstance` refuses an ordinary `FinalEvent[...]`, and so would refuse all of `ModelEvent`."""

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, FinalEvent)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, FinalEvent)


@dataclass(slots=True)
class FinalEvent(Generic[Parsed]):
    response: ModelResponse[Parsed]
    type: Literal["final"] = field(default="final", init=False)

    def __class_getitem__(cls, parsed: Any) -> GenericAlias:
        return _CheckableAlias(cls, parsed)


ModelEvent = (
    StartEvent
    | DeltaEvent
    | ReasoningDeltaEvent
    | ToolCallDeltaEvent
    | ToolCallEvent
    | ToolResultEvent
    | ApprovalRequiredEvent
    | PartialEvent
    | UsageEvent
    | RetryEvent
    | DowngradeEvent
    | FinalEvent[Parsed]
)
