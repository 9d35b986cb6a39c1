"""What `contract.py` asks of a store, on both databases."""

import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from praval._json import dumps_whole
from praval.errors import ConfigurationError, NotFoundError, RunBusyError, StoreError
from praval.store.log import Listing, ListingChanged, Relisting, RunExists, Version, Write
from praval.store.opening import store_at
from tests.store.helpers import PENDING, READY, add, ids, is_postgres, log_of, relisting, sql

TABLES = ["praval_runs WHERE status != 'pruned'", "praval_requests", "praval_log", "praval_listings"]


def finds_nothing(runs, id):
    for method in (runs.claim, runs.request_of, runs.listing):
        with pytest.raises(NotFoundError):
            method(id)
    with pytest.raises(NotFoundError):
        runs.decide("1", relisting(id, READY, PENDING, run_id=id))
    assert runs.claim_abandoned(id) is None
    assert not runs.has(id)
    assert runs.abandoned(id) == []
    assert runs.waiting(id) == []


def test_reading_creates_no_store(runs, location):
    finds_nothing(runs, "run")
    assert (runs.waiting(), runs.abandoned(), runs.runs("open"), runs.prune(time.time())) == ([], [], [], 0)
    if is_postgres(location):
        assert sql(location, "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()") == []
    else:
        assert not Path(location).parent.exists()


@pytest.mark.parametrize("id", ["other", "", "a\0b", "\ud83c", "run' OR '1'='1", "%s?", "r" * 5000, "run\n"])
def test_odd_ids_are_not_found(runs, id):
    add(runs, "run", "call")
    finds_nothing(runs, id)


@pytest.mark.parametrize("location", [":memory:", "mysql://host/runs"])
def test_other_locations_are_refused(location):
    with pytest.raises(ConfigurationError, match="SQLite file"):
        store_at(location)


def test_a_run_comes_back_as_it_was_written(runs):
    odd = dumps_whole(["\0", "\ud83c", "é🙂 %s ? \\ ' {a,b} NULL", float("inf"), "x" * 300_000]).decode()
    listing = Listing("call", "run", PENDING, odd)
    runs.add("run", odd, Write([odd, "null"], [Relisting(listing, None)]))
    runs.close()
    claim = runs.claim("run")
    claim.append(Write(["3", odd]))
    assert claim.read() == [odd, "null", "3", odd]
    claim.release(tidy=True)
    assert (runs.request_of("run"), runs.listing("call"), runs.waiting()) == (odd, listing, [listing])


def test_an_id_is_added_once(runs):
    add(runs, "run", "call")
    with pytest.raises(RunExists, match="already"):
        runs.add_claimed("run", "2")
    with pytest.raises(RunExists, match="already"):
        runs.add("run", "2", Write(["2"], [relisting("other")]))
    with pytest.raises(StoreError, match="already") as raised:
        add(runs, "second", "call")
    assert not isinstance(raised.value, RunExists)
    assert (log_of(runs), ids(runs.runs("open")), len(runs.waiting())) == (['"first"'], ["run"], 1)


def test_waiting_calls_are_listed_oldest_first(runs):
    add(runs, "z", "z2", "z1", "z3")
    add(runs, "a", "a1")
    add(runs, "failed", "f1", status="failed")
    runs.decide("1", relisting("z1", READY, PENDING, "z"))
    runs.decide("2", relisting("z2", Version("unknown", 1), PENDING, "z"))
    assert [listing.id for listing in runs.waiting()] == ["z2", "z3", "a1"]
    assert [listing.id for listing in runs.waiting("a")] == ["a1"]
    assert runs.listing("z1") == relisting("z1", READY, run_id="z").listing
    assert ids(runs.runs("open")) == ["z", "a"]


def test_a_round_may_have_thousands_of_calls(runs):
    call_ids = [f"call{n}" for n in range(12_000)]
    add(runs, "run", *call_ids)
    assert [listing.id for listing in runs.waiting()] == call_ids


@pytest.mark.parametrize(
    "stale",
    [
        relisting("a", READY, Version("pending", 1)),
        relisting("a", READY, Version("unknown", 0)),
        relisting("a", READY, None),
        relisting("never-listed", READY, PENDING),
    ],
)
def test_a_write_with_a_stale_listing_keeps_nothing(runs, stale):
    add(runs, "run", "a", "b")
    before = runs.waiting()
    claim = runs.claim("run")
    with pytest.raises(ListingChanged):
        claim.append(Write(["2"], [relisting("b", READY, PENDING), relisting("c"), stale], "finished"))
    with pytest.raises(ListingChanged):
        runs.decide("2", stale)
    claim.append(Write(["3"]))
    assert (claim.read(), runs.waiting()) == (['"first"', "3"], before)
    claim.release(tidy=True)


