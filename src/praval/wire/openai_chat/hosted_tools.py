"""Ask a host of Chat Completions for the tools that it runs itself. Each host has its own form."""

from praval._json import Json
from praval.errors import CapabilityError
from praval.models import HostedTool
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Recipient
from praval.wire.hosted import require_options

# For each tool, the host's name for each of our options.
_ON_OPENROUTER = {
    "web_search": {
        "allowed_domains": "allowed_domains",
        "blocked_domains": "excluded_domains",
        "max_uses": "max_uses",
        "location": "user_location",
    },
    "web_fetch": {
        "allowed_domains": "allowed_domains",
        "blocked_domains": "blocked_domains",
        "max_uses": "max_uses",
    },
    "image_generation": {"aspect_ratio": "aspect_ratio", "quality": "quality", "format": "output_format"},
}
_ON_COMPOUND = {"allowed_domains": "include_domains", "blocked_domains": "exclude_domains"}
_TYPES_ON_GROQ = {"web_search": "browser_search", "code_execution": "code_interpreter"}


def add_hosted_tools(payload: Json, checked: CheckedRequest, recipient: Recipient) -> None:
    entries = []
    is_on_groq = recipient.provider == "groq"
    is_compound = is_on_groq and "compound" in recipient.model
    for tool in checked.hosted_tools:
        if recipient.provider == "openrouter" and tool.name in _ON_OPENROUTER:
            entries.append(_for_openrouter(tool, recipient))
        elif is_on_groq and not is_compound and tool.name in _TYPES_ON_GROQ:
            require_options(tool, (), recipient)
            entries.append({"type": _TYPES_ON_GROQ[tool.name]})
        elif tool.name != "web_search":
            raise CapabilityError(
                f"Chat Completions has no way to ask {recipient.tag} for {type(tool).__name__}. Remove it, "
                "or use a provider that speaks Responses, such as 'openai:' or 'xai-responses:'."
            )
        elif is_compound:
            payload["search_settings"] = _renamed_options(tool, _ON_COMPOUND, recipient)
        else:
            payload["web_search_options"] = _search_options(tool, recipient)
    if entries:
        payload["tools"] = [*payload.get("tools", ()), *entries]
    if "tools" not in payload:
        payload.pop("tool_choice", None)  # It is refused without tools.


def _renamed_options(tool: HostedTool, names: dict[str, str], recipient: Recipient) -> Json:
    require_options(tool, names, recipient)
    return {names[name]: value for name, value in tool.options.items()}


def _for_openrouter(tool: HostedTool, recipient: Recipient) -> Json:
    entry: Json = {"type": f"openrouter:{tool.name}"}
    if parameters := _renamed_options(tool, _ON_OPENROUTER[tool.name], recipient):
        entry["parameters"] = parameters
    if "user_location" in parameters:
        parameters["user_location"] = {"type": "approximate", **parameters["user_location"]}
    return entry


def _search_options(tool: HostedTool, recipient: Recipient) -> Json:
    """The form of OpenAI's search models, which gateways have copied."""
    require_options(tool, ("location",), recipient)
    location = tool.options.get("location")
    return {"user_location": {"type": "approximate", "approximate": location}} if location else {}
