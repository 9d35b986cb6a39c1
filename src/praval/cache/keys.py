"""What makes two requests identical. Only digests of it are stored."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from praval._json import dumps, dumps_whole
from praval._secrets import revealed
from praval.cache.users_code import identity_of, is_plain_json
from praval.models import ModelRequest
from praval.providers.adapter import ModelInfo
from praval.providers.credentials import StaticCredentials
from praval.providers.http import Encoded
from praval.providers.prepared import Prepared

_NAMES_A_CREDENTIAL = re.compile(r"(?i)auth|key|token|secret|password|cookie|signature|credential")
_ONLY_FOR_THE_RUN = {
    *("cache", "capabilities", "compaction", "deps", "hooks", "max_reasks", "max_tool_rounds", "run_id"),
}
# With these `provider_options`, a provider runs tools or reads state that the payload does not show.
_HOSTED_OPTIONS = {
    *("tools", "mcp_servers", "web_search_options", "search_parameters", "plugins"),
    *("conversation", "container", "prompt", "data_sources"),
}


class Key(NamedTuple):
    """Two digests, since `only=True` ignores the second."""

    request: bytes
    """Of the tenant, the model, the address, the headers and the payload."""
    caller: bytes
    """Of the credentials."""


def reason_to_bypass(info: ModelInfo, prepared: Prepared, *, trusts_urls: bool) -> str | None:
    """Why the same payload may deserve another answer, in words that can follow "since"."""
    checked = prepared.checked
    assert checked is not None
    request = checked.request
    if request.cache is False:
        return "the request has cache=False"
    options = info.options_in(request.provider_options or {})
    if checked.hosted_tools or not _HOSTED_OPTIONS.isdisjoint(options):
        return "the request offers tools that the provider runs"
    if info.users_adapters and not is_plain_json([request.metadata, request.provider_options]):
        return "the request's metadata or provider_options hold an object that an adapter may read"
    if trusts_urls or request.cache:
        return None
    for message in request.messages:
        if not isinstance(message.content, str) and any(part.url for part in message.content):
            return "the request has media by URL, and lacks cache=True"
    return None


def surroundings(info: ModelInfo, tenant: str | None, request: ModelRequest) -> dict[str, object]:
    """All that identifies a request but its payload and its credentials, by the name that an error shows."""
    found: dict[str, object] = {
        "model": str(info.profile.target),
        "address": info.destination,
        "tenant": tenant,
    }
    headers = info.endpoint.access.headers if info.endpoint else None
    for name, value in _without_credentials(headers or {}).items():
        found[f"the header {name}"] = value
    for position, adapter in enumerate(info.users_adapters):
        found[f"adapter {position} ({type(adapter).__name__})"] = identity_of(adapter, request)
    if info.users_adapters:
        found["metadata"] = ascii(request.metadata)  # No provider sees it, but they do.
    return found


def request_digest(around: dict[str, object], prepared: Prepared) -> bytes:
    """`prepared` asks for a whole reply, so that a stream has the same digest."""
    checked = prepared.checked
    assert checked is not None
    digest = hashlib.sha256(dumps_whole([around, checked.capabilities.think_tags]))
    payload: Iterable[bytes]
    if isinstance(prepared.encoded, Encoded):
        outgoing, body = prepared.encoded
        assert body is not None
        digest.update(dumps([outgoing.path, dict(outgoing.headers)]))
        payload = body.slices() if body.whole is None else [body.whole]
    else:
        payload = [dumps_whole(_as_an_adapter_sees(checked.request))]
    for piece in payload:
        digest.update(piece)
    return digest.digest()


def caller_digest(info: ModelInfo, request: bytes, issued: StaticCredentials | None) -> bytes:
    """`issued` is what a key function or a cloud's login gave. With `request` in it, no two rows match."""
    credentials: list[object] = [revealed(key) for key in info.users_keys]
    if info.users_client is not None:
        credentials.append(identity_of(info.users_client))
    if info.endpoint is not None:
        credentials.append(info.endpoint.credentials.identity)
    if issued is not None:
        credentials += [issued.principal or issued.identity, issued.project]
    return hashlib.sha256(request + ascii(credentials).encode()).digest()


def settings_of(request: ModelRequest) -> dict[str, object]:
    """The fields that are set, and that may reach a model, but for the messages and the metadata."""
    return request.model_dump(exclude={*_ONLY_FOR_THE_RUN, "messages", "metadata"}, exclude_defaults=True)


def _as_an_adapter_sees(request: ModelRequest) -> object:
    # An agent marks its messages with the id of their run, which is new each time.
    messages = [message.model_dump(exclude={"run_id"}, exclude_defaults=True) for message in request.messages]
    return [messages, settings_of(request)]


def _without_credentials(named: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(named.items()) if not _NAMES_A_CREDENTIAL.search(name)}
