"""In a map, each row fails alone, and what was written and paid for is remembered."""

import asyncio
import hashlib
import json
import subprocess

import pydantic
import pytest

from praval import ModelRuntime, errors
from praval.testing import Reply, ScriptedProvider
from tests.cli.test_cli import PRAVAL, praval
from tests.runtime.test_map import Echo, echo, files, mapped, rows  # noqa: F401 (a fixture)
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say

pytestmark = pytest.mark.slow

# ruff: noqa: F811


@pytest.mark.parametrize("raised", [KeyError("bad"), SystemExit(3), asyncio.CancelledError()], ids=repr)
def test_a_validators_exception_is_the_error_of_its_row(via, raised):
    if via.name == "trio" and isinstance(raised, asyncio.CancelledError):
        pytest.skip("trio has no such error")

    class Row(pydantic.BaseModel):
        n: int

        @pydantic.field_validator("n")
        @classmethod
        def known(cls, n):
            if n == 3:
                raise raised
            return n

    model = ScriptedProvider(*[lambda request: request.messages[0].text] * 40)
    prompts = [json.dumps({"n": n}) for n in range(40)]
    results = mapped(via, ModelRuntime(model), prompts, [], response_schema=Row, concurrency=4)
    assert [result.response.parsed.n for result in results if result.response] == [0, 1, 2, *range(4, 40)]
    assert isinstance(results[3].error, errors.PravalError) and results[3].error.__cause__ is raised


def test_a_request_that_cannot_be_read_is_the_error_of_its_row(via):
    class Broken(list):
        def __iter__(self):
            raise OSError("The disk is gone.")

    results = mapped(via, ModelRuntime(Echo()), ["a", None, 7, {"x": 1}, Broken([1]), "b"], [])
    assert [result.error is None for result in results] == [True, False, False, False, False, True]


def nested(depth):
    return "[" * depth + "]" * depth


BAD_LINES = [
    '{"prompt": "x", "id": 1e999}',
    '{"prompt": "x", "id": 0.12345678901234567890123}',
    '{"prompt": "x", "id": 1e99999999999999999999}',
    '{"prompt": "x", "id": "\\ud83d"}',
    '{"prompt": "x", "id": NaN}',
    f'{{"prompt": "x", "id": {"9" * 5000}}}',
    f'{{"prompt": "x", "id": {nested(300)}}}',
    f'{{"prompt": "\\ud83d", "id": {nested(700)}}}',
    nested(100_000),
    '{"prompt": "x", "\\ud83d": 1}',
    '{"prompt": "x", "response_schema": {"title": "t", "properties": {"a": {"$ref": "#/title"}}}}',
    '{"prompt": "x", "response_schema": 5}',
    '{"prompt": "x", "tools": [{"name": "t", "parameters": 5}]}',
    '{"prompt": "x", "capabilities": {"price": null, "tools": 5}}',
    '{"prompt": "x", "provider_options": {"nobody": {}}}',
    '{"messages": [{"role": "assistant", "tool_calls": [{"id": 1, "function": {"name": []}}]}]}',
    '{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": 5}]}]}',
    '"a\0b"',
]
GOOD_IDS = [2**80, 1.5, -0.1, True, "é🍋", {"a": [1, None]}, json.loads(nested(190))]


def test_no_line_stops_the_rest_and_a_rerun_accepts_its_output(server, files):
    source, output, command = files
    good = [json.dumps({"prompt": "x", "id": id}) for id in GOOD_IDS]
    source.write_text("\n".join(['"Text with a \0"', *BAD_LINES, *good]))
    for more in ([], [], ["--retry-errors"]):
        status, _, said = praval(*command, "-c", "1", "--max-cost", "1", *more)
        assert status == 1 and "Traceback" not in said and "add --retry-errors" in said
    written = rows(output)
    assert [row["line"] for row in written if "error" in row] == list(range(1, len(BAD_LINES) + 2))
    assert [row["id"] for row in written if "error" not in row] == GOOD_IDS
    assert len(server.requests) == len(GOOD_IDS)


