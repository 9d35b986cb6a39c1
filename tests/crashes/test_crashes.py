"""Each test is one fault, repeated. All are held to the same checks, which are those of `Audit`."""

import os
from functools import partial

import pytest

from tests.crashes import faults

KILLS = int(os.environ.get("PRAVAL_TEST_KILLS", "5"))
OUTAGES = max(KILLS // 20, 2)
"""How many restarts or freezes a test has, each of which takes some seconds."""

pytestmark = pytest.mark.timeout(300 + 10 * KILLS)

SQLITE = pytest.param("sqlite", marks=pytest.mark.slow)
POSTGRES = pytest.param("postgres", marks=pytest.mark.live)
TEMPORAL = pytest.param("temporal", marks=pytest.mark.live)


def require_that_kills_hit(figures):
    assert figures["kills"] == KILLS
    assert figures["turns lost"] + figures["calls cut off"] >= KILLS
    if KILLS >= 50:  # A few kills may all miss the tools, or the text that readers have been shown.
        assert figures["turns withdrawn"] > 0
        assert figures["unknown outcomes"] > 0


@pytest.mark.parametrize("engine", [SQLITE, POSTGRES, TEMPORAL])
def test_workers_are_killed(try_out, engine):
    require_that_kills_hit(try_out(engine, faults.kill_worker, KILLS))


@pytest.mark.parametrize("engine", [SQLITE, POSTGRES])
def test_plain_calls_with_a_run_id_are_killed_and_made_again(try_out, engine):
    require_that_kills_hit(try_out(engine, faults.kill_worker, KILLS, has_workers=False))


@pytest.mark.parametrize("engine", [POSTGRES, TEMPORAL])
def test_postgres_restarts(try_out, engine, postgres):
    figures = try_out(engine, partial(faults.restart_postgres, postgres), OUTAGES)
    assert figures["restarts"] == OUTAGES


@pytest.mark.live
def test_the_temporal_server_is_killed_and_restarted(try_out, temporal):
    figures = try_out("temporal", partial(faults.restart_temporal, temporal), OUTAGES)
    assert figures["restarts"] == OUTAGES


@pytest.mark.parametrize("engine", [POSTGRES, TEMPORAL])
def test_a_frozen_worker_wakes_after_its_runs_were_taken_over(try_out, engine, postgres):
    figures = try_out(engine, partial(faults.freeze_worker, postgres), OUTAGES)
    assert figures["takeovers"] >= OUTAGES
