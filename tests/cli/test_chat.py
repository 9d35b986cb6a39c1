"""`praval chat`."""

import json
import shlex
import signal
import subprocess

import pytest

from praval.testing import Reply
from tests.cli.test_cli import PRAVAL, praval
from tests.support.server import Response, wait_until
from tests.support.speakers import chat_chunk, say
from tests.tools.test_mcp import STDIO
from tests.tools.test_tools import call

pytestmark = pytest.mark.slow


@pytest.fixture
def chat(server):
    return ["chat", "-m", "openai-chat:gpt-5.4", "--base-url", server.url]


def test_conversation_with_attachments_errors_and_a_history_file(server, chat, tmp_path):
    (tmp_path / "a b.png").write_bytes(b"\x89PNG....")
    chat += ["--history", str(tmp_path / "h.json")]
    server.queue(say("One"), say(Reply("No", status=400)), say("Two"), say("Three"))
    typed = f"Hello\n\n/attach nowhere\nFails\n/attach '{tmp_path}/a b.png'\nLook\n/exit\n"
    status, output, said = praval(*chat, stdin=typed.encode())
    assert (status, output) == (0, "One\nTwo\n") and "nowhere" in said and "HTTP 400" in said
    assert said.count("10 tokens in, 5 out; $0.0001") == 2 and b"image_url" in server.requests[-1].body
    assert praval(*chat, stdin=b"Again\n")[1] == "Three\n" and len(server.sent_json["messages"]) == 5


def test_ctrl_c_stops_one_answer(server, chat):
    server.queue(Response([chat_chunk("Endless")], end="hang"), say("Fine"))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*PRAVAL, *chat], **pipes, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        process.stdin.write(b"First\n"), process.stdin.flush()
        assert process.stdout.read(7) == b"Endless"
        process.send_signal(signal.SIGINT)
        assert wait_until(lambda: not server.open, 5)
        assert process.communicate(b"Second\n")[0] == b"\nFine\n" and process.returncode == 0


@pytest.mark.parametrize("options", [[], ["--save", "--verbose"]])
def test_mcp_tools_are_approved_edited_or_refused(server, chat, options):
    chat += options
    server.queue(say(Reply(tool_calls=[call("shop_count", by=n) for n in (1, 20, 300)])), say("Done"))
    typed = b'Count\ny\nmaybe\n{"by": "x"}\n{"by": 0}\nno Too many\n'
    status, output, said = praval(*chat, "--mcp", shlex.join(STDIO), stdin=typed)
    assert (status, output) == (0, "Done\n") and "Answer y, n" in said and "do not fit" in said
    assert said.count("> POST") == (2 if options else 0)
    first, edited, refused = (json.dumps(message) for message in server.sent_json["messages"][2:])
    assert "Total 1" in first and '\\"by\\":0' in edited and "Too many" in refused


def test_history_in_a_folder_that_is_missing(chat, tmp_path):
    status, _, said = praval(*chat, "--history", str(tmp_path / "no" / "h.json"), stdin=b"Hi\n")
    assert status == 1 and "Choose another --history" in said


@pytest.mark.parametrize("fits", [True, False])
def test_why_a_summary_failed_is_said_once(server, chat, fits):
    refusal = {
        "message": "This model's maximum context length is 1000 tokens.",
        "code": "context_length_exceeded",
    }
    overflow = Response([json.dumps({"error": refusal}).encode()], status=400)
    cut = say(Reply("It was", finish_reason="length"))
    short = say("They talked.")
    # Without a first piece the prompt is no shorter. With one it is, although the second fails.
    steps = [short, cut, cut, say("Two")] if fits else [cut, cut]
    server.queue(say("word " * 500), overflow, *steps)
    _, output, said = praval(*chat, stdin=b"and so on " * 150 + b"\nNext\n")
    assert said.count("ended with 'length'") == 1 and output.endswith("Two\n") == fits
