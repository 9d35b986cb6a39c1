"""`ModelRuntime`: the one way to ask a model. Its methods are in the `*_methods` files, by job."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Self, Unpack

from praval._background import SYNC_CALLS
from praval.approvals import Approvals
from praval.approvals.forwarding import HasApprovals
from praval.errors import ConfigurationError
from praval.models import (
    Adapter,
    Breaker,
    Budget,
    Compaction,
    Hooks,
    Limits,
    Price,
    RequestOptions,
    Retry,
    Telemetry,
    Timeouts,
    Usage,
)
from praval.profiles import Capabilities, Explanation, Profile
from praval.profiles.capabilities import DowngradeMode
from praval.runtime.assembly import Assembly
from praval.runtime.chat_methods import ChatMethods
from praval.runtime.job_methods import JobMethods
from praval.runtime.map_methods import MapMethods
from praval.runtime.resume_methods import ResumeMethods
from praval.runtime.runs import Prompt, Runs
from praval.tools import ToolPolicy
from praval.transport.clients import HttpClient


class ModelRuntime(MapMethods, ChatMethods, ResumeMethods, JobMethods, HasApprovals):
    """Asks one model, and runs the tools that it calls.

    Make it once and share it between tasks, threads and event loops. It opens nothing until it is used.
    Each method whose name begins with `a`, such as `ainvoke`, has a sync form without that letter.

    Args:
        model: `"provider:model"`, or an adapter object.
        base_url: The address, in place of the provider's usual one.
        api_key: The key, in place of the one in the provider's environment variable.
        headers: More HTTP headers for every request.
        capabilities: What the model can do, in place of what its profile says.
        downgrade: Whether to `"drop"` or `"emulate"` a setting that the model cannot take. By default such
            a request is refused.
        profiles: More profiles, each of which gives capabilities for some models.
        config: A TOML file of providers and profiles, in place of the user's own.
        retry: How often a failed request is sent again.
        timeouts: How long to wait for the provider.
        limits: A quota that requests wait for.
        fallbacks: The models to ask, in order, when this one is unavailable.
        breaker: When to skip a model that keeps failing.
        hedge_after: Send a second request if the first has given nothing after this many seconds.
        budget: What each run, or all of them, may spend.
        price: Your own rates, in place of the listed ones.
        telemetry: Where spans and metrics go.
        tool_policy: The rules for every tool, such as which need approval.
        store: Where paused runs are kept: the path of a SQLite file, or a PostgreSQL URL.
        http_client: An httpx or httpx2 `AsyncClient` to send through. You close it.
        hooks: They take part in every run, before those of an agent or a request.
        compaction: How to shorten a history that outgrows the context window. By default, none is.
        tenant: Whose runs these are. The runtime sees no other tenant's.

    Raises:
        ConfigurationError: The provider is unknown, or an option or the config file is wrong.

    Example:
        ```python
        runtime = ModelRuntime("openai:gpt-6.2-sol", retry=Retry(attempts=5))
        print(runtime.generate_text("Name a river."))
        ```
    """

    assembly: Assembly
    """The routes and their connections. It is for Praval's own modules, and is no part of the public API."""
    runs: Runs
    """Where runs begin. It is no part of the public API either."""

    def __init__(
        self,
        model: str | Adapter,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        capabilities: Mapping[str, Any] | Capabilities | None = None,
        downgrade: DowngradeMode | Sequence[DowngradeMode] | None = None,
        profiles: Sequence[Profile] = (),
        config: str | os.PathLike[str] | None = None,
        retry: Retry | None = None,
        timeouts: Timeouts | None = None,
        limits: Limits | None = None,
        fallbacks: Sequence[str | Adapter | ModelRuntime] = (),
        breaker: Breaker | None = None,
        hedge_after: float | None = None,
        budget: Budget | None = None,
        price: Price | None = None,
        telemetry: Telemetry | None = None,
        tool_policy: ToolPolicy | None = None,
        store: str | os.PathLike[str] | None = None,
        http_client: HttpClient | None = None,
        hooks: Iterable[Hooks] = (),
        compaction: Compaction | None = None,
        tenant: str | None = None,
    ) -> None:
        if tool_policy is not None and not isinstance(tool_policy, ToolPolicy):
            raise ConfigurationError(
                f"tool_policy must be a ToolPolicy(...), not {type(tool_policy).__name__}."
            )
        others = [fallbacks] if isinstance(fallbacks, str | ModelRuntime) else fallbacks
        self.approvals = Approvals(store, tenant=tenant)
        self.assembly = Assembly(
            model,
            self.approvals.location,
            base_url=base_url,
            api_key=api_key,
            headers=headers,
            capabilities=capabilities,
            downgrade=downgrade,
            profiles=profiles,
            config=config,
            retry=retry,
            timeouts=timeouts,
            limits=limits,
            breaker=breaker,
            hedge_after=hedge_after,
            budget=budget,
            price=price,
            telemetry=telemetry,
            http_client=http_client,
            fallbacks=[other.assembly if isinstance(other, ModelRuntime) else other for other in others],
        )
        self.runs = Runs(self.assembly, tool_policy or ToolPolicy(), hooks, compaction)

    def __repr__(self) -> str:
        return f"ModelRuntime({str(self.assembly.route.target)!r})"

    @property
    def capabilities(self) -> Capabilities:
        """What the model can do. `explain` also says where each value comes from."""
        return self.assembly.route.profile.capabilities

    @property
    def usage(self) -> Usage:
        """The tokens of every attempt that this runtime has made, with those on its fallbacks."""
        return self.assembly.setup.ledger.usage

    @property
    def cost(self) -> Decimal | None:
        """US dollars for every attempt that this runtime has made, or `None` if a price is unknown."""
        return self.assembly.setup.ledger.cost

    def explain(
        self, request: Prompt | None = None, *, stream: bool = False, **options: Unpack[RequestOptions]
    ) -> Explanation:
        """Say what the model can do, and what would become of a request. Nothing is sent.

        Args:
            request: What you would give to `invoke`. Without it, only the model is explained.
            stream: Judge the request as one for `stream`.
            **options: Fields of the request. `RequestOptions` describes each.

        Returns:
            Each capability with the layer that set it, the `problems` that would refuse the request, and
            the `downgrades` that would change it.

        Raises:
            InvalidRequestError: A field is unknown or has a wrong value, whatever the model.

        Example:
            ```python
            print(runtime.explain("Describe Paris.", response_schema=City).problems)
            ```
        """
        if request is None:
            return self.assembly.route.profile
        return self.runs.explain(request, options, stream=stream)

    async def aclose(self) -> None:
        """Close the connections, as leaving `async with` does. Any requests that still use them end.

        The runtime opens new ones if it is used again.

        Example:
            ```python
            await runtime.aclose()
            ```
        """
        await self.assembly.aclose()

    def close(self) -> None:
        """Close the connections, as leaving `with` does. Any requests that still use them end.

        The runtime opens new ones if it is used again.

        Example:
            ```python
            runtime.close()
            ```
        """
        if SYNC_CALLS.reachable:
            SYNC_CALLS.call(self.aclose)
        else:
            self.assembly.close_soon()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
