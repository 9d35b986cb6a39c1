"""Runs that began inside a tool, and belong to an outer run."""

import time

import pytest

from praval.errors import NotFoundError, RunBusyError
from praval.store.log import Claimer, RunName, Ties, Write
from tests.store.helpers import add, hear, ids, log_of, process, sql
from tests.support.server import wait_until

DAY = 24 * 60 * 60


def end(runs, run_id, status="finished"):
    claim = runs.claim(run_id)
    claim.append(Write(["2"], status=status))
    claim.release(tidy=True)


def test_an_outer_run_lists_the_calls_of_its_inner_runs_even_before_it_is_stored(runs):
    add(runs, "inner", "inner-call", outer="outer")
    add(runs, "stranger", "stranger-call", outer="other")
    assert [(call.id, call.outer) for call in runs.waiting("outer")] == [("inner-call", "outer")]
    add(runs, "outer", "outer-call")
    assert ids(runs.waiting("outer")) == ["inner-call", "outer-call"]
    assert ids(runs.waiting("inner")) == ["inner-call"]
    assert runs.listing("inner-call").run == RunName(None, "inner", "outer")


def test_inner_runs_are_in_no_list_of_runs(runs):
    add(runs, "outer")
    add(runs, "open", outer="outer")
    add(runs, "failed", outer="outer", status="failed")
    assert (ids(runs.runs("open")), runs.runs("failed")) == (["outer"], [])


@pytest.mark.parametrize("status", ["finished", "failed"])
def test_no_call_waits_once_its_outer_run_has_ended(runs, status):
    add(runs, "inner", "call", outer="outer")
    add(runs, "outer")
    end(runs, "outer", status)
    assert (runs.waiting(), runs.waiting("outer"), runs.waiting("inner")) == ([], [], [])


def test_an_inner_run_whose_process_died_is_abandoned(runs, location):
    with process(location, "claim = store.add_claimed('inner', '1', 'outer'); print('in'); wait()") as child:
        hear(child)
        assert runs.abandoned("outer") == []
    assert wait_until(runs.abandoned, 10)  # A server notices a moment later that a connection has gone.
    inner = RunName(None, "inner", "outer")
    assert (runs.abandoned("outer"), runs.abandoned("inner"), runs.abandoned("x")) == ([inner], [inner], [])
    assert log_of(runs, "inner") == []


@pytest.mark.parametrize("outer_status", ["finished", "failed"])
def test_inner_runs_are_pruned_with_their_outer_run_and_not_before(runs, location, outer_status):
    add(runs, "outer")
    for status in ("open", "failed", "finished"):
        add(runs, status, f"call-{status}", status=status, outer="outer")
    runs.add_claimed("abandoned", "1", "outer").release(tidy=False)
    sql(location, "UPDATE praval_runs SET updated = 0")
    assert runs.prune(time.time()) == 0

    end(runs, "outer", outer_status)
    assert runs.prune(time.time() - 60) == 0
    assert runs.prune(time.time()) == 5
    for table in ("praval_requests", "praval_log", "praval_listings"):
        assert sql(location, f"SELECT count(*) FROM {table}") == [(0,)]
    with pytest.raises(NotFoundError):
        runs.claim("open")


def test_an_inner_run_that_is_still_running_is_pruned_later(runs):
    add(runs, "outer", status="finished")
    claim = runs.add_claimed("inner", "1", "outer")
    assert runs.prune(time.time()) == 1
    claim.append(Write(["1"]))
    claim.release(tidy=True)
    assert (runs.prune(0), runs.has("inner")) == (1, False)


def test_an_inner_run_whose_outer_run_was_never_stored_is_kept_for_a_day_after_its_end(runs, location):
    add(runs, "finished", status="finished", outer="outer")
    add(runs, "open", outer="outer")
    assert runs.prune(time.time()) == 0
    sql(location, "UPDATE praval_runs SET updated = updated - ?", DAY + 1)
    assert runs.prune(time.time() - 2 * DAY) == 0
    assert (runs.prune(time.time()), runs.has("finished"), runs.has("open")) == (1, False, True)


def test_another_tenants_run_is_never_taken_for_the_outer_one(runs):
    acme = runs.seen_by("acme")
    add(acme, "inner", "call", outer="order-7")
    add(runs, "order-7", status="finished")
    assert (ids(acme.waiting()), runs.waiting("order-7")) == (["call"], [])
    assert (runs.seen_by(None, all_tenants=True).prune(time.time()), acme.has("inner")) == (1, True)


def test_only_a_later_ticket_displaces_a_live_owner_and_from_its_inner_runs_too(runs):
    add(runs, "outer")
    add(runs, "by-hand")
    frozen = runs.claim("outer", Claimer(ticket=2))
    frozen_inner = runs.add_claimed("inner", '"request"', "outer")
    by_hand = runs.claim("by-hand")
    for run_id, ticket in [("outer", None), ("outer", 1), ("outer", 2), ("by-hand", 3), ("inner", 3)]:
        with pytest.raises(RunBusyError):
            runs.claim(run_id, Claimer(waits=False, ticket=ticket))
    successors = [runs.claim("outer", Claimer(ticket=3)), runs.claim("inner")]
    for stale in (frozen, frozen_inner):
        with pytest.raises(RunBusyError, match="taken over"):
            stale.append(Write(['"stale"']))
    for claim in (frozen, frozen_inner, by_hand, *successors):
        claim.release(tidy=True)


@pytest.mark.parametrize("order", ["word first", "claim first"])
def test_one_workers_late_word_hides_no_run_that_another_has_died_with(runs, order):
    runs.add("run", '"request"', Write(['"first"']), None, Ties(worker="queue"))
    [due] = runs.schedule.due("queue", True)
    runs.claim("run", Claimer(wakes=due.wakes)).release(tidy=True)
    with pytest.raises(RunBusyError):
        runs.claim("run", Claimer(wakes=due.wakes))
    [still_due] = runs.schedule.due("queue", True)
    steps = [
        lambda: runs.schedule.mark_seen(still_due, None),
        lambda: runs.claim("run", Claimer(wakes=still_due.wakes)).release(tidy=False),
    ]
    for step in steps if order == "word first" else reversed(steps):
        step()
    assert [run.name.id for run in runs.schedule.due("queue", True)] == ["run"]
