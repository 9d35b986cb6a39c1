"""Where and how a model is reached over HTTP."""

import ipaddress
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

from praval.errors import ConfigurationError
from praval.providers.access import Access, AccessOptions
from praval.providers.address import Address
from praval.providers.clouds.cloud_keys import (
    CloudKeys,
    as_located,
    cloud_to_sign_in_to,
    credentials_for,
    with_quota_project,
)
from praval.providers.clouds.google_places import NO_PROJECT
from praval.providers.clouds.login import Logins
from praval.providers.clouds.options import Entra, GoogleCloud
from praval.providers.credentials import KEY_HEADERS, Credentials, StaticCredentials, credentials_before_a_key
from praval.providers.key_function import KeyFunction, KeyIssuer
from praval.providers.pasted import headers_from
from praval.providers.services import Service, is_vendors_host
from praval.transport.body import Body
from praval.transport.exchange import HttpRequest, SecretHeaders
from praval.transport.framing import Framing
from praval.wire.codec import Outgoing
from praval.wire.protocols import CODECS, Codec
from praval.wire.vertex import request as vertex

# A compressed stream is held back by the server's buffer, so none is asked for.
_OUR_HEADERS = {"user-agent": "praval", "accept-encoding": "identity"}


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """Its parts vary apart: a cloud may serve a vendor's protocol with its own frames and signatures."""

    provider: str
    service: Service
    codec: Codec
    framing: type[Framing]
    """How the bytes of a stream are cut into events."""
    address: Address
    access: Access
    """What the address and the credentials were made from."""
    credentials: Credentials
    key_function: KeyIssuer | None
    """If there is one, it gives each attempt the credentials to use in place of `credentials`."""
    logins: Logins
    """Those that it shares with the endpoints that are made from it."""

    def request_for(
        self, outgoing: Outgoing, body: Body | None, connect_timeout: float | None, *, use_proxy: bool
    ) -> HttpRequest:
        """The whole request but for its credentials, which may depend on all the rest."""
        headers = SecretHeaders(outgoing.headers)
        headers.update(_OUR_HEADERS)
        if body is not None:
            headers["content-type"] = body.content_type
            headers["content-length"] = str(body.size)
        method = outgoing.method or ("GET" if body is None else "POST")
        proxy = self.address.proxy if use_proxy else None
        return HttpRequest(method, self.address.url(outgoing.path), headers, body, proxy, connect_timeout)

    def changed(self, changes: AccessOptions) -> "Endpoint":
        """Unless `base_url` or `cloud` changes, the address stays, whatever the environment now says."""
        address = self.address
        access = self.access
        has_moved = False
        if "base_url" in changes:
            has_moved = self._destination_at(changes["base_url"]) != address.destination
        if "base_url" in changes or "cloud" in changes:
            new = access.changed(changes, has_moved=has_moved)
            address = Address(self.provider, self.service, new.base_url, new.cloud)
        cloud = changes.get("cloud")
        signs_in = isinstance(cloud, Entra) or (cloud is not None and cloud.names_credentials)
        if "api_key" in changes or signs_in:
            # A key that was given before would win over the new credentials.
            # A vendor reads a key from several, but a gateway may want a login of its own in one of them.
            names = KEY_HEADERS if _is_vendors(address) else (self.service.key_header,)
            others = {name: value for name, value in (access.headers or {}).items() if name not in names}
            access = replace(access, api_key=None, headers=others)
        access = access.changed(changes, has_moved=has_moved)
        return endpoint_at(address, self.provider, self.service, access, self.logins)

    def _destination_at(self, base_url: str | None) -> str | None:
        """With the present `cloud`, or `None` if that names another region or project than the URL."""
        try:
            return Address(self.provider, self.service, base_url, self.access.cloud).destination
        except ConfigurationError:
            return None

    def for_model(self, model: str) -> "Endpoint":
        """A cloud may serve another model by another protocol, under another path."""
        service = self.service.for_model(model)
        if service == self.service:
            return self
        address = Address(self.provider, service, self.access.base_url, self.access.cloud)
        access = self.access
        stays_in_the_cloud = address.is_the_clouds_own and self.address.is_the_clouds_own
        if address.origin != self.address.origin and not stays_in_the_cloud:
            access = replace(access, api_key=None, headers=None)  # Each protocol has its own variable.
        return endpoint_at(address, self.provider, service, access, self.logins)

    def for_callers_client(self) -> "Endpoint":
        """A program's own HTTP client may sign in to Azure itself, so there Entra must be asked for."""
        if self.service.is_azure and self.access.cloud is None and isinstance(self.key_function, CloudKeys):
            headers = self.access.headers or {}
            credentials = StaticCredentials(self.provider, self.service, self.address, headers, None)
            return replace(self, credentials=credentials, key_function=None)
        return self

    @property
    def is_vendors(self) -> bool:
        """Whether the provider itself answers, and not a gateway."""
        return _is_vendors(self.address)

    @property
    def identity(self) -> Hashable:
        """The same for endpoints that a provider cannot tell apart."""
        function = self.key_function.identity if self.key_function else None
        return self.address.destination, self.credentials.identity, function

    @property
    def is_local_and_anonymous(self) -> bool:
        """Whether it is a model server on this machine that serves no particular tenant."""
        if not self.service.local or not self.credentials.is_anonymous or self.address.has_query:
            return False
        try:
            return ipaddress.ip_address(self.address.host).is_loopback
        except ValueError:
            return self.address.host == "localhost"


def endpoint_at(
    address: Address, provider: str, service: Service, access: Access, logins: Logins
) -> Endpoint:
    """`address` has been made from the `base_url` and the `cloud` of `access`."""
    headers = SecretHeaders({} if access.headers is None else headers_from(access.headers))
    access = replace(access, headers=headers)  # The caller may go on editing its own dict.
    headers = with_quota_project(headers, access.cloud)
    key_function: KeyIssuer | None = None
    if cloud := cloud_to_sign_in_to(service, address, access):
        cloud = as_located(cloud, address)
        credentials = credentials_before_a_key(provider, service, address, headers)
        with_grant = credentials_for(cloud, provider, service, address, headers)
        key_function = CloudKeys(logins.of(cloud), with_grant, credentials.secrets)
    elif address.lacks_project and address.is_the_clouds_own and "x-goog-api-key" not in headers:
        raise ConfigurationError(NO_PROJECT)
    elif callable(access.api_key):
        credentials = credentials_before_a_key(provider, service, address, headers)
        with_key = partial(StaticCredentials, provider, service, address, headers)
        key_function = KeyFunction(access.api_key, with_key, credentials.secrets)
    else:
        credentials = StaticCredentials(provider, service, address, headers, access.api_key)
    codec = _codec_of(service)
    return Endpoint(
        provider, service, codec, codec.Framing, address, access, credentials, key_function, logins
    )


def _is_vendors(address: Address) -> bool:
    return address.is_the_clouds_own or is_vendors_host(address.host)


def _codec_of(service: Service) -> Codec:
    codec = CODECS[service.protocol]
    if service.cloud is GoogleCloud:
        return codec._replace(encode=vertex.ENCODERS[service.protocol])
    return codec
