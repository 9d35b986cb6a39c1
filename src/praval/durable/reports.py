"""What a store tells of its runs and conversations."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from praval.conversations.saved import FORMAT
from praval.models import Decision, ModelMessage, ModelResponse, ToolCall, Usage
from praval.models._strict_json import write_object
from praval.models.interventions import CallState

RunStatus = Literal["queued", "running", "paused", "interrupted", "failed", "finished", "cancelled"]
"""A `queued` run waits for its worker, and a `paused` one for a person. An `interrupted` one could go on, but
has no worker: make the same call again, or resume it."""


class _StoreReport(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)


class RunInfo(_StoreReport):
    """One run in a list."""

    id: str
    tenant: str | None
    status: RunStatus
    error: str | None
    """The class of a failed run's error. Its text is never stored."""
    created_at: datetime
    """When it came into the store."""
    updated_at: datetime
    worker: str | None
    """The name of the workers that advance it."""
    conversation: str | None
    """The stored conversation of which it is a turn, if any."""
    metadata: dict[str, Any]
    """That of its request."""


class TimelineEntry(_StoreReport):
    """One thing that has happened to a run. Its `kind` says which of the other fields are set."""

    at: datetime
    """When it was stored. A run that is not durable is first stored at its pause."""
    kind: Literal[
        "step",
        "step_failed",
        "reask",
        "call",
        "call_started",
        "result",
        "call_lost",
        "decision",
        "message",
        "compaction",
        "cancel",
        "stop",
        "failure",
        "resume",
        "end",
    ]
    step: int
    """How many turns the model had finished."""
    text: str = ""
    """A turn's text, a result, a message, a reason, or the class of an error."""
    tool_call: ToolCall | None = None
    call_id: str | None = None
    """Our own id for the call, as for `approve`."""
    call_state: CallState | None = None
    is_error: bool = False
    decision: Decision | None = None
    model: str = ""
    usage: Usage | None = None
    cost: Decimal | None = None
    seconds: float | None = None
    """How long a step's requests took, or a call."""


class RunExport(_StoreReport):
    """All that a run has been asked, has done and has said."""

    info: RunInfo
    agent: str | None
    """The name of the agent whose turn it is, if any."""
    prompt: list[ModelMessage]
    """For an agent's turn, only what the user said."""
    response: ModelResponse
    """Until the run has finished, its `finish_reason` is `incomplete`."""
    timeline: list[TimelineEntry] = Field(repr=False)
    """What has happened to the run, oldest first."""

    def to_json(self) -> str:
        """Write it as one line of strict JSON, with media as base64."""
        return write_object(self.model_dump())


class ConversationInfo(_StoreReport):
    """One conversation in a list."""

    name: str
    tenant: str | None
    created_at: datetime
    updated_at: datetime


class ConversationExport(_StoreReport):
    """A conversation's whole history."""

    info: ConversationInfo
    messages: list[ModelMessage] = Field(repr=False)

    def to_json(self) -> str:
        """Write it as one line of JSON, with media as base64. `Agent.load` reads a file that holds this."""
        messages = [message.model_dump(exclude_defaults=True) for message in self.messages]
        return write_object({"format": FORMAT, "info": self.info.model_dump(), "messages": messages})
