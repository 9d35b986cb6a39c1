"""The command, run as a user runs it."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from praval.testing import Reply
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import chat_chunk, say

PRAVAL = [sys.executable, "-m", "praval"]


def praval(*arguments, stdin=b""):
    done = subprocess.run([*PRAVAL, *arguments], input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    subprocess.run([*PRAVAL, *arguments], stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, timeout=100)
    os.close(theirs)
    try:
        return os.read(ours, 65536).decode()
    finally:
        os.close(ours)


@pytest.fixture
def ask(server):
    return ["ask", "-m", "vllm:test", "--base-url", server.url]


def test_ask_joins_the_prompt_and_piped_input(server, ask):
    server.queue(say("Café 🍋"))
    assert praval(*ask, "Sum", "up", "-s", "Be brief", stdin=b"\xef\xbb\xbfNotes") == (0, "Café 🍋\n", "")
    assert [message["content"] for message in server.sent_json["messages"]] == ["Be brief", "Sum up\n\nNotes"]


def test_model_from_the_environment_and_attachments(server, monkeypatch, tmp_path):
    monkeypatch.setenv("PRAVAL_MODEL", "vllm:chosen")
    monkeypatch.setenv("PRAVAL_API_KEY", "key")
    (tmp_path / "a.png").write_bytes(b"\x89PNG....")
    (tmp_path / "Makefile").write_text("Notes")
    server.queue(say("Fine"))
    files = ["-a", str(tmp_path / "a.png"), "-a", str(tmp_path / "Makefile")]
    assert praval("ask", "--base-url", server.url, "--allow", "image_input", *files, "Hi")[0] == 0
    assert [part["type"] for part in server.sent_json["messages"][0]["content"]] == [
        "text",
        "image_url",
        "text",
    ]
    assert (server.sent_json["model"], server.requests[0].headers["authorization"]) == (
        "chosen",
        "Bearer key",
    )


def test_json_is_one_event_to_a_line(server, ask):
    server.queue(say("One\u2028two"))
    events = [json.loads(line) for line in praval(*ask, "--json", "Hi")[1].splitlines()]
    assert [event["type"] for event in events] == ["start", "delta", "delta", "usage", "final"]
    assert events[-1]["response"]["content"] == "One\u2028two"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "output", "cause"),
    [
        (as_json({"error": "Line one\nline \x1b[31mtwo"}, 400), "", "HTTP 400"),
        (say(Reply("The total is", cut=True)), "The total is\n", "before it was finished"),
        (say(Reply("The total is", finish_reason="length")), "The total is\n", "'length'"),
    ],
)
def test_failure_is_one_line_and_a_status(server, ask, reply, output, cause):
    server.queue(reply)
    status, printed, complaint = praval(*ask, "Hi")
    assert (status, printed) == (1, output)
    assert complaint.startswith("praval: ") and complaint.count("\n") == 1 and cause in complaint
    assert "\x1b" not in complaint


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["-m", "vllm:m"], b"", "Give a prompt"),
        (["-m", "olama:m", "Hi"], b"", "'ollama'"),
        (["Hi"], b"\xff\xfe", "UTF-8"),
    ],
)
def test_bad_usage(arguments, stdin, cause):
    status, _, complaint = praval("ask", *arguments, stdin=stdin)
    assert status and complaint.count("\n") == 1 and cause in complaint


def test_model_cannot_command_the_terminal(server, ask):
    server.queue(say("a\x1b]0;title\x07b\x9bc"))
    assert on_a_terminal(*ask, "--no-markdown", "Hi") == "a\\x1b]0;title\\x07b\\x9bc\r\n"


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["interrupt", "close the pipe"])
def test_text_appears_as_it_comes_and_stopping_is_quiet(server, ask, stop):
    server.queue(Response([chat_chunk("word "), 0.02] * 2000))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*PRAVAL, *ask, "Hi"], **pipes) as process:
        assert process.stdout.read(4) == b"word"
        process.send_signal(signal.SIGINT) if stop == "interrupt" else process.stdout.close()
        assert process.stderr.read().strip() == b"" and process.wait() == (130 if stop == "interrupt" else 1)
    assert wait_until(lambda: not server.open)


def test_explain():
    status, output, _ = praval("explain", "anthropic:claude-sonnet-5-6")
    assert status == 0 and "anthropic 2.25" in output
    assert ["context_window", "model", "1000000"] in [line.split() for line in output.splitlines()]
    assert json.loads(praval("explain", "--json", "openai:new")[1])["tools"]["assumed"] is True
