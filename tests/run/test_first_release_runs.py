"""Runs that the first release paused. It wrote their store, which must never be changed."""

import json
import math
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from praval import ModelRuntime, ToolContext, errors, tool
from praval.approvals import Approvals
from praval.testing import ScriptedProvider
from tests.cli.test_cli import praval
from tests.support.first_release import EVERYONE, nested, tools
from tests.support.speakers import say
from tests.tools.test_tools import call, results, scripted

TIMEOUTS = "run_ecd1b0f17e74c0cdd1508aa9"
DEEP = "run_febf5ff6e1ae63d6c44bdefc"
INFINITE = "run_1d525af00908d7146365eaa8"
KEYS_THAT_THE_TOOLS_SAW = {
    "reserve 1": "7171dedebe70017c276e0fe9d3ad0637",
    "reserve 2": "84db07c96105aae0a2f2a3d4f068a485",
    "ship 7": "ca70ee4e08da0bbd6637e3f18e02f847",
    "log a": "be4b615de7983f491c4d5486223b5917",
}


@pytest.fixture
def old_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript(
            (Path(__file__).parents[1] / "fixtures" / "store-format-1-timeouts.sql").read_text()
        )
    return str(tmp_path / "old.db")


def approve(store, run_id):
    [waiting] = Approvals(store).pending(run_id)
    return Approvals(store).approve(waiting.id)


@pytest.mark.parametrize("pauses_again", [False, True])
def test_keys_are_kept_and_unknown_calls_are_not_repeated(via, old_store, pauses_again):
    ran = []
    approved = approve(old_store, TIMEOUTS)
    if pauses_again:
        with pytest.raises(errors.InterventionRequired):
            scripted(call("put", value=2), store=old_store).resume(TIMEOUTS, tools=tools(ran))
        approve(old_store, TIMEOUTS)
    repeats = [
        call("mail", to=EVERYONE[::-1]),
        call("charge", payment={"amount": "5"}),
        call("reserve", payment={"amount": 2}),
        call("reserve", payment={"amount": 1}),
        call("ship", order=7),
        call("log", text="a"),
        call("charge", payment={"amount": 6}),
    ]
    response = via.call(scripted(repeats, "Done", store=old_store), "resume", TIMEOUTS, tools=tools(ran))

    mail, charge, *others = results(response)[-len(repeats) :]
    assert "will not be run again" in mail and "will not be run again" in charge
    assert others == ["ok"] * 5
    keys = {f"{name} {argument}": key for name, argument, key in ran}
    assert keys["put 1"] == approved.idempotency_key
    for idempotent in ("reserve 1", "reserve 2", "ship 7"):
        assert keys[idempotent] == KEYS_THAT_THE_TOOLS_SAW[idempotent]
    assert keys["log a"] != KEYS_THAT_THE_TOOLS_SAW["log a"]


@pytest.mark.parametrize(
    ("run_id", "value"), [(DEEP, nested(199)), (INFINITE, math.inf)], ids=["deep", "inf"]
)
def test_records_that_it_could_not_read_back_now_open(old_store, run_id, value):
    ran = []
    assert approve(old_store, run_id).tool_call.arguments == {"value": value}
    assert Approvals(old_store).resumable() == [run_id]
    assert scripted("Done", store=old_store).resume(run_id, tools=tools(ran)).content == "Done"
    assert [argument for _, argument, _ in ran] == [value]


def test_stored_infinity_is_not_sent(old_store, server, connect):
    scores = []

    @tool(requires_approval=True)
    def put(value, context: ToolContext, cap: float = math.inf):
        scores.append(context.metadata["score"])

    approve(old_store, INFINITE)
    server.queue(say("Done"))
    runtime = connect("anthropic:test", store=old_store)
    runtime.resume(INFINITE, tools=[*tools([])[:-1], put], accept_changed_model=True)
    assert math.isnan(scores[0])
    assert b"Infinity" not in server.requests[0].body and b'"value":"inf"' in server.requests[0].body


def test_the_command_line_lists_them(old_store):
    status, listed, _ = praval("approvals", "list", "--json", "--store", old_store)
    assert status == 0
    assert [row["tool_call"]["arguments"]["value"] for row in json.loads(listed)] == [1, nested(199), "inf"]


def test_its_runs_are_held_to_the_name_of_their_model(old_store):
    approve(old_store, TIMEOUTS)
    other = ScriptedProvider("Done", model="other")
    with pytest.raises(errors.InvalidRequestError, match="accept_changed_model"):
        ModelRuntime(other, store=old_store).resume(TIMEOUTS, tools=tools([]))
    assert other.requests == []
