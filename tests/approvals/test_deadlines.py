"""An approval that nobody gave in time is a rejection, in every process and with no timer."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from praval import Agent, ToolPolicy, errors
from praval.approvals import Approvals
from praval.run import expiry
from praval.store.sql_store import SqlStore
from tests.approvals.test_approvals import Shop
from tests.approvals.test_tenants import crash_in_tool, rewrite
from tests.cli.test_cli import praval
from tests.store.helpers import log_of
from tests.tools.test_tools import call, scripted

TOLD = "Nobody approved this call in time, so it did not run."
HOUR = timedelta(hours=1)


class Clock:
    """Stands in for `datetime` where deadlines are judged."""

    ahead = timedelta(0)

    def now(self, zone):
        return datetime.now(zone) + self.ahead


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(expiry, "datetime", Clock())
    return expiry.datetime


@pytest.fixture
def shop():
    return Shop()


def pause(store, shop, timeout=HOUR, amounts=(1,), **options):
    calls = [call("refund", amount=amount) for amount in amounts]
    runtime = scripted(calls, store=store, tool_policy=ToolPolicy(approval_timeout=timeout), **options)
    with pytest.raises(errors.InterventionRequired) as raised:
        runtime.invoke("Hi", tools=shop.tools)
    return raised.value.interventions


def told_by(response):
    return [message.text for message in response.messages if message.role == "tool"]


@pytest.mark.parametrize("is_looked_up_first", [False, True])
def test_an_overdue_call_is_rejected_and_its_run_goes_on(via, store, shop, clock, is_looked_up_first):
    [waiting] = pause(store, shop, tenant="acme")
    runtime = scripted("Sorry", store=store, tenant="acme")  # The deadline is the run's, not this policy's.
    assert waiting.expires_at == waiting.created_at + HOUR
    assert [each.expires_at for each in via.call(runtime, "pending")] == [waiting.expires_at]
    assert via.call(runtime, "resumable") == []

    clock.ahead = HOUR
    assert (via.call(runtime, "pending"), via.call(runtime, "resumable")) == ([], [waiting.run_id])
    if is_looked_up_first:
        assert Approvals(store, all_tenants=True).intervention(waiting.id).state == "done"
    response = via.call(runtime, "resume", waiting.run_id, tools=shop.tools)
    assert (response.content, told_by(response), shop.log) == ("Sorry", [TOLD], [])
    [decision] = via.call(runtime, "intervention", waiting.id).decisions
    assert (decision.action, decision.reviewer) == ("reject", "approval_timeout")
    assert (decision.at, decision.reason) == (waiting.expires_at, "Nobody approved this call in time.")


def test_a_late_decision_is_refused_and_stays_so_on_a_slower_clock(store, shop, clock):
    [waiting] = pause(store, shop)
    approvals = Approvals(store)
    for ahead in (HOUR, timedelta(0)):
        clock.ahead = ahead
        for decide in (approvals.approve, approvals.reject):
            with pytest.raises(errors.AlreadyDecidedError, match="nobody approved it in time"):
                decide(waiting.id)


def test_an_approval_in_time_stays_good_while_its_neighbour_expires(via, store, shop, clock):
    first, _ = pause(store, shop, amounts=(1, 2))
    runtime = scripted("Done", store=store)
    runtime.approve(first.id)
    clock.ahead = 1000 * HOUR
    assert (runtime.intervention(first.id).state, runtime.resumable()) == ("ready", [first.run_id])
    response = via.stream(runtime, first.run_id, "resume_stream", tools=shop.tools).response
    assert (told_by(response), shop.log) == (["Refunded 1.0", TOLD], [1])


def test_an_unknown_outcome_never_expires(store, shop, clock):
    [waiting] = pause(store, shop)
    crash_in_tool(store, None, waiting)
    clock.ahead = 2 * HOUR
    approvals = Approvals(store)
    assert ([each.state for each in approvals.pending()], approvals.resumable()) == (["unknown"], [])
    assert approvals.settle(waiting.id, result="Paid").state == "done"


def test_an_agents_history_tells_of_the_rejection(store, shop, clock):
    policy = ToolPolicy(approval_timeout=60)
    runtime = scripted([call("refund", amount=1)], "Sorry", store=store, tool_policy=policy)
    agent = Agent("clerk", runtime, tools=shop.tools)
    with pytest.raises(errors.InterventionRequired):
        agent.chat("Hi")
    clock.ahead = HOUR
    agent.resume(*agent.resumable())
    assert [message.text for message in agent.history[-2:]] == [TOLD, "Sorry"]


def test_no_decision_is_written_to_a_failed_run(store, shop, clock):
    [waiting] = pause(store, shop)
    rewrite(store, None, waiting, {"type": "run_failed", "error": "Stuck"}, status="failed")
    runtime = scripted("Sorry", store=store)
    with pytest.raises(errors.StoreError, match="resume it"):
        runtime.approve(waiting.id)
    clock.ahead = HOUR
    assert runtime.intervention(waiting.id).state == "done"
    assert told_by(runtime.resume(waiting.run_id, tools=shop.tools)) == [TOLD]


def test_an_approval_that_is_overtaken_by_the_deadline_loses(store, shop, clock, monkeypatch):
    [waiting] = pause(store, shop)
    decide = SqlStore.decide

    def held_up(self, record, relisting):
        monkeypatch.setattr(SqlStore, "decide", decide)
        clock.ahead = HOUR
        assert Approvals(store).intervention(waiting.id).state == "done"
        decide(self, record, relisting)

    monkeypatch.setattr(SqlStore, "decide", held_up)
    with pytest.raises(errors.AlreadyDecidedError, match="in time"):
        Approvals(store).approve(waiting.id)


def test_a_resume_that_is_overtaken_by_an_approval_runs_the_call(via, store, shop, clock, monkeypatch):
    [waiting] = pause(store, shop)
    rejection_of = expiry.rejection_of

    def held_up(overdue):
        clock.ahead = timedelta(0)  # The reviewer's clock is behind.
        Approvals(store).approve(waiting.id)
        return rejection_of(overdue)

    monkeypatch.setattr(expiry, "rejection_of", held_up)
    clock.ahead = HOUR
    response = via.call(scripted("Done", store=store), "resume", waiting.run_id, tools=shop.tools)
    assert (told_by(response), shop.log) == (["Refunded 1.0"], [1])


@pytest.mark.slow
def test_a_race_around_the_real_deadline_ends_one_way(store):
    chance = random.Random(11)

    def near_deadline(waiting, offset, method, *args, **keywords):
        time.sleep(max((waiting.expires_at - datetime.now(UTC)).total_seconds() + offset, 0))
        try:
            return method(*args, **keywords)
        except (errors.AlreadyDecidedError, errors.InterventionRequired):
            return None

    for _ in range(40):
        shop = Shop()
        [waiting] = pause(store, shop, timeout=0.05)
        runtime = scripted("Done", store=store)
        offsets = [chance.uniform(-0.005, 0.002) for _ in range(3)]
        with ThreadPoolExecutor(3) as threads:
            approval = threads.submit(near_deadline, waiting, offsets[0], runtime.approve, waiting.id)
            look = threads.submit(near_deadline, waiting, offsets[1], runtime.intervention, waiting.id)
            resume = threads.submit(
                near_deadline, waiting, offsets[2], runtime.resume, waiting.run_id, tools=shop.tools
            )
        response = resume.result() or runtime.resume(waiting.run_id, tools=shop.tools)
        is_approved = approval.result() is not None
        assert (told_by(response), shop.log) == ((["Refunded 1.0"], [1]) if is_approved else ([TOLD], []))
        assert look.result().decisions in ([], runtime.intervention(waiting.id).decisions)
        log = log_of(runtime.approvals.location.open(), waiting.run_id)
        assert [json.loads(record)["type"] for record in log].count("decision_made") == 1


@pytest.mark.slow
def test_another_process_shows_the_deadline_and_keeps_to_it(tmp_path, shop):
    store = str(tmp_path / "runs.db")
    [in_time] = pause(store, shop)
    [overdue] = pause(store, shop, timeout=0.001)
    deadline = f"{in_time.expires_at:%Y-%m-%d %H:%M:%S}"
    headings, row = praval("approvals", "--store", store, "list")[1].splitlines()
    assert row.startswith(in_time.id) and row[headings.index("DEADLINE") :].startswith(deadline)
    assert f"approved by {deadline} UTC" in praval("approvals", "--store", store, "show", in_time.id)[1]
    code, _, error = praval("approvals", "--store", store, "approve", overdue.id)
    assert code != 0 and "nobody approved it in time" in error
