import io
import sys

import pytest

from praval import cli


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder, which is the current one."""
    folder = tmp_path / "here"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def shell(monkeypatch, capsys):
    """Runs the command in this process, which is quick. Gives its status, its output and its notes."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["praval", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = cli._exit_status()
        return status, *capsys.readouterr()

    return run
