"""Make each attempt wait for its quota, and teach the quota what the provider says about it."""

from praval.errors import InvalidRequestError, ProviderError, RateLimitError
from praval.models import Adapter, ModelRequest, Retry
from praval.policies.policy import Policy
from praval.policies.quota.quota import Quota, Ticket
from praval.providers.attempt import Items, Progress, Tally
from praval.providers.prepared import JobRequest, Prepared, TurnOptions
from praval.providers.timing import Deadline


class LimitsPolicy(Policy):
    """A quota with no `Limits` still learns a pace from 429s. `retry` says how long a pause may be."""

    def __init__(self, adapter: Adapter, quota: Quota, retry: Retry) -> None:
        super().__init__(adapter)
        self._quota = quota
        self._retry = retry

    def prepare(self, request: ModelRequest | JobRequest, options: TurnOptions) -> Prepared:
        prepared = self.adapter.prepare(request, options)
        if allowed := self._quota.tokens_per_minute:
            needed = prepared.input_tokens() + (prepared.output_limit() or 0)
            if needed > allowed:
                raise InvalidRequestError(
                    f"The request needs about {needed:,} tokens, and can never fit "
                    f"tokens_per_minute={allowed:,}. Shorten it, lower max_output_tokens or raise the limit."
                )
        return prepared

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        quota = self._quota
        ticket = quota.enter()
        tally = Tally()
        has_output = False
        try:
            if not quota.admit_at_once(ticket):
                await self._wait_in_line(ticket, prepared, deadline)
            items = self.adapter.send(prepared, deadline)
            try:
                async for item in items:
                    if isinstance(item, Progress):
                        tally.append(item)
                    elif not has_output:
                        has_output = True
                        quota.taken()
                    yield item
            finally:
                await items.aclose()
            if attempt := tally.leading():
                quota.answered(attempt.headers(), attempt.turn.usage)
        except RateLimitError as error:
            if attempt := tally.leading():
                # A hint too long to sit out fails this request, and should not stop every other one.
                is_bearable = (error.retry_after or 0) <= self._retry.max_wait
                hint = error.retry_after if is_bearable else None
                error.only_sets_pace = error.retryable and quota.refused(ticket, attempt.headers(), hint)
            raise
        finally:
            quota.leave(ticket, tally)

    async def wait_to_retry(self, seconds: float) -> None:
        """A caller that will be back still shares the quota, which is what makes the others' 429s free."""
        ticket = self._quota.enter()
        try:
            await self.adapter.wait_to_retry(seconds)
        finally:
            self._quota.leave(ticket, Tally())

    async def _wait_in_line(self, ticket: Ticket, prepared: Prepared, deadline: Deadline) -> None:
        quota = self._quota
        tokens = 0
        if quota.tokens_per_minute:
            tokens = prepared.input_tokens() + quota.likely_output(prepared.output_limit())
        try:
            await quota.admit(ticket, tokens, deadline, deadline.longest_wait(self._retry))
        except ProviderError as error:
            error.provider = self.name
            raise
