"""What the tests of `praval map` share."""

import csv
import json
from pathlib import Path

import pytest

from praval.testing import Reply
from tests.support.speakers import say

SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"label": {"type": "string"}, "score": {"type": "number"}},
        "required": ["label", "score"],
        "additionalProperties": False,
    }
)


def repeat(request):
    """A model that answers with the prompt, and rejects the prompt "bad"."""
    text = request.json["messages"][-1]["content"]
    return say(Reply("=No", status=400) if text == "bad" else text)(request)


def prompts(server):
    return sorted(request.json["messages"][-1]["content"] for request in server.requests)


def table(path="out.csv", delimiter=","):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def jsonl(path="out.jsonl"):
    return sorted(map(json.loads, Path(path).read_bytes().splitlines()), key=lambda row: row["line"])


@pytest.fixture
def run_map(shell, folder, server):
    """Writes the input unless it is `None`, and runs the command. Gives the status and what was said."""
    server.default = repeat

    def run(content, *options, name="in.csv", output="out.csv", prompt="{text}"):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = [name, "-m", "openai-chat:gpt-6-luna", "--base-url", server.url]
        if output is not None:
            arguments += ["-o", output]
        if prompt is not None:
            arguments += ["--prompt", prompt]
        status, printed, said = shell("map", *arguments, *options)
        return status, printed + said

    return run
