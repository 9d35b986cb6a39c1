"""Jobs that no provider bills: token counts, uploads, and the handling of batches."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from praval.models import Breaker, Retry
from praval.policies.breaker import Circuit
from praval.policies.retry import Failures
from praval.policies.route import Route, Setup
from praval.policies.tracing import trace_for
from praval.providers.adapter import BaseAdapter
from praval.providers.attempt import Tally
from praval.providers.batches import BatchApi
from praval.providers.files import Backoff
from praval.providers.prepared import JobRequest
from praval.providers.timing import Deadline
from praval.runtime.jobs import result_of
from praval.wire.codec import Job


class Errands:
    """They have the retries, timeouts, limits and spans of any job, and pass no budget and no ledger."""

    def __init__(self, setup: Setup, operation: str) -> None:
        first = setup.routes[0]
        # These endpoints say nothing of the health of chat, so its circuit is left out.
        self.route: Route = replace(first, adapter=first.adapter.for_jobs(None), circuit=Circuit(Breaker()))
        """The runtime's own model, without any wrapper. A fallback's count or file would be no use."""
        self._setup = setup
        self._operation = operation
        self._trace = trace_for(setup.telemetry)
        self._stack = setup.stack_for_jobs(self.route, (), self._trace)

    async def run(self, job: Job) -> Any:
        return await result_of(self._stack, JobRequest(job, self._operation), Tally())

    async def run_once(self, job: Job) -> Any:
        return await result_of(self._stack_without_retries, JobRequest(job, self._operation), Tally())

    def backoff(self) -> Backoff:
        return Failures(self.route.retry, Deadline(self.route.adapter.info.timeouts), None).delay_after

    @cached_property
    def _stack_without_retries(self) -> BaseAdapter:
        return self._setup.stack_for_jobs(replace(self.route, retry=Retry(attempts=1)), (), self._trace)


def batch_api_of(setup: Setup) -> BatchApi:
    """That of the runtime's own model. Raises `CapabilityError` if it has none, with no I/O."""
    return BatchApi(setup.routes[0].adapter, Errands(setup, "batch"))
