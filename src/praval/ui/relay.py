"""Follows one turn's run, and has a protocol's writer say what has changed."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol

from praval._json import Json
from praval.durable import RunExport
from praval.errors import PravalError, StoreError
from praval.models import Intervention, ModelEvent, ModelMessage, ToolCall
from praval.models.response import FinishReason
from praval.ui.chats import Chat, Watch
from praval.ui.outputs import outputs_of
from praval.ui.refusals import ShownFailure, shown_failure
from praval.ui.shown import (
    UNFINISHED,
    ShownApproval,
    ShownCall,
    ShownTurn,
    approvals_in,
    ended_calls_in,
    tells_of_a_decision,
)
from praval.wire.extras import Extras

log = logging.getLogger("praval")

TextKind = Literal["text", "reasoning"]


class TurnWriter(Protocol):
    """Each method gives the protocol's events for a change that the turn already shows."""

    def began(self, turn: ShownTurn) -> list[Json]: ...

    async def caught_up(self, turn: ShownTurn) -> list[Json]:
        """The events so far were dropped, since the browser has those steps. From here on they are sent."""

    def step_began(self, turn: ShownTurn) -> list[Json]: ...

    def text_came(self, turn: ShownTurn, kind: TextKind, delta: str) -> list[Json]: ...

    def text_ended(self) -> list[Json]: ...

    def outputs_came(self, turn: ShownTurn) -> list[Json]:
        """The last step has got all its `outputs`."""

    async def step_withdrawn(self, turn: ShownTurn) -> list[Json]:
        """The last step is empty again, and the next reply goes into it."""

    def call_made(self, turn: ShownTurn, call: ShownCall) -> list[Json]: ...

    def call_waits(self, call: ShownCall) -> list[Json]: ...

    def call_decided(self, call: ShownCall) -> list[Json]: ...

    async def call_edited(self, turn: ShownTurn, call: ShownCall) -> list[Json]:
        """A reviewer has changed its arguments. `call_decided` follows."""

    def call_progressed(self, call: ShownCall, value: Any) -> list[Json]: ...

    def call_ended(self, turn: ShownTurn, call: ShownCall) -> list[Json]: ...

    def ended(self, turn: ShownTurn, reason: FinishReason) -> list[Json]: ...

    def failed(self, turn: ShownTurn, failure: ShownFailure) -> list[Json]: ...


