"""`connect`, and the reading of those of its arguments that a runtime takes too."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from praval.errors import ConfigurationError
from praval.models import Price, Timeouts
from praval.profiles import Capabilities, Profile
from praval.profiles.capabilities import DowngradeMode, checked_override
from praval.profiles.config import Config, load_config
from praval.providers.access import Access, ApiKey
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.clouds.login import Logins
from praval.providers.clouds.options import Cloud
from praval.providers.registry import adapter_named, require_provider
from praval.transport.clients import Clients, HttpClient


def connect(
    model: str,
    *,
    base_url: str | None = None,
    api_key: ApiKey | None = None,
    headers: Mapping[str, str] | None = None,
    cloud: Cloud | None = None,
    http_client: HttpClient | None = None,
    capabilities: Mapping[str, Any] | Capabilities | None = None,
    downgrade: DowngradeMode | Sequence[DowngradeMode] | None = None,
    profiles: Sequence[Profile] = (),
    config: str | os.PathLike[str] | None = None,
    price: Price | None = None,
    timeouts: Timeouts | None = None,
) -> BaseAdapter:
    """The bare adapter for a model, to call yourself, to put in a `Wrapper`, or to give to a `ModelRuntime`.

    It validates each request before any I/O and gives one turn: it has no retries, limits or tools.
    If you call it yourself, close it with `aclose()` or `async with`. A runtime that is given it opens and
    closes connections of its own, and leaves the adapter as it is.

    Args:
        model: `"provider:model"`, such as `"ollama:qwen3"`.
        base_url: The root of the API, in place of the provider's own.
        api_key: In place of the key in the provider's environment variable. It may be a function, sync or
            async, which is asked before each request.
        headers: Sent with every request.
        cloud: `AWS(...)`, `GoogleCloud(...)` or `Entra(...)`: the account and the place of a cloud's model.
        http_client: An httpx or httpx2 `AsyncClient` to send through. It is never closed for you.
        capabilities: What the model can do, over what its profile says.
        downgrade: What to do about a setting that the model cannot take, in place of refusing it.
        profiles: More rows for the table of models.
        config: A TOML file of profiles and providers, in place of the user's own.
        price: The rates for `cost`, in place of the listed ones.
        timeouts: The timeouts of each request.

    Returns:
        An adapter with `ainvoke(request)` and `astream(request)`. Nothing has been opened yet.

    Raises:
        ConfigurationError: The name, the address or a setting is wrong.

    Example:
        ```python
        async with connect("openai:gpt-6.2-sol") as model:
            response = await model.ainvoke(ModelRequest(messages="Hello"))
        ```
    """
    if not isinstance(model, str):
        raise ConfigurationError(
            f"connect takes a 'provider:model' string, not {type(model).__name__}. An adapter of your own "
            "goes to ModelRuntime or Wrapper as it is."
        )
    file = load_config(config)
    override = override_from(capabilities, downgrade, price)
    settings = settings_from(file, profiles, override, timeouts, Clients(http_client))
    require_known_providers(settings, file)
    return adapter_named(model, Access(base_url, api_key, headers, cloud), settings, file, Logins())


def override_from(
    capabilities: Mapping[str, Any] | Capabilities | None,
    downgrade: DowngradeMode | Sequence[DowngradeMode] | None,
    price: Price | None,
) -> dict[str, Any]:
    """`downgrade=` and `price=` are short for the capabilities of those names."""
    shorthands = {"downgrade": downgrade, "price": price}
    given = {name: value for name, value in shorthands.items() if value}
    if not capabilities and not given:
        return {}
    try:
        return checked_override(capabilities or {}) | checked_override(given)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None


def settings_from(
    config: Config,
    profiles: Sequence[Profile],
    override: dict[str, Any],
    timeouts: Timeouts | None,
    clients: Clients,
) -> AdapterSettings:
    require_type("timeouts", timeouts, Timeouts)
    for profile in profiles:
        require_type("Each of profiles", profile, Profile)
    rows = (*config.profiles, *(profile.as_row() for profile in profiles))
    return AdapterSettings(rows, override, timeouts, clients=clients)


def require_known_providers(settings: AdapterSettings, config: Config) -> None:
    for row in settings.profiles:
        for name in row.get("provider", ()):
            if "*" not in name:
                require_provider(name.lower(), config, "A profile", ConfigurationError)


def require_type(name: str, value: object, kind: type) -> None:
    """For an optional argument, whose mistake would otherwise show only in the middle of a request."""
    if value is not None and not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be a {kind.__name__}(...), not {type(value).__name__}.")
