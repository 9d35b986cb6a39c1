"""`--schema`, `--reasoning`, `--verbose`, and the cures that errors name."""

import json
import re

import pytest

from praval.testing import Reply
from tests.cli.screen import all_output
from tests.support.server import as_json
from tests.support.speakers import say

CITY = '{"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}'
PYTHON = re.compile(r"\w=|\w\(|`partial|max_output_tokens|response_schema|base_url|invoke|\bPath\b")


@pytest.fixture
def model(server):
    return ["-m", "openai-chat:gpt-5.4", "--base-url", server.url]


def test_schema_prints_only_the_answer_that_fits(shell, server, model, tmp_path):
    file = tmp_path / "city.json"
    file.write_bytes(b"\xef\xbb\xbf" + CITY.replace(", ", ",\r\n").encode())
    server.queue(say('{"town": 1}'), say('```json\n{"city": "Zürich"}\n```'))
    status, output, said = shell("ask", *model, "--schema", file, "Where?")
    assert (status, output) == (0, '{"city": "Zürich"}\n')
    assert said.startswith("Asking again, since the answer cannot be used: ")


def test_schema_of_a_list(shell, server, model):
    server.queue(say('{"value": [1, 2]}'))
    schema = '{"type": "array", "items": {"type": "integer"}}'
    assert shell("ask", *model, "--save", "--schema", schema, "Count")[:2] == (0, "[1, 2]\n")


@pytest.mark.parametrize(
    "reply", [Reply("No JSON"), Reply('{"city": "Bern"}', finish_reason="length"), Reply('{"ci', cut=True)]
)
def test_schema_prints_nothing_otherwise(shell, server, model, reply):
    server.queue(say(reply), say(reply))
    status, output, said = shell("ask", *model, "--schema", CITY, "--max-output-tokens", 9, "Where?")
    assert (status, output) == (1, "") and not PYTHON.search(said)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [("{type", "line 1"), ("[]", "not an object"), ('{"type": "x"}', "$.type"), ("no.json", "No such file")],
)
def test_a_bad_schema(shell, model, schema, cause):
    status, _, said = shell("ask", *model, "--schema", schema, "Hi")
    assert status == 2 and cause in said


@pytest.mark.slow
def test_schema_stays_json_on_a_terminal(server, model):
    server.queue(say('{"city": "\\u001b\\u009b\\u202e**é**"}'))
    output = all_output("ask", *model, "--schema", CITY, "Where?")
    assert json.loads(output) == {"city": "\x1b\x9b\u202e**é**"} and "".join(output.split()).isprintable()


@pytest.mark.parametrize("command", [["ask", "Hi"], ["chat"]])
def test_reasoning(shell, server, model, command):
    server.queue(say("Fine"))
    shell(*command, *model, "--reasoning", "HIGH", stdin=b"Hi\n")
    assert server.sent_json["reasoning_effort"] == "high"
    assert "takes a reasoning level" in shell(*command, *model, "--reasoning", "2000", stdin=b"Hi\n")[2]
    assert shell(*command, *model, "--reasoning", "0")[0] == 2


@pytest.mark.parametrize("command", [["ask"], ["ask", "--save"], ["chat"], ["chat", "--save"]])
def test_verbose_shows_every_attempt_and_no_key(shell, server, monkeypatch, command):
    monkeypatch.setenv("PRAVAL_API_KEY", "key-in-header")
    busy = as_json({"error": "Busy, key-in-header and key-in-query \x9b"}, 503)
    busy.headers["retry-after"] = "0"
    server.queue(busy, as_json({"error": "Wrong"}, 400))
    address = f"{server.url}/v1?key=key-in-query"
    _, output, said = shell(*command, "-v", "-m", "vllm:m", "--base-url", address, stdin=b"Hi\n")
    assert output == "" and "key-in" not in said and "\x9b" not in said
    assert re.findall(r"POST|< HTTP \d+", said) == ["POST", "< HTTP 503", "POST", "< HTTP 400"]
    assert "> authorization: [redacted]" in said and '"content":"Hi' in said


@pytest.mark.parametrize("command", ["ask", "chat"])
def test_verbose_shows_a_request_before_its_reply_has_begun(shell, server, model, capsys, command):
    def tell_what_was_shown(request):
        return say("Shown" if "> POST" in capsys.readouterr().err else "Not yet")(request)

    server.queue(tell_what_was_shown)
    _, output, said = shell(command, *model, "-v", stdin=b"Hi\n")
    assert output == "Shown\n" and "POST" not in said and "* Attempt 1: ok" in said


def test_verbose_shortens_media(shell, server, model, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG" + bytes(range(256)) * 4000)
    server.queue(say("A picture"))
    status, output, said = shell("ask", *model, "-v", "-a", tmp_path / "a.png", "What?")
    assert (status, output) == (0, "A picture\n")
    assert len(said) < 4000 and "more characters]" in said and "< data: [DONE]" in said


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("ask -m openai:gpt-5.4 Hi", "Set OPENAI_API_KEY."),
        ("ask -m openai-compatible:m Hi", "Pass --base-url."),
        ("ask -m azure:m Hi", "Pass --base-url, or set AZURE_OPENAI_ENDPOINT."),
        ("ask -m vllm:m --base-url ftp://localhost Hi", "--base-url "),
        ("ask -m vllm:m --config nowhere Hi", "Check --config or PRAVAL_CONFIG."),
        (
            "ask -m vllm:m --reasoning low Hi",
            "--allow reasoning; change or remove --reasoning, or add --down",
        ),
        ("chat -m vllm:m --reasoning low", "--allow reasoning"),
        ("ask -m vllm:m --schema {} Hi", "--allow structured_output, or add --downgrade emulate."),
        ("ask -m vllm:m --temperature -1 Hi", "--temperature"),
        ("ask -m vllm:m --allow file_input -a gs://b/a.pdf Hi", "attach a local file"),
        ("ask -m anthropic:claude-sonnet-5-6 --temperature 0.5 Hi", "remove --temperature"),
        ("ask -m anthropic:claude-sonnet-5-6 --max-output-tokens 9999999 Hi", "lower --max-output-tokens."),
        ("ask -m anthropic:claude-haiku-4-5 --reasoning 2000 --max-output-tokens 99 Hi", "tokens 99 for"),
    ],
)
def test_cures_before_anything_is_sent(shell, arguments, cure):
    status, _, said = shell(*arguments.split())
    assert status == 1 and cure in said and not PYTHON.search(said)


@pytest.mark.parametrize(
    ("reply", "cure"),
    [
        (as_json({"error": "Who?"}, 401), "Set PRAVAL_API_KEY"),
        (say(Reply("It is", finish_reason="length")), "set --max-output-tokens"),
        (say(Reply("It is", cut=True)), "before it was finished."),
    ],
)
def test_cures_for_a_reply(shell, server, reply, cure):
    server.queue(reply)
    said = shell("ask", "-m", "vllm:m", "--base-url", server.url, "Hi")[2]
    assert cure in said and not PYTHON.search(said)


def test_the_cure_works(shell, server):
    server.queue(say("Fine"))
    ask = ["ask", "-m", "vllm:m", "--base-url", server.url, "--reasoning", "low", "Hi"]
    status, output, said = shell(*ask, "--downgrade", "drop")
    assert (status, output) == (0, "Fine\n") and "Downgrade (drop)" in said and not PYTHON.search(said)
