"""What is particular to PostgreSQL: the pool, lost replies and restarts, on a server of the tests' own."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from praval.errors import RunBusyError, StoreError
from praval.store import postgres_pool
from praval.store.log import Write
from praval.store.opening import store_at
from tests.store.helpers import PENDING, READY, add, hear, log_of, process, relisting, sql, tell
from tests.store.servers import PASSWORD, Relay
from tests.support.server import wait_until

pytestmark = pytest.mark.live

OTHERS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid != pg_backend_pid()"
LOCKS = "FROM pg_locks WHERE locktype = 'advisory'"
HOLD_THEN_WRITE = """
from praval.errors import RunBusyError
claim = store.claim('run')
print('claimed'); wait()
try:
    claim.append(Write(['2']))
    print('wrote')
except RunBusyError:
    print('fenced off')
claim.release(tidy=True)
"""


@pytest.fixture
def location(postgres):
    return postgres.url


@pytest.fixture
def relay(location):
    with closing(Relay(location)) as relay:
        yield relay


def count(location, rows):
    return sql(location, f"SELECT count(*) {rows}")[0][0]


def test_many_stores_share_a_few_connections_and_one_lock(location):
    def pause_and_claim(n):
        runs = store_at(location)
        add(runs, f"run{n}")
        return runs.claim(f"run{n}")

    threads_before = set(threading.enumerate())
    with ThreadPoolExecutor(400) as threads:
        claims = list(threads.map(pause_and_claim, range(400)))
    assert count(location, OTHERS) <= 5
    assert count(location, LOCKS) == 1
    for claim in claims:
        claim.release(tidy=True)
    assert wait_until(lambda: count(location, OTHERS) == 0, 20)
    assert wait_until(lambda: set(threading.enumerate()) <= threads_before, 20)


def test_a_url_for_each_tenant_leaves_few_connections_open(location, monkeypatch):
    monkeypatch.setattr("praval.store.postgres._IDLE_SECONDS", 60)
    for tenant in range(20):
        assert store_at(f"{location}?application_name=tenant{tenant}").waiting() == []
    assert wait_until(lambda: len(sql(location, f"SELECT DISTINCT application_name {OTHERS}")) <= 8, 10)
    monkeypatch.undo()
    assert wait_until(lambda: count(location, OTHERS) == 0, 20)


def test_a_wrong_password_fails_with_its_cause_and_is_not_shown(location, caplog):
    with pytest.raises(StoreError, match="password authentication failed") as raised:
        store_at(location.replace(PASSWORD, "CANARY-wrong")).waiting()
    assert "CANARY" not in f"{raised.value} {raised.value.__context__} {caplog.text}"


def test_a_server_that_was_never_reached_is_not_waited_for(postgres, monkeypatch):
    monkeypatch.setattr(postgres_pool, "RETRY_SECONDS", 10**6)
    postgres.stop()
    with pytest.raises(StoreError, match="refused"):
        store_at(f"{postgres.url}?application_name=new").prepare()


def test_writes_whose_replies_are_lost_are_kept_once(relay, location):
    runs = store_at(relay.url)
    runs.prepare()

    def losing_reply_to(marker, action):
        relay.lose_reply_to = marker
        result = action()
        assert relay.lose_reply_to is None
        return result

    losing_reply_to(b"request of run", lambda: add(runs, "run", "a", "b"))
    losing_reply_to(b"decided", lambda: runs.decide("decided", relisting("a", READY, PENDING)))
    claim = losing_reply_to(b"SET owner", lambda: runs.claim("run"))
    losing_reply_to(b"moved", lambda: claim.append(Write(["moved", "too"], [relisting("b", READY, PENDING)])))
    losing_reply_to(b"SET owner", lambda: claim.release(tidy=True))
    claim = runs.claim("run")
    losing_reply_to(b"ended", lambda: claim.append(Write(["ended"], status="finished")))
    claim.release(tidy=True)
    assert log_of(runs) == ['"first"', "decided", "moved", "too", "ended"]
    assert losing_reply_to(b"SET status = 'pruning'", lambda: runs.prune(time.time())) == 1
    claim = losing_reply_to(b"claimed at once", lambda: runs.add_claimed("inner", "claimed at once"))
    claim.append(Write(["1"]))
    claim.release(tidy=True)
    assert log_of(runs, "inner") == ["1"]
    runs.close()


def test_a_write_that_failed_but_arrived_is_not_stored_again(relay, monkeypatch):
    monkeypatch.setattr(postgres_pool, "RETRY_SECONDS", 0)
    add(runs := store_at(relay.url), "run", "call")
    claim = runs.claim("run")
    write = Write(["arrived"])
    relay.lose_reply_to = b"arrived"
    with pytest.raises(StoreError, match="PostgreSQL"):
        claim.append(write)
    runs.decide("decided", relisting("call", READY, PENDING))
    claim.append(write)
    assert claim.read() == ['"first"', "arrived", "decided"]
    claim.release(tidy=True)
    runs.close()


def test_a_release_that_cannot_reach_the_server_arrives_later(relay, runs):
    add(runs)
    add(runs, "other")
    cut_off = store_at(relay.url)
    claim = cut_off.claim("run")
    other = cut_off.claim("other")
    relay.is_down = True
    claim.release(tidy=True)
    with pytest.raises(RunBusyError):
        runs.claim("run")
    relay.is_down = False
    assert wait_until(lambda: count(relay.url, "FROM praval_runs WHERE owner IS NOT NULL") == 1, 20)
    assert (runs.abandoned(), log_of(runs)) == ([], ['"first"'])
    other.release(tidy=True)
    cut_off.close()


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_claim_and_a_write_outlast_a_restart(postgres, runs, mode):
    add(runs)
    claim = runs.claim("run")
    postgres.stop(mode)
    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(claim.append, Write(["2"]))
        time.sleep(0.3)
        postgres.start()
        writing.result()
    assert claim.read() == ['"first"', "2"]
    claim.release(tidy=True)


def test_a_server_that_stays_away_fails_with_its_cause(postgres, runs, monkeypatch):
    monkeypatch.setattr(postgres_pool, "RETRY_SECONDS", 0.3)
    add(runs)
    postgres.stop()
    with pytest.raises(StoreError, match="refused"):
        runs.waiting()


@pytest.mark.parametrize("loss", ["restart", "connection"])
def test_a_reviewer_who_is_back_before_the_owner_takes_nothing_away(postgres, location, runs, loss):
    add(runs)
    with process(location, HOLD_THEN_WRITE) as owner:
        hear(owner)
        owner.send_signal(signal.SIGSTOP)
        if loss == "restart":
            postgres.stop()
            postgres.start()
        else:
            sql(location, f"SELECT pg_terminate_backend(pid, 5000) {OTHERS}")
        assert count(location, LOCKS) == 0
        threading.Timer(2 if loss == "restart" else 0.3, owner.send_signal, [signal.SIGCONT]).start()
        assert runs.abandoned() == []
        assert count(location, LOCKS) == 1  # The owner has written nothing meanwhile.
        tell(owner)
        assert hear(owner) == "wrote"


def test_an_owner_that_stays_without_its_lock_is_fenced_off(location, runs):
    add(runs)
    with process(location, HOLD_THEN_WRITE) as owner:
        hear(owner)
        owner.send_signal(signal.SIGSTOP)
        sql(location, f"SELECT pg_terminate_backend(pid, 5000) {LOCKS}")
        claim = runs.claim("run")
        owner.send_signal(signal.SIGCONT)
        tell(owner)
        assert (hear(owner), owner.wait(60)) == ("fenced off", 0)
    claim.append(Write(["3"]))
    assert claim.read() == ['"first"', "3"]
    claim.release(tidy=True)


def test_a_process_frozen_in_the_midst_of_writing_blocks_no_reviewer(location, runs):
    calls = [f"call{n}" for n in range(40)]
    add(runs, "run", *calls)
    code = "claim = store.claim('run'); print('claimed')\nwhile True: claim.append(Write(['1' * 20_000]))"
    with process(location, code) as owner:
        hear(owner)
        for call_id in calls:
            time.sleep(0.003)
            owner.send_signal(signal.SIGSTOP)
            runs.decide("decided", relisting(call_id, READY, PENDING))
            owner.send_signal(signal.SIGCONT)
        assert (runs.waiting(), owner.poll()) == ([], None)


def test_the_servers_idle_timeout_does_not_end_a_frozen_owners_claim(location, runs):
    add(runs)
    with process(f"{location}?options=-cidle_session_timeout%3D200", HOLD_THEN_WRITE) as owner:
        hear(owner)
        owner.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        assert count(location, LOCKS) == 1
