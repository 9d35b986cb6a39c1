"""The keywords of `Agent(...)`, as a type checker sees them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Generic

from typing_extensions import TypeForm

from praval.cache import Cache
from praval.models import Adapter
from praval.models.options import BaseOptions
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


class _OptionsButSchema(BaseOptions, RuntimeOptions, total=False):
    cache: Cache | bool | None
    """A `Cache` is the runtime's option, and a boolean the field of a request."""
    run_id: str | None
    """It must be `None`. It is here so that a dict of `RequestOptions` can be passed."""


class AgentOptions(_OptionsButSchema, total=False):
    """Request fields for every turn, and options for the runtime that the agent makes."""

    response_schema: TypeForm[Any] | Mapping[str, Any] | None


class TypedAgentOptions(_OptionsButSchema, Generic[Parsed]):
    """The same, with a `response_schema` that is a type."""

    response_schema: TypeForm[Parsed]
