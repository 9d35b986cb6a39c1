"""One model call: its attempts, the waits between them, hedging, and falling back to another model."""

import logging
import math
import random
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import TYPE_CHECKING, Literal

from praval._concurrency import current_loop, task_group
from praval.errors import PravalError, ProviderError
from praval.models import AttemptRecord, ModelEvent, Retry, RetryEvent
from praval.policies.one_try import Try, is_providers_fault
from praval.policies.quota.quota import Ticket
from praval.policies.route import Plan, Route, Setup
from praval.wire.turn import Turn

if TYPE_CHECKING:
    from praval.policies.telemetry import RunTrace

log = logging.getLogger("praval")

MAX_STALE_CONNECTIONS = 20
"""Our own pools are emptied at the first. A caller's httpx client keeps this many by default."""


class Attempts:
    """The model calls of one run. `visible` says that events reach the caller, and so may not be repeated."""

    turn: Turn | None = None
    """The latest attempt's turn, also while it is running."""
    plan: Plan
    """The plan in use, which a fallback replaces."""
    trace: "RunTrace | None" = None
    claim_id: Callable[[str], bool] | None = None
    """Given to each attempt's turn. An agent sets it."""

    def __init__(self, setup: Setup, *, visible: bool) -> None:
        self._setup, self._visible = setup, visible
        self._ended: list[AttemptRecord] = []
        self._running: Try | None = None
        self._requests = 0
        self.guard = setup.new_guard()

    def start_from(self, records: list[AttemptRecord]) -> None:
        self._ended, self._requests = list(records), len(records)
        if self.guard is not None:
            self.guard.start_from(records)

    @property
    def records(self) -> list[AttemptRecord]:
        """With the attempt that is running, as it would stand if it were cancelled now."""
        return [*self._ended, self._running.record("cancelled")] if self._running else list(self._ended)

    async def call(
        self, plan: Plan, plan_on: Callable[[Route], Plan] | None = None
    ) -> AsyncGenerator[list[ModelEvent], None]:
        """Yields events in batches. When it ends, `turn` is finished. `plan_on` allows a fallback."""
        loop, self.plan = current_loop(), plan
        fallbacks = _Fallbacks(self._setup, plan.route, plan_on) if plan_on else None
        if fallbacks and not plan.route.circuit.allows() and (other := fallbacks.next(last_resort=plan)):
            yield [self._fall_back(other, f"{plan.route.provider.target} has been failing, and is skipped.")]
        while True:
            plan = self.plan
            route = plan.route
            ticket = Ticket(plan.count_tokens)
            failures = 0
            stale_connections = 0
            deadline = loop.now() + (route.timeouts.total or math.inf)
            # With somewhere else to go, a long wait is not worth it.
            patience = route.retry.max_delay if fallbacks and fallbacks.remain else route.retry.max_wait
            try:
                while True:
                    this, error = Try(plan, ticket, loop, deadline, patience), None
                    try:
                        await self._begin(this)
                        if self._setup.hedge_after is not None and plan.call is not None:
                            this, hedged = await self._race(this, self._setup.hedge_after)
                            self._running, self.turn = this, this.turn
                            if hedged:
                                yield [_event("hedge", self._requests, 0.0, "No output yet.", plan)]
                        turn = this.turn
                        if turn.events:
                            yield this.take_events()
                        async for _ in this.steps:
                            if turn.events:
                                yield this.take_events()
                        this.outcome = "ok"
                    except PravalError as raised:
                        error = this.failed(raised)
                    finally:
                        await self._end(this)

                    repeatable = not (self._visible and (this.had_output or this.turn.events))
                    if error is None or not isinstance(error, ProviderError) or not repeatable:
                        break
                    # A 429 that only sets the pace, and a dead connection, are no sign that a retry will
                    # fail. They are free, unless the caller allows no second request at all.
                    is_free = this.only_paced
                    if this.met_stale_connection:
                        stale_connections += 1
                        is_free = stale_connections <= MAX_STALE_CONNECTIONS
                    if not is_free or route.retry.attempts == 1:
                        failures += 1
                    delay = _delay(error, failures, is_free, route.retry, patience, deadline - loop.now())
                    if delay is None:
                        break
                    log.info("Retrying %s in %.2f s after: %s", route.provider.target, delay, error)
                    yield [_event("retry", self._requests + 1, delay, str(error), plan)]
                    import anyio

                    await anyio.sleep(delay)
            finally:
                route.quota.callers.discard(ticket)

            if fallbacks and repeatable and is_providers_fault(error) and (other := fallbacks.next(error)):
                yield [self._fall_back(other, str(error))]
                continue
            this.turn.flush()
            if this.turn.events:
                yield this.take_events()
            if error is None:
                return
            for note in fallbacks.notes if fallbacks else ():
                error.add_note(note)
            raise error

    def _fall_back(self, plan: Plan, reason: str) -> RetryEvent:
        log.warning("Falling back to %s: %s", plan.route.provider.target, reason)
        self.plan = plan
        return _event("fallback", self._requests + 1, 0.0, reason, plan)

    async def _begin(self, this: Try, *, leading: bool = True) -> None:
        quota = this.plan.route.quota
        if not quota.admit_at_once(this.ticket):
            await quota.admit(this.ticket, this.loop, this.deadline, this.patience)
        if self.guard is not None:  # After the queue, since others have been spending meanwhile.
            self.guard.admit()
        self._requests += 1
        this.turn.claim_id = self.claim_id
        this.start(self.trace)
        if leading:
            self._running, self.turn = this, this.turn

    async def _end(self, this: Try) -> None:
        if self._running is this:
            self._running = None
        if (record := this.settle()) is not None:
            self._ended.append(record)
            self._setup.ledger.add(record)
            if self.guard is not None:
                self.guard.add(record)
            await this.steps.aclose()

    async def _race(self, first: Try, delay: float) -> tuple[Try, bool]:
        """Start a second attempt if the first is silent for `delay`. The first to have output goes on.

        Gives the winner, and whether there was a race. The race is over before anything is yielded.
        """
        import anyio

        second, winners = first.twin(), []

        async def run(this: Try) -> None:
            try:
                if this is second:
                    await anyio.sleep(delay)
                    await self._begin(this, leading=False)
                await this.until_output()
                winners.append(this)
            except PravalError as raised:
                this.failed(raised)
                other = second if this is first else first
                if other.started and other.error is None:
                    await self._end(this)
                    return
            group.cancel_scope.cancel()

        try:
            async with task_group() as group:
                group.start_soon(run, second)
                await run(first)
        except BaseException:
            winners.clear()
            raise
        finally:
            for loser in (first, second):
                if loser not in winners[:1] and (winners or loser is second):
                    await self._end(loser)
            first.plan.route.quota.callers.discard(second.ticket)
        if not winners:
            assert first.error is not None
            raise first.error
        return winners[0], second.started


