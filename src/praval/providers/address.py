"""Where a provider's requests go, and which key, if any, may go with them."""

import base64
import os
import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from praval._secrets import Secrets
from praval.errors import ConfigurationError
from praval.providers.services import Service
from praval.transport.exchange import SecretHeaders
from praval.transport.proxies import proxy_for

_URL_MARKS = "%/?:@!$&'()*+,;="
_HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
_HEADER_VALUE = r"[\x20-\x7e]*"


class Address:
    def __init__(
        self,
        name: str,
        service: Service,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
    ) -> None:
        configured = _from_environment(service)
        if not (given := base_url or configured or service.base_url):
            also = f", or set {service.base_url_env}" if service.base_url_env else ""
            raise ConfigurationError(f"{name} has no default address. Pass base_url{also}.")
        self._url = url = _parse(str(given))
        self.host, self.port = url.hostname or "", _origin(url)[2]
        host = f"[{self.host}]" if ":" in self.host else self.host.encode("idna").decode()
        self.origin = f"{url.scheme}://{host}" + (f":{url.port}" if url.port else "")
        self.path = quote(_api_path(url.path, service), _URL_MARKS, errors="replace")
        self._query = quote(url.query, _URL_MARKS, errors="replace")

        keyless = service.local and not service.key_is_configured
        homes = [] if keyless else [_parse(home) for home in (service.base_url, configured) if home]
        at_home = any(_origin(home) == _origin(url) for home in homes) or (
            url.scheme == "https" and f".{self.host}".endswith(service.key_hosts)
        )
        found = next((variable for variable in service.key_env if os.environ.get(variable, "").strip()), None)
        key = api_key if api_key is not None else os.environ[found] if found and at_home else ""
        if not isinstance(key, str):
            raise ConfigurationError(f"api_key must be a string, not {type(key).__name__}.")
        self.headers = SecretHeaders({"user-agent": "praval", "accept-encoding": "identity"})
        if at_home:
            self.headers.update({h: os.environ[v] for h, v in service.header_env if os.environ.get(v)})
        login = ""
        if key := key.strip():
            self.headers[service.key_header] = (
                f"Bearer {key}" if service.key_header == "authorization" else key
            )
        if url.username:
            login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
            self.headers.setdefault("authorization", f"Basic {login}")
        self.headers.update({header.lower(): str(value) for header, value in headers.items()})
        in_query = (value for _, value in parse_qsl(url.query))
        self.secrets = Secrets([key, login, unquote(url.password or ""), *headers.values(), *in_query])

        self.key_advice = ""
        """What to say if the server wants a key and none was sent."""
        if not key and found and not at_home and not keyless:
            self.key_advice = f"{found} is not sent to {self.host}; pass api_key= to send a key there."
        elif not key:
            variable = f"Set {service.key_env[0]} or pass" if at_home and service.key_env else "Pass"
            self.key_advice = f"No key is set for {name}. {variable} api_key=."
        vendors_own = bool(service.base_url) and _origin(_parse(service.base_url or "")) == _origin(url)
        self.lacks_key = not (key or headers or login or keyless) and vendors_own and bool(service.key_env)

    def check_headers(self) -> None:
        for name in self.headers:
            if not re.fullmatch(_HEADER_NAME, name) or not re.fullmatch(_HEADER_VALUE, self.headers[name]):
                raise ConfigurationError(
                    f"The key or header {name!r} holds a line break or a character that is not ASCII. "
                    "Copy it again."
                )

    @cached_property
    def proxy(self) -> str | None:
        return proxy_for(self._url)

    def url(self, path: str) -> str:
        """A `path` that begins with "^" starts above the version, where llama-server keeps /props."""
        root = re.sub("/(v1|api)$", "", self.path) if path.startswith("^") else self.path
        url = f"{self.origin}{root}{path.removeprefix('^')}"
        return f"{url}{'&' if '?' in path else '?'}{self._query}" if self._query else url

    def shown(self, path: str) -> str:
        return self.url(path).partition("?")[0]


def _from_environment(service: Service) -> str | None:
    value = os.environ.get(service.base_url_env or "", "").strip()
    if value and "://" not in value and service.endpoint == "ollama_chat":
        # OLLAMA_HOST is often only a host or a port, and often the address that the server listens on.
        value = re.sub(r"^(0\.0\.0\.0)?(?=:\d+$|$)", "127.0.0.1", value)
        return f"http://{value}" if re.search(r":\d+(/|$)", value) else f"http://{value.rstrip('/')}:11434"
    return value or None


def _parse(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url.strip())
        host = (url.hostname or "").encode("idna")
        valid = url.scheme in ("http", "https") and bool(host) and url.port != 0
        valid = valid and not re.search(r"[\x00-\x20]", url.geturl())
    except ValueError:
        valid = False
    if not valid:
        # The value is not repeated, since a key pasted into the wrong argument would be printed.
        raise ConfigurationError("The base URL must look like http://host:port/path or https://host/path.")
    return url


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


def _api_path(path: str, service: Service) -> str:
    path = path.rstrip("/")
    if service.endpoint == "ollama_chat":
        return re.sub(r"/(v1|api)$", "", path) + "/api"
    if service.version_path and not re.search(r"/v\d\w*(/projects/.*)?$", path):
        return path + service.version_path
    return path or service.bare_path
