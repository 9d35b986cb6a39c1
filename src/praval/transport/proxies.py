"""Choose a proxy once, so that every HTTP library behaves alike."""

import ipaddress
from urllib.parse import SplitResult
from urllib.request import getproxies, proxy_bypass

from praval.errors import ConfigurationError


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def proxy_for(url: SplitResult) -> str | None:
    """The proxy that the environment names for `url`. This machine itself is never reached through one."""
    if is_loopback(url.hostname or ""):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    host_and_port = url.netloc.rpartition("@")[2]
    if not proxy or proxy_bypass(host_and_port):
        return None
    scheme, has_scheme, _ = proxy.partition("://")
    if has_scheme and scheme not in ("http", "https"):
        raise ConfigurationError(
            f"The environment names a {scheme} proxy, and only http and https proxies are built in. "
            f"Add {url.hostname} to NO_PROXY, or pass an http_client that speaks {scheme}."
        )
    return proxy if has_scheme else f"http://{proxy}"
