"""Decide whether anyone is listening, without importing OpenTelemetry."""

import os
import sys
from typing import TYPE_CHECKING

from praval.models import Telemetry

if TYPE_CHECKING:
    from praval.policies.telemetry import RunTrace

_NAMED_IN_THE_ENVIRONMENT = any(
    os.environ.get(f"OTEL_PYTHON_{kind}_PROVIDER") for kind in ("TRACER", "METER")
)


def trace_for(settings: Telemetry) -> "RunTrace | None":
    if (
        settings.tracer_provider
        or settings.meter_provider
        or _NAMED_IN_THE_ENVIRONMENT
        or has_global_provider()
    ):
        from praval.policies.telemetry import RunTrace

        return RunTrace(settings)
    return None


def has_global_provider() -> bool:
    """Whoever sets a provider has imported its module."""
    for name, getter in (
        ("opentelemetry.trace", "get_tracer_provider"),
        ("opentelemetry.metrics", "get_meter_provider"),
    ):
        get = getattr(sys.modules.get(name), getter, None)
        if get is not None and "Proxy" not in type(get()).__name__:
            return True
    return False
