"""A conversation as one visitor may see it, in the terms of neither protocol.

A turn is a user's message and its answer. An answer has a step for each reply of the model that shows
anything. What the visitor may not see is left out here, so that no protocol can let it through.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from praval._json import Json
from praval.durable import RunExport
from praval.models import ContentPart, Intervention, ModelMessage, ToolCall
from praval.run.state import RUN_STOPPED
from praval.ui.outputs import DID_NOT_SUCCEED, ShownOutput, is_in_reach, outputs_of
from praval.ui.visitors import Visitor

TurnStatus = Literal["running", "paused", "finished", "cancelled", "failed"]

WAITS_FOR_ANOTHER = "This call waits for someone else."


class ShownApproval(NamedTuple):
    id: str
    approved: bool | None = None
    """It is `None` while the call waits."""
    may_approve: bool = False
    expires_at: datetime | None = None
    edit: Json | None = None
    """The arguments that a reviewer put in place of the model's."""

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
_UNSUCCESSFUL = ShownResult("failed", DID_NOT_SUCCEED)


@dataclass
class ShownCall:
    turn_id: str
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

    def take_decision(self, approval: ShownApproval) -> None:
        self.approval = approval
        if approval.edit is not None:
            self.arguments = approval.edit


@dataclass
class ShownStep:
    number: int
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    outputs: list[ShownOutput] = field(default_factory=list)
    """Hosted calls are among these, and never among `calls`, so nothing can wait for or decide one."""
    calls: list[ShownCall] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.reasoning or self.text or self.outputs or self.calls)


@dataclass
class ShownTurn:
    id: str
    """That of the user's message."""
    question: ModelMessage | None
    """A greeting has none."""
    status: TurnStatus = "running"
    steps: list[ShownStep] = field(default_factory=list)
    calls: dict[str, ShownCall] = field(default_factory=dict)

    def add_step(self) -> ShownStep:
        self.steps.append(ShownStep(len(self.steps) + 1))
        return self.steps[-1]

    def add_call(self, call_id: str, call: ToolCall) -> ShownCall:
        shown = ShownCall(self.id, call_id, call.name, call.arguments)
        self.steps[-1].calls.append(shown)
        self.calls[call_id] = shown
        return shown

    def open_calls(self) -> list[ShownCall]:
        return [call for call in self.calls.values() if call.result is None]

    def call_of(self, intervention: Intervention) -> ShownCall:
        """A call from a run inside a tool is in no step yet."""
        call_id = shown_id_of(intervention)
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
        if not told.is_error:
            return ShownResult("done", told.text if self.tool_results else None)
        if told.text == RUN_STOPPED:
            return UNFINISHED
        return ShownResult("failed", told.text) if self.tool_results else _UNSUCCESSFUL

    def add_steps(self, turn: ShownTurn, messages: Iterable[ModelMessage], run: RunExport | None) -> None:
        """Later user messages came from a reask or from `send`, and not from the visitor."""
        approvals = {} if run is None else approvals_in(run)
        for message in messages:
            if message.role == "assistant":
                self._add_reply(turn, message, approvals)
            elif message.role == "tool" and (call := turn.calls.get(message.tool_call_id or "")):
                # Without the log, any error may be a rejection that holds its reviewer's reason.
                is_in_doubt = message.is_error and run is None
                call.result = _UNSUCCESSFUL if is_in_doubt else self.result_for(call, message)

    def _add_reply(self, turn: ShownTurn, reply: ModelMessage, approvals: dict[str, ShownApproval]) -> None:
        reasoning = reply.reasoning if self.reasoning else ""
        outputs = outputs_of(reply, reply.text, with_results=self.tool_results)
        if not (reasoning or reply.text or outputs or reply.tool_calls):
            return
        step = turn.add_step()
        step.outputs = outputs
        if reasoning:
            step.reasoning.append(reasoning)
        if reply.text:
            step.text.append(reply.text)
        for call in reply.tool_calls:
            shown = turn.add_call(call.id, call)
            if call.id in approvals:
                shown.take_decision(approvals[call.id])


def shown_id_of(intervention: Intervention) -> str:
    """The model's id for a call from a run inside a tool may be that of an outer call too."""
    return intervention.tool_call.id if intervention.outer_run_id is None else intervention.id


def approvals_in(run: RunExport) -> dict[str, ShownApproval]:
    """The latest decision on each call, by the model's id for the call."""
    approvals: dict[str, ShownApproval] = {}
    edits: dict[str, Json] = {}
    for entry in run.timeline:
        if entry.tool_call is None or entry.call_id is None:
            continue
        name = entry.tool_call.id
        if entry.decision is not None:
            if entry.decision.arguments is not None:
                edits[name] = entry.decision.arguments
            approved = entry.decision.action != "reject"
            approvals[name] = ShownApproval(entry.call_id, approved, edit=edits.get(name))
        elif entry.call_state == "pending":  # A hook has changed its arguments, so it waits anew.
            approvals.pop(name, None)
    return approvals


def tells_of_a_decision(result: ModelMessage) -> bool:
    """The result of each call that was edited, was rejected or has expired begins with these words."""
    return result.text.startswith(("A reviewer ", "Nobody approved "))


def ended_calls_in(run: RunExport) -> set[str]:
    """The model's ids for the calls that have their result."""
    return {entry.tool_call.id for entry in run.timeline if entry.tool_call and entry.call_state == "done"}


def parts_of(message: ModelMessage) -> list[ContentPart]:
    """Those of a user's message. Media that a browser cannot fetch is only named."""
    if isinstance(message.content, str):
        return [ContentPart.from_text(message.content)]
    return [part if part.type == "text" or is_in_reach(part) else _named(part) for part in message.content]


def _named(media: ContentPart) -> ContentPart:
    return ContentPart.from_text(f"({media.filename or media.type})")
