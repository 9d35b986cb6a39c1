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
from tests.support.server import as_json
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
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*OUTPUTS, "coding_agent", "research_assistant"}


@pytest.mark.slow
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


@pytest.mark.slow
def test_research_assistant(server):
    def cited(text, page):
        source = {"url": f"https://{page}.example", "title": f"{page}\x1b[2J", "cited_text": "57 km"}
        citation = {"type": "web_search_result_location", "encrypted_index": "INDEX", **source}
        return {"type": "text", "text": text, "citations": [citation]}

    def reply(*blocks, stop="end_turn", searches=0):
        usage = {"input_tokens": 1, "output_tokens": 1, "server_tool_use": {"web_search_requests": searches}}
        message = {"type": "message", "role": "assistant", "model": "claude-sonnet-5-6", "content": blocks}
        return as_json(message | {"id": "m", "stop_reason": stop, "usage": usage})

    page = {
        "type": "web_search_result",
        "url": "https://a.example",
        "title": "a",
        "encrypted_content": "PAGE",
    }
    server.queue(
        reply(
            {
                "type": "server_tool_use",
                "id": "srvtoolu_1",
                "name": "web_search",
                "input": {"query": "tunnel"},
            },
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]},
            {"type": "tool_use", "id": "toolu_1", "name": "keep_note", "input": {"fact": "It is 57 km."}},
            stop="tool_use",
            searches=1,
        ),
        reply(cited("🚆 The Gotthard.", "a"), cited(" It is 57 km.", "b"), {"type": "text", "text": " Yes."}),
        reply(cited("The Brenner.", "b")),
    )
    command = [sys.executable, str(EXAMPLES / "research_assistant.py"), "Longest?", "Next?"]
    done = subprocess.run(
        command, env=os.environ | environment(server), capture_output=True, text=True, timeout=60
    )
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "> Longest?",
        "(web_search: {'query': 'tunnel'})",
        "🚆 The Gotthard.[1] It is 57 km.[2] Yes.",
        "  [1] a?[2J https://a.example",
        "  [2] b?[2J https://b.example",
        "",
        "> Next?",
        "The Brenner.[2]",
        "  [2] b?[2J https://b.example",
        "",
        "Note: It is 57 km.",
        "Cost, with the searches: $0.0100",
    ]
    assert {tool["name"] for tool in server.sent_json["tools"]} == {"web_search", "keep_note"}
    assert b"PAGE" in server.requests[-1].body


@pytest.mark.slow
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
