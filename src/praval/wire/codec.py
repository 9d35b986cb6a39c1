"""One module for each wire protocol. None does I/O: a request gives a payload, and JSON fills a turn."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol, cast
from urllib.parse import urlsplit

from praval.models import ContentPart, ModelMessage, ModelRequest, ToolSpec
from praval.profiles import Target
from praval.profiles.history import parts_of
from praval.providers.services import Service
from praval.transport.body import Base64
from praval.transport.framing import Lines
from praval.wire.checked import CheckedRequest
from praval.wire.decoder import Decoder
from praval.wire.openai_chat.dialect import ChatDialect
from praval.wire.turn import Turn

Json = dict[str, Any]

_MODULES = {
    "chat": "openai_chat",
    "responses": "openai_responses",
    "messages": "anthropic",
    "generate_content": "gemini",
    "cohere_chat": "cohere",
    "ollama_chat": "ollama",
}


@dataclass(frozen=True, slots=True)
class Wire:
    """Whom a payload is for."""

    model: str
    tag: str
    dialect: ChatDialect


def wire_for(target: Target, service: Service) -> Wire:
    tag = target.provider
    if target.provider == "openai-compatible":
        # One name stands for any number of vendors here, so the host tells them apart.
        tag = f"{target.provider}@{urlsplit(target.address or '').hostname}"
    return Wire(target.model, tag, service.dialect)


@dataclass(slots=True)
class Outgoing:
    """A payload of `None` makes the request a GET."""

    path: str
    payload: Json | None
    stream: bool = False
    form: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Job:
    """One request that is not chat. `read` gets the reply, parsed if `json`, and notes usage on the turn."""

    outgoing: Outgoing
    read: Callable[[Any, Turn], Any]
    json: bool = True


class Codec(Protocol):
    @property
    def Framing(self) -> type[Lines]: ...
    @property
    def Decoder(self) -> type[Decoder]: ...
    def encode(self, call: CheckedRequest, wire: Wire) -> Outgoing: ...


def codec_for(endpoint: str) -> Codec:
    return cast(Codec, import_module(f"praval.wire.{_MODULES[endpoint]}.request"))


def settings(request: ModelRequest, names: Mapping[str, str]) -> Json:
    """The settings that the caller gave, under the provider's names."""
    if request.model_fields_set.isdisjoint(names):
        return {}
    return {theirs: value for ours, theirs in names.items() if (value := getattr(request, ours)) is not None}


def url_of(part: ContentPart) -> str | Base64:
    return part.url or Base64(part.data or b"", f"data:{part.mime_type};base64,")


def function_of(tool: ToolSpec, schema_field: str = "parameters") -> Json:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, schema_field: tool.parameters}


def cohere_names(tools: Sequence[ToolSpec]) -> dict[str, str]:
    """What Cohere, which refuses hyphens, is told that each tool with one is called."""
    taken = {tool.name for tool in tools}
    names = {}
    for ours in sorted(name for name in taken if "-" in name):
        theirs = ours.replace("-", "_")
        while theirs in taken:
            theirs += "_"
        taken.add(theirs)
        names[ours] = theirs
    return names


def schema_name(schema: Json) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]


def wire_id(id: str | None, pattern: str) -> str:
    """An id that another provider made may not fit this one. Its stand-in is the same every time."""
    if id and re.fullmatch(pattern, id):
        return id
    return hashlib.sha256(str(id).encode(errors="replace")).hexdigest()[:9]


def result_text(message: ModelMessage) -> str:
    """A tool's result for a protocol that has no error flag."""
    return f"Error: {message.text}" if message.is_error else message.text


def result_parts(message: ModelMessage) -> list[ContentPart]:
    """A tool's result for a protocol that takes media there, but no error flag with it."""
    label = [ContentPart.from_text("Error:")] if message.is_error else []
    return [*label, *parts_of(message)]
