"""Stores of format 1 open whole. The first release wrote the fixtures, so they must never be changed."""

import hashlib
import json
import time
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from praval._json import loads_whole
from praval.errors import RunBusyError
from praval.store.log import Version
from praval.store.opening import store_at
from tests.store.helpers import connect, hear, ids, is_postgres, load, log_of, process, sql

ROUNDS = "store-format-1-rounds.sql"
FINISHED = "run_0707f74932e5f23f939e7e1c"
IN_THIRD_ROUND = "run_2f7ae2cd131383c73de6f5ad"
UNKNOWN = "run_ccae3eec634cfedb268dd0c1"
STARTED = "run_2abf5567809dfe8d8e672a29"


class OldStore:
    """What a store of format 1 holds, read before it is upgraded."""

    def __init__(self, location):
        self.runs = sql(location, "SELECT id, finished, round, progress FROM praval_runs ORDER BY updated")
        self.requests = dict(sql(location, "SELECT run_id, request FROM praval_requests"))
        self.calls = sql(
            location, "SELECT id, run_id, round, state, record FROM praval_calls ORDER BY created, position"
        )

    def check(self, runs):
        assert ids(runs.runs("open")) == [id for id, finished, _, _ in self.runs if not finished]
        waiting = [call[0] for call in self.calls if call[3] in ("pending", "unknown")]
        assert [listing.id for listing in runs.waiting()] == waiting
        for id, run_id, _, state, text in self.calls:
            version = Version(state, len(json.loads(text)["decisions"]))
            assert runs.listing(id)[:4] == (id, run_id, version, text)
        for id, finished, round, progress in self.runs:
            calls = [json.loads(call[4]) for call in self.calls if call[1:3] == (id, round)]
            expected = [{"type": "run_imported", "progress": json.loads(progress), "calls": calls}]
            if finished:
                expected.append({"type": "run_finished"})
            assert [json.loads(record) for record in log_of(runs, id)] == expected
            assert runs.request_of(id) == self.requests[id]


def multiply(location, copies):
    numbers = f"WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {copies})"
    columns = {
        "praval_runs": "id || n, finished, fence, round, updated + n, progress",
        "praval_requests": "run_id || n, request",
        "praval_calls": "id || n, run_id || n, round, position, state, created + n, record",
    }
    for table, copied in columns.items():
        sql(location, f"INSERT INTO {table} {numbers} SELECT {copied} FROM {table}, copies")


@pytest.mark.parametrize("fixture", [ROUNDS, "store-format-1.sql", "store-format-1-timeouts.sql"])
def test_every_row_is_carried_over(runs, location, fixture):
    load(location, fixture)
    OldStore(location).check(runs)
    assert sql(location, "SELECT version FROM praval_format") == [(2,)]


def test_ages_are_kept_and_a_started_call_leaves_its_run_abandoned(runs, location):
    load(location, ROUNDS)
    sql(location, "UPDATE praval_runs SET updated = 1000 WHERE id IN (?, ?)", FINISHED, UNKNOWN)
    assert ids(runs.abandoned()) == [STARTED]
    assert ids(runs.runs("open")) == [UNKNOWN, IN_THIRD_ROUND, STARTED]
    assert (runs.prune(1000), runs.prune(1001)) == (0, 1)


def test_numbers_and_characters_that_json_lacks_are_kept(runs, location):
    load(location, ROUNDS)
    progress = '{"bound":-Infinity,"text":"\\u0000\\ud83c %s ?"}'
    sql(location, "UPDATE praval_runs SET progress = ? WHERE id = ?", progress, UNKNOWN)
    assert loads_whole(log_of(runs, UNKNOWN)[0])["progress"] == loads_whole(progress)


@pytest.mark.parametrize("damage", ["", '{"id": ', "[1]", "{}, {}"])
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE praval_runs SET progress = ? WHERE id = ?",
        "UPDATE praval_calls SET record = ? WHERE run_id = ? AND state = 'started'",
    ],
    ids=["progress", "call"],
)
def test_a_damaged_row_is_kept_and_spoils_only_its_own_run(runs, location, change, damage):
    load(location, ROUNDS)
    sql(location, change, damage, STARTED)
    assert len(runs.waiting()) == 2
    assert loads_whole(log_of(runs, UNKNOWN)[0])["type"] == "run_imported"
    [(record,)] = sql(location, "SELECT records FROM praval_log WHERE records LIKE ?", "%DAMAGED%")
    assert f"DAMAGED {damage}" in record
    with pytest.raises(ValueError):
        loads_whole(record)


