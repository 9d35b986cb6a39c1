"""From the arguments of `ModelRuntime` and of `with_options` to a runtime's routes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from praval._concurrency import in_thread
from praval.cache import Cache
from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import Adapter, Breaker, Budget, Limits, Retry, Telemetry, Timeouts
from praval.models.settings import require_number
from praval.policies.route import Route, Setup
from praval.profiles.capabilities import Task
from praval.providers.access import Access, AccessOptions
from praval.providers.adapter import AdapterSettings
from praval.providers.connecting import override_from, require_type
from praval.providers.registry import require_provider
from praval.runtime.family import Binding, Family
from praval.runtime.jobs import Jobs, Options
from praval.runtime.options import ModelOptions
from praval.store.budgets import book_of
from praval.store.location import StoreLocation

Fallbacks = Sequence["str | Adapter | Assembly"]

_TYPES = {
    "retry": Retry,
    "timeouts": Timeouts,
    "limits": Limits,
    "breaker": Breaker,
    "budget": Budget,
    "telemetry": Telemetry,
    "cache": Cache,
}
_INHERITED_BY_FALLBACKS = {"downgrade", "retry", "timeouts", "breaker", "telemetry"}
_WIDEST_FIRST = ("tenant", "runtime", "run")
_USUAL_RETRY = Retry()
_USUAL_BREAKER = Breaker()
_USUAL_TELEMETRY = Telemetry()


class Assembly:
    """Makes a `Setup` from the arguments of a runtime.

    The first of a family closes the connections. One that is derived closes nothing, since it opens nothing.
    """

    def __init__(
        self,
        family: Family,
        binding: Binding,
        fallbacks: Sequence[Binding | Route],
        store: StoreLocation,
        options: ModelOptions,
        budgets: tuple[Budget, ...],
        parent: Setup | None = None,
        spares: Sequence[Route] | None = None,
    ) -> None:
        """`spares` has the routes of the `fallbacks`, if those of the `parent` still serve."""
        self.family = family
        self.store = store
        self.cache = options.get("cache")
        self._binding = binding
        self._fallbacks = fallbacks
        self._options = options
        self._telemetry = options.get("telemetry") or _USUAL_TELEMETRY
        self._is_first = parent is None
        override = override_from(options.get("capabilities"), options.get("downgrade"), options.get("price"))
        self.route = self._route(binding, override, options.get("limits"), is_fallback=False)
        routes = (self.route, *(self._fallback_routes() if spares is None else spares))
        if self.cache is not None:
            _require_no_runtime_as_adapter(routes)
        # A run inside a tool is kept in the outer run's store, but must spend where its other runs do.
        own_books = partial(book_of, store) if store.is_chosen else None
        self.setup = Setup(routes, budgets, options.get("hedge_after"), self._telemetry, parent, own_books)

    @classmethod
    def first(
        cls,
        family: Family,
        model: str | Adapter,
        fallbacks: Fallbacks,
        store: StoreLocation,
        options: ModelOptions,
    ) -> "Assembly":
        """The assembly for `ModelRuntime(...)`."""
        _require_types(options)
        binding = family.bind(model, Access(**_access_in(options)))
        budgets = _budgets_after(options, ())
        return cls(family, binding, _bound(family, fallbacks, budgets, binding), store, options, budgets)

    def derived(
        self, model: str | Adapter, fallbacks: Fallbacks | None, store: StoreLocation, changes: ModelOptions
    ) -> "Assembly":
        """The assembly for `with_options`. `fallbacks` is `None` if they stay."""
        _require_types(changes)
        options = self._options.copy()
        if not self._binding.is_named(model):
            options.update({"capabilities": None, "price": None})  # They describe the old model.
        options.update(changes)
        binding = self.family.rebind(self._binding, model, _access_in(changes))
        budgets = _budgets_after(changes, self.setup.budgets)
        bound = self._fallbacks
        if fallbacks is not None:
            bound = _bound(self.family, fallbacks, budgets, binding)
        elif "cloud" in changes or (binding.cloud and _access_in(changes)):
            bound = [_moved_with(binding, fallback, self.family) for fallback in bound]
        keeps_spares = bound is self._fallbacks and _INHERITED_BY_FALLBACKS.isdisjoint(changes)
        spares = self.setup.routes[1:] if keeps_spares else None
        return Assembly(self.family, binding, bound, store, options, budgets, self.setup, spares)

    @property
    def model(self) -> str | Adapter:
        """As it was given."""
        return self._binding.model

    async def aclose(self) -> None:
        if self._is_first:
            await self.family.clients.aclose()
            if self.cache is not None:
                await in_thread(self.cache.close)

    def close_soon(self) -> None:
        if self._is_first:
            self.family.clients.close_soon()
            if self.cache is not None:
                self.cache.close()

    def check_options(self, providers: Iterable[str]) -> None:
        """Refuse `provider_options` for a provider that does not exist."""
        for name in providers:
            if all(name != route.target.provider for route in self.setup.routes):
                require_provider(name, self.family.config, "provider_options", InvalidRequestError)

    def jobs(self, task: Task, model: str | None, options: Options) -> Jobs:
        """A chat model hands a job to the model that its profile names for that."""
        self.check_options(options or ())
        capabilities = self.route.profile.capabilities
        if model is None and task not in capabilities.tasks:
            usual = {"transcription": capabilities.transcription_model, "speech": capabilities.speech_model}
            model = usual.get(task)
        route = replace(self.route, adapter=self.route.adapter.for_jobs(model or None))
        return Jobs(self.setup, self.store, route, task, options)

    def _fallback_routes(self) -> list[Route]:
        # A runtime may be named twice, directly and as the fallback of another, and is tried once.
        spares: dict[object, Route] = {}
        for fallback in self._fallbacks:
            if isinstance(fallback, Binding):
                override = override_from(None, self._options.get("downgrade"), None)
                route = self._route(fallback, override, None, is_fallback=True)
            else:
                # It shares the quota, the circuit and the connections of the runtime that it comes from.
                settings = AdapterSettings(is_fallback=True, captures_wire=self._telemetry.capture_wire)
                route = replace(fallback, adapter=fallback.adapter.configured(settings))
            spares[route.circuit] = route
        return list(spares.values())

    def _route(
        self, binding: Binding, override: dict[str, Any], limits: Limits | None, *, is_fallback: bool
    ) -> Route:
        adapter = binding.adapter
        timeouts = self._options.get("timeouts")
        captures_wire = self._telemetry.capture_wire
        never_sends = self.cache is not None and self.cache.only
        if override or timeouts or captures_wire or never_sends:
            settings = AdapterSettings(
                (), override, timeouts, is_fallback, captures_wire=captures_wire, never_sends=never_sends
            )
            adapter = adapter.configured(settings)
        quota = self.family.quota(binding, limits, is_first=self._is_first)
        circuit = self.family.circuit(binding, self._options.get("breaker") or _USUAL_BREAKER)
        return Route(adapter, self._options.get("retry") or _USUAL_RETRY, quota, circuit)


def _budgets_after(changes: ModelOptions, budgets: tuple[Budget, ...]) -> tuple[Budget, ...]:
    """A budget replaces only that of its own scope, so a cap for one run never lifts a tenant's."""
    if "budget" not in changes:
        return budgets
    new = changes["budget"]
    if new is None:
        return ()
    by_scope: dict[str, Budget] = {budget.scope: budget for budget in (*budgets, new)}
    return tuple(by_scope[scope] for scope in _WIDEST_FIRST if scope in by_scope)


