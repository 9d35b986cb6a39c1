"""The UI message stream of Vercel's AI SDK, which `useChat` reads."""

from typing import Any

from praval._json import Json
from praval.agent import Agent
from praval.models import ContentPart
from praval.models.response import FinishReason
from praval.ui.chat_app import KEEP_ALIVE, MAX_BODY_BYTES, ChatApp, FrontEnd, Identify
from praval.ui.chats import Watch
from praval.ui.outputs import file_fields
from praval.ui.refusals import ShownFailure
from praval.ui.relay import TextKind
from praval.ui.shown import (
    WAITS_FOR_ANOTHER,
    Disclosure,
    ShownCall,
    ShownStep,
    ShownTurn,
    parts_of,
    shown_id_of,
)
from praval.ui.submissions import (
    MOST_DECISIONS,
    MOST_PARTS,
    Submission,
    Verdict,
    attachment,
    checked_id,
    is_id,
    limited,
    malformed,
    question_of,
    text_part,
    verdict_of,
)
from praval.ui.vercel_outputs import output_chunks, output_parts
from praval.workers import Worker

__all__ = ["app"]

_FINISH_REASONS: dict[FinishReason, str] = {
    "stop": "stop",
    "length": "length",
    "refusal": "content-filter",
    "content_filter": "content-filter",
    "paused": "tool-calls",
}


def app(
    agent: Agent[Any] | Worker,
    *,
    identify: Identify,
    path: str = "/",
    tool_results: bool = False,
    reasoning: bool = False,
    tool_progress: bool = True,
    max_body_bytes: int = MAX_BODY_BYTES,
    keep_alive: float = KEEP_ALIVE,
) -> ChatApp:
    """Make an ASGI app that serves an agent to `useChat`, with approvals and reconnecting.

    Args:
        agent: An `Agent`, for which the app runs a worker in its lifespan, or a `Worker` of an agent,
            which you enter yourself.
        identify: A function, sync or async, from Starlette's request to a `Visitor`, or to `None` for 401.
        path: Where messages are posted. `{path}/{id}` gives a chat's messages, `{path}/{id}/stream`
            rejoins its turn, and `{path}/{id}/cancel` ends that.
        tool_results: Whether the browser sees the text of results and of tools' errors, and sources' quotes.
        reasoning: Whether it sees the model's reasoning.
        tool_progress: Whether it sees what tools give to `context.progress`.
        max_body_bytes: A larger request is refused.
        keep_alive: The seconds between the comments that keep an idle stream open.

    Returns:
        The app. If you mount it, give its `lifespan` to the parent.

    Raises:
        ConfigurationError: A setting is wrong, or the worker has no agent.

    Example:
        ```python
        chat = vercel.app(agent, identify=lambda request: Visitor(request.session["user"]), path="/api/chat")
        ```
    """
    front_end = FrontEnd(
        read=_read,
        writer_for=lambda chat, watch, body: _ChunkWriter(watch),
        messages_of=_messages_of,
        has_stream_route=True,
        echoes_media=True,
        stream_headers={"x-vercel-ai-ui-message-stream": "v1"},
        closing=b"data: [DONE]\n\n",
    )
    return ChatApp(
        front_end,
        agent,
        identify=identify,
        path=path,
        disclosure=Disclosure(tool_results, reasoning, tool_progress),
        max_body_bytes=max_body_bytes,
        keep_alive=keep_alive,
    )


def _read(body: Json) -> Submission:
    chat_id = checked_id(body.get("id"), "`id`, which names the chat,")
    # The SDK's own recipe for sending only the last message calls it `message`.
    match body.get("messages", [body.get("message")]):
        case [*_, {"role": "user", "parts": list(parts)} as message]:
            content = [_read_part(part) for part in limited(parts, MOST_PARTS, "parts")]
            is_regeneration = body.get("trigger") == "regenerate-message"
            return Submission(
                chat_id, question_of(message.get("id"), content), is_regeneration=is_regeneration
            )
        case [*_, {"role": "assistant", "parts": list(parts)}] if verdicts := _read_verdicts(parts):
            steps = sum(isinstance(part, dict) and part.get("type") == "step-start" for part in parts)
            return Submission(
                chat_id,
                verdicts=verdicts,
                steps_held=steps,
                waiting_held=_read_waiting(parts),
                adds_to_its_answer=True,
            )
        case [*_, {"role": "user"}]:
            raise malformed('A message needs `parts`, such as [{"type": "text", "text": "Hi"}].')
    raise malformed("The last of `messages` must be the user's, or an answer with a decision on a call.")


