"""A conversation as one visitor may see it, in the terms of neither protocol.

A turn is a user's message and its answer. An answer has a step for each reply of the model that shows
anything. What the visitor may not see is left out here, so that no protocol can let it through.
"""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from praval._json import Json
from praval.durable import RunExport
from praval.models import ContentPart, Intervention, ModelMessage, ToolCall
from praval.ui.visitors import Visitor

TurnStatus = Literal["running", "paused", "finished", "cancelled", "failed"]

WAITS_FOR_ANOTHER = "This call waits for someone else."


class ShownApproval(NamedTuple):
    id: str
    approved: bool | None = None
    """It is `None` while the call waits."""
    may_approve: bool = False
    expires_at: datetime | None = None

    def details(self) -> Json:
        details: Json = {"mayApprove": self.may_approve}
        if self.expires_at is not None:
            details["expiresAt"] = self.expires_at.isoformat()
        return details


class ShownResult(NamedTuple):
    kind: Literal["done", "failed", "rejected"]
    text: str | None
    """It is `None` for a result that is withheld. A call that did not succeed always has a sentence."""


UNFINISHED = ShownResult("failed", "The turn ended before this call did.")


@dataclass
class ShownCall:
    id: str
    name: str
    arguments: Json
    approval: ShownApproval | None = None
    result: ShownResult | None = None

    @property
    def is_for_the_visitor(self) -> bool:
        """Whether it waits for a decision that the visitor may make."""
        approval = self.approval
        return approval is not None and approval.approved is None and approval.may_approve

    def progress(self, value: Any) -> Json:
        return {"toolCallId": self.id, "toolName": self.name, "value": value}


@dataclass
class ShownStep:
    number: int
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[ShownCall] = field(default_factory=list)


@dataclass
class ShownTurn:
    id: str
    """That of the user's message."""
    question: ModelMessage
    status: TurnStatus = "running"
    steps: list[ShownStep] = field(default_factory=list)
    calls: dict[str, ShownCall] = field(default_factory=dict)

    def add_step(self) -> ShownStep:
        self.steps.append(ShownStep(len(self.steps) + 1))
        return self.steps[-1]

    def add_call(self, call_id: str, call: ToolCall) -> ShownCall:
        shown = ShownCall(call_id, call.name, call.arguments)
        self.steps[-1].calls.append(shown)
        self.calls[call_id] = shown
        return shown

    def open_calls(self) -> list[ShownCall]:
        return [call for call in self.calls.values() if call.result is None]

    def call_of(self, intervention: Intervention) -> ShownCall:
        """A call from a run inside a tool is in no step yet, and the model's id for it may be taken."""
        is_inner = intervention.outer_run_id is not None
        call_id = intervention.id if is_inner else intervention.tool_call.id
        return self.calls.get(call_id) or self.add_call(call_id, intervention.tool_call)

    def mark_waiting(self, intervention: Intervention, visitor: Visitor) -> ShownCall:
        call = self.call_of(intervention)
        may_approve = intervention.state == "pending" and call.name in visitor.may_approve
        call.approval = ShownApproval(intervention.id, None, may_approve, intervention.expires_at)
        if may_approve:
            # Hooks, defaults and validators may have changed what the model wrote, and this is what runs.
            call.arguments = intervention.validated_arguments or intervention.tool_call.arguments
        return call


@dataclass(frozen=True)
class Disclosure:
    """What the app lets a browser see, beyond text and calls."""

    tool_results: bool
    reasoning: bool
    tool_progress: bool

    def result_for(self, call: ShownCall, told: ModelMessage) -> ShownResult:
        if call.approval is not None and call.approval.approved is False:
            # A reviewer's reason is written for the model.
            return ShownResult("rejected", "This call was not approved, so it did not run.")
        if told.is_error:
            return ShownResult("failed", told.text if self.tool_results else "The tool failed.")
        return ShownResult("done", told.text if self.tool_results else None)

    def add_steps(
        self, turn: ShownTurn, messages: Iterable[ModelMessage], approvals: Mapping[str, ShownApproval]
    ) -> None:
        """Later user messages came from a reask or from `send`, and not from the visitor."""
        for message in messages:
            if message.role == "assistant":
                self._add_reply(turn, message, approvals)
            elif message.role == "tool" and (call := turn.calls.get(message.tool_call_id or "")):
                call.result = self.result_for(call, message)

    def _add_reply(
        self, turn: ShownTurn, reply: ModelMessage, approvals: Mapping[str, ShownApproval]
    ) -> None:
        reasoning = reply.reasoning if self.reasoning else ""
        if not (reasoning or reply.text or reply.tool_calls):
            return
        step = turn.add_step()
        if reasoning:
            step.reasoning.append(reasoning)
        if reply.text:
            step.text.append(reply.text)
        for call in reply.tool_calls:
            turn.add_call(call.id, call).approval = approvals.get(call.id)


def approvals_in(run: RunExport) -> dict[str, ShownApproval]:
    """The latest decision on each call, by the model's id for the call."""
    approvals = {}
    for entry in run.timeline:
        if entry.decision is not None and entry.tool_call is not None and entry.call_id is not None:
            approvals[entry.tool_call.id] = ShownApproval(entry.call_id, entry.decision.action != "reject")
    return approvals


def ended_calls_in(run: RunExport) -> set[str]:
    """The model's ids for the calls that have their result."""
    return {entry.tool_call.id for entry in run.timeline if entry.tool_call and entry.call_state == "done"}


def parts_of(message: ModelMessage) -> list[ContentPart]:
    if isinstance(message.content, str):
        return [ContentPart.from_text(message.content)]
    return message.content


def base64_of(part: ContentPart) -> str:
    return base64.b64encode(part.data or b"").decode()
