"""How to reach a Temporal server."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

from praval._secrets import revealed
from praval.errors import ConfigurationError

if TYPE_CHECKING:
    from pydantic import SecretStr
    from temporalio.service import TLSConfig

DEFAULT_PORT = 7233
SHORTEST_HEARTBEAT_TIMEOUT = 1.0
LONGEST_HEARTBEAT_TIMEOUT = 3600.0

_TLS_BY_QUERY = {"": None, "tls=true": True, "tls=false": False}
# No error quotes a URL or an address, since a key may have been put there.
_URL_FORM = "A Temporal URL has the form temporal://host:7233/namespace?tls=true. Only the host is required."


@dataclass(frozen=True)
class Temporal:
    """The Temporal server that schedules a `Worker`'s runs.

    Args:
        address: The server's `host:port`.
        namespace: A namespace that exists there.
        api_key: Sent with each call. It appears in no repr, error or log.
        tls: `True`, `False`, or a `temporalio.service.TLSConfig` with certificates. By default TLS is on
            if there is an API key.
        heartbeat_timeout: The seconds of silence, from 1 to 3,600, after which a worker counts as dead and
            its runs go to another.

    Raises:
        ConfigurationError: A setting cannot be used.

    Example:
        ```python
        engine = Temporal("temporal.example.com:7233", namespace="shop", api_key=key)
        worker = Worker(runtime, tools=tools, engine=engine)
        ```
    """

    address: str
    namespace: str = "default"
    api_key: "str | SecretStr | None" = field(default=None, repr=False)
    tls: "bool | TLSConfig | None" = field(default=None, repr=False)  # It may hold a private key.
    heartbeat_timeout: float = 10.0

    def __post_init__(self) -> None:
        if not isinstance(self.address, str) or not _is_host_and_port(self.address):
            raise ConfigurationError(
                "Temporal's address must be host:port, such as localhost:7233. For a URL, use "
                "Temporal.from_url."
            )
        if not isinstance(self.namespace, str) or not self.namespace:
            raise ConfigurationError("Temporal's namespace must be a name, such as 'default'.")
        if self.api_key is not None and not _is_header_value(revealed(self.api_key)):
            raise ConfigurationError(
                "Temporal's api_key must be one line of ASCII text. Leave it out if the server needs none."
            )
        timeout = self.heartbeat_timeout
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not is_number or not SHORTEST_HEARTBEAT_TIMEOUT <= timeout <= LONGEST_HEARTBEAT_TIMEOUT:
            raise ConfigurationError(f"heartbeat_timeout must be from 1 to 3600 seconds, not {timeout!r}.")

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Read the settings from a URL.

        Args:
            url: `temporal://host:port/namespace?tls=true`. Only the host is required.

        Returns:
            The settings, with port 7233 and the namespace `default` unless the URL names others.

        Raises:
            ConfigurationError: The URL has another form, or holds a user name or a key.

        Example:
            ```python
            engine = Temporal.from_url("temporal://localhost:7233/shop")
            ```
        """
        if not isinstance(url, str) or not _can_be_split(url):
            raise ConfigurationError(_URL_FORM)
        parts = urlsplit(url)
        if "@" in url:
            raise ConfigurationError(
                "A Temporal URL takes no user name or key. Give Temporal(address, api_key=...) as the engine."
            )
        namespace = parts.path.strip("/")
        has_more = "/" in namespace or parts.query not in _TLS_BY_QUERY or parts.fragment
        if parts.scheme != "temporal" or not parts.hostname or has_more:
            raise ConfigurationError(_URL_FORM)
        address = parts.netloc
        if parts.port is None:
            address = f"{address.removesuffix(':')}:{DEFAULT_PORT}"
        return cls(address, unquote(namespace) or "default", tls=_TLS_BY_QUERY[parts.query])


def _can_be_split(url: str) -> bool:
    try:
        return urlsplit(url).port != 0  # Reading the port checks it.
    except ValueError:
        return False


def _is_host_and_port(address: str) -> bool:
    if "@" in address or " " in address or not _can_be_split(f"//{address}"):
        return False
    parts = urlsplit(f"//{address}")
    return parts.netloc == address and bool(parts.hostname) and parts.port is not None


def _is_header_value(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.isprintable() and bool(key.strip())
