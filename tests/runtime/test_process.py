"""What only a whole process shows: import, exit, fork and Ctrl-C."""

import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.server import Response, wait_until
from tests.support.speakers import chat_chunk, say

pytestmark = pytest.mark.slow


def start(server, code, *flags):
    program = f"import praval\nruntime = praval.ModelRuntime('vllm:test', base_url={server.url!r})\n"
    command = [sys.executable, *flags, "-c", program + textwrap.dedent(code)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    output, complaints = process.communicate(timeout=30)
    assert (complaints, process.returncode) == ("", 0)
    return output.split()


def test_import_opens_nothing():
    code = """
import socket, ssl, sys, threading
def refuse(*args, **kwargs): raise SystemExit("opened something")
socket.socket.__init__ = ssl.SSLContext.__new__ = threading.Thread.start = refuse
import praval
praval.ModelRuntime("openai:gpt-6.2-sol").explain("Hi")
print([*sys.modules.keys() & {"httpx", "aiohttp", "jsonschema_rs", "trio", "click", "genai_prices"}])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("mistralrs", "praval.ModelRuntime('embedded:some/model').invoke('Hi')"),
        ("redis", "praval.Reef('redis://127.0.0.1')"),
        ("redis", "praval.Limits(concurrency=1, shared='redis://127.0.0.1', name='a')"),
        ("psycopg", "praval.approvals.Approvals('postgresql://127.0.0.1').pending()"),
        ("mcp", "import praval.tools.mcp as mcp; mcp.MCPServer(['server'])"),
    ],
)
def test_missing_extra_names_its_install_command(package, use):
    code = f"import sys; sys.modules[{package!r}] = None; import praval; {use}"
    complaint = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"'{package}" in complaint.partition("extra. Run: pip install ")[2]


@pytest.mark.parametrize(
    "code",
    [
        "runtime.invoke('Hi'); runtime.invoke('Hi')",
        "import asyncio; asyncio.run(runtime.ainvoke('Hi')); asyncio.run(runtime.ainvoke('Hi'))",
        "import trio; trio.run(runtime.ainvoke, 'Hi'); trio.run(runtime.ainvoke, 'Hi')",
    ],
)
def test_exit_prints_nothing(server, code):
    server.default = say("Fine")
    finish(start(server, code, "-W", "error"))
    assert len(server.requests) == 2


def test_runtime_that_is_dropped_as_its_loop_ends_prints_nothing(server):
    server.default = say("Fine")
    code = f"""
    import asyncio
    async def main(steps):
        await praval.ModelRuntime("vllm:test", base_url={server.url!r}).ainvoke("Hi")
        for _ in range(steps):
            await asyncio.sleep(0)
    async def drop_later(steps):
        held = [praval.ModelRuntime("vllm:test", base_url={server.url!r})]
        await held[0].ainvoke("Hi")
        def count_down(left):
            asyncio.get_running_loop().call_soon(count_down, left - 1) if left else held.clear()
        count_down(steps)
    for steps in range(10):
        asyncio.run(main(steps))
        asyncio.run(drop_later(steps))
    """
    finish(start(server, code, "-W", "error"))


def test_loop_closed_by_hand_prints_nothing(server):
    server.default = say("Fine")
    code = """
    import asyncio
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runtime.ainvoke("Hi"))
    loop.close()
    """
    finish(start(server, code))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("kept", ["", "global stream; "])
def test_exit_in_mid_stream_prints_nothing(server, backend, kept):
    server.default = Response([chat_chunk("One")], end="hang")
    code = f"""
    import anyio
    async def main():
        {kept}stream = runtime.astream("Hi")
        async for event in stream:
            if event.type == "delta":
                return
    anyio.run(main, backend={backend!r})
    unfinished = runtime.stream("Hi")
    print(next(unfinished).type, next(unfinished).type)
    """
    assert finish(start(server, code, "-W", "error")) == ["start", "delta"]


def test_fork(server):
    server.default = say("Fine")
    code = """
    import gc, os, sys
    print(runtime.generate_text("parent"), flush=True)
    if (child := os.fork()) == 0:
        print(runtime.generate_text("child"), flush=True)
        runtime.close()
        gc.collect()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    print(runtime.generate_text("parent"))
    """
    assert finish(start(server, code, "-W", "ignore::DeprecationWarning")) == ["Fine"] * 3
    assert (len(server.requests), server.connections) == (3, 2)


@pytest.mark.parametrize("call", ["runtime.invoke('Hi')", "list(runtime.stream('Hi'))"])
def test_ctrl_c_cancels_the_call_and_the_next_one_works(server, call):
    server.queue(Response(end="hang"), lambda request: say(f"open:{len(server.open)}")(request))
    code = f"""
    import time
    try:
        {call}
    except KeyboardInterrupt:
        time.sleep(0.2)
        print(runtime.generate_text("Hi"))
    """
    process = start(server, code)
    assert wait_until(lambda: server.requests, 20)
    process.send_signal(signal.SIGINT)
    assert finish(process) == ["open:1"]
