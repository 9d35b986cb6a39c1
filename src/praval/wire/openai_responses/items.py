"""The output items in which a response records what the provider did, and what they are in our terms."""

from typing import Any

from praval._json import Json
from praval.models import ContentPart, HostedCall
from praval.wire.generated import media_from_data
from praval.wire.pieces import parse_arguments

IMAGE = "image_generation_call"
CODE = "code_interpreter_call"
APPROVAL = "mcp_approval_request"

# Each of these holds a call and its result. The value is our name for it, unless it names its own tool.
WHOLE_CALLS = {
    "web_search_call": "web_search",
    "file_search_call": "file_search",
    CODE: "code_execution",
    IMAGE: "image_generation",
    "mcp_call": "mcp_call",
    "mcp_list_tools": "mcp_list_tools",
    APPROVAL: APPROVAL,
    "compaction": "compaction",
    "x_search_call": "x_search",  # xAI
}
# Each of these is followed by an item with its result, whose type is the value.
OUTPUT_OF = {
    "tool_search_call": "tool_search_output",
    "shell_call": "shell_call_output",
    "program": "program_output",
    "clock_call": "clock_call_output",
    "video_metadata_call": "video_metadata_call_output",
    "video_read_call": "video_read_call_output",
}
_CALLS_FOR_THE_CLIENT = ("custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")

_RESULT_FIELDS = ("error", "results", "outputs", "output", "tools", "result")
_BOOKKEEPING = ("type", "id", "call_id", "status", "created_by", "caller", "execution", "container_id")
_OPAQUE = ("encrypted_content", "fingerprint")


def is_for_the_client(item: Json) -> bool:
    """Whether it asks us to run a tool that is no function. Only provider options can have offered one."""
    if item.get("type") == "shell_call":
        return (item.get("environment") or {}).get("type") in (None, "local")
    return item.get("type") in _CALLS_FOR_THE_CLIENT or item.get("execution") == "client"


def hosted_call(item: Json, output: Json | None = None) -> HostedCall:
    """`output` is the item that holds the result, for the kinds that have one."""
    kind = item["type"]
    name = WHOLE_CALLS.get(kind) or kind.removesuffix("_call")
    if kind == "mcp_call":
        name = item.get("name") or name
    ending = output or item
    return HostedCall(
        id=str(item.get("id") or ""),
        name=name,
        arguments=_arguments_of(item),
        result=_result_of(ending),
        is_error=ending.get("status") == "failed" or bool(ending.get("error")),
    )


def _arguments_of(item: Json) -> Json:
    action = item.get("action")
    if isinstance(action, dict):
        return {name: value for name, value in action.items() if name != "sources"}
    written = item.get("arguments")
    if isinstance(written, dict):
        return written
    if isinstance(written, str) and item["type"] != APPROVAL:
        try:
            return parse_arguments(written)
        except ValueError:
            return {"arguments": written}
    left_out = (*_BOOKKEEPING, *_RESULT_FIELDS, *_OPAQUE)
    return {name: value for name, value in item.items() if name not in left_out and value is not None}


def _result_of(item: Json) -> Any:
    if item["type"] == IMAGE:
        return item.get("error")  # The image is in the turn's media.
    if item["type"] == "web_search_call":
        action = item.get("action") or {}
        found = {"sources": action.get("sources"), "results": item.get("results")}
        return {name: value for name, value in found.items() if value is not None} or None
    for name in _RESULT_FIELDS:
        if item.get(name) is not None:
            return item[name]
    if item["type"] in OUTPUT_OF.values():
        return {name: value for name, value in item.items() if name not in (*_BOOKKEEPING, *_OPAQUE)}
    return None


def image_of(item: Json) -> ContentPart:
    """For an image call that has a `result`. Raises `ValueError` if that cannot be read."""
    format = item.get("output_format") or "png"
    image = media_from_data(item["result"], "image/svg+xml" if format == "svg" else f"image/{format}")
    if image is None:
        raise ValueError("a generated image is not base64")
    return image


def is_chart(output: object) -> bool:
    """Whether one of the outputs of a run of code is an image that is given inline."""
    match output:
        case {"type": "image", "url": str() as url}:
            return url.startswith("data:")
    return False


def without_bulk(item: Json) -> Json:
    """An item as a turn's state keeps it: without the images and logprobs that the message's parts hold."""
    kind = item.get("type")
    if kind == IMAGE and item.get("result"):
        return item | {"result": ""}  # An empty one stands for the next of the message's media.
    if kind == CODE and item.get("outputs"):
        return item | {"outputs": [output for output in item["outputs"] if not is_chart(output)]}
    if kind == "message" and any(part.get("logprobs") for part in item.get("content") or ()):
        parts = [part | {"logprobs": []} if part.get("logprobs") else part for part in item["content"]]
        return item | {"content": parts}
    return item
