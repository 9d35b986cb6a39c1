"""From a "provider:model" string, or a user's object, to one of our adapters."""

import re
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from praval.errors import ConfigurationError
from praval.models import Adapter
from praval.models._validation import suggest
from praval.profiles import Target
from praval.profiles.config import Config
from praval.providers.access import Access
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.address import Address, destination_of
from praval.providers.bridge import Bridge, declared_by_wrappers
from praval.providers.clouds.login import Logins
from praval.providers.embedded import EmbeddedAdapter
from praval.providers.endpoint import endpoint_at
from praval.providers.http import HttpAdapter
from praval.providers.services import SERVICES, Service
from praval.providers.wrapper import Wrapper, unwrapped
from praval.providers.wrapper_attempt import Wrapped
from praval.providers.wrapper_bridge import WrapperBridge

ENTRY_POINT_GROUP = "praval.providers"

# Errors name the variable, so what looks like a key, with a long run of letters and digits, is not taken.
_NAME_OF_A_VARIABLE = r"(?!.*[A-Za-z0-9]{24})[A-Za-z_]\w*"

_registered: dict[str, Callable[..., Adapter]] = {}


def register_provider(name: str, factory: Callable[..., Adapter]) -> None:
    """Make `"name:model"` mean an adapter of your own, wherever a model string is taken.

    Args:
        name: The part before the colon. Case does not matter.
        factory: Called as `factory(model)`, with the keywords `base_url` and `api_key` if they were given.

    Raises:
        ConfigurationError: The name is built in, is empty or holds a colon.

    Example:
        ```python
        register_provider("echo", Echo)
        runtime = ModelRuntime("echo:v1")
        ```
    """
    if name.lower() in SERVICES or name.lower() == "embedded" or ":" in name or not name:
        raise ConfigurationError(f"{name!r} is built in or is not a valid name. Choose another.")
    _registered[name.lower()] = factory


def require_provider(name: str, config: Config, named_by: str, error: Callable[[str], Exception]) -> None:
    """A misspelt provider would otherwise match nothing, silently."""
    if name not in _loaded_names(config) and name not in _entry_points():
        raise error(f"{named_by} names the unknown provider {name!r}. {_suggestion(name, config)}")


def split_name(model: str) -> tuple[str, str]:
    """The two parts of `"provider:model"`."""
    name, _, model_name = model.partition(":")
    name = name.strip().lower()
    model_name = model_name.strip()
    if not name or not model_name:
        is_litellms_form = name.partition("/")[0] in SERVICES and "/" in name
        example = model.replace("/", ":", 1) if is_litellms_form else "ollama:qwen3"
        raise ConfigurationError(f"Name the model as 'provider:model', such as {example!r}, not {model!r}.")
    return name, model_name


def adapter_named(
    model: str, access: Access, settings: AdapterSettings, config: Config, logins: Logins
) -> BaseAdapter:
    """The adapter for a `"provider:model"` string."""
    name, model_name = split_name(model)
    if name in SERVICES or name in config.providers:
        like, service = service_named(name, config)
        service = service.for_model(model_name)
        address = Address(name, service, access.base_url, access.cloud)
        endpoint = endpoint_at(address, name, service, access, logins)
        preset = like if service.local else None
        target = Target(name, model_name, service.protocol, preset, service.table, like, address.shown(""))
        return HttpAdapter(target, settings, endpoint)

    refuse_unused(name, cloud=access.cloud)
    if name == "embedded":
        refuse_unused(
            "an embedded model", base_url=access.base_url, api_key=access.api_key, headers=access.headers
        )
        return EmbeddedAdapter(model_name, settings)

    refuse_unused("a registered provider", headers=access.headers)
    keywords = {"base_url": access.base_url, "api_key": access.api_key}
    given = {keyword: value for keyword, value in keywords.items() if value is not None}
    adapter = _factory(name, config)(model_name, **given)
    if is_ours(adapter):
        # It keeps its own provider's name and tables, and answers to the registered name too.
        return bridged(adapter, replace(settings, registered_as=name))
    destination = "" if access.base_url is None else destination_of(access.base_url)
    target = Target(name, model_name, "adapter")
    return _in_its_wrappers(adapter, Bridge(adapter, settings, target, access.api_key, destination))


def is_ours(adapter: object) -> bool:
    """Whether it came from `connect`, even if a user has since wrapped it."""
    _, innermost = unwrapped(adapter)
    return isinstance(innermost, BaseAdapter)


def bridged(adapter: Adapter, settings: AdapterSettings | None = None, api_key: object = None) -> BaseAdapter:
    """Any adapter object as one of ours. `api_key` is one that a user's adapter has, for redaction."""
    if isinstance(adapter, BaseAdapter):
        return adapter if settings is None else adapter.configured(settings)
    settings = settings or AdapterSettings()
    wrappers, innermost = unwrapped(adapter)
    if not isinstance(innermost, BaseAdapter):
        return _in_its_wrappers(adapter, Bridge(adapter, settings, api_key=api_key))
    # In two steps, since a fallback's settings go under the model's own, and the wrappers' must go over them.
    declared = AdapterSettings(override=declared_by_wrappers(wrappers))
    return _in_its_wrappers(adapter, innermost.configured(declared).configured(settings))


def _in_its_wrappers(adapter: object, configured: BaseAdapter) -> BaseAdapter:
    """`configured` stands for the innermost adapter of `adapter`."""
    if not isinstance(adapter, Wrapper):
        return configured
    _, innermost = unwrapped(adapter)
    return WrapperBridge(adapter, Wrapped(innermost, configured))


def refuse_unused(what: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value]:
        raise ConfigurationError(f"{' and '.join(given)} cannot apply to {what}. Remove it.")


def service_named(name: str, config: Config) -> tuple[str, Service]:
    """The built-in provider that `name` is or resembles, with the address and key that the config gives."""
    row = config.providers.get(name)
    if row is None:
        return name, SERVICES[name]
    like = row.get("like", name if name in SERVICES else "openai-compatible").lower()
    if like not in SERVICES:
        raise ConfigurationError(f"[provider.{name}] is like the unknown {like!r}. {suggest(like, SERVICES)}")
    service = SERVICES[like]
    if "base_url" in row:
        # The vendor's key variable is meant for the vendor, so another address must name its own.
        service = service._replace(base_url=row["base_url"], base_url_env=None, header_env=())
        service = service._replace(key_env=(), token_env=None)
    if "api_key_env" in row:
        if not re.fullmatch(_NAME_OF_A_VARIABLE, row["api_key_env"]):
            raise ConfigurationError(
                f"api_key_env of [provider.{name}] must be the name of an environment variable, such as "
                "MY_API_KEY, and not the key itself."
            )
        service = service._replace(key_env=(row["api_key_env"],), token_env=None, key_is_configured=True)
    return like, service


def _factory(name: str, config: Config) -> Callable[..., Any]:
    if name in _registered:
        return _registered[name]
    entry = _entry_points().get(name)
    if entry is None:
        raise ConfigurationError(f"There is no provider {name!r}. {_suggestion(name, config)}")
    try:
        factory: Callable[..., Any] = entry.load()
    except Exception as error:
        raise ConfigurationError(f"The provider {name!r} ({entry.value}) failed to load: {error}") from error
    return factory


def _loaded_names(config: Config) -> list[str]:
    """Those that are known without a slow search of the installed packages."""
    return [*SERVICES, "embedded", *_registered, *config.providers]


def _entry_points() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _suggestion(name: str, config: Config) -> str:
    return suggest(name, [*_loaded_names(config), *_entry_points()])
