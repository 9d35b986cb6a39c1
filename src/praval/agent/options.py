"""The keywords of `Agent(...)`, as a type checker sees them."""

from __future__ import annotations

import os
from collections.abc import Sequence

from praval.models import Adapter, RequestOptions
from praval.models.options import TypedOptions
from praval.models.response import Parsed
from praval.profiles import Profile
from praval.runtime.model_runtime import ModelRuntime
from praval.runtime.options import RouteOptions
from praval.tools import ToolPolicy
from praval.transport.clients import HttpClient


class RuntimeOptions(RouteOptions, total=False):
    """The keywords of `ModelRuntime`, which a test holds this to. Some others are among a request's."""

    profiles: Sequence[Profile]
    config: str | os.PathLike[str] | None
    fallbacks: Sequence[str | Adapter | ModelRuntime]
    tool_policy: ToolPolicy | None
    store: str | os.PathLike[str] | None
    http_client: HttpClient | None
    tenant: str | None


class AgentOptions(RequestOptions, RuntimeOptions):
    """Request fields for every turn, and options for the runtime that the agent makes."""


class TypedAgentOptions(TypedOptions[Parsed], RuntimeOptions):
    """The same, with a `response_schema` that is a type."""
