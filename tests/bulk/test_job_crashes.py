"""However a job is interrupted, the same call ends with each row submitted once and answered once."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from praval import Budget
from praval.bulk.moves import SUBMISSION_MOVES
from praval.errors import PravalError, RunBusyError, StoreError
from praval.models import ToolCall
from praval.store.map_claims import JobClaim
from praval.store.opening import store_at
from praval.testing import Reply
from tests.bulk.jobs import POLL, answers, prompts, said
from tests.bulk.services import MODELS
from tests.support.interfaces import Interface
from tests.support.speakers import say

slow = pytest.mark.slow
ROOT = Path(__file__).parents[2]
TENANT = {"budget": Budget(tokens=10**12, scope="tenant"), "tenant": "acme"}


@pytest.fixture
def program(tmp_path, monkeypatch):
    # This process shares their temporary folder, since its calls remove what a kill has left there.
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    @contextmanager
    def start(account, batch=True, **settings):
        runtime = {"model": account.model, "base_url": account.options["base_url"]}
        runtime |= {"store": account.options["store"], "capabilities": {"batch_max_requests": 3}}
        options = {"batch": True, "poll_interval": POLL} if batch else {}
        settings = {"rows": 7, "runtime": runtime, "map": options} | settings
        command = [sys.executable, "-m", "tests.bulk.job_program", json.dumps(settings)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


@slow
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_job_that_is_killed_at_every_stage(new_account, program, provider, tmp_path):
    account = new_account(provider)
    with program(account, dies_reading=4) as process:
        assert process.wait(60) == -signal.SIGKILL
    staging = "list" if provider == "anthropic" else "upload"
    kills = [(staging, True), ("create", False), ("create", True), ("poll", True), ("download", True)]
    for stage, served in kills:
        hold = account.service.faults.hold(stage, served=served)
        with program(account):
            assert hold.reached.wait(60)
        hold.release()
    with program(account, dies_at_result=1) as process:
        assert process.wait(60) == -signal.SIGKILL

    runtime = account.runtime(most_rows=3, **TENANT)
    assert said(account.run(prompts(7), runtime)) == answers(7)
    account.require_each_once(7)
    assert (runtime.spent().tokens, runtime.spent().requests) == (7 * 15, 7)
    assert list((tmp_path / "temporary").iterdir()) == []


@slow
def test_another_process_is_refused_and_ctrl_c_says_how_to_go_on(new_account, program):
    account = new_account(polls=None)
    account.service.faults.let_pass("poll")
    hold = account.service.faults.hold("poll")
    with program(account) as process:
        assert hold.reached.wait(60)
        with pytest.raises(RunBusyError):
            account.run(prompts(7), account.runtime(**TENANT))
        process.send_signal(signal.SIGINT)
        assert "cancel_map_job('job')" in process.communicate(timeout=60)[1]
    hold.release()

    account.service.finish()
    assert said(account.run(prompts(7), account.runtime(**TENANT))) == answers(7)
    account.require_each_once(7)


@slow
def test_a_tool_that_was_running_at_the_kill_does_not_run_again(account, program, server, tmp_path):
    server.default = say(Reply(tool_calls=[ToolCall(id="call_1", name="pay", arguments={})]))
    ledger = tmp_path / "ledger"
    with program(account, batch=False, rows=1, ledger=str(ledger), tool_seconds=60) as process:
        while not (ledger.exists() and ledger.read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
    with program(account, batch=False, rows=1, ledger=str(ledger)) as process:
        assert "outcome unknown" in process.communicate(timeout=60)[0]
    assert ledger.read_text() == "paid\n"


class Mishaps:
    """Spoils requests and writes at random. A write that fails may have been made all the same."""

    def __init__(self, seed, service, database, monkeypatch):
        self.chance = random.Random(seed)
        self.service = service
        self.writes_left = None
        self.moves = set()
        change = database.change
        replace = JobClaim.replace_submission

        def spoiled_change(sql, *values, **options):
            if self.writes_left is None or "owner = " in sql:
                return change(sql, *values, **options)
            # From then on every write fails, as it would for a process that has died.
            self.writes_left -= 1
            if self.writes_left >= 0:
                count = change(sql, *values, **options)
            if self.writes_left <= 0:
                raise StoreError("The store has gone.")
            return count

        def watched(claim, submission, was):
            self.moves.add((was, submission.state))
            replace(claim, submission, was)

        monkeypatch.setattr(database, "change", spoiled_change)
        monkeypatch.setattr(JobClaim, "replace_submission", watched)

    def plan(self):
        chance = self.chance
        faults = self.service.faults
        self.writes_left = chance.choice([None, *range(9)])
        stage = chance.choice(["upload", "create", "create", "list", "poll", "download", "delete"])
        chance.choice([faults.lose_reply, faults.lose_request, faults.refuse, self._refuse_key])(stage)

    def _refuse_key(self, stage):
        self.service.faults.refuse(stage, 401)


SEEDS = range(int(os.environ.get("PRAVAL_TEST_JOB_SEEDS", "12")))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[slow] if seed else []) for seed in SEEDS])
def test_faults_at_random_points(new_account, store, seed, monkeypatch):
    account = new_account(list(MODELS)[seed % 4])
    via = Interface(["sync", "asyncio", "trio"][seed % 3])
    database = store_at(store).database
    mishaps = Mishaps(seed, account.service, database, monkeypatch)
    results = None
    for attempt in range(20):
        mishaps.writes_left = None
        if attempt < 6:
            mishaps.plan()
        try:
            results = account.run(prompts(5), account.runtime(most_rows=2, **TENANT), via)
            break
        except PravalError:
            assert max(account.service.submitted.values(), default=0) <= 1

    mishaps.writes_left = None
    assert said(results) == answers(5)
    assert account.service.submitted == dict.fromkeys(prompts(5), 1)
    spent = account.runtime(**TENANT).spent()
    assert (spent.tokens, spent.requests) == (5 * 15, 5)
    assert all(after in SUBMISSION_MOVES[before].values() for before, after in mishaps.moves)
