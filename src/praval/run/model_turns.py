"""The model's side of a run: one finished assistant turn at a time."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from praval.errors import CapabilityError, RequestRejectedError, ToolChoiceError
from praval.models import (
    AttemptRecord,
    Downgrade,
    DowngradeEvent,
    FinalEvent,
    ModelEvent,
    ModelRequest,
    ModelResponse,
    UsageEvent,
)
from praval.policies.attempts import Attempts, log
from praval.policies.route import Plan, Route, Setup
from praval.profiles.signatures import stamped
from praval.run.repairs import Repairs
from praval.wire.turn import Turn

if TYPE_CHECKING:
    from praval.policies.telemetry import RunTrace

MAX_CONTINUATIONS = 16
_SMALLEST_WINDOW = 256

Batches = AsyncGenerator[list[ModelEvent], None]


class ModelTurns:
    def __init__(
        self,
        setup: Setup,
        *,
        stream: bool,
        prefer_stream: bool,
        trace: "RunTrace | None",
        claim_id: Callable[[str], bool] | None,
        routes: tuple[Route, ...] | None = None,
        current: Route | None = None,
        spent: Sequence[AttemptRecord] = (),
        downgrades: Sequence[Downgrade] = (),
        turns_taken: int = 0,
    ) -> None:
        self._setup = setup if routes is None else replace(setup, routes=routes)
        self.stream = stream
        self.prefer_stream = prefer_stream
        """Stream on the wire even if the caller does not, so that eager tools can start early."""
        self.routes = self._setup.routes
        self.route = current or self.routes[0]
        """A run stays with the model that last answered it, whose signatures its history holds."""
        self.was_cut_by_own_limit = False
        self._planned: tuple[ModelRequest, Plan] | None = None
        self.attempts = Attempts(self._setup, visible=stream)
        self.attempts.trace = trace
        self.attempts.claim_id = claim_id
        if spent:
            self.attempts.start_from(list(spent))
        self.downgrades = list(downgrades)
        self._earlier_attempts = len(spent)
        self._earlier_downgrades = len(downgrades)
        self._repairs = Repairs()
        self._has_tried_to_answer = False
        self._turns_taken = turns_taken

    def check(self, request: ModelRequest) -> None:
        """Validate and encode a request now, or raise."""
        self._planned = (request, self._plan(request, self.route))

    def _plan(self, request: ModelRequest, route: Route, earlier: Turn | None = None) -> Plan:
        if self._has_tried_to_answer and route.profile.capabilities.schema_blocks_tools:
            # It has had its chance to call tools, for which the schema's grammar has no room.
            request = request.model_copy(update={"tools": [], "tool_choice": None})
        request = self._repairs.applied_to(request)
        plan = route.plan(request, stream=self.stream, prefer_stream=self.prefer_stream, earlier=earlier)
        self._setup.require_price(plan)
        return plan

    def unfinished(self) -> ModelResponse:
        turn = self.attempts.turn
        return self._of_this_turn(
            turn.response(failed=True) if turn else ModelResponse(finish_reason="incomplete")
        )

    def _of_this_turn(self, response: ModelResponse) -> ModelResponse:
        response.attempts = self.attempts.records[self._earlier_attempts :]
        response.downgrades = self.downgrades[self._earlier_downgrades :]
        return response

    async def take(self, request: ModelRequest) -> Batches:
        """Ends with a turn that finished and that keeps to the request's tool choice."""
        self.attempts.turn = None
        attempts = self.attempts
        self._earlier_attempts = len(attempts.records)
        self._earlier_downgrades = len(self.downgrades)
        planned = self._planned
        self._planned = None
        plan = planned[1] if planned and planned[0] is request else self._plan(request, self.route)
        plan_on = partial(self._plan, request) if len(self._setup.routes) > 1 else None
        if plan.downgrades and (changes := self._report(plan.downgrades)):
            yield changes
        legs = 0
        while True:
            try:
                async with aclosing(attempts.call(plan, None if legs else plan_on)) as call:
                    async for events in call:
                        if attempts.plan is not plan:
                            plan, self.route = attempts.plan, attempts.plan.route
                            events += self._report(plan.downgrades)
                        yield events
            except (RequestRejectedError, CapabilityError) as refusal:
                has_output = attempts.turn is not None and attempts.turn.size > 0
                if has_output or (repair := self._repairs.add_for(refusal, request)) is None:
                    raise
                plan = self._plan(request, self.route)
                yield self._report([repair, *plan.downgrades])
                continue
            turn = self.attempts.turn
            assert turn is not None and plan.call is not None
            events = [UsageEvent(turn.usage, turn.provider, turn.model)] if turn.usage.total_tokens else []
            if not turn.continuation:
                break
            if (legs := legs + 1) > MAX_CONTINUATIONS:
                turn.finish = "other"
                break
            yield events
            plan = self._plan(request, self.route, turn)

        self.answer = turn.response()
        if self.answer.messages[0].provider_state:
            target = self.route.provider.target
            self.answer.messages = [
                stamped(
                    self.answer.messages[0],
                    plan.call.transcript,
                    plan.call.request,
                    target,
                    plan.call.capabilities,
                )
            ]
        self._turns_taken += 1
        # A first turn without calls may be "Let me look that up". Under the grammar it would invent the rest.
        self._has_tried_to_answer = self._turns_taken > 1 and not self.answer.tool_calls
        self.was_cut_by_own_limit = met_limit(plan.call.request, self.answer)
        if (choice := plan.call.request.tool_choice) and choice != "auto":
            _require_choice(choice, self.answer)
        if turn.unstreamed:
            events += self._report(
                [Downgrade(setting="stream", action="emulate", reason="It did not stream.")]
            )
        yield [*events, FinalEvent(self._of_this_turn(self.answer))]

    def _report(self, changes: Iterable[Downgrade]) -> list[ModelEvent]:
        known = set(self.downgrades)
        new = [change for change in dict.fromkeys(changes) if change not in known]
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
