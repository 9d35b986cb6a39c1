"""Find the root of an API in an address that may name too much of its path, or too little.

An "operation" here is the end of a path, such as /chat/completions, which people often paste with the root.
"""

import re
from typing import NamedTuple

from praval.providers.services import SERVICES, Service
from praval.wire.paths import PROTOCOL_PATHS, PROVIDERS_BY_OPERATION, on_azure

_VERSION = r"/v\d\w*"
_ALWAYS_AN_OPERATION = r"(/chat/completions|/audio/(speech|transcriptions|translations)|/models/[^/]+:\w+)$"
# A gateway may mount an API under any of these words, so they count only where an operation would stand.
_OPERATION_AFTER_A_ROOT = (
    rf"({_VERSION}|/openai|/deployments/[^/]+)"
    r"(?P<operation>/(completions|responses|messages|embeddings|embed|chat|models(/gemini[^/]*)?))$"
)


class ApiLocation(NamedTuple):
    """What every request's URL is made from."""

    root: str
    query: str
    advice: str
    """What is likely wrong with the address, should the server not know the path."""


def locate_api(origin: str, path: str, query: str, service: Service) -> ApiLocation:
    paths = PROTOCOL_PATHS[service.protocol]
    root, operation = _split(path, service)
    unwanted = paths.own_parameters
    if service.is_azure:
        has_query = bool(_without(unwanted, query))
        root, outdated = on_azure(root, paths, has_query=has_query)
        unwanted += outdated
    query = _without(unwanted, query)
    root = _completed(origin, root, operation, service)
    return ApiLocation(root, query, _advice_for_404(origin, root, operation, query, service))


def located_at(root: str, query: str) -> ApiLocation:
    """For a cloud, which has worked out the root by its own rules."""
    # An address that was pasted for Gemini may go on to serve Claude.
    return ApiLocation(root, _without(PROTOCOL_PATHS["generate_content"].own_parameters, query), "")


def _split(path: str, service: Service) -> tuple[str, str]:
    """The root, and the operation that was pasted after it, if any."""
    path = re.sub(r"(?<!:)/{2,}", "/", path).rstrip("/")  # Some proxies take a whole URL in their path.
    path = re.sub(rf"({_VERSION})\1+(?=/|$)", r"\1", path)
    for pattern in (_ALWAYS_AN_OPERATION, *PROTOCOL_PATHS[service.protocol].operations):
        if found := re.search(pattern, path):
            return path[: found.start()], found[0]
    if found := re.search(_OPERATION_AFTER_A_ROOT, path):
        return path[: found.start("operation")], found["operation"]
    return path, ""


def _completed(origin: str, root: str, operation: str, service: Service) -> str:
    """The root with its version, where that is known to be missing."""
    paths = PROTOCOL_PATHS[service.protocol]
    if paths.fixed_root:
        return re.sub(rf"(/v1|{paths.fixed_root})+$", "", root) + paths.fixed_root
    vendors_root = _vendors_root(origin)
    if vendors_root and f"{vendors_root}/".startswith(f"{root}/"):
        return vendors_root
    could_be_whole = bool(root) or not service.is_azure  # Azure serves nothing at the top of its host.
    if vendors_root is None and paths.is_for_chat(operation) and could_be_whole:
        return root  # The whole address was given, so it lacks nothing.
    if service.version_path and not re.search(rf"{_VERSION}(/projects/.*)?$", root):
        return root + service.version_path
    return root or service.bare_path


def _vendors_root(origin: str) -> str | None:
    """The path of the built-in provider that is at this origin, if one is."""
    for service in SERVICES.values():
        if not service.local and f"{service.base_url}/".startswith(f"{origin}/"):
            return str(service.base_url).removeprefix(origin)
    return None


def _advice_for_404(origin: str, root: str, operation: str, query: str, service: Service) -> str:
    paths = PROTOCOL_PATHS[service.protocol]
    if operation in PROVIDERS_BY_OPERATION and not paths.is_for_chat(operation):
        providers = PROVIDERS_BY_OPERATION[operation]
        return f"The base URL ends in {operation}. To call that API, name the provider {providers}."
    if "/openai/deployments/" in root:
        return "" if "api-version=" in query else "A deployment's base URL needs ?api-version=."
    may_lack_version = not operation and not re.search(_VERSION, root) and _vendors_root(origin) is None
    if may_lack_version and paths.usually_under_v1:
        return "If the model's name is right, check the base URL: most servers want /v1 at its end."
    return ""


def _without(parameters: tuple[str, ...], query: str) -> str:
    starts = tuple(f"{name}=" for name in parameters)
    return "&".join(pair for pair in query.split("&") if not pair.startswith(starts))
