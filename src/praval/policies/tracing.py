"""Give each attempt a span. OpenTelemetry is imported only if somebody is listening."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, aclosing
from typing import Any, Protocol

from praval.models import Adapter, ModelResponse, Telemetry
from praval.models.interventions import CallRecord
from praval.policies.policy import Policy
from praval.providers.address import Address
from praval.providers.attempt import Items, Progress, Tally
from praval.providers.prepared import Prepared
from praval.providers.timing import Deadline

_NAMED_IN_THE_ENVIRONMENT = any(
    os.environ.get(name) for name in ("OTEL_PYTHON_TRACER_PROVIDER", "OTEL_PYTHON_METER_PROVIDER")
)
_GETTERS = (
    ("opentelemetry.trace", "get_tracer_provider"),
    ("opentelemetry.metrics", "get_meter_provider"),
)


class AttemptTrace(Protocol):
    """The span and the metrics of one attempt."""

    def saw_output(self) -> None: ...

    def note_request(self, sent: Prepared) -> None:
        """`sent` is what the provider got, which is known only once any wrapper has had its say."""

    def end(self, response: ModelResponse, error: BaseException | None) -> None:
        """`response` is the turn as far as it got. `error` is what ended it early, which may be a cancel."""


class RunTrace(Protocol):
    """The span of one run, under which its attempts and tools get theirs. telemetry.py implements it."""

    def start(self, run_id: str, agent: str | None) -> None: ...

    def end(self, response: ModelResponse | None, error: str | None) -> None: ...

    def begin_a_trace(self) -> None:
        """Before `start`: the run is no part of the caller's span."""

    def reference(self) -> list[str] | None:
        """What a resumed run needs to link back to this one."""

    def link_to(self, reference: list[str]) -> None: ...

    def attempt(self, prepared: Prepared, address: Address | None) -> AttemptTrace: ...

    def tool(self, record: CallRecord, outcomes: Sequence[Any]) -> AbstractContextManager[None]:
        """Put this around a call. By its end, `outcomes` holds the tool's `value` or `error`, if any."""


class TracingPolicy(Policy):
    """The spans are children of `trace`. None is ever made current, since that would last across a yield."""

    def __init__(self, adapter: Adapter, trace: RunTrace) -> None:
        super().__init__(adapter)
        self._trace = trace

    async def send(self, prepared: Prepared, deadline: Deadline) -> Items:
        endpoint = self.info.endpoint
        span = self._trace.attempt(prepared, endpoint.address if endpoint else None)
        tally = Tally()
        answer: ModelResponse | None = None
        try:
            async with aclosing(self.adapter.send(prepared, deadline)) as items:
                async for item in items:
                    if isinstance(item, Progress):
                        tally.append(item)
                    else:
                        span.saw_output()
                        if item[-1].type == "final":
                            answer = item[-1].response
                    yield item
        except BaseException as error:
            _end(span, tally, answer, error)
            raise
        _end(span, tally, answer, None)


def _end(span: AttemptTrace, tally: Tally, answer: ModelResponse | None, error: BaseException | None) -> None:
    attempt = tally.leading()
    sent = attempt.sent() if attempt else None
    if sent is not None:
        span.note_request(sent)
    span.end(answer or tally.unfinished(), error)


def trace_for(settings: Telemetry) -> RunTrace | None:
    """The trace of a run that begins now, or `None` if nobody would see it."""
    has_own_provider = settings.tracer_provider or settings.meter_provider
    if not (has_own_provider or _NAMED_IN_THE_ENVIRONMENT or has_global_provider()):
        return None
    from praval.policies.telemetry import OtelRunTrace  # It imports OpenTelemetry, which is optional.

    return OtelRunTrace(settings)


def has_global_provider() -> bool:
    """Whoever has set a provider has imported its module, so there is no need to import it here."""
    if "opentelemetry" not in sys.modules:
        return False
    for module, getter in _GETTERS:
        get = getattr(sys.modules.get(module), getter, None)
        if get is not None and "Proxy" not in type(get()).__name__:
            return True
    return False
