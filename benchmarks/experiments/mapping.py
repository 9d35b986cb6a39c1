"""Whether `amap` needs more memory for more requests."""

import time

from ..clients import PRAVAL, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table
from ..scenes.plain import Plain
from ..trial import Subject, check, right_text
from ..worker import memory
from ..workload import question


async def map_all(runtime, requests: int) -> None:
    count = 0
    async for result in runtime.amap(map(question, range(requests))):
        check(result.error or result.response.content, right_text(count))
        count += 1
    check(count, requests)


async def peak(subject: Subject, requests: int) -> dict:
    runtime = subject.connect().runtime
    start = time.monotonic()
    await map_all(runtime, requests)
    return {"peak": memory("VmHWM"), "rate": requests / (time.monotonic() - start)}


def run(lab: Lab, clients: list[Client]) -> Findings:
    lab.play(Plain)
    few = lab.size(10_000)
    many = lab.size(100_000)
    found = {size: lab.trial(peak, PRAVAL, requests=size) for size in (few, many)}
    rows = ([f"{size:,}", f"{f['peak'] / 1e6:.1f}", f"{f['rate']:,.0f}"] for size, f in found.items())
    yield table(["Requests, in single runs", "Peak memory (RSS), MB", "Requests a second"], rows)
    yield Goal(
        "Peak memory, against a tenth as many", found[many]["peak"] / found[few]["peak"], "at most", 1.2
    )


EXPERIMENT = Experiment("map", "Many requests through `amap`", [PRAVAL], run, repeated=False)