def test_bytes_that_are_not_text_spoil_only_their_own_run(tmp_path):
    location = str(tmp_path / "runs.db")
    load(location, ROUNDS)
    sql(location, "UPDATE praval_calls SET record = CAST(? AS TEXT) WHERE state = 'unknown'", b'{"a":"\xff"}')
    runs = store_at(location)
    sound, damaged = runs.waiting()
    assert loads_whole(sound.text)["state"] == "pending"
    for text in (damaged.text, log_of(runs, UNKNOWN)[0]):
        with pytest.raises(ValueError):
            loads_whole(text)


def test_rows_without_their_run_are_kept(runs, location):
    load(location, ROUNDS)
    old = OldStore(location)
    sql(location, "DELETE FROM praval_runs WHERE id = ?", UNKNOWN)
    assert runs.request_of(UNKNOWN) == old.requests[UNKNOWN]
    assert sql(location, "SELECT count(*) FROM praval_listings") == [(len(old.calls),)]
    assert ids(runs.runs("open")) == [IN_THIRD_ROUND, STARTED]


@contextmanager
def old_resumer(location, run_id):
    """Holds what the first release holds while it resumes a run: a connection, and the run's own lock."""
    digest = hashlib.sha256(f"praval {run_id}".encode()).digest()[:8]
    with closing(connect(location)) as connection:
        connection.execute("SELECT version FROM praval_format").fetchall()
        if is_postgres(location):
            connection.execute("SELECT pg_advisory_lock(%s)", [int.from_bytes(digest, signed=True)])
            yield connection
        else:
            with FileLock(Path(f"{location}-locks", digest.hex())):
                yield connection


def test_a_run_stays_busy_while_an_older_release_runs_its_tool(runs, location):
    load(location, ROUNDS)
    with old_resumer(location, STARTED) as old:
        assert runs.abandoned() == []
        with pytest.raises(RunBusyError):
            runs.claim(STARTED)
        # Each write of the older release has one of these statements, so none can seem to succeed.
        for statement in (
            "UPDATE praval_calls SET state = 'started'",
            "UPDATE praval_runs SET progress = '{}'",
            "INSERT INTO praval_runs VALUES ('new', 0, 0, 0, 0, '{}')",
        ):
            with pytest.raises(Exception, match=r"no such|does not exist|columns|invalid input"):
                old.execute(statement)
    assert ids(runs.abandoned()) == [STARTED]


def test_a_file_that_was_in_use_gets_small_pages_later(tmp_path):
    location = str(tmp_path / "runs.db")
    load(location, ROUNDS)
    old = OldStore(location)
    runs = store_at(location)
    with old_resumer(location, FINISHED):
        old.check(runs)
        assert sql(location, "PRAGMA page_size") == [(4096,)]
    old.check(runs)
    assert (sql(location, "PRAGMA page_size"), sql(location, "PRAGMA journal_mode")) == ([(512,)], [("wal",)])


FORKER = """
import signal
import praval.store.postgres, praval.store.sqlite

def die_at(step):
    def count(frame, event, function):
        nonlocal step
        in_sqlite = event == 'c_call' and function.__qualname__.startswith('Connection.')
        if in_sqlite or (event == 'call' and frame.f_code.co_qualname == 'Connection.execute'):
            step -= 1
            if step == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

for line in sys.stdin:
    children = []
    for step in line.split():
        if (child := os.fork()) == 0:
            die_at(int(step))
            os._exit(len(store.waiting()))
        children.append(child)
    print(*[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
"""
"""For each number on a line, a child opens the store, and is killed before that statement. 0 spares it."""


@pytest.mark.slow
def test_a_kill_at_any_statement_leaves_one_format_whole(location):
    load(location, ROUNDS)
    old = OldStore(location)
    formats_left = set()
    with process(location, FORKER) as forker:
        for step in range(1, 200):
            load(location, ROUNDS)
            print(step, file=forker.stdin, flush=True)
            if hear(forker) == "2":
                break
            [(version,)] = sql(location, "SELECT version FROM praval_format")
            formats_left.add(version)
            if version == 1:
                assert vars(OldStore(location)) == vars(old)
            else:
                old.check(store_at(location))
    assert 30 < step < 199
    assert formats_left == {1, 2}


@pytest.mark.slow
def test_processes_that_open_it_at_once_all_succeed_though_one_is_killed(runs, location):
    load(location, ROUNDS)
    multiply(location, 10)
    old = OldStore(location)
    with process(location, FORKER) as forker:
        print("30 0 0 0 0", file=forker.stdin, flush=True)
        assert hear(forker).split()[1:] == ["22"] * 4
    old.check(runs)


def test_a_large_store_is_upgraded_in_little_memory(runs, location):
    assert runs.runs("open") == []  # The libraries are loaded before memory is counted.
    load(location, ROUNDS)
    multiply(location, 150)
    tracemalloc.start()
    try:
        runs.prepare()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000  # The rows have 3 MB.
    assert (len(runs.runs("open")), runs.prune(time.time() + 10**9)) == (453, 151)
