"""The loopback model server, in a process of its own: `python -m benchmarks.server [CERTIFICATE]`.

It prints its address for TLS, if it has a certificate, and that for plain HTTP. Then it answers JSON lines on
stdin until that closes: `load` prepares a workload, and `sent` returns the time at which each of its tokens
left. `play` hands all requests to a scene instead, and `tally` returns what that scene has counted.
"""

import asyncio
import base64
import gc
import json
import pkgutil
import re
import ssl
import sys
import time

from . import http1, wire
from .frames import QUESTION, Frames, frames, refusal, wants_stream
from .workload import TURN, VARIANTS, Workload


class Script:
    """Serves one workload once, and notes when each token left."""

    def __init__(self, protocol: str, workload: Workload) -> None:
        self.workload = workload
        self.path = re.compile(wire.PROTOCOLS[protocol].path)
        self.frames = [frames(protocol, i, workload.tokens) for i in range(min(VARIANTS, workload.calls))]
        self.image = base64.b64encode(workload.image()) if workload.image_mb else b""
        self.sent: dict[int, list[float]] = {}
        self.held: list[tuple[asyncio.Transport, bytes]] = []
        self.loop = asyncio.get_running_loop()

    def problem(self, number: int, path: str, body: bytes) -> str | None:
        """A client must not look fast by sending less, nor hide a failure behind a retry."""
        if not self.path.match(path):
            return f"expected the path {self.path.pattern}, not {path}"
        if number in self.sent:
            return "this question was asked twice"
        if body.count(TURN.strip().encode()) != self.workload.messages - 1:
            return "the history is incomplete"
        if self.image not in body:
            return "the image is missing or damaged"
        return None

    def serve(self, transport: asyncio.Transport, number: int, stream: bool) -> None:
        reply = self.frames[number % VARIANTS]
        sent = []
        self.sent[number] = sent
        if not stream:
            transport.write(reply.whole)
            return
        if len(self.sent) % self.workload.concurrency == 0:  # the wave is complete
            while self.held:
                waiting, closing = self.held.pop()
                waiting.write(closing)
        transport.write(reply.opening)
        if gap := self.workload.gap:
            # After its first token each stream keeps its own slot in the gap. Otherwise a client that sends
            # its requests closer together would get its tokens in batches, which are cheaper to read.
            now = self.loop.time()
            slot = gap * number / self.workload.concurrency
            self.pace(transport, reply, sent, now - (now - slot) % gap)
        else:
            now = time.monotonic()
            transport.write(reply.all_deltas)
            sent += [now] * len(reply.deltas)
            self.finish(transport, reply)

    def pace(self, transport: asyncio.Transport, reply: Frames, sent: list[float], due: float) -> None:
        if transport.is_closing():
            return
        sent.append(time.monotonic())
        transport.write(reply.deltas[len(sent) - 1])
        if len(sent) == len(reply.deltas):
            self.finish(transport, reply)
        else:
            due += self.workload.gap
            self.loop.call_at(due, self.pace, transport, reply, sent, due)

    def finish(self, transport: asyncio.Transport, reply: Frames) -> None:
        # No stream ends before its whole wave has arrived, so they really are all open at once.
        if len(self.sent) % self.workload.concurrency:
            self.held.append((transport, reply.closing))
        else:
            transport.write(reply.closing)


class Model:
    """Hands each request to the script that its question names."""

    def __init__(self) -> None:
        self.scripts: dict[str, Script] = {}

    def load(self, protocol: str, workload: Workload) -> None:
        self.scripts = {w.name: Script(protocol, w) for w in (workload, workload.warm_up())}

    def handle(self, transport: asyncio.Transport, path: str, body: bytes) -> None:
        question = QUESTION.search(body)
        script = question and self.scripts.get(question[1].decode())
        problem = script.problem(int(question[2]), path, body) if script else "no known question"
        if problem:
            transport.write(refusal(problem))
        else:
            script.serve(transport, int(question[2]), wants_stream(path, body))


async def main(certificate: str | None = None) -> None:
    model = Model()
    scene = model

    async def listen(scheme: str, context: ssl.SSLContext | None) -> str:
        server = await asyncio.get_running_loop().create_server(
            lambda: http1.Connection(scene.handle), "127.0.0.1", 0, ssl=context, backlog=16384
        )
        return f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    urls = []
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        urls.append(await listen("https", context))
    urls.append(await listen("http", None))
    print(*urls, flush=True)
    gc.disable()  # a pause here would be charged to the client's latency
    while line := await asyncio.to_thread(sys.stdin.readline):
        match json.loads(line):
            case ["load", protocol, fields]:
                scene = model
                model.load(protocol, Workload(*fields))
                gc.collect()
                print("null", flush=True)
            case ["play", name, settings]:
                scene = pkgutil.resolve_name(name)(**settings)
                gc.collect()
                print("null", flush=True)
            case ["tally"]:
                print(json.dumps(scene.tally), flush=True)
            case ["sent", name]:
                print(json.dumps(model.scripts[name].sent), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
