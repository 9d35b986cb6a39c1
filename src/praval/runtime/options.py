"""The keywords of a runtime, as dicts that a type checker knows. `ModelRuntime` describes each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from praval.cache import Cache
from praval.models import Breaker, Budget, Limits, Price, Retry, Telemetry, Timeouts
from praval.profiles import Capabilities
from praval.profiles.capabilities import DowngradeMode
from praval.providers.access import AccessOptions


class RouteOptions(AccessOptions, total=False):
    """Those of `ModelOptions` that are not also fields of a request."""

    downgrade: DowngradeMode | Sequence[DowngradeMode] | None
    retry: Retry | None
    timeouts: Timeouts | None
    limits: Limits | None
    breaker: Breaker | None
    hedge_after: float | None
    budget: Budget | None
    price: Price | None
    telemetry: Telemetry | None


class ModelOptions(RouteOptions, total=False):
    """How to reach a model, and the policies around it."""

    capabilities: Mapping[str, Any] | Capabilities | None
    cache: Cache | None