def _read_part(part: object) -> ContentPart:
    match part:
        case {"type": "text", "text": str(text)}:
            return text_part(text)
        case {"type": "file", **file}:
            return attachment(file.get("url"), file.get("mediaType"), file.get("filename"))
    raise malformed("A message may have only text and files.")


def _approvals_among(parts: list[Any], state: str) -> list[Json]:
    in_state = [part for part in parts if isinstance(part, dict) and part.get("state") == state]
    approvals = [part["approval"] for part in in_state if isinstance(part.get("approval"), dict)]
    return limited(approvals, MOST_DECISIONS, "decisions")


def _read_verdicts(parts: list[Any]) -> list[Verdict]:
    return [
        verdict_of(approval.get("id"), approval.get("approved"), approval.get("reason"))
        for approval in _approvals_among(parts, "approval-responded")
    ]


def _read_waiting(parts: list[Any]) -> list[str]:
    approvals = _approvals_among(parts, "approval-requested")
    return [approval["id"] for approval in approvals if is_id(approval.get("id"))]


def _answer_id(turn: ShownTurn) -> str:
    return f"{turn.id}:answer"


def _text_id(step: ShownStep, kind: TextKind) -> str:
    return f"{kind}:{step.number}"


def _messages_of(turn: ShownTurn) -> list[Json]:
    messages: list[Json] = []
    if turn.question is not None:
        parts = list(map(_user_part, parts_of(turn.question)))
        messages.append({"id": turn.id, "role": "user", "parts": parts})
    if turn.steps:
        parts = [part for step in turn.steps for part in _step_parts(step)]
        metadata = {"status": turn.status}
        messages.append({"id": _answer_id(turn), "role": "assistant", "metadata": metadata, "parts": parts})
    return messages


def _user_part(part: ContentPart) -> Json:
    if part.text is not None:
        return {"type": "text", "text": part.text}
    return {"type": "file", **file_fields(part)}


def _step_parts(step: ShownStep) -> list[Json]:
    parts: list[Json] = [{"type": "step-start"}]
    if step.reasoning:
        text = "".join(step.reasoning)
        parts.append({"type": "reasoning", "id": _text_id(step, "reasoning"), "text": text, "state": "done"})
    if step.text:
        parts.append({"type": "text", "text": "".join(step.text), "state": "done"})
    return parts + output_parts(step) + [_tool_part(call) for call in step.calls]


def _tool_part(call: ShownCall) -> Json:
    part: Json = {
        "type": f"tool-{call.name}",
        "toolCallId": call.id,
        "state": "input-available",
        "input": call.arguments,
        "providerExecuted": True,
    }
    approval = call.approval
    if approval is not None and approval.approved is None:
        part["state"] = "approval-requested"
        part["approval"] = {"id": approval.id, "descriptor": approval.details()}
        if not approval.may_approve:
            part["approval"]["requestReason"] = WAITS_FOR_ANOTHER
    elif approval is not None:
        part["state"] = "approval-responded"
        part["approval"] = {"id": approval.id, "approved": approval.approved}
    if call.result is not None:
        state, fields = _output_of(call)
        part.update(fields, state=state)
    return part


def _output_of(call: ShownCall) -> tuple[str, Json]:
    """The state of a call that has ended, and the fields that go with it."""
    assert call.result is not None
    if call.result.kind == "rejected":
        return "output-denied", {}
    if call.result.kind == "failed":
        return "output-error", {"errorText": call.result.text}
    return "output-available", {"output": call.result.text}


