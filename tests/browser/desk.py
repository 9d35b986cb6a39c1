"""The support desk as a user starts it, and Chromium to visit it with."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.support.server import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_desk"
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def fresh_copy(folder):
    """The example as it is in a new clone, with nothing installed or built."""
    made = shutil.ignore_patterns("node_modules", "dist", "data", "__pycache__")
    return shutil.copytree(EXAMPLE, folder / "support_desk", ignore=made)


def launch_chromium(playwright):
    program = shutil.which("chromium")
    assert program, "These tests need `chromium` on PATH."
    return playwright.chromium.launch(executable_path=program, args=QUIET_FLAGS)


class RunningDesk:
    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.data = folder / "data"
        self.log = folder / "desk.log"
        self.command = [sys.executable, str(program), "--port", str(self.port), "--data", str(self.data)]
        self.process = None

    def start(self, *options, env=None):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, *options], env=os.environ | (env or {}), stdout=log, stderr=log
            )
        wait_until(lambda: self.process.poll() is not None or self.is_listening(), 90)
        assert self.is_listening(), self.log.read_text()
        return self

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def refunds(self):
        with closing(sqlite3.connect(self.data / "ledger.db")) as ledger:
            return ledger.execute("SELECT shop, number, cents FROM refunds").fetchall()