def test_a_call_may_move_twice_in_one_write(runs):
    add(runs, "run", "a")
    claim = runs.claim("run")
    done = Version("done", 1)
    claim.append(Write(["2", "3"], [relisting("a", READY, PENDING), relisting("a", done, READY)]))
    claim.release(tidy=True)
    assert runs.listing("a").version == done


def test_reviewers_and_a_claimer_write_one_log_without_gaps(runs, location):
    calls = [f"call{n}" for n in range(10)]
    add(runs, "run", *calls)
    claim = runs.claim("run")

    def review(reviewer):
        won = []
        for call_id in calls:
            with suppress(ListingChanged):
                store_at(location).decide(json.dumps(call_id), relisting(call_id, READY, PENDING))
                won.append(call_id)
        return won

    with ThreadPoolExecutor(4) as threads:
        reviews = threads.map(review, range(4))
        for n in range(0, 30, 2):
            claim.append(Write([str(n), str(n + 1)]))
        assert sorted(call_id for won in reviews for call_id in won) == calls
    log = [json.loads(record) for record in claim.read()]
    claim.release(tidy=True)
    assert [record for record in log if isinstance(record, int)] == list(range(30))
    assert [record for record in log if isinstance(record, str)] == ["first", *calls]
    rows = sql(location, "SELECT place, count FROM praval_log ORDER BY place")
    assert [place % 2**32 + n for place, count in rows for n in range(count)] == list(range(1, 42))


def test_claims_in_one_process_exclude_each_other(runs, location):
    add(runs)
    claim = runs.claim("run")
    with pytest.raises(RunBusyError, match="run"):
        store_at(location).claim("run")
    assert (runs.abandoned(), runs.claim_abandoned("run")) == ([], None)
    claim.release(tidy=True)

    second = runs.claim("run")
    claim.release(tidy=False)  # Its claim has ended, so this touches nothing.
    with pytest.raises(RunBusyError):
        claim.append(Write(["late"]))
    second.append(Write(["2"]))
    second.release(tidy=True)
    assert (runs.abandoned(), log_of(runs)) == ([], ['"first"', "2"])


def test_a_claim_outwaits_a_short_one(runs):
    add(runs)
    recovering = runs.claim("run")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(log_of, runs)
        time.sleep(0.05)
        recovering.release(tidy=True)
        assert waiting.result() == ['"first"']


@pytest.mark.parametrize("ending", ["untidy", "dropped"])
def test_an_abandoned_run_is_recovered_once(runs, ending):
    add(runs)
    add(runs, "other")
    claim = runs.claim("run")
    if ending == "untidy":
        claim.release(tidy=False)
    del claim
    gc.collect(0)
    assert (ids(runs.abandoned()), ids(runs.abandoned("run")), ids(runs.abandoned("other"))) == (
        ["run"],
        ["run"],
        [],
    )
    assert runs.claim_abandoned("other") is None
    recovering = runs.claim_abandoned("run")
    assert (runs.claim_abandoned("run"), runs.abandoned()) == (None, [])
    recovering.release(tidy=True)
    assert runs.abandoned() == []


def test_a_finished_run_is_read_by_any_number(runs):
    add(runs)
    finisher = runs.claim("run")
    finisher.append(Write(["2"], status="finished"))
    readers = [runs.claim("run") for _ in range(3)]
    assert [reader.read() for reader in readers] == [['"first"', "2"]] * 3
    with pytest.raises(StoreError, match="finished"):
        readers[0].append(Write(["3"]))
    for claim in (finisher, *readers):
        claim.release(tidy=False)
    assert (runs.abandoned(), runs.runs("open")) == ([], [])


def test_a_failed_run_can_be_opened_again(runs):
    add(runs, "run", "call")
    claim = runs.claim("run")
    claim.append(Write(["2"], status="failed"))
    claim.release(tidy=True)
    assert (runs.runs("open"), runs.waiting()) == ([], [])
    claim = runs.claim("run")
    claim.append(Write([], status="open"))
    claim.release(tidy=True)
    assert (ids(runs.runs("open")), len(runs.waiting())) == (["run"], 1)


