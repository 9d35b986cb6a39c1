"""Who we are to a provider, and which key, if any, may go to an address."""

import base64
import hashlib
import re
from collections.abc import Coroutine, Hashable, Mapping
from functools import cached_property
from typing import Protocol

from praval._secrets import Secrets
from praval.errors import ConfigurationError
from praval.providers.address import Address
from praval.providers.pasted import headers_from, key_from, variable
from praval.providers.services import Service
from praval.transport.exchange import HttpRequest, SecretHeaders

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")

_ENTRAS_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
"""It is a JWT, as no key of Azure's is."""
_HEADERS_THAT_NAME_NOBODY = {"user-agent", "accept-encoding"}
_HEADERS_OF_THE_BODY = ("content-type", "content-length")


class Credentials(Protocol):
    """What an endpoint asks, at each attempt, for the headers that authorise a request."""

    secrets: Secrets
    """Every value that must be kept out of errors. Credentials that change have it `remember` each."""
    advice: str
    """What to tell the user if the server wants a key, or nothing if one was sent."""
    are_missing: bool
    """The server is sure to want a key, so a request without one is not worth sending."""
    is_anonymous: bool
    """Nothing is sent that could choose a tenant."""

    @property
    def identity(self) -> Hashable:
        """The same for credentials that name the same caller."""

    async def headers_for(self, request: HttpRequest) -> Mapping[str, str]:
        """`request` is complete, with its body, so that it can be signed. This runs under its timeouts."""


class StaticCredentials:
    """A key, a login and headers that were given or found in the environment, and that never change."""

    def __init__(
        self, name: str, service: Service, address: Address, own_headers: Mapping[str, str], api_key: object
    ) -> None:
        """`own_headers` has been through `headers_from`."""
        key = _key_for(service, address, api_key)

        # The caller's own headers come last, so that they win over all that we would send.
        self._headers = SecretHeaders()
        if address.is_home:
            self._headers.update(_headers_in_the_environment(service))
        if key:
            is_token = api_key is None and _variable_with_a_key(service) == service.token_env
            is_token = is_token or (service.is_azure and _ENTRAS_TOKEN.fullmatch(key) is not None)
            header = "authorization" if is_token else service.key_header
            self._headers[header] = f"Bearer {key}" if header == "authorization" else key
        login = base64.b64encode(address.login.encode()).decode()
        if login:
            self._headers.setdefault("authorization", f"Basic {login}")
        self._headers.update(own_headers)
        for header in _HEADERS_OF_THE_BODY:
            self._headers.pop(header, None)  # Only the body knows these.

        self._address = address
        self.project: str | None = None
        """The project of Google Cloud that the key belongs to, if that is known."""
        self.principal = ""
        """Whose short-lived token the key is, if that is known."""
        self.secret_values = [key, login, *own_headers.values(), *address.secret_parts]
        self.secrets = Secrets(self.secret_values)
        self.is_anonymous = self._headers.keys() <= _HEADERS_THAT_NAME_NOBODY
        wants_a_key = address.is_default and bool(service.key_env) and not _needs_no_key(service)
        self.are_missing = wants_a_key and not (key or own_headers or login)
        self.advice = "" if key else _advice_without_a_key(name, service, address)

    @cached_property
    def identity(self) -> Hashable:
        sent = (sorted(self._headers.items()), self._address.secret_parts)
        return hashlib.sha256(ascii(sent).encode()).digest()

    async def headers_for(self, request: HttpRequest) -> Mapping[str, str]:
        return self._headers

    def add_header(self, name: str, value: str) -> None:
        """One that is no secret, and that gives way to the caller's own. Call this before the first use."""
        self._headers.setdefault(name, value)


def credentials_before_a_key(
    name: str, service: Service, address: Address, own_headers: Mapping[str, str]
) -> StaticCredentials:
    """All that is known in advance where a function will give the key. The environment's is not taken."""
    credentials = StaticCredentials(name, service, address, own_headers, "")
    credentials.is_anonymous = False
    credentials.are_missing = False
    credentials.advice = ""
    return credentials


def _key_for(service: Service, address: Address, api_key: object) -> str:
    """The key that was given, or else the one in the environment if that is meant for this address."""
    if isinstance(api_key, Coroutine):
        raise ConfigurationError(
            "api_key is a coroutine, which nobody has awaited. Pass the async function itself, as in "
            "api_key=get_key, and it is asked before each attempt."
        )
    if api_key is not None:
        return key_from(api_key, "api_key")
    key_variable = _variable_with_a_key(service)
    if key_variable and address.is_home:
        return key_from(variable(key_variable), key_variable)
    return ""


def has_key_in_environment(service: Service) -> bool:
    return _variable_with_a_key(service) is not None


def _variable_with_a_key(service: Service) -> str | None:
    names = filter(None, (service.token_env, *service.key_env))
    return next((name for name in names if variable(name)), None)


def _needs_no_key(service: Service) -> bool:
    return service.local and not service.key_is_configured


def _advice_without_a_key(name: str, service: Service, address: Address) -> str:
    key_variable = _variable_with_a_key(service)
    if key_variable and not address.is_home and not _needs_no_key(service):
        return f"{key_variable} is not sent to {address.host}; pass api_key= to send a key there."
    if service.cloud and not service.is_azure and not address.takes_cloud_credentials:
        return (
            f"This machine's cloud credentials are not sent to {address.host}. To send some there, pass "
            f"them in cloud={service.cloud.__name__}(...), or pass api_key=."
        )
    entra = " For Entra, pass cloud=Entra()." if service.is_azure else ""
    if address.is_home and service.key_env:
        return f"No key is set for {name}. Set {service.key_env[0]} or pass api_key=.{entra}"
    return f"No key is set for {name}. Pass api_key=.{entra}"


def _headers_in_the_environment(service: Service) -> dict[str, str]:
    values = {header: variable(name) for header, name in service.header_env}
    return headers_from({header: value for header, value in values.items() if value})
