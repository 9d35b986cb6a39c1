"""`ModelRuntime`: the one way to ask a model. Its methods are in the `*_methods` files, by job."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any, NamedTuple, Self, Unpack

from praval._background import SYNC_CALLS
from praval.approvals import Approvals
from praval.approvals.forwarding import HasApprovals
from praval.cache import Cache
from praval.durable.methods import DurableMethods
from praval.errors import ConfigurationError
from praval.models import (
    Adapter,
    Breaker,
    Budget,
    Compaction,
    Limits,
    Price,
    RequestOptions,
    Retry,
    Telemetry,
    Timeouts,
    Usage,
)
from praval.models._validation import suggest
from praval.models.any_hooks import AnyHooks, checked_hooks
from praval.profiles import Capabilities, Explanation, Profile
from praval.profiles.capabilities import DowngradeMode
from praval.providers.access import ApiKey
from praval.providers.clouds.options import Cloud
from praval.providers.connecting import require_type
from praval.runtime.assembly import Assembly
from praval.runtime.budget_methods import BudgetMethods
from praval.runtime.chat_methods import ChatMethods
from praval.runtime.family import Family
from praval.runtime.job_methods import JobMethods
from praval.runtime.map_methods import MapMethods
from praval.runtime.options import ModelOptions
from praval.runtime.resume_methods import ResumeMethods
from praval.runtime.runs import Prompt, Runs
from praval.store.location import StoreLocation
from praval.tools import ToolPolicy
from praval.transport.clients import HttpClient

_FIXED_FOR_A_FAMILY = {
    "config": "the file is read once",
    "profiles": "pass capabilities= to say what a model can do",
    "http_client": "a derived runtime uses the connections of the first",
}


class DerivedOptions(ModelOptions, total=False):
    """The keywords of `ModelRuntime.with_options`. Each means what it does for `ModelRuntime`."""

    model: str | Adapter
    fallbacks: Sequence[str | Adapter | ModelRuntime]
    tool_policy: ToolPolicy | None
    store: str | os.PathLike[str] | None
    hooks: Iterable[AnyHooks]
    compaction: Compaction | None
    tenant: str | None


class RunRules(NamedTuple):
    """The options of a runtime that concern its runs, and not its model."""

    tool_policy: ToolPolicy | None
    hooks: tuple[AnyHooks, ...]
    compaction: Compaction | None


class ModelRuntime(
    MapMethods, ChatMethods, ResumeMethods, JobMethods, BudgetMethods, DurableMethods, HasApprovals
):
    """Asks one model, and runs the tools that it calls.

    Make it once and share it between tasks, threads and event loops. It opens nothing until it is used.
    Each method whose name begins with `a`, such as `ainvoke`, has a sync form without that letter.

    Args:
        model: `"provider:model"`, or an adapter object.
        base_url: The address, in place of the provider's usual one.
        api_key: The key, in place of the one in the provider's environment variable. It may be a function,
            sync or async, which is asked before each attempt.
        headers: More HTTP headers for every request.
        cloud: `AWS(...)`, `GoogleCloud(...)` or `Entra(...)`: the account and the place of a cloud's model,
            in place of those that the cloud's SDK would find.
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
        cache: A file of answers, from which an identical request is answered at no cost.
        tool_policy: The rules for every tool, such as which need approval.
        store: Where paused and durable runs are kept: the path of a SQLite file, or a PostgreSQL URL.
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
    run_rules: RunRules
    """What `with_options` starts from. Nor is this."""

    def __init__(
        self,
        model: str | Adapter,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        headers: Mapping[str, str] | None = None,
        cloud: Cloud | None = None,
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
        cache: Cache | None = None,
        tool_policy: ToolPolicy | None = None,
        store: str | os.PathLike[str] | None = None,
        http_client: HttpClient | None = None,
        hooks: Iterable[AnyHooks] = (),
        compaction: Compaction | None = None,
        tenant: str | None = None,
    ) -> None:
        options = ModelOptions(
            base_url=base_url,
            api_key=api_key,
            headers=headers,
            cloud=cloud,
            capabilities=capabilities,
            downgrade=downgrade,
            retry=retry,
            timeouts=timeouts,
            limits=limits,
            breaker=breaker,
            hedge_after=hedge_after,
            budget=budget,
            price=price,
            telemetry=telemetry,
            cache=cache,
        )
        family = Family(config, profiles, http_client)
        location = StoreLocation(store, tenant)
        assembly = Assembly.first(family, model, _assemblies_in(fallbacks), location, options)
        _equip(self, assembly, RunRules(tool_policy, _checked(hooks), compaction))

    def with_options(self, **options: Unpack[DerivedOptions]) -> Self:
        """A runtime like this one with some options changed, cheap enough to make for each request.

        It uses this runtime's connections, needs no closing, and counts in this runtime's `usage` and `cost`.
        The key, the headers and `cloud` do not follow it to another provider or `base_url`, and
        `capabilities` and `price` do not follow it to another model.

        Args:
            **options: `model`, and any option of `ModelRuntime` but `config`, `profiles` and `http_client`.
                One that is left out stays, and `None` gives its default. `hooks` are added to this
                runtime's, a `budget` replaces only that of the same scope, and any other option replaces.

        Returns:
            The new runtime. This one stays as it is.

        Raises:
            ConfigurationError: An option is unknown or wrong, or would leave this runtime's tenant.

        Example:
            ```python
            acme = runtime.with_options(tenant="acme", api_key=keys["acme"])
            print(acme.generate_text("Name a river."))
            ```
        """
        _require_derivable(options)
        rules = RunRules(
            options.pop("tool_policy", self.run_rules.tool_policy),
            (*self.run_rules.hooks, *_checked(options.pop("hooks", ()))),
            options.pop("compaction", self.run_rules.compaction),
        )
        model = options.pop("model", self.assembly.model)
        if isinstance(model, ModelRuntime) and model.assembly.family is self.assembly.family:
            raise ConfigurationError(
                "model= is a runtime that is related to this one, so each request would count twice. Pass "
                "'provider:model', or call with_options on that runtime."
            )
        fallbacks = _assemblies_in(options.pop("fallbacks")) if "fallbacks" in options else None
        store = self.assembly.store
        tenant = options.pop("tenant", store.tenant)
        if store.tenant is not None and tenant != store.tenant:
            raise ConfigurationError(
                "A runtime that has a tenant keeps it. Derive another's from the runtime that has none."
            )
        if "store" in options:
            store = StoreLocation(options.pop("store"), tenant)
        elif tenant != store.tenant:
            store = store.for_tenant(tenant)

        assembly = self.assembly.derived(model, fallbacks, store, options)
        other = copy.copy(self)
        _equip(other, assembly, rules)
        return other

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

        The runtime opens new ones if it is used again. One from `with_options` closes nothing: its
        connections are those of the first runtime.

        Example:
            ```python
            await runtime.aclose()
            ```
        """
        await self.assembly.aclose()

    def close(self) -> None:
        """Close the connections, as leaving `with` does. Any requests that still use them end.

        The runtime opens new ones if it is used again. One from `with_options` closes nothing: its
        connections are those of the first runtime.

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


