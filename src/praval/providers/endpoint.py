"""Where and how a model is reached over HTTP."""

import ipaddress
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

from praval.providers.access import Access, AccessOptions
from praval.providers.address import Address
from praval.providers.credentials import Credentials, StaticCredentials, credentials_before_a_key
from praval.providers.key_function import KeyFunction
from praval.providers.pasted import headers_from
from praval.providers.services import Service, is_vendors_host
from praval.transport.body import Body
from praval.transport.exchange import HttpRequest, SecretHeaders
from praval.transport.framing import Lines
from praval.wire.codec import Outgoing
from praval.wire.protocols import CODECS, Codec

# A compressed stream is held back by the server's buffer, so none is asked for.
_OUR_HEADERS = {"user-agent": "praval", "accept-encoding": "identity"}
_KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """Its parts vary apart: a cloud may serve a vendor's protocol with its own frames and signatures."""

    provider: str
    service: Service
    codec: Codec
    framing: type[Lines]
    """How the bytes of a stream are cut into events."""
    address: Address
    access: Access
    """What the address and the credentials were made from."""
    credentials: Credentials
    key_function: KeyFunction | None
    """If there is one, it gives each attempt the credentials to use in place of `credentials`."""

    def request_for(
        self, outgoing: Outgoing, body: Body | None, connect_timeout: float | None, *, use_proxy: bool
    ) -> HttpRequest:
        """The whole request but for its credentials, which may depend on all the rest."""
        headers = SecretHeaders(outgoing.headers)
        headers.update(_OUR_HEADERS)
        if body is not None:
            headers["content-type"] = body.content_type
            headers["content-length"] = str(body.size)
        method = "GET" if body is None else "POST"
        proxy = self.address.proxy if use_proxy else None
        return HttpRequest(method, self.address.url(outgoing.path), headers, body, proxy, connect_timeout)

    def changed(self, changes: AccessOptions) -> "Endpoint":
        """Unless `base_url` is among the changes, the address stays, whatever the environment now says."""
        address = self.address
        if "base_url" in changes:
            address = Address(self.provider, self.service, changes["base_url"])
        access = self.access
        if "api_key" in changes and access.headers:
            # A key among the old headers would win over the new one.
            # A vendor reads a key from several, but a gateway may want a login of its own in one of them.
            names = _KEY_HEADERS if is_vendors_host(address.host) else (self.service.key_header,)
            others = {name: value for name, value in access.headers.items() if name not in names}
            access = replace(access, headers=others)
        access = access.changed(changes, has_moved=address.destination != self.address.destination)
        return endpoint_at(address, self.provider, self.service, access)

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


def endpoint_at(address: Address, provider: str, service: Service, access: Access) -> Endpoint:
    """`address` has been made from the `base_url` of `access`."""
    headers = SecretHeaders({} if access.headers is None else headers_from(access.headers))
    access = Access(access.base_url, access.api_key, headers)  # The caller may go on editing its own dict.
    key_function = None
    if callable(access.api_key):
        credentials = credentials_before_a_key(provider, service, address, headers)
        credentials_with = partial(StaticCredentials, provider, service, address, headers)
        key_function = KeyFunction(access.api_key, credentials_with, credentials.secrets)
    else:
        credentials = StaticCredentials(provider, service, address, headers, access.api_key)
    codec = CODECS[service.protocol]
    return Endpoint(provider, service, codec, codec.Framing, address, access, credentials, key_function)
