"""Jobs that no provider bills: token counts and uploads."""

from dataclasses import replace
from typing import Any

from praval.models import Breaker
from praval.policies.breaker import Circuit
from praval.policies.route import Route, Setup
from praval.policies.tracing import trace_for
from praval.providers.attempt import Tally
from praval.providers.prepared import JobRequest
from praval.runtime.jobs import result_of
from praval.wire.codec import Job


class Errands:
    """They have the retries, timeouts, limits and spans of any job, and pass no budget and no ledger."""

    def __init__(self, setup: Setup, operation: str) -> None:
        first = setup.routes[0]
        # These endpoints say nothing of the health of chat, so its circuit is left out.
        self.route: Route = replace(first, adapter=first.adapter.for_jobs(None), circuit=Circuit(Breaker()))
        """The runtime's own model, without any wrapper. A fallback's count or file would be no use."""
        self._operation = operation
        self._stack = setup.stack_for_jobs(self.route, (), trace_for(setup.telemetry))

    async def run(self, job: Job) -> Any:
        return await result_of(self._stack, JobRequest(job, self._operation), Tally())
