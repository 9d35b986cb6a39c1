"""Try again after a failure that may pass, for as long as no output has reached the caller."""

import logging
import random
from contextlib import closing
from dataclasses import replace

from praval.errors import AuthenticationError, PravalError, ProviderError, RateLimitError
from praval.models import Adapter, Retry, RetryEvent
from praval.policies.policy import Policy
from praval.providers.attempt import Items, Progress, is_output
from praval.providers.faults import STALE_CONNECTION
from praval.providers.key_function import KeyIssuer
from praval.providers.prepared import Prepared, RenewedKey
from praval.providers.timing import Deadline, Timer

log = logging.getLogger("praval")

MAX_STALE_CONNECTIONS = 20
"""Our own pools are emptied at the first. A caller's httpx client keeps this many by default."""
_MAX_PACING_REFUSALS = 50
_MAX_DOUBLINGS = 32


class RetryPolicy(Policy):
    """Backs off with jitter, honours the provider's wait hints, and keeps to the request's deadline."""

    def __init__(self, adapter: Adapter, retry: Retry) -> None:
        super().__init__(adapter)
        self._retry = retry

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        deadline.may_repeat = self._retry.attempts > 1
        failures: Failures | None = None
        next_request = prepared
        while True:
            has_output = False
            latest: Progress | None = None
            try:
                items = self.adapter.send(next_request, deadline)
                try:
                    async for item in items:
                        if isinstance(item, Progress):
                            latest = item
                        elif not has_output:
                            has_output = is_output(item)
                        yield item
                finally:
                    await items.aclose()
                return
            except ProviderError as error:
                if has_output and prepared.options.stream:
                    raise  # The caller would see the start of the answer twice.
                failures = failures or Failures(self._retry, deadline, self._key_issuer)
                if failures.calls_for_a_new_key(error):
                    next_request = await self._with_new_key(prepared, latest, error, deadline)
                    delay: float | None = 0.0
                else:
                    next_request = prepared
                    delay = failures.delay_after(error)
                if delay is None:
                    raise
                reason = str(error)
            log.info("Retrying %s in %.2f s after: %s", prepared.target, delay, reason)
            yield [RetryEvent("retry", failures.total + 1, delay, reason, self.name, self.model)]
            await self.adapter.wait_to_retry(delay)

    @property
    def _key_issuer(self) -> KeyIssuer | None:
        return self.info.endpoint.key_function if self.info.endpoint else None

    async def _with_new_key(
        self, prepared: Prepared, refused: Progress | None, refusal: ProviderError, deadline: Deadline
    ) -> Prepared:
        """Ask for a key once more. Without another key, this raises the `refusal`."""
        function = self._key_issuer
        attempt = refused.leading() if refused else None
        old = attempt.key_sent() if attempt else None
        if function is None or old is None:
            raise refusal
        try:
            with closing(Timer(deadline)) as timer:
                new = await function.ask_again(old, timer)
        except PravalError as error:
            outcome = f"Asking for another key failed. {error}"
        else:
            if new.identity != old.identity:
                return replace(prepared, options=replace(prepared.options, renewed=RenewedKey(function, new)))
            # It would be refused again, and some providers lock an account for that.
            outcome = f"{function.name} was asked again, and gave the same key."
        refusal.args = (f"{refusal} {outcome}",)
        raise refusal.with_traceback(None)


class Failures:
    """Counts the failures of one request, and says what wait each calls for."""

    def __init__(self, retry: Retry, deadline: Deadline, key_issuer: KeyIssuer | None) -> None:
        self._key_issuer = key_issuer
        self._retry = retry
        self._deadline = deadline
        self.total = 0
        self._counted = 0
        """Those that have used up one of `Retry.attempts`."""
        self._stale_connections = 0
        self._pacing_refusals = 0
        self._has_renewed_key = False

    def calls_for_a_new_key(self, error: ProviderError) -> bool:
        """Once for each request, and without using up one of `Retry.attempts`."""
        if self._key_issuer is None or self._has_renewed_key:
            return False
        if not isinstance(error, AuthenticationError) or not self._key_issuer.is_refused_by(error):
            return False
        self._has_renewed_key = True
        self.total += 1
        return True

    def delay_after(self, error: ProviderError) -> float | None:
        """How long to wait before another attempt, or `None` to give up."""
        retry = self._retry
        self.total += 1
        if retry.attempts > 1 and self._is_free(error):
            # The quota's line already spreads its callers out, and a new connection can be opened at once.
            backoff = 0.0
        else:
            self._counted += 1
            doublings = min(self._counted - 1, _MAX_DOUBLINGS)
            backoff = min(retry.initial_delay * 2**doublings, retry.max_delay)
        if not error.retryable or self._counted >= retry.attempts:
            return None

        seconds_left = self._deadline.seconds_left
        hint = error.retry_after
        if hint is None:
            delay = backoff * random.uniform(0.5, 1)
            return delay if delay < seconds_left else None
        if hint > self._deadline.longest_wait(retry) or hint >= seconds_left:
            error.args = (f"{error} It asks for a wait of {hint:g} s, more than Retry or Timeouts allow.",)
            return None
        # Callers that got the same hint should not all come back at the same instant.
        return hint + min(backoff * random.uniform(0, 0.25), (seconds_left - hint) / 2)

    def _is_free(self, error: ProviderError) -> bool:
        """A dead connection, and a 429 that only sets the pace, are no sign that a retry will fail."""
        if error.code == STALE_CONNECTION:
            self._stale_connections += 1
            return self._stale_connections <= MAX_STALE_CONNECTIONS
        if isinstance(error, RateLimitError) and error.only_sets_pace:
            self._pacing_refusals += 1
            return self._pacing_refusals <= _MAX_PACING_REFUSALS
        return False
