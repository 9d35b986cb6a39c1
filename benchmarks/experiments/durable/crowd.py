"""Many runs at once under one worker, on each engine."""

import functools
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import anyio

import praval

from ...clients import PRAVAL
from ...lab import Findings, Lab
from ...long_task import Shape
from ...report import table
from ...scenes.long_run import LongRun
from ...trial import Subject, check
from ...workload import question
from ..long_run import CHAT, LONG_RUN
from ..long_run.archive import Archive
from .ours import results_in, until_finished

RUNS = 200
SHAPE = LONG_RUN._replace(title="10 rounds of 4 KB", rounds=10)


class Setup(NamedTuple):
    title: str
    new_store: Callable
    engine: str | None = None


class Gate:
    """Holds each run in its first call until all are there, so that they really are under way at once."""

    def __init__(self) -> None:
        self.expect(0)

    def expect(self, runs: int) -> None:
        self.missing = runs
        self.opened = anyio.Event()

    def before(self, function: Callable) -> Callable:
        @functools.wraps(function)
        async def gated(query: str, page: int, exact: bool = False) -> str:
            if page == 0:
                self.missing -= 1
                if not self.missing:
                    self.opened.set()
                await self.opened.wait()
            return await function(query, page, exact)

        return gated


async def many_runs(subject: Subject, shape: list, runs: int, store: str, engine: str | None) -> dict:
    archive = Archive(Shape(*shape))
    rounds = archive.shape.rounds
    gate = Gate()
    tools = [praval.tool(gate.before(function)) for function in archive.functions().values()]

    async def make(names: list[str]) -> dict:
        gate.expect(len(names))
        archive.begin()
        began = time.perf_counter()
        async with anyio.create_task_group() as starts:
            for name in names:
                starts.start_soon(functools.partial(worker.start, question(rounds), run_id=name))
        await until_finished(runtime, lambda: len(archive.pages) == len(names) * rounds)
        steps = len(names) * (rounds + 1)
        rate = steps / (time.perf_counter() - began)
        cpu = (time.process_time() - archive.began) / steps
        check(Counter(archive.pages), dict.fromkeys(range(rounds), len(names)))
        for name in names:
            check(await results_in(runtime, name), archive.results)
        return {"rate": rate, "cpu": cpu}

    runtime = subject.connect(store=store).runtime
    async with runtime, praval.Worker(runtime, engine=engine, tools=tools, max_tool_rounds=rounds) as worker:
        await make(["warm-up"])
        return await make([f"run-{number}" for number in range(runs)])


def compare(lab: Lab, setups: list[Setup]) -> Findings:
    runs = lab.size(RUNS)
    lab.play(LongRun, protocol=CHAT, shape=SHAPE)

    def measure(setup: Setup) -> dict:
        with setup.new_store() as store:
            return lab.trial(many_runs, PRAVAL, shape=SHAPE, runs=runs, store=store, engine=setup.engine)

    found = lab.medians(setups, measure)
    rows = [[setup.title, f"{one['rate']:,.0f}", f"{one['cpu'] * 1000:.2f}"] for setup, one in found.items()]
    yield f"{runs} runs of {SHAPE.title}, all at once under one worker."
    yield table(["Engine and store", "Steps a second", "Worker's CPU for a step, ms"], rows)
