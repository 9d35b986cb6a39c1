"""The keywords of `Agent(...)`, as a type checker sees them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from typing_extensions import TypedDict

from praval.models import Adapter, Breaker, Budget, Limits, Price, RequestOptions, Retry, Telemetry, Timeouts
from praval.models.options import TypedOptions
from praval.models.response import Parsed
from praval.profiles import Profile
from praval.profiles.capabilities import DowngradeMode
from praval.runtime.model_runtime import ModelRuntime
from praval.tools import ToolPolicy
from praval.transport.clients import HttpClient


class RuntimeOptions(TypedDict, total=False):
    """The keywords of `ModelRuntime`, which a test holds this to. Some others are among a request's."""

    base_url: str | None
    api_key: str | None
    headers: Mapping[str, str] | None
    downgrade: DowngradeMode | Sequence[DowngradeMode] | None
    profiles: Sequence[Profile]
    config: str | os.PathLike[str] | None
    retry: Retry | None
    timeouts: Timeouts | None
    limits: Limits | None
    fallbacks: Sequence[str | Adapter | ModelRuntime]
    breaker: Breaker | None
    hedge_after: float | None
    budget: Budget | None
    price: Price | None
    telemetry: Telemetry | None
    tool_policy: ToolPolicy | None
    store: str | os.PathLike[str] | None
    http_client: HttpClient | None
    tenant: str | None


class AgentOptions(RequestOptions, RuntimeOptions):
    """Request fields for every turn, and options for the runtime that the agent makes."""


class TypedAgentOptions(TypedOptions[Parsed], RuntimeOptions):
    """The same, with a `response_schema` that is a type."""
