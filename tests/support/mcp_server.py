"""A real MCP server: over stdio, or over HTTP on the port given as its argument."""

import os
import sys

import anyio
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")
counted = []


@server.tool(name="shop.count")
def count(by: int) -> str:
    """Count up."""
    counted.append(by)
    return f"Total {sum(counted)}"


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG....", format="png")


@server.tool()
def fail() -> str:
    raise ToolError("Out of stock")


@server.tool()
async def hang() -> str:
    await anyio.sleep(30)


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
