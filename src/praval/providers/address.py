"""Where a provider's requests go."""

import re
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from praval._secrets import REDACTED, revealed
from praval.errors import ConfigurationError
from praval.providers.api_paths import locate_api, located_at
from praval.providers.clouds.google_places import UNKNOWN_PROJECT
from praval.providers.clouds.places import is_on_azure, place_of
from praval.providers.pasted import url_from, variable
from praval.providers.services import Service
from praval.transport.proxies import proxy_for

_URL_MARKS = "%/?:@!$&'()*+,;="
_PARAMETERS_THAT_ARE_NO_SECRET = ("api-version", "alt")
# Azure Functions calls its key `code`. A name such as `project_key` may well choose a tenant.
_CREDENTIAL_PARAMETER = (
    r"(?i)(.*(api|access|app|auth|private|secret|subscription)[-_]?)?key|.*(token|secret|password|signature)"
    r"|auth|authorization|code|jwt|pwd|sig"
)


class Address:
    """The root of an API: `base_url`, or else the one in the environment, or else the provider's own."""

    def __init__(self, name: str, service: Service, base_url: object, cloud: object = None) -> None:
        default = url_from(service.base_url, f"The base_url of {name}") if service.base_url else None
        configured = _from_environment(service)
        given = url_from(base_url, "base_url") if base_url else None
        url = given or configured or default
        place = place_of(name, service, cloud, given or configured or (default if service.cloud else None))
        if url is None and place is not None:
            url = urlsplit(place.origin)
        if url is None:
            also = f", or set {service.base_url_env}" if service.base_url_env else ""
            raise ConfigurationError(f"{name} has no default address. Pass base_url{also}.")

        self._url = url
        self.host = url.hostname or ""
        self.port = _port_of(url)
        host = f"[{self.host}]" if ":" in self.host else self.host.encode("idna").decode()
        port = f":{url.port}" if url.port else ""
        self.origin = f"{url.scheme}://{host}{port}"

        if place is None:
            api = locate_api(self.origin, url.path, url.query, service)
        else:
            api = located_at(place.root, url.query)
        self.path = quote(api.root, _URL_MARKS, errors="replace")
        self._query = quote(api.query, _URL_MARKS, errors="replace")
        self.path_advice = api.advice
        """What to say if the server does not know the path."""

        self.lacks_project = place is not None and UNKNOWN_PROJECT in self.path
        """Only the credentials can say which project of Google Cloud the path is to name."""

        self.is_the_clouds_own = place.is_the_clouds_own if place else is_on_azure(url)
        self.takes_cloud_credentials = self.is_the_clouds_own or _same_origin(url, configured)
        """Those that a cloud's SDK finds on this machine are meant for this address."""
        self.is_default = _same_origin(url, default)
        is_usual = self.is_default or _same_origin(url, configured)
        is_vendors = url.scheme == "https" and f".{self.host}".endswith(service.key_hosts)
        is_vendors = is_vendors or (place is not None and place.is_the_clouds_own)
        self.is_home = is_vendors or (is_usual and (service.key_is_configured or not service.local))
        """A key from the environment is meant for this address. It is sent to no other."""

    @cached_property
    def proxy(self) -> str | None:
        return proxy_for(self._url)

    @property
    def has_query(self) -> bool:
        return bool(self._query)

    @property
    def login(self) -> str:
        """`user:password`, if the URL has a user."""
        url = self._url
        return unquote(f"{url.username}:{url.password or ''}") if url.username else ""

    @cached_property
    def secret_parts(self) -> list[str]:
        """The password, and each value in the query that may be a key."""
        pairs = parse_qsl(self._url.query)
        values = [value for name, value in pairs if name not in _PARAMETERS_THAT_ARE_NO_SECRET]
        return [unquote(self._url.password or ""), *values]

    @cached_property
    def destination(self) -> str:
        """Who gets the requests. It stays the same when a key is changed."""
        return f"{self.shown('')} {_tenant_in(self._url)}"

    def url(self, path: str) -> str:
        """A `path` that begins with "^" starts above the version, where llama-server keeps /props."""
        root = re.sub("/(v1|v1beta|v1alpha|api)$", "", self.path) if path.startswith("^") else self.path
        url = f"{self.origin}{root}{path.removeprefix('^')}"
        if not self._query:
            return url
        separator = "&" if "?" in path else "?"
        return f"{url}{separator}{self._query}"

    def shown(self, path: str) -> str:
        """The URL without its query, which may hold a key."""
        return self.url(path).partition("?")[0]


def destination_of(base_url: object) -> str:
    """A registered provider's `base_url` without its credentials."""
    try:
        url = urlsplit(str(revealed(base_url)))
    except ValueError:
        raise ConfigurationError("base_url is not a valid URL. Check the brackets in its host.") from None
    host = url.netloc.rpartition("@")[2].lower()
    return f"{url.scheme}://{host}{url.path.rstrip('/')} {_tenant_in(url)}"


def with_query_redacted(url: str) -> str:
    """Any value in a query may be a key, however it is quoted."""
    path, has_query, query = url.partition("?")
    if not has_query:
        return url
    shown = []
    for pair in query.split("&"):
        name, has_value, _ = pair.partition("=")
        if name in _PARAMETERS_THAT_ARE_NO_SECRET:
            shown.append(pair)
        else:
            shown.append(f"{name}={REDACTED}" if has_value else REDACTED)
    return f"{path}?{'&'.join(shown)}"


def _tenant_in(url: SplitResult) -> str:
    """What chooses a recipient besides the host and the path. A new key or API version does not."""
    user = url.username if url.password else None  # A name that stands alone is a key.
    parameters = [
        (name, value)
        for name, value in parse_qsl(url.query, keep_blank_values=True, errors="surrogateescape")
        if name not in _PARAMETERS_THAT_ARE_NO_SECRET and not re.fullmatch(_CREDENTIAL_PARAMETER, name)
    ]
    return ascii((unquote(user or ""), sorted(parameters)))


def _from_environment(service: Service) -> SplitResult | None:
    if not service.base_url_env:
        return None
    value = variable(service.base_url_env)
    if not value:
        return None
    if "://" not in value and service.port_of_a_bare_host:
        value = _url_of_a_host(value, service.port_of_a_bare_host)
    return url_from(value, service.base_url_env)


def _url_of_a_host(value: str, usual_port: int) -> str:
    """`value` is only a host or a port, and often the address that the server listens on."""
    value = re.sub(r"^(0\.0\.0\.0)?(?=:\d+$|$)", "127.0.0.1", value)
    names_a_port = re.search(r":\d+(/|$)", value)
    return f"http://{value}" if names_a_port else f"http://{value.rstrip('/')}:{usual_port}"


def _port_of(url: SplitResult) -> int:
    usual_port = 443 if url.scheme == "https" else 80
    return url.port or usual_port


def _same_origin(url: SplitResult, other: SplitResult | None) -> bool:
    if other is None:
        return False
    return (url.scheme, url.hostname, _port_of(url)) == (other.scheme, other.hostname, _port_of(other))
