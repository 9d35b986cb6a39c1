"""`praval models`, and what the command loads as it starts."""

import json
import subprocess
import sys

import pytest

from praval import ModelRuntime
from tests.support.speakers import say

CONFIG = """
[provider.office]
base_url = "http://localhost:1/v1"

[[profile]]
provider = "office"
model = ["Big-1", "small-*"]
tools = true
context_window = 32768
price = { input = 0.5, output = 1.5 }
"""


def listed(shell, *arguments):
    return {entry["model"]: entry for entry in json.loads(shell("models", "--json", *arguments)[1])}


def test_the_table_fits_80_columns_and_has_no_patterns(shell):
    status, output, said = shell("models")
    assert status == 0 and max(map(len, (output + said).splitlines())) <= 80 and "*" not in output
    rows = [line.split() for line in output.splitlines()]
    assert ["anthropic:claude-haiku-4-5", "200k", "1.00", "5.00", "TSRIF.W"] in rows
    assert "openai:gpt-6.2-sol" in output and "openrouter:" not in output


def test_filters(shell):
    assert set(listed(shell, "HAIKU", "4-5", "-p", "anthropic")) == {"anthropic:claude-haiku-4-5"}
    thinkers = listed(shell, "-p", "openai", "--can", "reasoning", "--can", "tools")
    assert "openai:gpt-5.4" in thinkers and "openai:gpt-4o" not in thinkers
    assert all("embed" in name for name in listed(shell, "-p", "mistral", "--can", "embeddings"))
    assert "'anthropic'" in shell("models", "-p", "antropic")[2]
    assert shell("models", "no-such-model")[:2] == (1, "")


@pytest.mark.slow
def test_it_says_what_a_runtime_does(shell):
    for name, entry in listed(shell, "-p", "cohere", "--can", "chat").items():
        explanation = ModelRuntime(name).explain()
        assert ("image_input" in entry["capabilities"]) == explanation["image_input"].value
        assert entry["assumed"] == explanation["tools"].assumed


def test_the_users_own_models(shell, tmp_path):
    (tmp_path / "own.toml").write_text(CONFIG)
    [entry] = listed(shell, "office", "--config", tmp_path / "own.toml").values()
    assert entry == {
        "model": "office:Big-1",
        "provider": "office",
        "context_window": 32768,
        "output_limit": None,
        "input_price": 0.5,
        "output_price": 1.5,
        "capabilities": ["chat", "tools"],
        "assumed": False,
    }


@pytest.mark.slow
def test_a_pipe_gets_exact_text_and_loads_nothing_heavy(server):
    text = "# A\r\n**b**\t\x1b[1m &amp; é\n"
    server.queue(say(text))
    command = [sys.executable, "-X", "importtime", "-m", "praval"]
    ask = ["ask", "-m", "vllm:m", "--base-url", server.url, "Hi"]
    done = subprocess.run([*command, *ask], input=b"", capture_output=True, check=True)
    assert done.stdout == text.encode()
    helped = subprocess.run([*command, "--help"], capture_output=True, check=True)
    for imports in (done.stderr, helped.stderr):
        loaded = {line.rpartition("|")[2].strip() for line in imports.decode().splitlines()}
        assert "click" in loaded and not loaded & {"rich", "markdown_it", "genai_prices"}
