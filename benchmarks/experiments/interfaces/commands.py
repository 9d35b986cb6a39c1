"""The features that the command line has. The figure is for the whole process of each one's last command."""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from praval import Agent

from ...scenes.features import catalogue
from ...trial import Subject, check, right_text
from ...workload import png, question
from .features import FEATURES, Feature, store_in
from .operations import Catalogue


class Shell:
    """Runs `praval` with a feature's model, in a folder that is also its home."""

    def __init__(self, subject: Subject, feature: Feature, folder: Path) -> None:
        self.subject = subject
        self.feature = feature
        self.folder = folder
        self.cpu = 0.0
        self.notes = ""  # what the last command wrote to stderr

    def praval(self, *arguments: object) -> str:
        model = ["--model", self.feature.model, "--base-url", self.feature.base_url(self.subject)]
        own = {
            "PRAVAL_API_KEY": "x",
            "PRAVAL_STORE": store_in(self.folder)["store"],
            "HOME": str(self.folder),
        }
        before = getrusage(RUSAGE_CHILDREN)
        command = subprocess.run(
            [sys.executable, "-m", "praval", *arguments, *model],
            stdin=subprocess.DEVNULL,
            env=os.environ | own,
            capture_output=True,
            text=True,
        )
        after = getrusage(RUSAGE_CHILDREN)
        self.cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        self.notes = command.stderr
        if command.returncode:
            sys.exit(self.notes or f"praval ended with status {command.returncode}")
        return command.stdout.rstrip("\n")


def stream(shell: Shell, size: int) -> None:
    check(shell.praval("ask", question(0)), right_text(0, size))


def structured(shell: Shell, size: int) -> None:
    schema = json.dumps(Catalogue.model_json_schema())
    check(json.loads(shell.praval("ask", question(0), "--schema", schema)), catalogue(size))


def image(shell: Shell, size: int) -> None:
    path = shell.folder / "image.png"
    path.write_bytes(png(size))
    check(shell.praval("ask", question(0), "--attach", path), right_text(0))


def search(shell: Shell, size: int) -> None:
    check(shell.praval("ask", question(0), "--search"), right_text(0) * size)


def conversation(shell: Shell, size: int) -> None:
    with shell.feature.connect(shell.subject, shell.folder) as runtime:
        agent = Agent("a", runtime, conversation="talk")
        for _ in range(size):
            agent.chat(question(0))
    check(shell.praval("ask", question(0), "--conversation", "talk"), right_text(0))


def many(shell: Shell, size: int) -> None:
    questions = shell.folder / "questions.jsonl"
    answers = shell.folder / "answers.jsonl"
    questions.write_text("".join(f"{json.dumps(question(n))}\n" for n in range(size)))
    shell.praval("map", questions, "-o", answers)
    rows = map(json.loads, answers.read_text().splitlines())
    check({row["line"]: row["content"] for row in rows}, {n + 1: right_text(n) for n in range(size)})


def table(shell: Shell, size: int, *options: str, output: str = "answers.csv") -> None:
    """A CSV file in, and one out."""
    questions = shell.folder / "questions.csv"
    answers = shell.folder / output
    questions.write_text("id,text\n" + "".join(f"{n},{question(n)}\n" for n in range(size)))
    shell.praval("map", questions, "-o", answers, "--prompt", "Please: {text}", *options)
    rows = csv.DictReader(answers.read_text("utf-8-sig").splitlines())
    check([row["answer"].strip() for row in rows], [right_text(n).strip() for n in range(size)])


def batch(shell: Shell, size: int) -> None:
    table(shell, size, "--batch", "--poll-interval", "0.001")


def cache_misses(shell: Shell, size: int) -> None:
    table(shell, size, "--cache")


def cache_hits(shell: Shell, size: int) -> None:
    cache_misses(shell, size)
    table(shell, size, "--cache", output="again.csv")
    check(re.findall(r"([\d,]+) rows? from the cache", shell.notes), [f"{size:,}"])


COMMANDS = {
    "stream": stream,
    "structured": structured,
    "image": image,
    "search": search,
    "conversation": conversation,
    "map": many,
    "map-job": table,
    "map-batch": batch,
    "map-miss": cache_misses,
    "map-hit": cache_hits,
}


def command_cpu(subject: Subject, feature: str, size: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        shell = Shell(subject, FEATURES[feature], Path(folder))
        COMMANDS[feature](shell, size)
    return {"cpu": shell.cpu * 1000}
