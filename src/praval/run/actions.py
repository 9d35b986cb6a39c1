"""What each action of a run does. This is where its I/O happens, and where its records are made."""

from contextlib import suppress
from typing import Any

import anyio

from praval._task_group import TaskGroup
from praval.errors import PravalError, ReaskLimitError, StoreError, ToolRoundLimitError
from praval.models import (
    ApprovalRequiredEvent,
    ModelEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    Reask,
    RetryEvent,
    Stop,
    ToolCall,
    ToolCallEvent,
)
from praval.models.interventions import CallRecord
from praval.run import answers, records, responses, writable
from praval.run.asking import Asking, without_output
from praval.run.inbox import Inbox
from praval.run.model_turns import Batches
from praval.run.open_run import OpenRun
from praval.run.planning import takes_more_messages
from praval.run.round import NOT_RUN, Round
from praval.run.state import TURN_WITHHELD, RunState, advance, advance_call, fold
from praval.tools.eager import EarlyCall
from praval.tools.executor import Executor
from praval.tools.results import Outcome


class Actions:
    """Those of one run. `group` is a task group of the caller's, for tools that run while we yield."""

    def __init__(self, run: OpenRun, inbox: Inbox, group: TaskGroup | None) -> None:
        self._run = run
        self._journal = run.journal
        self._inbox = inbox
        self._group = group
        self._asking = Asking(run, inbox, group)
        self._early: dict[str, EarlyCall] = {}
        self._parsed: tuple[ModelResponse, Any] | None = None
        """An answer with what `answers.parse` made of it, since a user's validators should run once."""

    @property
    def _executor(self) -> Executor:
        assert self._run.executor is not None
        return self._run.executor

    @property
    def _answer(self) -> ModelResponse:
        assert self._journal.state.answer is not None
        return self._journal.state.answer

    def note_news(self) -> None:
        """Write down the messages that were sent in, and what inner runs have used."""
        if self._run.nest is not None:
            self._run.nest.note_spent()
        for message in self._inbox.take():
            self._journal.note(records.MessageSent(message))

    def note_interruption(self) -> None:
        """The last action may have been ended from outside, in the middle of a turn."""
        self._asking.discard_eager_calls()
        if self._asking.is_asking:
            self._journal.note(self._asking.failed_turn())
            self._asking.is_asking = False

    def obstacle_to(self, message: ModelMessage) -> str | None:
        """Why the run's model cannot take a message. With a hook, that model is not known yet."""
        run = self._run
        if not message.media or run.hooks.before_step:
            return None
        alone = ModelRequest(messages=[message], capabilities=run.assignment.request.capabilities)
        review = run.turns.route.review(alone, stream=False)
        problems = [*review.invalid, *review.unsupported]
        return f"A message that was sent to the run is left out. {' '.join(problems)}" if problems else None

    async def deliver(self) -> list[ModelEvent]:
        self._journal.note(records.MessagesDelivered())
        await self._journal.save()
        self._run.turns.begin_afresh()
        return self._asking.take_closing_events()

    def ask_model(self) -> Batches:
        return self._asking.take_step()

    async def review(self) -> list[ModelEvent]:
        """Have `after_step` judge the answer."""
        await self._journal.save()  # A hook may take long, and a crash meanwhile must not lose the turn.
        answer = self._answer
        own_lists = {"tool_calls": list(answer.tool_calls), "messages": list(answer.messages)}
        shown = answer.model_copy(update={"run_id": self._run.id, **own_lists})
        if answer.finish_reason == "stop" and not answer.tool_calls:
            parsed = self._parse(answer)
            shown.parsed = None if isinstance(parsed, answers.Misfit) else parsed
        is_held = self._run.hooks.holds_output
        try:
            held_output = await self._asking.review(shown)
        except Stop as stop:
            if is_held:
                self._journal.note(records.AnswerDropped())
            self._journal.note(records.RunStopped(stop.reason))
            return []
        except Reask as reask:
            if self._run.turns.cache is not None:
                await self._run.turns.cache.withdraw_turn()
            if self._journal.state.reasks >= self._run.step.request.max_reasks:
                raise ReaskLimitError(
                    f"A hook refused the model's turn, and the run has no reask left: {reask.reason} "
                    "Raise max_reasks."
                ) from None
            told = f"{TURN_WITHHELD} {reask.reason}" if is_held else reask.reason
            self._run.turns.begin_afresh()
            return await self._reask(
                records.Reasked(ModelMessage(role="user", content=told), is_held), reask.reason
            )
        self._journal.note(records.AnswerAccepted())
        return held_output

    async def check_answer(self) -> list[ModelEvent]:
        """Finish the run, unless the answer does not fit the response schema."""
        parsed = self._parse(self._answer)
        if not isinstance(parsed, answers.Misfit):
            return await self.finish()
        if self._journal.state.reasks >= self._run.step.request.max_reasks:
            raise parsed.error()
        return await self._reask(records.Reasked(parsed.correction()), parsed.problem)

    def _parse(self, answer: ModelResponse) -> Any:
        output = self._run.step.output
        if output is None:
            return None
        if self._parsed is None or self._parsed[0] is not answer:
            judge = self._asking.judge
            parse = answers.parse if judge is None else judge.parse
            self._parsed = (answer, parse(answer, output))
        return self._parsed[1]

    async def _reask(self, record: records.Reasked, reason: str) -> list[ModelEvent]:
        answer = self._answer
        self._journal.note(record)
        await self._journal.save()
        next_attempt = self._journal.state.reasks + 1  # The first answer was no reask.
        reask = RetryEvent("reask", next_attempt, 0.0, reason, answer.provider, answer.model)
        return [*self._asking.take_closing_events(), reask]

    async def open_round(self) -> list[ModelEvent]:
        """Check each call of the answer. None of them runs yet, unless it was eager."""
        journal = self._journal
        tool_calls = self._answer.tool_calls
        self._early = {}
        if journal.is_claimed and self._executor.toolbox.asks_before_calls:
            await journal.save()  # As before a review.
        calls = [await self._checked(tool_call) for tool_call in tool_calls]
        if self._asking.eager:
            self._asking.eager.discard_untaken()
        journal.note(records.RoundOpened(calls))
        if journal.is_claimed:
            self._run.note_keys()
            # Unless a reader may hold us up in between, the first call's start saves the round with it.
            if self._run.turns.stream or not journal.state.calls_in("ready"):
                await journal.save()
        elif journal.state.listed and journal.state.stop_reason is None:
            # The run is going to pause. A store that does not work should fail before any tool runs.
            store = self._run.settings.store
            await store.call(lambda: store.open().prepare())
        announced = map(ToolCallEvent, tool_calls)
        return [*announced, *self._asking.take_closing_events(), *responses.results_among(calls)]

    async def _checked(self, tool_call: ToolCall) -> CallRecord:
        journal = self._journal
        toolbox = self._executor.toolbox
        early = self._asking.eager.take(tool_call) if self._asking.eager else None
        try:
            if early is not None:
                call = await early.as_checked()
                self._early[call.id] = early
                return call
            if journal.state.stop_reason is None:
                return await toolbox.triage(tool_call, is_stored=journal.is_claimed)
        except Stop as stop:
            journal.note_stop(stop.reason)
        return toolbox.refused(toolbox.draft_of(tool_call), NOT_RUN)

    async def refuse_round(self) -> list[ModelEvent]:
        raise ToolRoundLimitError(
            f"The model still calls tools after {self._journal.state.rounds} rounds; those calls did not "
            "run. Raise max_tool_rounds, or go on from `partial.messages`."
        )

    def run_calls(self) -> Batches:
        state = self._journal.state
        toolbox = self._executor.toolbox
        if toolbox.hooks.before_call and state.stop_reason is None:
            unguarded = [call for call in state.calls_in("ready") if toolbox.is_unguarded(call)]
            if unguarded:
                return self._guard_again(unguarded)
        assert self._run.nest is not None
        return Round(self._executor, self._run.nest, self._early).run(self._group)

    async def _guard_again(self, calls: list[CallRecord]) -> Batches:
        """All of them before any runs, since a voided approval pauses the round again."""
        journal = self._journal
        toolbox = self._executor.toolbox
        for call in calls:
            try:
                verdict = await toolbox.guard_again(call)
            except Stop as stop:
                journal.note_stop(stop.reason)
                return
            if isinstance(verdict, CallRecord):
                journal.note(records.CallReplaced(call.id, verdict))
            elif isinstance(verdict, Outcome):
                journal.note(records.CallFinished(call.id, toolbox.result_of(call, verdict)))
                await journal.save()
                yield responses.results_among([journal.state.calls[call.id]])
        self._run.note_keys()

    async def end_round(self) -> list[ModelEvent]:
        self._executor.toolbox.note_timeouts(self._journal.state.calls.values())
        if self._journal.is_claimed:
            self._run.note_keys()
        # It follows from the records before it, so it can wait for the next save.
        self._journal.note(records.RoundEnded())
        return []

    async def finish(self) -> list[ModelEvent]:
        journal = self._journal
        if not self._inbox.close_if_empty():
            if takes_more_messages(journal.state):
                return []  # One has just come, and keeps the run going.
            self._inbox.close()
            self.note_news()
        dropped = [] if journal.state.stop_reason is None else await self._dropping_waiting_calls()
        # The calls of a round have been announced already.
        hands_calls_over = journal.state.phase == "answered" and journal.state.stop_reason is None
        handed_over = self._answer.tool_calls if hands_calls_over else []
        calls = journal.state.calls
        if not await journal.finish(dropped):
            self._inbox.reopen()
            return []
        results = responses.results_among(advance_call(calls[record.call_id], record) for record in dropped)
        return [*results, *map(ToolCallEvent, handed_over), *self._asking.take_closing_events()]

    async def _dropping_waiting_calls(self) -> list[records.CallFinished | records.CallDropped]:
        journal = self._journal
        await journal.save()  # First the stop alone, which must hold even if a reviewer is faster than us.
        await journal.take_in_decisions()
        return responses.dropping(journal.state)

    async def pause(self) -> list[ModelEvent]:
        """Put the run in the store, where reviewers find the calls that wait for them."""
        run = self._run
        self._inbox.close()
        self.note_news()
        self._executor.toolbox.note_timeouts(self._journal.state.calls.values())
        if self._journal.is_claimed:
            run.note_keys()
            await self._journal.save()
        else:
            await run.add_to_store()
        return [ApprovalRequiredEvent(run.id, run.interventions())]

    def response(self) -> ModelResponse:
        """That of a run which has finished or paused."""
        run = self._run
        state = self._journal.state
        if state.phase != "finished":
            return responses.paused_response(state, run.id)
        if self._inbox.waiting:
            state = state._replace(sent=state.sent + self._inbox.waiting)
        if state.stop_reason is not None:
            target = run.turns.own.route.target
            return responses.stopped_response(state, run.id, target.provider, target.model)
        answer = self._answer
        parsed = None if answer.tool_calls else self._parse(answer)
        if isinstance(parsed, answers.Misfit):  # It finished in an earlier resume, with another type.
            raise parsed.error()
        return responses.response_of(state, run.id, answer, parsed=parsed)

    def partial(self) -> ModelResponse:
        """The run so far. It changes nothing, so it may be called at any moment and from any thread."""
        run = self._run
        state = self._journal.state
        if state.phase != "finished":
            state = fold(self._not_yet_noted(), state)
        turn = state.answer
        if turn is None and self._asking.is_asking:
            turn = self._asking.unfinished_turn()
            state = advance(state, records.TurnFailed(turn.attempts, turn.downgrades))
        elif turn is None:
            turn = ModelResponse(finish_reason="incomplete")
        elif run.hooks.holds_output and state.phase == "answered" and not state.is_accepted:
            turn = without_output(turn)
            state = advance(state, records.AnswerDropped())
        # Calls that a hook has yet to accept are not the caller's to run.
        is_unjudged = bool(run.hooks.after_step) and not state.is_accepted
        messages = responses.history_so_far(state, runs_calls=run.step.runs_calls or is_unjudged)
        return responses.response_of(state, run.id, turn, messages=messages)

    def _not_yet_noted(self) -> list[records.Record]:
        """What other tasks and threads have left for the run's own to write down."""
        spent = list(self._run.nest.spent) if self._run.nest else []
        return [*spent, *map(records.MessageSent, self._inbox.waiting)]

    async def close(self, error: Exception | None) -> None:
        """Stop what is still running, and give up the claim. What failed attempts have used is kept."""
        self._asking.discard_eager_calls()
        journal = self._journal
        leaves_orphans = self._run.would_leave_orphans
        if not (journal.is_claimed or leaves_orphans) and self._run.outer is None:
            return  # Nobody will go on from its log.
        last_records = [] if journal.state.phase == "finished" else self._not_yet_noted()
        if self._asking.is_asking:
            failed = self._asking.failed_turn()
            if failed.attempts or failed.downgrades:
                last_records.append(failed)
        if leaves_orphans:
            await self._store_as_ended(last_records, error)
            return
        if isinstance(error, PravalError) and self._is_stuck(error, fold(last_records, journal.state)):
            last_records.append(records.RunFailed(type(error).__name__))
            if self._run.outer is None:
                error.add_note(
                    f"{self._run.id} is marked as failed, and is now listed by `failed()`. Resume it with "
                    "other settings."
                )
        elif error is not None and self._must_tell_readers_of(error):
            last_records.append(records.RunFailed(type(error).__name__, may_pass=True))
        await journal.close(last_records)

    async def _store_as_ended(self, last_records: list[records.Record], error: Exception | None) -> None:
        """So that reviewers are no longer asked about the calls of its inner runs."""
        if self._journal.state.phase != "finished":
            last_records.append(records.RunFailed(type(error).__name__ if error else "Cancelled"))
        await self._journal.close(last_records)
        assignment = self._run.assignment
        assignment.request = writable.without_unstorable_metadata(assignment.request)
        with suppress(StoreError), anyio.CancelScope(shield=True):  # The run has its answer or its error.
            await self._run.add_to_store()

    def _must_tell_readers_of(self, error: Exception) -> bool:
        """They would otherwise wait for good. After an error of the store, a worker tries again."""
        is_open = self._journal.state.phase != "finished"
        return self._run.is_durable and is_open and not isinstance(error, StoreError)

    def _is_stuck(self, error: PravalError, state: RunState) -> bool:
        if state.phase == "finished":
            return False
        outer = self._run.outer
        if outer is not None and outer.state == "running":
            return True  # Its tool now deals with the error, so the next entry must meet it again.
        return answers.would_recur(error, state, has_fallen_back=self._asking.has_fallen_back)
