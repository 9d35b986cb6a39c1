"""How long a round of tools takes, as the server sees it, and what a tool loop costs."""

import statistics
import time
from typing import NamedTuple

import anyio

import praval

from ..clients import PRAVAL, PYDANTIC_AI, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.tools import Tools
from ..trial import Subject, check, right_text
from ..workload import question


class Round(NamedTuple):
    title: str
    calls: int
    kind: str
    seconds: float  # that each call takes
    most_ms: int


ROUNDS = [
    Round("100 async tools of 100 ms", 100, "async", 0.1, 150),
    Round("100 sync tools of 100 ms", 100, "sync", 0.1, 150),
    Round("An eager tool of 1 s, and 1 s more of stream", 1, "eager", 1, 1200),
]
LOOP_ROUNDS = 10


def doubler(kind: str = "async", seconds: float = 0):
    if kind == "sync":

        def double(n: int) -> int:
            """Twice a number."""
            time.sleep(seconds)
            return 2 * n
    else:

        async def double(n: int) -> int:
            """Twice a number."""
            if seconds:
                await anyio.sleep(seconds)
            return 2 * n

    return double


def with_praval(client, function, eager: bool):
    tools = [praval.tool(eager=eager)(function)]

    async def ask(prompt: str) -> str:
        if not eager:
            return (await client.runtime.ainvoke(prompt, tools=tools)).content
        async with client.runtime.astream(prompt, tools=tools) as events:
            return [event async for event in events][-1].response.content

    return ask


def with_pydantic_ai(client, function, eager: bool):
    from pydantic_ai import Agent

    agent = Agent(client.model, tools=[function])

    async def drain(context, events) -> None:
        async for _ in events:
            pass

    async def ask(prompt: str) -> str:
        return (await agent.run(prompt, event_stream_handler=drain if eager else None)).output

    return ask


async def use_tools(subject: Subject, kind: str, seconds: float, runs: int) -> dict:
    prepare = with_praval if subject.client.name == PRAVAL.name else with_pydantic_ai
    ask = prepare(subject.connect(), doubler(kind, seconds), kind == "eager")
    check(await ask(question(0)), right_text(0))
    before = time.process_time()
    for number in range(runs):
        check(await ask(question(number)), right_text(number))
    return {"cpu": (time.process_time() - before) / runs * 1000}


def run(lab: Lab, clients: list[Client]) -> Findings:
    def time_round(client: Client, round: Round) -> dict:
        eager = round.kind == "eager"
        lab.play(Tools, calls=round.calls, linger=round.seconds if eager else 0)
        lab.trial(use_tools, client, kind=round.kind, seconds=round.seconds, runs=1 if eager else lab.size(5))
        first, *later = lab.tally()["rounds"]
        return {"first": first * 1000, "later": statistics.median(later) * 1000}

    def time_loop(client: Client) -> dict:
        lab.play(Tools, rounds=LOOP_ROUNDS)
        return lab.trial(use_tools, client, kind="async", seconds=0, runs=lab.size(20))

    rows = []
    for round in ROUNDS:
        found = lab.medians(clients, lambda client, round=round: time_round(client, round))
        rows.append(
            [f"{round.title}, ms", *(f"{f['later']:,.0f} ({f['first']:,.0f})" for f in found.values())]
        )
        if PRAVAL in found:
            yield Goal(f"{round.title}, ms", found[PRAVAL]["later"], "at most", round.most_ms, 0)
    loops = lab.medians(clients, time_loop)
    rows.append([f"CPU of a loop of {LOOP_ROUNDS} rounds, ms", *(f"{f['cpu']:.1f}" for f in loops.values())])
    yield "A round is from the start of the reply to the next request. A process's first is in brackets."
    yield table(["Measure", *(client.name for client in clients)], rows)
    if len(loops) == 2:
        share = loops[PRAVAL]["cpu"] / loops[PYDANTIC_AI]["cpu"]
        yield Goal("CPU of the loop, praval / pydantic-ai", share, "at most", 0.25)


EXPERIMENT = Experiment("tools", "Tools", [PRAVAL, PYDANTIC_AI], run)
