"""No side effect happens twice, and nothing recorded is lost, whoever dies or races."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from praval.approvals import Approvals
from tests.support.server import wait_until

pytestmark = pytest.mark.slow

ANSWER = "did note did a did b did c did d"


class World:
    """Starts real processes, and reads the log of what they did."""

    def __init__(self, store, folder, forker):
        self.store, self.log, self._forker, self._names = store, folder / "log", forker, itertools.count()

    def lines(self, kind):
        lines = self.log.read_text().splitlines()
        assert not [line for line in lines if line.startswith("failed")]
        return [line.partition(" ")[2] for line in lines if line.startswith(kind)]

    def start(self, **job):
        name = f"job{next(self._names)}"
        print(
            json.dumps({"store": self.store, "log": str(self.log), "name": name, **job}),
            file=self._forker.stdin,
            flush=True,
        )
        return name, int(self._forker.stdout.readline())

    def wait(self, name, pid):
        """The job's result, or `None` if it was killed."""

        def ended():
            try:
                os.kill(pid, 0)
            except ProcessLookupError:
                return True

        assert wait_until(ended, 60)
        return next(
            (line.partition(" ")[2] for line in self.lines("result") if line.startswith(f"{name} ")), None
        )

    def run(self, **job):
        return self.wait(*self.start(**job))

    def new_run(self, **job):
        self.log.write_text("")
        return self.run(**job)

    def check(self):
        assert sorted(self.lines("effect")) == ["a", "b", "c", "d", "note"]
        assert len(approvals := self.lines("approved")) == len(set(approvals))


@pytest.fixture
def world(store, tmp_path):
    command, pipe = [sys.executable, "-m", "tests.support.crash_worker"], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=Path(__file__).parents[2]
    ) as forker:
        yield World(store, tmp_path, forker)


def test_kill_at_every_step_of_the_first_pause(world):
    for die_at in itertools.count(1):
        survived, waiting = world.new_run(die_at=die_at), Approvals(world.store).pending()
        assert len(waiting) in (0, 2)  # The run is stored whole, or not at all.
        if waiting:
            assert world.run(run_id=waiting[0].run_id) == ANSWER
            world.check()
        if survived:
            break
    assert die_at > 8


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_kill_at_every_step_from_pause_to_answer(world):
    settled = set()
    for die_at in itertools.count(1):
        run_id = world.new_run()
        survived = world.run(run_id=run_id, die_at=die_at)
        assert world.run(run_id=run_id) == ANSWER, die_at
        world.check()
        settled.update(world.lines("settled"))
        if survived:
            break
    # The count varies, since calls that start or end together share one write. Ten steps are not writes.
    assert die_at > 30 and settled == set("abcd")


def test_eight_processes_race(world):
    for _ in range(3):
        run_id = world.new_run()
        racers = [world.start(run_id=run_id) for _ in range(8)]
        assert [world.wait(*racer) for racer in racers] == [ANSWER] * 8
        world.check()
        assert sorted(world.lines("approved")) == ["a", "b", "d"] and not world.lines("settled")


def test_stalled_resumer_keeps_its_claim_until_it_dies(world):
    run_id = world.new_run()
    name, pid = world.start(run_id=run_id, stall=True)
    try:
        assert wait_until(lambda: world.lines("stalled"), 30)
        try:
            assert (
                world.run(run_id=run_id, impatient=True) == "busy" and Approvals(world.store).pending() == []
            )
        finally:
            os.kill(pid, signal.SIGKILL)
    finally:
        world.wait(name, pid)
    assert world.run(run_id=run_id) == ANSWER
    world.check()
