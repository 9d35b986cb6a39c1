"""The programs in examples/ run."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from praval.testing import Reply
from tests.browser.desk import fresh_copy
from tests.shaping.helpers import call
from tests.support.obliging import environment, oblige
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
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*OUTPUTS, "coding_agent"}


@pytest.mark.parametrize("name", OUTPUTS)
def test_script(server, name):
    server.default = oblige
    command = [sys.executable, str(EXAMPLES / f"{name}.py")]
    done = subprocess.run(
        command, env=os.environ | environment(server), capture_output=True, text=True, timeout=60
    )
    assert done.stderr == "" and all(expected in done.stdout for expected in OUTPUTS[name])


@pytest.mark.slow
def test_the_support_desk_says_that_it_needs_npm(tmp_path):
    """The rest of it is tested in tests/browser."""
    command = [sys.executable, str(fresh_copy(tmp_path))]
    done = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and done.stderr.startswith(
        "The page is built with npm, which is not on PATH."
    )


def test_the_support_desks_lock_file_names_no_registry():
    assert '"resolved"' not in (EXAMPLES / "support_desk" / "page" / "package-lock.json").read_text()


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
