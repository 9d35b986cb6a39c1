"""Lists and exports of runs."""

import json
import subprocess
from datetime import timedelta
from decimal import Decimal

import pytest

from praval import Agent, Price, Worker, errors, tool
from praval.durable import RunStore
from praval.store.opening import store_at
from praval.testing import Reply
from tests.shaping.helpers import call, paused, scripted
from tests.store.helpers import add, load
from tests.store.test_format_1 import ROUNDS
from tests.support.interfaces import SYNC


@tool(requires_approval=True)
def refund(amount: int):
    return "Refunded"


def test_a_list_is_filtered_and_limited(via, store):
    runtime, _ = scripted("Done", call("refund", amount=1), call("refund", amount=2), store=store)
    runtime.invoke("Hi", run_id="a", metadata={"user": "u1"})
    paused(via, runtime, tools=[refund], run_id="b")
    runtime.approve(paused(via, runtime, tools=[refund], run_id="c").interventions[0].id)
    runs = via.call(runtime, "list_runs")
    assert [(run.id, run.status) for run in runs] == [
        ("c", "interrupted"),
        ("b", "paused"),
        ("a", "finished"),
    ]
    assert runs[2].metadata == {"user": "u1"} and runs[0].created_at < runs[0].updated_at
    assert runtime.list_runs(status="paused", limit=1) == runs[1:2]
    assert runtime.list_runs(limit=2) == runs[:2]
    assert runtime.list_runs(run_id="no such") == runtime.list_runs(conversation="none") == []


def test_a_list_goes_on_past_one_page(tmp_path):
    runs = store_at(str(tmp_path / "runs.db"))
    with runs.database:
        for number in range(520):
            add(runs, f"r{number}", status="finished")
    assert len(RunStore(tmp_path / "runs.db").list_runs(limit=None)) == 520


@pytest.mark.parametrize("wrong", [{"status": "open"}, {"limit": 0}, {"limit": "5"}, {"conversation": 5}])
def test_a_wrong_filter_is_refused(wrong):
    with pytest.raises(errors.InvalidRequestError):
        RunStore().list_runs(**wrong)


def test_an_export_has_the_steps_calls_decisions_and_cost(store):
    steps = Reply("Let me see.", [call("refund", amount=5)]), "Done"
    runtime, _ = scripted(*steps, store=store, price=Price(input=1000, output=2000))
    pause = paused(SYNC, runtime, tools=[refund], run_id="r")
    runtime.approve(pause.interventions[0].id, reviewer="support")
    response = runtime.resume("r", tools=[refund])
    exported = RunStore(store).export_run("r")
    assert [(entry.kind, entry.text) for entry in exported.timeline] == [
        ("step", "Let me see."),
        ("call", ""),
        ("decision", ""),
        ("call_started", ""),
        ("result", "Refunded"),
        ("step", "Done"),
        ("end", ""),
    ]
    assert (exported.response, exported.timeline[2].decision.reviewer) == (response, "support")
    assert sum(entry.cost or 0 for entry in exported.timeline) == response.cost == Decimal("0.04")
    assert json.loads(exported.to_json())["prompt"][0]["content"] == "Hi"


def test_the_runs_of_format_1_can_be_listed_exported_and_cancelled(store):
    load(store, ROUNDS)
    runs = RunStore(store)
    listed = runs.list_runs()
    assert {"finished", "paused"} <= {run.status for run in listed}
    for run in listed:
        before = runs.export_run(run.id).response.messages
        runs.cancel(run.id)
        *_, (_, final) = runs.follow(run.id)
        assert len(final.response.messages) == len(before) > 0


@pytest.mark.parametrize("way", ["conversation", "run", "prune"])
def test_what_is_deleted_is_in_no_file_while_a_worker_keeps_the_store_open(tmp_path, way):
    def files_with_it():
        # Another process reads them, since closing a file here would drop SQLite's locks on it.
        return subprocess.run(["grep", "-rl", "CANARY", tmp_path], capture_output=True).stdout

    runtime, _ = scripted("CANARY answer", store=tmp_path / "runs.db")
    with Worker(Agent("clerk", runtime)).sync as worker:
        worker.start("CANARY question", run_id="r", conversation="c" if way == "conversation" else None)
        list(runtime.follow("r"))
        assert files_with_it()
        if way == "conversation":
            runtime.delete_conversation("c")
        elif way == "run":
            runtime.delete_run("r")
        else:
            runtime.prune(timedelta(0))
        assert not files_with_it()
