"""What is done to a trial. Each fault waits for a random moment at which it hits real work."""

import os
import signal
import time

import anyio
from anyio.to_thread import run_sync

from tests.crashes.crew import SEATS
from tests.crashes.trial import PATIENCE


def _has_any_work(turns, calls):
    return bool(turns or calls)


def _streams_an_inner_run(turns, calls):
    return any(turn.task in calls for turn in turns)


def _streams_beside_a_tool(turns, calls):
    return bool(turns) and bool(calls - {turn.task for turn in turns})


async def _busy_seat(trial, is_busy=_has_any_work):
    """It draws moments and seats until one is busy, so as not to favour the first instant of a turn."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        await anyio.sleep(trial.chance.uniform(0, 0.2))
        trial.crew.require_alive()
        seat = trial.chance.randrange(SEATS)
        pid = trial.crew.pid_at(seat)
        if is_busy(trial.model.streams_to(pid), trial.ledger.calls_running_in(pid)):
            return seat
    raise AssertionError("No process has had such work for a long time.")


async def kill_worker(trial):
    """A kill counts only if it turns out to have cut off a turn or a tool."""
    while True:
        await anyio.sleep(trial.chance.uniform(0, 0.7))
        seat = await _busy_seat(trial)
        pid = trial.crew.pid_at(seat)
        os.kill(pid, signal.SIGKILL)
        cut_turns = trial.model.streams_to(pid)
        await run_sync(trial.crew.replace_killed, seat)
        if cut_turns or trial.ledger.calls_running_in(pid):
            trial.figures["kills"] += 1
            return
        trial.figures["further kills, between turns and tools"] += 1


async def restart_postgres(server, trial):
    """An immediate stop is a crash: the server writes nothing more, and recovers from its log."""
    await _until_work_is_steady(trial)
    await _busy_seat(trial)
    mode = ("immediate", "fast")[trial.figures["restarts"] % 2]
    await run_sync(server.stop, mode)
    await anyio.sleep(trial.chance.uniform(0, 1))
    await run_sync(server.start)
    trial.figures["restarts"] += 1


async def restart_temporal(server, trial):
    await _until_work_is_steady(trial)
    await _busy_seat(trial)
    await run_sync(server.kill)
    await anyio.sleep(trial.chance.uniform(0, 2))
    await run_sync(server.start)
    trial.figures["restarts"] += 1


async def _until_work_is_steady(trial):
    """So each fault also shows that the crew has got over the one before."""
    enough = len(trial.model.turns) + 10
    await trial.until(lambda: len(trial.model.turns) < enough, "The model is no longer being asked")


async def freeze_worker(postgres, trial):
    """It wakes once others have taken over all that it was streaming.

    Temporal gives the runs away by its timeout. Without Temporal, the worker keeps them until it loses its
    connection, so `postgres` is restarted during the freeze.
    """
    await _until_work_is_steady(trial)
    is_busy = (_streams_an_inner_run, _streams_beside_a_tool)[trial.figures["freezes"] % 2]
    held = []
    while not held:
        pid = trial.crew.pid_at(await _busy_seat(trial, is_busy))
        os.kill(pid, signal.SIGSTOP)
        frozen_at = time.time()
        held = [(turn.task, turn.step) for turn in trial.model.streams_to(pid)]
        if not held:
            os.kill(pid, signal.SIGCONT)
    if trial.deployment.engine is None:
        await run_sync(postgres.stop)
        await run_sync(postgres.start)

    def not_taken_over():
        later = [turn for turn in trial.model.turns if turn.asked_at > frozen_at and turn.pid != pid]
        return set(held) - {(turn.task, turn.step) for turn in later}

    await trial.until(not_taken_over, "Nobody has taken these over from the frozen worker")
    await anyio.sleep(trial.chance.uniform(0, 0.6))  # It may wake during its successor's turn, or after it.
    trial.wakings.append((pid, time.time()))
    os.kill(pid, signal.SIGCONT)
    trial.figures["freezes"] += 1
    trial.figures["takeovers"] += len(held)

    def is_idle():
        return not any(turn.pid == pid and turn.asked_at > frozen_at for turn in trial.model.turns)

    await trial.until(is_idle, "The woken worker has taken no new work")
