"""The events of a stream: one `start`, then any of the others, then one `final` or an error.

These are plain slotted classes because one is made for every token.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from types import GenericAlias
from typing import Any, ClassVar, Generic, Literal

from pydantic import ConfigDict

from praval._json import loads
from praval.errors import InvalidRequestError
from praval.models._strict_json import read_object, write_object
from praval.models.content import ContentPart
from praval.models.interventions import Intervention
from praval.models.messages import ToolCall
from praval.models.outputs import Citation, HostedCall, UnknownContent
from praval.models.response import ModelResponse, Parsed
from praval.models.usage import Usage

_OUR_MODELS = (ContentPart, Intervention, ToolCall, Usage, Citation, HostedCall, UnknownContent)


class _Event:
    """What all events share: they can be written as JSON."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]
    # A tool's exception would otherwise keep `ModelEvent` from being a field of a pydantic model.
    __pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)

    def to_json(self) -> str:
        """Write the event as JSON, which `praval.models.event_from_json` reads back.

        Returns:
            One line of strict JSON in ASCII: an object with the event's `type` and its fields. Media is
            base64. Of a tool's result it has only what the model was shown.

        Raises:
            InvalidRequestError: The event holds an object that has no JSON form, such as one that a
                validator of yours put in `parsed`.

        Example:
            ```python
            async for event in runtime.astream("Name a river."):
                await websocket.send_text(event.to_json())
            ```
        """
        try:
            return write_object(self._to_write())
        except (ValueError, RecursionError) as error:
            # The cause's text stays out of ours, since it may be that of a user's serializer.
            raise InvalidRequestError(
                f"This {type(self).__name__} holds a value that JSON cannot. Give its type a serializer."
            ) from error

    def _to_write(self) -> dict[str, Any]:
        """The fields for `to_json`, with `type` first."""
        kind: type = type(self)
        return {name: _dumped(getattr(self, name)) for name in _written_fields(kind)}


@cache
def _written_fields(kind: Any) -> list[str]:
    return ["type", *(own.name for own in fields(kind) if own.init)]


def _dumped(value: Any) -> Any:
    """Our models in pydantic's Python mode, since its JSON mode turns infinity into null."""
    if type(value) is str:
        return value
    if isinstance(value, list):
        return [_dumped(item) for item in value]
    if isinstance(value, _OUR_MODELS):
        return value.model_dump()
    return value


@dataclass(slots=True)
class StartEvent(_Event):
    """The first event of every stream. The request is valid, and goes to `provider` and `model`."""

    run_id: str
    provider: str
    model: str
    type: Literal["start"] = field(default="start", init=False)


@dataclass(slots=True)
class DeltaEvent(_Event):
    """The next piece of the answer's text."""

    delta: str
    type: Literal["delta"] = field(default="delta", init=False)


@dataclass(slots=True)
class ReasoningDeltaEvent(_Event):
    """The next piece of the model's reasoning, or of the provider's summary of it."""

    delta: str
    type: Literal["reasoning_delta"] = field(default="reasoning_delta", init=False)


@dataclass(slots=True)
class CitationEvent(_Event):
    """A source of text that has streamed. Its offsets count from the start of this turn's text."""

    citation: Citation
    type: Literal["citation"] = field(default="citation", init=False)


@dataclass(slots=True)
class MediaEvent(_Event):
    """A whole image, or other media, that the model has made."""

    media: ContentPart
    type: Literal["media"] = field(default="media", init=False)


@dataclass(slots=True)
class HostedCallEvent(_Event):
    """The provider has run a tool of its own, and this is the call with its result."""

    hosted_call: HostedCall
    type: Literal["hosted_call"] = field(default="hosted_call", init=False)


@dataclass(slots=True)
class UnknownContentEvent(_Event):
    """The reply held something that Praval has no class for. It is kept in the turn's message."""

    unknown_content: UnknownContent
    type: Literal["unknown_content"] = field(default="unknown_content", init=False)


@dataclass(slots=True)
class ToolCallDeltaEvent(_Event):
    """A piece of the JSON arguments of the call `id` to the tool `name`, for display. The turn may fail."""

    id: str
    name: str
    delta: str
    type: Literal["tool_call_delta"] = field(default="tool_call_delta", init=False)


@dataclass(slots=True)
class ToolCallEvent(_Event):
    """A whole call, sent only once its turn has finished normally."""

    tool_call: ToolCall
    type: Literal["tool_call"] = field(default="tool_call", init=False)


@dataclass(slots=True)
class ToolProgressEvent(_Event):
    """A tool that is running has given `value` to `context.progress`. The model is not told."""

    tool_call: ToolCall
    value: Any
    """`to_json` writes null in place of a value that JSON cannot hold."""
    type: Literal["tool_progress"] = field(default="tool_progress", init=False)

    def _to_write(self) -> dict[str, Any]:
        return {"type": self.type, "tool_call": _dumped(self.tool_call), "value": _if_writable(self.value)}


def _if_writable(value: Any) -> Any:
    if isinstance(value, Iterator):  # Writing it would use it up, and it may never end.
        return None
    try:
        return read_object(write_object({"value": _dumped(value)}))["value"]
    except Exception:  # A user's serializer may raise anything.
        return None