def test_prune_takes_old_unclaimed_runs_that_have_ended(runs, location):
    for run_id, status in [("finished", "finished"), ("failed", "failed"), ("left", "failed")]:
        add(runs, run_id, f"call-{run_id}", status=status)
    add(runs, "claimed", "call-claimed", status="failed")
    add(runs, "open", "call-open")
    add(runs, "late", "call-late")
    runs.claim("left").release(tidy=False)
    claim = runs.claim("claimed")
    cutoff = time.time()
    late = runs.claim("late")
    late.append(Write([], status="finished"))
    late.release(tidy=True)

    assert runs.prune(cutoff) == 3
    claim.release(tidy=True)
    finds_nothing(runs, "finished")
    assert [sql(location, f"SELECT count(*) FROM {table}") for table in TABLES] == [[(3,)]] * 4
    assert [log_of(runs, run_id) for run_id in ("claimed", "open", "late")] == [['"first"']] * 3


def test_a_prune_that_was_cut_short_shows_nothing_and_is_finished_later(runs, location):
    add(runs, "run", "run", status="finished")
    sql(location, "UPDATE praval_runs SET status = 'pruning'")
    finds_nothing(runs, "run")
    runs.prune(0)
    assert [sql(location, f"SELECT count(*) FROM {table}") for table in TABLES] == [[(0,)]] * 4


@pytest.mark.parametrize(
    ("change", "complaint"),
    [("UPDATE praval_format SET version = 3", "format 3.*Upgrade"), ("DELETE FROM praval_format", "damaged")],
)
def test_an_unknown_format_is_refused(runs, location, change, complaint):
    add(runs)
    sql(location, change)
    for use in (runs.prepare, runs.waiting, lambda: runs.claim("run"), lambda: add(runs, "new")):
        with pytest.raises(StoreError, match=complaint):
            use()


def test_hundreds_of_runs_pause_and_resume_at_once(location):
    def pause_and_claim(n):
        runs = store_at(location)
        runs.prepare()
        add(runs, f"run{n}", f"call{n}")
        return runs.claim(f"run{n}")

    def finish(claim):
        claim.append(Write(["2"], status="finished"))
        claim.release(tidy=True)

    with ThreadPoolExecutor(150) as threads:
        claims = list(threads.map(pause_and_claim, range(150)))
        assert len(sql(location, "SELECT DISTINCT owner FROM praval_runs")) == 1
        list(threads.map(finish, claims))
    assert store_at(location).prune(time.time()) == 150


def test_a_write_that_is_given_again_is_stored_once(runs):
    add(runs, "run", "call")
    claim = runs.claim("run")
    write = Write(["2"], [relisting("call", READY, PENDING)])
    for given in (write, write, Write(["3"]), Write(["3"]), write):
        claim.append(given)
    assert claim.read() == ['"first"', "2", "3", "3"]
    claim.release(tidy=True)


def test_the_id_of_a_pruned_run_stays_taken(runs):
    add(runs, status="finished")
    assert runs.has("run")
    assert (runs.prune(time.time()), runs.prune(time.time())) == (1, 0)
    with pytest.raises(RunExists, match="pruned"):
        add(runs)
    with pytest.raises(RunExists, match="pruned"):
        runs.add_claimed("run", "2")
    finds_nothing(runs, "run")


def test_a_run_can_be_claimed_from_its_first_moment(runs):
    claim = runs.add_claimed("run", '"request"')
    assert (runs.has("run"), runs.request_of("run"), claim.read()) == (True, '"request"', [])
    assert (runs.abandoned(), runs.claim_abandoned("run")) == ([], None)
    claim.append(Write(["1"], [relisting("call")]))
    claim.release(tidy=True)
    assert (log_of(runs), ids(runs.waiting()), runs.abandoned()) == (["1"], ["call"], [])


def test_of_many_who_add_one_id_one_gets_the_claim(runs):
    def attempt(_):
        with suppress(RunExists):
            return runs.add_claimed("run", "1")

    runs.prepare()
    with ThreadPoolExecutor(8) as threads:
        [claim] = filter(None, threads.map(attempt, range(8)))
    claim.append(Write(["1"]))
    claim.release(tidy=True)


def test_a_run_that_is_not_open_takes_no_decision(runs):
    add(runs, "run", "call", status="failed")
    with pytest.raises(ListingChanged):
        runs.decide("2", relisting("call", READY, PENDING))
    assert (runs.listing("call").run_status, log_of(runs)) == ("failed", ['"first"'])