class _Fallbacks:
    """The other models of a runtime, each validated against its own profile when its turn comes."""

    def __init__(self, setup: Setup, current: Route, plan_on: Callable[[Route], Plan]) -> None:
        self._setup, self._plan_on = setup, plan_on
        self._routes = [route for route in setup.routes if route is not current]
        self._skipped: list[Route] = []
        self.notes: list[str] = []

    @property
    def remain(self) -> bool:
        return bool(self._routes or self._skipped)

    def next(self, error: PravalError | None = None, *, last_resort: Plan | None = None) -> Plan | None:
        for route in self._candidates(may_be_failing=last_resort is None):
            try:
                plan = self._plan_on(route)
            except PravalError as refusal:
                log.warning("Cannot fall back to %s: %s", route.provider.target, refusal)
                self.notes.append(f"Not tried: {refusal}")
                continue
            if last_resort is not None:
                self._skipped.insert(0, last_resort.route)
            if error is not None:
                self.notes.append(f"Before that: {error}")
            return plan
        return None

    def _candidates(self, *, may_be_failing: bool) -> Iterator[Route]:
        """Those whose breaker is open come last: trying one is better than trying nothing."""
        while self._routes:
            route = self._routes.pop(0)
            if route.circuit.allows():
                yield route
            else:
                self._skipped.append(route)
        while may_be_failing and self._skipped:
            yield self._skipped.pop(0)


def _event(
    kind: Literal["retry", "fallback", "hedge"], number: int, delay: float, why: str, plan: Plan
) -> RetryEvent:
    target = plan.route.provider.target
    return RetryEvent(kind, number, delay, why, target.provider, target.model)


def _delay(
    error: ProviderError, failures: int, is_free: bool, retry: Retry, patience: float, time_left: float
) -> float | None:
    """How long to wait before another attempt, or `None` to give up."""
    if not error.retryable or failures >= retry.attempts:
        return None
    # The quota's line already spreads out callers whose 429 only set the pace, and a new connection can be
    # opened at once.
    backoff: float = (
        0.0 if is_free else min(retry.initial_delay * 2 ** min(failures - 1, 32), retry.max_delay)
    )
    hint = error.retry_after
    if hint is None:
        delay = backoff * random.uniform(0.5, 1)
        return delay if delay < time_left else None
    if hint > patience or hint >= time_left:
        error.args = (f"{error} It asks for a wait of {hint:g} s, more than Retry or Timeouts allow.",)
        return None
    # Callers that got the same hint should not all come back at the same instant.
    return hint + min(backoff * random.uniform(0, 0.25), (time_left - hint) / 2)
