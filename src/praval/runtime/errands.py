"""Jobs that no provider bills: token counts, uploads, and the handling of batches."""

from dataclasses import replace
from typing import Any

from praval.models import Breaker, Retry
from praval.policies.breaker import Circuit
from praval.policies.route import Route, Setup
from praval.policies.tracing import trace_for
from praval.providers.attempt import Tally
from praval.providers.batches import BatchApi
from praval.providers.prepared import JobRequest
from praval.runtime.jobs import result_of
from praval.wire.codec import Job


class Errands:
    """They have the retries, timeouts, limits and spans of any job, and pass no budget and no ledger."""

    def __init__(self, setup: Setup, operation: str, retry: Retry | None = None) -> None:
        """`retry` stands in for the runtime's own."""
        first = replace(setup.routes[0], retry=retry or setup.routes[0].retry)
        # These endpoints say nothing of the health of chat, so its circuit is left out.
        self.route: Route = replace(first, adapter=first.adapter.for_jobs(None), circuit=Circuit(Breaker()))
        """The runtime's own model, without any wrapper. A fallback's count or file would be no use."""
        self._operation = operation
        self._stack = setup.stack_for_jobs(self.route, (), trace_for(setup.telemetry))

    async def run(self, job: Job) -> Any:
        return await result_of(self._stack, JobRequest(job, self._operation), Tally())


def batch_api_of(setup: Setup) -> BatchApi:
    """That of the runtime's own model. Raises `CapabilityError` if it has none, with no I/O."""
    retried = Errands(setup, "batch")
    unrepeated = Errands(setup, "batch", Retry(attempts=1))
    return BatchApi(setup.routes[0].adapter, retried.run, unrepeated.run)