class TurnRelay:
    """It reads the run from its start, so any process can serve any request of a conversation."""

    def __init__(self, chat: Chat, watch: Watch, writer: TurnWriter) -> None:
        self._chat = chat
        self._watch = watch
        self._writer = writer
        self._run_id = watch.run.info.id
        self._turn = chat.question_in(watch.run)
        self._unsent: list[Json] = []
        self._is_behind = True
        self._step_is_open = False
        self._has_latest_reply = False
        """Whether the last step is the model's latest reply. A reply that shows nothing has no step."""
        self._inner_calls: set[str] = set()
        self._extras = Extras()
        """Those of the latest reply. They wait for its end, since a source comes with all its citations."""
        self._note_decisions(watch.run)

    async def run(self, send: Callable[[list[Json]], Awaitable[None]]) -> None:
        await send(self._writer.began(self._turn))
        cursor = None
        while self._turn.status == "running":
            try:
                cursor = await self._follow_to_a_pause(cursor, send)
            except Exception as error:
                await self._fail(error)
        await send(self._unsent)

    async def _follow_to_a_pause(
        self, cursor: str | None, send: Callable[[list[Json]], Awaitable[None]]
    ) -> str | None:
        if self._watch.steps_held == 0:
            await self._catch_up()
        following = self._chat.runtime.afollow(self._run_id, after=cursor)
        while batch := await following.next_batch():
            for _, event in batch:
                await self._take(event)
            cursor = batch[-1][0]
            await send(self._unsent)
            self._unsent = []
        return cursor

    def _write(self, events: list[Json]) -> None:
        if not self._is_behind:
            self._unsent += events

    async def _take(self, event: ModelEvent) -> None:
        disclosure = self._chat.disclosure
        if event.type == "delta":
            self._add_text("text", event.delta)
        elif event.type == "reasoning_delta" and disclosure.reasoning:
            self._add_text("reasoning", event.delta)
        elif event.type == "reasoning_delta":
            self._has_latest_reply = self._step_is_open
        elif event.type == "hosted_call":
            self._extras.hosted_calls.append(event.hosted_call)
        elif event.type == "media":
            self._extras.media.append(event.media)
        elif event.type == "citation":
            self._extras.citations.append(event.citation)
        elif event.type == "unknown_content":
            self._extras.unknown_content.append(event.unknown_content)
        elif event.type == "tool_call":
            await self._add_call(event.tool_call)
        elif event.type == "usage":
            await self._end_reply()
        elif event.type == "retry" and event.kind == "reask":
            await self._withdraw()
        elif event.type == "tool_progress" and (call := self._turn.calls.get(event.tool_call.id)):
            await self._show_decisions()
            if disclosure.tool_progress:
                self._write(self._writer.call_progressed(call, event.value))
        elif event.type == "tool_result" and (call := self._turn.calls.get(event.tool_call.id)):
            told = ModelMessage(role="tool", content=event.content, is_error=event.is_error)
            await self._add_result(call, told)
        elif event.type == "approval_required":
            await self._show_pause(event.interventions)
        elif event.type == "final":
            await self._end(event.response.finish_reason)

    async def _catch_up(self) -> None:
        if not self._is_behind:
            return
        self._is_behind = False
        if self._turn.steps:
            for held in self._watch.calls_held:
                self._restore_inner_call(held)
        self._write(await self._writer.caught_up(self._turn))

    def _restore_inner_call(self, held: Intervention) -> None:
        """The browser shows it, but no event of the outer run names it."""
        if held.outer_run_id is None:
            return
        call = self._turn.call_of(held)
        self._inner_calls.add(call.id)
        if decision := _decision_on(held):
            call.take_decision(decision)

    def _open_step(self) -> None:
        if not self._step_is_open:
            self._step_is_open = True
            self._has_latest_reply = True
            self._turn.add_step()
            self._write(self._writer.step_began(self._turn))

    def _add_text(self, kind: TextKind, delta: str) -> None:
        if not delta:
            return
        self._open_step()
        step = self._turn.steps[-1]
        pieces = step.text if kind == "text" else step.reasoning
        pieces.append(delta)
        self._write(self._writer.text_came(self._turn, kind, delta))

    def _show_outputs(self) -> None:
        extras = self._extras
        if extras.is_empty:
            return
        self._extras = Extras()
        self._open_step()
        step = self._turn.steps[-1]
        step.outputs = outputs_of(extras, "".join(step.text), with_results=self._chat.disclosure.tool_results)
        self._write(self._writer.text_ended())
        self._write(self._writer.outputs_came(self._turn))

    async def _add_call(self, made: ToolCall) -> None:
        self._show_outputs()
        self._open_step()
        call = self._turn.add_call(made.id, made)
        self._write(self._writer.text_ended())
        self._write(self._writer.call_made(self._turn, call))
        await self._show_decision(call, self._approvals.get(call.id))

    async def _end_reply(self) -> None:
        self._show_outputs()
        self._write(self._writer.text_ended())
        self._has_latest_reply = self._step_is_open
        steps = self._turn.steps
        # One that was withdrawn stays open for the next reply that shows anything.
        self._step_is_open = self._step_is_open and steps[-1].is_empty
        # A browser goes on only from a pause, so the last step that it holds has calls.
        if steps and len(steps) >= self._watch.steps_held and steps[-1].calls:
            await self._catch_up()

    async def _withdraw(self) -> None:
        self._extras = Extras()
        if not self._has_latest_reply:
            return
        step = self._turn.steps[-1]
        for call in step.calls:
            del self._turn.calls[call.id]
        step.reasoning.clear()
        step.text.clear()
        step.outputs.clear()
        step.calls.clear()
        self._step_is_open = True
        self._write(self._writer.text_ended())
        if not self._is_behind:
            self._write(await self._writer.step_withdrawn(self._turn))

    async def _add_result(self, call: ShownCall, told: ModelMessage) -> None:
        self._has_latest_reply = False  # A reply whose calls have run stands.
        # A decision can come so soon that this reader never sees the pause.
        if tells_of_a_decision(told) and call.id not in self._calls_ended_when_noted:
            self._may_have_new_decisions = True
        await self._show_decisions()
        await self._show_inner_calls()
        self._end_call(call, told)

    def _end_call(self, call: ShownCall, told: ModelMessage | None) -> None:
        call.result = UNFINISHED if told is None else self._chat.disclosure.result_for(call, told)
        self._write(self._writer.call_ended(self._turn, call))

    def _note_decisions(self, run: RunExport) -> None:
        """No event tells of a decision, so they are read from the run's timeline."""
        self._approvals = approvals_in(run)
        self._calls_ended_when_noted = ended_calls_in(run)
        self._may_have_new_decisions = False

    async def _show_decisions(self) -> None:
        if self._may_have_new_decisions:
            self._note_decisions(await self._chat.runtime.aexport_run(self._run_id))
            for call in self._turn.open_calls():
                await self._show_decision(call, self._approvals.get(call.id))

    async def _show_decision(self, call: ShownCall, approval: ShownApproval | None) -> None:
        if approval is None or approval == call.approval:
            return
        call.take_decision(approval)
        if approval.edit is not None and not self._is_behind:
            self._write(await self._writer.call_edited(self._turn, call))
        self._write(self._writer.call_decided(call))

    async def _show_inner_calls(self) -> None:
        for call in self._turn.open_calls():
            if call.id in self._inner_calls:
                inner = await self._chat.runtime.aintervention(call.id)
                await self._show_decision(call, _decision_on(inner))
                if inner.result is not None:
                    self._end_call(call, inner.result)

    async def _show_pause(self, waiting: Sequence[Intervention]) -> None:
        await self._catch_up()
        await self._show_decisions()
        await self._show_inner_calls()
        for intervention in waiting:
            calls_before = len(self._turn.calls)
            call = self._turn.mark_waiting(intervention, self._chat.visitor)
            if len(self._turn.calls) > calls_before:
                self._inner_calls.add(call.id)
                self._write(self._writer.call_made(self._turn, call))
            self._write(self._writer.call_waits(call))
        self._may_have_new_decisions = True

    async def _end(self, reason: FinishReason) -> None:
        await self._catch_up()
        if reason == "paused":
            # A client sends nothing while a stream is open. If it has nothing to send, it may as well wait.
            if any(call.is_for_the_visitor for call in self._turn.open_calls()):
                self._turn.status = "paused"
                self._write(self._writer.ended(self._turn, reason))
            return
        await self._show_inner_calls()
        was_cancelled = reason == "stopped" and await self._chat.was_cancelled(self._run_id)
        self._turn.status = "cancelled" if was_cancelled else "finished"
        self._close_all()
        self._write(self._writer.ended(self._turn, reason))

    async def _fail(self, error: Exception) -> None:
        if isinstance(error, PravalError):
            log.info("The stream of the run %s has ended with %s.", self._run_id, type(error).__name__)
        else:
            log.error("The stream of the run %s has failed.", self._run_id, exc_info=error)
        if self._step_is_open:  # The reply was cut, or the run has not accepted it.
            with suppress(StoreError):
                await self._withdraw()
        self._turn.status = "failed"
        self._close_all()
        self._unsent += self._writer.failed(self._turn, shown_failure(error))

    def _close_all(self) -> None:
        """A client would show an open call as running for ever, or send its decision again and again."""
        self._write(self._writer.text_ended())
        for call in self._turn.open_calls():
            self._end_call(call, None)


def _decision_on(call: Intervention) -> ShownApproval | None:
    if not call.decisions:
        return None
    return ShownApproval(call.id, call.decisions[-1].action != "reject", edit=call.edited_arguments)
