"""What passes between a protocol and the adapter that drives it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from praval._json import Json
from praval.profiles import Target
from praval.transport.body import Body
from praval.transport.download import Download
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.turn import Turn


class Recipient(NamedTuple):
    """Whom a payload is for."""

    model: str
    tag: str
    """The `provider` of the `ProviderState` that this destination writes, and may be sent again."""
    dialect: ChatDialect
    provider: str = ""
    """The built-in provider that it is, or is like."""


def recipient_for(target: Target, dialect: ChatDialect) -> Recipient:
    tag = target.provider
    if target.provider == "openai-compatible":
        # One name stands for any number of vendors here, so the host tells them apart.
        tag = f"{target.provider}@{urlsplit(target.address or '').hostname}"
    return Recipient(target.model, tag, dialect, target.like or target.provider)


@dataclass(slots=True)
class Outgoing:
    """A request as an encoder gives it, without the address and the credentials."""

    path: str
    payload: Json | None
    """`None` makes the request a GET."""
    stream: bool = False
    """The reply is expected as a stream of events."""
    form: bool = False
    """The payload goes as multipart form data, and not as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: Body | None = None
    """Sent as it is, in place of a payload."""
    method: str | None = None
    """For a request that is neither a GET nor a POST."""


class Job(NamedTuple):
    """One request that is not chat. `read` gets the reply, parsed if `json`, and notes usage on the turn."""

    outgoing: Outgoing
    read: Callable[[Any, Turn], Any]
    json: bool = True
    into: Download | None = None
    """Takes the body of a good reply, whatever its size. `read` then gets this in its place."""
    reports_errors: bool = False
    """An `error` in a good reply is news of something else, and no failure of this request."""
