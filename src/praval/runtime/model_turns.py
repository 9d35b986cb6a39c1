"""The model's side of a run: one finished assistant turn at a time."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing

from praval.errors import ToolChoiceError
from praval.models import Downgrade, DowngradeEvent, ModelEvent, ModelRequest, ModelResponse, UsageEvent
from praval.providers.turn import Turn
from praval.runtime.attempts import Attempts, log
from praval.runtime.route import Plan, Route
from praval.runtime.structured import Output, Partials

MAX_CONTINUATIONS = 16
_SMALLEST_WINDOW = 256

Batches = AsyncGenerator[list[ModelEvent], None]


class ModelTurns:
    answer: ModelResponse
    closing_events: list[ModelEvent]
    """Those of the latest turn that follow its `tool_call` events."""
    prefer_stream = False
    """Stream on the wire even if the caller does not, so that eager tools can start early."""
    limited = False
    """What cut the latest turn, if anything did, was the caller's own output limit."""

    def __init__(self, route: Route, *, stream: bool) -> None:
        self._route, self.stream = route, stream
        self._planned: Plan | None = None
        self.attempts = Attempts(visible=stream)
        self.downgrades: list[Downgrade] = []

    def plan_for(self, request: ModelRequest, earlier: Turn | None = None) -> Plan:
        """Validate and encode the next turn's request, or raise."""
        plan = self._planned = self._route.plan(
            request, stream=self.stream, prefer_stream=self.prefer_stream, earlier=earlier
        )
        return plan

    def unfinished(self) -> ModelResponse:
        turn = self.attempts.turn
        return turn.response(failed=True) if turn else ModelResponse(finish_reason="incomplete")

    async def next(self, make_request: Callable[[], ModelRequest], output: Output | None) -> Batches:
        """When this ends, `answer` is a turn that finished and that keeps to the request's tool choice."""
        self.attempts.turn = None
        plan = self._planned or self.plan_for(make_request())
        partials = Partials(output) if output and self.stream else None
        if plan.downgrades and (changes := self._report(plan.downgrades)):
            yield changes
        legs = 0
        while True:
            self._planned = None
            async with aclosing(self.attempts.call(plan)) as call:
                async for events in call:
                    if partials:
                        partials.add_to(events)
                    yield events
            turn = self.attempts.turn
            assert turn is not None and plan.call is not None
            events = [UsageEvent(turn.usage, turn.provider, turn.model)] if turn.usage.total_tokens else []
            if not turn.continuation:
                break
            if (legs := legs + 1) > MAX_CONTINUATIONS:
                turn.finish = "other"
                break
            yield events
            plan = self.plan_for(make_request(), turn)

        self.answer, self.closing_events = turn.response(), events
        self.limited = met_limit(plan.call.request, self.answer)
        if (choice := plan.call.request.tool_choice) and choice != "auto":
            _require_choice(choice, self.answer)
        if turn.unstreamed:
            events += self._report(
                [Downgrade(setting="stream", action="emulate", reason="It did not stream.")]
            )
        if partials:
            partials.flush_to(events)

    def _report(self, changes: Iterable[Downgrade]) -> list[ModelEvent]:
        new = [change for change in changes if change not in self.downgrades]
        self.downgrades += new
        for change in new:
            log.info("Downgrade (%s %s): %s", change.action, change.setting, change.reason)
        return [DowngradeEvent(change.setting, change.action, change.reason) for change in new]


def met_limit(request: ModelRequest, answer: ModelResponse) -> bool:
    """Most providers say `length` for a full context window too. Stopping well short of the limit tells."""
    limit, usage = request.max_output_tokens, answer.usage
    if limit is None or "context" in (answer.raw_finish_reason or ""):
        return False
    return usage.total_tokens < _SMALLEST_WINDOW or usage.output_tokens >= limit * 0.9 - 8


def _require_choice(choice: str, answer: ModelResponse) -> None:
    called = [call.name for call in answer.tool_calls]
    kept = not called if choice == "none" else called and (choice == "required" or set(called) == {choice})
    if not kept and answer.finish_reason not in ("refusal", "content_filter"):
        did = f"called {', '.join(called)}" if called else f"made no call ({answer.finish_reason})"
        raise ToolChoiceError(
            f"tool_choice was {choice!r}, but {answer.provider}:{answer.model} {did}. "
            "Use a model and server that enforce it."
        )
