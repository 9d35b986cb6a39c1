"""From the options of a runtime to the routes that its runs and jobs take."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from praval.errors import ConfigurationError, InvalidRequestError
from praval.models import (
    Adapter,
    Breaker,
    Budget,
    Limits,
    Price,
    Retry,
    Telemetry,
    Timeouts,
)
from praval.models._validation import suggest
from praval.models.settings import require_positive
from praval.policies.breaker import Circuit
from praval.policies.ledger import Ledger
from praval.policies.quota.quota import quota_for
from praval.policies.route import Route, Setup
from praval.profiles import Capabilities, Profile
from praval.profiles.capabilities import Policy, Task, checked_override
from praval.profiles.config import load_config
from praval.profiles.resolution import resolve
from praval.providers.http import HttpProvider
from praval.providers.registry import is_provider, provider_for, provider_names
from praval.runtime.jobs import Jobs, Options
from praval.transport.clients import Clients, HttpClient


class Assembly:
    """A model with its fallbacks, and the connections that they own."""

    def __init__(
        self,
        model: str | Adapter,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        capabilities: Mapping[str, Any] | Capabilities | None = None,
        downgrade: Policy | Sequence[Policy] | None = None,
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
        for name, value, kind in (
            ("retry", retry, Retry),
            ("timeouts", timeouts, Timeouts),
            ("limits", limits, Limits),
            ("breaker", breaker, Breaker),
            ("budget", budget, Budget),
            ("telemetry", telemetry, Telemetry),
            *(("Each of profiles", given, Profile) for given in profiles),
        ):
            if value is not None and not isinstance(value, kind):
                raise ConfigurationError(
                    f"{name} must be a {kind.__name__}(...), not {type(value).__name__}."
                )
        self._config = load_config(config)
        self._clients = Clients(http_client)
        self._profiles = [*self._config.profiles, *(profile.as_row() for profile in profiles)]
        for name in {name for row in self._profiles for name in row.get("provider", ()) if "*" not in name}:
            if isinstance(model, str):
                self._require_provider(name.lower(), "A profile", ConfigurationError)
        provider = provider_for(model, self._config, self._clients, base_url, api_key, headers)
        profile = resolve(provider.target, self._profiles, provider.declared)
        profile = profile.overridden(
            _override(capabilities, downgrade=downgrade, price=price), "runtime override"
        )
        circuit = Circuit(breaker or Breaker())
        self.route = Route(
            provider, profile, retry or Retry(), timeouts or Timeouts(), quota_for(limits), circuit
        )

        inherited: dict[str, Any] = {"profiles": profiles, "config": config, "downgrade": downgrade}
        inherited |= {"retry": retry, "timeouts": timeouts, "breaker": breaker, "http_client": http_client}
        self._fallbacks = [
            other if isinstance(other, Assembly) else _fallback(other, inherited) for other in fallbacks
        ]
        if any(other.setup.budget for other in self._fallbacks):
            raise ConfigurationError("A fallback's own budget would not hold. Set it on the first runtime.")
        # A runtime may be named twice, directly and as the fallback of another, and is tried once.
        spares = {id(route.provider): route for other in self._fallbacks for route in other.setup.routes}
        routes = [self.route, *(replace(route, is_fallback=True) for route in spares.values())]
        self.setup: Setup = Setup(tuple(routes), Ledger(), budget, hedge_after, telemetry or Telemetry())
        require_positive(self.setup, "hedge_after", allow_zero=True)
        self._owned = [
            made for made, given in zip(self._fallbacks, fallbacks, strict=True) if made is not given
        ]

    async def aclose(self) -> None:
        await self._clients.aclose()
        for fallback in self._owned:
            await fallback.aclose()

    def close_soon(self) -> None:
        self._clients.close_soon()
        for fallback in self._owned:
            fallback.close_soon()

    def check_options(self, options: Iterable[str]) -> None:
        for name in options:
            if all(name != route.provider.target.provider for route in self.setup.routes):
                self._require_provider(name, "provider_options", InvalidRequestError)

    def _require_provider(self, name: str, user: str, error: Callable[[str], Exception]) -> None:
        if not is_provider(name, self._config):
            raise error(
                f"{user} names the unknown provider {name!r}. {suggest(name, provider_names(self._config))}"
            )

    def jobs(self, task: Task, model: str | None, options: Options) -> Jobs:
        self.check_options(options or ())
        route, provider = self.route, self.route.provider
        if model is None and task not in self.route.profile.capabilities.tasks:
            model = getattr(self.route.profile.capabilities, f"{task}_model", None)
        if model and isinstance(provider, HttpProvider):
            sibling = provider.for_model(model.removeprefix(f"{provider.target.provider}:"))
            route = replace(route, provider=sibling, profile=resolve(sibling.target, self._profiles))
        return Jobs(self.setup, route, task, options)


def _override(capabilities: Mapping[str, Any] | Capabilities | None, **shorthands: object) -> dict[str, Any]:
    try:
        given = {name: value for name, value in shorthands.items() if value}
        return checked_override(capabilities or {}) | checked_override(given)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def _fallback(model: str | Adapter, inherited: dict[str, Any]) -> Assembly:
    """It inherits how to behave, and nothing about where to go or whom to be."""
    client = inherited["http_client"]
    plain = {"accept", "accept-encoding", "connection", "user-agent"}
    if (
        client is not None
        and isinstance(model, str)
        and (client.auth or client.params or set(client.headers) - plain)
    ):
        raise ConfigurationError(
            f"http_client has headers or a login that are not meant for {model}. Pass that fallback as a "
            "ModelRuntime of its own."
        )
    return Assembly(model, **inherited)
