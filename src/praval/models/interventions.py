"""What is known about a tool call, and what a person has decided about it."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from praval.models._pickles import with_newer_fields
from praval.models.messages import ModelMessage, ToolCall

CallState = Literal["pending", "ready", "started", "paused", "unknown", "done", "external"]
"""A `pending` call waits for approval. An `unknown` one was started and not seen to end. An `external` one
belongs to a `ToolSpec`, and goes back to the caller. A `paused` one waits for a run inside its tool."""


def _now() -> datetime:
    return datetime.now(UTC)


class Decision(BaseModel):
    """What a `reviewer` decided about a call, when, and why."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    action: Literal["approve", "reject", "settle", "run_again"]
    reviewer: str
    at: datetime = Field(default_factory=_now)
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    """What the reviewer put in place of the model's arguments."""


class CallRecord(BaseModel):
    """All that a run knows about one call. It is stored, so its fields cannot change without a migration."""

    model_config = ConfigDict(defer_build=True)

    id: str
    """Ours, for `approve`, `reject` and `settle`. The model's id for the call is `tool_call.id`."""
    run_id: str
    """The run that made the call."""
    tool_call: ToolCall
    """The call, with its arguments as they were read: JSON that came inside a string has been decoded, and
    `before_call` has had its say."""
    state: CallState
    """A call waits for a person while it is `pending` or `unknown`."""
    created_at: datetime = Field(default_factory=_now)
    validated_arguments: dict[str, Any] | None = None
    """The plain values that the tool gets, as JSON, with those that defaults and validators made."""
    validated_edit: dict[str, Any] | None = None
    """The same for a reviewer's edit, once a resume has validated it."""
    fingerprint: str = ""
    """Equal for calls to one tool whose arguments mean the same."""
    idempotency_key: str = ""
    """The key that its tool gets, by which you can look for the call's effect elsewhere."""
    idempotent: bool = False
    """Whether its tool may safely run again with that key."""
    decisions: list[Decision] = Field(default_factory=list)
    """What reviewers have decided about it, oldest first."""
    result: ModelMessage | None = None
    """What the model is told, once the call is done."""
    may_have_run: bool = False
    """It timed out and could not be stopped."""
    was_stopped: bool = False
    """It timed out and was cancelled."""
    expires_at: datetime | None = None
    """When a `pending` call counts as rejected, under `ToolPolicy(approval_timeout=)`."""
    arguments_before_hooks: dict[str, Any] | None = None
    """What `before_call` was given, if `tool_call` has other arguments because of it."""
    was_entered: bool = False
    """Its tool has begun once, so any later entry must get the same arguments and key."""
    inner_runs: list[str] = Field(default_factory=list)
    """The runs inside its tool that it last paused for."""
    edited_before_hooks: bool = False
    """Those came from a reviewer's edit of an earlier call, which this one has replaced."""

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(with_newer_fields(self, state))

    @property
    def edited_arguments(self) -> dict[str, Any] | None:
        """What a reviewer put in place of the model's arguments, or `None`."""
        for decision in self.decisions:
            if decision.arguments is not None:
                return decision.arguments
        return None

    @property
    def final_arguments(self) -> dict[str, Any]:
        """The reviewer's, if there was an edit, or else the model's."""
        edited = self.edited_arguments
        return self.tool_call.arguments if edited is None else edited

    def answer(self, content: Any, *, is_error: bool) -> ModelMessage:
        """The `tool` message that would give the model `content` as this call's result."""
        return ModelMessage(role="tool", tool_call_id=self.tool_call.id, content=content, is_error=is_error)


class Intervention(CallRecord):
    """A call that needs a person: in state `pending` for approval, in state `unknown` to be settled.

    Example:
        ```python
        for waiting in runtime.pending():
            print(waiting.tool_call.name, waiting.validated_arguments)
            runtime.approve(waiting.id, reviewer="ada")
        ```
    """

    tenant: str | None = None
    """That of its run."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """That of its run's request."""
    outer_run_id: str | None = None
    """If its run began inside a tool, the outermost run, which is the one to resume."""
