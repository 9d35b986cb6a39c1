"""Keeps a crew busy with runs while a fault is repeated, and then sees every run to its end."""

import os
import pickle
import random
import time
import zlib
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio

from praval import Worker
from praval.errors import RunEndedError
from tests.crashes.crew import SEATS, Crew
from tests.crashes.plans import TENANTS, jobs_of_lane
from tests.crashes.program import clerk_for, result_of
from tests.crashes.readers import Reader

PATIENCE = 90
"""Seconds. Nothing should take this long, even on a busy machine."""

_LANES = 16
"""How many runs are under way at once, apart from those that wait on an unknown outcome."""


class WatchedRun:
    """What the test's process knows of one run."""

    def __init__(self, job, runs, earlier_turns):
        self.job = job
        self.may_recall = {turn.job.task for turn in earlier_turns}
        self.must_recall = {turn.job.task for turn in earlier_turns if turn.attached.final}
        """The turns of its conversation that had finished when it began. The others had paused."""
        self.runs = runs
        self.attached = Reader(runs, job.run_id)
        self.reconnecting = Reader(runs, job.run_id)
        self.is_at_rest = anyio.Event()
        """It has ended, or waits on an unknown outcome."""
        self.was_sent_note = False
        self.questions = set()
        """Each call that it has waited for, with the number of decisions that the call had then."""


class Trial:
    def __init__(self, deployment, model, seed):
        self.deployment = deployment
        self.model = model
        self.ledger = deployment.ledger()
        self.crew = Crew(deployment)
        self.chance = random.Random(seed)
        self.watched = []
        self.conversations = defaultdict(list)
        self.unknown_calls = []
        self.wakings = []
        """The process id of each worker that woke after a takeover, and the time."""
        self.figures = Counter()
        self._seed = seed
        self._wants_more_runs = True

    async def run(self, fault, times):
        """`fault` is an async function of the trial, which returns once it has struck."""
        began = time.monotonic()
        self._may_settle = anyio.Event()
        async with AsyncExitStack() as stack:
            runtime = await stack.enter_async_context(self.deployment.runtime())
            self._runs_of = {tenant: runtime.with_options(tenant=tenant) for tenant in TENANTS}
            if self.deployment.has_workers:
                starter = Worker(
                    clerk_for(runtime, self.ledger), engine=self.deployment.engine, concurrency=0
                )
                self._starter = await stack.enter_async_context(starter)
            stack.enter_context(self.crew)
            async with anyio.create_task_group() as self._watchers:
                await self._strike_while_busy(fault, times)
                await self._require_every_run_at_rest()
                self._may_settle.set()
                await self.until(self._unfinished, "After the settling, these have not finished")
            await self.until(self._jobs_in_trays, "These calls have not returned")
            await anyio.to_thread.run_sync(self.crew.dismiss, PATIENCE)
        self.figures["seconds"] = round(time.monotonic() - began)

    async def until(self, outstanding, complaint):
        """Wait until the function gives nothing."""
        deadline = time.monotonic() + PATIENCE
        while left := outstanding():
            self.crew.require_alive()
            assert time.monotonic() < deadline, f"{complaint}: {left}"
            await anyio.sleep(0.05)

    async def _strike_while_busy(self, fault, times):
        for lane in range(_LANES):
            self._watchers.start_soon(self._supply, lane)
        await self.until(lambda: len(self.model.turns) < _LANES, "The runs have not begun")
        for _ in range(times):
            await fault(self)
        self._wants_more_runs = False

    async def _require_every_run_at_rest(self):
        def restless():
            return [run.job.task for run in self.watched if not run.is_at_rest.is_set()]

        await self.until(restless, "These have neither ended nor come to an unknown outcome")
        for run in self.watched:
            if run.attached.final is None:
                waiting = await run.runs.apending(run.job.run_id)
                assert "unknown" in [call.state for call in waiting], f"{run.job.task} waits for {waiting}"

    def _unfinished(self):
        return [run.job.task for run in self.watched if not (run.attached.final and run.reconnecting.final)]

    def _jobs_in_trays(self):
        return list(self.deployment.folder.glob("tray-*/*.job"))

    async def _supply(self, lane):
        jobs = jobs_of_lane(lane, random.Random(f"{self._seed} {lane}"))
        while self._wants_more_runs:
            job = next(jobs)
            turns = self.conversations[job.tenant, job.conversation] if job.conversation else []
            run = WatchedRun(job, self._runs_of[job.tenant], turns)
            turns.append(run)
            self.watched.append(run)
            await self._start(run)
            self._watchers.start_soon(self._attend, run)
            self._watchers.start_soon(run.reconnecting.keep_reconnecting, random.Random(job.task))
            if job.note_after is not None:
                self._watchers.start_soon(self._send_note, run)
            await run.is_at_rest.wait()

    async def _start(self, run):
        job = run.job
        if self.deployment.has_workers:
            names = {"run_id": job.run_id, "tenant": job.tenant, "conversation": job.conversation}
            await self._starter.start(job.prompt, **names)
            return
        self._put_in_tray(job)
        while not any(turn.task == job.task for turn in self.model.turns):  # By then it is in the store.
            await anyio.sleep(0.03)

    def _put_in_tray(self, job):
        seat = zlib.crc32(job.task.encode()) % SEATS
        draft = self.deployment.tray(seat) / os.urandom(8).hex()
        draft.write_bytes(pickle.dumps(job))
        draft.rename(draft.with_suffix(".job"))

    async def _attend(self, run):
        await run.attached.stay_attached(partial(self._on_pause, run))
        run.is_at_rest.set()

    async def _send_note(self, run):
        await anyio.sleep(run.job.note_after)
        with suppress(RunEndedError):
            await run.runs.asend(run.job.run_id, run.job.note)
            run.was_sent_note = True

    def _on_pause(self, run, calls):
        for call in calls:
            question = (call.id, len(call.decisions))
            if question not in run.questions:
                run.questions.add(question)
                self._watchers.start_soon(self._decide, run, call)

    async def _decide(self, run, call):
        if call.state == "pending":
            await run.runs.aapprove(call.id, reviewer="ada")
            self.figures["approvals"] += 1
        else:
            self.unknown_calls.append(call)
            run.is_at_rest.set()
            await self._may_settle.wait()
            await self._settle(run, call)
        if not self.deployment.has_workers:
            self._put_in_tray(run.job)

    async def _settle(self, run, call):
        """As a person would, who first finds out whether the call took effect."""
        label = call.tool_call.arguments["label"]
        if any(entry.label == label for entry in self.ledger.entries("entered")):
            await run.runs.asettle(call.id, result=result_of(label), reviewer="ada")
        else:
            await run.runs.asettle(call.id, run_again=True, reviewer="ada")
            self.figures["unknown outcomes that had not run"] += 1
