"""The programs in examples/ run."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from praval.testing import Reply
from tests.shaping.helpers import call
from tests.support.obliging import environment, oblige
from tests.support.server import Response, sse, wait_until
from tests.support.speakers import say

EXAMPLES = Path(__file__).parent.parent / "examples"
ANSWER = "Here is the answer.\n"
OUTPUTS = {
    "streaming_agent": [ANSWER * 2],
    "tool_fan_out": ["stock {'sku': 'B7'} -> 12", "price {'sku': 'B7'} -> 9.5", ANSWER],
    "extraction": ["Order(product='B7', quantity=2)\n" * 2],
    "two_agents": [f"{ANSWER}The researcher answered 1 time(s)."],
}


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*OUTPUTS, "web_service", "coding_agent"}


@pytest.mark.parametrize("name", OUTPUTS)
def test_script(server, name):
    server.default = oblige
    command = [sys.executable, str(EXAMPLES / f"{name}.py")]
    done = subprocess.run(
        command, env=os.environ | environment(server), capture_output=True, text=True, timeout=60
    )
    assert done.stderr == "" and all(expected in done.stdout for expected in OUTPUTS[name])


@pytest.fixture
def web(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "--app-dir", str(EXAMPLES), "web_service:app"]
        command += ["--fd", str(listener.fileno()), "--log-level", "warning"]
        env = os.environ | environment(server) | {"PRAVAL_STORE": str(tmp_path / "db")}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(
                command, env=env, pass_fds=[listener.fileno()], stderr=subprocess.PIPE
            ) as process,
            httpx.Client(base_url=url, trust_env=False, timeout=30) as client,
        ):
            yield client
            process.terminate()
            assert process.stderr.read() == b""


def test_web_service(server, web):
    server.default = oblige
    assert "<form>" in web.get("/").text
    pause = web.post("/ask", json={"text": "Refund B7."}).json()
    [id] = pause["calls"]
    assert [web.post(f"/calls/{id}", json={"approve": True}).status_code for _ in range(2)] == [200, 409]
    lines = web.post(f"/runs/{pause['run_id']}").text.splitlines()
    assert "".join(json.loads(line)["text"] for line in lines) == ANSWER.strip()
    assert b"Refunded 9.5 for B7." in server.requests[-1].body

    server.queue(Response([sse({"type": "response.output_text.delta", "delta": "Endless"})], end="hang"))
    with web.stream("POST", "/ask", json={"text": "Hi"}) as response:
        assert "Endless" in next(response.iter_lines()) and server.answering
    assert wait_until(lambda: not server.answering, 5)


def test_coding_agent(server, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.py").write_text("old\n")
    (project / ".env").write_text("CANARY")
    (tmp_path / "private").write_text("CANARY")
    (project / "link").symlink_to(tmp_path / "private")
    (project / "alias").symlink_to(project / ".env")
    forbidden = ["../private", str(tmp_path / "private"), "link", ".env", "alias", "\0", "missing"]
    reads = [call("read", path=path) for path in ("a.py", *forbidden)]
    writes = [call("write", path=path, text="new\x1b[2J\n") for path in ("a.py", "b.py", "../private")]

    def read_while_the_user_types(request):
        type_in("Keep it short.")
        time.sleep(0.3)
        return say(Reply(tool_calls=reads))(request)

    def type_in(line):
        process.stdin.write(f"{line}\n")
        process.stdin.flush()

    def read_until(text):
        shown = ""
        while not shown.endswith(text):
            letter = process.stdout.read(1)
            assert letter, shown
            shown += letter
        return shown

    server.queue(read_while_the_user_types, say(Reply(tool_calls=writes)), say("All done."))
    command = [sys.executable, str(EXAMPLES / "coding_agent.py"), str(project)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | environment(server), text=True, **pipes) as process:
        type_in("Tidy up.")
        assert "-old\n+new\\x1b[2J" in read_until("Write a.py? Type y, or why not: ")
        assert (project / "a.py").read_text() == "old\n"
        type_in("y")
        read_until("Write b.py? Type y, or why not: ")
        type_in("One file is enough.")
        read_until("All done.\n> ")
        assert process.communicate(timeout=10) == ("", "")
    sent = server.requests[-1].body
    assert b"CANARY" not in sent and b"Keep it short." in sent and b"One file is enough." in sent
    assert (project / "a.py").read_text().startswith("new") and not (project / "b.py").exists()
    assert (tmp_path / "private").read_text() == "CANARY"
