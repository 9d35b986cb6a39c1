"""Show the model its earlier hosted calls, although nothing is stored at the provider.

OpenAI looks such an item up by its id, which fails for one that was never stored, and ignores the results
that are sent with it. So each goes as a function call with its output, and an image as an input image.
"""

import re
from collections.abc import Iterator

from praval._json import Json, dumps
from praval.models import ContentPart, HostedCall, ModelMessage
from praval.wire.openai_responses.items import (
    CODE,
    IMAGE,
    OUTPUT_OF,
    WHOLE_CALLS,
    hosted_call,
    image_of,
    is_chart,
    is_for_the_client,
)
from praval.wire.writing import url_of, wire_id

CALL_ID = r".{1,64}"
_SEEN_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NEEDS_ITS_ID = {*WHOLE_CALLS, "shell_call", OUTPUT_OF["shell_call"]} - {"compaction"}


def with_stand_ins(own: list[Json], message: ModelMessage, *, sees_images: bool) -> list[Json]:
    """The items `own` of this message, in a form that is accepted."""
    images = iter(message.media)
    items = []
    for item in own:
        kind = item.get("type")
        if kind == "message":
            items.append(_without_container_files(item))
        elif kind == "tool_search_call" and is_for_the_client(item):
            nothing_found: Json = {"call_id": item.get("call_id"), "execution": "client", "tools": []}
            items += [item, {"type": OUTPUT_OF[kind], **nothing_found}]
        elif is_for_the_client(item):
            items += _exchange(hosted_call(item), "The tool was not run.")
        elif kind not in _NEEDS_ITS_ID:
            items.append(item)
        elif kind == IMAGE:
            items += _image_exchange(item, images, sees_images=sees_images)
        elif kind == CODE:
            items += _code_exchange(item, message, sees_images=sees_images)
        elif kind == "shell_call":
            outputs = (other for other in own if other.get("type") == OUTPUT_OF[kind])
            output = next((other for other in outputs if other.get("call_id") == item.get("call_id")), None)
            items += _exchange(hosted_call(item, output))
        elif kind not in ("mcp_list_tools", OUTPUT_OF["shell_call"]):  # OpenAI lists the tools again.
            items += _exchange(hosted_call(item))
    return items


def _without_container_files(item: Json) -> Json:
    """The container that an annotation names expires within the hour."""
    if not any(part.get("annotations") for part in item.get("content") or ()):
        return item
    parts = []
    for part in item["content"]:
        if annotations := part.get("annotations"):
            part = part | {"annotations": [one for one in annotations if "container_id" not in one]}
        parts.append(part)
    return item | {"content": parts}


def _exchange(call: HostedCall, output: str | list[Json] | None = None) -> list[Json]:
    arguments = dumps(call.arguments).decode()
    id = wire_id(call.id, CALL_ID) if call.id else wire_id(f"{call.name}\n{arguments}", CALL_ID)
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64]
    return [
        {"type": "function_call", "call_id": id, "name": name, "arguments": arguments},
        {"type": "function_call_output", "call_id": id, "output": output or _result_text(call)},
    ]


def _result_text(call: HostedCall) -> str:
    if call.result is None:
        return "Error." if call.is_error else "Its results were not kept."
    text = call.result if isinstance(call.result, str) else dumps(call.result).decode()
    return f"Error: {text}" if call.is_error else text


def _image_exchange(item: Json, images: Iterator[ContentPart], *, sees_images: bool) -> list[Json]:
    call = hosted_call(item)
    if item.get("result") is None:
        return _exchange(call)
    # A turn that an earlier release stored has the image in its item.
    image = image_of(item) if item["result"] else next(images, None)
    if image is None or not sees_images or image.mime_type not in _SEEN_IMAGES:
        return _exchange(call, "The user was given the image. You cannot be shown it again.")
    # The tool edits only the images of a user's message.
    caption = {"type": "input_text", "text": "[The image that you made.]"}
    shown = {"role": "user", "content": [caption, _input_image(url_of(image))]}
    return [*_exchange(call, "The user was given the image, which follows."), shown]


def _code_exchange(item: Json, message: ModelMessage, *, sees_images: bool) -> list[Json]:
    """The charts of a run are in the message's own record of the call."""
    call = next((one for one in message.hosted_calls if one.id and one.id == item.get("id")), None)
    call = call or hosted_call(item)
    if not (isinstance(call.result, list) and any(map(is_chart, call.result))):
        return _exchange(call)
    output = []
    for one in call.result:
        if not is_chart(one):
            output.append({"type": "input_text", "text": dumps(one).decode()})
        elif sees_images and one["url"].removeprefix("data:").startswith(_SEEN_IMAGES):
            output.append(_input_image(one["url"]))
        else:
            output.append({"type": "input_text", "text": "[An image.]"})
    return _exchange(call, output)


def _input_image(url: object) -> Json:
    return {"type": "input_image", "image_url": url, "detail": "auto"}
