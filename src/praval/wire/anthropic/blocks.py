"""The blocks in which Anthropic records what it did for the model, and what they are in our terms."""

from typing import Any

from praval._json import Json
from praval.models import HostedCall, ModelMessage

CALLS = ("server_tool_use", "mcp_tool_use")
THINKING = ("thinking", "redacted_thinking")
CONTAINER = "container"
"""The type of the item in which a turn's state keeps its reply's `container`. It is never sent as a block."""

_KINDS_OF_CODE = ("bash_code_execution", "text_editor_code_execution")


def is_result(block: Json) -> bool:
    return str(block.get("type")).endswith("_tool_result") and "tool_use_id" in block


def blocks_in(messages: list[ModelMessage], tag: str) -> list[Json]:
    """All that is replayed of these messages as the provider wrote it."""
    return [block for message in messages for block in message.items_for(tag) or ()]


def tool_of(call: Json) -> str:
    """The name of the tool that a call's block belongs to."""
    name = str(call.get("name"))
    return "code_execution" if name in _KINDS_OF_CODE else name


def hosted_call(call: Json | None, result: Json | None) -> HostedCall:
    """One of the two may be missing: a call can be in flight, and a history can have lost its start."""
    result = result or {}
    if call is None:
        call = {"id": result["tool_use_id"], "name": result["type"].removesuffix("_tool_result")}
    arguments = call.get("input")
    content = result.get("content")
    has_an_error_code = isinstance(content, dict) and "error_code" in content
    return HostedCall(
        id=str(call.get("id") or ""),
        name=tool_of(call),
        arguments=arguments if isinstance(arguments, dict) else {},
        result=readable(content),
        is_error=has_an_error_code or bool(result.get("is_error")),
    )


def housekeeping_call(block: Json) -> HostedCall | None:
    """For work that Anthropic does unasked by the model, and records in one block."""
    match block["type"]:
        case "compaction":
            summary = block.get("content")
            return HostedCall(name="compaction", result=summary, is_error=summary is None)
        case "mcp_tool_listing":
            arguments = {"server_name": block.get("mcp_server_name")}
            return HostedCall(name="mcp_list_tools", arguments=arguments, result=readable(block.get("tools")))
    return None


def readable(value: Any) -> Any:
    """A copy without what is encrypted, and without the bytes of a fetched PDF."""
    if isinstance(value, list):
        return [readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {name: readable(item) for name, item in value.items() if not name.startswith("encrypted_")}
    if kept.get("type") == "base64":
        kept.pop("data", None)
    return kept


def fetched_page(block: Json) -> Json | None:
    """The `document` block inside the result of a fetch that succeeded."""
    match block:
        case {"type": "web_fetch_tool_result", "content": {"content": dict() as document}}:
            return document
    return None
