"""`praval map --batch` pays for no row twice, whatever the user does in between."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from praval.testing import Reply
from tests.bulk.services import MODELS, batch_service
from tests.cli.map_support import SCHEMA, jsonl, repeat, run_map, table  # noqa: F401 (a fixture)
from tests.support.speakers import say

# ruff: noqa: F811

BATCH = ["--batch", "--poll-interval", "0.002"]
ROWS = "text\na\nb\nc\n"
ONCE = {"a": 1, "b": 1, "c": 1}


@pytest.fixture
def serve(run_map, server, monkeypatch):
    """Makes the provider's mock. It answers a row of a batch in capitals, and any other as it is."""
    monkeypatch.setenv("PRAVAL_API_KEY", "test-key")

    def make(provider="openai-chat", **options):
        options = {"answer": lambda entry: entry.prompt.upper(), "chat": repeat} | options
        server.default = batch_service(provider, **options)
        return server.default

    return make


@pytest.fixture
def leave_running(run_map, server):
    """Runs the command, and presses Ctrl-C when it first asks about its batch."""

    def run(content, *options, **names):
        service = server.default
        service.polls = None
        polls = service.calls["poll"]
        pressed = []

        def answer(request):
            reply = service(request)
            if service.calls["poll"] > polls + 1 and not pressed:
                pressed.append(os.kill(os.getpid(), signal.SIGINT))
            return reply

        server.default = answer
        status, said = run_map(content, *BATCH, *options, **names)
        server.default = service
        assert status == 130, said
        return said

    return run