def _bound(
    family: Family, fallbacks: Fallbacks, budgets: Sequence[Budget], first: Binding
) -> list[Binding | Route]:
    bound: list[Binding | Route] = []
    for fallback in fallbacks:
        if not isinstance(fallback, Assembly):
            bound.append(family.bind_fallback(fallback, first))
            continue
        # One that is derived from the same runtime may have inherited the very budgets that hold here.
        ours = budgets if fallback.family is family else ()
        if not set(map(id, fallback.setup.budgets)).issubset(map(id, ours)):
            raise ConfigurationError("A fallback's own budget would not hold. Set it on the first runtime.")
        bound += fallback.setup.routes
    return bound


def _moved_with(first: Binding, fallback: Binding | Route, family: Family) -> Binding | Route:
    """The fallback, once `first` has been given another account or address."""
    if isinstance(fallback, Binding) and first.is_of_its_provider(fallback.model):
        return family.bind_fallback(fallback.model, first)
    return fallback


def _require_no_runtime_as_adapter(routes: Sequence[Route]) -> None:
    """A cache could not see its model, its key or its tenant."""
    for route in routes:
        for adapter in route.adapter.info.users_adapters:
            if isinstance(getattr(adapter, "assembly", None), Assembly):
                raise ConfigurationError("The model is itself a ModelRuntime. Give cache= to that one.")


def _require_types(options: ModelOptions) -> None:
    for name, value in options.items():
        if name in _TYPES:
            require_type(name, value, _TYPES[name])
        elif name == "hedge_after" and value is not None:
            require_number("ModelRuntime", name, value, allow_zero=True)


def _access_in(options: ModelOptions) -> AccessOptions:
    names = AccessOptions.__optional_keys__
    return cast(AccessOptions, {name: value for name, value in options.items() if name in names})
