"""The file: its limits, its sharing between processes, and what happens when it is wrong."""

import os
import random
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta

import anyio
import pytest

from praval import Cache, ModelRuntime, errors
from praval.testing import ScriptedProvider
from tests.cache.test_keys import everything_in


def noise(request):
    """10,000 characters that depend on the prompt, and compress to half."""
    return random.Random(request.messages[-1].text).randbytes(5000).hex()


def noisy(cache):
    return ModelRuntime(ScriptedProvider(noise, repeat=True), cache=cache)


def in_a_process(code, *arguments):
    head = (
        "import itertools, os, random, sys\n"
        "from praval import Cache, ModelRuntime\n"
        "from praval.testing import ScriptedProvider\n"
        "noise = lambda request: random.Random(request.messages[-1].text).randbytes(5000).hex()\n"
        "runtime = ModelRuntime(ScriptedProvider(noise, repeat=True), cache=Cache(sys.argv[1]))\n"
    )
    command = [sys.executable, "-c", head + code, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True)


def test_only_its_owner_can_read_it_and_closing_leaves_one_file(cache, path):
    with noisy(cache) as runtime:
        runtime.invoke("Hi")
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    assert list(path.parent.iterdir()) == [path]


def test_an_old_answer_is_not_used_and_is_deleted(path, monkeypatch):
    runtime = ModelRuntime(ScriptedProvider("Old", "Stale", "New"), cache=Cache(path, max_age=timedelta(1)))
    runtime.invoke("Hi")
    runtime.invoke("Another")
    tomorrow = time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert runtime.with_options(cache=Cache(path, only=True)).generate_text("Hi") == "Old"
    assert [runtime.generate_text("Hi"), runtime.generate_text("Hi")] == ["New", "New"]
    runtime.close()
    assert b"Stale" not in everything_in(path)


@pytest.mark.slow
def test_the_file_stays_within_its_size_and_the_oldest_go_first(path):
    with noisy(Cache(path, max_bytes=200_000)) as runtime:
        for number in range(60):
            runtime.invoke(f"Row {number}")
            assert path.stat().st_size <= 200_000
            assert sum(file.stat().st_size for file in path.parent.iterdir()) <= 200_000 * 17 / 16 + 100_000
        assert [runtime.invoke(f"Row {number}").cached for number in (59, 45, 0)] == [True, True, False]
    with noisy(Cache(path, max_bytes=100_000)) as runtime:
        assert runtime.invoke("Row 59").cached
    assert path.stat().st_size <= 100_000


def test_an_answer_that_is_too_large_evicts_nothing(path, caplog):
    huge = random.Random(1).randbytes(100_000).hex()
    with ModelRuntime(ScriptedProvider("Small", huge), cache=Cache(path, max_bytes=100_000)) as runtime:
        runtime.invoke("Hi")
        assert runtime.generate_text("More") == huge and runtime.invoke("Hi").cached
    assert "Raise max_bytes" in caplog.text


def test_clear(cache, path):
    runtime = noisy(cache)
    runtime.invoke("Hi")
    cache.clear()
    assert not runtime.invoke("Hi").cached
    with Cache(path, only=True) as replay, pytest.raises(errors.CacheError, match="readonly"):
        replay.clear()


def another_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE answers (text)")


def a_later_format(path):
    with noisy(Cache(path)) as runtime:
        runtime.invoke("Hi")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")


def damaged_by(damage):
    def make(path):
        with noisy(Cache(path)) as runtime:
            runtime.invoke("Hi")
        path.write_bytes(damage(path.read_bytes()))

    return make


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: path.write_text("name,city\nAda,London\n"), "is not a cache"),
        (lambda path: path.write_text("x"), "is not a cache"),
        (another_database, "not a cache. Give Cache a file of its own"),
        (a_later_format, "has format 2"),
        (damaged_by(lambda data: data[:9000]), "is damaged"),
        (damaged_by(lambda data: data[:-3500] + bytes(8) + data[-3492:]), "is damaged"),
    ],
)
def test_a_wrong_file_is_an_error_before_anything_is_sent_and_stays_as_it_is(make, words, tmp_path):
    path = tmp_path / "file"
    make(path)
    before = path.read_bytes()
    model = ScriptedProvider()
    with ModelRuntime(model, cache=Cache(path)) as runtime, pytest.raises(errors.CacheError, match=words):
        runtime.invoke("Hi")
    assert path.read_bytes() == before and model.requests == []


def test_a_folder_is_no_cache(tmp_path):
    with pytest.raises(errors.CacheError, match="Cannot use the cache"):
        noisy(Cache(tmp_path)).invoke("Hi")


def test_a_full_disk_does_not_lose_the_answer(cache, caplog):
    runtime = noisy(cache)
    first = runtime.generate_text("Hi")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, usual[1]))
    try:
        answers = [runtime.generate_text("More"), runtime.generate_text("Hi")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert len(answers[0]) == 10_000 and answers[1] == first
    assert "An answer was not cached" in caplog.text
    assert [runtime.invoke("More").cached for _ in range(2)] == [False, True]


@pytest.mark.slow
def test_a_locked_file_holds_up_neither_the_loop_nor_hits_nor_each_answer(cache, path):
    runtime = noisy(cache)
    runtime.invoke("Hi")

    async def ask():
        async with anyio.create_task_group() as group:
            for number in range(40):
                group.start_soon(runtime.ainvoke, f"Row {number}")
            await anyio.sleep(0.2)
            assert (await runtime.ainvoke("Hi")).cached
            assert time.monotonic() - began < 1.5

    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        began = time.monotonic()
        anyio.run(ask)
    assert time.monotonic() - began < 6


@pytest.mark.slow
def test_processes_open_a_new_file_at_once_and_one_is_killed(cache, path):
    code = (
        "print(flush=True); input()\n"
        "for number in range(int(sys.argv[3])):\n"
        "    runtime.invoke(f'{sys.argv[2]} {number}')\n"
        "    if number == 49: print('done', flush=True)\n"
    )
    counts = {"a": 50, "b": 50, "c": 50, "killed": 5000}
    children = [in_a_process(code, path, name, count) for name, count in counts.items()]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    told = children[-1].stdout.readline()
    children[-1].kill()
    assert [told] + [child.communicate(timeout=60)[0] for child in children] == ["done\n"] * 4 + [""]
    runtime = noisy(cache)
    assert all(runtime.invoke(f"{name} {number}").cached for name in counts for number in range(50))
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_shares_the_file(path):
    code = (
        "import warnings; warnings.simplefilter('ignore')\n"
        "assert 'sqlite3' not in sys.modules\n"
        "runtime.invoke('Parent')\n"
        "if os.fork() == 0:\n"
        "    print(runtime.invoke('Parent').cached, runtime.invoke('Child').cached, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait()\n"
        "print(runtime.invoke('Child').cached)\n"
    )
    assert in_a_process(code, path).communicate(timeout=60)[0] == "True False\nTrue\n"
    assert list(path.parent.iterdir()) == [path]
