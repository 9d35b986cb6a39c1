"""Carry the sender's trace context to the handler."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from praval.reef.spore import Spore


def current_trace() -> dict[str, str] | None:
    trace = sys.modules.get("opentelemetry.trace")  # Whoever has made a span has imported it.
    if trace is None or not trace.get_current_span().get_span_context().is_valid:
        return None
    from opentelemetry import propagate

    carried: dict[str, str] = {}
    propagate.inject(carried)
    return carried


@contextmanager
def continuing_trace(spore: Spore) -> Iterator[None]:
    from opentelemetry import context, propagate

    token = context.attach(propagate.extract(spore.trace or {}))
    try:
        yield
    finally:
        context.detach(token)