def test_forbidden_first_line_stops_nothing_but_a_forbidden_key_does(server, files):
    source, output, command = files
    source.write_text('"flagged"\n' + '"a"\n' * 40)
    server.default = forbidden = as_json({"error": "Flagged"}, 403)
    assert "Flagged" in praval(*command, "-c", "1")[2]
    assert rows(output) == [] and len(server.requests) < 20

    server.default = lambda request: forbidden if b"flagged" in request.body else echo(request)
    praval(*command, "-c", "1")
    assert ["error" in row for row in rows(output)] == [True] + [False] * 40


def test_row_that_the_account_cannot_afford_is_left_for_the_next_run(server, files):
    source, output, command = files
    source.write_text('"costly"\n' + '"a"\n' * 5 + '"costly"\n' * 40)
    broke = as_json({"error": {"message": "Out of credit", "code": "insufficient_quota"}}, 429)
    server.default = lambda request: broke if b"costly" in request.body else echo(request)
    status, _, said = praval(*command, "-c", "1")
    assert status == 1 and "Out of credit" in said and len(server.requests) < 25
    assert [row["line"] for row in rows(output)] == [2, 3, 4, 5, 6]


def first_format_row(number, text, rest):
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f'{{"line":{number},{rest},"input_digest":"{digest}"}}'


@pytest.mark.parametrize("end", ["", '\n{"line":3,"id":nu\0\0\0'], ids=["no newline", "power cut"])
def test_output_of_the_first_release_is_continued(server, files, end):
    source, output, command = files
    source.write_text('"a"\n"b"\n"c"\n')
    answered = first_format_row(1, '"a"', '"id":Infinity,"content":"A","cost":0.5')
    failed = first_format_row(2, '"b"', '"id":null,"error":{"type":"ProviderError","message":"No"}')
    output.write_text(f"{answered}\n{failed}{end}")
    assert "$0.5000 with earlier runs" in praval(*command, "--max-cost", "0.6")[2]
    assert [row.get("content") for row in rows(output)] == ["A", None, "C"] and len(server.requests) == 1


def priced(prompt, **fields):
    """Each request costs a dollar, for its five tokens of output."""
    price = {"input": 0, "output": 200_000}
    return json.dumps({"prompt": prompt, "capabilities": {"price": price}, **fields}) + "\n"


@pytest.mark.slow
def test_max_cost_counts_earlier_runs(server, files):
    source, output, command = files
    source.write_text(priced("a") * 9)
    for limit, answered in (("2", 2), ("2", 2), ("5", 5)):
        status, _, said = praval(*command, "-c", "1", "--max-cost", limit)
        assert status == 1 and f"--max-cost {limit} is used up" in said
        assert len(rows(output)) == len(server.requests) == answered


@pytest.mark.slow
def test_max_cost_counts_rows_that_failed_were_retried_or_were_stopped(server, files):
    source, output, command = files
    server.default = say(Reply("Not JSON"))
    source.write_text(priced("a", response_schema={"type": "object"}))
    command += ["--retry-errors", "--max-cost", "5"]
    praval(*command)
    assert rows(output)[0]["cost"] == 2  # With its re-ask.
    for requests in (4, 5, 5):
        said = praval(*command)[2]
        assert len(server.requests) == requests
    assert "$5.0000 with earlier runs" in said

    output.unlink()
    praval(*command)
    assert len(server.requests) == 7


def one_row(server, folder, model):
    (folder / "in").write_text('{"prompt": "a", "response_schema": {"type": "object"}}')
    paths = [str(folder / "in"), "-o", str(folder / "out")]
    return ["map", *paths, "-m", model, "--base-url", server.url, "--max-cost", "5"]


@pytest.mark.slow
def test_what_was_paid_before_a_sigterm_is_counted(server, tmp_path):
    command = one_row(server, tmp_path, "openai-chat:gpt-5.4")
    server.queue(say("No JSON"), Response(end="hang"), say("{}"))
    with subprocess.Popen([*PRAVAL, *command], stderr=subprocess.PIPE) as process:
        asked_again = wait_until(lambda: len(server.requests) == 2, 30)
        process.terminate()
        said = process.communicate()[1]
    assert asked_again and process.returncode == 143 and b"Traceback" not in said
    assert b"same command again to go on" in said
    status, _, said = praval(*command)
    assert status == 0 and "with earlier runs" in said


def test_max_cost_without_a_price_names_the_cure(server, tmp_path):
    status, _, said = praval(*one_row(server, tmp_path, "openai-chat:unlisted"))
    assert status == 1 and "--config" in said and not server.requests
