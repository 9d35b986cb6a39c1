"""A CSV goes through `praval map --batch`, and is killed at every stage on its way.

PRAVAL_TEST_MAP_ROWS=100000 makes it large, and then also compares its memory with that of a tenth as many.
"""

import csv
import itertools
import multiprocessing
import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from praval import cli
from praval.bulk import searching
from praval.cli.map.results import Results
from praval.cli.map.table_output import OutputTable
from praval.cli.map.template import Template
from tests.bulk.services import MODELS, batch_service

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

ROWS = int(os.environ.get("PRAVAL_TEST_MAP_ROWS", "40"))
LARGE = 10_000
MOST_GROWTH_MIB = 30
SCHEMA = '{"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]}'

# Where no server is in play, the command kills itself at a call of one of these.
STEPS = {
    "reading": (Template, "fill"),
    "writing answers": (Results, "add"),
    "writing the table": (OutputTable, "_cell"),
    "replacing the table": (OutputTable, "require_ours"),
}


def run_command(folder, arguments, step, call):
    os.chdir(folder)
    os.environ.update(PRAVAL_API_KEY="test-key", TMPDIR=str(folder), XDG_CONFIG_HOME=str(folder))
    searching.SURELY_OVER_SECONDS = 0  # As if each run came an hour after the one before.
    if step is not None:
        owner, name = STEPS[step]
        method = getattr(owner, name)
        calls = itertools.count(1)

        def deadly(*given):
            if next(calls) == call:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*given)

        setattr(owner, name, deadly)
    sys.argv = ["praval", *arguments]
    cli.main()


class Command:
    """Each run is a process of its own, forked from one that has done the slow imports."""

    def __init__(self, folder, provider, url):
        self.folder = folder
        self.arguments = ["map", "in.csv", "-o", "out.csv", "--prompt", "Sort: {text}", "--schema", SCHEMA]
        self.arguments += ["-m", MODELS[provider], "--base-url", url, "--store", str(folder / "store.db")]
        self.arguments += ["--batch", "--poll-interval", "0.01"]
        self.peak_mib = 0
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload([__name__, "praval.transport.on_aiohttp", "genai_prices"])

    def run(self, step=None, call=None, hold=None):
        """Gives the exit status."""
        process = self.context.Process(target=run_command, args=(self.folder, self.arguments, step, call))
        process.start()
        try:
            while process.is_alive() and not (hold and hold.reached.is_set()):
                self._note_memory(process.pid)
                process.join(0.01)
        finally:
            process.kill()
            process.join()
            if hold:
                hold.release()
        return process.exitcode

    def _note_memory(self, pid):
        with suppress(OSError):
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
                self.peak_mib = max(self.peak_mib, int(peak[1]) // 1024)


def go_through(server, folder, provider, count):
    """Gives the most memory that any of the runs took."""
    folder.mkdir()
    texts = [f"Review {number}, of a kettle that boils fast and is quiet" for number in range(count)]
    with (folder / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(texts)])
    service = batch_service(provider, answer=lambda entry: f'{{"label": "{entry.prompt}"}}')
    server.default = service
    command = Command(folder, provider, server.url)
    began = time.monotonic()

    assert command.run("reading", count // 2) == -signal.SIGKILL
    stages = [("upload", False), ("upload", True), ("create", False), ("create", True)]
    stages += [("poll", True), ("download", True)]
    for stage, served in stages:
        if (provider, stage) != ("anthropic", "upload"):  # Its entries are in the request that creates.
            hold = service.faults.hold(stage, served=served)
            assert command.run(hold=hold) == -signal.SIGKILL and hold.reached.is_set(), stage
            server.requests.clear()
    for step, call in (
        ("writing answers", count // 2),
        ("writing the table", count),
        ("replacing the table", 2),
    ):
        assert command.run(step, call) == -signal.SIGKILL, step
        assert not (folder / "out.csv").exists()
    assert command.run() == 0

    once = {f"Sort: {text}": 1 for text in texts}
    assert service.submitted == once and service.answered == once and service.refused == []
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[1:] == [[str(number), text, f"Sort: {text}", ""] for number, text in enumerate(texts)]
    assert (folder / "out.csv.praval" / "answers.jsonl").read_bytes().count(b"\n") == count
    assert not list(folder.glob("praval-batch-*"))
    seconds = time.monotonic() - began
    print(f"{provider}: {count:,} rows, {seconds:.0f} s, at most {command.peak_mib} MiB")
    return command.peak_mib


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_each_row_is_submitted_once_and_answered_once(server, tmp_path, provider):
    peak = go_through(server, tmp_path / "all", provider, ROWS)
    if ROWS > LARGE:
        assert 0 < peak < go_through(server, tmp_path / "tenth", provider, ROWS // 10) + MOST_GROWTH_MIB
