"""The AG-UI protocol, version 1.0, which `HttpAgent` reads."""

from itertools import takewhile
from typing import Any

from praval._json import Json, dumps
from praval.agent import Agent
from praval.models import ContentPart
from praval.models.response import FinishReason
from praval.ui.chat_app import KEEP_ALIVE, MAX_BODY_BYTES, ChatApp, FrontEnd, Identify
from praval.ui.chats import Chat, Watch
from praval.ui.outputs import OUTPUT_KINDS, base64_of
from praval.ui.refusals import ShownFailure
from praval.ui.relay import TextKind
from praval.ui.shown import Disclosure, ShownCall, ShownStep, ShownTurn, parts_of
from praval.ui.submissions import (
    MOST_DECISIONS,
    MOST_PARTS,
    Submission,
    Verdict,
    attachment,
    checked_id,
    limited,
    malformed,
    question_of,
    text_part,
    verdict_of,
)
from praval.workers import Worker

__all__ = ["app"]

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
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
    """Make an ASGI app that serves an agent to an AG-UI client, with approvals as interrupts.

    Args:
        agent: An `Agent`, for which the app runs a worker in its lifespan, or a `Worker` of an agent,
            which you enter yourself.
        identify: A function, sync or async, from Starlette's request to a `Visitor`, or to `None` for 401.
        path: Where runs are posted. `{path}/{threadId}` gives a thread's messages, and
            `{path}/{threadId}/cancel` ends its turn.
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
        chat = ag_ui.app(agent, identify=lambda request: Visitor(request.session["user"]), path="/agent")
        ```
    """
    front_end = FrontEnd(
        read=_read,
        writer_for=_AgUiWriter,
        messages_of=_messages_of,
        has_stream_route=False,
        echoes_media=False,
        stream_headers={},
        closing=b"",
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
    thread_id = checked_id(body.get("threadId"), "`threadId`")
    checked_id(body.get("runId"), "`runId`")
    messages = body.get("messages")
    resume = body.get("resume") or []
    if not isinstance(messages, list) or not isinstance(resume, list):
        raise malformed("`messages` and `resume` must be lists.")
    verdicts = [_read_verdict(entry) for entry in limited(resume, MOST_DECISIONS, "decisions")]
    match messages:
        case [*_, {"role": "user", **message}]:
            question = question_of(message.get("id"), _read_content(message.get("content")))
            return Submission(thread_id, question, verdicts)
    # Each step before a pause has calls. Whatever else the client has of the answer, a snapshot replaces.
    steps = sum(bool(message.get("toolCalls")) for message in _answer_held(body))
    return Submission(thread_id, verdicts=verdicts, steps_held=steps)


def _answer_held(body: Json) -> list[Json]:
    """What follows the last user message in the client's copy of the thread."""
    messages = (message for message in reversed(body["messages"]) if isinstance(message, dict))
    return list(takewhile(lambda message: message.get("role") != "user", messages))


def _read_content(content: object) -> list[ContentPart]:
    if isinstance(content, str):
        return [text_part(content)]
    if not isinstance(content, list):
        raise malformed("A message's content must be text or a list of parts.")
    return [_read_part(part) for part in limited(content, MOST_PARTS, "parts")]


def _read_part(part: object) -> ContentPart:
    match part:
        case {"type": "text", "text": str(text)}:
            return text_part(text)
        case {"type": "image" | "audio" | "video" | "document", "source": dict(source), **rest}:
            metadata = rest.get("metadata")
            filename = metadata.get("filename") if isinstance(metadata, dict) else None
            return attachment(_url_of(source), source.get("mimeType"), filename)
    raise malformed("A message may have only text, images, audio, video and documents.")


def _url_of(source: Json) -> str | None:
    match source:
        case {"type": "data", "value": str(data)}:
            return f"data:;base64,{data}"
        case {"type": "url", "value": str(url)}:
            return url
    return None


def _read_verdict(entry: object) -> Verdict:
    match entry:
        case {"interruptId": interrupt_id, "status": "cancelled"}:
            return verdict_of(interrupt_id, False, None)._replace(is_dismissal=True)
        case {"interruptId": interrupt_id, "status": "resolved", "payload": dict(payload)}:
            # To pass over edited arguments would run a call that the visitor did not approve.
            if payload.keys() <= {"approved", "reason"}:
                return verdict_of(interrupt_id, payload.get("approved"), payload.get("reason"))
    raise malformed("An interrupt is cancelled, or resolved with a payload of only `approved` and `reason`.")


def _message_id(turn: ShownTurn, step: ShownStep, kind: TextKind = "text") -> str:
    return f"{turn.id}:{kind}:{step.number}"


def _call_id(call: ShownCall) -> str:
    """A client needs it to be unique in the thread, and a model may use its own again after a trim."""
    return f"{call.turn_id}:{call.id}"


def _result_id(turn: ShownTurn, call: ShownCall) -> str:
    return f"{turn.id}:result:{call.id}"


def _messages_of(turn: ShownTurn) -> list[Json]:
    messages: list[Json] = []
    if turn.question is not None:
        content = turn.question.content
        shown = content if isinstance(content, str) else list(map(_user_part, parts_of(turn.question)))
        messages.append({"id": turn.id, "role": "user", "content": shown})
    for step in turn.steps:
        if step.reasoning:
            messages.append(_reasoning_message(turn, step))
        reply = [_assistant_message(turn, step)] if step.text or step.calls else []
        activities = [{"id": id, "role": "activity", **fields} for id, fields in _activities(turn, step)]
        # As in a stream, where the activities come after the text and before the calls.
        messages += reply + activities if step.text else activities + reply
        ended = [call for call in step.calls if call.result is not None]
        messages += [{"id": _result_id(turn, call), **_result_fields(call)} for call in ended]
    return messages


def _activities(turn: ShownTurn, step: ShownStep) -> list[tuple[str, Json]]:
    """A client neither runs an activity, as it might a tool call, nor sends it back."""
    return [
        (f"{turn.id}:output:{step.number}:{place}", {"activityType": output.kind, "content": output.fields})
        for place, output in enumerate(step.outputs, 1)
    ]


def _user_part(part: ContentPart) -> Json:
    if part.text is not None:
        return {"type": "text", "text": part.text}
    if part.url is None:
        source = {"type": "data", "value": base64_of(part), "mimeType": part.mime_type}
    else:
        source = {"type": "url", "value": part.url}
    shown: Json = {"type": "document" if part.type == "file" else part.type, "source": source}
    if part.filename is not None:
        shown["metadata"] = {"filename": part.filename}
    return shown


def _reasoning_message(turn: ShownTurn, step: ShownStep) -> Json:
    return {
        "id": _message_id(turn, step, "reasoning"),
        "role": "reasoning",
        "content": "".join(step.reasoning),
    }


def _assistant_message(turn: ShownTurn, step: ShownStep) -> Json:
    message: Json = {"id": _message_id(turn, step), "role": "assistant"}
    if step.text:
        message["content"] = "".join(step.text)
    if step.calls:
        message["toolCalls"] = [
            {
                "id": _call_id(call),
                "type": "function",
                "function": {"name": call.name, "arguments": _written(call)},
            }
            for call in step.calls
        ]
    return message


def _written(call: ShownCall) -> str:
    return dumps(call.arguments).decode()


def _result_fields(call: ShownCall) -> Json:
    """The event for a result has no field for an error, so both it and the message use `metadata`."""
    assert call.result is not None
    return {
        "role": "tool",
        "toolCallId": _call_id(call),
        "content": call.result.text or "",
        "metadata": {"outcome": call.result.kind},
    }


class _AgUiWriter:
    """A `TurnWriter`. The protocol takes text back only by a snapshot of the whole thread."""

    def __init__(self, chat: Chat, watch: Watch, body: Json) -> None:
        self._chat = chat
        self._ids = {"threadId": body["threadId"], "runId": body["runId"]}
        held = _answer_held(body)
        self._needs_snapshot = bool(held) or not body["messages"]
        self._client_has_reasoning = any(message.get("role") == "reasoning" for message in held)
        self._open_text: tuple[TextKind, str] | None = None

    def began(self, turn: ShownTurn) -> list[Json]:
        return [{"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}]

    async def caught_up(self, turn: ShownTurn) -> list[Json]:
        if not self._needs_snapshot:
            return []
        return [await self._snapshot(turn, ShownStep(len(turn.steps) + 1))]

    async def step_withdrawn(self, turn: ShownTurn) -> list[Json]:
        return [await self._snapshot(turn, turn.steps[-1])]

    async def _snapshot(self, turn: ShownTurn, next_step: ShownStep) -> Json:
        turns = [earlier for earlier in await self._chat.history() if earlier.id != turn.id]
        messages = [message for each in [*turns, turn] for message in _messages_of(each)]
        # A client keeps all its reasoning unless a snapshot has some, so an empty message clears it.
        if self._client_has_reasoning and not any(message["role"] == "reasoning" for message in messages):
            messages.append(_reasoning_message(turn, next_step))
        # Without this, a client would keep void activities, or drop those of the page's own.
        metadata = {"@ag-ui/client": {"authoritativeActivityTypes": OUTPUT_KINDS}}
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages, "metadata": metadata}

    def step_began(self, turn: ShownTurn) -> list[Json]:
        return []

    def text_came(self, turn: ShownTurn, kind: TextKind, delta: str) -> list[Json]:
        events = []
        message_id = _message_id(turn, turn.steps[-1], kind)
        if self._open_text != (kind, message_id):
            events = [*self.text_ended(), *self._text_began(kind, message_id)]
        return [*events, {"type": f"{kind.upper()}_MESSAGE_CONTENT", "messageId": message_id, "delta": delta}]

    def _text_began(self, kind: TextKind, message_id: str) -> list[Json]:
        self._open_text = (kind, message_id)
        if kind == "text":
            return [{"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}]
        self._client_has_reasoning = True
        return [
            {"type": "REASONING_START", "messageId": message_id},
            {"type": "REASONING_MESSAGE_START", "messageId": message_id, "role": "reasoning"},
        ]

    def text_ended(self) -> list[Json]:
        if self._open_text is None:
            return []
        kind, message_id = self._open_text
        self._open_text = None
        types = ["TEXT_MESSAGE_END"] if kind == "text" else ["REASONING_MESSAGE_END", "REASONING_END"]
        return [{"type": type, "messageId": message_id} for type in types]

    def outputs_came(self, turn: ShownTurn) -> list[Json]:
        activities = _activities(turn, turn.steps[-1])
        return [{"type": "ACTIVITY_SNAPSHOT", "messageId": id, **fields} for id, fields in activities]

    def call_made(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        parent = _message_id(turn, turn.steps[-1])
        return [
            {
                "type": "TOOL_CALL_START",
                "toolCallId": _call_id(call),
                "toolCallName": call.name,
                "parentMessageId": parent,
            },
            {"type": "TOOL_CALL_ARGS", "toolCallId": _call_id(call), "delta": _written(call)},
            {"type": "TOOL_CALL_END", "toolCallId": _call_id(call)},
        ]

    def call_waits(self, call: ShownCall) -> list[Json]:
        # A client must answer every interrupt, so a call that it may not decide cannot be one.
        assert call.approval is not None
        if call.approval.may_approve:
            return []
        return [_custom("tool_waiting", call, **call.approval.details())]

    def call_decided(self, call: ShownCall) -> list[Json]:
        assert call.approval is not None
        return [_custom("tool_decided", call, approved=call.approval.approved)]

    async def call_edited(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        return [await self._snapshot(turn, turn.steps[-1])]

    def call_progressed(self, call: ShownCall, value: Any) -> list[Json]:
        return [_custom("tool_progress", call, value=value)]

    def call_ended(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        return [{"type": "TOOL_CALL_RESULT", "messageId": _result_id(turn, call), **_result_fields(call)}]

    def ended(self, turn: ShownTurn, reason: FinishReason) -> list[Json]:
        outcome: Json = {"type": "cancelled" if turn.status == "cancelled" else "success"}
        if turn.status == "paused":
            interrupts = [_interrupt(call) for call in turn.open_calls() if call.is_for_the_visitor]
            outcome = {"type": "interrupt", "interrupts": interrupts}
        return [
            {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "metadata": {"finishReason": reason}}
        ]

    def failed(self, turn: ShownTurn, failure: ShownFailure) -> list[Json]:
        return [{"type": "RUN_ERROR", "code": failure.code, "message": failure.message}]


def _custom(name: str, call: ShownCall, **fields: Any) -> Json:
    value = {"toolCallId": _call_id(call), "toolName": call.name, **fields}
    return {"type": "CUSTOM", "name": name, "value": value}


def _interrupt(call: ShownCall) -> Json:
    assert call.approval is not None
    interrupt = {
        "id": call.approval.id,
        "reason": "tool_call",
        "message": f"May {call.name} run?",
        "toolCallId": _call_id(call),
        "responseSchema": _DECISION_SCHEMA,
        "metadata": {"toolName": call.name, "arguments": call.arguments},
    }
    if call.approval.expires_at is not None:
        interrupt["expiresAt"] = call.approval.expires_at.isoformat()
    return interrupt
