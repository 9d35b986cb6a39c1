"""Many calls, a fifth of them faulty: no text may be wrong, and nothing may leak."""

import asyncio
import contextlib
import random
import time
from collections import Counter

import anyio

from praval import Limits, ModelRuntime, Retry, Timeouts
from praval.errors import ProviderError

from .. import resources
from ..clients import PRAVAL, TRIO, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.faults import AUDIT, FAULTS, SHARE_OF_EACH, Faults
from ..trial import Subject, check, for_each, right_text
from ..wire import PROTOCOLS
from ..workload import TOKENS, question

SEED = 1
CONCURRENCY = 40
PATIENCE = {
    "retry": Retry(initial_delay=0.005, max_delay=0.02),
    "timeouts": Timeouts(first_event=0.5, idle=0.25),
}
SETTLING_SECONDS = 5


class Call:
    """The seed and the number decide its protocol, whether it streams, and whether its caller leaves."""

    def __init__(self, runtimes: list[ModelRuntime], number: int, on_asyncio: bool) -> None:
        dice = random.Random(f"{SEED} {number}")
        self.runtime = dice.choice(runtimes)
        self.prompt = question(number)
        self.right = right_text(number)
        self.form = dice.choice(["whole", "whole", "async for", "async with"])
        self.leaves = dice.random() < SHARE_OF_EACH and dice.choice(["scope", "task", "break"])
        if (self.leaves == "break" and self.form == "whole") or (self.leaves == "task" and not on_asyncio):
            self.leaves = "scope"
        self.leaves_after = dice.uniform(0, 0.03)
        self.last_token = dice.randrange(1, TOKENS)
        self.seen: list[str] = []

    async def read(self, events) -> str | None:
        text = None
        async for event in events:
            if event.type == "delta":
                self.seen.append(event.delta)
                if self.leaves == "break" and len(self.seen) == self.last_token:
                    return None
            elif event.type == "final":
                text = event.response.content
        check("".join(self.seen), self.right)
        check(text, self.right)
        return text

    async def ask(self) -> str | None:
        if self.form == "whole":
            return (await self.runtime.ainvoke(self.prompt)).content
        if self.form == "async for":
            return await self.read(self.runtime.astream(self.prompt))
        async with self.runtime.astream(self.prompt) as events:
            return await self.read(events)

    async def ask_or_leave(self) -> str | None:
        if self.leaves == "task":  # asyncio's own cancellation, which works unlike a scope's
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(self.ask(), self.leaves_after)
        else:
            with anyio.move_on_after(self.leaves_after if self.leaves == "scope" else None):
                return await self.ask()
        return None

    async def outcome(self) -> str:
        try:
            text = await self.ask_or_leave()
        except ProviderError as error:
            self.check_prefix(error.partial.content)
            return type(error).__name__
        finally:
            self.check_prefix("".join(self.seen))
        if text is None and self.leaves:
            return "cancelled"
        check(text, self.right)
        return "answered"

    def check_prefix(self, text: str) -> None:
        check(text, self.right[: len(text)])


async def warm_up(subject: Subject) -> None:
    """A sync call starts one background thread and a limit the other. They last as long as the process."""
    async with subject.connect(limits=Limits(concurrency=1)).runtime as runtime:
        runtime.invoke(AUDIT.decode())
        await runtime.ainvoke(AUDIT.decode())
    await anyio.sleep(0.1)  # for its sockets to close


async def settled(count_leaks) -> dict[str, int]:
    deadline = time.monotonic() + SETTLING_SECONDS
    while any((leaks := await count_leaks()).values()) and time.monotonic() < deadline:
        await anyio.sleep(0.05)
    return leaks


async def soak(subject: Subject, calls: int) -> dict:
    await warm_up(subject)
    runtimes = [subject.connect(protocol, **PATIENCE).runtime for protocol in PROTOCOLS]
    baseline = resources.held()
    outcomes = Counter()
    memory = []
    start = time.monotonic()

    async def ask(number: int) -> None:
        outcomes[await Call(runtimes, number, subject.client.mode == "asyncio").outcome()] += 1

    async def left_open() -> dict[str, int]:
        async with subject.connect().runtime as runtime:
            return {"stalled connections": int(await runtime.agenerate_text(AUDIT.decode()))}

    async def above_baseline() -> dict[str, int]:
        return {name: max(0, count - baseline[name]) for name, count in resources.held().items()}

    for part in (range(calls // 4), range(calls // 4, calls)):
        await for_each(part, ask, CONCURRENCY)
        memory.append(resources.resident())
    seconds = time.monotonic() - start
    leaks = await settled(left_open)  # before closing, which would also close what a call had leaked
    for runtime in runtimes:
        await runtime.aclose()
    leaks |= await settled(above_baseline)
    return {"outcomes": outcomes, "leaks": leaks, "memory": memory, "seconds": seconds}


def measure(lab: Lab, client: Client, calls: int) -> dict:
    lab.play(Faults, seed=SEED)
    return lab.trial(soak, client, calls=calls) | {"faults": lab.tally()}


def run(lab: Lab, clients: list[Client]) -> Findings:
    calls = lab.size(20_000)
    columns = []
    for client in clients:
        found = measure(lab, client, calls)
        early, late = found["memory"]
        column = {f"Served: {fault}": found["faults"].get(fault, 0) for fault in ("requests", *FAULTS)}
        column |= {f"Outcome: {name}": count for name, count in sorted(found["outcomes"].items())}
        column |= {"Memory after a quarter, kB": early / 1e3, "Memory at the end, kB": late / 1e3}
        columns.append(column | {"Seconds": found["seconds"]})
        for name, count in found["leaks"].items():
            yield Goal(f"Leaked {name}, {client.name}", count, "at most", 0, 0)
        yield Goal(f"Memory, at the end / after a quarter, {client.name}", late / early, "at most", 1.05)
    yield (
        f"{calls:,} calls in five protocols, half of them streamed, with seed {SEED}. Wrong or repeated "
        "text, in an answer or in an error's `partial`, fails the suite, and so does an untyped error."
    )
    names = dict.fromkeys(name for column in columns for name in column)
    rows = ([name, *(f"{column.get(name, 0):,.0f}" for column in columns)] for name in names)
    yield table(["Measure", *(client.name for client in clients)], rows)


EXPERIMENT = Experiment("soak", "A soak with faults", [PRAVAL, TRIO], run, repeated=False)
