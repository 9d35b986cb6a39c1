"""The features that the command line has, each as one checked run of a whole process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from ...trial import Subject, check, right_text
from ...workload import png, question


def stream(praval, folder: Path, size: int) -> None:
    check(praval("ask", question(0)).rstrip("\n"), right_text(0, size))


def image(praval, folder: Path, size: int) -> None:
    (path := folder / "image.png").write_bytes(png(size))
    check(praval("ask", question(0), "--attach", path).rstrip("\n"), right_text(0))


def many(praval, folder: Path, size: int) -> None:
    questions = folder / "questions.jsonl"
    answers = folder / "answers.jsonl"
    questions.write_text("".join(f"{json.dumps(question(n))}\n" for n in range(size)))
    praval("map", questions, "-o", answers)
    rows = map(json.loads, answers.read_text().splitlines())
    check({row["line"]: row["content"] for row in rows}, {n + 1: right_text(n) for n in range(size)})


COMMANDS = {"stream": stream, "image": image, "map": many}


def command_cpu(subject: Subject, feature: str, size: int) -> dict:
    def praval(*arguments: object) -> str:
        model = ["--model", "openai-chat:bench", "--base-url", subject.base_url()]
        return subprocess.check_output(
            [sys.executable, "-m", "praval", *arguments, *model],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PRAVAL_API_KEY": "x"},
            text=True,
        )

    before = getrusage(RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        COMMANDS[feature](praval, Path(folder), size)
    after = getrusage(RUSAGE_CHILDREN)
    return {"cpu": (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000}
