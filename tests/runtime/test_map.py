"""Many requests: `amap`, `map` and `praval map`."""

import gc
import itertools
import json
import random
import subprocess
import threading
import time

import anyio
import pytest

from praval import ModelRuntime, errors
from praval.testing import Reply
from tests.cli.test_cli import PRAVAL, on_a_terminal, praval
from tests.support.server import Response, as_json, wait_until
from tests.support.speakers import say


class Echo:
    def __init__(self):
        self.open = self.most_open = 0

    async def ainvoke(self, request):
        text, self.open = request.messages[0].text, self.open + 1
        self.most_open = max(self.most_open, self.open)
        try:
            await anyio.sleep({"slow": 0.1, "stuck": 60}.get(text, random.random() / 1000))
        finally:
            self.open -= 1
        if text == "bad":
            raise errors.RequestRejectedError("No.")
        return text


def mapped(via, runtime, requests, into, **options):
    async def read():
        async for result in runtime.amap(requests, **options):
            into.append(result)

    into.extend(runtime.map(requests, **options)) if via.name == "sync" else anyio.run(read, backend=via.name)
    return into


@pytest.mark.parametrize("ordered", [True, False])
def test_each_request_gets_its_result_or_its_error(via, ordered):
    model, prompts = Echo(), ["slow", "bad", "", *map(str, range(100))]
    results = mapped(via, ModelRuntime(model), iter(prompts), [], concurrency=5, ordered=ordered)
    assert (results[0].index == 0) == ordered and model.most_open == 5
    results.sort(key=lambda result: 0 if ordered else result.index)
    assert [(result.index, result.request) for result in results] == list(enumerate(prompts))
    assert [type(result.error) for result in results[1:3]] == [
        errors.RequestRejectedError,
        errors.InvalidRequestError,
    ]
    assert [result.response.content for result in results[3:]] == prompts[3:]


def test_failing_iterable_loses_no_answer(via):
    def requests():
        assert threading.current_thread() is threading.main_thread()
        yield from ("slow", "b")
        raise KeyError

    with pytest.raises(KeyError):
        mapped(via, ModelRuntime(Echo()), requests(), results := [])
    assert [result.response.content for result in results] == ["slow", "b"]


@pytest.mark.anyio
@pytest.mark.parametrize("leave", ["break", "block", "cancel"])
async def test_endless_iterable_is_read_lazily_and_leaving_cancels(leave):
    model, taken, before = Echo(), itertools.count(), len(anyio.get_running_tasks())

    def endless():
        yield "first"
        while next(taken) >= 0:
            yield "stuck" if next(taken) == 1 else "quick"

    runtime = ModelRuntime(model)
    with anyio.move_on_after(0.2):
        if leave == "block":
            async with runtime.amap(endless(), concurrency=3) as results:
                await anext(results)
        else:
            async for _ in runtime.amap(endless(), concurrency=3):
                await anyio.sleep(0.05)
                if leave == "break":
                    break
    await anyio.sleep(0.05)
    assert model.open == 0 and next(taken) <= 2 * 13 and len(anyio.get_running_tasks()) == before


@pytest.mark.anyio
async def test_async_source_may_depend_on_the_results():
    answered = anyio.Event()

    async def requests():
        yield "one"
        await answered.wait()
        yield "two"

    texts = []
    async for result in ModelRuntime(Echo()).amap(requests()):
        texts.append(result.response.content)
        answered.set()
    assert texts == ["one", "two"]


def test_sync_break_cancels():
    model = Echo()
    for _ in ModelRuntime(model).map(itertools.chain(["first"], itertools.repeat("stuck"))):
        break
    gc.collect()
    assert wait_until(lambda: model.open == 0)


def test_a_string_is_not_many_requests():
    with pytest.raises(errors.InvalidRequestError, match="use invoke"):
        ModelRuntime(Echo()).amap("Hello")


def echo(request):
    text = request.json["messages"][-1]["content"]
    return say(Reply("No", status=400) if text == "bad" else text.upper())(request)


@pytest.fixture
def files(server, tmp_path):
    server.default = echo
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    return (
        source,
        output,
        ["map", str(source), "-o", str(output), "-m", "openai-chat:gpt-6-luna", "--base-url", server.url],
    )


def rows(output):
    return sorted(
        (json.loads(line) for line in output.read_bytes().splitlines()), key=lambda row: row["line"]
    )


