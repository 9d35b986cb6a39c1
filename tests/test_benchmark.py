"""The benchmark runs and checks its answers. Its figures are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import __main__ as command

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
