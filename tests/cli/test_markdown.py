"""Markdown on a terminal."""

import io
import os
import random
import re
import sys
import time

import pytest

from praval.cli.answers import answer_writer
from tests.cli.screen import all_output, on_a_pty, on_screen
from tests.support.server import Response
from tests.support.speakers import chat_chunk, say

ANSWER = """# Title

Some **bold**, *slanted* and `a*b*c` in <div>a tag</div>, with [a link](https://a.example/x "Why").

1. __init__ f[0](x) 2*3*4 in C:\\new\\(x) &#27;
   - inner
> quoted

```python
x = "**kept**"  # [red]
```

| Name | N |
|---|--:|
| one | 1 |"""

SHOWN = """Title

Some bold, slanted and a*b*c in <div>a tag</div>, with a
link (https://a.example/x Why).

1. __init__ f[0](x) 2*3*4 in C:\\new\\(x) &#27;
   • inner
│ quoted

─── python
x = "**kept**"  # [red]
───

Name   N
────────
one    1
"""


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture
def render(monkeypatch):
    for name, value in {"COLUMNS": "60", "LINES": "12", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)

    def written(text, piece=3):
        terminal = Terminal(io.BytesIO(), encoding="utf-8", write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            writer = answer_writer(markdown=True)
            for start in range(0, len(text), piece):
                writer.write(text[start : start + piece])
            writer.end_line()
        return terminal.buffer.getvalue().decode().replace("\n", "\r\n")

    return written


@pytest.mark.parametrize("piece", [1, 7, 10_000])
def test_the_screen_is_the_same_however_the_text_arrives(render, piece):
    assert on_screen(render(ANSWER, piece)) == SHOWN
    assert on_screen(render(ANSWER.replace("\n", "\r\n"), piece)) == SHOWN


@pytest.mark.parametrize(
    "shape", ["{} ", "{}\n", "- {}\n", "| {} | b |\n", "{}|", "漢字漢字{}", "```\n{}\n```\n", "https://{}/"]
)
def test_an_answer_taller_than_the_screen_is_shown_once(render, shape):
    words = [f"w{number}z" for number in range(150)]
    text = "| a | b |\n|-|-|\n" + "".join(shape.format(word) for word in words)
    assert re.findall(r"w\d+z", on_screen(render(text, 9)).replace("\n", "")) == words


def test_a_table_that_is_too_wide_becomes_records(render):
    rows = [[f"{letter}{number}" for number in range(30)] for letter in "hv"]
    text = "\n".join(f"|{'|'.join(row)}|" for row in (rows[0], ["-"] * 30, rows[1]))
    assert on_screen(render(text)).splitlines() == [f"h{number}: v{number}" for number in range(30)]


@pytest.mark.parametrize("seed", range(4))
def test_no_letter_is_lost_and_no_control_code_gets_through(render, seed):
    chance = random.Random(seed)
    marks = [*"*_`|<>[]()!#-\\\t\r\n\n\n  ", "**", "```", "~~", "](", "\n|-|-|\n", "\n| ", "    ", "> "]
    codes = ["\x1b]8;;", "\x1b[2J", "\x9b", "\x07", "&#27;", "&#x9b;", "[-](&#27;)", "<!--", "-->", "漢"]
    for _ in range(12):
        text = "".join(chance.choices(marks + codes + ["Q"] * 15, k=80))
        output = render(text, chance.randint(1, 20))
        assert on_screen(output).count("Q") == text.count("Q"), text


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["word ", "- **item**\n", "| a | b |\n", "[a]("])
def test_time_is_linear(render, unit):
    def seconds(count):
        began = time.process_time()
        render("| a | b |\n|-|-|\n" + unit * count, 5)
        return time.process_time() - began

    assert seconds(3000) < 30 * max(seconds(300), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("command", [["ask", "Hi"], ["chat"]])
def test_on_a_real_terminal(server, command):
    server.queue(say(ANSWER))
    output = all_output(*command, "-m", "vllm:m", "--base-url", server.url, typed=b"Hi\n")
    assert "\x1b[1mbold" in output and "\x1b[36m" in output
    assert SHOWN.removeprefix("Title") in on_screen(output.replace("> ", "", 1 if "chat" in command else 0))


@pytest.mark.slow
def test_it_can_be_turned_off(server):
    ask = ["ask", "Hi", "-m", "vllm:m", "--base-url", server.url]
    server.queue(say(ANSWER), say(ANSWER), say(ANSWER))
    plain = ANSWER.replace("\n", "\r\n") + "\r\n"
    assert all_output(*ask, "--no-markdown") == plain
    assert all_output(*ask, TERM="dumb") == plain
    without_colour = all_output(*ask, NO_COLOR="1")
    assert on_screen(without_colour) == SHOWN
    assert not re.search(r"\x1b\[[\d;]*[39]\dm", without_colour)


@pytest.mark.slow
def test_an_open_line_is_shown_at_once(server):
    server.queue(Response([chat_chunk("**Done**\nstill going")], end="hang"))
    output = b""
    with on_a_pty("ask", "Hi", "-m", "vllm:m", "--base-url", server.url) as (_, terminal):
        while b"going" not in output:
            output += os.read(terminal, 1000)
    assert on_screen(output.decode()) == "Done\nstill going"
