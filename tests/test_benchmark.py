"""The benchmark runs and checks its answers. Its figures are not judged here."""

import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as command
from benchmarks.clients import FLOOR, PRAVAL
from benchmarks.experiments.durable import one_run
from benchmarks.experiments.durable.way import Way
from benchmarks.long_task import TOKENS
from benchmarks.trial import Subject, right_text
from benchmarks.worker import WrongAnswerError
from tests.conftest import service

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_command_reports_every_workload() -> None:
    arguments = ["--quick", "--scale", "0.01", "--suites", "peers", "--clients", "praval,aiohttp"]
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks", *arguments], cwd=ROOT, capture_output=True, text=True
    )

    assert run.returncode == 0, run.stderr
    for heading in ("Client CPU", "Peak memory", "Time to first token", "Token lag"):
        assert f"### {heading}" in run.stdout
    for client in ("praval", "aiohttp"):
        row = next(line for line in run.stdout.splitlines() if line.startswith(f"| {client} |"))
        assert len([float(cell) for cell in row.split("|")[2:-1]]) == 6


def test_a_wrong_answer_fails_the_run(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    load = command.harness.Harness.load

    def drop_the_last_token(harness, protocol, workload):
        short = workload._replace(tokens=workload.tokens - 1)
        load(harness, protocol, short if workload.name == "burst" else workload)

    monkeypatch.setattr(command.harness.Harness, "load", drop_the_last_token)

    assert command.main(["--quick", "--clients", "aiohttp", "--workloads", "burst"]) == 1
    errors = capsys.readouterr().err
    assert "WrongAnswerError" in errors
    assert "Failed: aiohttp on burst" in errors


def test_an_experiment_reports_its_targets_and_what_it_skipped(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.delenv("PRAVAL_TEST_POSTGRES", raising=False)

    assert command.main(["--quick", "--scale", "0.001", "--suites", "store"]) == 0
    output = capsys.readouterr().out
    assert "| `resume` on SQLite, full / empty |" in output
    assert "PostgreSQL was skipped" in output


@pytest.mark.slow
def test_the_long_run_is_made_on_every_protocol(capsys: pytest.CaptureFixture[str]) -> None:
    assert (
        command.main(["--quick", "--scale", "0.02", "--suites", "long-run", "--clients", "praval-agent"]) == 0
    )
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("| praval-agent |"))
    assert len([float(cell) for cell in row.split("|")[2:-1]]) == 6


def test_wrong_results_fail_the_long_run(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    play = command.Lab.play

    def expect_longer_results(lab, scene, protocol, shape):
        play(lab, scene, protocol=protocol, shape=shape._replace(result_bytes=2 * shape.result_bytes))

    monkeypatch.setattr(command.Lab, "play", expect_longer_results)

    assert command.main(["--quick", "--suites", "long-run", "--clients", "aiohttp"]) == 1
    assert "Failed: long-run" in capsys.readouterr().err


def test_a_wrong_answer_fails_an_experiment(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    play = command.Lab.play
    monkeypatch.setattr(command.Lab, "play", lambda lab, scene: play(lab, scene, tokens=1))

    assert command.main(["--quick", "--suites", "map"]) == 1
    errors = capsys.readouterr().err
    assert "WrongAnswerError" in errors
    assert "Failed: map" in errors


def test_a_peer_that_hangs_did_not_finish(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    suite = command.SUITES[0]._replace(clients=[PRAVAL._replace(may_hang=True), FLOOR])
    monkeypatch.setattr(command, "SUITES", [suite])
    monkeypatch.setattr(command.harness, "SECONDS_FOR_A_CLIENT_THAT_MAY_HANG", 0.01)

    assert command.main(["--quick", "--workloads", "calls"]) == 0
    assert rows_of(capsys.readouterr().out)["praval"] == ["did not finish"]


def test_a_peer_that_hangs_once_keeps_its_other_repeats() -> None:
    def hanging_at_first(*results):
        return Mock(side_effect=[command.harness.DidNotFinishError, *results])

    sample = command.harness.Sample(1, 2, 3, 4, None, None)
    suite = command.SUITES[0]._replace(clients=[FLOOR], workloads=command.SUITES[0].workloads[:1])
    runner = command.Runner(Mock(measure=hanging_at_first(sample)), repeats=2, slow_repeats=1)
    assert runner.run(suite) == {("aiohttp", "calls"): sample}

    lab = command.Lab(Mock(), repeats=2)
    assert lab.medians(["peer"], hanging_at_first({"cpu": 1})) == {"peer": {"cpu": 1}}


def test_the_page_has_a_summary_of_the_peers() -> None:
    suite = command.SUITES[0]
    results = {}
    for workload in suite.workloads:
        lag = 0.005 if workload.stream else None
        for client in suite.clients:
            cpu = {"praval": 1, "liter-llm": 2}.get(client.name, 4)
            cell = command.report.Cell(client.name, workload.name)
            results[cell] = command.harness.Sample(cpu, 60e6, 0, 0.02, lag, lag)

    _, cpu, streams, targets = command.report.section_for_a_page(suite, results)
    assert rows_of(cpu)["liter-llm"] == ["2.000"] * 6
    assert rows_of(streams)["praval"] == ["60 / 20 / 5"] * 3
    assert "| CPU, liter-llm / praval | 10,000 tokens at once | 2.00 | at least 3 | **missed** |" in targets
    assert targets.count("| CPU, ") == 9


def test_only_a_closed_connection_costs_handshakes_and_the_page_says_so(tmp_path: Path) -> None:
    page = tmp_path / "page.md"
    page.write_text("Before.\n<!-- waiting -->\nStale.\n<!-- /waiting -->\nAfter.\n")

    arguments = ["--quick", "--scale", "0.01", "--suites", "waiting", "--clients", "praval"]
    assert command.main([*arguments, "--write", str(page)]) == 0
    written = page.read_text()
    assert written.startswith("Before.\n<!-- waiting -->\n\n![")
    assert written.endswith("\n<!-- /waiting -->\nAfter.\n")
    assert "Stale" not in written
    _, _, kept, closed = (float(cell.replace(",", "")) for cell in rows_of(written)["praval"])
    assert 100 <= kept < 300 <= closed
    chart = ElementTree.parse(tmp_path / "charts" / "waiting.svg")
    assert len(chart.findall("{*}rect")) == 4


def test_the_benchmarks_page_has_a_place_for_every_suite() -> None:
    for suite in command.SUITES + command.EXPERIMENTS:
        assert command.page.place_of(suite.name, ROOT / "docs" / "benchmarks.md"), suite.name


def rows_of(output: str) -> dict[str, list[str]]:
    cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if "|" in line)
    return {row[0]: row[1:] for row in cells}


@pytest.mark.slow
def test_the_durable_run_is_made_through_every_interface(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.delenv("PRAVAL_TEST_POSTGRES", raising=False)
    clients = [entrant.client.name for entrant in one_run.OURS]

    assert command.main(["--quick", "--suites", "durable", "--clients", ",".join(clients)]) == 0
    output = capsys.readouterr().out
    rows = rows_of(output)
    for name in (*clients, "Local, SQLite", "SQLite", "Store / conversation, praval"):
        assert float(rows[name][0].replace(",", "")) > 0
    assert [name for name in clients if rows[name][1]] == ["praval-far-reader"]
    assert "PostgreSQL was skipped" in output
    assert "Temporal was skipped" in output


@pytest.mark.live
def test_many_durable_runs_are_made_on_every_engine(capsys: pytest.CaptureFixture[str]) -> None:
    servers = ["--postgres", service("postgres"), "--temporal", service("temporal")]

    assert command.main(["--quick", "--suites", "durable", "--clients", "praval", *servers]) == 0
    rows = rows_of(capsys.readouterr().out)
    assert {"Local, PostgreSQL", "Temporal, PostgreSQL", "PostgreSQL"} <= rows.keys()


@pytest.mark.anyio
async def test_a_run_that_stores_too_little_fails_the_durable_run(monkeypatch: pytest.MonkeyPatch) -> None:
    @asynccontextmanager
    async def forgetful(subject, archive, store):
        async def run(name, prompt):
            archive.heard += [right_text(number, TOKENS) for number in range(3)]
            archive.pages += [0, 1]

        async def stored_results(name):
            return archive.results[:1]

        yield Way(run, stored_results)

    monkeypatch.setitem(one_run.ENTRANTS, "praval", one_run.Entrant(PRAVAL, forgetful))

    with pytest.raises(WrongAnswerError, match="Result of round"):
        await one_run.durable_run(Subject(PRAVAL, ""), ["Short", 2, 100], "")