def answers():
    return [row[-2] for row in table()[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_table_with_a_schema_goes_through_a_batch(run_map, serve, provider):
    service = serve(provider, answer=lambda entry: f'{{"label": "{entry.prompt}", "score": 1}}')
    status, said = run_map(ROWS, *BATCH, "-m", MODELS[provider], "--schema", SCHEMA, "-s", "Sort.")
    assert status == 0 and "0 of 3 submitted rows are finished" in said
    assert table()[1:] == [[text, text, "1", ""] for text in "abc"]
    assert service.submitted == ONCE and service.refused == []


def test_ctrl_c_leaves_the_job_and_a_run_without_batch_collects_it(run_map, serve, leave_running):
    service = serve()
    said = leave_running(ROWS)
    assert "same command again" in said and "--cancel" in said and not service.calls["cancel"]
    estimate = run_map(None, "--dry-run")[1]
    assert "0 to send" in estimate and "A batch job is open" in estimate
    service.finish()
    status, said = run_map(ROWS + "d\n", "--max-output-tokens", "99")
    assert status == 0 and "keeps the --max-output-tokens" in said
    assert answers() == ["A", "B", "C", "d"] and service.submitted == ONCE


def test_rows_that_were_answered_directly_stay_out_of_the_batch(run_map, serve):
    service = serve()
    run_map("text\na\n")
    assert run_map(ROWS, *BATCH)[0] == 0
    assert answers() == ["a", "B", "C"] and service.submitted == {"b": 1, "c": 1}


@pytest.mark.slow
def test_running_job_binds_its_rows_options_and_store(run_map, server, serve, leave_running):
    service = serve()
    leave_running(ROWS)
    assert "another --prompt" in run_map(None, *BATCH, prompt="Now {text}")[1]
    assert "other rows" in run_map("text\nz\nb\nc\n")[1]
    said = run_map(ROWS, "--base-url", server.url + "/other")[1]
    assert "another address" in said and "--forget" in said
    for cancel in ([], ["--cancel"]):
        said = run_map(ROWS, *BATCH, *cancel, "--store", "other.db")[1]
        assert "not in this store" in said and "is cancelled" not in said
    assert run_map(None, "--forget")[0] == 0 and service.calls["cancel"] == 1 and service.submitted == ONCE
    assert run_map("text\nz\n")[0] == 0 and answers() == ["z"]


def test_job_that_was_stopped_before_any_report_binds_its_store(run_map, serve):
    service = serve()
    service.faults.lose_reply("create")
    service.faults.refuse("list", 403)
    run_map(ROWS, *BATCH)
    assert "not in this store" in run_map(None, *BATCH, "--store", "other.db")[1]
    assert run_map(None, *BATCH)[0] == 0 and service.submitted == ONCE


@pytest.mark.slow
def test_store_that_cannot_be_opened_binds_nothing(run_map, serve):
    service = serve()
    Path("notes.db").write_text("This is no database." * 99)
    assert run_map(ROWS, *BATCH, "--store", "notes.db")[0] == 1
    assert run_map(None, *BATCH)[0] == 0 and service.submitted == ONCE


def test_cancel_keeps_what_was_finished(run_map, serve, leave_running):
    service = serve()
    service.finished_at_cancel = 1
    leave_running(ROWS)
    assert "another --prompt, so nothing was cancelled" in run_map(None, "--cancel", prompt=None)[1]
    assert "Add -m openai-chat:gpt-6-luna" in run_map(None, "--forget", "-m", "openai:gpt-5.4")[1]
    assert not service.calls["cancel"]
    assert run_map(None, *BATCH, "--cancel")[0] == 0 and answers() == ["A", "", ""]
    assert "no batch job to cancel" in run_map(None, "--cancel")[1]
    assert run_map(None)[0] == 0 and answers() == ["A", "b", "c"]


@pytest.mark.slow
def test_cancel_from_elsewhere_is_not_undone(run_map, serve, leave_running):
    service = serve()
    leave_running(ROWS)
    service.begin_to_cancel(*service.batches.values())
    status, said = run_map(None, *BATCH)
    assert status == 1 and "were cancelled" in said and service.submitted == ONCE
    service.finish()
    assert run_map(None, *BATCH)[0] == 0 and answers() == ["A", "B", "C"] and service.answered == ONCE


@pytest.mark.slow
def test_failed_rows_are_retried_and_a_lost_output_costs_nothing(run_map, serve):
    service = serve(answer=lambda entry: Reply("No", status=400) if entry.prompt == "b" else "Yes")
    for _ in range(2):
        assert run_map(ROWS, *BATCH, output="out.jsonl")[0] == 1 and service.submitted == ONCE
    service.answer = lambda entry: "Now"
    assert run_map(None, *BATCH, "--retry-errors", output="out.jsonl")[0] == 0
    written = jsonl()
    assert [row["content"] for row in written] == ["Yes", "Now", "Yes"]

    Path("out.jsonl").unlink()
    assert run_map(None, output="out.jsonl")[0] == 0 and jsonl() == written
    Path("out.jsonl").unlink()
    shutil.rmtree("out.jsonl.praval")
    run_map(None, *BATCH, output="out.jsonl")
    run_map(None, *BATCH, "--retry-errors", output="out.jsonl")
    assert jsonl() == written and service.submitted == ONCE | {"b": 2}


@pytest.mark.slow
def test_pruned_job_is_not_paid_for_again_unasked(run_map, serve, shell):
    service = serve()
    run_map(ROWS, *BATCH, output="out.jsonl")
    assert shell("runs", "prune", "--days", "0")[0] == 0
    Path("out.jsonl").unlink()
    assert "--forget" in run_map(None, *BATCH, output="out.jsonl")[1] and service.submitted == ONCE
    run_map(None, "--forget", output="out.jsonl")
    assert run_map(None, *BATCH, output="out.jsonl")[0] == 0 and service.submitted["a"] == 2


@pytest.mark.slow
def test_max_cost_refuses_a_batch_before_it_is_sent(run_map, serve):
    service = serve()
    status, said = run_map(ROWS, *BATCH, "--max-cost", "0.0005")
    assert status == 1 and "low --max-output-tokens" in said and not service.submitted
    assert run_map(None, *BATCH, "--max-cost", "0.0005", "--max-output-tokens", "16")[0] == 0
    assert "--max-cost 1e-06" in run_map(ROWS + "d\n", *BATCH, "--max-cost", "0.000001")[1]
    assert run_map(None)[0] == 0 and answers() == ["A", "B", "C", "d"] and service.submitted == ONCE


@pytest.mark.slow
@pytest.mark.parametrize("limit", [[], ["--max-output-tokens", "5000"]])
def test_dry_run_and_refusal_name_a_max_cost_that_is_enough(run_map, serve, limit):
    service = serve()
    too_little = [*BATCH, *limit, "--max-cost", "0.0001"]
    estimate = run_map(ROWS, *too_little, "--dry-run")[1]
    assert "does not fit is refused" in estimate and "no limit is set" not in estimate
    reserved = re.search(r"rows reserve about \$([\d.]+\d)", estimate)[1]
    enough = re.search(r"at least ([\d.]+\d)", run_map(None, *too_little)[1])[1]
    assert float(enough) == pytest.approx(float(reserved), abs=0.00011) and not service.submitted

    assert "refused" not in run_map(None, *BATCH, *limit, "--max-cost", enough, "--dry-run")[1]
    assert run_map(None, *BATCH, *limit, "--max-cost", enough)[0] == 0 and service.submitted == ONCE
    status, said = run_map(ROWS + "d\n", *BATCH, *limit, "--max-cost", "0.000001")
    assert status == 1 and "is used up" in said and "--max-output-tokens" not in said


@pytest.mark.slow
@pytest.mark.parametrize("was_made", [True, False])
def test_submission_in_doubt_is_settled_by_an_option(run_map, serve, was_made):
    service = serve()
    if was_made:
        service.faults.lose_reply("create")
    else:
        service.faults.lose_request("create")
    service.faults.refuse("list", 403)
    status, said = run_map(ROWS, *BATCH)
    assert status == 1 and "--settle none" in said and "settle_map_job" not in said
    assert run_map(None, *BATCH, "--settle", next(iter(service.batches), "none"))[0] == 0
    assert answers() == ["A", "B", "C"] and service.submitted == ONCE


@pytest.mark.slow
def test_identical_rows_are_submitted_once_with_a_cache(run_map, serve):
    service = serve()
    assert run_map(ROWS + "a\nb\n", *BATCH, "--cache", "cache.db")[0] == 0
    assert answers() == list("ABCAB") and service.submitted == ONCE


@pytest.mark.slow
def test_cut_answer_leaves_the_same_row_as_without_a_batch(run_map, serve):
    cut = Reply("The to", finish_reason="length")
    serve(answer=lambda entry: cut, chat=say(cut))
    assert run_map(ROWS, *BATCH)[0] == 1 == run_map(None, output="direct.csv")[0]
    assert table() == table("direct.csv") and answers() == ["The to"] * 3


def test_model_without_a_batch_api_is_refused(run_map, folder):
    status, said = run_map(ROWS, *BATCH, "-m", "ollama:qwen3")
    assert status == 1 and "--batch" in said and [path.name for path in folder.iterdir()] == ["in.csv"]


@pytest.mark.slow
def test_retry_errors_sends_the_failed_rows_of_a_job_that_is_still_open(run_map, serve):
    service = serve(
        answer=lambda entry: Reply("Cut", finish_reason="length") if entry.prompt == "a" else "Yes"
    )
    Path("small.toml").write_text(
        '[[profile]]\nprovider = "openai-chat"\nmodel = "*"\nbatch_max_requests = 2'
    )
    options = [*BATCH, "--config", "small.toml"]
    service.faults.let_pass("create")
    for _ in range(2):
        service.faults.refuse("create", 400)
    assert "2 of 3 rows are done, 1 failed" in run_map(ROWS, *options)[1]
    service.answer = lambda entry: "Now"
    status, said = run_map(None, *options, "--retry-errors")
    assert status == 0 and "30 tokens" in said
    assert answers() == ["Now", "Yes", "Now"] and service.submitted == ONCE | {"a": 2}


@pytest.mark.slow
def test_row_that_the_model_cannot_take_is_paid_for_only_when_it_is_retried(run_map, serve, leave_running):
    service = serve()
    profile = '[[profile]]\nprovider = "openai-chat"\nmodel = "*"\nstructured_output = false'
    Path("plain.toml").write_text(profile)
    names = {"name": "in.jsonl", "output": "out.jsonl", "prompt": None}
    rows = f'{{"prompt": "a", "response_schema": {SCHEMA}}}\n"b"\n'
    leave_running(rows, "--config", "plain.toml", **names)
    service.answer = lambda entry: '{"label": "x", "score": 1}'
    service.finish()
    assert run_map(None, *BATCH, **names)[0] == 1 and service.submitted == {"b": 1}
    assert run_map(None, *BATCH, "--retry-errors", **names)[0] == 0
    Path("out.jsonl").unlink()
    assert run_map(None, *BATCH, **names)[0] == 0 and service.submitted == {"a": 1, "b": 1}


@pytest.mark.slow
def test_batch_that_the_provider_has_removed_can_be_forgotten(run_map, serve, leave_running):
    service = serve()
    leave_running(ROWS)
    service.batches.clear()
    for options in ([], ["--forget"]):
        status, said = run_map(None, *options)
        assert status == 1 and "add --settle none once" in said
    assert run_map(None, "--forget", "--settle", "none")[0] == 0
    assert run_map(None)[0] == 0 and answers() == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["--cancel", "--forget"])
def test_batch_in_doubt_is_settled_before_it_is_cancelled(run_map, serve, ending):
    service = serve("anthropic", polls=None)
    options = [*BATCH, "-m", MODELS["anthropic"]]
    service.faults.lose_reply("create")
    service.faults.let_pass("list")
    service.faults.refuse("list", 403)
    assert "Run the job again later" in run_map(ROWS, *options)[1]
    [batch] = service.batches.values()
    said = run_map(None, *options, ending)[1]
    assert f"It may be {batch.id}" in said and "add --settle BATCH_ID once" in said
    assert run_map(None, *options, ending, "--settle", batch.id)[0] == 0
    assert batch.ending == "cancelled" and service.submitted == ONCE


@pytest.mark.slow
def test_cut_answers_that_were_dropped_for_a_retry_do_not_come_back(run_map, serve):
    service = serve(answer=lambda entry: Reply("The to", finish_reason="length"))
    assert run_map(ROWS, *BATCH, "--max-output-tokens", "5")[0] == 1
    service.answer = lambda entry: "Whole"
    assert "does not cover" in run_map(None, *BATCH, "--retry-errors", "--max-cost", "0.0005")[1]
    assert run_map(None, *BATCH, "--retry-errors")[0] == 0 and answers() == ["Whole"] * 3
