"""One request to a provider, from its place in the quota to its entry in the ledger."""

import math
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Literal

from praval._concurrency import Loop
from praval.errors import (
    IncompleteStreamError,
    InvalidResponseError,
    PravalError,
    ProviderError,
    ProviderTimeoutError,
    ProviderUnavailableError,
    QuotaExceededError,
    RateLimitError,
)
from praval.models import AttemptRecord, ModelEvent, Usage
from praval.policies.quota.quota import Ticket
from praval.policies.route import Plan
from praval.providers.base import RUNTIME_CLOSED, STALE_CONNECTION, Waits
from praval.wire.turn import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from praval.policies.telemetry import AttemptTrace, RunTrace

_PROVIDERS_FAULTS = (
    ProviderUnavailableError,
    ProviderTimeoutError,
    RateLimitError,
    QuotaExceededError,
    IncompleteStreamError,
    InvalidResponseError,
)
_FEW_TOKENS = 16
"""An estimate this small is too rough to contradict a count."""
_NOTHING_BILLED_APART = {"billed_input_tokens": None, "billed_output_tokens": None}

Outcome = Literal["ok", "error", "cancelled"]


def is_providers_fault(error: PravalError | None) -> bool:
    """Another provider may well answer the same request, so the call falls back and the breaker counts."""
    if not isinstance(error, ProviderError) or error.code == RUNTIME_CLOSED:
        return False
    unexplained_in_a_good_reply = type(error) is ProviderError and error.status == 200
    return isinstance(error, _PROVIDERS_FAULTS) or error.retryable or unexplained_in_a_good_reply


class Try:
    steps: AsyncGenerator[None, None]
    outcome: Outcome = "cancelled"
    error: PravalError | None = None
    started = had_output = _settled = False
    only_paced = False
    """It got a 429 that only sets the pace."""
    _output_is_counted = False
    """The count of the output is final, although the turn's usage is not complete."""
    _trace: "AttemptTrace | None" = None

    def __init__(self, plan: Plan, ticket: Ticket, loop: Loop, deadline: float, patience: float) -> None:
        self.plan, self.ticket, self.loop = plan, ticket, loop
        self.deadline, self.patience = deadline, patience
        self.turn = plan.new_turn()

    def twin(self) -> "Try":
        return Try(self.plan, Ticket(self.plan.count_tokens), self.loop, self.deadline, self.patience)

    def start(self, trace: "RunTrace | None") -> None:
        """Its timers start here, after the queue."""
        self._waits = Waits(self.loop, self.plan.route.timeouts, self.deadline)
        self.steps = self.plan.attempt(self.turn, self._waits)
        self.started, self._started_at = True, self.loop.now()
        if trace is not None:
            self._trace = trace.attempt(self.plan)

    async def until_output(self) -> None:
        async for _ in self.steps:
            if self.turn.events:
                return

    def take_events(self) -> list[ModelEvent]:
        if not self.had_output:
            self.had_output = True
            self._waits.saw_output()
            self.plan.route.quota.taken()
            if self._trace is not None:
                self._trace.first_output()
        events, self.turn.events = self.turn.events, []
        return events

    def failed(self, error: PravalError) -> PravalError:
        route = self.plan.route
        if error is self.error:
            return route.provider.secrets.clean(error)
        self.outcome, self.error = "error", route.provider.secrets.clean(error)
        if isinstance(error, ProviderError):
            error.provider = self.turn.provider
        if self.started and isinstance(error, RateLimitError):
            # A hint too long to sit out fails this call, and should not stop every other one.
            hint = error.retry_after if (error.retry_after or 0) <= route.retry.max_wait else None
            self.only_paced = error.retryable and route.quota.refused(self.ticket, self.turn, hint)
        elif self.started and is_providers_fault(error) and not self.met_stale_connection:
            route.circuit.failed()
        return error

    @property
    def met_stale_connection(self) -> bool:
        """It failed on a connection that had died in the pool, which says nothing about the provider."""
        return isinstance(self.error, ProviderError) and self.error.code == STALE_CONNECTION

    def settle(self) -> AttemptRecord | None:
        """End it, once. Gives its record if anything was sent."""
        route = self.plan.route
        if self._settled:
            return None
        self._settled = True
        if not self.started:
            route.quota.release(self.ticket, 0)
            return None
        self._waits.alarm.close()
        record = self.record(self.outcome)
        if self.outcome == "ok":
            route.circuit.succeeded()
            route.quota.answered(self.turn)
        route.quota.release(self.ticket, record.charged.total_tokens, record.usage.output_tokens)
        if self._trace is not None:
            self._trace.end(record, self.turn)
        return record

    def record(self, outcome: Outcome) -> AttemptRecord:
        usage = self.turn.usage
        if usage.complete and not (usage.input_tokens and usage.output_tokens):
            self._doubt_zero_counts()
        charged = usage if self.turn.usage.complete else self._estimate()
        error = type(self.error).__name__ if self.error else None
        return self.plan.record(self.turn, outcome, error, self.loop.now() - self._started_at, charged)

    def _doubt_zero_counts(self) -> None:
        """Some servers write zero for what they did not count, which would make that part seem free."""
        turn = self.turn
        usage = turn.usage
        if self.plan.call is None or turn.bill.passes:
            return
        lacks_input = not usage.input_tokens and self.plan.count_tokens()[0] > _FEW_TOKENS
        lacks_output = not usage.output_tokens and self._estimate_output() > _FEW_TOKENS
        if lacks_input or lacks_output or (turn.size and not usage.total_tokens):
            self._output_is_counted = usage.output_tokens > 0
            turn.usage = usage.model_copy(update={"complete": False})

    def _estimate_output(self) -> int:
        earlier = self.plan.call.earlier if self.plan.call else None
        written = self.turn.size - (earlier.size if earlier else 0)
        return math.ceil(written / BYTES_PER_TOKEN)

    def _estimate(self) -> Usage:
        """What was reported stands. The input and the output are each estimated if they were not."""
        turn = self.turn
        if self._was_never_served():
            return turn.usage
        outputs = turn.usage.output_tokens
        if not self._output_is_counted:
            outputs = max(outputs, self._estimate_output())
        inputs = (
            turn.usage.input_tokens or max(turn.reported_total - outputs, 0) or self.plan.count_tokens()[0]
        )
        estimates = {"input_tokens": inputs, "output_tokens": outputs}
        return turn.usage.model_copy(update=estimates | _NOTHING_BILLED_APART)

    def _was_never_served(self) -> bool:
        error = self.error
        if not isinstance(error, ProviderError):
            return error is not None
        was_rejected = (error.status or 0) >= 300 and not self.turn.size
        return was_rejected or error.code in ("connect", STALE_CONNECTION)
