"""How the hosted tools are offered on Responses, by OpenAI and by xAI."""

import math

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebSearch
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Recipient
from praval.wire.hosted import require_options

_XAI = "xai-responses"
_MOST_DOMAINS_ON_XAI = 5

# A call comes back without its results unless they are asked for.
_RESULTS_OF = {
    "web_search": ["web_search_call.action.sources", "web_search_call.results"],
    "code_execution": ["code_interpreter_call.outputs"],
    "file_search": ["file_search_call.results"],
}

_STANDARD_SIZES = {(1, 1): "1024x1024", (3, 2): "1536x1024", (2, 3): "1024x1536"}
_SIZE_STEP = 16
_LEAST_PIXELS = 1024 * 1024
_MOST_PIXELS = 3840 * 2160
_LONGEST_EDGE = 3840
_WIDEST_RATIO = 3


def add_hosted_tools(payload: Json, checked: CheckedRequest, recipient: Recipient) -> None:
    """Put them after the payload's functions, with the settings that they need."""
    for tool in checked.hosted_tools:
        payload.setdefault("tools", []).append(_hosted_tool(tool, recipient))
        if results := _results_of(tool, recipient):
            payload.setdefault("include", []).extend(results)
        if isinstance(tool, WebSearch) and tool.max_uses:
            if len(checked.hosted_tools) > 1:
                raise CapabilityError(
                    f"{recipient.provider} has one limit for all hosted tools together, so WebSearch takes "
                    "max_uses only where it is the only one. Leave it out, or set max_tool_calls in "
                    "provider_options."
                )
            payload["max_tool_calls"] = tool.max_uses


def _results_of(tool: HostedTool, recipient: Recipient) -> list[str]:
    results = _RESULTS_OF.get(tool.name, [])
    return results[:1] if recipient.provider == _XAI else results  # xAI names the sources, and no more.


def _hosted_tool(tool: HostedTool, recipient: Recipient) -> Json:
    is_xai = recipient.provider == _XAI
    match tool:
        case WebSearch() if is_xai:
            return _xai_search(tool, recipient)
        case WebSearch():
            return _search(tool, recipient)
        case CodeExecution() if is_xai:
            return {"type": "code_interpreter"}
        case CodeExecution():
            return {"type": "code_interpreter", "container": {"type": "auto"}}
        case FileSearch():
            return _given(type="file_search", vector_store_ids=tool.stores, max_num_results=tool.max_results)
    assert isinstance(tool, ImageGeneration)  # Validation has refused WebFetch.
    size = tool.aspect_ratio and _size_for(tool.aspect_ratio)
    return _given(type="image_generation", size=size, quality=tool.quality, output_format=tool.format)


def _search(tool: WebSearch, recipient: Recipient) -> Json:
    require_options(tool, ("allowed_domains", "max_uses", "location"), recipient)
    location = tool.location and {"type": "approximate", **tool.location}
    filters = _given(allowed_domains=tool.allowed_domains)
    return _given(type="web_search", filters=filters, user_location=location)


def _xai_search(tool: WebSearch, recipient: Recipient) -> Json:
    require_options(tool, ("allowed_domains", "blocked_domains"), recipient)
    if len(tool.allowed_domains or tool.blocked_domains or ()) > _MOST_DOMAINS_ON_XAI:
        raise CapabilityError(f"WebSearch takes at most {_MOST_DOMAINS_ON_XAI} domains on xAI; name fewer.")
    filters = _given(allowed_domains=tool.allowed_domains, excluded_domains=tool.blocked_domains)
    return _given(type="web_search", filters=filters)


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _size_for(aspect_ratio: str) -> str:
    """The smallest size of a megapixel or more that has just this ratio."""
    width, height = map(int, aspect_ratio.split(":"))
    if 0 < max(width, height) <= _WIDEST_RATIO * min(width, height):
        common = math.gcd(width, height)
        width //= common
        height //= common
        if standard := _STANDARD_SIZES.get((width, height)):
            return standard
        scale = _SIZE_STEP * max(math.ceil(math.sqrt(_LEAST_PIXELS / (width * height)) / _SIZE_STEP), 1)
        width *= scale
        height *= scale
        if max(width, height) <= _LONGEST_EDGE and width * height <= _MOST_PIXELS:
            return f"{width}x{height}"
    raise CapabilityError(
        f"OpenAI has no image size with the aspect_ratio {aspect_ratio!r}. Use a ratio of small numbers "
        "from 1:3 to 3:1, such as '16:9'."
    )
