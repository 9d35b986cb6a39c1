"""A reader of runs, and a process that holds only readers: it takes one job a line on stdin, and answers."""

import json
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from praval.durable import RunStore

from ...trial import check
from ...workload import TOKEN_WIDTH

LONGEST_ANSWER = 1 << 24


async def read(runs, name: str) -> dict:
    """Follow a run to its end. This gives its text, and the time at which each token arrived."""
    pieces = []
    arrived = []
    async for _, event in runs.afollow(name):
        if event.type == "delta":
            pieces.append(event.delta)
            arrived += [time.monotonic()] * (len(event.delta) // TOKEN_WIDTH)
    check((event.type, event.response.finish_reason), ("final", "stop"))
    return {"text": "".join(pieces), "arrived": arrived}


class ReaderProcess:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.lines = BufferedByteReceiveStream(process.stdout)

    async def attach(self, name: str) -> None:
        await self.process.stdin.send(f"{name}\n".encode())

    async def findings(self) -> dict:
        """Wait for the runs that were attached. This gives what was `read` of each, and the `cpu`."""
        await self.process.stdin.send(b"\n")
        return json.loads(await self.lines.receive_until(b"\n", LONGEST_ANSWER))


@asynccontextmanager
async def reader_process(store: str) -> AsyncIterator[ReaderProcess]:
    command = [sys.executable, "-m", __name__]
    async with await anyio.open_process(command, stderr=None) as process:
        reader = ReaderProcess(process)
        await reader.attach(store)  # On stdin, since a database's URL may hold a password.
        await reader.findings()  # It has started.
        yield reader


async def serve() -> None:
    """The first line is the store. Each other one names a run, or is empty to ask for the findings."""
    lines = anyio.wrap_file(sys.stdin)
    runs = RunStore((await lines.readline()).strip())

    async def keep(name: str) -> None:
        found[name] = await read(runs, name)

    while True:
        found = {}
        began = time.process_time()
        async with anyio.create_task_group() as readers:
            while (line := await lines.readline()).strip():
                readers.start_soon(keep, line.strip())
        if not line:
            return
        print(json.dumps({"cpu": time.process_time() - began, "read": found}), flush=True)


if __name__ == "__main__":
    anyio.run(serve)
