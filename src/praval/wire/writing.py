"""What the encoders of all protocols share.

An encoder turns messages into its protocol's entries with a plain function, and hands that function to
`written_messages`. That runs it on each section of the history, and keeps the JSON for later rounds.
"""

import hashlib
import mimetypes
import re
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, TypeVar, TypeVarTuple

from praval._json import Json
from praval.models import ContentPart, ModelMessage, ModelRequest, ToolSpec
from praval.profiles.dialogue import Dialogue
from praval.profiles.history import parts_of
from praval.profiles.sections import Messages
from praval.transport.body import Base64, Written
from praval.wire.checked import CheckedRequest

Args = TypeVarTuple("Args")
Item = TypeVar("Item")

ANY_ID = r".+"
TOOL_MODES = ("auto", "none", "required")
"""Any other `tool_choice` is the name of a tool."""
_USUAL_EFFORTS = ("medium", "high", "low")


def opening_system(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Some protocols have a field of its own for these. A later system message is among the turns."""
    return list(takewhile(lambda message: message.role == "system", messages))


def written_messages(
    dialogue: Dialogue,
    write: Callable[[Messages, *Args], list[Json]],
    *args: *Args,
) -> list[Json | Written]:
    """The items of a JSON array that is equal to `write(dialogue.messages, *args)`.

    `write` must give the same entries whether it is shown the whole history or its sections one by one.
    """
    if not dialogue.is_remembered:
        return [*write(dialogue.messages, *args)]
    written = Written.joined(dialogue.map(_as_json, write, args))
    return [written] if written.pieces else []


def written_tools(
    dialogue: Dialogue,
    write: Callable[[list[ToolSpec], *Args], list[Json]],
    *args: *Args,
) -> list[Written]:
    """The same for a request's tools, of which there must be one at least."""
    return [dialogue.tools.once(_as_json, write, args)]


def _as_json(items: list[Item], write: Callable[..., list[Json]], args: tuple[Any, ...]) -> Written:
    return Written.of(write(items, *args))


def settings(request: ModelRequest, names: Mapping[str, str]) -> Json:
    """The settings that the caller gave. `names` has the provider's name for each of ours."""
    given: Json = {}
    if request.model_fields_set.isdisjoint(names):
        return given
    for ours, theirs in names.items():
        value = getattr(request, ours)
        if value is not None:
            given[theirs] = value
    return given


def same_names(*names: str) -> dict[str, str]:
    """For `settings`: those that the provider calls what we call them."""
    return {name: name for name in names}


def effort_of(checked: CheckedRequest) -> str | None:
    """The request's reasoning as one of OpenAI's words, or `None` to leave it to the model."""
    asked = checked.request.reasoning
    capabilities = checked.capabilities
    if asked == "off":
        return "none"
    if isinstance(asked, str):
        return asked
    if asked is True and not capabilities.reasons_by_default:
        for level in _USUAL_EFFORTS:
            if level in capabilities.reasoning_levels:
                return level
    return None


def function_of(tool: ToolSpec, schema_field: str = "parameters") -> Json:
    function: Json = {"name": tool.name}
    if tool.description:
        function["description"] = tool.description
    function[schema_field] = tool.parameters
    return function


def schema_name(schema: Json) -> str:
    """OpenAI wants a name for each response schema, in few characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]


def wire_id(id: str | None, pattern: str) -> str:
    """An id that another provider made may not fit this one. Its stand-in is the same every time."""
    if id and re.fullmatch(pattern, id):
        return id
    return hashlib.sha256(str(id).encode(errors="replace")).hexdigest()[:9]


def url_of(part: ContentPart) -> str | Base64:
    """The part's own URL, or else a data URL."""
    return part.url or Base64(part.data or b"", f"data:{part.mime_type};base64,")


def filename_of(part: ContentPart) -> str:
    if part.filename:
        return part.filename
    extension = mimetypes.guess_extension(part.mime_type or "")
    return f"file{extension or ''}"


def result_text(message: ModelMessage) -> str:
    """A tool's result for a protocol that has no error flag."""
    return f"Error: {message.text}" if message.is_error else message.text


def result_parts(message: ModelMessage) -> list[ContentPart]:
    """A tool's result for a protocol that takes media there, but no error flag with it."""
    if message.is_error:
        return [ContentPart.from_text("Error:"), *parts_of(message)]
    return parts_of(message)
