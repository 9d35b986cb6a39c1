"""What an Agent adds to a call, and how many messages an in-process Reef carries."""

import time

import praval

from .. import resources
from ..clients import PRAVAL, TRIO, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.plain import Plain
from ..trial import Subject, check, right_text
from ..workload import question
from .interfaces import ways

TURNS_IN_A_BATCH = 50
MESSAGES = {"async": 200_000, "sync": 20_000}


async def turns(subject: Subject, batches: int) -> dict:
    """In alternating batches, since the difference is smaller than the noise between processes."""
    runtime = subject.connect().runtime
    both = {"runtime": ways.Async(runtime), "agent": ways.Agent(runtime)}
    cpu = dict.fromkeys(both, 0.0)
    for batch in range(1 + batches):
        for name, way in both.items():
            before = time.process_time()
            for number in range(TURNS_IN_A_BATCH):
                check((await way.call(question(number))).content, right_text(number))
            if batch:  # the first warms up
                cpu[name] += time.process_time() - before
    return {name: spent / batches / TURNS_IN_A_BATCH * 1000 for name, spent in cpu.items()}


async def carry(subject: Subject, kind: str, messages: int) -> dict:
    received = 0
    seconds = 0.0
    memory = []

    def handle(spore) -> None:
        nonlocal received
        check(spore.payload, {"n": received})
        received += 1

    async def ahandle(spore) -> None:
        handle(spore)

    async with praval.Reef() as reef:
        await reef.subscribe("b", ahandle if kind == "async" else handle)
        for part in (range(messages // 10), range(messages // 10, messages)):
            start = time.monotonic()
            for n in part:
                await reef.send("b", {"n": n})
            await reef.wait_until_quiet()
            seconds += time.monotonic() - start
            memory.append(resources.resident())
        check(await reef.failures(), [])
    check(received, messages)
    return {"rate": messages / seconds, "growth": memory[1] / memory[0]}


def measure(lab: Lab, client: Client) -> dict:
    found = lab.trial(turns, client, batches=lab.size(20))
    for kind, messages in MESSAGES.items():
        carried = lab.trial(carry, client, kind=kind, messages=lab.size(messages))
        found |= {f"{kind} {name}": figure for name, figure in carried.items()}
    return found


def run(lab: Lab, clients: list[Client]) -> Findings:
    lab.play(Plain)
    found = lab.medians(clients, lambda client: measure(lab, client))
    rows = [
        ["CPU of a runtime call, ms", *(f"{f['runtime']:.3f}" for f in found.values())],
        ["CPU of an Agent turn, ms", *(f"{f['agent']:.3f}" for f in found.values())],
    ]
    for kind, messages in MESSAGES.items():
        title = f"Messages a second, of {lab.size(messages):,}, {kind} handler"
        rows.append([title, *(f"{f[f'{kind} rate']:,.0f}" for f in found.values())])
    yield table(["Measure", *(client.name for client in clients)], rows)
    for client, f in found.items():
        yield Goal(f"CPU, Agent turn / runtime call, {client.name}", f["agent"] / f["runtime"], "under", 1.2)
        yield Goal(f"Messages a second, async handler, {client.name}", f["async rate"], "at least", 20_000, 0)
        yield Goal(f"Memory, at the end / after a tenth, {client.name}", f["async growth"], "at most", 1.05)


EXPERIMENT = Experiment("agents", "Agents and the Reef", [PRAVAL, TRIO], run)