def _equip(runtime: ModelRuntime, assembly: Assembly, rules: RunRules) -> None:
    """Set all the attributes of a runtime, whether it is new or derived."""
    require_type("tool_policy", rules.tool_policy, ToolPolicy)
    require_type("compaction", rules.compaction, Compaction)
    runtime.assembly = assembly
    runtime.run_rules = rules
    runtime.store_location = assembly.store
    runtime.approvals = Approvals.at(assembly.store)
    runtime.runs = Runs(assembly, rules.tool_policy or ToolPolicy(), rules.hooks, rules.compaction)


def _assemblies_in(fallbacks: Sequence[str | Adapter | ModelRuntime]) -> list[str | Adapter | Assembly]:
    others = [fallbacks] if isinstance(fallbacks, str | ModelRuntime) else fallbacks or ()
    if not isinstance(others, Iterable):
        raise ConfigurationError(
            f"fallbacks must be a list of models, such as ['ollama:qwen3'], not {type(others).__name__}."
        )
    return [other.assembly if isinstance(other, ModelRuntime) else other for other in others]


def _checked(hooks: Iterable[AnyHooks]) -> tuple[AnyHooks, ...]:
    try:
        return checked_hooks(hooks)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def _require_derivable(names: Iterable[str]) -> None:
    known = DerivedOptions.__optional_keys__
    for name in names:
        if name in known:
            continue
        if name in _FIXED_FOR_A_FAMILY:
            raise ConfigurationError(
                f"with_options cannot change {name}: {_FIXED_FOR_A_FAMILY[name]}. Or make a new ModelRuntime."
            )
        if name in RequestOptions.__optional_keys__:
            raise ConfigurationError(f"{name} is a field of a request. Pass it to the call, or to an Agent.")
        if name in {field.name for field in fields(Telemetry)}:
            raise ConfigurationError(f"{name} is a field of Telemetry. Pass telemetry=Telemetry({name}=...).")
        raise ConfigurationError(f"with_options has no option {name!r}. {suggest(name, sorted(known))}")
