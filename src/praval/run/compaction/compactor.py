"""Decides when a run is compacted, and does it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from praval.errors import ContextWindowError
from praval.models import (
    Compaction,
    CompactionEvent,
    Downgrade,
    ModelRequest,
    ModelResponse,
    RetryEvent,
    Usage,
)
from praval.models.compaction import Abridgement, Outline
from praval.models.lender import Lender
from praval.policies.route import Route
from praval.providers.attempt import Batch, downgrade_events
from praval.run import records
from praval.run.compaction import changes
from praval.run.compaction.gauge import Gauge
from praval.run.compaction.planning import Plan, Planner
from praval.run.compaction.signs import filled_the_window, was_cut_silently
from praval.run.compaction.sizes import estimate_of
from praval.run.compaction.summaries import Brief, Summariser, SummaryFailed, require_usable
from praval.run.compaction.view import forget, shown
from praval.run.compaction.windows import Window
from praval.run.journal import Journal
from praval.run.model_turns import Batches, ModelTurns

log = logging.getLogger("praval.compaction")

_MOST_OVERFLOWS_OF_A_STEP = 8
_MESSAGES_BEFORE_A_RETRY = 8
"""After a summary has failed. It doubles with each failure in a row."""
_LONGEST_WAIT = 256
_LARGEST_OVERESTIMATE = 1.5

_REPORTED = ("reason", "tokens_before", "tokens_after", "window", "cleared", "summarised", "cut")
"""Of a compaction's event, what the log keeps as it is. An error's text may quote a server."""

# The codes of the overflows that no server has reported.
_PROMPT_WAS_CUT = "prompt_cut_silently"
_ANSWER_WAS_CUT = "answer_filled_window"


class Compactor:
    """`side_turns` gives a way to ask the run's own model, or another, under the run's budgets and trace."""

    def __init__(
        self, settings: Compaction, journal: Journal, side_turns: Callable[[Lender | None], ModelTurns]
    ) -> None:
        self._settings = settings
        self._journal = journal
        self._side_turns = side_turns
        self._gauge = Gauge(settings.at, self._abridgement)
        self._request: ModelRequest | None = None
        """That of the current step, with the whole history."""
        self._overflows = 0
        """Of the current step."""

    @property
    def _abridgement(self) -> Abridgement:
        return self._journal.state.abridgement or Abridgement()

    async def before_step(self, request: ModelRequest, route: Route) -> Batches:
        """`request` has the whole history."""
        gauge = self._gauge
        in_view = shown(request, self._journal.state.abridgement)
        if self._request is None:
            if self._settings.model is not None:
                require_usable(self._side_turns(self._settings.model), request)
            self._recall_usage(in_view, route)
        self._request = request
        self._overflows = 0
        gauge.estimate = estimate_of(in_view)

        window = gauge.window_of(route, request)
        sizes = gauge.sizes_for(window)
        if sizes is None or gauge.estimate <= sizes.trigger:
            return
        planner = self._planner(request, window)
        # If the task alone seems too large, the provider has the last word, and no summary is paid for.
        if gauge.estimate <= planner.sizes.trigger or planner.fixed >= sizes.room:
            return
        if events := await self._carry_out(self._unforced_plan(planner), planner, route, "threshold"):
            yield events

    def after_step(
        self, answer: ModelResponse, sent: ModelRequest, route: Route, *, was_cut_by_own_limit: bool
    ) -> None:
        """Learn from an answer. Raises `ContextWindowError` if it shows that `sent` did not fit."""
        gauge = self._gauge
        request = self._request
        assert request is not None
        window = gauge.window_of(route, request)
        if was_cut_silently(sent, answer, route, gauge.measure):
            gauge.note_silent_cut(answer, window)
            problem = f"{route.target} read only {answer.usage.input_tokens:,} tokens of a longer prompt."
            raise _void(answer, problem, _PROMPT_WAS_CUT)
        gauge.note_answer(answer, window)
        ran_out = answer.finish_reason == "length" and not was_cut_by_own_limit
        if ran_out and filled_the_window(answer, route, window):
            window.learn(answer.usage.total_tokens)
            if self._overflows == 0 and self._could_shrink(request, window):
                problem = f"The context window of {route.target} filled up during its answer."
                raise _void(answer, problem, _ANSWER_WAS_CUT)
        # An agent's next turn begins from this. Every round's would only repeat the summary in the log.
        if not answer.tool_calls or not self._journal.state.messages:
            self._note()

    async def after_overflow(self, error: ContextWindowError, request: ModelRequest, route: Route) -> Batches:
        """Make the next try shorter, or raise `error`."""
        gauge = self._gauge
        window = gauge.window_of(route, request)
        self._request = request
        self._overflows += 1
        was_answered = error.code in (_PROMPT_WAS_CUT, _ANSWER_WAS_CUT)
        if not was_answered:
            gauge.note_refusal(error, window)
        self._note()
        attempts = self._journal.state.attempts
        # A server may also run out of room in the middle of a stream.
        broke_off = attempts and attempts[-1].outcome == "error" and attempts[-1].charged.output_tokens > 0
        if was_answered or broke_off:
            target = route.target
            yield [RetryEvent("reask", len(attempts) + 1, 0.0, str(error), target.provider, target.model)]

        planner = self._planner(request, window)
        is_hopeless = planner.fixed > planner.sizes.room * _LARGEST_OVERESTIMATE
        if is_hopeless or self._overflows > _MOST_OVERFLOWS_OF_A_STEP:
            raise _explained(error, planner, None)
        refused = gauge.estimate
        plan = planner.plan(self._abridgement.outline, must_shrink=True)
        if self._awaits_a_retry(planner) and planner.size_in(plan.outline) < min(refused, planner.sizes.room):
            plan = Plan(plan.outline)
        events = await self._carry_out(plan, planner, route, "overflow")
        if events:
            yield events
        # A prompt that left its answer too little room did fit, so at worst that answer comes again.
        if gauge.estimate >= refused and error.code != _ANSWER_WAS_CUT:
            failures = [event.error for event in events if event.type == "compaction"]
            raise _explained(error, planner, failures[0] if failures else None)

    def _recall_usage(self, in_view: ModelRequest, route: Route) -> None:
        """A resumed run has the usage of its last turn, whose prompt was all that came before that turn."""
        usage = self._journal.state.last_usage
        answers = [at for at, message in enumerate(in_view.messages) if message.role == "assistant"]
        if usage is not None and answers and not in_view.messages[answers[-1]].hosted_calls:
            prompt = in_view.model_copy(update={"messages": in_view.messages[: answers[-1]]})
            self._gauge.note_usage(usage, estimate_of(prompt), self._gauge.window_of(route, in_view))

    def _planner(self, request: ModelRequest, window: Window) -> Planner:
        sizes = self._gauge.sizes_for(window)
        assert sizes is not None
        return Planner(request, len(self._journal.state.messages), sizes)

    def _unforced_plan(self, planner: Planner) -> Plan:
        plan = planner.plan(self._abridgement.outline, must_shrink=False)
        return Plan(plan.outline) if self._awaits_a_retry(planner) else plan

    def _awaits_a_retry(self, planner: Planner) -> bool:
        """A summary has failed lately, so another is asked for only if nothing else will do."""
        abridgement = self._abridgement
        if abridgement.failures == 0:
            return False
        wait: int = min(_MESSAGES_BEFORE_A_RETRY * 2 ** (abridgement.failures - 1), _LONGEST_WAIT)
        return 0 <= len(planner.history) - abridgement.failed_at < wait

    def _could_shrink(self, request: ModelRequest, window: Window) -> bool:
        planner = self._planner(request, window)
        if self._gauge.estimate <= planner.sizes.target:
            return False  # It is the answer that is too long.
        return self._unforced_plan(planner) != Plan(self._abridgement.outline)

    async def _carry_out(
        self, plan: Plan, planner: Planner, route: Route, reason: Literal["threshold", "overflow"]
    ) -> Batch:
        gauge = self._gauge
        before = self._abridgement.outline
        if plan == Plan(before):
            return []
        assert self._request is not None
        window = gauge.window_of(route, self._request)
        tokens_before = gauge.scale.tokens(gauge.estimate)
        attempts_before = len(self._journal.state.attempts)
        cut_calls = changes.calls_cut(planner.history, before, plan.outline)
        downgrades = changes.downgrades_for(cut_calls, None)
        if plan.outline != before:
            self._show(plan.outline, planner, route, downgrades)
        failure = None
        if plan.summarise_to is not None:
            failure = await self._summarise(plan.summarise_to, before, planner, route)
        if failure is not None:
            downgrades += self._note_failure(failure, planner)

        after = self._abridgement.outline
        event = CompactionEvent(
            reason=reason,
            tokens_before=tokens_before,
            tokens_after=gauge.scale.tokens(gauge.estimate),
            window=window.tokens or 0,
            cleared=changes.count_cleared(planner.history, before, after),
            summarised=after.summarised - before.summarised,
            cut=cut_calls,
            summary=after.summary if after.summarised > before.summarised else None,
            usage=Usage.sum(attempt.usage for attempt in self._journal.state.attempts[attempts_before:]),
            error=failure,
        )
        report = {name: getattr(event, name) for name in _REPORTED} | {"usage": event.usage.model_dump()}
        self._journal.note(records.CompactionReported(report))
        await self._journal.save()
        log.info("Compacted a prompt from about %d tokens to %d.", tokens_before, event.tokens_after)
        for downgrade in downgrades:
            log.warning("Compaction: %r", downgrade.reason)  # It may quote a server.
        return [event, *downgrade_events(downgrades)]

    async def _summarise(self, end: int, as_seen: Outline, planner: Planner, route: Route) -> str | None:
        """Gives the reason if it fails. The pieces that were done by then stand."""
        gauge = self._gauge
        request = self._request
        assert request is not None
        brief = Brief(
            task="\n\n".join(planner.history[position].text for position in planner.task),
            size=gauge.scale.tokens(planner.summary_size),
            window=gauge.window_of(route, request).tokens or 0,
            slope=gauge.scale.slope,
            is_urgent=self._overflows > 0,
        )
        summariser = Summariser(self._side_turns, self._settings.model, request, gauge.windows, brief)
        passages = changes.passages_up_to(end, planner, as_seen)
        summary = as_seen.summary
        while passages:
            try:
                summary, reached = await summariser.extend(summary, passages)
            except SummaryFailed as failure:
                return str(failure)
            finally:
                if attempts := summariser.take_attempts():
                    self._journal.note(records.AttemptsAdded(attempts))
            if reached is not None:
                outline = self._abridgement.outline
                cuts = tuple(cut for cut in outline.cuts if cut.end > reached)
                kept = planner.kept_before(reached)
                outline = replace(outline, summary=summary, summarised=reached, kept=kept, cuts=cuts)
                self._show(outline, planner, route, [], failures=0)
                await self._journal.save()
        return None

    def _show(
        self, outline: Outline, planner: Planner, route: Route, downgrades: list[Downgrade], **fields: Any
    ) -> None:
        """Show the model this outline from now on."""
        before = self._abridgement.outline
        changes_the_past = (outline.summarised, outline.cleared) != (before.summarised, before.cleared)
        if changes_the_past and "bound_thinking" in route.profile.capabilities.history_rules:
            outline = replace(outline, unthought=len(planner.history))
        self._gauge.estimate = planner.size_in(outline)
        self._note(downgrades, outline=outline, **fields)
        forget(before)

    def _note_failure(self, failure: str, planner: Planner) -> list[Downgrade]:
        downgrades = changes.downgrades_for([], failure)
        self._note(downgrades, failures=self._abridgement.failures + 1, failed_at=len(planner.history))
        return downgrades

    def _note(self, downgrades: list[Downgrade] | None = None, **fields: Any) -> None:
        """Put the abridgement in the log, with these `fields` and with all that the gauge has learned."""
        windows = self._abridgement.windows | self._gauge.windows
        abridgement = replace(self._abridgement, windows=windows, measure=self._gauge.measure, **fields)
        self._journal.note(records.HistoryCompacted(abridgement, downgrades or []))


def _void(answer: ModelResponse, problem: str, code: str) -> ContextWindowError:
    error = ContextWindowError(problem, code=code)
    error.provider = answer.provider
    return error


def _explained(
    error: ContextWindowError, planner: Planner, summary_failure: str | None
) -> ContextWindowError:
    if summary_failure is not None:
        advice = f"Compaction could not summarise the old messages: {summary_failure}"
    elif planner.unanswered:
        advice = (
            "Compaction cannot make it fit, since it keeps the system text, the tools, the task and the "
            "messages that the model has yet to answer. Any that you sent into the run are in "
            "`partial.undelivered`. Shorten them, or use a model with a larger window."
        )
    else:
        advice = (
            "Compaction cannot make it fit, since it keeps the system text, the tools and the task. Shorten "
            "those, lower max_output_tokens, or use a model with a larger window."
        )
    error.args = (f"{str(error).rstrip('.')}. {advice}",)
    return error
