"""Carry the sender's trace context to the handler."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from praval.reef.spore import Spore


def current_trace() -> dict[str, str] | None:
    """The headers that name the current span, if there is one."""
    trace = sys.modules.get("opentelemetry.trace")  # Whoever has made a span has imported it.
    if trace is None or not trace.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry import propagate  # It is slow to import, and most programs never get here.

    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


def continuing_trace(spore: Spore) -> AbstractContextManager[None]:
    """The block in which the sender's span is current."""
    # Even with no trace to continue, the handler must leave the span that was current at `subscribe`.
    if spore.trace or current_trace():
        return _attached(spore.trace or {})
    return nullcontext()


@contextmanager
def _attached(headers: dict[str, str]) -> Iterator[None]:
    from opentelemetry import context, propagate  # It is slow to import.

    token = context.attach(propagate.extract(headers))
    try:
        yield
    finally:
        context.detach(token)
