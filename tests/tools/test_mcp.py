"""Tools from a real MCP server, over stdio and over HTTP on loopback."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

from praval import ToolPolicy, errors
from praval.tools.mcp import MCPServer
from tests.support.interfaces import Interface
from tests.support.server import wait_until
from tests.tools.test_tools import call, results, scripted

pytestmark = pytest.mark.slow

STDIO = [sys.executable, str(Path(__file__).parents[1] / "support" / "mcp_server.py")]


@pytest.fixture(params=["stdio", "http"])
def target(request):
    if request.param == "stdio":
        yield STDIO
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*STDIO, str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            assert wait_until(listening, 30)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def test_calls_errors_and_timeouts_through_every_interface(target):
    with MCPServer(target) as server:
        assert server.tools[0].spec.description == "Count up."
        for total, name in enumerate(["asyncio", "trio", "sync"], 1):
            calls = [
                call("shop_count", by=1),
                call("shop_count", by="x"),
                call("fail"),
                call("picture"),
                call("hang"),
            ]
            runtime = scripted(calls, call("hang"), "Done", tool_policy=ToolPolicy(timeout=0.7))
            response = Interface(name).invoke(runtime, tools=server.tools)
            counted, invalid, failed, _, hung, again = results(response)
            assert counted == f"Total {total}" and "Invalid arguments" in invalid and "Out of stock" in failed
            assert response.messages[4].media[0].mime_type == "image/png"
            assert "outcome unknown" in hung and "not be run again" in again
        assert "outcome unknown" in results(scripted(call("die"), "Done").invoke("Hi", tools=server.tools))[0]
        assert "did not run" in results(scripted(call("fail"), "Done").invoke("Hi", tools=server.tools))[0]


@pytest.mark.anyio
async def test_approval_across_connections(tmp_path):
    runtime = scripted(call("a_shop_count", by=2), "Done", store=tmp_path / "runs.db")
    with pytest.raises(errors.InterventionRequired) as pause:
        async with MCPServer(STDIO, prefix="a_", requires_approval=True) as server:
            await runtime.ainvoke("Hi", tools=server.tools)
    await runtime.aapprove(pause.value.interventions[0].id, arguments={"by": 5})
    async with MCPServer(STDIO, prefix="a_", requires_approval=True) as server:
        response = await runtime.aresume(pause.value.run_id, tools=server.tools)
    assert results(response)[0].endswith("Total 5")


def test_server_that_does_not_start_says_why():
    command = [sys.executable, "-c", "import os, sys; sys.exit('Bad token ' + os.environ['TOKEN'])"]
    with (
        pytest.raises(errors.ConfigurationError, match=r"Bad token \[redacted\]"),
        MCPServer(command, env={"TOKEN": "CANARY-1"}),
    ):
        pass
