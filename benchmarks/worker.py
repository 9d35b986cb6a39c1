"""One client on one workload, in a fresh process: `python -m benchmarks.worker JOB` prints the raw figures.

Its imports count towards every client's cold start, so there are few, and the event loops load on demand.
"""

import gc
import importlib
import json
import os
import sys
import time
from array import array

from .workload import TOKEN_WIDTH, VARIANTS, Workload, answer


class WrongAnswerError(Exception):
    pass


def memory(field: str) -> int:
    """Resident bytes: `VmRSS` now, or `VmHWM` at the peak."""
    if sys.platform == "linux":  # where ru_maxrss would start from the parent's peak
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS


class Run:
    """Asks a workload's questions, checks the answers and notes when each token arrived."""

    def __init__(self, client, workload: Workload) -> None:
        self.client = client
        self.workload = workload
        self.expected = ["".join(answer(i, workload.tokens)) for i in range(min(VARIANTS, workload.calls))]
        self.started: list[float] = []
        self.arrived: dict[int, array] = {}
        if not workload.cold:
            gc.collect()  # or the full collection that imports have made due lands in some measurements
        self.memory_before = memory("VmRSS")
        self.image = workload.image() if workload.image_mb else None
        self.cpu_before = 0.0 if workload.cold else time.process_time()

    def waves(self):
        size = self.workload.concurrency
        for first in range(0, self.workload.calls, size):
            self.started.append(time.monotonic())
            yield range(first, first + size)

    def begin(self, number: int):
        """The client's method, its arguments, and the function to call with its result."""
        messages = self.workload.conversation(number)
        if self.image:
            messages[-1]["content"] = self.client.with_image(messages[-1]["content"], self.image)
        pieces = []
        times = array("d")

        def on_text(piece: str) -> None:
            times.append(time.monotonic())
            pieces.append(piece)

        def end(text: str | None) -> None:
            if not self.workload.stream:
                on_text(text or "")
            self.check(number, pieces, times)

        if self.workload.stream:
            return self.client.stream, (messages, on_text), end
        return self.client.call, (messages,), end

    def check(self, number: int, pieces: list[str], times: array) -> None:
        text = "".join(pieces)
        expected = self.expected[number % VARIANTS]
        if text != expected:
            raise WrongAnswerError(
                f"question {number}: expected {len(expected)} characters, {expected[:40]!r}..., "
                f"but got {len(text)}, {text[:40]!r}..."
            )
        if self.workload.stream and len(pieces) != self.workload.tokens:  # the client joined or split tokens
            per_character = [at for piece, at in zip(pieces, times, strict=True) for _ in piece]
            times = array("d", per_character[TOKEN_WIDTH - 1 :: TOKEN_WIDTH])
        self.arrived[number] = times

    async def ask_async(self, number: int) -> None:
        method, arguments, end = self.begin(number)
        end(await method(*arguments))

    def ask(self, number: int) -> None:
        method, arguments, end = self.begin(number)
        end(method(*arguments))

    def figures(self) -> dict:
        cpu = time.process_time() - self.cpu_before
        peak = memory("VmHWM")
        return {
            "cpu": cpu,
            "peak": peak,
            "memory_before": self.memory_before,
            "started": self.started,
            "arrived": [self.arrived[number].tolist() for number in range(self.workload.calls)],
        }


async def drive_async(connect, stages: list[Workload], together) -> dict:
    client = connect()
    for workload in stages:
        run = Run(client, workload)
        for wave in run.waves():
            if len(wave) == 1:
                await run.ask_async(wave[0])
            else:
                await together(run.ask_async, wave)
    return run.figures()


def on_asyncio(connect, stages: list[Workload]) -> dict:
    import asyncio

    def together(ask, wave: range):
        return asyncio.gather(*map(ask, wave))

    return asyncio.run(drive_async(connect, stages, together))


def on_trio(connect, stages: list[Workload]) -> dict:
    import trio

    async def together(ask, wave: range) -> None:
        async with trio.open_nursery() as nursery:
            for number in wave:
                nursery.start_soon(ask, number)

    return trio.run(drive_async, connect, stages, together)


def on_threads(connect, stages: list[Workload]) -> dict:
    from concurrent.futures import ThreadPoolExecutor

    client = connect()
    for workload in stages:
        run = Run(client, workload)
        pool = ThreadPoolExecutor(workload.concurrency)
        for wave in run.waves():
            if len(wave) == 1:
                run.ask(wave[0])
            else:
                list(pool.map(run.ask, wave))
    return run.figures()


def client_class(factory: str) -> type:
    module, name = factory.split(":")
    return getattr(importlib.import_module(f"{__package__}.clients.{module}"), name)


def main(job: dict) -> None:
    factory = client_class(job["factory"])
    workload = Workload(*job["workload"])
    stages = [workload] if workload.cold else [workload.warm_up(), workload]
    drive = {"asyncio": on_asyncio, "trio": on_trio, "threads": on_threads}[job["mode"]]
    print("\n" + json.dumps(drive(lambda: factory(job["protocol"], job["base_url"]), stages)), flush=True)


def exit_after(work, job: dict) -> None:
    # os._exit, because teardown is not measured, and threads left waiting after a failure would block it.
    try:
        work(job)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    exit_after(main, json.loads(sys.argv[1]))
