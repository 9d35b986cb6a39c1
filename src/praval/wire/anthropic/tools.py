"""How the hosted tools are offered to Claude. None of these versions needs a beta header."""

import re

from praval._json import Json
from praval.models import HostedTool, WebSearch
from praval.wire.checked import CheckedRequest
from praval.wire.codec import Recipient
from praval.wire.hosted import require_options

_FROM_CLAUDE_4_6 = re.compile(r"claude-[a-z]+-(4-[6-9]|[5-9])\b")
_CURRENT_VERSIONS = {"web_search": "20260318", "web_fetch": "20260318", "code_execution": "20260521"}
_FIRST_VERSIONS = {"web_search": "20250305", "web_fetch": "20250910", "code_execution": "20250825"}
_WEB_OPTIONS = ("allowed_domains", "blocked_domains", "max_uses")
_RUNS_IN_A_CONTAINER = re.compile(r"code_execution_|web_(search|fetch)_(?!2025)")


def hosted_tool(tool: HostedTool, recipient: Recipient, *, cites: bool) -> Json:
    require_options(tool, (*_WEB_OPTIONS, "location"), recipient)
    is_current = recipient.provider != "vertex" and _FROM_CLAUDE_4_6.search(recipient.model)
    version = (_CURRENT_VERSIONS if is_current else _FIRST_VERSIONS)[tool.name]
    written: Json = {"type": f"{tool.name}_{version}", "name": tool.name}
    written |= {name: value for name, value in tool.options.items() if name in _WEB_OPTIONS}
    if is_current and tool.name != "code_execution":
        written["allowed_callers"] = ["direct"]  # What the model reads through its own code is not cited.
    if isinstance(tool, WebSearch) and tool.location:
        written["user_location"] = {"type": "approximate", **tool.location}
    if tool.name == "web_fetch" and cites:
        written["citations"] = {"enabled": True}
    return written


def tools_in(options: Json) -> list[Json]:
    """The tools that provider options add."""
    return [tool for tool in options.get("tools") or () if isinstance(tool, dict)]


def runs_code(checked: CheckedRequest, options: Json) -> bool:
    """Whether the request gets a container. Anthropic refuses to be told of one otherwise."""
    if any(tool.name == "code_execution" for tool in checked.hosted_tools):
        return True
    return any(map(_needs_a_container, tools_in(options)))


def _needs_a_container(tool: Json) -> bool:
    kind = str(tool.get("type"))
    if "allowed_callers" in tool and not kind.startswith("code_execution"):
        return any(caller != "direct" for caller in tool["allowed_callers"])
    return _RUNS_IN_A_CONTAINER.match(kind) is not None
