"""What a runtime shares with all that `with_options` derives from it, and how each finds its model."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from praval.errors import ConfigurationError
from praval.models import Adapter, Breaker, Limits
from praval.policies.breaker import Circuit
from praval.policies.quota.quota import Quota, quota_for
from praval.profiles import Profile
from praval.profiles.config import Config, load_config
from praval.providers.access import Access, AccessOptions
from praval.providers.adapter import AdapterSettings, BaseAdapter
from praval.providers.address import destination_of
from praval.providers.clouds.login import Logins
from praval.providers.clouds.options import Cloud
from praval.providers.connecting import require_known_providers, settings_from
from praval.providers.http import HttpAdapter
from praval.providers.registry import adapter_named, bridged, is_ours, refuse_unused, split_name
from praval.providers.wrapper import Wrapper
from praval.transport.clients import Clients, HttpClient


@dataclass(frozen=True, slots=True, repr=False)
class Binding:
    """A model at one address, with one set of credentials."""

    model: str | Adapter
    """As it was given."""
    adapter: BaseAdapter
    """It has the family's profiles and connections, and none of one runtime's settings."""
    access: Access
    """As it was given. It is of use only for a registered provider, since an endpoint knows its own."""
    token: Hashable
    """With the adapter's endpoint, it tells this model from the family's others."""

    @property
    def identity(self) -> Hashable:
        endpoint = self.adapter.info.endpoint
        return self.token, endpoint.identity if endpoint else None

    @property
    def cloud(self) -> Cloud | None:
        endpoint = self.adapter.info.endpoint
        return endpoint.access.cloud if endpoint else None

    def is_of_its_provider(self, model: str | Adapter) -> bool:
        return isinstance(model, str) and split_name(model)[0] == self.adapter.name

    def is_named(self, model: str | Adapter) -> bool:
        if isinstance(model, str) and isinstance(self.model, str):
            return split_name(model) == split_name(self.model)
        return model is self.model


class Family:
    """The config file, the connections, the logins, and what is known of each model with each key."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None,
        profiles: Sequence[Profile],
        http_client: HttpClient | None,
    ) -> None:
        self.config = load_config(config)
        self.clients = Clients(http_client)
        self._logins = Logins()
        self._settings = settings_from(self.config, profiles, {}, None, self.clients)
        self._settings_for_connected = self._settings
        if config is None:
            # `connect` has read the user's own file, whose rows would now overrule that call's `profiles`.
            self._settings_for_connected = settings_from(Config(), profiles, {}, None, self.clients)
        # The routes own these, so each ends with the last runtime that has its key.
        self._quotas: WeakValueDictionary[Hashable, Quota] = WeakValueDictionary()
        self._circuits: WeakValueDictionary[Hashable, Circuit] = WeakValueDictionary()

    def quota(self, binding: Binding, limits: Limits | None, *, is_first: bool) -> Quota:
        """Unrelated runtimes with the same `limits` share a pace too. A derived one's key has its own."""
        key = (binding.identity, limits)
        quota = self._quotas.get(key)
        if quota is None:
            quota = quota_for(limits, has_own_pace=not is_first)
            self._quotas[key] = quota
        return quota

    def circuit(self, binding: Binding, breaker: Breaker) -> Circuit:
        return self._circuits.setdefault((binding.identity, breaker), Circuit(breaker))

    def bind(self, model: str | Adapter, access: Access, *, is_fallback: bool = False) -> Binding:
        """An adapter from `connect` is copied with our connections, so that none outlives the runtime."""
        settings = self._settings_for_connected if is_ours(model) else self._settings
        if is_fallback:
            settings = replace(settings, is_fallback=True)
        if isinstance(model, str):
            require_known_providers(settings, self.config)
            adapter = adapter_named(model, access, settings, self.config, self._logins)
            return Binding(model, adapter, access, split_name(model) if _is_direct(adapter) else object())
        refuse_unused(
            "an adapter object", base_url=access.base_url, headers=access.headers, cloud=access.cloud
        )
        if is_ours(model):
            refuse_unused("an adapter from connect(), which takes it itself", api_key=access.api_key)
        elif callable(access.api_key):
            raise ConfigurationError(
                "Nothing would call the api_key function of an adapter object. Remove it."
            )
        return Binding(model, bridged(model, settings, access.api_key), access, object())

    def bind_another(self, model: str | Adapter, access: Access, *, is_fallback: bool = False) -> Binding:
        """For a model that the runtime's `http_client` was not given for."""
        if isinstance(model, str) or is_ours(model):
            self.clients.require_no_login(str(model))
        return self.bind(model, access, is_fallback=is_fallback)

    def bind_fallback(self, model: str | Adapter, first: Binding) -> Binding:
        """It inherits no address and no key, unless `cloud=` has said where the provider's data must stay."""
        if not (first.cloud and first.is_of_its_provider(model) and isinstance(first.adapter, HttpAdapter)):
            return self.bind_another(model, Access(), is_fallback=True)
        provider, name = split_name(str(model))
        adapter = first.adapter.for_model(name).configured(AdapterSettings(is_fallback=True))
        return Binding(model, adapter, first.access, (provider, name))

    def rebind(self, old: Binding, model: str | Adapter, changes: AccessOptions) -> Binding:
        """What `with_options` makes of a binding. `model` may be the one that it has."""
        is_same_model = old.is_named(model)
        if is_same_model and not changes:
            return old
        self.clients.keep_cookies_apart()
        if is_same_model and not isinstance(model, str):
            return _with_access(old, changes)
        if not isinstance(model, str):
            return self.bind_another(model, Access(**changes))
        if isinstance(old.model, Wrapper):
            raise ConfigurationError(
                f"model={model!r} would leave out the wrapper {type(old.model).__name__}. Pass an adapter, "
                "such as connect('provider:model'), in that wrapper or without it."
            )

        provider, name = split_name(model)
        if _is_direct(old.adapter) and old.adapter.name == provider:
            if not is_same_model:
                assert isinstance(old.adapter, HttpAdapter)
                old = Binding(model, old.adapter.for_model(name), old.access, (provider, name))
            return _with_access(old, changes)
        is_same_provider = isinstance(old.model, str) and split_name(old.model)[0] == provider
        if is_same_provider and not _moves(old.access, changes):
            return self.bind(model, old.access.changed(changes, has_moved=False))
        return self.bind_another(model, Access(**changes))


def _is_direct(adapter: BaseAdapter) -> bool:
    """Whether it is a built-in or configured provider's, with no wrapper or factory of a user's between."""
    return isinstance(adapter, HttpAdapter) and adapter.info.registered_as is None


def _with_access(binding: Binding, changes: AccessOptions) -> Binding:
    if not changes:
        return binding
    endpoint = binding.adapter.info.endpoint
    if endpoint is None:
        raise ConfigurationError(
            f"{' and '.join(changes)} cannot apply to an adapter of your own, which has its own way to its "
            "model. Pass another adapter as model=."
        )
    return Binding(
        binding.model, binding.adapter.at(endpoint.changed(changes)), binding.access, binding.token
    )


def _moves(access: Access, changes: AccessOptions) -> bool:
    """For a registered provider, whose usual address only its factory knows."""
    base_url = changes.get("base_url", access.base_url)
    if base_url is None or access.base_url is None:
        return base_url != access.base_url
    return destination_of(base_url) != destination_of(access.base_url)