class _ChunkWriter:
    """A `TurnWriter`. After a decision the client adds to the message that it has."""

    def __init__(self, watch: Watch) -> None:
        self._open_text: tuple[TextKind, str] | None = None
        self._held = {shown_id_of(call): call.id for call in watch.calls_held}
        self._requested: dict[str, str] = {}
        """The approval that the client has for each call. It keeps only the latest."""

    def began(self, turn: ShownTurn) -> list[Json]:
        return [{"type": "start", "messageId": _answer_id(turn), "messageMetadata": {"status": turn.status}}]

    async def caught_up(self, turn: ShownTurn) -> list[Json]:
        # Others may have decided calls since the browser last heard, and it may never have seen those wait.
        self._requested = dict(self._held)
        chunks = []
        for call in turn.open_calls():
            if call.approval is not None:
                chunks += [] if call.approval.edit is None else await self.call_edited(turn, call)
                chunks += self.call_decided(call)
        return chunks

    def step_began(self, turn: ShownTurn) -> list[Json]:
        earlier: list[Json] = [{"type": "finish-step"}] if len(turn.steps) > 1 else []
        return [*earlier, {"type": "start-step"}]

    def text_came(self, turn: ShownTurn, kind: TextKind, delta: str) -> list[Json]:
        chunks = []
        text_id = _text_id(turn.steps[-1], kind)
        if self._open_text != (kind, text_id):
            chunks = [*self.text_ended(), {"type": f"{kind}-start", "id": text_id}]
            self._open_text = (kind, text_id)
        return [*chunks, {"type": f"{kind}-delta", "id": text_id, "delta": delta}]

    def text_ended(self) -> list[Json]:
        if self._open_text is None:
            return []
        kind, text_id = self._open_text
        self._open_text = None
        return [{"type": f"{kind}-end", "id": text_id}]

    def outputs_came(self, turn: ShownTurn) -> list[Json]:
        return output_chunks(turn.steps[-1])

    async def step_withdrawn(self, turn: ShownTurn) -> list[Json]:
        return [{"type": "reset-step"}]

    def call_made(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        return [_input_chunk(call)]

    def call_waits(self, call: ShownCall) -> list[Json]:
        assert call.approval is not None
        request = self._request(call) | {"approvalDescriptor": call.approval.details()}
        if call.approval.may_approve:
            return [_input_chunk(call), request]
        return [request | {"reason": WAITS_FOR_ANOTHER}]

    def call_decided(self, call: ShownCall) -> list[Json]:
        approval = call.approval
        assert approval is not None
        response = {
            "type": "tool-approval-response",
            "approvalId": approval.id,
            "approved": approval.approved,
        }
        if self._requested.get(call.id) == approval.id:
            return [response]
        # The client throws at a response whose request it has not seen.
        return [self._request(call) | {"approvalDescriptor": approval.details()}, response]

    async def call_edited(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        self._requested.pop(call.id, None)  # New input takes the client's call back to before its request.
        return [_input_chunk(call)]

    def _request(self, call: ShownCall) -> Json:
        assert call.approval is not None
        self._requested[call.id] = call.approval.id
        return {"type": "tool-approval-request", "approvalId": call.approval.id, "toolCallId": call.id}

    def call_progressed(self, call: ShownCall, value: Any) -> list[Json]:
        progress = {"toolCallId": call.id, "toolName": call.name, "value": value}
        return [{"type": "data-tool-progress", "id": call.id, "data": progress}]

    def call_ended(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        state, fields = _output_of(call)
        return [{"type": f"tool-{state}", "toolCallId": call.id, **fields}]

    def ended(self, turn: ShownTurn, reason: FinishReason) -> list[Json]:
        if turn.status == "cancelled":
            return [*_closing_chunks(turn), {"type": "abort"}]
        return [
            *_closing_chunks(turn),
            {"type": "finish", "finishReason": _FINISH_REASONS.get(reason, "other")},
        ]

    def failed(self, turn: ShownTurn, failure: ShownFailure) -> list[Json]:
        return [*_closing_chunks(turn), {"type": "error", "errorText": failure.message}]


def _input_chunk(call: ShownCall) -> Json:
    return {
        "type": "tool-input-available",
        "toolCallId": call.id,
        "toolName": call.name,
        "input": call.arguments,
        "providerExecuted": True,  # The page is not to run it.
    }


def _closing_chunks(turn: ShownTurn) -> list[Json]:
    last_step: list[Json] = [{"type": "finish-step"}] if turn.steps else []
    return [*last_step, {"type": "message-metadata", "messageMetadata": {"status": turn.status}}]
