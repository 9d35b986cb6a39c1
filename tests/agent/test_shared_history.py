"""Two agents, or two chats, and one history file."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from praval import ModelMessage, errors
from praval.models import ToolCall
from tests.agent.test_agent import agent_of, texts
from tests.cli.test_cli import PRAVAL, praval
from tests.support.server import wait_until
from tests.support.speakers import say


def asked(file):
    messages = json.loads(file.read_bytes())["messages"]
    return [message["content"] for message in messages if message["role"] == "user"]


@pytest.mark.parametrize("exists", [False, True])
def test_save_erases_no_turn_of_another_agent(via, tmp_path, exists):
    file = tmp_path / "h.json"
    first, second = agent_of("One"), agent_of("Two")
    if exists:
        first.save(file)
        second.load(file)
    first.chat("A")
    second.chat("B")
    via.call(first, "save", file)
    with pytest.raises(errors.ConfigurationError, match="overwrite=True"):
        via.call(second, "save", file)
    assert asked(file) == ["A"] and texts(second) == ["B", "Two"]

    via.call(second, "save", file, overwrite=True)
    assert asked(file) == ["B"] and list(tmp_path.iterdir()) == [file]


def test_own_file_and_one_left_from_earlier_are_replaced(tmp_path):
    file = tmp_path / "h.json"
    for text in "AB":
        agent = agent_of("One", "Two")
        agent.chat("Trimmed")
        agent.save(file)
        agent.chat(text)
        agent.trim(1)
        agent.save(file)
        assert asked(file) == [text]


def test_writers_that_race_lose_nothing(tmp_path):
    file = tmp_path / "h.json"
    agent_of().save(file)

    def add_turn(text):
        agent = agent_of()
        for _ in range(200):
            agent.load(file)
            agent.history.append(ModelMessage(role="user", content=text))
            try:
                return agent.save(file)
            except errors.ConfigurationError:
                continue
        pytest.fail("This writer never got its turn.")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_turn, map(str, range(24))))
    assert sorted(map(int, asked(file))) == list(range(24))


def test_whatever_is_saved_can_be_loaded(tmp_path):
    deep = []
    for _ in range(220):
        deep = [deep]
    agent, other = agent_of(), agent_of()
    made = ToolCall(id="a", name="mine", arguments={"deep": deep, "far": float("inf")})
    agent.history.append(ModelMessage(role="assistant", tool_calls=[made]))
    agent.save(tmp_path / "h.json")
    other.load(tmp_path / "h.json")
    assert other.history == agent.history


def test_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(errors.ConfigurationError, match="No such file"):
        agent_of().save(tmp_path / "typo" / "h.json")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_chat_keeps_its_file_from_a_second_chat_and_yields_to_another_writer(server, tmp_path):
    server.default = say("Fine")
    file = tmp_path / "h.json"
    command = ["chat", "-m", "vllm:test", "--base-url", server.url, "--history", str(file)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*PRAVAL, *command], **pipes) as first:
        first.stdin.write(b"A\n")
        first.stdin.flush()
        assert wait_until(file.exists, 30)
        status, _, said = praval(*command, stdin=b"Second chat\n")
        assert status == 1 and "Another `praval chat`" in said and len(server.requests) == 1

        program = agent_of("Fine")
        program.load(file)
        program.chat("From a program")
        program.save(file)
        said = first.communicate(b"B\n")[1].decode()
    (spare,) = set(tmp_path.iterdir()) - {file}
    assert first.returncode == 1 and str(spare) in said
    assert asked(file) == ["A", "From a program"] and asked(spare) == ["A", "B"]
