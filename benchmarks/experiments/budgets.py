"""What a budget that is far from spent costs each request."""

import random
import statistics
import tempfile
import time
import uuid

from praval import Budget, ModelRuntime

from ..clients import PRAVAL, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.plain import Plain
from ..trial import Subject, asking, check, for_each, right_text

MODEL = "openai-chat:gpt-4o"
"""It has a listed price, which is more work than a `Price`."""
CONCURRENCY = 50
ROUNDS = 60
IN_MEMORY = {
    "None": None,
    "Tokens, for the runtime": Budget(tokens=10**9, scope="runtime"),
    "Cost, for the runtime": Budget(cost=1000, scope="runtime"),
    "Tokens, for each run": Budget(tokens=10**9),
    "Cost, for each run": Budget(cost=1000),
}


def connect(subject: Subject, **options) -> ModelRuntime:
    return ModelRuntime(MODEL, base_url=subject.base_url(), api_key="x", **options)


async def per_call(runtime: ModelRuntime, calls: int, concurrency: int) -> tuple[float, float]:
    """The seconds of CPU, and those on the clock."""

    async def ask(number: int) -> None:
        response = await runtime.ainvoke(asking(number), max_output_tokens=1000)
        check(response.content, right_text(number))

    cpu = time.process_time()
    clock = time.monotonic()
    await for_each(range(calls), ask, concurrency)
    return (time.process_time() - cpu) / calls, (time.monotonic() - clock) / calls


async def in_memory(subject: Subject, calls: int) -> dict[str, list[float]]:
    """The budgets take turns, so that a noisy second does not fall on only one of them."""
    runtimes = {name: connect(subject, budget=budget) for name, budget in IN_MEMORY.items()}
    samples = {name: [] for name in runtimes}
    for _ in range(ROUNDS + 1):
        for name in random.sample(list(runtimes), len(runtimes)):
            cpu, _ = await per_call(runtimes[name], calls, CONCURRENCY)
            samples[name].append(cpu)
    return {name: found[1:] for name, found in samples.items()}


async def stored(subject: Subject, store: str, calls: int) -> dict[str, float]:
    budget = Budget(cost=1000, scope="tenant")
    runtime = connect(subject, budget=budget, store=store, tenant=uuid.uuid4().hex)
    await per_call(runtime, 1, 1)
    _, alone = await per_call(runtime, calls, 1)
    cpu, together = await per_call(runtime, calls, CONCURRENCY)
    return {"alone": alone, "cpu": cpu, "rate": 1 / together}


def run(lab: Lab, clients: list[Client]) -> Findings:
    lab.play(Plain)
    calls = lab.size(200)
    samples = lab.trial(in_memory, PRAVAL, calls=calls)
    cpu = {name: statistics.median(found) for name, found in samples.items()}
    lost = {
        name: statistics.median(
            100 - 100 * plain / own for plain, own in zip(samples["None"], found, strict=True)
        )
        for name, found in samples.items()
    }
    yield f"Medians of {ROUNDS} rounds of {calls:,} calls, {CONCURRENCY} at a time."
    rows = ([name, f"{cpu[name] * 1e6:,.0f}", f"{lost[name]:.1f}"] for name in cpu)
    yield table(["Budget in memory", "CPU for a call, µs", "Throughput lost, %"], rows)
    yield Goal("Throughput lost to a budget in memory, at worst, %", max(lost.values()), "at most", 10, 1)

    with tempfile.TemporaryDirectory() as folder:
        stores = {"SQLite": f"{folder}/runs.db", "PostgreSQL": lab.postgres}
        found = {name: lab.trial(stored, PRAVAL, store=at, calls=calls) for name, at in stores.items() if at}
    head = ["One tenant's budget", "A lone call, ms", "CPU for a call, ms", "Calls a second"]
    rows = (
        [name, f"{f['alone'] * 1000:.1f}", f"{f['cpu'] * 1000:.1f}", f"{f['rate']:,.0f}"]
        for name, f in found.items()
    )
    yield table(head, rows)


EXPERIMENT = Experiment("budgets", "Budgets", [PRAVAL], run, repeated=False)
