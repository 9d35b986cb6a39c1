"""One model call: its attempts, and the waits between them."""

import logging
import math
import random
from collections.abc import AsyncGenerator

from praval._concurrency import current_loop
from praval.errors import PravalError, ProviderError
from praval.models import ModelEvent, Retry, RetryEvent, Usage
from praval.providers.base import Waits
from praval.providers.turn import Turn
from praval.runtime.route import Plan

log = logging.getLogger("praval")


class Attempts:
    """`visible` says that events reach the caller. After the first one, nothing is tried again."""

    def __init__(self, *, visible: bool) -> None:
        self.visible = visible
        self.turn: Turn | None = None
        """The latest attempt's turn, also while it is running."""
        self._usage: Usage | None = None
        self._counted: Turn | None = None

    @property
    def usage(self) -> Usage:
        """Of every attempt so far, with the one that is running."""
        usage = self._usage
        if self.turn is not None and self.turn is not self._counted:
            usage = self.turn.usage if usage is None else usage + self.turn.usage
        return Usage() if usage is None else usage

    def start_from(self, usage: Usage) -> None:
        self._usage = usage

    async def call(self, plan: Plan) -> AsyncGenerator[list[ModelEvent], None]:
        """Yields events in batches. When it ends, `turn` is finished."""
        route, loop = plan.route, current_loop()
        deadline = loop.now() + (route.timeouts.total or math.inf)
        number, delivered = 0, False
        while True:
            number += 1
            turn = self.turn = plan.new_turn()
            waits = Waits(loop, route.timeouts, deadline)
            steps, error, first = plan.attempt(turn, waits), None, True
            try:
                async for _ in steps:
                    if turn.events:
                        events, turn.events = turn.events, []
                        delivered = self.visible
                        if first:
                            first = False
                            waits.saw_output()
                        yield events
            except PravalError as raised:
                error = route.provider.secrets.clean(raised)
            finally:
                waits.alarm.close()
                self._usage, self._counted = self.usage, turn
                await steps.aclose()

            delay = None
            if isinstance(error, ProviderError):
                error.provider = turn.provider
                if not (delivered or (self.visible and turn.events)):
                    delay = _delay(error, number, route.retry, deadline - loop.now())
            if delay is None:
                turn.flush()
                if turn.events:
                    events, turn.events = turn.events, []
                    yield events
                if error is None:
                    return
                raise error
            log.info("Retrying %s in %.2f s after: %s", route.provider.target, delay, error)
            yield [RetryEvent("retry", number + 1, delay, str(error), turn.provider, turn.model)]
            import anyio

            await anyio.sleep(delay)


def _delay(error: ProviderError, failures: int, retry: Retry, time_left: float) -> float | None:
    """How long to wait before another attempt, or `None` to give up."""
    if not error.retryable or failures >= retry.attempts:
        return None
    backoff: float = min(retry.initial_delay * 2 ** min(failures - 1, 32), retry.max_delay)
    hint = error.retry_after
    if hint is None:
        delay = backoff * random.uniform(0.5, 1)
        return delay if delay < time_left else None
    if hint > retry.max_wait or hint >= time_left:
        error.args = (
            f"{error} It asks for a wait of {hint:g} s, more than Retry.max_wait or the deadline allows.",
        )
        return None
    # Callers that got the same hint should not all come back at the same instant.
    return hint + min(backoff * random.uniform(0, 0.25), (time_left - hint) / 2)
