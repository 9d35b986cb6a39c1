"""The commands in docs/map.md run, and give the table that it shows."""

import shlex
from pathlib import Path

from tests.bulk.services import batch_service
from tests.support.speakers import say
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs" / "map.md"


def judge(text):
    return '{"mood": "bad", "stars": 1}' if "broke" in text else '{"mood": "good", "stars": 5}'


def test_commands_of_the_page(shell, folder, server, monkeypatch):
    reviews, labels = blocks(PAGE, "csv")
    Path("reviews.csv").write_text(reviews)
    Path("label.json").write_text(blocks(PAGE, "json")[0])
    Path("questions.jsonl").write_text('"Why?"')
    monkeypatch.setenv("PRAVAL_API_KEY", "test-key")
    server.default = batch_service(
        "openai",
        answer=lambda entry: judge(entry.prompt),
        chat=lambda request: say(judge(request.body.decode()))(request),
        polls=0,
    )
    for command in blocks(PAGE, "console"):
        status, _, said = shell(*shlex.split(command.removeprefix("$ praval")), "--base-url", server.url)
        assert status == 0, said
    assert Path("labels.csv").read_text("utf-8-sig") == labels == Path("cheap.csv").read_text("utf-8-sig")
