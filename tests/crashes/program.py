"""The user's program: its tools, and the two ways in which a process does durable runs."""

import logging
import os
import pickle
import random
import signal
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import parent_process
from pathlib import Path
from threading import Event

import anyio

from praval import Agent, ModelRuntime, ToolContext, Worker, tool
from praval.errors import InterventionRequired, RunBusyError
from praval.workers import Temporal
from tests.crashes.ledger import Ledger
from tests.crashes.plans import prompt_of

RUNS_PER_WORKER = 5


@dataclass(frozen=True)
class Deployment:
    """All that the processes of one trial share."""

    folder: Path
    store: str
    model_url: str
    engine: Temporal | None = None
    has_workers: bool = True
    """Otherwise each process makes plain calls with a `run_id`, for the jobs in its tray."""

    def runtime(self):
        return ModelRuntime(
            "openai-chat:test", base_url=self.model_url, api_key=str(os.getpid()), store=self.store
        )

    def ledger(self):
        return Ledger(self.folder / "ledger")

    def tray(self, seat):
        return self.folder / f"tray-{seat}"


def result_of(label):
    return f"Done {label}."


def clerk_for(runtime, ledger):
    """The agent of every process. Its tools enter the ledger before they do anything else."""

    @contextmanager
    def entered(label, turn, context):
        ledger.add("entered", label, turn=turn, key=context.idempotency_key)
        try:
            yield runtime.with_options(tenant=label.partition("/")[0])
        finally:
            ledger.add("left", label)

    def look_for_start(label, context, export):
        """An export is read from the database, so it shows only what has been committed."""
        started = [entry.tool_call.id for entry in export.timeline if entry.kind == "call_started"]
        if context.call_id not in started:
            ledger.add("unsaved", label)

    def duration_of(label):
        return random.Random(label).uniform(0, 0.25)

    async def work(label, turn, context):
        with entered(label, turn, context) as runs:
            look_for_start(label, context, await runs.aexport_run(context.run_id))
            await anyio.sleep(duration_of(label))
        return result_of(label)

    @tool(idempotent=True)
    async def look_up(label: str, turn: int, context: ToolContext) -> str:
        """Read something."""
        return await work(label, turn, context)

    @tool
    async def charge(label: str, turn: int, context: ToolContext) -> str:
        """Take money."""
        return await work(label, turn, context)

    @tool(requires_approval=True)
    async def refund(label: str, turn: int, context: ToolContext) -> str:
        """Give money back."""
        return await work(label, turn, context)

    @tool
    def ship(label: str, turn: int, context: ToolContext) -> str:
        """Send a parcel, from a thread."""
        with entered(label, turn, context) as runs:
            look_for_start(label, context, runs.export_run(context.run_id))
            time.sleep(duration_of(label))
        return result_of(label)

    @tool(idempotent=True)
    async def delegate(label: str, turn: int, plan: str, context: ToolContext) -> str:
        """Have an inner run see to it."""
        with entered(label, turn, context):
            inner = await runtime.ainvoke(prompt_of(label, plan), tools=[look_up, charge, refund])
            ledger.add("answered", label, text=inner.content)
        return result_of(label)

    return Agent("clerk", runtime, tools=[look_up, charge, refund, ship, delegate])


def main(deployment, seat, backend):
    """Work until SIGTERM, or until the test's process has gone."""
    with (deployment.folder / "workers.log").open("a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    logging.basicConfig(format="%(asctime)s %(process)d %(name)s %(message)s")
    told_to_leave = Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_leave.set())

    def goes_on():
        return not told_to_leave.is_set() and parent_process().is_alive()

    anyio.run(
        _be_a_worker if deployment.has_workers else _be_a_caller, deployment, seat, goes_on, backend=backend
    )


async def _be_a_worker(deployment, seat, goes_on):
    async with deployment.runtime() as runtime:
        clerk = clerk_for(runtime, deployment.ledger())
        async with Worker(clerk, engine=deployment.engine, concurrency=RUNS_PER_WORKER):
            while goes_on():
                await anyio.sleep(0.05)


async def _be_a_caller(deployment, seat, goes_on):
    """A job stays in the tray until its call has returned, so the seat's next process makes the same call."""
    ledger = deployment.ledger()
    taken = set()

    async def call(path):
        job = pickle.loads(path.read_bytes())
        while path.exists():
            try:
                ledger.add("answered", job.task, text=(await _answer_to(job, clerk)).content)
            except InterventionRequired:
                pass  # The job comes again with each decision.
            except RunBusyError:
                await anyio.sleep(0.1)
                continue
            path.unlink()

    async with deployment.runtime() as runtime, anyio.create_task_group() as group:
        clerk = clerk_for(runtime, ledger)
        while goes_on():
            for path in set(deployment.tray(seat).glob("*.job")) - taken:
                taken.add(path)
                group.start_soon(call, path)
            await anyio.sleep(0.05)


async def _answer_to(job, clerk):
    if job.conversation:
        agent = clerk.for_conversation(job.conversation, tenant=job.tenant)
        return await agent.agenerate(job.prompt, run_id=job.run_id)
    runtime = clerk.runtime.with_options(tenant=job.tenant)
    return await runtime.ainvoke(job.prompt, tools=clerk.tools, run_id=job.run_id)
