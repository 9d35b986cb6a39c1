"""Ask Gemini for the tools that it runs itself."""

import re

from praval._json import Json
from praval.models import FileSearch, HostedTool, ImageGeneration, WebFetch, WebSearch
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Recipient
from praval.wire.hosted import require_options


def add_hosted_tools(payload: Json, checked: CheckedRequest, recipient: Recipient) -> None:
    entries = []
    for tool in checked.hosted_tools:
        if isinstance(tool, ImageGeneration):
            payload.setdefault("generationConfig", {}).update(_image_settings(tool, recipient))
        else:
            entries.append(_entry(tool, recipient))
    if not entries:
        return
    payload["tools"] = [*entries, *payload.get("tools", ())]
    if shows_its_calls(recipient):
        # Gemini refuses its own tools beside functions without this. The mode is then left to it, unless
        # a call is forced.
        tool_config = {} if checked.request.tool_choice == "auto" else payload.get("toolConfig", {})
        payload["toolConfig"] = tool_config | {"includeServerSideToolInvocations": True}


def _entry(tool: HostedTool, recipient: Recipient) -> Json:
    if isinstance(tool, WebSearch):
        require_options(tool, ("blocked_domains",) if recipient.provider == "vertex" else (), recipient)
        return {"googleSearch": {"excludeDomains": tool.blocked_domains} if tool.blocked_domains else {}}
    if isinstance(tool, FileSearch):
        limit = {"topK": tool.max_results} if tool.max_results else {}
        return {"fileSearch": {"fileSearchStoreNames": tool.stores, **limit}}
    require_options(tool, (), recipient)
    return {"urlContext" if isinstance(tool, WebFetch) else "codeExecution": {}}


def _image_settings(tool: ImageGeneration, recipient: Recipient) -> Json:
    """Drawing is no tool here, but a kind of answer that the image models have."""
    taken = ("aspect_ratio", "format") if recipient.provider == "vertex" else ("aspect_ratio",)
    require_options(tool, taken, recipient)
    image_config: Json = {}
    if tool.aspect_ratio:
        image_config["aspectRatio"] = tool.aspect_ratio
    if tool.format:
        image_config["imageOutputOptions"] = {"mimeType": f"image/{tool.format}"}
    config: Json = {"responseModalities": ["TEXT", "IMAGE"]}
    if image_config:
        config["imageConfig"] = image_config
    return config


def shows_its_calls(recipient: Recipient) -> bool:
    """Whether it has `toolCall` and `toolResponse` parts, which came with Gemini 3 and are not on Vertex."""
    return recipient.provider != "vertex" and not re.search(r"gemini-[12]\b|gemma", recipient.model)


def is_taken_back(part: Json, recipient: Recipient) -> bool:
    """Whether a part that Gemini wrote may be in a later request to this model."""
    step = part.get("toolCall") or part.get("toolResponse")
    if not step:
        return True
    return shows_its_calls(recipient) and step.get("toolType") != "MEDIA_PROCESSING"
