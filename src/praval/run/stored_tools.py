"""A tool as a store keeps it, by which a resume tells whether it has been given the same one."""

from contextlib import suppress
from typing import Any

from praval._json import dumps_whole, loads_whole
from praval.models import HostedTool, ToolSpec
from praval.models.hosted_tools import HOSTED_TOOLS
from praval.run.writable import sendable_spec
from praval.schemas.finite import finite_schema
from praval.schemas.nodes import Schema, rewrite
from praval.tools import Tool
from praval.tools.mcp import RemoteTool


def stored_tool(spec: ToolSpec | HostedTool, tool: Tool[Any] | None) -> dict[str, Any]:
    if isinstance(spec, HostedTool):
        return {"name": spec.name, "hosted": spec.options, "parameters": {}, "external": True}
    stored: dict[str, Any] = {
        "name": spec.name,
        "description": spec.description,
        "parameters": spec.parameters,
        "external": tool is None,
    }
    if isinstance(tool, RemoteTool):
        stored["remote_name"] = tool.remote_name
    return stored


def change_in(given: Tool[Any] | None, stored: dict[str, Any]) -> str | None:
    if given is None:
        return "is missing or denied"
    if isinstance(given, RemoteTool):
        earlier = stored.get("remote_name")  # The first release stored none.
        if earlier is None and given.has_namesake:
            return f"now means the MCP server's {given.remote_name!r}, and may have meant another"
        if earlier not in (None, given.remote_name):
            return f"now means the MCP server's {given.remote_name!r}, where it meant {earlier!r}"
    parameters = given.spec.parameters
    if parameters != stored["parameters"] and shape_of(parameters) != shape_of(stored["parameters"]):
        return "has other parameters than it had"
    return None


def spec_in(stored: dict[str, Any]) -> ToolSpec | HostedTool:
    if "hosted" in stored:
        return HOSTED_TOOLS[stored["name"]](**stored["hosted"])
    return sendable_spec(ToolSpec(stored["name"], stored["description"], stored["parameters"]))


def shape_of(schema: Schema | None) -> Any:
    """A schema without its wording, so that a reworded docstring is not a changed tool."""

    def unworded(node: Schema, path: str) -> Schema:
        return {key: value for key, value in node.items() if key not in ("description", "title")}

    plain = loads_whole(dumps_whole(schema))
    with suppress(ValueError):  # The first release stored a schema's infinite bounds and defaults.
        plain = finite_schema(plain)
    return rewrite(plain, unworded)
