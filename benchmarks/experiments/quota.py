"""Many requests at once against a quota: first with nothing configured, then with the quota known."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from praval import Limits

from ..clients import LITELLM, OPENAI, PRAVAL, Client
from ..lab import Experiment, Findings, Goal, Lab
from ..report import table, version
from ..scenes.quota import PER_SECOND, Quota
from ..trial import Subject, asking, check, for_each, right_text

# Over TLS the server's handshakes, and not its quota, would set the pace.
OURS = PRAVAL._replace(plain=True)
CLIENTS = [OURS, OPENAI._replace(plain=True), LITELLM._replace(plain=True)]
REQUESTS = 2000
SERVERS = [
    ("bucket", "headers"),
    ("bucket", "Retry-After"),
    ("bucket", "no hint"),
    ("window", "headers"),
    ("window", "Retry-After"),
]
HEAD = ["Server", "Client", "Succeeded", "Seconds", "% of the quota's rate", "Attempts", "% refused"]


async def flood(subject: Subject, requests: int, limits: dict | None) -> dict:
    client = subject.connect(**{"limits": Limits(**limits)} if limits else {})
    errors = Counter()

    async def ask(number: int) -> None:
        try:
            text = await client.call(asking(number))
        except Exception as error:  # giving up is a result here, and only a wrong answer is a failure
            errors[type(error).__name__] += 1
        else:
            check(text, right_text(number))

    start = time.monotonic()
    await for_each(range(requests), ask, requests)
    return {"start": start, "end": time.monotonic(), "errors": errors}


class Flood:
    def __init__(self, lab: Lab, server: tuple, client: Client, limits: dict | None, processes: int) -> None:
        lab.play(Quota, counter=server[0], hints=server[1])
        each = lab.size(REQUESTS // processes)
        with ThreadPoolExecutor(processes) as pool:
            jobs = [
                pool.submit(lab.trial, flood, client, requests=each, limits=limits) for _ in range(processes)
            ]
        parts = [job.result() for job in jobs]
        tally = lab.tally()
        self.errors = sum((Counter(part["errors"]) for part in parts), Counter())
        self.succeeded = each * processes - self.errors.total()
        self.seconds = max(part["end"] for part in parts) - min(part["start"] for part in parts)
        self.share = self.succeeded / self.seconds / PER_SECOND * 100
        self.attempts = tally["requests"]
        self.refused = tally.get("refused", 0) / self.attempts * 100

    def cells(self) -> list[str]:
        figures = f"{self.seconds:.1f}", f"{self.share:.0f}", f"{self.attempts:,}", f"{self.refused:.1f}"
        return [f"{self.succeeded:,}", *figures]


def unconfigured(lab: Lab, clients: list[Client]) -> Findings:
    rows = []
    errors = {client.name: Counter() for client in clients}
    for server in SERVERS:
        name = ", ".join(server)
        for client in clients:
            found = Flood(lab, server, client, None, 1)
            rows.append([name, client.name, *found.cells()])
            errors[client.name] += found.errors
            if client == OURS:
                yield Goal(f"Failed requests: {name}", found.errors.total(), "at most", 0, 0)
                yield Goal(f"% of the quota's rate: {name}", found.share, "at least", 90, 1)
    yield f"### With default settings\n\n{table(HEAD, rows, text_columns=2)}"
    for name, kinds in errors.items():
        if kinds:
            yield f"Errors from {name}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.most_common())}."


def configured(lab: Lab) -> Findings:
    rows = []
    shared = lab.redis and version("redis")
    process_counts = (1, 4) if shared else (1,)
    # Without rate-limit headers, so that only the configured limit sets the pace.
    for server in (server for server in SERVERS if server[1] == "Retry-After"):
        for processes in process_counts:
            limits = {"requests_per_minute": PER_SECOND * 60}
            who = "one process"
            if processes > 1:
                limits |= {"shared": lab.redis, "name": f"bench-{os.urandom(6).hex()}"}
                who = f"{processes} processes and Redis"
            found = Flood(lab, server, OURS, limits, processes)
            rows.append([", ".join(server), who, *found.cells()])
            yield Goal(
                f"Failed requests with Limits: {server[0]}, {who}", found.errors.total(), "at most", 0, 0
            )
            yield Goal(f"% refused with Limits: {server[0]}, {who}", found.refused, "under", 1)
    yield f"### With `Limits(requests_per_minute=)`\n\n{table(HEAD, rows, text_columns=2)}"
    if not shared:
        yield "The rows with Redis were skipped: they need the redis extra, and --redis or PRAVAL_TEST_REDIS."


def run(lab: Lab, clients: list[Client]) -> Findings:
    yield (
        f"{lab.size(REQUESTS):,} requests at once, in single runs on plain HTTP, against {PER_SECOND} a "
        "second: a token bucket that holds one second's worth, or a fixed window of one second. The first "
        'second\'s worth needs no wait, so a rate can pass 100%. "headers" means `x-ratelimit-*` and '
        "`retry-after-ms`; `Retry-After` is in whole seconds."
    )
    yield from unconfigured(lab, clients)
    if OURS in clients:
        yield from configured(lab)


EXPERIMENT = Experiment("quota", "Against a quota", CLIENTS, run, connections=REQUESTS, repeated=False)
