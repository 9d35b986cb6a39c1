"""The table of cures matches the library's wording, so it must be held to the messages in the source."""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import click
import pytest

import praval
from praval import ModelRuntime, errors
from praval.cli import cures
from praval.store import map_jobs

SOURCE = Path(praval.__file__).parent
TOOL = {"name": "f", "parameters": {"type": "object"}}


def texts_in(node):
    """Each string below `node` but the docstrings, with "tools" for what an f-string fills in."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "tools" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def written_messages():
    for file in SOURCE.rglob("*.py"):
        if "cli" not in file.relative_to(SOURCE).parts:
            yield from texts_in(ast.parse(file.read_text(encoding="utf-8")))


def composed_messages():
    """Those that the library puts together from several strings."""
    with pytest.raises(errors.ConfigurationError) as raised:
        ModelRuntime("embedded:m", base_url="http://127.0.0.1:1")
    yield str(raised.value)
    for model, fields in [
        ("vllm:m", {"reasoning": "low", "stream": True, "capabilities": {"native_streaming": False}}),
        ("anthropic:claude-sonnet-5-6", {"temperature": 0.5}),
        ("cohere:command-a-03-2025", {"response_schema": {"type": "object"}, "tools": [TOOL]}),
    ]:
        yield from ModelRuntime(model).explain("Hi", **fields).problems


@pytest.mark.slow
def test_every_row_changes_some_message_under_some_command():
    messages = "\n".join(text for text in (*written_messages(), *composed_messages()) if " " in text)
    unused = list(cures.CURES)
    for name in ("ask", "chat", "map", "runs"):
        text = messages
        # In order, since a row never applies if those before it take all that it would match.
        for pattern, cure in cures.cures_for(import_module(f"praval.cli.{name}").command):
            text, count = re.subn(pattern, cure, text, flags=re.MULTILINE)
            if count and (pattern, cure) in unused:
                unused.remove((pattern, cure))
    assert unused == []


def test_the_cure_for_a_pruned_job_is_a_whole_sentence():
    [message] = [text for text in texts_in(ast.parse(inspect.getsource(map_jobs))) if "been pruned." in text]
    with click.Context(import_module("praval.cli.map").command):
        cured = cures.in_shell_terms(message)
    assert cured.endswith(" To pay for them again, give the job up with --forget first.")