@dataclass(slots=True)
class ToolResultEvent(_Event):
    """A call has ended, and this is its result."""

    tool_call: ToolCall
    content: str | list[ContentPart]
    """What the model is told."""
    is_error: bool
    value: Any = None
    """What the tool returned. `to_json` has it only if it is plain JSON that `content` shows in full."""
    error: BaseException | None = None
    """What the tool raised. `to_json` leaves it out, since its text may hold secrets."""
    type: Literal["tool_result"] = field(default="tool_result", init=False)

    def _to_write(self) -> dict[str, Any]:
        return {
            "type": self.type,
            "tool_call": _dumped(self.tool_call),
            "content": _dumped(self.content),
            "is_error": self.is_error,
            "value": self._value_as_shown(),
        }

    def _value_as_shown(self) -> Any:
        """It is made from `content`, so it cannot hold what was cut or hidden from the model."""
        if not isinstance(self.content, str) or self.value is None:
            return None
        with suppress(Exception):  # The text may be no JSON, and an array refuses to be compared.
            shown = self.content if isinstance(self.value, str) else loads(self.content)
            if shown == self.value:
                return shown
        return None


@dataclass(slots=True)
class ApprovalRequiredEvent(_Event):
    """The run is in the store, and waits for the `interventions`. A `final` with `paused` follows."""

    run_id: str
    interventions: list[Intervention]
    type: Literal["approval_required"] = field(default="approval_required", init=False)


@dataclass(slots=True)
class PartialEvent(_Event):
    """The structured answer so far, as JSON values that have not been validated."""

    partial: Any
    type: Literal["partial"] = field(default="partial", init=False)


@dataclass(slots=True)
class UsageEvent(_Event):
    """The usage of one finished turn, and who answered it."""

    usage: Usage
    provider: str = ""
    model: str = ""
    type: Literal["usage"] = field(default="usage", init=False)


@dataclass(slots=True)
class RetryEvent(_Event):
    """Attempt number `attempt` goes to `provider` and `model` in `delay` seconds, because of `error`.

    Only after a `reask` does earlier text become void. It follows an invalid structured answer, a hook's
    `Reask`, or an answer that did not fit the context window of a run with compaction. A reader that follows
    a stored run also gets one for a turn that was lost in a crash or a cancel.
    """

    kind: Literal["retry", "fallback", "hedge", "reask"]
    attempt: int
    delay: float
    error: str
    provider: str
    model: str
    type: Literal["retry"] = field(default="retry", init=False)


@dataclass(slots=True)
class DowngradeEvent(_Event):
    """The model cannot take `setting`, so the runtime drops or emulates it. `reason` says why."""

    setting: str
    action: Literal["drop", "emulate"]
    reason: str
    type: Literal["downgrade"] = field(default="downgrade", init=False)


@dataclass(slots=True)
class CompactionEvent(_Event):
    """The model is shown less of the history from now on, or a summary has failed. Sizes are estimates."""

    reason: Literal["threshold", "overflow"]
    """The prompt had come near the window, or a request has passed it."""
    tokens_before: int
    tokens_after: int
    window: int
    """The context window in tokens, by the model's profile or by what an overflow has shown."""
    cleared: int = 0
    """How many old messages have had a long result or long arguments replaced by a note."""
    summarised: int = 0
    """How many more messages the summary now stands for."""
    cut: list[str] = field(default_factory=list)
    """The ids of the latest calls whose results or arguments are too large to be shown whole."""
    summary: str | None = None
    """The new summary, if one was written."""
    usage: Usage = field(default_factory=Usage)
    """That of the requests for the summary. It is part of the run's."""
    error: str | None = None
    """Why the summary failed. The messages that it was for are then still shown."""
    type: Literal["compaction"] = field(default="compaction", init=False)


class _CheckableAlias(GenericAlias):
    """`isinstance` refuses an ordinary `FinalEvent[...]`, and so would refuse all of `ModelEvent`."""

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, FinalEvent)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, FinalEvent)


@dataclass(slots=True)
class FinalEvent(_Event, Generic[Parsed]):
    """The last event of a stream that did not fail. Its `response` is what `invoke` would have returned."""

    response: ModelResponse[Parsed]
    type: Literal["final"] = field(default="final", init=False)

    def __class_getitem__(cls, parsed: Any) -> GenericAlias:
        return _CheckableAlias(cls, parsed)

    def _to_write(self) -> dict[str, Any]:
        # `parsed` is of the user's type, whose own rules for JSON apply.
        response = self.response.model_dump(exclude={"parsed"}) | {"parsed": self.response.parsed}
        return {"type": self.type, "response": response}


ModelEvent = (
    StartEvent
    | DeltaEvent
    | ReasoningDeltaEvent
    | CitationEvent
    | MediaEvent
    | HostedCallEvent
    | UnknownContentEvent
    | ToolCallDeltaEvent
    | ToolCallEvent
    | ToolProgressEvent
    | ToolResultEvent
    | ApprovalRequiredEvent
    | PartialEvent
    | UsageEvent
    | RetryEvent
    | DowngradeEvent
    | CompactionEvent
    | FinalEvent[Parsed]
)
"""Any event. Test its `type` to narrow it. In a `ModelEvent[City]`, the final `parsed` is a `City`."""
