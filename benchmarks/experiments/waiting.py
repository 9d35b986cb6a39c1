"""How long a person waits for the first token of each turn, when the server is 100 ms away."""

import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import anyio

from ..charts import Chart
from ..clients import LITER_LLM, OPENAI, OPENAI_AIOHTTP, PRAVAL, SYNC, TRIO, Client
from ..delay import far_away
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.plain import Plain
from ..trial import Subject, asking, check, right_text

ROUND_TRIP = 0.1
PAUSE = 60
SECONDS_BETWEEN_STARTS = 1.0  # so that no first call shares the processor with another client's imports
KEPT = "After the pause, connection kept"
CLOSED = "After the pause, connection closed"
IDLE_LIMITS = {KEPT: 10, CLOSED: 0.5}  # as multiples of the pause
# liter-llm has the usual time here, since the pause alone is longer than its own limit.
CLIENTS = [PRAVAL, TRIO, SYNC, OPENAI_AIOHTTP, OPENAI, LITER_LLM._replace(may_hang=False)]


async def turns(subject: Subject, url: str, pause: float) -> dict:
    client = subject._replace(url=url).connect()

    async def first_token(number: int) -> float:
        pieces = []
        start = time.monotonic()
        streaming = client.stream(asking(number), lambda text: pieces.append((time.monotonic(), text)))
        if inspect.isawaitable(streaming):
            await streaming
        check("".join(text for _, text in pieces), right_text(number))
        return (pieces[0][0] - start) * 1000

    figures = {"first": await first_token(0), "next": await first_token(1)}
    await anyio.sleep(pause)
    return figures | {"later": await first_token(2)}


async def side_by_side(lab: Lab, clients: list[Client], pause: float) -> dict[tuple[Client, str], dict]:
    cases = list(product(clients, IDLE_LIMITS))

    async def measure(place: int, client: Client, server: str) -> dict:
        await asyncio.sleep(place * SECONDS_BETWEEN_STARTS)
        async with far_away(lab.harness.url_for(client), ROUND_TRIP, IDLE_LIMITS[server] * pause) as url:
            return await asyncio.wrap_future(threads.submit(lab.trial, turns, client, url=url, pause=pause))

    with ThreadPoolExecutor(len(cases)) as threads:
        found = await asyncio.gather(*(measure(place, *case) for place, case in enumerate(cases)))
    return dict(zip(cases, found, strict=True))


def run(lab: Lab, clients: list[Client]) -> Findings:
    pause = max(1, PAUSE * lab.scale)
    lab.play(Plain)
    found = asyncio.run(side_by_side(lab, clients, pause))
    columns = {
        "First call": {client.name: found[client, KEPT]["first"] for client in clients},
        "The next, at once": {client.name: found[client, KEPT]["next"] for client in clients},
        KEPT: {client.name: found[client, KEPT]["later"] for client in clients},
        CLOSED: {client.name: found[client, CLOSED]["later"] for client in clients},
    }
    yield Chart("Time to the first token, ms", columns, digits=0)
    yield (
        f"Time to the first token in ms, in single runs, with a round trip of {ROUND_TRIP * 1000:g} ms and "
        f"a pause of {pause:g} s."
    )
    rows = (
        [client.name, *(f"{waits[client.name]:,.0f}" for waits in columns.values())] for client in clients
    )
    yield table(["Client", *columns], rows)
    for client in (PRAVAL, TRIO, SYNC):
        if client in clients:
            round_trips = columns[KEPT][client.name] / 1000 / ROUND_TRIP
            yield Goal(
                f"Round trips after the pause, connection kept, {client.name}", round_trips, "under", 1.5
            )


EXPERIMENT = Experiment("waiting", "Waiting", CLIENTS, run, repeated=False)
