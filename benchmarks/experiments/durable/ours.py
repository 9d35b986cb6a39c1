"""The durable long run through each of Praval's interfaces."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

import praval

from ...trial import Subject, check
from ...worker import WrongAnswerError
from ..long_run.archive import Archive
from ..long_run.frameworks import praval_fields
from .reader import read, reader_process
from .way import Way

SECONDS_BETWEEN_LOOKS = 0.01
SECONDS_BETWEEN_EARLY_LOOKS = 1


async def results_in(runtime: praval.ModelRuntime, name: str) -> list[str]:
    export = await runtime.aexport_run(name)
    check(export.info.status, "finished")
    return [entry.text for entry in export.timeline if entry.kind == "result"]


async def until_finished(runtime: praval.ModelRuntime, is_near: Callable[[], bool] = lambda: True) -> None:
    """Wait for all runs without a reader. Until `is_near`, the store is asked rarely, as that costs CPU."""
    asked_at = time.monotonic()
    while True:
        await anyio.sleep(SECONDS_BETWEEN_LOOKS)
        if not is_near() and time.monotonic() < asked_at + SECONDS_BETWEEN_EARLY_LOOKS:
            continue
        runs = await runtime.alist_runs(limit=None)
        asked_at = time.monotonic()
        if errors := {run.error for run in runs if run.status == "failed"}:
            raise WrongAnswerError(f"runs failed with {errors}")
        if all(run.status == "finished" for run in runs):
            return


@asynccontextmanager
async def directly(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    fields = praval_fields(archive)

    async def run(name: str, prompt: str) -> None:
        async for event in runtime.astream(prompt, run_id=name, **fields):
            if event.type == "delta":
                archive.heard.append(event.delta)

    async with subject.connect(store=store).runtime as runtime:
        yield Way(run, lambda name: results_in(runtime, name))


@asynccontextmanager
async def synchronously(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    fields = praval_fields(archive, sync=True)

    def run(name: str, prompt: str) -> None:
        for event in runtime.stream(prompt, run_id=name, **fields):
            if event.type == "delta":
                archive.heard.append(event.delta)

    # The trial's own loop sleeps meanwhile, and the thread has none.
    with subject.connect(store=store).runtime as runtime:
        yield Way(lambda *job: anyio.to_thread.run_sync(run, *job), lambda name: results_in(runtime, name))


@asynccontextmanager
async def in_a_conversation(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    fields = praval_fields(archive)

    def agent(name: str) -> praval.Agent:
        return praval.Agent("clerk", runtime, conversation=name, **fields)

    async def run(name: str, prompt: str) -> None:
        async for event in agent(name).astream(prompt):
            if event.type == "delta":
                archive.heard.append(event.delta)

    async def stored_results(name: str) -> list[str]:
        return [message.text for message in await agent(name).ahistory() if message.role == "tool"]

    async with subject.connect(store=store).runtime as runtime:
        yield Way(run, stored_results)


@asynccontextmanager
async def at_work(subject: Subject, archive: Archive, store: str) -> AsyncIterator[tuple]:
    runtime = subject.connect(store=store).runtime
    async with runtime, praval.Worker(runtime, **praval_fields(archive)) as worker:
        yield runtime, worker


@asynccontextmanager
async def under_a_worker(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    async def run(name: str, prompt: str) -> None:
        await worker.start(prompt, run_id=name)
        await until_finished(runtime, lambda: len(archive.pages) == archive.shape.rounds)

    async def stored_results(name: str) -> list[str]:
        archive.heard.append((await read(runtime, name))["text"])  # Nobody listened while it ran.
        return await results_in(runtime, name)

    async with at_work(subject, archive, store) as (runtime, worker):
        yield Way(run, stored_results)


@asynccontextmanager
async def with_a_reader(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    async def run(name: str, prompt: str) -> None:
        await worker.start(prompt, run_id=name)
        archive.heard.append((await read(runtime, name))["text"])

    async with at_work(subject, archive, store) as (runtime, worker):
        yield Way(run, lambda name: results_in(runtime, name))


@asynccontextmanager
async def with_a_far_reader(subject: Subject, archive: Archive, store: str) -> AsyncIterator[Way]:
    async def run(name: str, prompt: str) -> dict:
        await worker.start(prompt, run_id=name)
        await reader.attach(name)
        findings = await reader.findings()
        archive.heard.append(findings["read"][name]["text"])
        return {"reader_cpu": findings["cpu"]}

    async with at_work(subject, archive, store) as (runtime, worker), reader_process(store) as reader:
        yield Way(run, lambda name: results_in(runtime, name))