@pytest.mark.slow
def test_bad_lines_are_reported_by_number_and_stop_nothing(server, files):
    source, output, command = files
    lines = [
        '"café\u2028"',
        "",
        "{oops",
        '{"id": 7, "prompt": "b", "seed": 1}',
        '{"prompt": "c", "sed": 1}',
        '"bad"',
        "[1]",
    ]
    source.write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode() + b'\r\n"caf\xe9"\r\n"last"')
    status, _, said = praval(*command)
    assert (
        status == 1
        and [n for n in range(1, 10) if f"Line {n}:" in said] == [3, 5, 6, 7, 8]
        and "$0.0000" in said
    )
    answered = [(row["line"], row["id"], row["content"]) for row in rows(output) if "error" not in row]
    assert (
        answered == [(1, None, "CAFÉ\u2028"), (4, 7, "B"), (9, None, "LAST")] and rows(output)[0]["cost"] > 0
    )

    source.write_bytes(source.read_bytes().replace(b"{oops", b'"fixed"'))
    assert "--retry-errors" in praval(*command)[2] and len(server.requests) == 4
    praval(*command, "--retry-errors")
    assert [row["line"] for row in rows(output)] == [1, *range(3, 10)] and rows(output)[1][
        "content"
    ] == "FIXED"
    assert len(server.requests) == 6 and sorted(path.name for path in output.parent.iterdir()) == [
        "in.jsonl",
        "out.jsonl",
    ]


@pytest.mark.slow
def test_goes_on_after_kills_with_no_row_lost_or_doubled(server, files):
    source, output, command = files
    source.write_text("".join(f'"row {n}"\n' for n in range(300)))
    server.default = lambda request: Response(echo(request).chunks, wait=0.02)
    for done in (40, 120):
        with subprocess.Popen([*PRAVAL, *command, "-c", "2"]) as process:
            assert wait_until(lambda done=done: len(server.requests) > done, 30)
            if done == 40:
                assert "Another `praval map`" in praval(*command)[2]
            process.kill()
    output.write_bytes(output.read_bytes()[:-25])  # As if the kill had cut a row.
    assert "300/300" in on_a_terminal(*command)
    assert [(row["line"], row["content"]) for row in rows(output)] == [
        (n + 1, f"ROW {n}") for n in range(300)
    ]
    assert len(server.requests) <= 305


def test_wrong_key_stops_the_command_and_fails_no_row(server, files):
    source, output, command = files
    source.write_text('"a"\n' * 200)
    server.default = as_json({"error": "Bad key"}, 401)
    status, _, said = praval(*command)
    assert status == 1 and "Bad key" in said and output.read_text() == "" and len(server.requests) < 50


@pytest.mark.slow
def test_other_files_are_never_damaged(files):
    source, output, command = files
    source.write_text('"a"\n')
    output.write_text("My notes")
    assert "Choose another output" in praval(*command)[2] and output.read_text() == "My notes"
    assert praval(*command[:3], str(source), *command[4:])[0] == 1 and source.read_text() == '"a"\n'
    output.unlink()
    assert praval(*command)[0] == 0
    source.write_text('"inserted"\n"a"\n')
    assert "Line 1" in praval(*command)[2] and len(rows(output)) == 1


@pytest.mark.anyio
async def test_reading_on_after_a_timeout_is_an_error():
    results = ModelRuntime(Echo()).amap(["stuck"])
    with anyio.move_on_after(0.02):
        await anext(results)
    with pytest.raises(errors.PravalError, match="cancel or timeout"):
        await anext(results)


def test_slow_source_holds_back_no_result():
    taken = []

    def source():
        for n in range(5):
            time.sleep(0.2)
            taken.append(n)
            yield str(n)

    assert next(ModelRuntime(Echo()).map(source())).response.content == "0" and len(taken) < 5


def test_forbidden_or_odd_row_does_not_block_the_file(server, files):
    source, output, command = files
    source.write_text('"a"\n"flagged"\n{"prompt": "x", "self": 1}\n"b"\n')
    forbidden = as_json({"error": "Flagged"}, 403)
    server.default = lambda request: forbidden if "flagged" in str(request.json) else echo(request)
    assert "Line 2" in praval(*command, "-c", "1")[2]
    assert ["error" in row for row in rows(output)] == [False, True, True, False]
