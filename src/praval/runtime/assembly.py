"""From the arguments of `ModelRuntime` to its routes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import Adapter, Breaker, Budget, Limits, Price, Retry, Telemetry, Timeouts
from praval.models.settings import require_positive
from praval.policies.breaker import Circuit
from praval.policies.quota.quota import quota_for
from praval.policies.route import Route, Setup
from praval.profiles import Capabilities, Profile
from praval.profiles.capabilities import DowngradeMode, Task
from praval.profiles.config import Config, load_config
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.connecting import override_from, require_known_providers, require_type, settings_from
from praval.providers.registry import Access, adapter_named, bridged, is_ours, refuse_unused, require_provider
from praval.runtime.jobs import Jobs, Options
from praval.store.location import StoreLocation
from praval.transport.clients import Clients, HttpClient

_HEADERS_OF_A_NEW_CLIENT = {"accept", "accept-encoding", "connection", "user-agent"}


class Assembly:
    """Makes a `Setup` from the arguments of a runtime, and keeps the connections that its routes open.

    It closes only what it has made. An adapter from `connect` is copied with new connections, so that none
    outlives the runtime and none of another user's is cut.
    """

    def __init__(
        self,
        model: str | Adapter,
        store: StoreLocation,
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
        fallbacks: Sequence["str | Adapter | Assembly"] = (),
        breaker: Breaker | None = None,
        hedge_after: float | None = None,
        budget: Budget | None = None,
        price: Price | None = None,
        telemetry: Telemetry | None = None,
        http_client: HttpClient | None = None,
    ) -> None:
        require_type("retry", retry, Retry)
        require_type("limits", limits, Limits)
        require_type("breaker", breaker, Breaker)
        require_type("budget", budget, Budget)
        require_type("telemetry", telemetry, Telemetry)
        self.store = store
        self._config = load_config(config)
        self._names_its_config = config is not None
        self._profiles = profiles
        self._timeouts = timeouts
        self._http_client = http_client
        self._clients: list[Clients] = []
        retry = retry or Retry()
        breaker = breaker or Breaker()

        settings = self._settings_for(model, override_from(capabilities, downgrade, price))
        adapter = self._adapter_for(model, settings, Access(base_url, api_key, headers))
        self.route = Route(adapter, retry, quota_for(limits), Circuit(breaker))

        # A runtime may be named twice, directly and as the fallback of another, and is tried once.
        spares: dict[Circuit, Route] = {}
        for fallback in fallbacks:
            if isinstance(fallback, Assembly):
                routes = _routes_as_fallbacks(fallback.setup)
            else:
                routes = [Route(self._spare(fallback, downgrade), retry, quota_for(None), Circuit(breaker))]
            spares.update((route.circuit, route) for route in routes)

        all_routes = (self.route, *spares.values())
        self.setup: Setup = Setup(all_routes, budget, hedge_after, telemetry or Telemetry())
        require_positive(self.setup, "hedge_after", allow_zero=True)

    async def aclose(self) -> None:
        for clients in self._clients:
            await clients.aclose()

    def close_soon(self) -> None:
        for clients in self._clients:
            clients.close_soon()

    def check_options(self, providers: Iterable[str]) -> None:
        """Refuse `provider_options` for a provider that does not exist."""
        for name in providers:
            if all(name != route.target.provider for route in self.setup.routes):
                require_provider(name, self._config, "provider_options", InvalidRequestError)

    def jobs(self, task: Task, model: str | None, options: Options) -> Jobs:
        """A chat model hands a job to the model that its profile names for that."""
        self.check_options(options or ())
        capabilities = self.route.profile.capabilities
        if model is None and task not in capabilities.tasks:
            usual = {"transcription": capabilities.transcription_model, "speech": capabilities.speech_model}
            model = usual.get(task)
        route = replace(self.route, adapter=self.route.adapter.for_jobs(model or None))
        return Jobs(self.setup, self.store, route, task, options)

    def _settings_for(self, model: str | Adapter, override: dict[str, Any]) -> AdapterSettings:
        # `connect` has read the user's own file, whose rows would now overrule that call's `profiles`.
        has_read_it = is_ours(model) and not self._names_its_config
        config = Config() if has_read_it else self._config
        clients = Clients(self._http_client)
        self._clients.append(clients)
        return settings_from(config, self._profiles, override, self._timeouts, clients)

    def _adapter_for(self, model: str | Adapter, settings: AdapterSettings, access: Access) -> BaseAdapter:
        if isinstance(model, str):
            require_known_providers(settings, self._config)
            return adapter_named(model, access, settings, self._config)
        refuse_unused("an adapter object", base_url=access.base_url, headers=access.headers)
        if is_ours(model):
            refuse_unused("an adapter from connect(), which takes it itself", api_key=access.api_key)
        return bridged(model, settings, access.api_key)

    def _spare(
        self, model: str | Adapter, downgrade: DowngradeMode | Sequence[DowngradeMode] | None
    ) -> BaseAdapter:
        """A fallback inherits how to behave, and nothing about where to go or whom to be."""
        client = self._http_client
        if client is not None and (isinstance(model, str) or is_ours(model)):
            has_own_headers = set(client.headers) - _HEADERS_OF_A_NEW_CLIENT
            if client.auth or client.params or has_own_headers:
                raise ConfigurationError(
                    f"http_client has headers or a login that are not meant for {model}. Pass that fallback "
                    "as a ModelRuntime of its own."
                )
        inherited = self._settings_for(model, override_from(None, downgrade, None))
        return self._adapter_for(model, replace(inherited, is_fallback=True), Access())


def _routes_as_fallbacks(setup: Setup) -> list[Route]:
    """They share the quota, the circuit and the connections of the runtime that they come from."""
    if setup.budget is not None:
        raise ConfigurationError("A fallback's own budget would not hold. Set it on the first runtime.")
    as_fallback = AdapterSettings(is_fallback=True)
    return [replace(route, adapter=route.adapter.configured(as_fallback)) for route in setup.routes]
