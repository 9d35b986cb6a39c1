"""`--save`, `-c` and `--conversation`."""

import json
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from praval.testing import Reply
from tests.cli.test_cli import PRAVAL
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import chat_chunk, say


@pytest.fixture
def save(server):
    return ["ask", "--save", "-m", "vllm:first", "--base-url", server.url]


def sent(server):
    return [message["content"] for message in server.sent_json["messages"]]


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder, "data").rglob("*sqlite3*") if path.is_file())


def test_it_goes_on_with_its_model_and_system_text_unless_others_are_given(shell, server, save, monkeypatch):
    server.queue(*map(say, ["A1", "A2", "A3", "A4"]))
    assert shell(*save, "-s", "Be brief", "Q1") == (0, "A1\n", "")
    monkeypatch.setenv("PRAVAL_MODEL", "vllm:default")
    assert shell("ask", "-c", "Q2") == (0, "A2\n", "")
    assert (server.sent_json["model"], sent(server)) == ("first", ["Be brief", "Q1", "A1", "Q2"])
    shell("ask", "-c", "-m", "vllm:second", "-s", "", "Q3")
    shell("ask", "-c", "Q4")
    assert (server.sent_json["model"], sent(server)[:2], len(sent(server))) == ("second", ["Q1", "A1"], 7)

    [listed] = json.loads(shell("conversations", "list", "--json")[1])
    assert "A4" in shell("conversations", "show", listed["name"])[1]
    assert shell("conversations", "delete", listed["name"])[0] == 0
    assert "Begin one with --save" in shell("ask", "-c", "Q5")[2]


def test_a_plain_ask_stores_nothing(shell, server, tmp_path):
    server.queue(say("A1"))
    assert shell("ask", "-m", "vllm:m", "--base-url", server.url, "Q1")[0] == 0
    status, _, said = shell("ask", "-c", "Q2")
    assert status == 1 and "No conversation has been kept" in said
    assert not (tmp_path / "data").exists()


def test_turns_that_fail_change_nothing(shell, server, save):
    refused = say(Reply("No", status=400))
    server.queue(say("A1"), refused, say(Reply("Half", cut=True)), refused, say("A2"))
    shell(*save, "Q1")
    assert shell("ask", "-c", "-m", "vllm:typo", "Lost")[0] == 1
    assert shell("ask", "-c", "Cut")[0] == 1
    assert shell(*save, "Another")[0] == 1
    assert shell("ask", "-c", "Q2")[0] == 0
    assert (server.sent_json["model"], sent(server)) == ("first", ["Q1", "A1", "Q2"])
    assert len(json.loads(shell("conversations", "list", "--json")[1])) == 1


def test_the_address_gets_only_the_key_that_it_had(shell, server, save, monkeypatch, tmp_path):
    server.queue(*map(say, "ABCD"))
    shell(*save, "Without a key")
    monkeypatch.setenv("PRAVAL_API_KEY", "the-first-key")
    shell("ask", "-c", "Still without")
    assert "authorization" not in server.requests[-1].headers
    shell("ask", "-c", "--base-url", server.url, "With one")
    shell("ask", "-c", "Again")
    assert server.requests[-1].headers["authorization"] == "Bearer the-first-key"

    monkeypatch.setenv("PRAVAL_API_KEY", "for-another-server")
    status, _, said = shell("ask", "-c", "Refused")
    assert status == 1 and "give --base-url" in said and len(server.requests) == 4
    assert b"Again" in stored_bytes(tmp_path) and b"the-first-key" not in stored_bytes(tmp_path)
    assert "no default address" in shell("ask", "-c", "-m", "openai-compatible:other", "Not there")[2]


@pytest.mark.parametrize("form", ["http://{}/v1?key=hunter22", "http://me:hunter22@{}/v1"])
@pytest.mark.slow
def test_an_address_with_a_key_is_not_stored(shell, server, tmp_path, form):
    address = ["--base-url", form.format(server.url.removeprefix("http://"))]
    server.queue(say("A1"), say("A2"))
    shell("ask", "--save", "-m", "vllm:m", *address, "Q1")
    assert "Give --base-url again" in shell("ask", "-c", "Q2")[2]
    assert shell("ask", "-c", *address, "Q2")[:2] == (0, "A2\n")
    assert b"hunter22" not in stored_bytes(tmp_path)


@pytest.mark.slow
def test_after_a_prune_it_asks_for_the_model(shell, server, save):
    server.queue(say("A1"), say("A2"))
    shell(*save, "Q1")
    shell("runs", "prune", "--days", "0")
    assert "Give them with -m and -s" in shell("ask", "-c", "Q2")[2]
    shell(*save, "-c", "Q2")
    assert sent(server) == ["Q1", "A1", "Q2"]


@pytest.mark.slow
def test_chat_goes_on_with_one_and_clear_begins_another(shell, server, save):
    server.queue(*map(say, ["A1", "A2", "B1", "B2", "A3"]))
    shell(*save, "Q1")
    assert shell("chat", "-c", stdin=b"Q2\n/clear\nP1\n")[:2] == (0, "A2\nB1\n")
    shell("ask", "-c", "P2")
    assert sent(server) == ["P1", "B1", "P2"]
    _, older = json.loads(shell("conversations", "list", "--json")[1])
    shell("ask", "--conversation", older["name"], "Q3")
    assert sent(server) == ["Q1", "A1", "Q2", "A2", "Q3"]
    assert "There is no conversation 'typo'" in shell("ask", "--conversation", "typo", "Q")[2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_turn_leaves_it_usable(shell, server, save, stop):
    server.queue(say("A1"), Response([chat_chunk("Endless")], end="hang"), say("A2"))
    shell(*save, "Q1")
    with subprocess.Popen(
        [*PRAVAL, "ask", "-c", "Stopped"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.read(7) == b"Endless"
        process.send_signal(stop)
        process.wait()
    assert shell("ask", "-c", "Q2")[0] == 0 and sent(server) == ["Q1", "A1", "Q2"]


@pytest.mark.slow
def test_two_terminals_at_once_lose_nothing(shell, server, save):
    right_has_ended = threading.Event()

    def slow(request):
        right_has_ended.wait(30)
        return say("Slow")(request)

    server.queue(say("A1"), slow, say("Quick"), say("End"))
    shell(*save, "Q1")
    with subprocess.Popen([*PRAVAL, "ask", "-c", "Left"], stdin=subprocess.DEVNULL) as process:
        assert wait_until(lambda: len(server.requests) == 2, 30)
        assert shell("ask", "-c", "Right")[0] == 0
        right_has_ended.set()
    assert process.returncode == 0
    shell("ask", "-c", "Last")
    assert sorted(sent(server)) == ["A1", "Last", "Left", "Q1", "Quick", "Right", "Slow"]


@pytest.mark.slow
def test_a_conversation_that_outgrows_the_window_is_compacted(shell, server, save):
    refusal = {
        "message": "This model's maximum context length is 1000 tokens.",
        "code": "context_length_exceeded",
    }
    server.queue(say("word " * 500), as_json({"error": refusal}, 400), *[say("Short")] * 5)
    shell(*save, "and so on " * 150)
    status, output, said = shell("ask", "-c", "Next")
    assert (status, output) == (0, "Short\n") and said.startswith("compacted: ")
